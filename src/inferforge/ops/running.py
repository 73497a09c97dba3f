"""Running a Task's loop: in front of a person, or left to itself."""

import os
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from inferforge.delivery.detached import launch, loops_of
from inferforge.errors import ForgeError
from inferforge.launch import sandbox
from inferforge.launch.base import nap
from inferforge.loop import holding, purse
from inferforge.loop.advance import advance
from inferforge.loop.blocks import is_worked
from inferforge.loop.driver import driving
from inferforge.loop.executor import Executor, choose
from inferforge.loop.follower import Follower
from inferforge.loop.hints import next_step
from inferforge.ops.caller import Caller, operation
from inferforge.ops.rollout import follow, set_going
from inferforge.tasks.holding import Elsewhere
from inferforge.tasks.life import goal_met
from inferforge.tasks.state import NO_PERSON, UNFINISHED, Task
from inferforge.team.exchange import land

NOTIFY_SECONDS = 30
Tell = Callable[[Caller, Task, str], None]


@operation("person")
def run(caller: Caller, task_id: str, agent: str | None = None, *, wait: bool = False, here: bool = False) -> Task:
    """Advance the Task until it ends or needs a person. With `wait`, outwait that person, and its imports too.

    An approved Release is only followed, so that its canary outlives this process; unless it is to be driven `here`.
    """
    task = caller.store.load(task_id)
    caller.store.trips.check_here(task.id)
    if task.state not in UNFINISHED and not task.launched:
        return task
    caller.store.check_ours(task)
    if wait and not task.started:
        for wanted in task.imports:
            _outwait(caller, wanted.task, *UNFINISHED)
    while True:
        if not wait or task.state != "waiting" or task.waits_for in ("repair", *NO_PERSON) or task.launched:
            if task.is_rollout and not here and (task.decisions or task.rollout.course or task.state == "waiting"):
                task = follow(caller, set_going(caller, task.id))
            else:
                with driving(caller.workspace, task.id):
                    task = _drive(caller, task.id, agent, _notify)
                if task.is_rollout and (task := caller.store.load(task.id)).state == "running":
                    continue  # approved while it was still ours, so nobody else was given it
        if not wait or task.state != "waiting":
            return task
        task = _outwait(caller, task.id, "waiting")


def _executor(caller: Caller, task: Task, agent: str | None) -> Executor | None:
    if executor := choose(caller.workspace, task, agent):
        executor.check_installed()
        sandbox.choose(caller.workspace.settings().sandbox)
    return executor


@operation("person")
def take_turn(
    caller: Caller, task_id: str, agent: str | None, usd: float | None, off: str | None = None, *, tells: bool = False
) -> Task:
    """Advance one Task of a `graph run`, until it stops or has spent `usd` in all.

    That run does the notifying; but a Release that has touched production may outlive it.
    A worker gives `off`: the clone whose host is lost, or else "".
    """

    def tell(caller: Caller, task: Task, reason: str) -> None:
        if task.rollout.course or tells:
            _notify(caller, task, reason)

    with driving(caller.workspace, task_id):
        task = caller.store.load(task_id)
        with purse.holding(task, usd and usd - task.spent["usd"]), suppress(purse.Empty):
            _drive(caller, task_id, agent, tell, off)
    if off is not None:  # the workflow goes by what has landed
        land(caller.workspace, caller.progress, must=True)
    return caller.store.load(task_id)


def _drive(caller: Caller, task_id: str, agent: str | None, tell: Tell, off: str | None = None) -> Task:
    executor = _executor(caller, caller.store.load(task_id), agent)  # first, so that only who can run it takes it
    first = holding.take(caller.workspace, task_id, caller.progress, off=off, is_worker=off is not None)
    with holding.keeping_up(caller.workspace):
        return _steps(caller, first, executor, tell)


def _steps(caller: Caller, first: Task, executor: Executor | None, tell: Tell) -> Task:
    task_id, task = first.id, first
    if task.launched or task.rollout.run:  # a dead driver may not have told of it
        task = holding.publish(caller.workspace, task, caller.progress)
    while True:
        is_paid_for = task.launched or goal_met(task) or (task.block and is_worked(task, task.block))
        if executor and not is_paid_for:
            purse.check(task)
        try:
            task = advance(caller.workspace, task_id, executor, caller.progress)
        except (purse.Empty, Elsewhere):
            raise
        except ForgeError as error:
            task = caller.store.load(task_id)
            if task.state in ("open", "running"):
                tell(caller, task, f"its loop stopped: {error}")
                raise
        task = holding.publish(caller.workspace, task, caller.progress)
        if task.waits_for == "model":
            task = _outwait(caller, task_id, "waiting", until=task.until)
        if task.state != "running" and task.waits_for != "model":
            if (
                task.clock != first.clock
                and task.waits_for != "resume"
                and task.state not in ("abandoned", "superseded")
            ):
                tell(caller, task, task.reason)
            return task


def _outwait(caller: Caller, task_id: str, *states: str, until: datetime | None = None) -> Task:
    """Sleep while the Task is in one of `states`; with `until`, only while it waits for that time."""
    follower, began = Follower(caller.workspace, task_id, drives=False), time.monotonic()
    task = caller.store.load(task_id)
    if task.state in states:
        caller.progress.step(f"Task {task.id} is {task.state}{': ' * bool(task.reason)}{task.reason}")
    while task.state in states and (not until or (task.until == until and datetime.now(UTC) < until)):
        nap(10 * (time.monotonic() - began))
        caller.look()
        task = follower.look() or task
    return task


def _notify(caller: Caller, task: Task, reason: str) -> None:
    about = {"TASK": task.id, "TITLE": task.contract.title, "STATE": task.state, "REASON": reason}
    message = f"Task {task.id} ({task.contract.title}) is {task.state}: {reason}\n{next_step(task)}\n"
    notify(caller, about | {"NEXT": next_step(task)}, message)


def notify(caller: Caller, about: dict[str, str], message: str) -> None:
    """Run the workspace's `notify` command. Its failure is reported, and stops nothing."""
    env = os.environ | {f"IFORGE_{name}": text.replace("\0", "") for name, text in about.items()}
    try:
        if line := caller.workspace.settings().notify:
            subprocess.run(
                ["sh", "-c", line],
                cwd=caller.workspace.root,
                env=env,
                input=message.encode(),
                stdout=subprocess.DEVNULL,
                timeout=NOTIFY_SECONDS,
                check=True,
            )
    except subprocess.SubprocessError as error:
        cause = f"exited with code {code}" if (code := getattr(error, "returncode", 0)) else "did not end in time"
        caller.progress.step(f"warning: the notify command {cause}")
    except ForgeError as error:
        caller.progress.step(f"warning: nobody was notified: {error}")


@operation("person")
def run_detached(caller: Caller, tasks: list[Task], agent: str | None) -> None:
    """Leave each Task running in a process that outlives the terminal. It replaces one that only waits."""
    going = [set_going(caller, task.id).id for task in tasks if task.is_rollout and task.state == "running"]
    tasks = [task for task in tasks if task.state in UNFINISHED and task.id not in going]
    for task in tasks:
        with driving(caller.workspace, task.id):
            caller.store.check_ours(task)
            _executor(caller, task, agent)
            for waiting in loops_of(caller.workspace, task.id):
                waiting.stop()
    for task in tasks:
        words = ["run", task.id, "--wait", *["--here"] * task.is_rollout, *(["--agent", agent] if agent else [])]
        launch(caller.workspace, f"loop-{task.id}", words, {"tasks": task.id}, revives=task.is_rollout)
