"""Importing results, comparing them, counting Tasks, and the wiki."""

from collections.abc import Sequence
from datetime import datetime
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from inferforge.errors import BadInput, suggest
from inferforge.journal import books
from inferforge.journal.books import Imported, Noted
from inferforge.ops.caller import Caller, operation
from inferforge.records.log import Record
from inferforge.store.index import Index
from inferforge.store.scrub import clean, scrub
from inferforge.tasks.events import Flag
from inferforge.tasks.life import ANYONE

if TYPE_CHECKING:
    from inferforge.journal.compare import Comparison, Side
    from inferforge.journal.importing import Given
    from inferforge.journal.stats import Stats
    from inferforge.journal.wiki import Update

MAX_BYTES = 512 << 20


class Taken(NamedTuple):
    record: Imported
    is_new: bool


@operation("person")
def import_results(
    caller: Caller, paths: Sequence[Path], given: "Given", merge: bool = False
) -> tuple[list[Taken], list[str]]:
    """The records, and notes for the user. With `merge`, the files count as one. If one is bad, none is recorded."""
    from inferforge.config.text import read_bytes
    from inferforge.journal import formats, importing, upkeep

    store, notes = caller.store, []
    files = [(path.name, *formats.read(read_bytes(path, MAX_BYTES), str(path))) for path in dict.fromkeys(paths)]
    if merge:
        files = [(files[0][0], [run for _, runs, _ in files for run in runs], [numbers for *_, numbers in files])]
    made = [(numbers, *importing.records(name, runs, given)) for name, runs, numbers in files]
    records: dict[str, Imported] = {}
    for numbers, found, said in made:
        source = store.keep(numbers)
        records |= {each.id: clean(replace(each, source=source)) for each in found if each.id not in records}
        notes += said
    old: dict[str, Imported] = {}

    def decide(present: list[Record[Imported]]) -> list[Imported]:
        old.update((each.event.id, each.event) for each in present)
        return [each for each in records.values() if each.id not in old]

    books.imports(store).update(caller.actor, decide)
    upkeep.commit(store, f"Import {', '.join(list(records)[:8])}", caller.progress)
    return [Taken(old.get(name, each), name not in old) for name, each in records.items()], scrub(notes)


@operation(*ANYONE)
def compare(
    caller: Caller, names: Sequence[str], vary: Sequence[str] = (), metrics: Sequence[str] = ()
) -> "Comparison":
    """Each name is an import, TASK:baseline, or a Task, for its candidate. One Task alone stands for both its arms."""
    from inferforge.journal.compare import compare as side_by_side

    if len(names) == 1:
        if names[0].startswith(books.IMPORT) or ":" in names[0]:
            raise BadInput("there is nothing to compare it with.", "Name two results, or one Task.")
        names = [f"{names[0]}:baseline", names[0]]
    return side_by_side([_side(caller, name.lower()) for name in names], vary, metrics)


def _side(caller: Caller, name: str) -> "Side":
    from inferforge.journal.compare import of_arm, of_import
    from inferforge.journal.retraction import flags_beside_tasks

    if not name.startswith(books.IMPORT):
        task, _, arm = name.partition(":")
        if arm not in ("", "baseline", "candidate"):
            raise BadInput(f'a Task has no "{arm}".', suggest(arm, ["baseline", "candidate"]))
        return of_arm(caller.read(task), "baseline" if arm == "baseline" else "candidate")
    found = {each.id: each for each in books.imports(caller.store).events() if each.id.startswith(name)}
    if len(found) != 1:
        hint = suggest("", found) or "List them: iforge journal search --type import"
        raise BadInput(f'{len(found) or "no"} imported results start with "{name}".', hint)
    (record,) = found.values()
    return of_import(record, flagged=record.id in flags_beside_tasks(caller.store))


@operation("person")
def record(caller: Caller, name: str) -> tuple[Record[Noted] | Record[Imported], list[Flag]]:
    """A note or an imported result, by its whole id, and what it rests on that was retracted."""
    from inferforge.journal.retraction import flags_beside_tasks

    book = books.imports if name.startswith(books.IMPORT) else books.notes
    for each in book(caller.store).records():
        if each.event.id == name:
            return each, flags_beside_tasks(caller.store).get(name, [])
    raise BadInput(f'there is no note or imported result "{name[:40]}".', "Search the Journal for it.")


@operation(*ANYONE)
def stats(caller: Caller, since: datetime | None = None, until: datetime | None = None) -> "Stats":
    from inferforge.journal.stats import life_of
    from inferforge.journal.stats import stats as count

    def ask(index: Index) -> "Stats":
        lives = index.lives(since.timestamp() - 1 if since else -inf, until.timestamp() + 1 if until else inf, -1)
        damaged = [row.id for row in index.rows(("damaged",))]
        return count((life_of(row.id, moves) for row, moves in lives), damaged, since, until)

    return caller.store.query(ask)


@operation("person")
def update_wiki(caller: Caller) -> "Update":
    from inferforge.journal.wiki import update

    done = update(caller.store)
    assert done
    caller.store.journal.checkpoint("Update the wiki")
    return done
