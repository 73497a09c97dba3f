"""The Launcher seam."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import msgspec

from inferforge.progress import Progress


class Service(msgspec.Struct, frozen=True):
    """A Unix socket that lives as long as the run. Each connection becomes the standard input of a new `argv`."""

    socket: str
    argv: list[str]
    once: bool = False  # then `argv` starts at once, with the listening socket itself


class Spec(msgspec.Struct, frozen=True, kw_only=True):
    """What to run. Only `labels` are written to disk; the rest may hold secrets."""

    argv: list[str]
    cwd: str
    env: dict[str, str] = {}  # on top of the Launcher's own
    unset: list[str] = []  # of the Launcher's own
    secrets: list[str] = []  # removed from the output
    labels: dict[str, str] = {}
    patience: float | None = None  # seconds that it outlives its last driver; None is for ever
    home: str = "agent"  # in a sandbox, runs share their home and caches only under the same name
    stdin: str = ""
    interrupt: bool = False  # stop it with SIGINT first, so that it can say what it has spent
    wrapped: bool = False  # its first process only waits for the others, and must outlive an interrupt
    services: list[Service] = []
    fellows: str = ""  # it is stopped once a run on its machine whose id begins with this has ended
    keeps_daemons: bool = True  # or else the runs that it starts may outlive it

    def environment(self) -> dict[str, str]:
        return {name: value for name, value in os.environ.items() if name not in self.unset} | self.env


class Ending(msgspec.Struct, frozen=True):
    code: int | None  # negative for a signal; None if its supervisor was killed
    last_line: str = ""  # of standard output
    seconds: float = 0.0
    stopped: bool = False  # it did not end by itself

    def __str__(self) -> str:
        if self.code is None:
            return "lost its supervisor"
        return f"was killed by signal {-self.code}" if self.code < 0 else f"exited with code {self.code}"


class Run(Protocol):
    """A process and all that it starts."""

    @property
    def id(self) -> str: ...

    @property
    def labels(self) -> Mapping[str, str]: ...

    @property
    def age(self) -> float:
        """Seconds since it started."""

    def ending(self) -> Ending | None:
        """How it ended, or None while it runs."""

    def is_ending(self) -> bool:
        """Whether it is being stopped, or has been."""

    def output(self, lines: int) -> str:
        """The last lines of its redacted output."""

    def tail(self, size: int) -> str:
        """The last `size` bytes of its redacted output."""

    def output_from(self, offset: int | None) -> tuple[str, int]:
        """Its output from `offset` on (None is the end), and the offset at which that stops."""

    def lines(self, offset: int) -> tuple[list[str], int]:
        """Its whole lines from `offset` on, and the offset after them."""

    def pause(self) -> None:
        """Take all CPU time away from it, until `resume`."""

    def resume(self) -> None: ...

    def files(self) -> set[Path]:
        """The programs, libraries and scripts that its processes are running."""

    def processes(self) -> dict[int, tuple[str, int]]:
        """By id, the name of each and the bytes of memory that it has."""

    def fits_twice(self) -> bool:
        """Whether the machine has ample memory for another run like this one."""

    def stop(self) -> None:
        """End every one of its processes, and return once they are gone."""


class Confines(Protocol):
    def confine(self, spec: Spec) -> Spec:
        """The same, in a sandbox."""


class Launcher(Protocol):
    def start(self, run_id: str, spec: Spec) -> Run:
        """Start the run, or attach to it if this id was ever started. The caller becomes a driver of it."""

    def runs(self, prefix: str = "") -> list[Run]:
        """The runs whose id starts with `prefix`, oldest first."""


def has_room_for(run: Run) -> bool:
    """For another like it, on this machine. Amply, because an engine may size its cache by the memory that is free."""
    import psutil

    return sum(memory for _, memory in run.processes().values()) * 3 < psutil.virtual_memory().available


def nap(waited: float) -> None:
    """Sleep between two looks at something: a hundredth of the wait so far, so that a long one costs no CPU."""
    time.sleep(min(max(waited / 100, 0.02), 1))


def wait(run: Run, progress: Progress, limit: float = float("inf")) -> Ending | None:
    """How the run ends; None if it has not after `limit` seconds. Whatever happens, it is stopped."""
    began = time.monotonic()
    try:
        while not (ending := run.ending()) and (waited := time.monotonic() - began) < limit:
            progress.status(f"{waited:.0f} s: {run.output(1).strip()[:200] or 'working'}")
            nap(waited)
        return ending
    finally:
        run.stop()
