"""Checks an OpenAPI document, and then real calls and replies against it.

usage: check_openapi.py DOCUMENT < exchanges, one JSON list of path, call, status and reply a line
"""

import json
import sys
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator
from openapi_spec_validator import validate


def check(document: dict[str, Any], holder: dict[str, Any], value: object) -> None:
    schema = holder["content"]["application/json"]["schema"]
    Draft202012Validator({**schema, "components": document["components"]}).validate(value)


def main() -> None:
    document = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    validate(document)
    exchanges = [json.loads(line) for line in sys.stdin]
    for path, call, status, reply in exchanges:
        operation = document["paths"][path]["post"]
        check(document, operation["requestBody"], call)
        failure = document["components"]["responses"]["Failure"]
        check(document, operation["responses"].get(str(status), failure), reply)
    print(len(exchanges), "conform")


main()
