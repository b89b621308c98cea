"""The repository's checks. Prints each fault, and exits 1 if there is one."""

import doctest
import inspect
import sys
from pathlib import Path

import textkit


def faults() -> list[str]:
    found = ["an example in a docstring fails"] if doctest.testmod(textkit).failed else []
    changes = Path("CHANGES.md").read_text()
    for name, function in inspect.getmembers(textkit, inspect.isfunction):
        if name.startswith("_") or function.__module__ != "textkit":
            continue
        rules = {
            "is not in __all__": name in textkit.__all__,
            "has no docstring with a >>> example": ">>>" in (function.__doc__ or ""),
            "has no line in CHANGES.md": name in changes,
        }
        found += [f"{name} {fault}" for fault, holds in rules.items() if not holds]
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or 0)
