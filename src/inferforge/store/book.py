"""A log in the Journal that belongs to no Task, such as a service's revisions."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from inferforge.records import log
from inferforge.records.log import Record
from inferforge.store.store import Store, clean
from inferforge.tasks.life import Actor

E = TypeVar("E")


class Book(Generic[E]):
    def __init__(self, store: Store, name: str, kinds: Any) -> None:
        """`name` is its folder in the Journal, and `kinds` the union of its events."""
        self._store, self._name, self._kinds = store, Path(name), kinds

    def records(self) -> list[Record[E]]:
        folder = self._store.journal.folder / self._name
        return log.read(folder, log.decoder_of(self._kinds)) if folder.exists() else []

    def events(self) -> list[E]:
        return [record.event for record in self.records()]

    def update(self, actor: Actor, decide: Callable[[list[Record[E]]], Iterable[E]]) -> None:
        """Add, durably and without their secrets, the events that `decide` chooses for the records so far."""
        with self._store.writing(str(self._name)):
            records = self.records()
            numbered = enumerate(decide(records), records[-1].clock + 1 if records else 1)
            added = [Record(log.FORMAT, clock, datetime.now(UTC), str(actor), clean(each)) for clock, each in numbered]
            if added:
                path = self._store.journal.folder / self._name / f"{self._store.clone}.jsonl"
                self._store.sharing.wrote()
                log.append(path, list(map(msgspec.json.encode, added)))
                self._store.sharing.wrote()

    def append(self, actor: Actor, *events: E) -> None:
        self.update(actor, lambda _: events)
