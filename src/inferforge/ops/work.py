"""Working on a Task: choosing its candidate, and verifying it."""

import msgspec
from msgspec.structs import replace

from inferforge.config.points import change
from inferforge.errors import BadInput, ForgeError, Waiting
from inferforge.loop import goal
from inferforge.loop.driver import BY_HARNESS, ensure_block, wake
from inferforge.loop.hints import next_step
from inferforge.loop.saving import checkpoint, save, take_snapshot
from inferforge.ops.caller import Caller, operation
from inferforge.ops.freezing import check_usable
from inferforge.ops.servers import deployed_candidate
from inferforge.points.dimensions import apply_changes, show_changes
from inferforge.tasks.events import Proposed
from inferforge.tasks.life import ANYONE, HARNESS, goal_met
from inferforge.tasks.scope import outside_scope
from inferforge.tasks.state import Task
from inferforge.tasks.verdict import Verdict
from inferforge.verify.groups import groups_of
from inferforge.verify.plan import Plan
from inferforge.verify.plan import plan as make_plan


@operation("person", "agent", own=True)
def set_candidate(caller: Caller, task_id: str, settings: list[str]) -> Task:
    with caller.driving(task_id):
        task = caller.join(caller.store.load(task_id))
        if not (task.baseline and task.candidate and task.start_point):
            raise BadInput(f"Task {task.id} has no Point.", "Supersede it with one that has context.point.")
        if caller.actor.role == "agent" and any("${" in setting for setting in settings):
            raise ForgeError("${NAME} would take a value from the harness's environment.", "Write it out.", rule="G5")
        changes = change(task.baseline, task.candidate, settings)
        candidate = check_usable(apply_changes(task.baseline, changes))
        if reasons := outside_scope(task.contract, task.start_point, candidate):
            hint = f"A wider Scope is a new Task: iforge task supersede {task.id} FILE"
            raise ForgeError(" ".join(reasons), hint, rule="T4")
        return caller.store.append(task.id, caller.actor, Proposed(changes, task.summary))


@operation("person", "agent", own=True)
def check(caller: Caller, task_id: str) -> Verdict:
    """A quick look at the candidate as it is now: the Scope, the builds, and a little of each short check."""
    workspace = caller.workspace
    with caller.driving(task_id):
        task = take_snapshot(workspace, caller.join(wake(workspace, caller.store.load(task_id))))
        serves = any(spec.is_quick and spec.needs_server for spec in task.contract.verification.values())
        deployed = deployed_candidate(caller, task) if serves else None
        task = ensure_block(workspace, task, "Work in the Task's folder")
        return goal.check(workspace, task, caller.progress, "quick", deployed)


@operation(*ANYONE)
def plan(caller: Caller, task_id: str) -> Plan:
    """What verifying the candidate would cost and could prove. Nothing is run or recorded."""
    task = caller.read(task_id)
    groups = groups_of(task.contract, task.baseline, task.changes)
    earlier = [verdict for block in task.blocks for verdict in (*block.looks, *block.verdicts) if verdict.pairs]
    blobs = [caller.store.journal.blobs.get(verdict.evidence) for verdict in earlier[-3:] if verdict.evidence]
    return make_plan(task.contract, groups, task.confirmations + 1, list(map(msgspec.json.decode, blobs)))


@operation("person", "agent", own=True)
def verify(caller: Caller, task_id: str, *, again: bool = False, summary: str | None = None) -> Verdict:
    """Verify the Task's candidate. A pass makes the Task verified."""
    workspace, store = caller.workspace, caller.store
    if caller.in_loop:
        hint = f"Ask for it: iforge block end {task_id} --handoff … --candidate …. For a quick look, add --quick."
        raise ForgeError("Verification runs between blocks, when no agent can disturb it.", hint, rule="L6")
    if again and caller.actor.role != "person":
        raise ForgeError("to measure an unchanged candidate again is a person's decision.", "Change it.", rule="V4")
    with caller.driving(task_id):
        task = store.load(task_id)
        if task.is_rollout:
            raise ForgeError(
                "the harness carries it out, and its service's watch judges it.", next_step(task), rule="G4"
            )
        if summary is not None and summary != task.summary:
            task = store.append(task.id, caller.actor, Proposed(task.changes, summary))
        if task.is_verified and not again:
            return _stored(task.verdicts[-1], "")
        task = take_snapshot(workspace, caller.join(wake(workspace, task)))
        if not goal_met(task) or task.state != "running":
            files = (goal.artifacts if caller.actor.role == "person" else goal.candidate_files)(workspace, task)
            stored = goal.stored_verdict(task, goal.subject(workspace, task, files))
            if stored and stored.verdict != "pass" and not again:
                return _stored(stored, " To measure it afresh, add --again.")
            if caller.actor.role == "agent" and task.exhausted:
                raise ForgeError(f"{task.exhausted}.", "End the block, or hand the Task off.", rule="L7")
            ensure_block(workspace, task, f"Verify {show_changes(task.changes) if task.changes else 'the candidate'}")
            try:
                task = goal.measure(workspace, task, files, caller.progress, afresh=again)
            except Waiting:  # whoever reviews it may be in another clone
                save(workspace, store.load(task.id), code_too=False)
                raise
        if goal_met(task) or (task.block and task.block.routing == BY_HARNESS):
            task = store.append(task.id, HARNESS, *goal.close_block(task))
        checkpoint(workspace, task, caller.progress)
        return task.verdicts[-1]


def _stored(verdict: Verdict, hint: str) -> Verdict:
    return replace(verdict, notes=(*verdict.notes, f"The candidate is unchanged, so this is its stored verdict.{hint}"))
