"""Appending to Tasks and loading them.

A writer holds the Task's lock, and goes: marker, log, index, no marker. Killed at any point, it leaves
either nothing or a marker, and whoever next reads the index refreshes the marked Tasks first. The locks
are always taken in one order: the sync's; the Journal's, the graph's or the flags'; a Task's; a book's; the index's.
"""

import os
import re
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from inferforge.errors import BadInput, ForgeError, suggest
from inferforge.git import GitError
from inferforge.graph.edges import edges_of
from inferforge.progress import Progress
from inferforge.records import log
from inferforge.records.blobs import fingerprint
from inferforge.records.files import locked, make_folder, sync_folder, write_whole
from inferforge.records.log import Record
from inferforge.records.user import user_at_host
from inferforge.store.index import Entry, Index, Row, transaction
from inferforge.store.replays import REPLAY, WithReplays
from inferforge.store.sharing import Sharing
from inferforge.store.trips import Trip, Trips
from inferforge.tasks.contract import Contract
from inferforge.tasks.events import AnyEvent, Created, Taken
from inferforge.tasks.holding import check_holder, elsewhere, is_work
from inferforge.tasks.life import ANYONE, HARNESS, Actor, allow
from inferforge.tasks.state import Task, fold

T = TypeVar("T")
MANY = 500  # records, which take long enough to index that it is said
_NO_ROOM = tuple(f"SQLITE_{name}" for name in ("FULL", "IOERR", "READONLY", "CANTOPEN", "BUSY"))
_LETTERS = "abcdefghjkmnpqrstuvwxyz"
_FROZEN = ("contract", "point", "changes", "baseline", "candidate")


def new_id() -> str:
    """Eight characters. The first is a letter, so that YAML never reads an id as a number."""
    first, *rest = os.urandom(8)
    return _LETTERS[first % len(_LETTERS)] + "".join((_LETTERS + "23456789")[byte % 31] for byte in rest)


class Store:
    def __init__(self, journal: Path, scratch: Path) -> None:
        self.sharing = Sharing(scratch / "team")
        self.journal = WithReplays(journal, scratch / "locks" / "journal", self.sharing)
        self.scratch, self.trips = scratch, Trips(scratch / "trips")
        self._index, self._markers = scratch / "index.sqlite", scratch / "dirty"
        self.search_index = scratch / "search.sqlite"
        self.progress = Progress()

    def indexing(self, count: int, purpose: str) -> None:
        if count > MANY:
            self.progress.step(f"Indexing {count:,} records {purpose}. This is done once")

    def resolve(self, prefix: str) -> str:
        """The one id that starts with `prefix`."""
        found = self.journal.ids(prefix.lower()) if re.fullmatch(r"[a-zA-Z0-9]+", prefix) else []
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
                    role = next((each for each in ANYONE if each == record.actor.partition(":")[0]), None)
                    if not role or (record.v, record.clock) != (log.FORMAT, task.clock + 1) or not record.at.tzinfo:
                        raise ForgeError(f"record {record.clock} does not follow record {task.clock}.")
                    allow(task, record.event, Actor(role))
                    vet(record.event)
                    fold(task.id, [record], task)
            except (ForgeError, msgspec.DecodeError, UnicodeDecodeError) as error:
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
        return from_index(self._index, lambda path: self._query(ask) if path else self._query_afresh(ask))

    def _query_afresh(self, ask: Callable[[Index], T]) -> T:
        with transaction(Path(":memory:"), write=True) as index:
            index.reset()
            index.refresh(self.journal.ids(), self._project)
            return ask(index)

    def drop_indexes(self) -> None:
        for path in (self._index, self.search_index):
            path.unlink(missing_ok=True)

    def _query(self, ask: Callable[[Index], T]) -> T:
        make_folder(self._markers)
        head = self.journal.head()
        with transaction(self._index, write=False) as index:
            if index.head == head and not any(self._markers.iterdir()):
                return ask(index)
        for marker in list(self._markers.iterdir()):
            with self._locked(marker.name):
                self._reindex(marker.name, self._project)
        with transaction(self._index, write=True) as index:
            self.indexing(len(stale := list(self._stale(index, head))), "of Tasks")
            index.refresh(stale, self._project)
            index.set_head(head)
            return ask(index)

    def _stale(self, index: Index, head: str) -> Iterable[str]:
        if index.head == head:
            return ()
        with suppress(GitError):
            if index.head and head:
                return self.journal.changed(index.head, head)
        index.reset()
        return self.journal.ids()

    def lock(self, name: str) -> Path:
        return self.scratch / "locks" / name

    def _locked(self, task_id: str) -> AbstractContextManager[int]:
        return locked(self.lock(task_id[:2]) / task_id)

    def writing(self, place: str) -> AbstractContextManager[int]:
        """Be the only writer of the logs in this folder of the Journal."""
        return self._locked(task_id) if (task_id := task_in(place)) else locked(self.lock("books") / place)

    def mark(self, task_id: str) -> None:
        """Its logs are about to change."""
        make_folder(self._markers)
        (self._markers / task_id).touch()
        sync_folder(self._markers)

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
        with suppress(sqlite3.Error):  # the events are safe, and the marker stays for the next reader
            self._reindex(task.id, lambda _: _entry(task))
        return task

    def _reindex(self, task_id: str, project: Callable[[str], Entry | None]) -> None:
        with transaction(self._index, write=True) as index:
            if index.head is not None and not task_id.startswith(REPLAY):  # with no head, the next reader builds it all
                index.refresh([task_id], project)
        (self._markers / task_id).unlink(missing_ok=True)

    def _project(self, task_id: str) -> Entry | None:
        try:
            return _entry(fold(task_id, self.records(task_id))) if self.journal.logs(task_id).is_dir() else None
        except log.Newer:
            raise
        except ForgeError as error:
            return Row(task_id, "", "", "damaged", str(error), None, None, "", ""), [], []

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


def from_index(path: Path, read: Callable[[Path | None], T]) -> T:
    """A damaged index is made again. Where none can be written, `read` gets no path, and makes one in memory."""
    try:
        try:
            return read(path)
        except (sqlite3.DatabaseError, *log.UNREADABLE) as error:
            if getattr(error, "sqlite_errorname", "").startswith(_NO_ROOM):
                raise
            path.unlink(missing_ok=True)
            return read(path)
    except (OSError, sqlite3.OperationalError):
        try:
            return read(None)
        except sqlite3.Error as error:
            raise ForgeError(f"{path}: {error}.", "Check that Python's SQLite has FTS5.") from None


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


def _entry(task: Task) -> Entry:
    return row_of(task), list(edges_of(task)), task.moves


def row_of(task: Task) -> Row:
    contract, times = (
        task.contract,
        (at.isoformat(timespec="microseconds") for at in (task.created, task.updated)),
    )
    row = Row(
        task.id, contract.title, contract.type, task.state, task.reason, contract.key, contract.workstream, *times
    )
    return row._replace(flagged=" ".join(dict.fromkeys(flag.retraction for flag in task.flags)), author=task.author)


def scrub(data: Any) -> Any:
    """Plain data with every secret removed. Points and Contracts that hold one were refused, and stay as they are."""
    from inferforge.guard.secrets import redact, secret_values

    known = secret_values(os.environ)

    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            return {k: v if k in _FROZEN and isinstance(v, dict) else walk(v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [walk(item) for item in value]
        return redact(value, known) if isinstance(value, str) else value

    return walk(data)


def clean(event: T) -> T:
    return msgspec.convert(scrub(msgspec.to_builtins(event)), type(event))
