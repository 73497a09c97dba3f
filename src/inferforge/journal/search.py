"""Retrieving and filtering the Journal's entries (J2)."""

import re
import sqlite3
import sys
from bisect import insort
from collections import Counter
from collections.abc import Collection, Iterator
from datetime import datetime
from itertools import chain
from typing import NamedTuple

import msgspec

from inferforge.errors import BadInput, suggest
from inferforge.journal import filters, index
from inferforge.journal.entries import Entry
from inferforge.journal.filters import Condition
from inferforge.points import schema
from inferforge.store.store import Store

SNIPPET = 160  # characters
ENDING = 1.5  # how much more a record counts that ended in the way that the question asks about
# Successors, and one change tried on many models, say the same. Among the best, each repeat of a line counts for less.
POOL, REPEATED = 200, 0.7
_ANY = Condition("1", ())
Ways = list[tuple[int, str, float]]  # the number of a thing that is asked for, a phrase that finds it, and its worth
Grants = Collection[str] | None  # the reader's `context.data`; None for a reader who is bound to no Task


class Query(NamedTuple):
    """An entry must meet every field that is given, and any one value of `types`, `states`, `changed` and `tools`."""

    text: str = ""
    where: tuple[str, ...] = ()  # each is DIMENSION=VALUE
    metrics: tuple[str, ...] = ()  # each is like `ttft.p99<800ms`
    types: tuple[str, ...] = ()  # Task Types, `note` or `import`
    states: tuple[str, ...] = ()
    since: datetime | None = None
    until: datetime | None = None
    changed: tuple[str, ...] = ()  # a dimension that an attempt changed, or a glob of a REPO/PATH that one did
    tools: tuple[str, ...] = ()  # NAME, for any version, or NAME@VERSION
    limit: int | None = 50
    skip: int = 0


class Hit(NamedTuple):
    entry: Entry
    snippet: str


def search(store: Store, query: Query, granted: Grants) -> list[Hit]:
    """The best matches first; with no text, the latest."""
    return index.read(store, lambda db: select(db, query, granted))


def select(db: sqlite3.Connection, query: Query, granted: Grants) -> list[Hit]:
    conditions = list(_conditions(query, granted))
    tests, values = " AND ".join(each.sql for each in conditions), [v for each in conditions for v in each.values]
    question, skip, limit = query.text.strip(), query.skip, min(query.limit or sys.maxsize, sys.maxsize - query.skip)
    if not question:
        ask = f"SELECT n FROM entries WHERE {tests} ORDER BY updated DESC, id LIMIT {limit} OFFSET {skip}"
        entries = (_entry(db, n) for (n,) in db.execute(ask, values))
        return [Hit(entry, _cut(_text(entry).partition("\n")[0])) for entry in entries]
    from inferforge.journal import words

    question, ending = words.ending_of(question)
    snippet = words.snippet_for(question, SNIPPET)
    among, most = Condition(tests, tuple(values)), max(skip + limit, POOL)
    ways = [(thing, *way) for thing, each in enumerate(words.wanted(question)) for way in each.items()]
    if query.types and {*query.types} <= {"note", "import"}:  # they are few, so no Task is scored
        ranked = _scored(db, ways, ending, among, most, f"+words.rowid IN (SELECT n FROM entries WHERE {index.BESIDE})")
    else:
        ranked = _ranked(db, ways, ending, among, most)

    def hit(n: int) -> Hit:
        return Hit(entry := _entry(db, n), _cut(snippet(_text(entry))))

    pool: list[tuple[float, int, Hit]] = []
    said = Counter[str]()
    for place, (n, score) in enumerate(ranked[:POOL]):
        if len(pool) >= skip + limit and -pool[skip + limit - 1][0] >= score:
            break  # none of the rest can pass those that are wanted
        found = hit(n)
        insort(pool, (-score * REPEATED ** said[found.snippet], place, found))
        said[found.snippet] += 1
    rest = ranked[max(skip, POOL) : skip + limit]
    return [found for *_, found in pool[skip : skip + limit]] + [hit(n) for n, _ in rest]


def _entry(db: sqlite3.Connection, n: int) -> Entry:
    return msgspec.json.decode(db.execute("SELECT entry FROM bodies WHERE n = ?", (n,)).fetchone()[0], type=Entry)


def _text(entry: Entry) -> str:
    return "\n".join(filter(None, [entry.conclusion, entry.goal, entry.work]))


def _cut(line: str) -> str:
    return line[:SNIPPET] + "…" * (len(line) > SNIPPET)


def _ranked(
    db: sqlite3.Connection, ways: Ways, ending: Collection[str], among: Condition, limit: int
) -> list[tuple[int, float]]:
    """By BM25, where each thing that was asked for counts once, by the best of the ways in which it is found."""
    # BM25 gives next to nothing for a word that most records have, and scoring them all is most of the time.
    half, count = db.execute("SELECT count(*) / 2 FROM entries").fetchone()[0], "SELECT count(*) FROM words(?)"
    telling = [way for way in ways if db.execute(count, way[1:2]).fetchone()[0] <= half]
    if telling != ways and len(found := _scored(db, telling, ending, among, limit)) == limit:
        return found
    return _scored(db, ways, ending, among, limit)


def _scored(
    db: sqlite3.Connection, ways: Ways, ending: Collection[str], among: Condition, limit: int, only: str = "1"
) -> list[tuple[int, float]]:
    if not ways:
        return []
    ask = f"""WITH ways (thing, phrase, worth) AS (VALUES {", ".join(["(?, ?, ?)"] * len(ways))}),
        found AS MATERIALIZED (
            SELECT words.rowid AS n, thing, -bm25(words, {", ".join(map(str, index.WEIGHTS.values()))}) * worth AS score
            FROM ways CROSS JOIN words WHERE words MATCH phrase AND {only}),
        best AS (SELECT n, max(score) AS score FROM found GROUP BY n, thing),
        scores AS (SELECT n, sum(score) AS score FROM best GROUP BY n)
        SELECT n, score * iif(state IN (SELECT value FROM json_each(?)), {ENDING}, 1) AS weighed
        FROM scores CROSS JOIN entries USING (n) WHERE {among.sql}
        ORDER BY weighed DESC, updated DESC, id LIMIT {limit}"""
    return db.execute(ask, (*chain.from_iterable(ways), _json(ending), *among.values)).fetchall()


def _conditions(query: Query, granted: Grants) -> Iterator[Condition]:
    yield _readable(granted)
    for column, wanted in (("type", query.types), ("state", query.states)):
        if wanted:
            yield Condition(f"{column} IN (SELECT value FROM json_each(?))", (_json(wanted),))
    for op, at in ((">=", query.since), ("<", query.until)):
        if at:
            yield Condition(f"updated {op} ?", (at.timestamp(),))
    for each in (*map(filters.where, query.where), *map(filters.metric, query.metrics)):
        yield Condition(f"+n IN (SELECT n FROM facts WHERE {each.sql})", each.values)
    for key, wanted in ((index.CHANGED, query.changed), (index.TOOL, query.tools)):
        if wanted:
            yield _matching(key, wanted)


def _matching(key: str, globs: Collection[str]) -> Condition:
    """One of its facts matches one of them. Only the facts that begin as a glob does are read."""
    # GLOB's * crosses folders, and `**/` may stand for none.
    patterns = (*globs, *(each.replace("**/", "*") for each in globs))
    starts = {each: re.split(r"[*?[]", each)[0] for each in patterns}
    found = """SELECT n FROM json_each(?) AS j CROSS JOIN facts AS f
        WHERE f.key = ? AND f.value >= j.value AND f.value < j.value || char(0x10FFFF)
        AND (f.value = j.key OR f.value GLOB j.key)"""
    return Condition(f"+n IN ({found})", (msgspec.json.encode(starts).decode(), key))


def _readable(granted: Grants) -> Condition:
    """The reader has every grant that the entry had (G6)."""
    lacking = "SELECT 1 FROM json_each(data) WHERE value NOT IN (SELECT value FROM json_each(?))"
    return _ANY if granted is None else Condition(f"(data IS NULL OR NOT EXISTS ({lacking}))", (_json(granted),))


def _json(values: Collection[str]) -> str:
    return msgspec.json.encode(list(values)).decode()


def misspelt(store: Store, query: Query, granted: Grants) -> list[str]:
    """Why a search may have found nothing. Raises at a name that neither a record nor a Point could have."""
    return index.read(store, lambda db: list(_misspelt(db, query, _readable(granted))))


def _misspelt(db: sqlite3.Connection, query: Query, readable: Condition) -> Iterator[str]:
    def known(column: str, condition: Condition) -> list[str]:
        among = condition.sql + f" AND +n IN (SELECT n FROM entries WHERE {readable.sql})" * (readable != _ANY)
        found = db.execute(f"SELECT DISTINCT {column} FROM facts WHERE {among}", (*condition.values, *readable.values))
        return [each if isinstance(each, str) else f"{each:.12g}" for (each,) in found if each != ""]

    for text in query.where:
        name, op, value = filters.split(text, "")
        if values := known("value", filters.naming(name)):
            if not known("value", filters.where(text)):
                yield f"No record has {text}. {suggest(value if op == '=' else '', values)}"
            continue
        names = known("name", _ANY)
        hint = suggest(name, names if "." in name else sorted({each.rpartition(".")[2] for each in names}))
        if not _could_be_a_dimension(name):
            raise BadInput(f'unknown dimension "{name}".', hint or "Name one of a Point, like accelerator.model.")
        yield f"No record has the dimension {name}. {hint}"
    for text in query.metrics:
        if (name := filters.metric_named(filters.split(text, "")[0])) not in filters.METRICS:
            keys = known("key", Condition("key GLOB ?", (index.LOWEST + "*",)))
            measured = [each.removeprefix(index.LOWEST) for each in keys]
            if name not in measured:
                raise BadInput(f'unknown metric "{name}".', suggest(name, [*measured, *filters.METRICS]))


def _could_be_a_dimension(name: str) -> bool:
    shapes = (schema.Point, schema.Model, schema.Scenario, schema.Grid, schema.Topology, schema.Role, schema.Router)
    fields = {field for shape in (*shapes, schema.Runtime, schema.Accelerator) for field in shape.__struct_fields__}
    parts = name.partition("args.")[0].partition("env.")[0].split(".")
    return {*parts} <= fields | {"", "gpu", "server", "prefill", "decode", "encoder"}
