"""The `local` Launcher: each run is a folder and a supervisor on this machine."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path

import msgspec
import psutil

from inferforge.errors import ForgeError
from inferforge.launch import session
from inferforge.launch.base import Confines, Ending, Run, Spec, has_room_for
from inferforge.records.files import is_locked, locked, write_whole
from inferforge.records.notes import read_note

_LONG_LINE = 32 << 10


class Started(msgspec.Struct):
    supervisor: int
    boot_time: float
    at: float
    labels: dict[str, str]
    monotonic: float | None = None  # it goes on evenly when the clock is set, and means nothing after a reboot


class LocalRun:
    def __init__(self, folder: Path, driving: ExitStack | None = None) -> None:
        self.folder, self._driving = folder, driving or ExitStack()
        self.started = read_note(folder / "started.json", Started)

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def labels(self) -> Mapping[str, str]:
        return self.started.labels

    @property
    def age(self) -> float:
        if self.started.monotonic and self._supervised():
            return time.monotonic() - self.started.monotonic
        return max(0, time.time() - self.started.at)

    def _supervised(self) -> bool:
        return is_locked(self.folder / "alive.lock")

    def ending(self) -> Ending | None:
        if self._supervised():
            return None
        ended = self.folder / "ended.json"
        return read_note(ended, Ending) if ended.exists() else Ending(None)

    def is_ending(self) -> bool:
        return (self.folder / "ending").exists() or not self._supervised()

    def output(self, lines: int) -> str:
        text = self.tail(min(lines, 100_000) * _LONG_LINE)
        return "".join(text.splitlines(keepends=True)[-lines:])

    def tail(self, size: int) -> str:
        return self.output_from(max(0, self.output_from(None)[1] - size))[0]

    def output_from(self, offset: int | None) -> tuple[str, int]:
        data, end = self._read(offset)
        return data.decode(errors="replace"), end

    def lines(self, offset: int) -> tuple[list[str], int]:
        data, end = self._read(offset)
        *whole, rest = data.split(b"\n")
        if rest and self.ending() and self._read(None)[1] == end:
            whole, rest = [*whole, rest], b""
        return [line.decode(errors="replace") for line in whole], end - len(rest)

    def _read(self, offset: int | None) -> tuple[bytes, int]:
        with (self.folder / "output.log").open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(size if offset is None else offset if offset <= size else 0)  # it may have been rotated
            return file.read(), file.tell()

    def pause(self) -> None:
        if self._supervised():
            session.send(self.started.supervisor, signal.SIGSTOP)

    def resume(self) -> None:
        if self._supervised():
            session.send(self.started.supervisor, signal.SIGCONT)

    def files(self) -> set[Path]:
        found = set()
        for process in session.members(self.started.supervisor):
            with suppress(psutil.Error, OSError):
                found.add(Path(process.exe()))
                found.update(Path(process.cwd(), script) for script in process.cmdline()[1:2])
                found.update(Path(each.path) for each in getattr(process, "memory_maps", list)())  # Linux only
        return {path for path in found if os.path.isfile(path)}  # noqa: PTH113 (a word may be too long for a name)

    def processes(self) -> dict[int, tuple[str, int]]:
        found = {}
        for process in session.members(self.started.supervisor):
            with suppress(psutil.Error):
                found[process.pid] = process.name(), process.memory_info().rss
        return found

    def fits_twice(self) -> bool:
        return has_room_for(self)

    def stop(self) -> None:
        supervisor = self.started.supervisor
        if self._supervised():
            with suppress(ProcessLookupError):
                os.kill(supervisor, signal.SIGTERM)
            while self._supervised():
                time.sleep(0.01)
        if self.ending() == Ending(None) and self._id_is_still_ours():
            session.end(supervisor)
            write_whole(self.folder / "ended.json", msgspec.json.encode(Ending(-signal.SIGKILL, stopped=True)))
        self._driving.close()

    def _id_is_still_ours(self) -> bool:
        """The system gives out no id that a session still uses; but after a reboot, it starts again."""
        try:
            reused = psutil.Process(self.started.supervisor).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            reused = False
        return not reused and abs(_boot_time() - self.started.boot_time) < 10


class LocalLauncher:
    def __init__(self, folder: Path, fence: Confines | None = None) -> None:
        self.folder, self._fence = folder, fence

    def start(self, run_id: str, spec: Spec) -> Run:
        folder = self.folder / run_id
        spec = self._fence.confine(spec) if self._fence else spec
        with ExitStack() as driving:
            driving.enter_context(locked(folder / "driver.lock", shared=True))
            while not (folder / "started.json").exists():
                try:
                    with locked(folder / "alive.lock", wait=False) as alive:
                        if not (folder / "started.json").exists():
                            _spawn(folder, spec, alive)
                except BlockingIOError:  # another driver is starting it
                    time.sleep(0.01)
            return LocalRun(folder, driving.pop_all())

    def keep(self, run_id: str, labels: dict[str, str], ending: Ending | None, output: str) -> None:
        """What is left of a run that has ended on another machine."""
        folder = self.folder / re.sub(r"[^\w.-]|^\.", "_", run_id)
        write_whole(folder / "output.log", output.encode())
        write_whole(folder / "ended.json", msgspec.json.encode(ending or Ending(None)))
        write_whole(folder / "started.json", msgspec.json.encode(Started(0, 0, time.time(), labels)))

    def runs(self, prefix: str | tuple[str, ...] = "") -> list[Run]:
        changed = self.folder.stat().st_mtime if self.folder.is_dir() else None
        names = _listed(self.folder, changed) if changed and time.time() - changed > 2 else _names(self.folder)
        folders = [self.folder / name for name in names if name.startswith(prefix)]
        folders = [folder for folder in folders if (folder / "started.json").exists()]
        return [*sorted(map(LocalRun, folders), key=lambda run: run.started.at)]


def _names(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208 (a glob is five times slower)


@lru_cache(16)
def _listed(folder: Path, changed: float) -> list[str]:
    """There is a run for each turn of each Task. Only a time that is well past shows that none has been added."""
    return _names(folder)


def _boot_time() -> float:
    """A container's ids start again with its first process."""
    with suppress(psutil.Error):
        return psutil.Process(1).create_time()
    return psutil.boot_time()


def _spawn(folder: Path, spec: Spec, alive: int) -> None:
    done = subprocess.run(
        [sys.executable, "-P", "-m", "inferforge.launch.supervisor", str(folder), str(_boot_time())],
        input=json.dumps(msgspec.to_builtins(spec) | {"env": spec.environment()}).encode(),
        capture_output=True,
        pass_fds=[alive],
        start_new_session=True,
    )
    if not (folder / "started.json").exists():
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ForgeError(f"cannot start a run in {folder}: {cause}", "Check that the disk has room.")
