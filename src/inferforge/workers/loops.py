"""A graph run's Tasks, each driven by a workflow for one turn."""

from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any

import msgspec
from temporalio.client import WorkflowFailureError
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from inferforge.delivery.schedule import Job
from inferforge.delivery.scheduler_loops import Loop, Turn
from inferforge.launch.base import Ending
from inferforge.progress import Progress
from inferforge.tasks.holding import elsewhere
from inferforge.tasks.state import Task
from inferforge.team.exchange import land
from inferforge.workers.host import is_with_a_person
from inferforge.workers.server import Server, outlast
from inferforge.workers.workflows import Order, Outcome, TaskLoop
from inferforge.workspace.root import Workspace


async def outcome_of(server: Server, name: str) -> Outcome:
    handle = server.client.get_workflow_handle(name, result_type=Outcome)
    try:
        outcome: Outcome = await outlast(handle.result)
    except WorkflowFailureError:  # it was cancelled, or terminated
        return Outcome(None, stopped=True)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return Outcome(1, "Temporal has lost the workflow. No work is lost: run the command again.")
    return outcome


class WorkerLoops:
    """The limits of a run hold for the turns of its person, in all of that person's runs."""

    def __init__(self, workspace: Workspace, server: Server, by: str, progress: Progress) -> None:
        self._workspace, self._server, self._by, self._progress = workspace, server, by, progress
        self._outcomes: dict[str, Future[Outcome]] = {}
        self.live: dict[str, Loop] = {}
        self.ever = set[str]()
        for name, memo in server.call(outlast(partial(server.running, "TaskLoop"))):
            if memo.get("by") == by and "turn" in memo:
                self._watch(name, memo)
        land(workspace, progress, must=True)  # after that, so as to have the records of each turn that is not listed

    def _watch(self, name: str, memo: dict[str, Any]) -> None:
        turn = msgspec.json.decode(memo["turn"], type=Turn) if "turn" in memo else None
        self.live[name] = Loop(name, name.rpartition("-")[2], turn)
        self.ever.add(self.live[name].task)
        self._outcomes[name] = self._server.begin(outcome_of(self._server, name))

    def any_ended(self) -> bool:
        return any(each.done() for each in self._outcomes.values())

    def ended(self) -> Iterator[tuple[Loop, Ending]]:
        if done := [name for name, each in self._outcomes.items() if each.done()]:
            land(self._workspace, self._progress, must=True)  # what they recorded
        for name in done:
            outcome = self._outcomes.pop(name).result()
            yield self.live.pop(name), Ending(outcome.code, outcome.line, stopped=outcome.stopped)

    def check(self, task: Task) -> None:
        if is_with_a_person(task):
            raise elsewhere(task)

    def is_foreign(self, task_id: str) -> bool:
        return False

    def start(self, task: Task, job: Job, agent: str | None) -> bool:
        server, name = self._server, self._server.loop_id(task.id)
        if self._workspace.store.sharing.has_written:  # it may be Rework, which no worker knows of yet
            self._workspace.store.sharing.has_written = False
            land(self._workspace, self._progress, must=True)
        memo = {"by": self._by, "turn": (turn := Turn.of(task, job)).label}
        order = Order(task.id, server.lost_after, agent, turn.ceiling, is_turn=True)

        async def start_or_join() -> dict[str, Any]:
            try:
                await server.client.start_workflow(TaskLoop.run, order, id=name, task_queue=server.queue, memo=memo)
            except WorkflowAlreadyStartedError:
                return dict(await (await server.client.get_workflow_handle(name).describe()).memo())
            return memo

        self._watch(name, found := server.call(outlast(start_or_join)))
        return found == memo

    def adopt(self, loop: Loop) -> bool:
        return False  # a workflow needs no driver

    def drop(self, loop: Loop) -> None:
        """None is ever adopted."""

    def stop(self) -> bool:
        """They go on, for the next coordinator."""
        return False
