"""Giving a Release a driver of its own, so that its canary outlives the terminal, and following it from outside."""

from datetime import UTC, datetime

from inferforge.delivery.detached import launch, loops_of
from inferforge.errors import ForgeError
from inferforge.launch.base import nap
from inferforge.loop.driver import is_driven
from inferforge.loop.exposure import unwatched
from inferforge.loop.follower import Follower
from inferforge.ops.caller import Caller, operation
from inferforge.records.files import locked
from inferforge.tasks.events import Moved
from inferforge.tasks.holding import where
from inferforge.tasks.life import HARNESS
from inferforge.tasks.state import Task


@operation("person")
def set_going(caller: Caller, task_id: str) -> Task:
    """Give a Release a detached driver, unless it has one or waits for a person's word."""
    if caller.store.is_elsewhere(task := caller.store.load(task_id)):
        caller.progress.step(f"Task {task.id} is {where(task)}, and is carried out there")
        return task
    with locked(caller.store.lock("drivers") / task_id):
        again = Moved("running", "trying again")
        task = caller.store.update(task_id, HARNESS, lambda now: [again] * (now.waits_for == "repair"))
        since = (datetime.now(UTC) - caller.store.records(task_id)[-1].at).total_seconds()
        is_coming = any(loop.age <= since and not loop.ending() for loop in loops_of(caller.workspace, task_id))
        if task.state == "running" and not (is_coming or is_driven(caller.workspace, task_id)):
            launch(caller.workspace, f"loop-{task_id}", ["run", task_id, "--here"], {"tasks": task_id}, revives=True)
    if task.state == "running":
        caller.progress.step(f"Task {task.id} runs in the background, and goes on if you leave.{_way_back(task)}")
    return task


def _way_back(task: Task) -> str:
    return "" if task.rollout.back else f" To take it back: iforge rollback {task.contract.service}"


def follow(caller: Caller, task: Task) -> Task:
    """Tell of each step, until the Release has stopped and its driver has let go of it."""
    try:
        return _follow(caller, task)
    except KeyboardInterrupt:
        caller.progress.step(f"warning: Task {task.id} goes on: you have only stopped following it.{_way_back(task)}")
        raise


def _follow(caller: Caller, task: Task) -> Task:
    follower, progress = Follower(caller.workspace, task.id, drives=False), caller.progress
    told = len(task.blocks) - bool(task.block)
    while task.state == "running" or is_driven(caller.workspace, task.id):
        progress.status(task.block.sub_target if task.block else f"looking at {task.contract.service}")
        nap(10)
        caller.look()
        is_alone = not is_driven(caller.workspace, task.id) and all(
            loop.ending() for loop in loops_of(caller.workspace, task.id)
        )
        task = caller.store.load(task.id) if is_alone else follower.look() or task
        for block in task.blocks[told : len(task.blocks) - bool(task.block)]:
            progress.step(f"{block.sub_target}: {block.handoff}")
            told += 1
        if is_alone and task.state == "running":
            hint = unwatched(task) if task.rollout.course else f"Nothing was changed. Go on: iforge run {task.id}"
            raise ForgeError(f"the driver of Task {task.id} has ended: see iforge logs {task.id}.", hint)
    return task
