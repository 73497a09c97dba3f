"""What follows for other Tasks when records meet: the rules that no one log can hold."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from operator import eq
from typing import Any

import msgspec

from inferforge.errors import ForgeError
from inferforge.graph.constraints import Constrained
from inferforge.graph.edges import route
from inferforge.graph.release import check_releasable, evaluation_of
from inferforge.journal.retraction import Ground
from inferforge.records import log
from inferforge.records.files import locked
from inferforge.store.constraints import book, constraints
from inferforge.store.store import Store, task_in
from inferforge.tasks.events import (
    AnyEvent,
    Clarified,
    Closed,
    Created,
    Edge,
    Embarked,
    Flagged,
    Linked,
    Moved,
    Started,
    Told,
    Voided,
)
from inferforge.tasks.life import Actor
from inferforge.tasks.state import ENDINGS, UNFINISHED, Task
from inferforge.team import folder, overruled
from inferforge.team.arrivals import Arrived, Change, read_logs
from inferforge.team.overruled import Overruled
from inferforge.team.rewriting import rewrite
from inferforge.workspace.root import Workspace

_TELLING = tuple(b'"type":"%s"' % kind for kind in (b"created", b"linked", b"embarked", b"voided", b"flagged"))
_CLOSED = ("delivered", "superseded", *ENDINGS)  # and abandoned
Plain = dict[str, Any]  # an event of any log


def _events(lines: Mapping[str, Iterable[bytes]]) -> dict[str, list[AnyEvent]]:
    """Those that bear on other Tasks, by Task."""
    found: dict[str, list[AnyEvent]] = {}
    for place, added in lines.items():
        if task_id := task_in(place):
            telling = (line for line in added if any(kind in line for kind in _TELLING))
            with suppress(ForgeError):  # that Task is shown as damaged, and holds up no other
                found[task_id] = [log.decode(line, log.decoder_of(AnyEvent)).event for line in telling]
    return found


def _claims(events: list[AnyEvent]) -> Iterator[str]:
    """What a new Task is that only one clone's may be."""
    if events and isinstance(events[0], Created) and events[0].supersedes:
        yield f"followed {events[0].supersedes}"
        returns = (each.edge for each in events if isinstance(each, Linked) and each.edge.does == "returns")
        yield from (f"was Rework after {edge.source}" for edge in returns)


def _moves(*states: str) -> Callable[[AnyEvent], bool]:
    return lambda event: isinstance(event, Moved) and event.to in states


def _notice(constraint: Constrained, task: Task) -> list[Clarified]:
    is_bound = task.state in UNFINISHED and not task.contract.replays and constraint.binds(task.contract.workstream)
    return [Clarified(constraint.notice)] * (is_bound and not constraint.is_known_to(task))


class Fallout:
    def __init__(self, workspace: Workspace, theirs: str, unsent: Mapping[str, list[Change]]) -> None:
        self._workspace, self._store, self._theirs, self._unsent = workspace, workspace.store, theirs, unsent
        self._ours = _events({place: [e for each in logs for e in each.added] for place, logs in unsent.items()})

    def settle(self, arrived: Arrived) -> list[Overruled]:
        """Returns all that is overruled. It is safe to repeat."""
        store, theirs = self._store, _events(arrived.lines)
        with locked(store.lock("graph")):
            lost, done = [*arrived.lost, *self._renamed(), *self._clashes(theirs)], 0
            while True:
                while lost[done:]:
                    lost += [] if lost[done].is_same else list(self._after(lost[done]))
                    done += 1
                if not (more := self._break_a_cycle()):  # last, as an edge that we removed may be back
                    break
                lost += more
        self._flag(theirs, lost)
        self._constrain(theirs, arrived)
        return [*lost, *self._unreleasable()]

    def _flag(self, theirs: Iterable[str], lost: list[Overruled]) -> None:
        """One side may have built on what the other retracted (V5)."""
        if (ground := Ground(self._store)).retractions:
            flags = any(isinstance(each, Voided | Flagged) for events in self._ours.values() for each in events)
            ids = [*self._ours, *filter(None, (task_in(each.place) for each in lost))]
            with locked(self._store.lock("flags")):
                ground.spread([*ids, *(theirs if flags or "retractions" in self._unsent else ())])

    def _constrain(self, theirs: Mapping[str, list[AnyEvent]], arrived: Arrived) -> None:
        """Tell of a constraint each Task that the other side made meanwhile (R4)."""
        store, sides = self._store, ((self._ours, arrived.lines), (theirs, self._unsent))
        made = [
            task_id
            for side, other in sides
            if "constraints" in other
            for task_id, events in side.items()
            if events and isinstance(events[0], Created)
        ]
        in_force = constraints(store) if made else []
        for record in book(store).records() if in_force else ():
            if isinstance(new := record.event, Constrained) and new in in_force:
                for task_id in made:
                    with suppress(ForgeError):  # it is away, or damaged
                        store.update(task_id, Actor.of(record.actor), partial(_notice, new))

    def _unreleasable(self) -> Iterator[Overruled]:
        """A Release's first command waits until its beginning has landed, so that is asked again (R5)."""
        store = self._store
        for task_id, events in self._ours.items():
            for event in (each for each in events if isinstance(each, Embarked)):
                if (task := store.load(task_id)).contract.type == "release" and not task.executions:
                    try:
                        check_releasable(evaluation_of(task, store.load), store.load, constraints(store))
                    except ForgeError as error:
                        why = error.message.removesuffix(".")
                        yield from self._overrule(self._place(task_id), why, partial(eq, event))

    def _renamed(self) -> Iterator[Overruled]:
        """What a copied workspace has not yet sent goes under its new name, and with it the Tasks that it took."""
        former = f"/{self._store.former_clone}.jsonl"
        for place, changed in self._unsent.items():
            if any(each.path.endswith(former) for each in changed):
                yield from self._overrule(place, "", lambda _: False)

    def _clashes(self, theirs: Mapping[str, list[AnyEvent]]) -> Iterator[Overruled]:
        first = {claim: task_id for task_id, events in theirs.items() for claim in _claims(events)}
        changed = {e.course.service for events in theirs.values() for e in events if isinstance(e, Embarked)}
        for task_id, events in self._ours.items():
            if claim := next((each for each in _claims(events) if each in first), None):
                yield from self._abandon(task_id, f"Task {first[claim]} already {claim}")
            for event in events:
                if isinstance(event, Embarked) and event.course.service in changed:
                    why = f"another Task had begun to change {event.course.service}"
                    yield from self._overrule(self._place(task_id), why, partial(eq, event))

    def _break_a_cycle(self) -> list[Overruled]:
        """Nothing can import a Task before it is made, so each cycle has an edge that we drew later."""
        why = "with an edge that was drawn first, it would close a cycle"
        for task_id, events in self._ours.items():
            for event in events:
                is_in_one = isinstance(event, Linked) and self._is_in_a_cycle(event.edge)
                if is_in_one and (lost := self._overrule(self._place(task_id), why, partial(eq, event))):
                    return lost
        return []

    def _is_in_a_cycle(self, edge: Edge) -> bool:
        return edge.kind == "handoff" and self._store.query(
            lambda index: (
                edge.target in index.importers(edge.source) and bool(route(edge.target, edge.source, index.importers))
            )
        )

    def _after(self, lost: Overruled) -> Iterator[Overruled]:
        """All else that we recorded because of it."""
        events: list[Plain] = [msgspec.json.decode(line)["event"] for line in lost.lines]
        for made in (each for event in events for each in self._made_by(event)):
            yield from self._abandon(made, lost.why)
        if task_id := task_in(lost.place):
            yield from self._after_task(task_id, events, lost.why)
        elif lost.place.startswith("skills/") and "task" in events[0]:  # so that it can be accepted again
            yield from self._overrule(self._place(events[0]["task"]), lost.why, _moves("delivered"))
        elif lost.place.startswith("services/"):
            from inferforge.production import revisions

            revisions.write_points(self._workspace, lost.place.partition("/")[2])
        elif lost.place == "proposals":
            word = f"Your proposal {events[0]['id']} "
            for place in (self._place(each) for each in self._ours if self._was_told(each, word)):
                yield from self._overrule(place, lost.why, lambda e: isinstance(e, Told) and e.text.startswith(word))

    def _was_told(self, task_id: str, word: str) -> bool:
        return any(word.encode() in line for each in self._unsent[self._place(task_id)] for line in each.added)

    def _after_task(self, task_id: str, events: list[Plain], why: str) -> Iterator[Overruled]:
        store, task, kinds = self._store, self._store.load(task_id), {event["type"] for event in events}
        ends = {event["to"] for event in events if event["type"] == "moved"}
        if "started" in kinds and not task.started:
            folder.set_aside(self._workspace, task_id)
        elif kinds & {"launched", "worked"} and task.held_by == store.clone and task.state in UNFINISHED:
            with suppress(ForgeError):  # no record would say which model wrote what is there (G8)
                folder.restore(self._workspace, task, afresh=True)
        if kinds & {"judged", "executed"}:  # their numbers now name another clone's
            voided = {event["flag"]["retraction"] for event in events if event["type"] == "voided"}
            yield from self._overrule("retractions", why, lambda e: e["id"] in voided and e.get("of") == task_id)
        if "delivered" in ends:
            yield from self._overrule(f"plans/{task_id}", why, bool)
            yield from self._overrule("skills/adopted", why, lambda event: event.get("task") == task_id)
        if "verified" in ends and (service := task.contract.service):
            yield from self._overrule(f"services/{service}", why, lambda event: event.get("task") == task_id)
        if ends & {"abandoned", *_CLOSED}:  # so nothing we made may follow it, nor be a second try in its place
            claims = {f"followed {each}" for each in (task_id, task.supersedes)}
            for each, own in self._ours.items():
                if claims & {*_claims(own)} and each != task_id:
                    yield from self._abandon(each, why)
        after = store.query(lambda index: [*index.importers(task_id), *index.followers(task_id)])
        for each in (each for each in after if each in self._ours):
            needs = {"verified", *ENDINGS, *["delivered"] * (store.load(each).contract.type == "release")}
            if ends & needs:
                began = f"it began on a result of Task {task_id} that was overruled"
                yield from self._overrule(self._place(each), began, lambda event: isinstance(event, Started))

    def _made_by(self, event: Plain) -> list[str]:
        """A successor, or the Tasks of a batch."""
        if isinstance(batch := event.get("batch", {}), str):
            batch = msgspec.json.decode(self._store.journal.blobs.get(batch))
        return [*filter(None, [event.get("successor")]), *(each["id"] for each in batch.get("tasks", ()))]

    def _abandon(self, task_id: str, why: str) -> Iterator[Overruled]:
        """It stays, as other records may name it. What it took the place of, it gives back."""
        store, place, move = self._store, self._place(task_id), Moved("abandoned", f"overruled: {why}")
        if not store.journal.ids(task_id):  # its batch was broken off
            return
        undone, created = self._overrule(place, why, _moves(*_CLOSED)), store.records(task_id)[0]
        with suppress(ForgeError):  # it has ended
            store.update(task_id, Actor.of(created.actor), lambda now: [*[Closed(move.reason)] * bool(now.block), move])
            lost = Overruled(place, "made it", why, (msgspec.json.encode(created).decode(),), clone=store.clone)
            overruled.add(store, created.actor, lost)
            yield lost
        yield from undone

        def gives_way(event: AnyEvent) -> bool:
            if isinstance(event, Linked):
                return (event.edge.source, event.edge.kind) == (task_id, "handoff")
            return isinstance(event, Moved) and event.successor == task_id

        for each in filter(None, [store.load(task_id).supersedes, *store.query(lambda i: i.importers(task_id))]):
            yield from self._overrule(self._place(each), why, gives_way)

    def _place(self, task_id: str) -> str:
        return str(self._store.journal.logs(task_id).relative_to(self._store.journal.folder))

    def _overrule(self, place: str, why: str, is_meant: Callable[[Any], bool]) -> list[Overruled]:
        """Those of our unsent records there that are meant, and what rests on them."""
        store = self._store
        if place not in self._unsent:
            return []
        with store.writing(place):
            landed = _landed(store, self._theirs, place, list(here := read_logs(store.journal.folder / place)))
            if not (ours := [line for name, lines in here.items() for line in lines[len(landed[name]) :]]):
                return []
            return rewrite(store, place, landed, [], ours, lambda event: why if is_meant(event) else None)


def _landed(store: Store, commit: str, place: str, names: list[str]) -> dict[str, list[bytes]]:
    contents = store.journal.contents([f"{commit}:{place}/{name}" for name in names])
    return {name: log.whole_lines(data or b"") for name, data in zip(names, contents, strict=True)}
