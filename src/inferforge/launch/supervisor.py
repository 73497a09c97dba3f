"""The detached process that owns one run.

It inherits the run's lock and holds it for life, so the lock says whether the run is alive. It reads its
Spec from standard input, and closes standard output once `started.json` is written.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec
import psutil

from inferforge.guard.secrets import redact, secret_values
from inferforge.launch import session
from inferforge.launch.base import Ending, Spec
from inferforge.records.files import locked, write_whole

MAX_LOG_BYTES = 128 << 20  # then it becomes output.log.1, and a new one begins
MAX_LINE = 1 << 20
_PR_SET_CHILD_SUBREAPER = 36


class Started(msgspec.Struct):
    supervisor: int
    boot_time: float
    at: float
    labels: dict[str, str]


class Output:
    def __init__(self, path: Path, secrets: list[str]) -> None:
        self._path, self._secrets, self._lock = path, secrets, threading.Lock()
        self._file = self._open()
        self.last_line = ""

    def _open(self) -> IO[bytes]:
        return os.fdopen(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab", buffering=0)

    def write(self, line: str) -> str:
        line = redact(line, self._secrets)
        with self._lock, suppress(OSError):  # a full disk must not block the run on its pipe
            self._file.write(line.encode())
            if self._file.tell() > MAX_LOG_BYTES:
                self._path.replace(self._path.with_suffix(".log.1"))
                self._file = self._open()
        return line

    def copy(self, stream: IO[str], is_stdout: bool) -> None:
        while line := stream.readline(MAX_LINE):  # whole lines, so that no secret is split
            line = self.write(line)
            if is_stdout and line.strip():
                self.last_line = line.strip()


def supervise(folder: Path, spec: Spec) -> Ending:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    env = dict(os.environ) | spec.env
    output = Output(folder / "output.log", [*spec.secrets, *secret_values(env)])
    started = Started(os.getpid(), psutil.boot_time(), time.time(), spec.labels)
    write_whole(folder / "started.json", msgspec.json.encode(started))
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    try:
        pipe = subprocess.PIPE
        child = subprocess.Popen(
            spec.argv, cwd=spec.cwd, env=env, stdout=pipe, stderr=pipe, errors="replace", process_group=0
        )
    except (OSError, ValueError) as error:
        output.write(f"{error}\n")
        return Ending(127)
    streams = ((child.stdout, True), (child.stderr, False))
    copiers = [threading.Thread(target=output.copy, args=stream, daemon=True) for stream in streams]
    for copier in copiers:
        copier.start()
    driven = time.monotonic()
    while child.poll() is None and not stopping.is_set():
        if spec.patience is None or _has_driver(folder):
            driven = time.monotonic()
        elif time.monotonic() - driven >= spec.patience:
            break
        _reap_orphans(child.pid)
        time.sleep(0.05)
    session.end(os.getpid())
    for copier in copiers:
        copier.join(5)
    return Ending(child.wait(), output.last_line)


def _reap_orphans(child: int) -> None:
    if sys.platform == "linux":
        while (dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and dead.si_pid != child:
            os.waitpid(dead.si_pid, 0)


def _has_driver(folder: Path) -> bool:
    try:
        with locked(folder / "driver.lock", wait=False):
            return False
    except BlockingIOError:
        return True


def main() -> None:
    folder, spec = Path(sys.argv[1]), msgspec.json.decode(sys.stdin.buffer.read(), type=Spec)
    if os.fork():
        os._exit(0)  # so that the driver has no child to reap
    os.setsid()
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # daemons stay in the family
    try:
        ending = supervise(folder, spec)
    finally:
        session.end(os.getpid())
    write_whole(folder / "ended.json", msgspec.json.encode(ending))
    os._exit(0)


if __name__ == "__main__":
    main()
