"""The SQLite index: one row for each Task. It holds nothing that the logs do not, and may be deleted."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

_VERSION = 1  # raise it when the rows change: an index of another version is rebuilt


class Row(NamedTuple):
    id: str
    title: str
    type: str
    state: str
    reason: str
    key: str | None
    created: str
    updated: str


class Index:
    """One transaction on the index."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    @property
    def head(self) -> str | None:
        """The Journal's commit that the index has caught up with; None if it was never built."""
        if self._db.execute("PRAGMA user_version").fetchone()[0] != _VERSION:
            return None
        return str(self._db.execute("SELECT head FROM journal").fetchone()[0])

    def set_head(self, head: str) -> None:
        self._db.execute("UPDATE journal SET head = ?", (head,))

    def reset(self) -> None:
        for statement in (
            "DROP TABLE IF EXISTS tasks",
            "DROP TABLE IF EXISTS journal",
            f"CREATE TABLE tasks ({', '.join(Row._fields)}, PRIMARY KEY (id)) WITHOUT ROWID",
            "CREATE INDEX by_update ON tasks (updated)",
            "CREATE INDEX by_state ON tasks (state, updated)",
            "CREATE TABLE journal AS SELECT '' AS head",
            f"PRAGMA user_version = {_VERSION}",
        ):
            self._db.execute(statement)

    def refresh(self, ids: Iterable[str], project: Callable[[str], Row | None]) -> None:
        for task_id in ids:
            if row := project(task_id):
                self._db.execute(f"REPLACE INTO tasks VALUES ({', '.join('?' * len(row))})", row)
            else:
                self._db.execute("DELETE FROM tasks WHERE id = ?", (task_id,))

    def rows(self, states: tuple[str, ...] = (), limit: int | None = None) -> list[Row]:
        """The Tasks in `states`, or in any, most recently changed first."""
        where = f"WHERE state IN ({', '.join('?' * len(states))})" if states else ""
        query = f"SELECT * FROM tasks {where} ORDER BY updated DESC, id LIMIT ?"
        return [Row(*row) for row in self._db.execute(query, (*states, limit or -1))]

    def counts(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT state, count(*) FROM tasks GROUP BY state"))


@contextmanager
def transaction(path: Path, *, write: bool) -> Iterator[Index]:
    # No connection outlives a transaction, so nobody goes on writing to an index that was deleted.
    with closing(sqlite3.connect(path, timeout=600, isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        yield Index(db)
        db.execute("COMMIT")
