"""Scores the agent's work on one task: half if its function is right, and the rest if the repository's checks pass."""

import json
import subprocess
import sys


def failure(*arguments: str) -> str:
    """What Python said if it failed, and otherwise nothing."""
    done = subprocess.run([sys.executable, "-S", *arguments], capture_output=True, text=True, check=False)
    return (done.stderr.strip()[-400:] or "it failed") if done.returncode else ""


def main() -> None:
    task = json.load(sys.stdin)
    if wrong := failure("-c", f"import textkit; assert textkit.{task['test']}"):
        score, feedback = 0.0, f"textkit.{task['test']} does not hold: {wrong.splitlines()[-1]}"
    elif faults := failure("check.py"):
        score, feedback = 0.5, f"The function works, but `python3 check.py` says: {faults}"
    else:
        score, feedback = 1.0, "The function works, and the checks pass."
    print(json.dumps({"score": score, "feedback": feedback}))


if __name__ == "__main__":
    main()
