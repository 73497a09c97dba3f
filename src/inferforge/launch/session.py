"""The processes of one run: its supervisor's session, and whatever left that session but not the family."""

import os
import signal
import socket
import struct
import sys
import time
from contextlib import suppress

import psutil

from inferforge.errors import ForgeError

GRACE_SECONDS = 10


def members(supervisor: int) -> list[psutil.Process]:
    """The oldest first, so that a parent hears of a stop before it sees a child die of it."""
    found = set()
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == supervisor != pid:
                found.add(psutil.Process(pid))
    with suppress(psutil.Error):
        found.update(psutil.Process(supervisor).children(recursive=True))
    return sorted(filter(_alive, found), key=_birth)


def _birth(process: psutil.Process) -> tuple[float, int]:
    with suppress(psutil.Error):
        return process.create_time(), process.pid
    return 0, process.pid


def _alive(process: psutil.Process) -> bool:
    try:
        # A process whose main thread has ended looks like a zombie while the others still hold its GPU.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.Error:
        return False


def send(supervisor: int, *signals: signal.Signals, but: int | None = None) -> bool:
    """Signal every member. False if there was none that we may signal."""
    reached = False
    for process in members(supervisor):
        with suppress(psutil.Error):
            for number in signals if process.pid != but else ():
                process.send_signal(number)
            reached = True
    return reached


def end(supervisor: int) -> None:
    """Ask every member to end, kill those that do not, and wait until none is left."""
    deadline = time.monotonic() + GRACE_SECONDS
    if send(supervisor, signal.SIGTERM, signal.SIGCONT):
        while members(supervisor) and time.monotonic() < deadline:
            time.sleep(0.02)
        while send(supervisor, signal.SIGKILL):
            time.sleep(0.02)


def check_peer(connection: socket.socket, owner: int) -> None:
    """Refuse a caller that does not descend from `owner`, or from our parent. Old kernels cannot hide a socket."""
    if sys.platform == "linux":
        peer, _, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        with suppress(psutil.Error, ValueError):
            while peer > 1 and peer != (owner or os.getppid()):
                peer = psutil.Process(peer).ppid()
        if peer != (owner or os.getppid()):
            raise ForgeError("this socket is another run's.", rule="G3")


def is_supervised() -> bool:
    """Whether this process is part of a run."""
    with suppress(psutil.Error):
        return "inferforge.launch.supervisor" in psutil.Process(os.getsid(0)).cmdline()
    return False
