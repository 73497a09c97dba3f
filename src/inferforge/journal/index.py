"""The search index. It holds nothing that the logs do not, and may be deleted.

Writers never touch it. The store's own index stamps each Task that it reads anew, and whoever searches next projects
the Tasks whose stamps differ from those here.
"""

import json
import sqlite3
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from inferforge.errors import ForgeError
from inferforge.journal import books
from inferforge.journal.entries import Entry, is_setting, layouts, of_import, of_note, of_task
from inferforge.points.dimensions import show_value
from inferforge.points.traffic import AXES
from inferforge.records.blobs import fingerprint
from inferforge.store.index import Index
from inferforge.store.indexer import from_index
from inferforge.store.store import Store
from inferforge.tasks.state import fold

T = TypeVar("T")
_VERSION = 5  # raise it when an Entry, its facts or its terms change: an index of another version is rebuilt
_BOOKS = ("notes", "imports", "retractions")
BESIDE = "type IN ('note', 'import')"
_TABLES = {
    "entries": "(n INTEGER PRIMARY KEY, id UNIQUE, stamp, type, state, updated, data)",
    "bodies": "(n INTEGER PRIMARY KEY, entry)",
    # A dimension's key is the last part of its name. The other keys are below.
    "facts": "(key, value COLLATE NOCASE, n, name, PRIMARY KEY (key, value, n, name)) WITHOUT ROWID",
    "seen": "AS SELECT '' AS stamp, '' AS books",
}
CHANGED, TOOL, LOWEST, HIGHEST = ":changed", ":tool", ":lowest ", ":highest "  # the last two go before a metric
WEIGHTS = {"title": 3.0, "conclusion": 2.0, "goal": 1.5, "labels": 1.5, "work": 0.5, "point": 0.5, "humps": 0.2}


def read(store: Store, ask: Callable[[sqlite3.Connection], T]) -> T:
    """Read from an index that agrees with the logs."""
    return from_index(store.search_index, lambda path: _read(store, ask, path))


def _read(store: Store, ask: Callable[[sqlite3.Connection], T], file: Path | None) -> T:
    logs = sorted(path for book in _BOOKS for path in (store.journal.folder / book).glob("*.jsonl"))
    sizes = [(path.name, (about := path.stat()).st_size, about.st_mtime_ns) for path in logs]
    # It is taken before anything is read, so what is written meanwhile is caught the next time.
    stamp = store.query(Index.stamp), repr(sizes)
    with closing(sqlite3.connect(file or ":memory:", timeout=600, isolation_level=None)) as db:
        db.execute("BEGIN")
        if (seen := _seen(db)) == stamp:
            return ask(db)
        while True:  # the store's locks are never waited for under ours
            db.execute("COMMIT")
            stamps, are_all = store.query(partial(Index.stamps, after=seen[0] if seen else ""))
            db.execute("BEGIN IMMEDIATE")
            if (now := _seen(db)) == seen:
                break
            seen = now  # another reader has been here, so those stamps might undo its work, or leave a gap
        db.execute("PRAGMA cache_size = -65536")  # KiB
        if seen is None:
            create(db)
        _catch_up(db, store, stamps, are_all=are_all)
        db.execute("UPDATE seen SET stamp = ?, books = ?", stamp)
        db.execute("COMMIT")
        db.execute("BEGIN")
        return ask(db)


def _seen(db: sqlite3.Connection) -> tuple[str, str] | None:
    is_ours = db.execute("PRAGMA user_version").fetchone()[0] == _VERSION
    return db.execute("SELECT stamp, books FROM seen").fetchone() if is_ours else None


def create(db: sqlite3.Connection) -> None:
    for name in (*_TABLES, "words"):
        db.execute(f"DROP TABLE IF EXISTS {name}")
    for name, shape in _TABLES.items():
        db.execute(f"CREATE TABLE {name} {shape}")
    db.execute("CREATE INDEX latest ON entries (updated DESC, id, type, state, data)")
    db.execute(f"CREATE INDEX beside ON entries (id, stamp) WHERE {BESIDE}")
    db.execute(f"CREATE VIRTUAL TABLE words USING fts5({', '.join(WEIGHTS)}, tokenize = 'porter unicode61')")
    db.execute(f"PRAGMA user_version = {_VERSION}")


def _catch_up(db: sqlite3.Connection, store: Store, stamps: dict[str, str], *, are_all: bool) -> None:
    def follow(among: str, wanted: Mapping[str, object], project: Callable[[str], Entry], *ids: str) -> None:
        had = dict(db.execute(f"SELECT id, stamp FROM entries WHERE {among}", ids))
        for name, _ in had.items() - wanted.items():
            _remove(db, name)
        store.indexing(len(new := sorted(wanted.items() - had.items())), "for search and recall")
        for name, stamp in new:
            with suppress(ForgeError):  # a damaged Task is left out; `iforge doctor` names it
                add(db, project(name), stamp)

    def task(name: str) -> Entry:
        return of_task(fold(name, store.records(name)))

    if are_all:
        follow(f"NOT {BESIDE}", stamps, task)
    else:
        follow("id IN (SELECT value FROM json_each(?))", stamps, task, json.dumps([*stamps]))
    others = {entry.id: entry for entry in _beside_tasks(db, store)}
    follow(BESIDE, {name: fingerprint(entry) for name, entry in others.items()}, others.__getitem__)


def _beside_tasks(db: sqlite3.Connection, store: Store) -> Iterator[Entry]:
    flagged: Collection[str] = ()
    if books.retractions(store).records():
        from inferforge.journal.retraction import flags_beside_tasks

        flagged = flags_beside_tasks(store)
    for note in books.notes(store).records():
        home = db.execute("SELECT coalesce(data, '[]') FROM entries WHERE id = ?", (note.event.task,)).fetchone()
        # Without its Task nobody knows which grants it needs, so it gets one that no Task can have.
        data = msgspec.json.decode(home[0]) if home else [""] * bool(note.event.task)
        yield of_note(note, data, flagged=note.event.id in flagged)
    yield from (of_import(each, flagged=each.event.id in flagged) for each in books.imports(store).records())


def _remove(db: sqlite3.Connection, name: str) -> None:
    n, body = db.execute("SELECT n, entry FROM entries JOIN bodies USING (n) WHERE id = ?", (name,)).fetchone()
    facts = ((key, value, n) for key, value, _ in _facts(msgspec.json.decode(body, type=Entry)))
    db.executemany("DELETE FROM facts WHERE key = ? AND value = ? AND n = ?", facts)
    for table in ("entries", "bodies", "words"):
        db.execute(f"DELETE FROM {table} WHERE rowid = ?", (n,))


def add(db: sqlite3.Connection, entry: Entry, stamp: object = "") -> None:
    from inferforge.journal.words import humps, terms

    # As it will be read back: JSON has no NaN, and `_remove` must find the same facts.
    entry = msgspec.json.decode(body := msgspec.json.encode(entry), type=Entry)
    data = msgspec.json.encode(entry.data).decode() if entry.data else None
    row = entry.id, stamp, entry.type, entry.state, entry.updated.timestamp(), data
    n = db.execute("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid
    db.execute("INSERT INTO bodies VALUES (?, ?)", (n, body))
    facts = ((key, value, n, name) for key, value, name in _facts(entry))
    db.executemany("INSERT OR IGNORE INTO facts VALUES (?, ?, ?, ?)", facts)
    texts = _texts(entry)
    texts = (*map(terms, texts), humps(" ".join(texts)))
    db.execute(f"INSERT INTO words (rowid, {', '.join(WEIGHTS)}) VALUES (?{', ?' * len(WEIGHTS)})", (n, *texts))


def key_of(dimension: str) -> str:
    return dimension.rpartition(".")[2].lower().replace("_", "-")


def comparable(value: object) -> float | str:
    """A number, however it was written, or else text."""
    if type(value) is float or (type(value) is int and abs(value) < 1e300):
        return float(value)
    text = show_value(value)
    if text.lstrip("-")[:1].isdigit():
        with suppress(ValueError):
            return float(text)
    return text


def _facts(entry: Entry) -> Iterator[tuple[str, float | str, str]]:
    """What the filters ask about: a key, a value, and a dimension's whole name."""
    for name, value in _settings(entry):
        for each in value if isinstance(value, list) else [value]:
            yield key_of(name), comparable(each), name
    figures: dict[str, list[float]] = {}
    for cell in entry.cells.values():
        for metric, figure in cell.items():
            figures.setdefault(metric, []).append(figure)
    for metric, values in figures.items():
        yield from ((LOWEST + metric, min(values), ""), (HIGHEST + metric, max(values), ""))
    for attempt in entry.attempts:
        yield from ((CHANGED, each, "") for each in (*attempt.changes, *attempt.paths))
    yield from ((TOOL, each, "") for tool in entry.tools for each in (tool, tool.partition("@")[0]))


def _settings(entry: Entry) -> Iterator[tuple[str, Any]]:
    """Its dimensions, with the traffic's axes by name, whether they come from several grids or only from its cells."""
    for name, value in entry.dimensions.items():
        if name == "scenario.traffic":
            yield from ((f"{name}.{axis}", values) for grid in value for axis, values in grid.items())
        else:
            yield name, value
    for cell in entry.cells if entry.kind == "import" else ():
        axes = (part.partition("=") for part in cell.split(","))
        yield from ((f"scenario.traffic.{axis}", value) for axis, _, value in axes if axis in AXES)


def _texts(entry: Entry) -> tuple[str, ...]:
    """One for each of WEIGHTS but the last."""
    tried = [f"{name} {show_value(value)}" for each in entry.attempts for name, value in each.changes.items()]
    paths = [path for each in entry.attempts for path in each.paths]
    point = []
    for name, value in entry.dimensions.items():
        last = name.rpartition(".")[2]
        if is_setting(name):
            point.append(f"{last} {show_value(value)}")
        elif isinstance(value, str) and not name.startswith("scenario.") and last != "startup_timeout":
            point.append(value)
    labels = [entry.id, entry.type, entry.state, *entry.topics, *(each.removeprefix("runtime.args.") for each in tried)]
    work = [entry.work, *(each.why for each in entry.attempts), *paths]
    lists = (labels, work, [*point, *layouts(entry.dimensions), *entry.tools])
    return entry.title, entry.conclusion, entry.goal, *("\n".join(dict.fromkeys(each)) for each in lists)
