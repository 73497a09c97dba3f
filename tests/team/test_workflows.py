"""The workflow of a Task on a real server, with scripted hosts: for faults whose order must be exact."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from temporalio import activity
from temporalio.client import Client, WorkflowFailureError
from temporalio.exceptions import ApplicationError
from temporalio.testing import ActivityEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from inferforge.progress import Progress
from inferforge.workers.host import Host
from inferforge.workers.waking import Waker
from inferforge.workers.workflows import FREE, Order, Outcome, Plan, Sight, TaskLoop
from inferforge.workspace.root import create


async def started(stack, client, look):
    named = activity.defn(name="look")(look)
    runner = UnsandboxedWorkflowRunner()
    await stack.enter_async_context(
        Worker(client, task_queue="q", workflows=[TaskLoop], activities=[named], workflow_runner=runner)
    )
    return await client.start_workflow(TaskLoop.run, Order("t", 3, is_turn=True), id="t", task_queue="q")


def host(client, queue, turn):
    return Worker(client, task_queue=f"q-{queue}", activities=[activity.defn(name="turn")(turn)])


async def two_short_absences(client, stack):
    """The host misses a turn, is heard at the next and falls silent, misses one more, and is back."""
    looks = []

    async def fades(_: Order) -> Outcome:
        activity.heartbeat("holder")
        await asyncio.Event().wait()

    async def ends(_: Order) -> Outcome:
        return Outcome(line="at home")

    async def steals(_: Order) -> Outcome:
        return Outcome(line="elsewhere")

    fading = await stack.enter_async_context(AsyncExitStack())

    async def look(order: Order) -> Sight:
        looks.append(order)
        if len(looks) == 2:
            await fading.enter_async_context(host(client, "holder", fades))
        elif len(looks) == 3:
            await fading.aclose()
        elif len(looks) == 4:
            await stack.enter_async_context(host(client, "holder", ends))
        return Sight("due", "holder")

    await stack.enter_async_context(host(client, FREE, steals))
    assert (await (await started(stack, client, look)).result()).line == "at home"


async def a_stop_that_no_activity_hears_of(client, stack):
    async def look(_: Order) -> Sight:
        await client.get_workflow_handle("t").cancel()
        return Sight("ended")

    with pytest.raises(WorkflowFailureError):
        await (await started(stack, client, look)).result()


async def orders_that_are_over(client, stack, workspace):
    waking = ActivityEnvironment(client)

    async def look(_: Order) -> Sight:
        waking.info = activity.info()
        return Sight("ended")

    await (await started(stack, client, look)).result()
    real = Host(workspace, 1, Waker(workspace, None, Progress()), Progress())
    for work, given in ((real.turn, Order("t", 3, off="holder")), (real.coordinate, Plan("{}", "ann", False, "", 3))):
        with pytest.raises(ApplicationError, match="no longer waits"):
            await waking.run(work, given)


def play(temporal, scene, *args):
    async def run():
        async with AsyncExitStack() as stack:
            await scene(await Client.connect(temporal.address), stack, *args)

    asyncio.run(run())


def test_short_absences_do_not_add_up_to_a_lost_host(temporal):
    play(temporal, two_short_absences)


def test_a_stop_counts_though_the_activity_ends_before_it_hears(temporal):
    play(temporal, a_stop_that_no_activity_hears_of)


def test_a_worker_that_wakes_with_an_old_order_takes_nothing_from_another(temporal, tmp_path):
    play(temporal, orders_that_are_over, create(tmp_path / "clone"))
