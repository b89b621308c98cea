"""Checks the auditor's output with code that we did not write: `sarif FILE SCHEMA`, `spdx FILE` or `witness FOLDER`."""

import hashlib
import json
import sys
from collections.abc import Callable
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from jsonschema import validate
from spdx_tools.spdx.parser.parse_anything import parse_file
from spdx_tools.spdx.validation.document_validator import validate_full_spdx_document


def sarif(path: str, schema: str) -> str:
    log = json.loads(Path(path).read_bytes())
    validate(log, json.loads(Path(schema).read_bytes()))
    return f"{len(log['runs'][0]['results'])} results"


def spdx(path: str) -> str:
    document = parse_file(path)
    faults = validate_full_spdx_document(document, "SPDX-2.3")
    assert not faults, [fault.validation_message for fault in faults]
    return f"{len(document.packages) - 1} packages"


def witness(folder: str) -> str:
    saved = json.loads(Path(folder, ".harness/witness.json").read_bytes())
    signed = {key: saved[key] for key in ("schema", "harness", "version", "entries")}
    message = json.dumps(signed, separators=(",", ":"), ensure_ascii=False).encode()
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(saved["public_key"]))
    key.verify(bytes.fromhex(saved["signature"]), message)
    for entry in saved["entries"]:
        assert hashlib.sha256(Path(folder, entry["id"]).read_bytes()).hexdigest() == entry["sha256"]
    return f"{len(saved['entries'])} files"


if __name__ == "__main__":
    checks: dict[str, Callable[..., str]] = {"sarif": sarif, "spdx": spdx, "witness": witness}
    print(checks[sys.argv[1]](*sys.argv[2:]))
