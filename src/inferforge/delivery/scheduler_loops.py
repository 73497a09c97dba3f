"""The processes that drive Tasks for a `graph run`. Their labels say what each has taken, for every `graph run`."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, Protocol

import msgspec

from inferforge.delivery.schedule import Job
from inferforge.launch.base import Ending, Run, Spec
from inferforge.launch.local import LocalLauncher, LocalRun
from inferforge.loop.driver import PATIENCE
from inferforge.records.files import is_locked, locked
from inferforge.tasks.state import Task
from inferforge.workspace.root import Workspace


def launch(
    workspace: Workspace,
    name: str,
    words: list[str],
    labels: dict[str, str],
    patience: float | None = None,
    *,
    revives: bool = False,
    keeps_daemons: bool = True,
) -> Run:
    """Run `iforge WORDS` in a process that outlives the terminal. One that `revives` starts again if it is killed."""
    again = ["sh", "-c", 'for _ in 1 2 3 4 5; do "$@"; code=$?; [ $code -gt 128 ] || break; done; exit $code', "sh"]
    argv = [*again * revives, sys.executable, "-P", "-m", "inferforge", *words]
    spec = Spec(argv=argv, cwd=str(workspace.root), labels=labels, patience=patience, keeps_daemons=keeps_daemons)
    return LocalLauncher(workspace.own_runs).start(f"{name}-{os.urandom(4).hex()}", spec)


def attach(workspace: Workspace, name: str) -> Run:
    """Become a driver of one that was launched."""
    return LocalLauncher(workspace.own_runs).start(name, Spec(argv=[], cwd=""))


def loops_of(workspace: Workspace, task_id: str) -> list[Run]:
    """The Task's detached drivers, ended or not."""
    return LocalLauncher(workspace.own_runs).runs(f"loop-{task_id}")


def has_loop(workspace: Workspace, task_id: str) -> bool:
    """Whether one is alive. It takes a moment to start or wake, and holds no lock until then."""
    return any(not each.is_ending() for each in loops_of(workspace, task_id))


def is_awaited(workspace: Workspace, task_id: str) -> bool:
    """Whether something in the background goes on with the Task by itself, once a person has acted."""
    had_a_turn = any("turn" in each.labels for each in loops_of(workspace, task_id))
    graphs = LocalLauncher(workspace.own_runs).runs("graph-") if had_a_turn else []
    return has_loop(workspace, task_id) or any(not each.is_ending() for each in graphs)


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
                    self.ever.update([turn.job.task] if turn else [])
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
