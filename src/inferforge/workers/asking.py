"""What a person asks of the workers: starting workflows, seeing how they stand, and stopping them."""

import asyncio
import time
from collections.abc import Iterable
from datetime import timedelta
from functools import partial
from itertools import compress

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import WorkflowExecutionStatus, WorkflowQueryFailedError
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from inferforge.workers.loops import outcome_of
from inferforge.workers.server import PATIENCE, REFUSALS, Server, if_there
from inferforge.workers.workflows import GraphRun, Order, Outcome, Plan, Sight, TaskLoop

AT_ONCE = 20  # requests
UNHEARD = 5  # seconds, after which no worker is taken to be there for a stop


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


async def sight_of(server: Server, task_id: str) -> Sight | Outcome | None:
    """An Outcome once the workflow has ended. None while the server, or every worker, is away."""
    handle = server.client.get_workflow_handle(name := server.loop_id(task_id))
    try:
        if (await handle.describe(rpc_timeout=PATIENCE)).status == WorkflowExecutionStatus.RUNNING:
            return await handle.query(TaskLoop.sight, rpc_timeout=timedelta(seconds=3))
    except RPCError as error:
        if error.status in REFUSALS:
            raise
        if error.status != RPCStatusCode.NOT_FOUND:
            return None
    except WorkflowQueryFailedError:
        return None
    return await outcome_of(server, name)


async def _stop(server: Server, name: str) -> bool:
    handle, began = server.client.get_workflow_handle(name), time.monotonic()
    describe = partial(handle.describe, rpc_timeout=PATIENCE)
    if not await if_there(describe()) or (await describe()).status != WorkflowExecutionStatus.RUNNING:
        return False
    await handle.cancel(rpc_timeout=PATIENCE)
    while (found := await describe()).status == WorkflowExecutionStatus.RUNNING:
        is_at_work = any(each.HasField("last_started_time") for each in found.raw_description.pending_activities)
        # It takes a worker to act on a cancellation, and one that was left pending would end the next run.
        if (waited := time.monotonic() - began) > UNHEARD and not is_at_work:
            await if_there(handle.terminate(reason="stopped, with no worker there", rpc_timeout=PATIENCE))
        await asyncio.sleep(0.1 + waited / 10)
    return True


async def stop(server: Server, names: list[str]) -> list[str]:
    """Returns those that were running, once they have ended."""
    return list(compress(names, await asyncio.gather(*(_stop(server, name) for name in names))))
