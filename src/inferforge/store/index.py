"""The SQLite index: a row for each Task and each edge. It holds nothing that the logs do not, and may be deleted."""

import json
import os
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from math import inf
from pathlib import Path
from typing import NamedTuple

import msgspec

from inferforge.errors import BadInput, suggest
from inferforge.graph.ready import accepted
from inferforge.tasks.events import Edge
from inferforge.tasks.state import UNFINISHED, Move, Task, archived_at

_VERSION = 11  # raise it when the rows change: an index of another version is rebuilt
_ERA = 12  # a stamp is this many random characters, which change when a Task disappears, and then a count
READY, AWAITING, BLOCKED = range(3)  # every Handoff edge of an open Task is satisfied; one may yet be; one never will
_STANDING = f"""UPDATE tasks AS t SET standing = (
    SELECT coalesce(max(CASE
        WHEN s.flagged != '' AND s.state NOT IN {UNFINISHED} THEN {BLOCKED}
        WHEN s.state IN {accepted(())} OR instr(also, s.state) THEN {READY}
        WHEN s.state IN {UNFINISHED} THEN {AWAITING} ELSE {BLOCKED} END), {READY})
    FROM edges LEFT JOIN tasks AS s ON s.id = source WHERE owner = t.id AND kind = 'handoff'
) WHERE id IN (SELECT ?1 UNION SELECT target FROM edges WHERE source = ?1 AND kind = 'handoff') AND +state = 'open'"""
GATE, UNTAKEN = range(3, 5)  # a verified Task holds others up until it is accepted; nothing imports it
_IMPORTER = "SELECT 1 FROM edges JOIN tasks AS i ON i.id = target WHERE source = t.id AND kind = 'handoff'"
_UNACCEPTED = f"""UPDATE tasks AS t SET standing = CASE
    WHEN type = 'plan' OR type = 'evaluation'
        AND EXISTS ({_IMPORTER} AND i.type = 'release' AND i.state IN {UNFINISHED}) THEN {GATE}
    WHEN NOT EXISTS ({_IMPORTER} AND i.state NOT IN ('abandoned', 'superseded')) THEN {UNTAKEN} END
WHERE id = ? AND +state = 'verified'"""


class Row(NamedTuple):
    id: str
    title: str
    type: str
    state: str
    reason: str
    key: str | None
    workstream: str | None
    created: str
    updated: str
    flagged: str = ""  # the retractions that it is built on
    author: str = ""


_COLUMNS = ", ".join(Row._fields)
Entry = tuple[Row, list[Edge], list[Move]]


def row_of(task: Task) -> Row:
    contract = task.contract
    created, updated = (at.isoformat(timespec="microseconds") for at in (task.created, task.updated))
    flagged = " ".join(dict.fromkeys(flag.retraction for flag in task.flags))
    about = contract.title, contract.type, task.state, task.reason, contract.key, contract.workstream
    return Row(task.id, *about, created, updated, flagged, task.author)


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
            "PRAGMA cache_size = -131072",  # KiB
            *(f"DROP TABLE IF EXISTS {name}" for name in ("tasks", "edges", "lives", "tally", "journal")),
            f"CREATE TABLE tasks ({_COLUMNS}, standing, stamp, PRIMARY KEY (id)) WITHOUT ROWID",
            "CREATE INDEX by_update ON tasks (updated)",
            "CREATE INDEX by_standing ON tasks (standing, created) WHERE standing IS NOT NULL",
            f"CREATE INDEX by_turn ON tasks (standing, updated DESC) WHERE standing >= {GATE}",
            "CREATE INDEX by_state ON tasks (state, updated)",
            "CREATE INDEX by_type ON tasks (type, updated)",
            "CREATE INDEX by_stamp ON tasks (stamp)",
            "CREATE INDEX by_workstream ON tasks (workstream, updated)",
            "CREATE INDEX by_flag ON tasks (updated) WHERE flagged != ''",
            "CREATE TABLE edges (owner, source, target, kind, also, does,"
            " PRIMARY KEY (owner, kind, source, target, does)) WITHOUT ROWID",
            "CREATE INDEX by_source ON edges (source, kind)",
            "CREATE TABLE lives (id PRIMARY KEY, began, ended, moves) WITHOUT ROWID",
            "CREATE INDEX by_end ON lives (ended, began)",
            "CREATE TABLE tally (state PRIMARY KEY, count) WITHOUT ROWID",
            "CREATE TRIGGER added AFTER INSERT ON tasks BEGIN"
            " INSERT INTO tally VALUES (new.state, 1) ON CONFLICT (state) DO UPDATE SET count = count + 1; END",
            "CREATE TRIGGER removed AFTER DELETE ON tasks BEGIN"
            " UPDATE tally SET count = count - 1 WHERE state = old.state; END",
            "CREATE TABLE journal AS SELECT '' AS head, hex(randomblob(6)) || '0000000000' AS stamp",
            f"PRAGMA user_version = {_VERSION}",
        ):
            self._db.execute(statement)

    def refresh(self, ids: Iterable[str], project: Callable[[str], Entry | None]) -> None:
        last, touched = self.stamp(), set(ids := list(ids))
        era, stamp = last[:_ERA], f"{last[:_ERA]}{int(last[_ERA:]) + 1:010}"
        for task_id in ids:
            touched.update(each for (each,) in self._db.execute("SELECT source FROM edges WHERE owner = ?", (task_id,)))
            self._db.execute("DELETE FROM edges WHERE owner = ?", (task_id,))
            self._db.execute("DELETE FROM lives WHERE id = ?", (task_id,))
            was_there = self._db.execute("DELETE FROM tasks WHERE id = ?", (task_id,)).rowcount
            if entry := project(task_id):
                row, edges, moves = entry
                if moves:
                    ends = sorted([moves[0].at.timestamp(), at.timestamp() if (at := archived_at(moves)) else inf])
                    life = task_id, *ends, msgspec.json.encode(moves)
                    self._db.execute("INSERT INTO lives VALUES (?, ?, ?, ?)", life)
                touched.update(edge.source for edge in edges)
                self._db.execute(f"INSERT INTO tasks VALUES ({', '.join('?' * len(row))}, NULL, ?)", (*row, stamp))
                values = ((task_id, *edge.ends, " ".join(edge.also), edge.does or "") for edge in edges)
                self._db.executemany("REPLACE INTO edges VALUES (?, ?, ?, ?, ?, ?)", values)
            elif was_there:
                era = os.urandom(_ERA // 2).hex()
        if ids:
            self._db.execute("UPDATE journal SET stamp = ?", (era + stamp[_ERA:],))
        self._db.executemany(_STANDING, ((task_id,) for task_id in ids))
        self._db.executemany(_UNACCEPTED, ((task_id,) for task_id in touched))

    def stamp(self) -> str:
        """It changes whenever a Task is read anew, so that another index can follow this one."""
        return str(self._db.execute("SELECT stamp FROM journal").fetchone()[0])

    def stamps(self, after: str) -> tuple[dict[str, str], bool]:
        """What `stamp` became when each Task was last read; and whether these are all, or just those read `after`."""
        if after[:_ERA] == (now := self.stamp())[:_ERA] and after <= now:
            query = "SELECT id, stamp FROM tasks WHERE stamp > ? AND stamp <= ?"
            return dict(self._db.execute(query, (after, now))), False
        return dict(self._db.execute("SELECT id, stamp FROM tasks")), True

    def rows(self, states: tuple[str, ...] = (), limit: int | None = None, skip: int = 0) -> list[Row]:
        """The Tasks in `states`, or in any, most recently changed first."""
        where = f"WHERE state IN ({', '.join('?' * len(states))})" if states else ""
        return self._rows(f"{where} ORDER BY updated DESC, id LIMIT ? OFFSET ?", *states, limit or -1, skip)

    def _rows(self, rest: str, *values: object) -> list[Row]:
        return list(map(Row._make, self._db.execute(f"SELECT {_COLUMNS} FROM tasks {rest}", values)))

    def of_type(self, kind: str) -> list[Row]:
        return self._rows("WHERE type = ? ORDER BY updated DESC", kind)

    def finished(self, after: str, limit: int) -> tuple[list[Row], int]:
        """The latest of those that changed `after` then, but for Capability Tasks; and how many there are."""
        other, count = f"(state IN {(*UNFINISHED, 'damaged')} OR type = 'capability')", "SELECT count(*) FROM tasks"
        query = f"SELECT ({count} WHERE updated > ?1) - ({count} WHERE {other} AND +updated > ?1)"  # from indexes alone
        rows = self._rows(f"WHERE updated > ? AND NOT {other} ORDER BY updated DESC LIMIT ?", after, limit)
        return rows, self._db.execute(query, (after,)).fetchone()[0]

    def in_play(self, since: str, ids: Iterable[str]) -> list[Row]:
        """The unfinished Tasks, with those that they import or follow; the gates; those changed `since`; and `ids`."""
        unfinished = f"SELECT id FROM tasks WHERE state IN {(*UNFINISHED, 'damaged')}"
        behind = f"""WITH RECURSIVE line (id) AS (
                {unfinished} UNION SELECT source FROM line JOIN edges ON owner = line.id WHERE does = 'redirects')
            SELECT id FROM line
            UNION SELECT source FROM edges WHERE owner IN ({unfinished}) AND kind = 'handoff'
            UNION SELECT id FROM tasks WHERE standing = {GATE}
            UNION SELECT id FROM tasks WHERE updated >= ? UNION SELECT value FROM json_each(?)"""
        return self._rows(f"WHERE id IN ({behind}) ORDER BY +updated DESC, id", since, json.dumps([*ids]))

    def began(self) -> float | None:
        """When the first Task was created."""
        return self._db.execute("SELECT min(began) FROM lives").fetchone()[0] or None

    def lives(self, since: float, until: float, limit: int, skip: int = 0) -> list[tuple[Row, list[Move]]]:
        """The Tasks that were in flight within these Unix times: the unfinished, and then the latest archived."""
        order = "ORDER BY ended DESC, began DESC, lives.id DESC"
        chosen = f"SELECT id FROM lives WHERE ended >= ? AND began < ? {order} LIMIT ? OFFSET ?"  # reads only `by_end`
        query = f"SELECT {_COLUMNS}, moves FROM ({chosen}) CROSS JOIN lives USING (id) JOIN tasks USING (id) {order}"
        found = self._db.execute(query, (since, until, limit, skip))
        return [(Row(*row), msgspec.json.decode(moves, type=list[Move])) for *row, moves in found]

    def titles(self, ids: Iterable[str]) -> dict[str, str]:
        """Of those of them that there are."""
        query = "SELECT id, title FROM tasks WHERE id IN (SELECT value FROM json_each(?))"
        return dict(self._db.execute(query, (json.dumps([*ids]),)))

    def count_lives(self, since: float, until: float) -> int:
        query = "SELECT count(*) FROM lives WHERE ended >= ? AND began < ?"
        return int(self._db.execute(query, (since, until)).fetchone()[0])

    def flagged(self) -> list[Row]:
        return self._rows("WHERE flagged != '' ORDER BY updated DESC")

    def rows_of(self, ids: list[str] | None, workstream: str | None, limit: int = -1) -> list[Row]:
        """These Tasks, or any, in the workstream, or in any: the most recently changed first."""
        among = "1" if ids is None else "id IN (SELECT value FROM json_each(:ids))"
        within = f"{'' if ids is None else '+'}workstream = :workstream" if workstream else "1"
        query = f"SELECT {_COLUMNS} FROM tasks WHERE {among} AND {within} ORDER BY updated DESC LIMIT :limit"
        given = {"ids": json.dumps(ids), "workstream": workstream, "limit": limit}
        return list(map(Row._make, self._db.execute(query, given)))

    def workstreams(self) -> dict[str | None, int]:
        """How many Tasks each has, the most recently changed first."""
        query = "SELECT workstream, count(*) FROM tasks GROUP BY workstream ORDER BY max(updated) DESC"
        return dict(self._db.execute(query))

    def check_workstream(self, name: str, drafted: Collection[str | None] = ()) -> None:
        if name not in drafted and not self._rows("WHERE workstream = ? LIMIT 1", name):
            hint = suggest(name, sorted(filter(None, {*drafted, *self.workstreams()}))) or "No Task names one."
            raise BadInput(f'no Task is in the workstream "{name}".', hint)

    def edges(self, owners: list[str] | None = None) -> list[Edge]:
        if owners is None:
            return self._edges("")
        return self._edges("WHERE owner IN (SELECT value FROM json_each(?))", json.dumps(owners))

    def edges_at(self, task_id: str, limit: int = -1) -> list[Edge]:
        """Its own, and at most `limit` from it to other Tasks."""
        onward = self._edges("WHERE source = ?1 AND owner != ?1 LIMIT ?2", task_id, limit)
        return self._edges("WHERE owner = ?", task_id) + onward

    def _edges(self, where: str, *values: object) -> list[Edge]:
        found = self._db.execute(f"SELECT source, target, kind, also, does FROM edges {where}", values)
        return [Edge(a, b, kind, tuple(also.split()), does or None) for a, b, kind, also, does in found]

    def importers(self, task_id: str) -> list[str]:
        query = "SELECT target FROM edges WHERE source = ? AND kind = 'handoff'"
        return [target for (target,) in self._db.execute(query, (task_id,))]

    def followers(self, task_id: str) -> list[str]:
        """The Tasks that were made to take its place."""
        query = "SELECT target FROM edges WHERE source = ? AND kind = 'control' AND does = 'redirects'"
        return [target for (target,) in self._db.execute(query, (task_id,))]

    def unaccepted(self, limit: int = -1) -> list[Row]:
        """The verified Tasks that only a person can take further: gates first, then results that nothing imports."""
        return self._rows(f"WHERE standing >= {GATE} ORDER BY standing, updated DESC, id LIMIT ?", limit)

    def count_unaccepted(self) -> int:
        return int(self._db.execute(f"SELECT count(*) FROM tasks WHERE standing >= {GATE}").fetchone()[0])

    def satisfied(self) -> list[Row]:
        """The open Tasks whose every Handoff edge is, oldest first."""
        return self._open(READY)

    def blocked(self, limit: int = -1) -> list[Row]:
        """The open Tasks with a Handoff edge that never will be."""
        return self._open(BLOCKED, limit)

    def _open(self, standing: int, limit: int = -1) -> list[Row]:
        return self._rows("WHERE standing = ? ORDER BY created, id LIMIT ?", standing, limit)

    def counts(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT state, count FROM tally WHERE count"))


@contextmanager
def transaction(path: Path, *, write: bool) -> Iterator[Index]:
    # No connection outlives a transaction, so nobody goes on writing to an index that was deleted.
    with closing(sqlite3.connect(path, timeout=600, isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        yield Index(db)
        db.execute("COMMIT")
