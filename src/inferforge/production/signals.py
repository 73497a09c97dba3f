"""Signals from production, and which Online Diagnosis each belongs to (R5)."""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Literal

from msgspec.structs import replace

from inferforge.lines import flat, printable
from inferforge.store.book import Book
from inferforge.store.scrub import scrub
from inferforge.store.store import Store, new_id
from inferforge.tasks.events import Event

MAX_TEXT = 1000
MAX_OPEN = 3  # Diagnoses that signals keep unfinished at once, for one service
Outcome = Literal["started", "joined", "repeated", "resolved"]


class Signal(Event, frozen=True):
    """It is stored: add fields with defaults, and change none."""

    service: str
    origin: str  # the external system
    name: str  # signals of one name share a Diagnosis
    key: str  # an alert's labels, or a person's words, as a hash
    text: str
    since: datetime | None = None  # with `key`, it tells one firing from the next
    resolved: bool = False
    task: str | None = None

    @property
    def line(self) -> str:
        """Its text is anybody's, so it stays between quotes."""
        since = f", since {self.since:%Y-%m-%d %H:%M:%S} UTC" if self.since else ""
        return f"{'Resolved' if self.resolved else 'Signal'} from {self.origin}{since}: {quoted(self.text)}"


def book(store: Store, service: str) -> Book[Signal]:
    return Book(store, f"signals/{service}", Signal)


def tidy(text: str, limit: int = MAX_TEXT) -> str:
    """One printable line without secrets. They go before the cut, which could leave half of one."""
    room = limit + 4000
    return flat(scrub(printable(text[:room], room)), limit)


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def route(
    known: Iterable[Signal], unfinished: Mapping[str, bool], arriving: Iterable[Signal]
) -> list[tuple[Signal, Outcome]]:
    """Give each signal its Diagnosis, with a new id if it starts one. `unfinished` tells of each that exists.

    A firing that was seen before never starts another, even if its Diagnosis has ended or it comes after its end.
    """
    is_open = dict(unfinished)
    last: dict[tuple[str, datetime | None], Signal] = {}
    by_name: dict[str, str] = {}

    def note(signal: Signal) -> None:
        last[signal.key, signal.since] = signal
        if signal.task and is_open[signal.task]:
            by_name[signal.name] = signal.task

    for signal in known:
        if not signal.task or signal.task in is_open:  # otherwise its writer died before it made the Task
            note(signal)
    routed: list[tuple[Signal, Outcome]] = []
    for signal in arriving:
        before, tasks = last.get((signal.key, signal.since)), [task for task, still in is_open.items() if still]
        outcome: Outcome
        if signal.resolved:
            outcome, task = "repeated" if before and before.resolved else "resolved", before.task if before else None
        elif before and (signal.since or (not before.resolved and before.task in tasks)):
            outcome, task = "repeated", before.task
        elif signal.name in by_name or len(tasks) >= MAX_OPEN:
            outcome, task = "joined", by_name.get(signal.name, tasks[-1])
        else:
            outcome, task = "started", new_id()
            is_open[task] = True
        routed.append((replace(signal, task=task), outcome))
        if outcome != "repeated":
            note(routed[-1][0])
    return routed
