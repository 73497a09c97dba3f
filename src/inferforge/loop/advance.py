"""The Main Loop. All its state is in the records, so any driver can take the next step after any crash."""

from inferforge.errors import BadInput
from inferforge.loop import goal, sweep
from inferforge.loop.driver import checkpoint, take_snapshot, wake
from inferforge.progress import Progress
from inferforge.tasks.events import Moved
from inferforge.tasks.life import HARNESS, goal_met
from inferforge.tasks.state import UNFINISHED, Task
from inferforge.workspace.root import Workspace


def advance(workspace: Workspace, task_id: str, progress: Progress) -> Task:
    """Take one step, and return the Task after it. The caller drives the Task."""
    store = workspace.store
    task = store.load(task_id)
    if task.state not in UNFINISHED:
        return task
    check_sweepable(task)
    if task.state != "running":
        return wake(workspace, task)
    if task.block and not task.block.verdicts:
        progress.step(f"Task {task.id}, block {task.block.number}: {task.block.sub_target}")
        return goal.measure(workspace, take_snapshot(workspace, task), goal.artifacts(workspace, task), progress)
    if task.block or goal_met(task):
        last = task.verdicts[-1]
        repair = [Moved("waiting", last.why, "repair")] if last.needs_repair else []
        task = store.append(task.id, HARNESS, *goal.close_block(task), *repair)
        progress.step(f"Task {task.id}, block {len(task.blocks)}: {last.verdict}: {last.why}")
    elif (block := sweep.next_block(task)) and not spent_budget(task):
        return store.append(task.id, sweep.SWEEP, block)
    else:
        task = store.append(task.id, sweep.SWEEP, sweep.conclude(task, spent_budget(task) if block else None))
    checkpoint(workspace, task, progress)
    return task


def check_sweepable(task: Task) -> None:
    if next(sweep.candidates(task), None) is None:
        hint = f"List values under scope.may_change; or choose one with `iforge task set`, and: iforge verify {task.id}"
        raise BadInput(f"Task {task.id} lists no candidates to sweep.", hint)


def spent_budget(task: Task) -> str | None:
    for name, used in task.spent.items():
        if (limit := getattr(task.budget, name)) and used >= limit:
            return f"the budget of {limit:g} {name.replace('gpu_', 'GPU-')} is spent"
    return None
