"""A worker's activities. The work of each is an `iforge` process under a supervisor."""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from datetime import timedelta
from math import inf

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from inferforge.delivery.detached import launch
from inferforge.delivery.readiness import obstacle
from inferforge.errors import ForgeError, Offline
from inferforge.progress import Progress
from inferforge.tasks.holding import where
from inferforge.tasks.state import NO_PERSON, UNFINISHED, Task
from inferforge.team.exchange import exchange
from inferforge.workers.server import PATIENCE
from inferforge.workers.turns import Turns, doze
from inferforge.workers.waking import Waker
from inferforge.workers.workflows import Order, Outcome, Plan, Sight, heartbeat
from inferforge.workspace.checkout import remove
from inferforge.workspace.root import Workspace

CHORES = {"collect": ["node", "collect"], "capability": ["capability", "--if-due"]}


def is_with_a_person(task: Task) -> bool:
    return bool(task.holder and task.held_by and not task.holder.is_worker)


def _too_late() -> ApplicationError:
    return ApplicationError("the server no longer waits for it", category=ApplicationErrorCategory.BENIGN)  # not logged


class Host:
    def __init__(self, workspace: Workspace, slots: int, waker: Waker, progress: Progress) -> None:
        self._workspace, self._store, self._waker, self._progress = workspace, workspace.store, waker, progress
        self._turns = Turns(workspace, slots, waker.was_stopped, progress)
        self._syncing, self._tried, self._failure = asyncio.Lock(), -inf, ""

    @asynccontextmanager
    async def _beating(self) -> AsyncIterator[None]:
        async def beat() -> None:
            while True:
                activity.heartbeat(self._store.clone)
                await asyncio.sleep((activity.info().heartbeat_timeout or timedelta(seconds=30)).total_seconds() / 8)

        beats = asyncio.create_task(beat())
        try:
            yield
        except asyncio.CancelledError:
            if (details := activity.cancellation_details()) and details.cancel_requested:
                raise
            raise _too_late() from None
        finally:
            beats.cancel()

    async def _check_wanted(self) -> None:
        """A worker that was frozen wakes with what it was sent meanwhile, however long ago."""
        handle = activity.client().get_async_activity_handle(task_token=activity.info().task_token)
        try:
            await handle.heartbeat(self._store.clone, rpc_timeout=PATIENCE)
        except (RPCError, AsyncActivityCancelledError):
            raise _too_late() from None

    async def _sync(self) -> str:
        """Why it failed, if it did. One try serves all that waited for it, so a remote that hangs takes one thread."""
        asked = time.monotonic()
        async with self._syncing:
            if self._tried < asked:
                began = time.monotonic()
                try:
                    await asyncio.to_thread(exchange, self._workspace, self._progress)
                except ForgeError as error:
                    self._tried, self._failure = began, error.message
                else:
                    self._tried, self._failure = began, ""
            return self._failure

    def _knows(self, task_id: str) -> bool:
        return task_id.isalnum() and bool(self._store.journal.ids(task_id))

    async def _catch_up(self, task_id: str) -> None:
        """For a Task that is known here, an outage of the remote stops nothing."""
        if (failure := await self._sync()) and not self._knows(task_id):
            raise Offline(failure)

    @activity.defn
    async def look(self, order: Order) -> Sight:
        async with self._beating():
            await self._catch_up(order.task)
            return await asyncio.to_thread(self._look, order)

    def _look(self, order: Order) -> Sight:
        try:
            task = self._store.load(order.task)
        except ForgeError as error:
            return Sight("trouble", line=str(error))
        if task.state not in UNFINISHED and not task.launched:
            return Sight("ended")
        if is_with_a_person(task) and task.held_by != self._store.clone:
            return Sight("trouble", line=f"Task {task.id} is now {where(task)}.")
        is_due = task.state == "running" or task.launched or task.waits_for in (*NO_PERSON, *["repair"] * order.mends)
        if is_due or (task.state == "open" and not obstacle(self._store, task)):
            return Sight("due", task.held_by, takes_slot=not task.is_rollout)
        self._waker.note(task)
        return Sight("waits")

    @activity.defn
    async def turn(self, order: Order) -> Outcome:
        """Have the Task advanced until it stops. One that any host may have goes back, if this one stays full."""
        store = self._store
        async with self._beating():
            if order.off:  # that host may be back
                await self._check_wanted()
            if not self._knows(order.task):
                await self._catch_up(order.task)
            task = await asyncio.to_thread(store.load, order.task)
            patience = None if task.held_by == store.clone else heartbeat(order.lost_after).total_seconds()
            if not (ending := await self._turns.take(task, order, patience)):
                return Outcome(is_elsewhere=True, by=store.clone)
            task = await asyncio.to_thread(store.load, task.id)
        line = f"on the worker {os.uname().nodename}: {ending.last_line}" if ending.code and ending.last_line else ""
        is_elsewhere = store.is_elsewhere(task) and task.held_by != order.off
        return Outcome(ending.code, line, ending.stopped, is_elsewhere, store.clone)

    async def _briefly(self, name: str, words: list[str]) -> Outcome:
        """A process that ends with its activity."""
        run, began = await asyncio.to_thread(launch, self._workspace, name, words, {"name": name}, 0), time.monotonic()
        try:
            while not (ending := run.ending()):
                await doze(began)
        finally:
            await asyncio.to_thread(run.stop)
        if ending.code != 0 and not ending.stopped:
            self._progress.step(f"warning: {name} {ending}: {run.output(2).strip()}")
        if ending.code == 0 or name in CHORES:  # or one would be left for each firing of a schedule
            remove(self._workspace.own_runs / run.id)
        return Outcome(ending.code, ending.last_line, ending.stopped)

    @activity.defn
    async def coordinate(self, plan: Plan) -> Outcome:
        async with self._beating():
            await self._check_wanted()
            self._progress.step(f"coordinating the graph run of {plan.by}")
            return await self._briefly("coordinator", ["worker", f"--coordinate={json.dumps(asdict(plan))}"])

    @activity.defn
    async def chore(self, kind: str) -> Outcome:
        async with self._beating():
            if (failure := await self._sync()) and kind == "capability":  # or each host would make a Task of its own
                return Outcome(None, failure)
            return await self._briefly(kind, CHORES[kind])
