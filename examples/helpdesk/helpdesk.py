"""A help-desk agent with no model. AGENTS.md gives its steps, and agent/ its settings."""

import json
import re
import zlib
from typing import Any

COMMON = {"the", "is", "on", "in", "of", "to", "does", "which", "what"}


def read(path: str) -> str:
    with open(path, encoding="utf-8-sig") as file:
        return file.read()


def settings(path: str) -> dict[str, Any]:
    loaded: dict[str, Any] = json.loads(read(path).strip() or "{}")
    return loaded


def words(text: str, fold_case: bool) -> set[str]:
    found = re.findall(r"\w+", text.lower() if fold_case else text)
    return {word for word in found if word.lower() not in COMMON}


def search(source: str, question: str, attempt: int) -> list[str]:
    """The best lines of a source. Like a real service it sometimes times out, though always on the same calls."""
    if zlib.crc32(f"{attempt} {source} {question}".encode()) % 5 == 0:
        raise TimeoutError
    context = settings("agent/context.json")
    fold_case = context.get("foldCase", False)
    shared = {line: len(words(line, fold_case) & words(question, fold_case)) for line in read(source).splitlines()}
    lines = [line for line, count in shared.items() if count >= context.get("minSharedWords", 1)]
    return sorted(lines, key=lambda line: -shared[line])[: context.get("passages", 1)]


def answer(question: str, log: list[str]) -> list[str]:
    """The passages that it would quote. Each search adds a line to the log."""
    steps = re.findall(r"Search `(sources/\w+\.txt)`", read("AGENTS.md"))
    for source in steps or ["sources/wiki.txt", "sources/handbook.txt"]:
        for attempt in range(settings("agent/retry.json").get("maxAttempts", 1)):
            try:
                passages = search(source, question, attempt)
            except TimeoutError:
                log.append(f"{source} timed out")
                continue
            log.append(f"{source} gave {len(passages)} passages")
            if passages:
                return passages
            break
    return []
