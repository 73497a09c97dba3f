"""The processes that drive Tasks for a `graph run`. Their labels say what each has taken, for every `graph run`."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, Protocol

import msgspec

from inferforge.delivery.detached import attach, launch
from inferforge.delivery.schedule import Job
from inferforge.launch.base import Ending, Run
from inferforge.launch.local import LocalRun
from inferforge.loop.driver import PATIENCE
from inferforge.records.files import is_locked, locked
from inferforge.tasks.state import Task
from inferforge.workspace.root import Workspace


class Turn(msgspec.Struct, frozen=True):
    """A label: what the Task was given, and where it stood."""

    job: Job
    clock: int
    usd: float

    @classmethod
    def of(cls, task: Task, job: Job) -> "Turn":
        return cls(job, task.clock, task.spent["usd"])

    @property
    def label(self) -> str:
        return msgspec.json.encode(self).decode()

    @property
    def ceiling(self) -> float | None:
        """What the Task may have spent in all, at its end."""
        return None if self.job.usd is None else self.usd + self.job.usd


class Loop(NamedTuple):
    name: str
    task: str
    turn: Turn | None  # None for one of `run --detach`


class Drivers(Protocol):
    """Where a `graph run` has its Tasks driven: by `Loops` here, or by a team's workers."""

    live: dict[str, Loop]
    ever: set[str]  # the Tasks that a `graph run` has ever driven

    def any_ended(self) -> bool: ...
    def ended(self) -> Iterator[tuple[Loop, Ending]]: ...
    def check(self, task: Task) -> None: ...
    def is_foreign(self, task_id: str) -> bool: ...
    def start(self, task: Task, job: Job, agent: str | None) -> bool: ...
    def adopt(self, loop: Loop) -> bool: ...
    def drop(self, loop: Loop) -> None: ...
    def stop(self) -> bool: ...


class Loops:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._seen, self._runs = workspace, set[str](), dict[str, LocalRun]()
        self._mine: dict[str, Run] = {}
        self.live: dict[str, Loop] = {}
        self.ever = set[str]()
        self._discover()
        self.live = {name: loop for name, loop in self.live.items() if not self._runs[name].ending()}

    def _discover(self) -> None:
        folder = self._workspace.own_runs
        for name in {*(os.listdir(folder) if folder.exists() else ())} - self._seen:  # noqa: PTH208
            with suppress(FileNotFoundError):  # it is being started
                if name.startswith("loop-"):
                    run = self._runs[name] = LocalRun(folder / name)
                    turn = msgspec.json.decode(text, type=Turn) if (text := run.labels.get("turn")) else None
                    self.live[name] = Loop(name, run.labels["tasks"], turn)
                    if turn:
                        self.ever.add(turn.job.task)
                self._seen.add(name)

    def any_ended(self) -> bool:
        return any(self._runs[name].ending() for name in self.live)

    def ended(self) -> Iterator[tuple[Loop, Ending]]:
        """Those that have ended since the last call, whoever started them."""
        self._discover()
        for name, loop in list(self.live.items()):
            if ending := self._runs[name].ending():
                del self.live[name]
                if run := self._mine.pop(name, None):
                    run.stop()
                elif ending.code is None:  # its supervisor was killed, and it may be running still
                    self._runs[name].stop()
                yield loop, ending

    def check(self, task: Task) -> None:
        """Raise unless it can be driven here."""
        self._workspace.store.check_ours(task)

    def is_foreign(self, task_id: str) -> bool:
        """Whether another command drives it here."""
        return is_locked(self._workspace.driver_lock(task_id))

    def start(self, task: Task, job: Job, agent: str | None) -> bool:
        """False if it has just been given another loop, as `approve` gives a Release."""
        words = ["graph", "run", task.id, "--turn", *(["--agent", agent] if agent else [])]
        words += [] if (turn := Turn.of(task, job)).ceiling is None else ["--usd", repr(turn.ceiling)]
        labels = {"tasks": task.id, "turn": turn.label}
        with locked(self._workspace.store.lock("drivers") / task.id):
            self._discover()
            if any(loop.task == task.id for loop in self.live.values()):
                return False
            patience = PATIENCE if job.slot else None
            run = launch(self._workspace, f"loop-{task.id}", words, labels, patience, revives=not job.slot)
        self._mine[run.id] = run
        self._discover()
        return True

    def adopt(self, loop: Loop) -> bool:
        """Become its driver, if the `graph run` that started it has died."""
        try:
            with locked(self._runs[loop.name].folder / "driver.lock", wait=False):
                pass
        except BlockingIOError:
            return False
        self._mine[loop.name] = attach(self._workspace, loop.name)
        return True

    def drop(self, loop: Loop) -> None:
        """Stop one of ours, so that its Task can start afresh."""
        self._mine.pop(loop.name).stop()
        del self.live[loop.name]

    def stop(self, *, anyones: bool = False) -> bool:
        """Stop ours, or those of any `graph run`, all at once. Releases go on: a canary must not be left unwatched."""
        turns: dict[str, Run] = {n: self._runs[n] for n, loop in self.live.items() if loop.turn and anyones}
        kept = {name for name, loop in self.live.items() if loop.turn and not loop.turn.job.slot}
        runs = [run for name, run in (turns | self._mine).items() if name not in kept]
        with ThreadPoolExecutor(len(runs) + 1) as pool:
            return bool(list(pool.map(lambda run: run.stop(), runs)))
