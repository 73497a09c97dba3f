"""A worker's activities. Each is an `iforge` process under a supervisor, which the next try attaches to."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from datetime import timedelta

from temporalio import activity

from inferforge.delivery.readiness import obstacle
from inferforge.delivery.scheduler_loops import launch, loops_of
from inferforge.errors import ForgeError, Offline
from inferforge.launch.base import Ending, Run, Spec
from inferforge.launch.local import LocalLauncher
from inferforge.loop.driver import PATIENCE
from inferforge.progress import Progress
from inferforge.records.files import locked
from inferforge.tasks.holding import where
from inferforge.tasks.state import NO_PERSON, UNFINISHED, Task
from inferforge.team.exchange import exchange
from inferforge.workers.waking import Waker
from inferforge.workers.workflows import Order, Outcome, Plan, Sight
from inferforge.workspace.checkout import remove
from inferforge.workspace.root import Workspace

CHORES = {"collect": ["node", "collect"], "capability": ["capability", "--if-due"]}


@asynccontextmanager
async def _beating() -> AsyncIterator[None]:
    async def beat() -> None:
        while True:
            activity.heartbeat()
            await asyncio.sleep((activity.info().heartbeat_timeout or timedelta(seconds=30)).total_seconds() / 8)

    beats = asyncio.create_task(beat())
    try:
        yield
    finally:
        beats.cancel()


async def _ending(run: Run) -> Ending:
    began = time.monotonic()
    while not (ending := run.ending()):
        await asyncio.sleep(min(max((time.monotonic() - began) / 50, 0.02), 1))
    return ending


def is_with_a_person(task: Task) -> bool:
    return bool(task.holder and task.held_by and not task.holder.is_worker)


class Host:
    def __init__(self, workspace: Workspace, slots: int, waker: Waker, progress: Progress) -> None:
        self._workspace, self._store, self._slots, self._progress = workspace, workspace.store, slots, progress
        self._waker, self._admitting = waker, asyncio.Lock()
        # Held beyond an activity that only timed out, as in an outage of the server, so that its loop goes on.
        self._runs: dict[str, Run] = {}
        self._releases = set[str]()

    @activity.defn
    async def look(self, order: Order) -> Sight:
        async with _beating():
            return await asyncio.to_thread(self._look, order)

    def _load(self, task_id: str) -> Task:
        """As the team has it. Of one that is known here, an outage of the remote stops nothing."""
        try:
            exchange(self._workspace, self._progress)
        except ForgeError as error:
            if not (task_id.isalnum() and self._store.journal.ids(task_id)):
                raise Offline(error.message) from None
        return self._store.load(task_id)

    def _look(self, order: Order) -> Sight:
        try:
            task = self._load(order.task)
        except Offline:
            raise
        except ForgeError as error:
            return Sight("trouble", line=str(error))
        if task.state not in UNFINISHED and not task.launched:
            return Sight("ended")
        if is_with_a_person(task) and task.held_by != self._store.clone:
            return Sight("trouble", line=f"Task {task.id} is now {where(task)}.")
        is_due = task.state == "running" or task.launched or task.waits_for in (*NO_PERSON, *["repair"] * order.mends)
        if is_due or (task.state == "open" and not obstacle(self._store, task)):
            return Sight("due", task.held_by)
        self._waker.note(task)
        return Sight("waits")

    @activity.defn
    async def turn(self, order: Order) -> Outcome:
        """Have the Task advanced until it stops."""
        async with _beating():
            is_known = order.task.isalnum() and self._store.journal.ids(order.task)
            task = await asyncio.to_thread(self._store.load if is_known else self._load, order.task)
            if task.is_rollout or self._is_live(task.id) or any(not each.ending() for each in self._loops(task)):
                run = await self._start(task, order)
            else:
                async with self._admitting:
                    while sum(map(self._is_live, self._runs.keys() - self._releases)) >= self._slots:
                        await asyncio.sleep(0.1)
                    run = await self._start(task, order)
            try:
                ending = await _ending(run)
            except asyncio.CancelledError:
                if (details := activity.cancellation_details()) and details.cancel_requested:
                    await asyncio.to_thread(run.stop)
                raise
            await asyncio.to_thread(run.stop)
            self._runs.pop(task.id) if self._runs.get(task.id) is run else None
            self._progress.step(ending.last_line or f"the loop of Task {task.id} {ending}")
            is_elsewhere = self._store.is_elsewhere(now := self._store.load(task.id)) and now.held_by != order.off
            return Outcome(ending.code, ending.last_line * bool(ending.code), ending.stopped, is_elsewhere)

    def _loops(self, task: Task) -> list[Run]:
        return loops_of(self._workspace, task.id)

    def _is_live(self, task_id: str) -> bool:
        return task_id in self._runs and not self._runs[task_id].ending()

    async def _start(self, task: Task, order: Order) -> Run:
        def start_or_attach() -> Run:
            with locked(self._store.lock("drivers") / task.id):
                if self._is_live(task.id):
                    return self._runs[task.id]
                for run in (run for run in self._loops(task) if not run.ending()):
                    return LocalLauncher(self._workspace.own_runs).start(run.id, Spec(argv=[], cwd=""))
                self._progress.step(f"Task {task.id} ({task.contract.title}) {'goes on' if task.started else 'starts'}")
                words, patience = (
                    ["worker", f"--turn={json.dumps(asdict(order))}"],
                    None if task.is_rollout else PATIENCE,
                )
                return launch(
                    self._workspace, f"loop-{task.id}", words, {"tasks": task.id}, patience, revives=task.is_rollout
                )

        self._releases.update([task.id] * task.is_rollout)
        self._runs[task.id] = run = await asyncio.to_thread(start_or_attach)
        return run

    async def _briefly(self, name: str, words: list[str]) -> Outcome:
        """A process that ends with its activity."""
        async with _beating():
            labels = {"name": name}
            run = await asyncio.to_thread(launch, self._workspace, name, words, labels, 0)
            try:
                ending = await _ending(run)
            finally:
                await asyncio.to_thread(run.stop)
            if ending.code == 0:  # or one would be left for each firing of a schedule
                remove(self._workspace.own_runs / run.id)
            elif not ending.stopped:
                self._progress.step(f"warning: {name} {ending}: {run.output(2).strip()}")
            return Outcome(ending.code, ending.last_line, ending.stopped)

    @activity.defn
    async def coordinate(self, plan: Plan) -> Outcome:
        self._progress.step(f"coordinating the graph run of {plan.by}")
        return await self._briefly("coordinator", ["worker", f"--coordinate={json.dumps(asdict(plan))}"])

    @activity.defn
    async def chore(self, kind: str) -> Outcome:
        with suppress(ForgeError):
            await asyncio.to_thread(exchange, self._workspace, self._progress)
        return await self._briefly(kind, CHORES[kind])
