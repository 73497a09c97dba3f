"""Finding ports on this machine that nothing listens on."""

import errno
import random
import socket


def is_free(port: int, address: str = "127.0.0.1") -> bool:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        with socket.create_server((address, port), family=family):
            return True
    except OSError as error:  # an address that is not ours is the engine's to report, if it needs it
        return error.errno not in (errno.EADDRINUSE, errno.EACCES)


def free_ports(count: int, address: str = "127.0.0.1") -> list[int]:
    """Ports in a row below the ephemeral range, where no outgoing connection takes one while the server starts."""
    rows = (range(first, first + count) for first in random.SystemRandom().sample(range(20000, 30000), 1000))
    return list(next(row for row in rows if all(is_free(port, at) for port in row for at in {"127.0.0.1", address})))


def free_port() -> int:
    return free_ports(1)[0]
