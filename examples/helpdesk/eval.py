"""Puts one task's question to the agent, and scores what it quotes."""

import json
import sys

from helpdesk import answer


def main() -> None:
    task = json.load(sys.stdin)
    log: list[str] = []
    passages = answer(task["question"], log)
    if any(task["expected"] in passage for passage in passages):
        score, feedback = max(0.1, 1 - 0.1 * (len(passages) - 1)), f"Right, in {len(passages)} passages."
    else:
        score, feedback = 0.0, f"Wanted {task['expected']}, and got {passages or 'nothing'}."
    print(json.dumps({"score": score, "feedback": feedback, "transcript": "; ".join(log)}))


if __name__ == "__main__":
    main()
