"""What follows for other Tasks when records meet: the rules that no one log can hold."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from operator import eq
from typing import Any

import msgspec

from inferforge.errors import ForgeError
from inferforge.graph.edges import route
from inferforge.records import log
from inferforge.records.files import locked
from inferforge.store.store import Store, task_in
from inferforge.tasks.events import AnyEvent, Closed, Created, Embarked, Linked, Moved, Started
from inferforge.tasks.life import Actor
from inferforge.team import folder, overruled
from inferforge.team.arrivals import Arrived, Change, read_logs
from inferforge.team.overruled import Overruled
from inferforge.team.rewriting import rewrite
from inferforge.workspace.root import Workspace

_TELLING = tuple(b'"type":"%s"' % kind for kind in (b"created", b"linked", b"started", b"embarked"))


def _events(place: str, lines: list[bytes]) -> list[AnyEvent]:
    """Those that bear on other Tasks."""
    telling = (line for line in lines if task_in(place) and any(kind in line for kind in _TELLING))
    with suppress(ForgeError):  # that Task is shown as damaged, and holds up no other
        return [log.decode(line, log.decoder_of(AnyEvent)).event for line in telling]
    return []


class Fallout:
    def __init__(self, workspace: Workspace, theirs: str, unsent: Mapping[str, list[Change]]) -> None:
        self._workspace, self._store, self._theirs = workspace, workspace.store, theirs
        self._ours = {
            place: _events(place, [line for each in changed for line in each.added])
            for place, changed in unsent.items()
        }

    def settle(self, arrived: Arrived) -> list[Overruled]:
        """Returns all that is overruled."""
        lost = list(arrived.lost)
        with locked(self._store.lock("graph")):
            lost += self._clashes(arrived)
            for each in lost:  # it grows
                lost += self._after(each) if not each.is_same else []
        return lost

    def _clashes(self, arrived: Arrived) -> Iterator[Overruled]:
        theirs = [(place, event) for place, lines in arrived.lines.items() for event in _events(place, lines)]
        followed = {event.supersedes: task_in(place) for place, event in theirs if isinstance(event, Created)}
        changed = {event.course.service for _, event in theirs if isinstance(event, Embarked)}
        has_edges = any(isinstance(event, Linked | Created) for _, event in theirs)
        for place, event in ((place, event) for place, events in self._ours.items() for event in events):
            why = ""
            match event:
                case Created(supersedes=str(old)) if followed.get(old, task_in(place)) != task_in(place):
                    yield from self._abandon(task_in(place) or "", f"Task {followed[old]} already followed {old}")
                case Embarked() if event.course.service in changed:
                    why = f"another Task had begun to change {event.course.service}"
                case Linked(edge) if edge.kind == "handoff" and has_edges and self._is_cycle(edge.source, edge.target):
                    why = "with an edge that was drawn first, it would close a cycle"
            if why:
                yield from self._overrule(place, why, partial(eq, event))

    def _is_cycle(self, source: str, target: str) -> bool:
        return bool(self._store.query(lambda index: route(target, source, index.importers)))

    def _after(self, lost: Overruled) -> Iterator[Overruled]:
        events: list[dict[str, Any]] = [msgspec.json.decode(line)["event"] for line in lost.lines]
        for task_id in (each for event in events for each in self._made_by(event)):
            yield from self._abandon(task_id, lost.why)
        if not (source := task_in(lost.place)):
            return
        if not (task := self._store.load(source)).started and any(event["type"] == "started" for event in events):
            folder.set_aside(self._workspace, task.id)
        ends = {event["to"] for event in events if event["type"] == "moved"}
        if "delivered" in ends and (place := f"plans/{source}") in self._ours:
            yield from self._overrule(place, lost.why, bool)
        if ends & {"verified", "delivered", "rejected", "handed_off"}:
            why = f"it began on a result of Task {source} that was overruled"
            after = self._store.query(lambda index: [*index.importers(source), *index.followers(source)])
            for place in (place for place in self._ours if task_in(place) in after):
                yield from self._overrule(place, why, lambda event: isinstance(event, Started))

    def _made_by(self, event: dict[str, Any]) -> list[str]:
        """A successor, or the Tasks of a batch."""
        if isinstance(batch := event.get("batch", {}), str):
            batch = msgspec.json.decode(self._store.journal.blobs.get(batch))
        return [*filter(None, [event.get("successor")]), *(each["id"] for each in batch.get("tasks", ()))]

    def _abandon(self, task_id: str, why: str) -> Iterator[Overruled]:
        """It stays, as other records may name it."""
        store, move = self._store, Moved("abandoned", f"overruled: {why}")
        place = str(store.journal.logs(task_id).relative_to(store.journal.folder))
        with suppress(ForgeError):  # it was never made, or has ended
            author = store.records(store.resolve(task_id))[0].actor
            store.update(task_id, Actor.of(author), lambda now: [*[Closed(move.reason)] * bool(now.block), move])
            overruled.add(store, author, lost := Overruled(place, "made it", why, clone=store.clone))
            yield lost

    def _overrule(self, place: str, why: str, is_meant: Callable[[Any], bool]) -> list[Overruled]:
        store = self._store
        with store.writing(place):
            landed = _landed(store, self._theirs, place, list(here := read_logs(store.journal.folder / place)))
            ours = [line for name, lines in here.items() for line in lines[len(landed[name]) :]]
            return (
                rewrite(store, place, landed, [], ours, lambda event: why if is_meant(event) else None) if ours else []
            )


def _landed(store: Store, commit: str, place: str, names: list[str]) -> dict[str, list[bytes]]:
    contents = store.journal.contents([f"{commit}:{place}/{name}" for name in names])
    return {name: log.whole_lines(data or b"") for name, data in zip(names, contents, strict=True)}
