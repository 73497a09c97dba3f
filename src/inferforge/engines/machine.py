"""This machine: its accelerators and toolchain, its ports, and whose turn it is to measure on it."""

import errno
import os
import random
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from inferforge.engines.base import server_env
from inferforge.guard.secrets import resolve
from inferforge.launch.base import Confines
from inferforge.points.schema import Point
from inferforge.progress import Progress
from inferforge.records.blobs import fingerprint
from inferforge.records.files import cache_folder, locked
from inferforge.workspace.builds import Toolchain


def gpu_names(field: str = "name") -> list[str]:
    """The NVIDIA GPUs here; empty if there are none or we cannot tell."""
    with suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
        return subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout.splitlines()
    return []


def has_gpu() -> bool:
    """Of any make."""
    return bool(gpu_names()) or sys.platform == "darwin" or any(Path("/dev/dri").glob("renderD*"))


def interpreter(python: str | None, root: Path) -> str:
    """A `python` setting as a program: a name on the PATH, or a path that starts at the root or at ~."""
    return str((root / Path(python).expanduser()).absolute()) if python and os.sep in python else python or "python3"


def toolchain(point: Point | None, root: Path, fence: Confines | None) -> Toolchain:
    """What a build must suit, to run at this Point on this machine."""
    if not point:
        return Toolchain("python3", {}, None, "", fence)
    gpu = "" if point.accelerator.is_cpu else ",".join(sorted(set(gpu_names("compute_cap")))) or point.accelerator.model
    env = {name: resolve(value) for name, value in server_env(point).items()}
    return Toolchain(interpreter(point.runtime.python, root), env, point.runtime.image, gpu, fence)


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


@contextmanager
def exclusive_use(devices: list[str] | None, progress: Progress) -> Iterator[None]:
    """Wait until no other measurement of this user's is on `devices`; None means the whole machine."""
    folder = cache_folder() / "locks" / fingerprint(os.uname().nodename)  # a home may be shared by hosts
    while True:
        with ExitStack() as held:
            try:
                held.enter_context(locked(folder / "machine", shared=devices is not None, wait=False))
                for device in devices or ():
                    held.enter_context(locked(folder / fingerprint(device), wait=False))
            except BlockingIOError:
                pass
            else:
                yield
                return
        progress.status("waiting for another measurement on this machine to end")
        time.sleep(0.5)
