"""`iforge worker`: its three queues, and its schedules."""

import os
from contextlib import AsyncExitStack
from datetime import timedelta
from functools import partial

from temporalio.client import (
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleAlreadyRunningError,
    ScheduleIntervalSpec,
    SchedulePolicy,
    ScheduleSpec,
    ScheduleUpdate,
)
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

from inferforge.progress import Progress
from inferforge.workers.host import Host
from inferforge.workers.server import Server, if_there
from inferforge.workers.waking import Waker
from inferforge.workers.workflows import FREE, Chore, GraphRun, TaskLoop, heartbeat
from inferforge.workspace.root import Workspace

MANY = 10_000  # activities at once: a host that is only busy must not look lost


async def _schedule(server: Server, name: str, kind: str, queue: str, every: float | None) -> None:
    """Have it fire at that interval, or not at all."""
    handle = server.client.get_schedule_handle(name)
    if not every:
        await if_there(handle.delete())
        return
    action = ScheduleActionStartWorkflow(
        Chore.run, args=[kind, queue, server.lost_after], id=name, task_queue=server.queue
    )
    spec = ScheduleSpec(intervals=[ScheduleIntervalSpec(timedelta(seconds=max(every, 1)))])
    schedule = Schedule(action, spec, SchedulePolicy(catchup_window=timedelta(seconds=10)))
    try:
        await server.client.create_schedule(name, schedule)
    except ScheduleAlreadyRunningError:
        await handle.update(lambda _: ScheduleUpdate(schedule))


async def serve(
    workspace: Workspace,
    server: Server,
    slots: int,
    collect: float | None,
    capability: float | None,
    progress: Progress,
) -> None:
    """Until it is cancelled. The main queue has the workflows; the others, turns: of Tasks that are free, or ours."""
    team, main, own = workspace.store.sharing.team, server.queue, f"{server.queue}-{workspace.store.clone}"
    assert team
    host = Host(workspace, slots, waker := Waker(workspace, server, progress), progress)
    await _schedule(server, f"{own}-collect", "collect", own, collect)
    await _schedule(server, f"{main}-capability", "capability", main, capability)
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
            activities=[host.look, host.coordinate, host.chore],
            workflow_runner=UnsandboxedWorkflowRunner(),
            sticky_queue_schedule_to_start_timeout=min(heartbeat(server.lost_after), timedelta(seconds=5)),
        ),
        worker(task_queue=own, activities=[host.turn, host.chore]),
        worker(task_queue=f"{main}-{FREE}", activities=[host.turn], max_concurrent_activities=slots),
    ]
    async with AsyncExitStack() as stack:
        for each in workers:
            await stack.enter_async_context(each)
        progress.step(f"Worker {workspace.store.clone} takes up to {slots} Tasks from {main} at {server.address}")
        await waker.keep_going(team.every)
