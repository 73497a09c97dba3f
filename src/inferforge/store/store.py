"""Appending to Tasks and loading them.

A writer holds the Task's lock, and goes: marker, log, index, no marker. Killed at any point, it leaves
either nothing or a marker, and whoever next reads the index refreshes the marked Tasks first. The locks
are always taken in one order: the sync's; the Journal's, the graph's or the flags'; a Task's; a book's; the index's.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from inferforge.errors import BadInput, ForgeError, suggest
from inferforge.progress import Progress
from inferforge.records import log
from inferforge.records.blobs import fingerprint
from inferforge.records.files import locked, make_folder, sync_folder, write_whole
from inferforge.records.log import Record
from inferforge.records.user import user_at_host
from inferforge.store.index import Index
from inferforge.store.indexer import Indexer
from inferforge.store.replays import REPLAY, WithReplays
from inferforge.store.scrub import clean, scrub
from inferforge.store.sharing import Sharing
from inferforge.store.trips import Trip, Trips
from inferforge.tasks.contract import Contract
from inferforge.tasks.events import AnyEvent, Created, Taken
from inferforge.tasks.holding import check_holder, elsewhere, is_work
from inferforge.tasks.life import HARNESS, Actor, allow
from inferforge.tasks.state import Task, fold

T = TypeVar("T")
MANY = 500  # records, which take long enough to index that it is said
_LETTERS = "abcdefghjkmnpqrstuvwxyz"


def new_id() -> str:
    """Eight characters. The first is a letter, so that YAML never reads an id as a number."""
    first, *rest = os.urandom(8)
    return _LETTERS[first % len(_LETTERS)] + "".join((_LETTERS + "23456789")[byte % 31] for byte in rest)


class Store:
    def __init__(self, journal: Path, scratch: Path) -> None:
        self.sharing = Sharing(scratch / "team")
        self.journal = WithReplays(journal, scratch / "locks" / "journal", self.sharing)
        self.scratch, self.trips = scratch, Trips(scratch / "trips")
        self._indexer = Indexer(self.journal, scratch, self.records, self._locked, self.indexing)
        self.search_index = scratch / "search.sqlite"
        self.progress = Progress()

    def indexing(self, count: int, purpose: str) -> None:
        if count > MANY:
            self.progress.step(f"Indexing {count:,} records {purpose}. This is done once")

    def resolve(self, prefix: str) -> str:
        """The one id that starts with `prefix`."""
        name, is_name = prefix.lower(), re.fullmatch(r"[a-zA-Z0-9]{1,64}", prefix)
        if is_name and self.journal.logs(name).is_dir():  # a whole id needs no listing
            return name
        found = self.journal.ids(name) if is_name else []
        if len(found) > 1:
            raise BadInput(f'{len(found)} Tasks start with "{prefix}".', suggest("", found))
        if not found:
            raise BadInput(f'there is no Task "{prefix}".', "List them: iforge task list")
        return found[0]

    def records(self, task_id: str) -> list[Record[AnyEvent]]:
        return self.read(self.journal.logs(task_id), AnyEvent)

    def read(self, folder: Path, kinds: Any) -> list[Record[Any]]:
        """A sync writes a folder's logs one by one, and a reader takes them one by one: neither gap is damage."""
        with suppress(log.Gap):
            return log.read(folder, log.decoder_of(kinds))
        return log.read(folder, log.decoder_of(kinds), whole=not self.sharing.arriving.exists())

    def load(self, prefix: str) -> Task:
        task_id = self.resolve(prefix)
        try:
            return fold(task_id, self.records(task_id))
        except log.Damaged:
            with suppress(OSError):
                self.mark(task_id)  # so that lists show it as it is, and what reads every Task passes over it
            raise

    def create(
        self, task_id: str, contract: Contract, actor: Actor, after: Task | None = None, events: Iterable[AnyEvent] = ()
    ) -> Task:
        """Record a new Task together with its first `events`. `after` is the one that it follows."""
        if contract.replays and not task_id.startswith(REPLAY):
            raise ForgeError("no Task follows a replay.", f"Go on from Task {contract.replays}.", rule="S4")
        event = Created(
            contract, fingerprint(contract), after.id if after else None, after.confirmations if after else 0
        )
        record: Record[AnyEvent] = Record(log.FORMAT, 1, datetime.now(UTC), str(actor), event)
        task = fold(task_id, [record])
        with self._locked(task_id):
            return self._write(task, [msgspec.json.encode(record), *_taken(task, actor, events, record.at)], self.clone)

    def append(self, task_id: str, actor: Actor, *events: AnyEvent) -> Task:
        return self.update(task_id, actor, lambda _: events)

    def update(self, task_id: str, actor: Actor, decide: Callable[[Task], Iterable[AnyEvent]]) -> Task:
        """Add the events that `decide` chooses for the present state, if the rules allow every one of them.

        When this returns, they are on disk.
        """
        with self._locked(task_id):
            self.trips.check_here(task_id)
            task = fold(task_id, self.records(task_id))
            now, lines, is_shared = datetime.now(UTC), list[bytes](), self.sharing.team
            for event in decide(task):
                if is_shared:
                    check_holder(task, event, actor, self.clone)
                    if not task.holder and is_work(task, event, actor):
                        lines += _taken(task, HARNESS, [self.taking(task)], now - timedelta(microseconds=1))
                lines += _taken(task, actor, [event], now)
            return self._write(task, lines, self.clone) if lines else task

    def taking(self, task: Task) -> Taken:
        """What makes this clone the one that drives it."""
        return Taken(self.clone, user_at_host(), task.held_by)

    def is_elsewhere(self, task: Task) -> bool:
        """Whether its work is another clone's to do."""
        return bool(task.holder and self.sharing.team and task.holder.clone != self.clone)

    def check_ours(self, task: Task) -> None:
        if self.is_elsewhere(task):
            raise elsewhere(task)

    def hand_over(self, trip: Trip, clock: int | None = None) -> Trip:
        """Write the note after which this clone adds nothing to the Task; with `clock`, only if that is its last."""
        with self._locked(trip.task):
            if clock not in (None, self.load(trip.task).clock):
                raise ForgeError(f"Task {trip.task} changed as it was leaving, so it stays here.", "Run it again.")
            return self.trips.write(trip)

    def received(self, trip: Trip) -> int:
        """How many bytes of the log that is written over there are here."""
        path = self.journal.logs(trip.task) / f"{trip.id}.jsonl"
        return path.read_bytes().rfind(b"\n") + 1 if path.exists() else 0

    def receive(self, trip: Trip, data: bytes, vet: Callable[[AnyEvent], None]) -> Task:
        """Add the next lines of that log, if they go on from our last record and the rules allow every one."""
        with self._locked(trip.task):
            task, lines = self.load(trip.task), log.whole_lines(data)
            if not (now := self.trips.away(trip.task)) or now.id != trip.id:
                raise ForgeError(f"Task {task.id} was taken back from {trip.node.name}.")
            self.check_ours(task)
            try:
                for record in map(log.decoder_of(AnyEvent).decode, lines):
                    actor, is_next = Actor.of(record.actor), (record.v, record.clock) == (log.FORMAT, task.clock + 1)
                    if not is_next or str(actor) != record.actor or not record.at.tzinfo:
                        raise ForgeError(f"record {record.clock} does not follow record {task.clock}.")
                    allow(task, record.event, actor)
                    vet(record.event)
                    fold(task.id, [record], task)
            except (ForgeError, *log.UNREADABLE) as error:
                cause = error.message if isinstance(error, ForgeError) else f"{error}."
                hint = f"To go on from its last sync: iforge sync {task.id} --take-back"
                raise ForgeError(f"the records from {trip.node.name} are refused: {cause}", hint, rule="G3") from None
            return self._write(task, lines, trip.id) if lines else task

    def keep(self, content: object) -> str:
        """Store a file's bytes, or any value as JSON, without its secrets. Returns the blob's name."""
        if not isinstance(content, bytes):
            return self.journal.blobs.put(msgspec.json.encode(scrub(msgspec.to_builtins(content, enc_hook=str))))
        with suppress(UnicodeDecodeError):
            content = scrub(content.decode()).encode()
        return self.journal.blobs.put(content)

    def query(self, ask: Callable[[Index], T]) -> T:
        """Read from an index that agrees with the logs."""
        return self._indexer.query(ask)

    def drop_indexes(self) -> None:
        for path in (self._indexer.path, self.search_index):
            path.unlink(missing_ok=True)

    def lock(self, name: str) -> Path:
        return self.scratch / "locks" / name

    def _locked(self, task_id: str) -> AbstractContextManager[int]:
        return locked(self.lock(task_id[:2]) / task_id)

    def writing(self, place: str) -> AbstractContextManager[int]:
        """Be the only writer of the logs in this folder of the Journal."""
        return self._locked(task_id) if (task_id := task_in(place)) else locked(self.lock("books") / place)

    def mark(self, task_id: str) -> None:
        """Its logs are about to change."""
        self._indexer.mark(task_id)

    def _write(self, task: Task, lines: Sequence[bytes], clone: str) -> Task:
        self.mark(task.id)
        path = self.journal.logs(task.id) / f"{clone}.jsonl"
        with self.sharing.writing():
            if not path.parent.exists():  # a Task's folder appears whole or not at all
                draft = self.scratch / "new" / task.id
                log.append(draft / path.name, lines)
                make_folder(path.parent.parent)
                draft.rename(path.parent)
                sync_folder(path.parent.parent)
            else:
                log.append(path, lines)
        self._indexer.wrote(task)
        return task

    @property
    def clone(self) -> str:
        """Each clone writes logs of its own, so that merges never conflict."""
        path = self.scratch / "clone"
        if not path.exists():
            with locked(self.lock("clone")):
                if not path.exists():
                    write_whole(path, new_id().encode())
        if not (name := path.read_bytes().strip()).isalnum():
            raise log.Damaged(f"{path}: damaged note.", "Delete it, and this clone takes a new name.")
        return name.decode()

    @property
    def former_clone(self) -> str | None:
        """The name that it has left to the workspace of which it is a copy."""
        path = self.scratch / "former-clone"
        return path.read_text() if path.exists() else None

    def rename_clone(self) -> None:
        write_whole(self.scratch / "former-clone", self.clone.encode())
        write_whole(self.scratch / "clone", new_id().encode())


def task_in(place: str) -> str | None:
    """The Task whose logs lie in this folder of the Journal."""
    return place.rpartition("/")[2] if place.startswith(("tasks/", "replays/")) else None


def _taken(task: Task, actor: Actor, events: Iterable[AnyEvent], at: datetime) -> list[bytes]:
    """Apply each event that the rules allow to `task`, and return their lines. Raises at one that they do not.

    The records of one write have one time, by which a sync keeps them together.
    """
    lines = []
    for event in events:
        allow(task, event, actor)
        record = Record(log.FORMAT, task.clock + 1, at, str(actor), clean(event))
        fold(task.id, [record], task)
        lines.append(msgspec.json.encode(record))
    return lines
