"""An agent's Loop Blocks: opening the next, starting its agent, and closing it on the harness's own findings."""

import os

from msgspec.structs import replace

from inferforge.errors import ForgeError
from inferforge.loop import goal
from inferforge.loop.executor import Executor
from inferforge.loop.saving import take_snapshot
from inferforge.progress import Progress
from inferforge.tasks import planning
from inferforge.tasks.events import AnyEvent, Closed, Extended, Launched, Moved, Routing, Yield
from inferforge.tasks.life import HARNESS, Actor, goal_met
from inferforge.tasks.state import Block, Task
from inferforge.workspace.fence import Fence
from inferforge.workspace.root import Workspace

DEFAULT_BLOCKS, DEFAULT_HOURS = 20, 24
_GOES_ON = ("quota", "unreachable", "login", "setup", "unguarded", "interrupted")  # the same block is taken up again


def open_next(workspace: Workspace, task: Task, who: Executor | Routing, stall_blocks: int, progress: Progress) -> Task:
    """Open the next block, or hand the Task off if its budget is spent or it has stalled (L7)."""
    store = workspace.store
    if not (task.budget.blocks or task.budget.hours):
        budget = replace(task.budget, blocks=len(task.blocks) + DEFAULT_BLOCKS, hours=DEFAULT_HOURS)
        task = store.append(task.id, HARNESS, Extended(budget))
        progress.step(f"Task {task.id} sets no limit, so it gets {DEFAULT_BLOCKS} blocks and {DEFAULT_HOURS} hours")
    if reason := planning.why_stop(task, stall_blocks):
        return store.append(task.id, HARNESS, Moved("handed_off", reason, handoff=planning.follow_up(task, reason)))
    target = planning.next_target(task)
    if isinstance(who, Executor):
        who = planning.route(task, target, who.name, who.models, sub_agents=who.runtime.sub_agents)
    progress.step(f"Task {task.id}, block {len(task.blocks) + 1} ({who.line}): {target.sub_target}")
    return store.append(task.id, HARNESS, planning.opened(target, who))


def is_worked(task: Task, block: Block) -> bool:
    """Whether the block needs no more of its agent."""
    return bool(block.result or (block.runs and (block.runs[-1].fault not in _GOES_ON or task.exhausted)))


def launch(workspace: Workspace, task: Task, block: Block, executor: Executor) -> Task:
    if block.routing.executor != executor.name or not block.routing.tier:  # a block has one routing decision
        task = take_snapshot(workspace, task)
        return workspace.store.append(task.id, HARNESS, Closed(f"{executor.name} takes over"))
    resumes = block.runs[-1].session if any(run.steps for run in block.runs) else None
    run_id, sandbox = f"{block.number}-{os.urandom(4).hex()}", Fence(workspace, task).kind
    event = Launched(run_id, executor.name, executor.spec.runtime, resumes, block.routing.model, sandbox)
    return workspace.store.append(task.id, HARNESS, event)


def conclude(workspace: Workspace, task: Task, progress: Progress) -> Task:
    """Check what the open block left, and close it. Nothing that its agent said makes the Task verified (L6)."""
    block = task.blocks[-1]
    result, fault = block.result, block.runs[-1].fault if block.runs else None
    try:
        task = take_snapshot(workspace, task)
        changed = task.blocks[-1].changed or goal.artifacts_changed(workspace, task, block.opened)
        # An agent that changes something, and exits in good order with no result, has proposed that.
        proposed = result.candidate if result else changed and not fault
        files = goal.candidate_files(workspace, task) if proposed else {}
    except ForgeError as error:
        return _close(workspace, task, Closed(f"the candidate was not taken: {error}", "nothing"), progress)
    if proposed:
        return _judge(workspace, task, files, progress)
    if result and result.reject:
        closing = Closed("the Task is rejected"), Moved("rejected", result.reject)
        return workspace.store.append(task.id, Actor("agent", block.routing.executor), *closing)
    checked = goal.check(workspace, task, progress, "cheap") if task.blocks[-1].changed else None
    findings = [f"cheap checks: {checked.why}" if checked.falls_short else "the cheap checks hold"] if checked else []
    yielded: Yield = "work" if result and (changed or block.executions or result.question) else "nothing"
    if not result:
        why = block.runs[-1].text if fault else "it changed nothing"
        findings.insert(0, f"the agent gave no result{f' ({fault})' * bool(fault)}: {why}")
    asking = [Moved("waiting", f"the agent asks: {result.question}", "answer")] if result and result.question else []
    closed = Closed("; ".join(findings) or "the candidate is unchanged", yielded)
    return _close(workspace, task, closed, progress, *asking)


def _judge(workspace: Workspace, task: Task, files: dict[str, str], progress: Progress) -> Task:
    about = goal.subject(workspace, task, files)
    got = [verdict for verdict in task.blocks[-1].verdicts if verdict.subject == about]  # by a driver that died
    if not got or got[-1].needs_repair:
        if (stored := goal.stored_verdict(task, about)) and stored.verdict != "pass":
            closed = Closed(f"this very candidate already has its verdict: {stored.verdict}, {stored.why}", "nothing")
            return _close(workspace, task, closed, progress)
        task = goal.measure(workspace, task, files, progress)
    last = task.verdicts[-1]
    if goal_met(task):
        return workspace.store.append(task.id, HARNESS, *goal.close_block(task))
    if last.needs_repair and last.reasons:  # no agent can mend it, so the block stays open, to be judged again
        return workspace.store.append(task.id, HARNESS, Moved("waiting", last.why, "repair"))
    yielded: Yield = "gain" if task.best is last else "nothing"
    return _close(workspace, task, Closed(f"{last.verdict}: {last.why}", yielded), progress)


def _close(workspace: Workspace, task: Task, closed: Closed, progress: Progress, *more: AnyEvent) -> Task:
    progress.step(f"Task {task.id}, block {len(task.blocks)}: {closed.handoff}")
    return workspace.store.append(task.id, HARNESS, closed, *more)
