"""What a person asks of the workers: starting workflows, seeing how they stand, and stopping them."""

import asyncio
from collections.abc import Iterable
from datetime import timedelta

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import WorkflowExecutionStatus, WorkflowQueryFailedError
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from inferforge.workers.loops import outcome_of
from inferforge.workers.server import PATIENCE, Server, if_there
from inferforge.workers.workflows import GraphRun, Order, Plan, Sight, TaskLoop

AT_ONCE = 20  # requests


async def has_workers(server: Server) -> bool:
    asked = DescribeTaskQueueRequest(
        namespace=server.client.namespace,
        task_queue=TaskQueue(name=server.queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    return bool((await server.client.workflow_service.describe_task_queue(asked, timeout=PATIENCE)).pollers)


async def start_loops(server: Server, ids: Iterable[str], agent: str | None, by: str) -> None:
    """One that is running is asked to try again."""
    turns = asyncio.Semaphore(AT_ONCE)

    async def one(task_id: str) -> None:
        async with turns:
            await server.client.start_workflow(
                TaskLoop.run,
                Order(task_id, server.lost_after, agent),
                id=server.loop_id(task_id),
                task_queue=server.queue,
                memo={"by": by},
                start_signal="again",
                start_signal_args=[agent],
                rpc_timeout=PATIENCE,
            )

    await asyncio.gather(*map(one, ids))


async def start_graph(server: Server, name: str, plan: Plan) -> bool:
    """False if it is running already."""
    try:
        await server.client.start_workflow(
            GraphRun.run, plan, id=name, task_queue=server.queue, memo={"by": plan.by}, rpc_timeout=PATIENCE
        )
    except WorkflowAlreadyStartedError:
        return False
    return True


async def sight_of(server: Server, task_id: str) -> Sight | None:
    """None while the server, or every worker, is away."""
    handle = server.client.get_workflow_handle(name := server.loop_id(task_id))
    try:
        if (await handle.describe(rpc_timeout=PATIENCE)).status == WorkflowExecutionStatus.RUNNING:
            return await handle.query(TaskLoop.sight, rpc_timeout=timedelta(seconds=3))
    except (RPCError, WorkflowQueryFailedError):
        return None
    outcome = await outcome_of(server, name)
    return Sight("ended", line="it was stopped." if outcome.stopped else outcome.line)


async def cancel(server: Server, names: list[str]) -> list[str]:
    """Returns those that were running, once they have ended. A host that is away hears of it when it is back."""
    found = [name for name in names if await if_there(server.client.get_workflow_handle(name).cancel())]
    if found:
        endings = [asyncio.create_task(outcome_of(server, name)) for name in found]
        for late in (await asyncio.wait(endings, timeout=60))[1]:
            late.cancel()
    return found
