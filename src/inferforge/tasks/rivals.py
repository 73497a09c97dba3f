"""Putting one clone's unsent records after those that reached the team first. Pure.

What has landed is final. Each of our writes is asked again of the same rules, as if it were made now, and is kept
whole or overruled whole. So a Task's history is one line, the same in every clone, of which each step was allowed.
"""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from inferforge.errors import ForgeError
from inferforge.records.log import FORMAT, Record
from inferforge.tasks import events
from inferforge.tasks.events import AnyEvent, Closed, Decided, Moved, Started, Taken
from inferforge.tasks.holding import check_holder, is_work, where
from inferforge.tasks.life import CLERK, Actor, allow
from inferforge.tasks.state import ENDINGS, NO_PERSON, UNFINISHED, Task, fold

Records = Sequence[Record[AnyEvent]]
Bar = Callable[[AnyEvent], str | None]  # why an event must go, for a reason that lies in other Tasks
WORKED = "worked on it"
UNHEARD = "the pause had not been heard"
_MOMENT = timedelta(microseconds=1)


class Loss(NamedTuple):
    records: Records
    why: str
    is_same: bool = False  # as what came first, so nobody has lost anything


def _is_person(record: Record[AnyEvent]) -> bool:
    return Actor.of(record.actor).role == "person"


def _is_pause(event: AnyEvent) -> bool:
    return isinstance(event, Moved) and event.waits_for == "resume"


def _goes_on(event: AnyEvent) -> bool:
    return isinstance(event, Moved) and event.to in ("open", "running")


def _is_import(event: AnyEvent) -> bool:
    return isinstance(event, events.Linked | events.Unlinked) and event.edge.kind == "handoff"


def _is_work(task: Task, records: Records) -> bool:
    return any(is_work(task, each.event, Actor.of(each.actor)) for each in records)


def _rests_on_work(task: Task, write: Records) -> bool:
    """Whether it speaks of our blocks and verdicts, and would be taken for speaking of another clone's."""
    first, last = write[0], write[-1].event
    return (
        _is_work(task, write)
        or first.actor == str(CLERK)
        or isinstance(first.event, Decided | events.Reproduced)
        or isinstance(last, Closed)
        or (isinstance(last, Moved) and last.to in ("delivered", *ENDINGS))
    )


def _matter(record: Record[AnyEvent]) -> object:
    """Two records about the same matter are rivals, even if the rules would allow one after the other."""
    match event := record.event:
        case Moved() if _is_pause(event) or (
            not _is_person(record) and (_goes_on(event) or event.waits_for in NO_PERSON)
        ):
            return None
        case Moved() | Decided():
            return "course"
        case events.Linked() | events.Unlinked():
            return event.edge.ends
        case events.Voided():
            return event
        case events.Extended() | events.Flagged() | events.Recalled():
            return type(event)
    return None


def _gist(event: AnyEvent) -> object:
    """Less the words that were given for it, unless they are Feedback."""
    match event:
        case Moved():
            return "on" if _goes_on(event) else (event.to, event.waits_for, event.successor)
        case events.Linked() if event.edge.does == "returns":
            return event
        case Decided() | events.Linked() | events.Unlinked() | events.Recalled():
            return replace(event, reason="")
    return event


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
        case Taken():
            return "took it"
    return WORKED


def _writes(ours: Records) -> list[list[Record[AnyEvent]]]:
    """What stands or falls together: the records of one write, but for words, which stand alone."""
    found: list[list[Record[AnyEvent]]] = []
    for _, group in groupby(ours, lambda each: (each.at, each.actor, isinstance(each.event, events.Told))):
        write, last = list(group), found[-1][-1].event if found else None
        is_its_start = isinstance(last, Taken) and not last.after and isinstance(write[0].event, Started)
        is_its_effect = isinstance(last, Decided) and write[0].actor == str(CLERK)  # the end of a Plan's review
        if is_its_start or is_its_effect:
            found[-1] += write
        else:
            found.append(write)
    return found


def _adapted(task: Task, write: Records, clone: str) -> Iterator[Record[AnyEvent]]:
    """What the same command would record for the Task as it is by now."""
    last = write[-1]
    if _is_person(last) and isinstance(last.event, Moved) and last.event.to in ("abandoned", "superseded", *ENDINGS):
        yield from (each for each in write[:-1] if not isinstance(each.event, Closed))
        if task.block and task.state in UNFINISHED:
            yield replace(last, event=Closed(last.event.reason))
        yield last
        return
    for record in write:
        match event := record.event:
            case Moved() if _goes_on(event) and _is_person(record):
                event = replace(event, to="running" if task.started else "open")
            case events.Extended(budget) if not _is_person(record):
                event = events.Extended(replace(task.budget, blocks=budget.blocks, hours=budget.hours))
            case Taken() if event.clone:  # a copied workspace has since taken a new name
                event = replace(event, clone=clone)
        yield replace(record, event=event)


class _Rebase:
    def __init__(self, task_id: str, landed: Records, theirs: Records, clone: str) -> None:
        self.task, self.records, self._clone = fold(task_id, landed), list(landed), clone
        self._theirs, self._rivals = theirs, [each for each in theirs if _matter(each)]
        self._has_paused = False  # whether the last move is a pause of ours
        self._broken = ""  # why something was overruled on which all our later work rests

    def add(self, write: Records, *, is_ours: bool = True) -> None:
        """All of it, or else nothing."""
        count = len(self.records)
        try:
            for record in write:
                if is_ours:
                    check_holder(self.task, record.event, Actor.of(record.actor), self._clone)
                allow(self.task, record.event, Actor.of(record.actor))
                self.records.append(replace(record, v=FORMAT, clock=self.task.clock + 1))
                fold(self.task.id, self.records[-1:], self.task)
        except ForgeError:
            del self.records[count:]
            self.task = fold(self.task.id, self.records)
            raise
        for move in (each.event for each in write if isinstance(each.event, Moved)):
            self._has_paused = _is_pause(move)
            if is_ours and not self._has_paused:  # what we decide next is about a turn that they have not seen
                self._rivals = [each for each in self._rivals if _matter(each) != "course"]

    def take(self, write: Records, bar: Bar) -> Loss | None:
        reasons = [self._broken * _rests_on_work(self.task, write), *(bar(each.event) for each in write)]
        why = next(filter(None, reasons), "") or self._changed(write)
        if not (loss := Loss(write, why) if why else self._rival(write)):
            try:
                self.add(list(_adapted(self.task, write, self._clone)))
                return None
            except ForgeError as error:
                # What a retraction means for the Task is worked out again after a sync.
                loss = Loss(write, error.message.removesuffix("."), is_same=write[0].actor == str(CLERK))
        founds = any(isinstance(each.event, Decided | Taken) or _is_import(each.event) for each in write)
        if not loss.is_same and (founds or _is_work(self.task, write)):
            self._broken = self._broken or loss.why
        return loss

    def _changed(self, write: Records) -> str:
        """Work has no rival but the rules, once it has begun from what is still so."""
        task = self.task
        if any(isinstance(each.event, Started) for each in write) and any(_is_import(e.event) for e in self._theirs):
            return "its imports had been changed"
        is_taking = isinstance(taken := write[0].event, Taken) and taken.after == task.held_by != self._clone
        if is_taking and (_is_work(task, self._theirs) or any(isinstance(e.event, Taken) for e in self._theirs)):
            return "another clone had gone on with it"
        return ""

    def _rival(self, write: Records) -> Loss | None:
        decisive = [each for each in write if _matter(each)]
        is_resume = all(_goes_on(each.event) for each in decisive)
        if not (_is_person(write[0]) or write[0].actor == str(CLERK)) or (is_resume and self._has_paused):
            return None
        matters = list(map(_matter, decisive))
        rivals = [each for each in self._rivals if _matter(each) in matters]
        if not rivals or (not is_resume and all(_goes_on(each.event) for each in rivals)):
            return None
        rival = next((each for each in rivals if not _goes_on(each.event)), rivals[0])
        first, gists = Actor.of(rival.actor), [_gist(each.event) for each in rivals]
        who = first.name if first.role == "person" and first.name else f"the {first.role}"
        if all(_gist(each.event) in gists for each in decisive):
            for each in decisive:  # what we did next follows it, and is no rival of it
                twin = next((other for other in self._rivals if _gist(other.event) == _gist(each.event)), None)
                self._rivals = [other for other in self._rivals if other is not twin]
            return Loss(write, f"{who} did the same first", is_same=True)
        return Loss(write, f"{who} was first, and {deed(rival.event)}", is_same=write[0].actor == str(CLERK))


def rebase(
    task_id: str, before: Records, theirs: Records, ours: Records, clone: str, bar: Bar = lambda event: None
) -> tuple[list[Record[AnyEvent]], list[Loss]]:
    """Ours, as they follow `before` and `theirs`, and what is overruled. A Task's creation never is."""
    writes, landed = _writes(ours), [*before, *theirs]
    line = _Rebase(task_id, landed or writes.pop(0), theirs, clone)
    was_taken = before and (then := fold(task_id, before)).held_by == clone != line.task.held_by
    if was_taken and then.state in UNFINISHED:  # a command that ran for it is work, though it has ended by now
        bar = _with_commands(bar, f"Task {task_id} is {where(line.task)}")
    # Hours of work must not be lost to a pause that nobody had heard of, nor may they end it. It comes after them.
    if pause := _unheard_pause(line.task, theirs, ours, clone):
        was = next(move for move in reversed(line.task.moves) if move.waits_for != "resume")
        back = Moved(was.state, UNHEARD, was.waits_for)
        line.add([replace(pause, at=ours[0].at - 2 * _MOMENT, event=back)], is_ours=False)
    losses = [loss for write in writes if (loss := line.take(write, bar))]
    if pause and line.task.state in UNFINISHED and line.task.waits_for != "resume":
        line.add([replace(pause, at=ours[-1].at + _MOMENT)], is_ours=False)
    return line.records[len(landed) :], losses


def _with_commands(bar: Bar, why: str) -> Bar:
    return lambda event: why if isinstance(event, events.Executed | events.Replayed) else bar(event)


def _unheard_pause(task: Task, theirs: Records, ours: Records, clone: str) -> Record[AnyEvent] | None:
    """A Release takes no step before that has landed, so there a pause simply comes first."""
    if task.waits_for != "resume" or task.is_rollout or (task.holder and task.holder.node and task.held_by != clone):
        return None
    works = (not task.holder or task.held_by == clone) and _is_work(task, ours)
    pauses = [each for each in theirs if _is_pause(each.event)]
    return pauses[-1] if pauses and (works or any(_goes_on(each.event) for each in ours)) else None
