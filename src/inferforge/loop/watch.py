"""Watching an agent's run: reading its steps, stopping it when it must be, and making its Execution Record."""

import json
import time
from collections.abc import Callable
from math import inf
from typing import Any

from msgspec.structs import asdict, replace

from inferforge.agents import base
from inferforge.agents.base import Report
from inferforge.launch.base import Ending, Spec, nap
from inferforge.launch.local import LocalLauncher
from inferforge.loop import purse
from inferforge.loop.executor import Executor
from inferforge.loop.follower import Follower
from inferforge.loop.guard_server import ALIVE, TRAIL
from inferforge.points.units import seconds, show_duration
from inferforge.progress import Progress
from inferforge.records.files import is_locked
from inferforge.tasks import planning
from inferforge.tasks.events import Fault, Launched, Usage, Worked
from inferforge.tasks.state import Task
from inferforge.workspace.root import Workspace

GRACE = 120  # seconds for an agent to finish its sentence, once it has ended its block
MAX_TRANSCRIPT = 64 << 20
_UNGUARDED = "the Safety Guard's hook {}, so it was stopped. Check that no setting of the agent's turns hooks off."


class Watch:
    def __init__(
        self,
        workspace: Workspace,
        task: Task,
        launch: Launched,
        executor: Executor,
        spec: Callable[[], Spec],
        progress: Progress,
    ) -> None:
        """Start the run, or attach to it."""
        self._workspace, self._task, self._launch, self._executor = workspace, task, launch, executor
        launcher, self._progress = LocalLauncher(workspace.agent_runs(task.id)), progress
        self._run = launcher.start(launch.run, Spec(argv=[], cwd="") if launcher.runs(launch.run) else spec())
        self._folder = launcher.folder / launch.run
        self._report, self._steps, self._offset = Report(), 0, 0
        self._trail: list[dict[str, Any]] = []
        self._trail_offset = 0
        self._stopped: tuple[Fault | None, str] | None = None  # why we stopped it

    def _read(self) -> bool:
        lines, self._offset = self._run.lines(self._offset)
        for line in lines:
            for step in base.steps(self._executor.runtime, line, self._report):
                self._steps += 1
                self._progress.step(f"{self._executor.name}: {step[:200]}")
        if lines and (self._folder / TRAIL).exists():  # after the output, so that it has all that the output shows
            with (self._folder / TRAIL).open("rb") as file:
                file.seek(self._trail_offset)
                for entry in file.read().split(b"\n")[:-1]:
                    self._trail.append(json.loads(entry))
                    self._trail_offset += len(entry) + 1
                    if refusal := self._trail[-1].get("refusal"):
                        self._progress.step(f"{self._executor.name} was refused: {refusal}")
        return bool(lines)

    def _unguarded(self, *, alive: bool) -> str | None:
        if self._executor.runtime.allowance is None or not self._steps:
            return None
        if not any(entry.get("event") == "SessionStart" for entry in self._trail):
            return _UNGUARDED.format("never checked in")
        if self._report.calls > sum("tool" in entry for entry in self._trail):
            return _UNGUARDED.format("missed a tool call")
        has_died = alive and not is_locked(self._folder / ALIVE) and not self._run.is_ending()
        return _UNGUARDED.format("lost its guard") if has_died else None

    def until_over(self, is_done: Callable[[Task], object] = lambda task: False) -> None:
        """`is_done` says that the agent has given its result."""
        task, spec = self._task, self._executor.spec
        follower, hours = Follower(self._workspace, task.id), task.left("hours")
        silence, patience = seconds(spec.silence), 2 * seconds(spec.retry)
        heard = healthy = working = time.monotonic()
        usd = purse.left(task)
        while not self._run.ending():
            now, task = time.monotonic(), follower.look() or task
            heard = now if self._read() else heard
            healthy = healthy if self._report.fault else now
            working = working if is_done(task) else now
            if now - heard > silence:
                heard = max(heard, now - self._quiet_seconds())
            if unguarded := self._unguarded(alive=True):
                self._stopped = "unguarded", unguarded
            elif task.state not in ("running", "rejected", "handed_off"):
                self._stopped = "interrupted", f"the Task is now {task.state}"
            elif self._run.age > hours * 3600 and not self._launch.reviews:
                self._stopped = "budget", "its hours are spent"
            elif usd < inf and (self._usage().usd or 0) >= usd and not is_done(task):
                self._stopped = "interrupted", purse.SPENT
            elif now - healthy > patience:
                self._stopped = self._report.fault, self._report.text
            elif now - heard > silence:
                self._stopped = "silent", f"it printed nothing for {show_duration(silence)}, and was stopped"
            elif now - working > GRACE:
                self._stopped = None, self._report.text
            if self._stopped:
                return
            nap(now - heard)

    def _quiet_seconds(self) -> float:
        """Since a command that the agent runs through the harness last printed something."""
        logs = self._workspace.exec_runs(self._task.id).glob("*/output.log")
        return time.time() - max((log.stat().st_mtime for log in logs), default=0)

    def _outcome(self, ending: Ending) -> tuple[Fault | None, str]:
        if unguarded := self._unguarded(alive=False):
            return "unguarded", unguarded
        if self._stopped or ending.stopped:
            return self._stopped or ("interrupted", "its driver stopped")
        if self._report.fault == "budget" and purse.left(self._task) < self._task.left("usd"):
            return "interrupted", purse.SPENT
        if self._report.fault or ending.code == 0:
            return self._report.fault, self._report.text
        never_began = ending.code in (126, 127) or not (self._steps or self._launch.runtime == "command")
        return "setup" if never_began else "crash", f"it {ending}: {self._run.output(5)[-1000:].strip()}".rstrip(": ")

    def finish(self) -> Worked:
        """Stop it, and say what it did. The record's `text` is whole."""
        run, report, blobs = self._run, self._report, self._workspace.store.journal.blobs
        run.stop()
        self._read()
        ending = run.ending()
        assert ending
        (fault, text), usage = self._outcome(ending), self._usage()
        unpriced = ["its cost is not known, so it did not count against the usd budget"]
        asked = dict.fromkeys(entry["model"] for entry in self._trail if isinstance(entry.get("model"), str))
        return Worked(
            launch=self._launch,
            seconds=ending.seconds,
            transcript=blobs.put(run.tail(MAX_TRANSCRIPT).encode()),
            trail=blobs.put((self._folder / TRAIL).read_bytes()) if self._trail else None,
            usage=usage,
            steps=self._steps,
            refusals=sum("refusal" in entry for entry in self._trail),
            session=report.session,
            models=tuple(report.models or asked),
            fallbacks=(*report.fallbacks, *(unpriced if self._task.budget.usd and usage.usd is None else ())),
            fault=fault,
            text=text.encode(errors="replace").decode(),
        )

    def _usage(self) -> Usage:
        """That of this run alone."""
        earlier = [run.usage for run in self._task.blocks[-1].runs if run.session == self._report.session]
        used = asdict(self._report.usage)
        for name in self._executor.runtime.accumulates:
            used[name] = used[name] and max(0, used[name] - sum(getattr(each, name) or 0 for each in earlier))
        usage, prices = Usage(**used), self._executor.spec.prices
        price = prices.get(self._launch.model or "") or prices.get("default")
        if usage.usd is None and price:
            fresh = (usage.input_tokens - usage.cached_tokens) * price.input
            cached = usage.cached_tokens * (price.cached or price.input)
            return replace(usage, usd=(fresh + cached + usage.output_tokens * price.output) / 1e6)
        return usage


def shortened(worked: Worked) -> Worked:
    return replace(worked, text=worked.text[: planning.MAX_HANDOFF])
