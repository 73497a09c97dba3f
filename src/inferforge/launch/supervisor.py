"""The detached process that owns one run.

It inherits the run's lock and holds it for life, so the lock says whether the run is alive. It reads its
Spec from standard input, and closes standard output once `started.json` is written.

Every run pays for its imports, so it reads and writes its structs as plain JSON, without msgspec.
"""

import ctypes
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import chdir, suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import IO, TYPE_CHECKING, cast

from inferforge.guard.secrets import KEY_BEGINS, MARKER, redact, secret_values
from inferforge.records.files import locked, write_whole

if TYPE_CHECKING:
    from inferforge.launch.base import Spec

MAX_LOG_BYTES = 128 << 20  # then it becomes output.log.1, and a new one begins
MAX_LINE = 1 << 20
INTERRUPT_SECONDS = 5
_OVERLAP = 8192
_PR_SET_CHILD_SUBREAPER = 36
_heard = set[int]()  # signals. A handler may interrupt itself, so it must take no lock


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
        """By whole lines, or else whole words, so that no secret is split."""
        rest, in_key = "", False
        while line := rest + (more := stream.readline(MAX_LINE)):
            is_part = len(more) == MAX_LINE and not more.endswith("\n")
            cut = len(line) - len(re.split(r"[\s,]", line[-_OVERLAP:], maxsplit=1)[-1]) if is_part else len(line)
            line, rest = line[:cut], line[cut:]
            if in_key and re.fullmatch(r"\s*[A-Za-z0-9+/=]+\s*", line):
                line = f"{MARKER}\n"
            else:
                in_key = bool(KEY_BEGINS.search(line))
            line = self.write(line)
            if is_stdout and line.strip():
                self.last_line = line.strip()


def supervise(folder: Path, spec: "Spec") -> dict[str, object]:
    """The fields of its Ending. `spec.env` is the whole environment."""
    began, signals, env = time.monotonic(), _signals(), spec.env
    output = Output(folder / "output.log", [*spec.secrets, *secret_values(os.environ), *secret_values(env)])
    listeners = {_listen(Path(service.socket)): service for service in spec.services}
    started = {"supervisor": os.getpid(), "boot_time": float(sys.argv[2]), "at": time.time(), "labels": spec.labels}
    write_whole(folder / "started.json", json.dumps(started | {"monotonic": began}).encode())
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    try:
        for listener in [each for each, service in listeners.items() if service.once]:
            with listener:
                subprocess.Popen(listeners.pop(listener).argv, stdin=listener.fileno())
        pipe = subprocess.PIPE
        child = subprocess.Popen(
            spec.argv, cwd=spec.cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe, errors="replace", process_group=0
        )
    except (OSError, ValueError) as error:
        output.write(f"{error}\n")
        return {"code": 127}
    threading.Thread(target=_feed, args=(child.stdin, spec.stdin), daemon=True).start()
    streams = ((child.stdout, True), (child.stderr, False))
    copiers = [threading.Thread(target=output.copy, args=stream, daemon=True) for stream in streams]
    for copier in copiers:
        copier.start()
    driven = time.monotonic()
    while child.poll() is None:
        if spec.patience is None or _has_driver(folder):
            driven = time.monotonic()
        elif time.monotonic() - driven >= spec.patience:
            break
        if spec.fellows and (gone := next(folder.parent.glob(f"{spec.fellows}*/ended.json"), None)):
            output.write(f"Stopping, as {gone.parent.name.removeprefix(spec.fellows)} has ended.\n")
            break
        _reap_orphans(child.pid)
        ready, _, _ = select.select([signals, *listeners], [], [], 0.1 if spec.patience == 0 else 2)
        if signals in ready and signal.SIGTERM in signals.recv(4096):
            break
        for listener in listeners.keys() & ready:
            with suppress(OSError), listener.accept()[0] as connection:
                subprocess.Popen(listeners[listener].argv, stdin=connection.fileno())
    (folder / "ending").touch()
    is_running = child.poll() is None
    stopped = is_running or (child.returncode != 0 and signal.SIGTERM in _heard)
    if spec.interrupt and is_running:
        _session().send(os.getpid(), signal.SIGINT, but=child.pid if spec.wrapped else None)
        with suppress(subprocess.TimeoutExpired):
            child.wait(INTERRUPT_SECONDS)
    _end_the_rest(child)
    for copier in copiers:
        copier.join(5)
    code, seconds = child.wait(), round(time.monotonic() - began, 3)
    return {"code": code, "last_line": output.last_line, "seconds": seconds, "stopped": stopped}


def _session() -> ModuleType:
    """It costs memory and a look at every process, and most runs end by themselves and leave nothing."""
    return import_module("inferforge.launch.session")


def _end_the_rest(child: "subprocess.Popen[str]") -> None:
    try:
        while sys.platform == "linux" and child.returncode is not None and os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:  # every orphan of the family would have become our child
        return
    _session().end(os.getpid())


def _signals() -> socket.socket:
    """A socket on which the number of each signal arrives. With handlers set, none is inherited as ignored."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach(), warn_on_full_buffer=False)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGCHLD):
        signal.signal(number, lambda got, _: _heard.add(got))
    return reader


def _listen(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    path.unlink(missing_ok=True)
    with chdir(path.parent):  # the whole path may be too long for a socket
        listener.bind(path.name)
    path.chmod(0o600)
    listener.listen()
    return listener


def _feed(stream: IO[str], text: str) -> None:
    with suppress(OSError), stream:
        stream.write(text)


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
    folder, fields = Path(sys.argv[1]), json.load(sys.stdin.buffer)
    fields["services"] = [SimpleNamespace(**service) for service in fields["services"]]
    spec = cast("Spec", SimpleNamespace(**fields))
    if os.fork():
        os._exit(0)  # so that the driver has no child to reap
    os.setsid()
    if sys.platform == "linux" and spec.keeps_daemons:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # daemons stay in the family
    try:
        ending = supervise(folder, spec)
    except BaseException:
        _session().end(os.getpid())
        raise
    write_whole(folder / "ended.json", json.dumps(ending).encode())
    os._exit(0)


if __name__ == "__main__":
    main()
