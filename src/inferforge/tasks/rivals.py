"""Putting one clone's unsent records after those that reached the team first. Pure.

What has landed is final. Each of our writes is asked again of the same rules, as if it were made now, and is kept
whole or overruled whole. So a Task's history is one line, the same in every clone, of which each step was allowed.
"""

from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from inferforge.errors import ForgeError
from inferforge.records.log import FORMAT, Record
from inferforge.tasks import events
from inferforge.tasks.events import AnyEvent, Closed, Decided, Moved
from inferforge.tasks.holding import Elsewhere, check_holder, is_work
from inferforge.tasks.life import CLERK, Actor, allow
from inferforge.tasks.state import NO_PERSON, UNFINISHED, Task, fold

Records = Sequence[Record[AnyEvent]]
WORKED = "worked on it"


class Loss(NamedTuple):
    records: Records
    why: str
    is_same: bool = False  # as what came first, so nobody has lost anything


def _is_pause(event: AnyEvent) -> bool:
    return isinstance(event, Moved) and event.waits_for == "resume"


def _is_import(event: AnyEvent) -> bool:
    return isinstance(event, events.Linked | events.Unlinked) and event.edge.kind == "handoff"


def _matter(record: Record[AnyEvent]) -> object:
    """Two records about the same matter are rivals, even if the rules would allow one after the other."""
    event, actor = record.event, Actor.of(record.actor)
    match event:
        case Moved() if actor.role != "person" and (event.to == "running" or event.waits_for in NO_PERSON):
            return None
        case Moved() | Decided() | events.Recalled():
            return "course"
        case events.Linked() | events.Unlinked():
            return event.edge.ends
        case events.Voided():
            return event
        case events.Created() | events.Extended() | events.Flagged():
            return type(event)
    return None


def _gist(event: AnyEvent) -> object:
    """Less the words that were given for it."""
    if isinstance(event, Moved):
        return event.to, event.waits_for, event.successor
    return replace(event, reason="") if isinstance(event, Decided | events.Linked | events.Unlinked) else event


def _rival(write: Records, theirs: Records) -> Loss | None:
    """Work has no rival but the rules, once it has started. Nor has a pause, and an end may follow one."""
    actor, decisive = Actor.of(write[0].actor), [each for each in write if _matter(each)]
    if isinstance(write[0].event, events.Started) and any(_is_import(each.event) for each in theirs):
        return Loss(write, "its imports had been changed")
    if not (actor.role == "person" or actor == CLERK) or all(_is_pause(each.event) for each in decisive):
        return None
    matters = list(map(_matter, decisive))
    if not (rivals := [each for each in theirs if _matter(each) in matters and not _is_pause(each.event)]):
        return None
    gists, first = [_gist(each.event) for each in rivals], Actor.of(rivals[0].actor)
    if all(_gist(each.event) in gists for each in decisive):
        return Loss(write, f"{first.name or first.role} did the same first", is_same=True)
    return Loss(write, f"{first.name or f'the {first.role}'} was first, and {deed(rivals[0].event)}")


def deed(event: AnyEvent) -> str:
    match event:
        case Decided():
            return "approved it" if event.approved else f"denied it ({event.reason})"
        case Moved(to="delivered"):
            return "accepted it"
        case Moved(to="running" | "open"):
            return "let it go on"
        case Moved():
            return "paused it" if _is_pause(event) else f"left it {event.to.replace('_', ' ')} ({event.reason})"
        case events.Linked() | events.Unlinked():
            return f"{'drew' if isinstance(event, events.Linked) else 'removed'} the edge from {event.edge.source}"
        case events.Told() | events.Clarified():
            return f"said: {event.text}"
        case events.Extended():
            return "changed its budget"
        case events.Recalled():
            return "asked for a rollback"
        case events.Taken():
            return "took it"
        case events.Created():
            return "made it"
    return WORKED


def rebase(
    task_id: str,
    before: Records,
    theirs: Records,
    ours: Records,
    clone: str,
    bar: Callable[[AnyEvent], str | None] = lambda event: None,
) -> tuple[list[Record[AnyEvent]], list[Loss]]:
    """Ours, as they follow `before` and `theirs`, and what is overruled. `bar` gives a reason from other Tasks."""
    landed, kept, losses = [*before, *theirs], list[Record[AnyEvent]](), list[Loss]()
    task, broken = fold(task_id, landed), ""

    def add(at: datetime, actor: str, added: Sequence[AnyEvent], *, is_ours: bool = True) -> None:
        for event in added:
            if is_ours:
                check_holder(task, event, Actor.of(actor), clone)
                allow(task, event, Actor.of(actor))
            kept.append(Record(FORMAT, task.clock + 1, at, actor, event))
            fold(task_id, kept[-1:], task)

    def is_ours_to_do(write: Records) -> bool:
        return any(is_work(task, each.event, Actor.of(each.actor)) for each in write)

    # Hours of work must not be lost to a pause that nobody had heard of. It takes effect after them.
    pause = _unheard_pause(task, before, theirs) if task.held_by in ("", clone) and is_ours_to_do(ours) else None
    if pause:
        was = fold(task_id, before)
        moves = [each.event for each in before if isinstance(each.event, Moved)]
        back = moves[-1] if was.state == "waiting" else Moved(was.state, "its work came before the pause")
        add(ours[0].at, pause.actor, [back], is_ours=False)
    for (at, actor), group in groupby(ours, lambda each: (each.at, each.actor)):
        write, count = list(group), len(kept)
        added = _closing(task, [each.event for each in write]) if actor.startswith("person") else None
        why = next(filter(None, [broken * is_ours_to_do(write), *(bar(each.event) for each in write)]), "")
        if not (loss := Loss(write, why) if why else _rival(write, theirs)):
            try:
                add(at, actor, added or [each.event for each in write])
                continue
            except ForgeError as error:
                del kept[count:]
                task = fold(task_id, [*landed, *kept])
                is_same = all(_gist(each.event) in [_gist(other.event) for other in theirs] for each in write)
                loss = Loss(write, error.message.removesuffix("."), is_same and not isinstance(error, Elsewhere))
        founds = any(isinstance(each.event, Decided | events.Taken) or _is_import(each.event) for each in write)
        if not loss.is_same and (founds or is_ours_to_do(write)):
            broken = broken or loss.why  # all later work rests on it
        losses.append(loss)
    if pause and task.state in UNFINISHED and task.waits_for != "resume":
        add(ours[-1].at, pause.actor, [pause.event], is_ours=False)
    return kept, losses


def _unheard_pause(task: Task, before: Records, theirs: Records) -> Record[AnyEvent] | None:
    """If a pause is all that they did to its course."""
    turns = [each for each in theirs if isinstance(each.event, Moved | Decided | events.Taken)]
    is_all = before and turns and all(_is_pause(each.event) for each in turns)
    return turns[-1] if is_all and fold(task.id, before).waits_for != "resume" else None


def _closing(task: Task, added: list[AnyEvent]) -> list[AnyEvent] | None:
    """A person's end of a Task closes whichever block is open by now."""
    if not (isinstance(last := added[-1], Moved) and last.to in ("abandoned", "superseded", "rejected", "handed_off")):
        return None
    others = [each for each in added[:-1] if not isinstance(each, Closed)]
    return [*others, *[Closed(last.reason)] * bool(task.block and task.state in UNFINISHED), last]
