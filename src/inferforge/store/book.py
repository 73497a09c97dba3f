"""A log in the Journal that belongs to no Task, such as a service's revisions."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from inferforge.records import log
from inferforge.records.log import Record
from inferforge.store.scrub import clean
from inferforge.store.store import Store
from inferforge.tasks.life import Actor

E = TypeVar("E")


class Book(Generic[E]):
    def __init__(self, store: Store, name: str, kinds: Any, *, is_advice: bool = False) -> None:
        """`name` is its folder in the Journal, and `kinds` the union of its events.

        If it `is_advice`, no rule rests on it, so readers pass over a damaged line. `iforge doctor` names that.
        """
        self._store, self._name, self._kinds, self._is_advice = store, Path(name), kinds, is_advice

    def records(self, *, whole: bool = False) -> list[Record[E]]:
        folder = self._store.journal.folder / self._name
        try:
            return self._store.read(folder, self._kinds) if folder.exists() else []
        except log.Damaged:
            if whole or not self._is_advice:
                raise
        decoder, logs = log.decoder_of(self._kinds), sorted(folder.glob("*.jsonl"))
        found = (log.readable(log.whole_lines(path.read_bytes()), decoder, path).values() for path in logs)
        return sorted(chain(*found), key=lambda record: record.clock)

    def events(self, *, whole: bool = False) -> list[E]:
        return [record.event for record in self.records(whole=whole)]

    def update(self, actor: Actor, decide: Callable[[list[Record[E]]], Iterable[E]]) -> None:
        """Add, durably and without their secrets, the events that `decide` chooses for the records so far."""
        with self._store.writing(str(self._name)):
            records = self.records(whole=True)
            numbered = enumerate(decide(records), records[-1].clock + 1 if records else 1)
            added = [Record(log.FORMAT, clock, datetime.now(UTC), str(actor), clean(each)) for clock, each in numbered]
            if added:
                path = self._store.journal.folder / self._name / f"{self._store.clone}.jsonl"
                with self._store.sharing.writing():
                    log.append(path, list(map(msgspec.json.encode, added)))

    def append(self, actor: Actor, *events: E) -> None:
        self.update(actor, lambda _: events)
