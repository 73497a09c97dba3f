"""`iforge worker`: its three queues, and what it says of the server."""

import asyncio
import logging
import os
from datetime import timedelta
from functools import partial

from temporalio.service import RPCError
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

from inferforge.errors import ForgeError, Offline
from inferforge.progress import Progress
from inferforge.workers.host import Host
from inferforge.workers.schedules import Schedules
from inferforge.workers.server import Server
from inferforge.workers.waking import Waker
from inferforge.workers.workflows import FREE, Chore, GraphRun, TaskLoop, heartbeat
from inferforge.workspace.root import Workspace

MANY = 10_000  # activities at once: a host that is only busy must not look lost


class _Lines(logging.Handler):
    """The SDK logs each failed activity with a traceback. For an outage, one line will do."""

    def __init__(self, progress: Progress) -> None:
        super().__init__(logging.WARNING)
        self._progress, self._told = progress, ""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        if isinstance(error, ForgeError | OSError):
            if self._told != str(error):
                self._progress.step(f"warning: {error}")
            self._told = str(error)
        elif logging.lastResort and record.msg != "Worker failed, shutting down":  # `serve` raises that one
            logging.lastResort.handle(record)


async def _watch(server: Server, schedules: Schedules, every: float, progress: Progress) -> None:
    """Keeping the schedules also shows whether the server is there. A trouble is told once."""
    told: type[Exception] | None = None
    while True:
        await asyncio.sleep(every)
        try:
            try:
                await schedules.keep()
            except (Offline, RPCError):  # one call can fail while the server is well
                await schedules.keep()
        except (ForgeError, RPCError, OSError) as cause:
            error = server.explain(cause) if isinstance(cause, RPCError) else cause
            if told is not (told := type(error)):
                line = f"{error.message} Loops run on; nothing new starts." if isinstance(error, Offline) else error
                progress.step(f"warning: {line}")
        else:
            if told is Offline:
                progress.step(f"Temporal at {server.address} is back")
            told = None


async def serve(workspace: Workspace, server: Server, slots: int, schedules: Schedules, progress: Progress) -> None:
    """It never returns. The main queue has the workflows and new Releases; the others, our Tasks and free ones."""
    team, main, own = workspace.store.sharing.team, server.queue, server.queue_of(workspace.store.clone)
    assert team
    logging.getLogger("temporalio").addHandler(_Lines(progress))
    host = Host(workspace, slots, waker := Waker(workspace, server, progress), progress)
    await schedules.keep()
    worker = partial(
        Worker,
        server.client,
        identity=f"{workspace.store.clone}@{os.uname().nodename}",
        max_concurrent_activities=MANY,
        max_heartbeat_throttle_interval=heartbeat(server.lost_after) / 4,
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),  # each poll of a frozen worker swallows a task
    )
    workers = [
        worker(
            task_queue=main,
            workflows=[TaskLoop, GraphRun, Chore],
            activities=[host.look, host.coordinate, host.chore, host.turn],
            workflow_runner=UnsandboxedWorkflowRunner(),
            sticky_queue_schedule_to_start_timeout=min(heartbeat(server.lost_after), timedelta(seconds=5)),
        ),
        worker(task_queue=own, activities=[host.turn, host.chore]),
        worker(task_queue=server.queue_of(FREE), activities=[host.turn], max_concurrent_activities=slots),
    ]
    progress.step(f"Worker {workspace.store.clone} takes up to {slots} Tasks from {main} at {server.address}")

    async def poll(each: Worker) -> None:
        try:
            await each.run()
        except RuntimeError as error:  # the SDK has given up, as when a key is revoked
            raise server.explain(error.__cause__ or error) from None

    await asyncio.gather(
        *map(poll, workers), waker.keep_going(team.every), _watch(server, schedules, team.every, progress)
    )
