"""The socket between an agent and the harness.

Inside an agent's run, `iforge` only passes its arguments and its standard streams through the socket. The run's
supervisor starts `serve` for each connection, with the Task and the agent's name: so the channel gives the role.
"""

import json
import os
import signal
import socket
import sys
import threading
from contextlib import chdir, suppress
from pathlib import Path

from inferforge.errors import ForgeError

MAX_REQUEST = 4 << 20
LOCAL = ("bench", "point")  # they need no harness, and read the agent's own files
_LOOKING = ("list", "show", "context", "path", "diff", "output", "evidence", "deliverable", "steps")
# None of these takes a file, so none can be made to read or write one in the agent's stead.
OFFERED = {
    "task": (*_LOOKING, "set", "deliver", "handoff", "reject"),
    "block": ("end",),
    "repo": ("list", "status"),
} | dict.fromkeys(("exec", "build", "verify", "deploy", "stop", "logs", "mcp"), ())


def forward(path: Path, argv: list[str]) -> int:
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            with chdir(path.parent):  # the whole path may be too long for a socket
                connection.connect(path.name)
            socket.send_fds(connection, [b"\0"], [0, 1, 2])
            connection.sendall(json.dumps(argv).encode() + b"\n")
            return int(connection.makefile().readline())
        except (OSError, ValueError):
            raise ForgeError("the harness does not answer: this Loop Block is over.", "Stop now.") from None


def check_offered(argv: list[str]) -> None:
    group, name, *_ = [*argv, "-h", "-h"]
    if not group.startswith("-") or argv[1:]:
        inner = OFFERED.get(group)
        if inner is None or (inner and name not in inner and not (name.startswith("-") and not argv[2:])):
            offered = ", ".join(f"{each} {'|'.join(names)}".strip() for each, names in OFFERED.items())
            hint = f"To ask a person, end the block with --question. An agent has: {offered}."
            raise ForgeError(
                f"`iforge {group}{f' {name}' if inner else ''}` is not an agent's to run.", hint, rule="T7"
            )


def serve(root: str, task_id: str, agent: str, mode: str) -> None:
    from inferforge import cli
    from inferforge.cli import common

    connection = socket.socket(fileno=os.dup(0))
    for number, descriptor in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.argv[1:] = json.loads(connection.makefile().readline(MAX_REQUEST))
    os.chdir(root)
    common.CHANNEL.update(task=task_id, agent=agent, mode=mode)

    def watch() -> None:
        with suppress(OSError):
            connection.recv(1)
        os.kill(os.getpid(), signal.SIGTERM)  # the agent has stopped waiting

    threading.Thread(target=watch, daemon=True).start()
    code = cli.dispatch(check_offered)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(OSError):
        sys.stdout.flush()
        connection.sendall(b"%d\n" % code)


if __name__ == "__main__":
    serve(*sys.argv[1:])
