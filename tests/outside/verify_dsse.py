"""Checks a DSSE export with code that we did not write. Arguments: the file, its signer's id, another node's id."""

import hashlib
import json
import sys
from pathlib import Path

import rfc8785
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey


def verifies(envelope: Envelope, key_id: str, public: str) -> bool:
    try:
        envelope.verify([SSlibKey(key_id, "ed25519", "ed25519", {"public": public})], 1)
    except VerificationError:
        return False
    return True


def main(path: str, signer: str, other: str) -> None:
    lines = Path(path).read_text(encoding="utf-8").splitlines()
    trees: set[str] = set()
    for line in lines:
        envelope = Envelope.from_dict(json.loads(line))
        assert verifies(envelope, signer, signer)
        assert not verifies(envelope, signer, other)

        statement = json.loads(envelope.payload)
        digest = hashlib.sha256(rfc8785.dumps(statement["predicate"]["receipt"])).hexdigest()
        assert statement["predicate"]["id"] == f"sha256:{digest}"
        assert statement["subject"][-1]["digest"] == {"sha256": digest}
        trees.update(subject["digest"]["gitTree"] for subject in statement["subject"][:-1])

        envelope.payload += b" "
        assert not verifies(envelope, signer, signer)
    print(len(lines), "verified, on", *trees)


if __name__ == "__main__":
    main(*sys.argv[1:])
