"""Rewriting one folder's unsent lines, so that they follow those that have landed. No landed line ever changes."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import msgspec

from inferforge.records import log
from inferforge.records.files import write_whole
from inferforge.records.log import clock
from inferforge.store.store import Store, task_in
from inferforge.tasks import rivals
from inferforge.tasks.events import AnyEvent
from inferforge.tasks.life import Actor
from inferforge.team import overruled
from inferforge.team.overruled import Overruled

Lines = Sequence[bytes]
Bar = Callable[[Any], str | None]  # why an event must go, for a reason that lies outside its folder
Lost = tuple[str, Overruled]  # with its actor
FIRST_BASELINE = "took a first baseline"


def _text(lines: Lines) -> tuple[str, ...]:
    return tuple(line.decode(errors="replace") for line in lines)


def rewrite(
    store: Store, place: str, landed: Mapping[str, Lines], theirs: Lines, ours: Lines, bar: Bar = lambda _: None
) -> list[Overruled]:
    """`landed` is each file as the team has it, with `theirs`, which we had not seen. The caller is the only writer."""
    fresh, own, folder = set(theirs), f"{store.clone}.jsonl", store.journal.folder / place
    before = sorted((line for lines in landed.values() for line in lines if line not in fresh), key=clock)
    rebase = _of_task if task_in(place) else _of_book
    kept, lost = rebase(store, place, before, sorted(theirs, key=clock), sorted(ours, key=clock), bar)
    for actor, each in lost:
        overruled.add(store, actor, each)
    if task_id := task_in(place):
        store.mark(task_id)
    store.sharing.wrote()
    files = {**landed, own: [*landed.get(own, ()), *kept]}
    for name in sorted(files, key=lambda name: name == own):  # theirs first: after a crash the fence must hold
        if files[name]:
            write_whole(folder / name, b"".join(line + b"\n" for line in files[name]))
    for path in folder.glob("*.jsonl"):
        if not files.get(path.name):
            path.unlink()
    return [each for _, each in lost]


def _of_task(store: Store, place: str, before: Lines, theirs: Lines, ours: Lines, bar: Bar) -> tuple[Lines, list[Lost]]:
    folder, decoder = store.journal.folder / place, log.decoder_of(AnyEvent)
    old, new, own = ([log.decode(line, decoder, str(folder)) for line in lines] for lines in (before, theirs, ours))
    kept, losses = rivals.rebase(folder.name, old, new, own, store.clone, bar)
    lost = []
    # A person's decisions are told one by one, and a stretch of work as one.
    for _, group in groupby(losses, lambda loss: id(loss) if loss.records[0].actor.startswith("person") else loss[1:]):
        found = list(group)
        records = [record for loss in found for record in loss.records]
        deeds = [rivals.deed(record.event) for record in records]
        what = next((each for each in deeds if each != rivals.WORKED), deeds[0]) if not found[1:] else rivals.WORKED
        lines = _text(list(map(msgspec.json.encode, records)))
        lost.append((records[0].actor, Overruled(place, what, found[0].why, lines, found[0].is_same, store.clone)))
    return list(map(msgspec.json.encode, kept)), lost


def _matter(place: str, event: Mapping[str, Any]) -> tuple[Hashable, str] | None:
    """What may be settled only once in a book, and the deed that settles it. Anything else simply adds up."""
    match place.partition("/")[0], event["type"]:
        case "plans", _:
            return place, f"approved the drafts of Plan {place.partition('/')[2]}"
        case "proposals", "begun" | "settled":
            return event["id"], f"{'approved' if event.get('approved', True) else 'denied'} proposal {event['id']}"
        case "skills", _:
            return place, f"adopted the Skills of Task {event['task']}" if "task" in event else FIRST_BASELINE
        case "services", _:
            return event["number"], f"recorded revision {event['number']} of {place.partition('/')[2]}"
        case "retractions", _:
            return event["id"], f"retracted evidence of {event.get('of') or event.get('tool')}"
        case "hotfixes", _:
            return event["key"], "made that Hotfix"
    return None


def _read(lines: Lines, folder: str) -> Iterator[log.Record[dict[str, Any]]]:
    return (log.decode(line, log.decoder_of(dict[str, Any]), folder) for line in lines)


def _is_same(place: str, ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    """Whether the two leave a matter as one of them alone would."""
    if place == "proposals":  # each approval makes Tasks of its own
        return "batch" not in ours and ours.get("approved", True) == theirs.get("approved", True)
    if place.startswith("skills/"):
        return (ours["version"], ours.get("task")) == (theirs["version"], theirs.get("task"))
    return ours == theirs


def _of_book(store: Store, place: str, before: Lines, theirs: Lines, ours: Lines, bar: Bar) -> tuple[Lines, list[Lost]]:
    folder, kept, lost = str(store.journal.folder / place), list[bytes](), list[Lost]()
    settled = [(*matter, record) for record in _read(theirs, folder) if (matter := _matter(place, record.event))]
    last = max(map(clock, [*before[-1:], *theirs]), default=0)
    for line, record in zip(ours, _read(ours, folder), strict=True):
        key, what = _matter(place, record.event) or (None, "")
        why, is_same = bar(record.event), False
        if first := next((each for each in settled if each[0] == key), None):
            _, deed, rival = first
            actor = Actor.of(rival.actor)
            why = f"{actor.name if actor.role == 'person' and actor.name else 'another clone'} was first, and {deed}"
            if is_same := _is_same(place, record.event, rival.event):
                settled.remove(first)  # what we did next follows it, and is no rival of it
            is_same |= what == FIRST_BASELINE  # it is nobody's decision
        if why:
            lost.append((record.actor, Overruled(place, what, why, _text([line]), is_same, store.clone)))
        else:
            kept.append(msgspec.json.encode(msgspec.structs.replace(record, clock=last + len(kept) + 1)))
    return kept, lost
