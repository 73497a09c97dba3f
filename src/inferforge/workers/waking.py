"""Waking the workflows of Tasks that waited, once a sync has brought news of them. So nobody else needs Temporal."""

import asyncio

from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError

from inferforge.delivery import readiness
from inferforge.errors import ForgeError
from inferforge.progress import Progress
from inferforge.tasks.state import Task
from inferforge.team.exchange import exchange, heard
from inferforge.workers.server import PATIENCE, Server, if_there
from inferforge.workers.workflows import TaskLoop
from inferforge.workspace.root import Workspace

_STOPPED = (WorkflowExecutionStatus.CANCELED, WorkflowExecutionStatus.TERMINATED)


class Waker:
    def __init__(self, workspace: Workspace, server: Server, progress: Progress) -> None:
        self._workspace, self._server, self._progress = workspace, server, progress
        self._idle: dict[str, tuple[str, str]] = {}  # the state and reason of each Task that cannot go on
        self._noted: list[tuple[str, tuple[str, str]]] = []
        self._stamp = ""

    def note(self, task: Task) -> None:
        """A workflow is about to sleep on this state, which may have come and gone between two of our looks."""
        self._noted.append((task.id, (task.state, task.reason)))

    async def was_stopped(self, task_id: str) -> bool:
        """Whether the server says that somebody has stopped the Task's workflow."""
        handle = self._server.client.get_workflow_handle(self._server.loop_id(task_id))
        try:
            return (await handle.describe(rpc_timeout=PATIENCE)).status in _STOPPED
        except RPCError:
            return False

    def _news(self) -> set[str]:
        store, before = self._workspace.store, list(self._idle.items())
        noted, self._noted = self._noted, []
        if self._stamp != (stamp := store.query(lambda index: index.stamp())):
            rows = store.query(lambda index: index.rows(("open", "waiting")))
            ready = {row.id for row in readiness.ready(store)}
            self._stamp, self._idle = stamp, {row.id: (row.state, row.reason) for row in rows if row.id not in ready}
        return {task_id for task_id, was in (*before, *noted) if self._idle.get(task_id) != was}

    def _sync(self, every: float) -> set[str]:
        if heard(self._workspace) >= every / 2:
            exchange(self._workspace, self._progress)
        return self._news()

    async def keep_going(self, every: float) -> None:
        server, due, told, is_first = self._server, set[str](), "", True
        while True:
            try:
                due |= await asyncio.to_thread(self._sync, every)
                if is_first:  # all workers may have been away when the news came
                    running = [name.rpartition("-")[2] for name, _ in await server.running("TaskLoop")]
                    due, is_first = due | ({*running} - self._idle.keys()), False
                for task_id in list(due):
                    handle = server.client.get_workflow_handle(server.loop_id(task_id))
                    await if_there(handle.signal(TaskLoop.wake, rpc_timeout=PATIENCE))
                    due.remove(task_id)
                told = ""
            except RPCError:  # the worker tells of the server's outages
                pass
            except (ForgeError, OSError) as error:
                if told != (told := str(error)):
                    self._progress.step(f"warning: {error}")
            await asyncio.sleep(every)
