"""The Main Loop. All its state is in the records, so any driver can take the next step after any crash."""

from inferforge.loop import agent_run, blocks, goal, lineage, sweep
from inferforge.loop.driver import let_go, wake
from inferforge.loop.executor import Executor, named
from inferforge.loop.saving import checkpoint, take_snapshot
from inferforge.progress import Progress
from inferforge.tasks.events import Moved
from inferforge.tasks.life import HARNESS, goal_met
from inferforge.tasks.state import Task
from inferforge.workspace.root import Workspace


def advance(workspace: Workspace, task_id: str, executor: Executor | None, progress: Progress) -> Task:
    """Take one step, and return the Task after it. With no executor, it sweeps. The caller drives the Task."""
    before = task = workspace.store.load(task_id)
    if task.launched:
        its_own = (
            executor if executor and executor.name == task.launched.agent else named(workspace, task.launched.agent)
        )
        task = agent_run.attend(workspace, task, its_own, progress)
    elif task.state != "running":
        return wake(workspace, task)
    elif task.is_rollout:
        from inferforge.loop import rollout

        task = rollout.step(workspace, task, progress)
    elif goal_met(task):
        task = workspace.store.append(task.id, HARNESS, *goal.close_block(task))
    elif task.block and blocks.is_worked(task, task.block):
        task = blocks.conclude(workspace, task, progress)
    elif not executor:
        task = _sweep(workspace, task, progress)
    elif task.block:
        task = blocks.launch(workspace, task, task.block, executor)
    else:
        task = blocks.open_next(workspace, task, executor, executor.spec.stall_blocks, progress)
    if (before.block and not task.block) or (task.state != "running" and task.waits_for != "model"):
        checkpoint(workspace, task, progress)
    let_go(workspace, before, task, progress)
    return task


def _sweep(workspace: Workspace, task: Task, progress: Progress) -> Task:
    store = workspace.store
    if task.block and not task.block.verdicts:
        progress.step(f"Task {task.id}, block {task.block.number}: {task.block.sub_target}")
        return goal.measure(workspace, take_snapshot(workspace, task), goal.artifacts(workspace, task), progress)
    if task.block:
        last = task.verdicts[-1]
        repair = [Moved("waiting", last.why, "repair")] if last.needs_repair else []
        progress.step(f"Task {task.id}, block {len(task.blocks)}: {last.verdict}: {last.why}")
        return store.append(task.id, HARNESS, *goal.close_block(task), *repair)
    changes = sweep.untried(task, lambda each: lineage.refusal(workspace, task, each))
    if changes is not None and not task.exhausted:
        return store.append(task.id, sweep.SWEEP, sweep.next_block(changes))
    return store.append(task.id, sweep.SWEEP, sweep.conclude(task, changes))
