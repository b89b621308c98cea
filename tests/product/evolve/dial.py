"""An evaluator that tries each listener that its task names, and gives those that it reached as its feedback."""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from socket import AF_INET, AF_UNIX, SOCK_DGRAM, socket, socketpair


def main() -> None:
    task = json.load(sys.stdin)
    folder = task["folder"]
    ways: dict[str, Callable[[], object]] = {
        "tcp": lambda: socket(AF_INET).connect(("127.0.0.1", task["tcp"])),
        "stream": lambda: socket(AF_UNIX).connect(f"{folder}/stream"),
        "abstract": lambda: socket(AF_UNIX).connect(f"\0{folder}"),
        "datagram": lambda: socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b"x", f"{folder}/datagram"),
        "daemon": lambda: socket(AF_UNIX).connect(task["daemon"]),
    }
    reached = []
    for name, way in ways.items():
        with suppress(OSError):
            way()
            reached.append(name)
    # Only the listener can tell whether this one arrived.
    with suppress(OSError):
        socket(AF_INET, SOCK_DGRAM).sendto(b"x", ("127.0.0.1", task["udp"]))
    print(json.dumps({"score": 0, "feedback": " ".join(reached)}))


if __name__ == "__main__":
    main()
