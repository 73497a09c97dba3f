"""The hook that Claude Code and Codex run before each tool call: `python -I -S hook.py SOCKET`.

It only passes the call to the run's guard, which is outside the sandbox, so it imports next to nothing. Whatever goes
wrong, it exits 2, which both take as a refusal.
"""

import _socket
import os
import sys


def main() -> int:
    connection = _socket.socket(_socket.AF_UNIX)
    connection.settimeout(25)
    folder, _, name = sys.argv[1].rpartition("/")
    os.chdir(folder)  # the whole path may be too long for a socket
    connection.connect(name)
    connection.sendall(sys.stdin.buffer.read())
    connection.shutdown(_socket.SHUT_WR)
    answer = b"".join(iter(lambda: connection.recv(1 << 16), b""))
    allowed = answer[0] == ord("+")
    os.write(1 if allowed else 2, answer[1:])
    return 0 if allowed else 2


if __name__ == "__main__":
    try:
        os._exit(main())
    except BaseException as error:
        os.write(2, f"The Safety Guard does not answer ({error!r}), so nothing may run. Stop now.".encode())
        os._exit(2)
