"""Rework: what fell short goes back to linked successors of the Tasks at fault, and is judged again (R5).

The plan is noted before its first step, and each step is safe to repeat. So a second call finishes the first;
on another host, which lacks the note, it plans anew and uses the successors that are there.
"""

from collections.abc import Sequence
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import msgspec

from inferforge.delivery import faults
from inferforge.delivery.faults import Fault
from inferforge.delivery.linking import changing, followers, link, waiting_in_vain
from inferforge.delivery.successors import redirect, succeed
from inferforge.errors import BadInput, ForgeError
from inferforge.graph.constraints import constrained
from inferforge.graph.release import Load, upstream
from inferforge.loop.hints import next_step
from inferforge.loop.lineage import content
from inferforge.loop.saving import checkpoint
from inferforge.progress import Progress
from inferforge.records.files import locked, write_whole
from inferforge.records.notes import read_note
from inferforge.store.constraints import constraints
from inferforge.store.store import Store, new_id
from inferforge.tasks.contract import JUDGES
from inferforge.tasks.events import AnyEvent, Edge, Linked, Moved, Proposed, Returned
from inferforge.tasks.life import MOVES, Actor
from inferforge.tasks.state import Task
from inferforge.workspace.root import Workspace


class Step(msgspec.Struct):
    before: str
    successor: str
    returned: Returned | None  # None if it only builds on what is redone
    imports: tuple[str, ...] = ()  # beside those of its predecessor


class Plan(msgspec.Struct):
    reason: str
    steps: list[Step]  # upstream first
    dropped: tuple[str, ...]


def due(workspace: Workspace, task: Task) -> int | None:
    """The round of Rework that the Task calls for, from 1; None if it calls for none, or has had it.

    It reads nothing for a Task of another type, and merges code only for an Integration that could start.
    """
    if task.contract.type not in (*JUDGES, "release"):
        return None
    if not (_note(workspace, task).exists() or _lacks_its_last_step(workspace.store, task)):
        has_ended = task.state in ("open", "rejected", "handed_off") and not _follower(workspace.store, task.id)
        if not (has_ended and faults.fault_of(workspace, task)):
            return None
        if task.contract.type == "release" and not faults.broke_a_limit(workspace.store, task):
            return None
    return faults.next_round(task, cache(workspace.store.load))


def rework(
    workspace: Workspace,
    actor: Actor,
    failed: Task,
    progress: Progress,
    *,
    tasks: Sequence[str] = (),
    drop: Sequence[str] = (),
    reason: str = "",
) -> list[Task]:
    """The successors, upstream first. `tasks` are those at fault, and `drop` those to go on without.

    With neither, the fault is with those that the evidence points to, or else with all. The actor is a person.
    """
    store, note = workspace.store, _note(workspace, failed)
    with locked(store.lock("rework")):
        if note.exists():
            progress.step(f"finishing the Rework of Task {failed.id} as it was first asked for")
            plan = read_note(note, Plan)
        elif follower := _follower(store, failed.id):
            progress.step(f"Task {follower.id} already follows {failed.id}, so nothing was made")
            if _lacks_its_last_step(store, failed):
                _give_way(store, actor, failed, follower, f"Rework after Task {failed.id}", progress)
            made = (
                each for each in reversed([*upstream(follower, store.load)]) if _link(failed, each.id) in each.edges
            )
            return [*made, follower]
        else:
            plan = _plan(workspace, store.load(failed.id), tasks, drop, reason)
            write_whole(note, msgspec.json.encode(plan))
        swap: dict[str, str | None] = dict.fromkeys(plan.dropped)
        for step in plan.steps:
            swap[step.before] = _take(workspace, actor, failed, step, plan, swap, progress)
        checkpoint(workspace, store.load(failed.id), progress)
        note.unlink()
    return [store.load(swap[step.before] or "") for step in plan.steps]


def _note(workspace: Workspace, failed: Task) -> Path:
    return workspace.scratch / "rework" / f"{failed.id}.json"


def _link(failed: Task, successor: str) -> Edge:
    return Edge(failed.id, successor, "control", does="returns")


def _follower(store: Store, task_id: str) -> Task | None:
    return next(iter(followers(store, task_id)), None)


def _lacks_its_last_step(store: Store, failed: Task) -> bool:
    """Whether Rework has made its successor, and was broken off before that took its place."""
    is_made = (follower := _follower(store, failed.id)) and _link(failed, follower.id) in follower.edges
    return bool(is_made and (failed.state == "open" or any(waiting_in_vain(store, failed))))


def _plan(workspace: Workspace, failed: Task, named: Sequence[str], drop: Sequence[str], reason: str) -> Plan:
    load, verdict = cache(workspace.store.load), faults.last_verdict(failed)
    fault = faults.fault_of(workspace, failed)
    if not fault:
        if not (failed.judges_its_imports and verdict and verdict.verdict == "inconclusive"):
            message = f"Task {failed.id} is {failed.state}, and has found no fault in a candidate."
            hint = "Rework follows an Integration or Evaluation that failed, a conflict, or a Release that rolled back."
            raise ForgeError(message, hint, rule="R5")
        if not (named or drop):
            if failed.state == "rejected":  # it is closed, so only a successor can settle it
                return Plan(reason or f"Task {failed.id} was inconclusive", [Step(failed.id, new_id(), None)], ())
            again = next_step(failed) if failed.state == "handed_off" else f"iforge verify {failed.id} --again"
            hint = f"Measure it again ({again}), or name the Task to redo with --task."
            raise ForgeError(f"Task {failed.id} is inconclusive, which is no fault of the code.", hint, rule="R5")
        fault = Fault(faults.found_in(verdict))
    stages = faults.stages(failed, load)
    above = {task.id: task for task in (failed, *upstream(failed, load))}
    _check_named(failed, above, named, drop)
    losing = _check_drop(stages, drop, load)
    blamed = list(named or (() if drop else _suspects(failed, stages, fault, load)))
    redone = [task for task in above.values() if task.id in (*blamed, *losing) and task.id not in drop]
    redone += [t for t in above.values() if t.id not in drop and faults.builds_on(t, (*blamed, *losing), load)]
    more = {each: _rivals(each, fault, drop) for each in blamed}
    order = {task.id: [*(each.task for each in task.imports), *more.get(task.id, ())] for task in redone}
    number, steps = faults.next_round(failed, load), []
    for task in (above[each] for each in _upstream_first(order, failed)):
        workspace.store.trips.check_here(task.id)  # whatever would stop it half-way stops it now
        constrained(task.contract, constraints(workspace.store))
        event = _returned(workspace, failed, task, fault, number, moves=bool(more.get(task.id)))
        is_returned = task.id in blamed or task in stages
        steps.append(Step(task.id, new_id(), event if is_returned else None, more.get(task.id, ())))
    dropping = f", without Task {' and '.join(drop)}" * bool(drop)
    return Plan(f"Rework {number} after Task {failed.id}{dropping}: {reason or fault.findings[0]}", steps, tuple(drop))


def _returned(workspace: Workspace, failed: Task, task: Task, fault: Fault, number: int, *, moves: bool) -> Returned:
    """If it `moves` on top of a rival, its Point may be tried again there. Code that conflicts is left behind."""
    if moves and any(each.is_code and task.id in (each.task, *each.rivals) for each in fault.conflicts):
        hint = f"This Task starts from the other's code. Its predecessor's is in: iforge task diff {task.id}"
        return Returned(failed.id, (*fault.findings, hint), round=number)
    if moves or not task.started:
        return Returned(failed.id, fault.findings, {}, task.commits, number)
    return Returned(
        failed.id, fault.findings, task.changes, task.commits, number, content(workspace, task, task.changes)
    )


def _upstream_first(order: dict[str, list[str]], failed: Task) -> list[str]:
    try:
        return [each for each in TopologicalSorter(order).static_order() if each in order]
    except ValueError:
        message = f"of the Tasks whose conflict holds up {failed.id}, each would have to import the other."
        raise ForgeError(message, "Name just one of them with --task.", rule="R2") from None


def _suspects(failed: Task, stages: list[Task], fault: Fault, load: Load) -> list[str]:
    if fault.conflicts:
        found = [each for each in fault.points_to if faults.has_a_change(load(each))]
    else:
        everyone = (each.task for stage in stages for each in stage.imports)
        found = faults.authors(fault.points_to, load) or faults.authors(everyone, load)
    if found := found or [stage.id for stage in stages if faults.has_a_change(stage)]:
        return found
    raise ForgeError(f"nothing that Task {failed.id} imports has a change to redo.", "Name one with --task.", rule="R5")


def _rivals(task_id: str, fault: Fault, drop: Sequence[str]) -> tuple[str, ...]:
    """The other side of each conflict that it is in."""
    found = [rival for each in fault.conflicts if each.task == task_id for rival in each.rivals]
    found = found or [each.task for each in fault.conflicts if task_id in each.rivals]
    return tuple(each for each in dict.fromkeys(found) if each not in drop)


def _check_named(failed: Task, above: dict[str, Task], named: Sequence[str], drop: Sequence[str]) -> None:
    def can_change(task: Task) -> bool:
        return task.contract.is_for_a_change

    for each in named:
        if each in drop:
            raise BadInput(f"Task {each} cannot be both redone and dropped.", "Choose one.")
        if each not in above or not can_change(above[each]):
            hint = f"Choose from: {', '.join(task.id for task in above.values() if can_change(task)) or 'none'}."
            raise BadInput(f"Task {each} changes nothing that Task {failed.id} imports.", hint)


def _check_drop(stages: list[Task], drop: Sequence[str], load: Load) -> list[str]:
    """The stages that lose an import. It must really leave their candidate, and leave them another."""
    losing = [stage for stage in stages if any(each.task in drop for each in stage.imports)]
    offered = {each.task for stage in stages for each in stage.imports} - {stage.id for stage in stages}
    for each in (each for each in drop if each not in offered):
        raise BadInput(f"Task {each} is no import that can be dropped.", f"Choose from: {', '.join(sorted(offered))}.")
    for task in (load(each) for each in sorted(offered - {*drop})):
        if faults.builds_on(task, drop, load):
            raise BadInput(f"Task {task.id} builds on what is to be dropped.", f"Drop it too: --drop {task.id}")
    for stage in stages:
        if stage.commits != stage.start and faults.builds_on(stage, drop, load):
            message = f"Task {stage.id} has code of its own on top of what is to be dropped."
            raise ForgeError(message, "Make a new Integration of the others.", rule="R5")
        if stage in losing and all(each.task in drop for each in stage.imports):
            raise BadInput(f"Task {stage.id} would have nothing left to judge.", "Redo one of them with --task.")
    return [stage.id for stage in losing]


def _take(
    workspace: Workspace,
    actor: Actor,
    failed: Task,
    step: Step,
    plan: Plan,
    swap: dict[str, str | None],
    progress: Progress,
) -> str:
    """Have a successor follow one Task, and return its id. One that is there already is used."""
    store, before = workspace.store, workspace.store.load(step.before)
    if not (follower := _follower(store, before.id)):
        added = [Edge(swap.get(each) or each, step.successor, "handoff") for each in step.imports]
        own = {k: v for k, v in before.changes.items() if k not in before.imported or before.imported[k] != v}
        events: list[AnyEvent] = [Linked(edge, plan.reason) for edge in (*added, _link(failed, step.successor))]
        events += [*filter(None, [step.returned]), *[Proposed(own)] * bool(own)]
        succeed(workspace, actor, before, plan.reason, progress, task_id=step.successor, swap=swap, events=events)
        return step.successor
    _give_way(store, actor, before, follower, plan.reason, progress)  # it may have been made just before a crash
    while later := _follower(store, follower.id):
        follower = later
    link(store, actor, _link(failed, follower.id), plan.reason)
    return follower.id


def _give_way(store: Store, actor: Actor, before: Task, follower: Task, reason: str, progress: Progress) -> None:
    with changing(store):
        move = Moved("superseded", reason, successor=follower.id)
        closed = store.update(before.id, actor, lambda now: [move] * (now.state in MOVES["superseded"].states))
        redirect(store, actor, closed, follower.id, reason, progress)
