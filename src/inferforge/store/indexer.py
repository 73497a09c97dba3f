"""Keeping the index in step with the logs: by a marker for each write, and by the Journal's commits for all else."""

import sqlite3
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TypeVar

from inferforge.errors import ForgeError
from inferforge.git import GitError
from inferforge.graph.edges import edges_of
from inferforge.records import log
from inferforge.records.files import make_folder, sync_folder
from inferforge.store.index import Entry, Index, Row, row_of, transaction
from inferforge.store.journal import Journal
from inferforge.store.replays import REPLAY
from inferforge.tasks.events import AnyEvent
from inferforge.tasks.state import Task, fold

T = TypeVar("T")
_NO_ROOM = tuple(f"SQLITE_{name}" for name in ("FULL", "IOERR", "READONLY", "CANTOPEN", "BUSY"))


class Indexer:
    def __init__(
        self,
        journal: Journal,
        scratch: Path,
        records: Callable[[str], list[log.Record[AnyEvent]]],
        locked: Callable[[str], AbstractContextManager[int]],
        announce: Callable[[int, str], None],
    ) -> None:
        self._journal, self._records, self._locked, self._announce = journal, records, locked, announce
        self.path, self._markers = scratch / "index.sqlite", scratch / "dirty"

    def mark(self, task_id: str) -> None:
        make_folder(self._markers)
        (self._markers / task_id).touch()
        sync_folder(self._markers)

    def wrote(self, task: Task) -> None:
        """The caller has marked it, and still holds its lock."""
        with suppress(sqlite3.Error):  # the events are safe, and the marker stays for the next reader
            self._reindex(task.id, lambda _: _entry(task))

    def query(self, ask: Callable[[Index], T]) -> T:
        return from_index(self.path, lambda path: self._query(ask) if path else self._query_afresh(ask))

    def _query(self, ask: Callable[[Index], T]) -> T:
        make_folder(self._markers)
        head = self._journal.head()
        with transaction(self.path, write=False) as index:
            if index.head == head and not any(self._markers.iterdir()):
                return ask(index)
        for marker in list(self._markers.iterdir()):
            with self._locked(marker.name):
                self._reindex(marker.name, self._project)
        with transaction(self.path, write=True) as index:
            self._announce(len(stale := list(self._stale(index, head))), "of Tasks")
            index.refresh(stale, self._project)
            index.set_head(head)
            return ask(index)

    def _query_afresh(self, ask: Callable[[Index], T]) -> T:
        with transaction(Path(":memory:"), write=True) as index:
            index.reset()
            index.refresh(self._journal.ids(), self._project)
            return ask(index)

    def _stale(self, index: Index, head: str) -> Iterable[str]:
        if index.head == head:
            return ()
        with suppress(GitError):
            if index.head and head:
                return self._journal.changed(index.head, head)
        index.reset()
        return self._journal.ids()

    def _reindex(self, task_id: str, project: Callable[[str], Entry | None]) -> None:
        with transaction(self.path, write=True) as index:
            if index.head is not None and not task_id.startswith(REPLAY):  # with no head, the next reader builds it all
                index.refresh([task_id], project)
        (self._markers / task_id).unlink(missing_ok=True)

    def _project(self, task_id: str) -> Entry | None:
        try:
            return _entry(fold(task_id, self._records(task_id))) if self._journal.logs(task_id).is_dir() else None
        except log.Newer:
            raise
        except ForgeError as error:
            return Row(task_id, "", "", "damaged", str(error), None, None, "", ""), [], []


def _entry(task: Task) -> Entry:
    return row_of(task), list(edges_of(task)), task.moves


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
