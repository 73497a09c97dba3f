"""The loops on a worker's host, and its slots.

A loop is held beyond an activity that only timed out, as in an outage of the server, and the next one attaches to it.
"""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from functools import partial

from temporalio import activity

from inferforge.delivery.detached import attach, launch, loops_of
from inferforge.launch.base import Ending, Run
from inferforge.launch.local import LocalLauncher
from inferforge.loop.driver import PATIENCE
from inferforge.progress import Progress
from inferforge.records.files import locked
from inferforge.tasks.state import Task
from inferforge.workers.workflows import Order
from inferforge.workspace.root import Workspace

SLOTS = "slots"  # the label of a worker's loop: how many it takes


async def doze(began: float) -> None:
    """Between two looks at a process: the longer it has run, the less often."""
    await asyncio.sleep(min(max((time.monotonic() - began) / 50, 0.02), 1))


class _Loop:
    ending: asyncio.Task[Ending]

    def __init__(self, slots: int) -> None:
        self.slots, self.activities, self.is_unwanted = slots, 0, False


class Turns:
    def __init__(
        self, workspace: Workspace, slots: int, was_stopped: Callable[[str], Awaitable[bool]], progress: Progress
    ) -> None:
        """What an earlier worker of this clone left running is ours at once, and counts against the slots."""
        self._workspace, self._slots, self._was_stopped, self._progress = workspace, slots, was_stopped, progress
        self._loops, self._queue = dict[str, _Loop](), asyncio.Lock()
        for run in LocalLauncher(workspace.own_runs).runs("loop-"):
            if SLOTS in run.labels and not run.is_ending():
                self._hold(run.labels["tasks"], int(run.labels[SLOTS]), partial(attach, workspace, run.id))

    async def take(self, task: Task, order: Order, patience: float | None) -> Ending | None:
        """How its loop ends. None if no slot came free within `patience`."""
        if not (task.is_rollout or task.id in self._loops):
            try:
                async with asyncio.timeout(patience), self._queue:
                    while task.id not in self._loops and sum(e.slots for e in self._loops.values()) >= self._slots:
                        await asyncio.sleep(0.1)
            except TimeoutError:
                return None
        slots = int(not task.is_rollout)
        loop = self._loops.get(task.id) or self._hold(task.id, slots, partial(self._start, task, order, slots))
        loop.activities += 1
        try:
            return await asyncio.shield(loop.ending)
        except asyncio.CancelledError:
            if (details := activity.cancellation_details()) and details.cancel_requested:
                loop.is_unwanted = True
                await asyncio.wait([loop.ending])
            raise
        finally:
            loop.activities -= 1

    def _hold(self, task_id: str, slots: int, start: Callable[[], Run]) -> _Loop:
        self._loops[task_id] = loop = _Loop(slots)
        loop.ending = asyncio.create_task(self._see_out(task_id, loop, start))
        return loop

    async def _see_out(self, task_id: str, loop: _Loop, start: Callable[[], Run]) -> Ending:
        try:
            run, began = await asyncio.to_thread(start), time.monotonic()
            while not (run.ending() or loop.is_unwanted):
                await (doze(began) if loop.activities else asyncio.sleep(1))
                if not loop.activities and await self._was_stopped(task_id):  # with no activity to hear of it
                    loop.is_unwanted = not loop.activities
            await asyncio.to_thread(run.stop)
        finally:
            del self._loops[task_id]
        ending = run.ending() or Ending(None)
        line = "it was stopped" if ending.stopped else ending.last_line or f"its loop {ending}"
        self._progress.step(line if task_id in line else f"Task {task_id}: {line}")
        return ending

    def _start(self, task: Task, order: Order, slots: int) -> Run:
        workspace = self._workspace
        with locked(workspace.store.lock("drivers") / task.id):
            for run in loops_of(workspace, task.id):
                if not run.is_ending():
                    return attach(workspace, run.id)
                run.stop()  # it may still have the Task's lock
            self._progress.step(f"Task {task.id} ({task.contract.title}) {'goes on' if task.started else 'starts'}")
            words, labels = ["worker", f"--turn={json.dumps(asdict(order))}"], {"tasks": task.id, SLOTS: str(slots)}
            return launch(workspace, f"loop-{task.id}", words, labels, PATIENCE if slots else None, revives=not slots)
