"""Working on a Task: choosing its candidate, verifying it, and running its loop."""

import os
import sys

from msgspec.structs import replace

from inferforge.config.points import change
from inferforge.errors import BadInput, ForgeError
from inferforge.launch.base import Spec
from inferforge.launch.local import LocalLauncher
from inferforge.loop import goal
from inferforge.loop.advance import advance, check_sweepable
from inferforge.loop.driver import BY_HARNESS, checkpoint, driving, ensure_block, take_snapshot, wake
from inferforge.ops.caller import Caller, operation
from inferforge.ops.inputs import check_usable
from inferforge.points.dimensions import apply_changes, show_changes
from inferforge.tasks.events import Proposed
from inferforge.tasks.life import HARNESS, goal_met
from inferforge.tasks.scope import outside_scope
from inferforge.tasks.state import Task
from inferforge.tasks.verdict import Verdict


@operation("person", "agent")
def set_candidate(caller: Caller, task_id: str, settings: list[str]) -> Task:
    task_id = caller.store.resolve(task_id)
    with driving(caller.workspace, task_id):
        task = caller.store.load(task_id)
        if not (task.baseline and task.candidate and task.start_point):
            raise BadInput(f"Task {task.id} has no Point.", "Supersede it with one that has context.point.")
        changes = change(task.baseline, task.candidate, settings)
        candidate = check_usable(apply_changes(task.baseline, changes))
        if reasons := outside_scope(task.contract, task.start_point, candidate):
            hint = f"A wider Scope is a new Task: iforge task supersede {task.id} FILE"
            raise ForgeError(" ".join(reasons), hint, rule="T4")
        return caller.store.append(task.id, caller.actor, Proposed(changes, task.summary))


@operation("person", "agent")
def verify(caller: Caller, task_id: str, *, again: bool = False, summary: str | None = None) -> Verdict:
    """Verify the Task's candidate. A pass makes the Task verified."""
    workspace, store, task_id = caller.workspace, caller.store, caller.store.resolve(task_id)
    with driving(workspace, task_id):
        task = store.load(task_id)
        if summary is not None and summary != task.summary:
            task = store.append(task.id, caller.actor, Proposed(task.changes, summary))
        if task.is_verified and not again:
            return _stored(task.verdicts[-1], "")
        task = take_snapshot(workspace, wake(workspace, task))
        if not goal_met(task) or task.state != "running":
            files = goal.artifacts(workspace, task)
            stored = goal.stored_verdict(task, goal.subject(workspace, task, files))
            if stored and stored.verdict != "pass" and not again:
                return _stored(stored, " To measure it afresh, add --again.")
            ensure_block(workspace, task, f"Verify {show_changes(task.changes) if task.changes else 'the candidate'}")
            task = goal.measure(workspace, task, files, caller.progress)
        if goal_met(task) or (task.block and task.block.routing == BY_HARNESS):
            task = store.append(task.id, HARNESS, *goal.close_block(task))
        checkpoint(workspace, task, caller.progress)
        return task.verdicts[-1]


def _stored(verdict: Verdict, hint: str) -> Verdict:
    return replace(verdict, notes=(*verdict.notes, f"The candidate is unchanged, so this is its stored verdict.{hint}"))


@operation("person")
def run(caller: Caller, task_id: str) -> Task:
    """Advance the Task until it ends or waits for a person."""
    task_id = caller.store.resolve(task_id)
    with driving(caller.workspace, task_id):
        while (task := advance(caller.workspace, task_id, caller.progress)).state == "running":
            pass
    return task


@operation("person")
def run_detached(caller: Caller, tasks: list[Task]) -> None:
    """Leave the Tasks running, one after another, in a process that outlives the terminal."""
    for task in tasks:
        check_sweepable(task)
        with driving(caller.workspace, task.id):
            pass
    ids = [task.id for task in tasks]
    argv = [sys.executable, "-P", "-m", "inferforge", "run", *ids]
    spec = Spec(argv=argv, cwd=str(caller.workspace.root), labels={"tasks": " ".join(ids)})
    LocalLauncher(caller.workspace.own_runs).start(f"loop-{os.urandom(4).hex()}", spec)
