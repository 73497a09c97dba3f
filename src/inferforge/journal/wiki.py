"""Keeping the wiki as the records have it (J2). Its pages are derived, and may be deleted."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import msgspec

from inferforge import __version__
from inferforge.journal import books, pages
from inferforge.journal.entries import Entry, of_task
from inferforge.journal.pages import Card, Key
from inferforge.records.blobs import fingerprint
from inferforge.records.files import locked
from inferforge.store.index import Index
from inferforge.store.store import Store
from inferforge.tasks.state import UNFINISHED

UNASKED = 200  # the most records that are caught up with in passing
_ID = re.compile(r"\b(?:[ni]-)?[a-z0-9]{8}\b")
# Both sides' lines are kept, so a merge goes through. The next update writes those pages anew.
_ATTRIBUTES = ".gitattributes", "* merge=union linguist-generated\n"


class Update(NamedTuple):
    folder: Path
    written: list[str]
    removed: list[str]


class _Memo(msgspec.Struct):
    """What the last update saw, so that the next need not read every record."""

    cards: dict[str, Card] = {}
    sums: dict[str, int] = {}  # of each page


def update(store: Store, *, in_passing: bool = False) -> Update | None:
    """Write the pages that differ from what is on disk.

    In passing, it looks only at those that a changed record bears on, and gives None if too many have changed.
    """
    folder, path = store.journal.folder / "wiki", store.scratch / f"wiki-{__version__}.json"
    with nullcontext() if in_passing else locked(store.lock("whole-wiki")), locked(store.lock("wiki")):
        memo, records = _Memo(), _Records(store)
        if (folder / "README.md").exists():
            with suppress(OSError, msgspec.DecodeError):
                memo = msgspec.json.decode(path.read_bytes(), type=_Memo)
        before = memo.cards
        stale = {each for each, stamp in records.stamps.items() if each not in before or before[each].stamp != stamp}
        if in_passing and len(stale) > UNASKED:
            return None
        cards = {each: records.card(each) if each in stale else before[each] for each in records.stamps}
        # If something has left a list, that may now be empty, and a page may link to what is gone.
        gone = [card for each, card in before.items() if each not in cards]
        is_whole = not in_passing or gone or any({*before[e].keys} - {*cards[e].keys} for e in stale & before.keys())
        own = {pages.path_of(each): each for each in (cards if is_whole else ())}
        stale |= {each for page, each in own.items() if crc32(_read(folder / page)) != memo.sums.get(page)}
        if gone:
            names, cited = {card.id for card in gone}, {other for card in gone for other in card.links}
            stale |= {each for each, card in cards.items() if each in cited or names.intersection(card.links)}
        made = {page: text.encode() for page, text in (_ATTRIBUTES, *_pages(records, cards, stale, bool(is_whole)))}
        written = [page for page, data in made.items() if _write(folder / page, data)]
        removed = _sweep(folder, [*made, *own]) if is_whole else []
        if stale or gone:
            path.write_bytes(msgspec.json.encode(_Memo(cards, memo.sums | {page: crc32(made[page]) for page in made})))
    return Update(folder, written, removed)


class _Records:
    """Those that have a page. A governed Task's says only that it exists, and a note on one has none (G6)."""

    def __init__(self, store: Store) -> None:
        self._store, self.read = store, cache(self._read)
        self._notes = {note.id: note for note in books.notes(store).events()}
        self._others: dict[str, Entry] = {}
        if self._notes or books.imports(store).events():
            from inferforge.journal.search import Query, search

            hits = search(store, Query(types=("note", "import"), limit=None), ())
            self._others = {hit.entry.id: hit.entry for hit in hits}
        rows = (row for row in store.query(Index.rows) if row.state not in (*UNFINISHED, "damaged"))
        self.stamps = {row.id: row.state + row.updated for row in rows}
        self.stamps |= {name: fingerprint(entry) for name, entry in self._others.items()}

    def _read(self, name: str) -> tuple[Entry, list[str]]:
        """A record, and the ids that it names."""
        if name in self._others:
            cited = [*note.evidence, note.task or ""] if (note := self._notes.get(name)) else []
            return self._others[name], _ID.findall(" ".join(cited))
        task = self._store.load(name)
        entry = of_task(task)
        if entry.data:
            public = {field: getattr(entry, field) for field in ("id", "kind", "state", "type", "created", "updated")}
            goal = f"It worked on governed data, so nothing of it is shown here. See it: iforge task show {name}"
            return Entry(**public, title=f"Task {name}", goal=goal, flagged=entry.flagged), []
        return entry, list(filter(None, [*(each.task for each in task.imports), task.supersedes]))

    def card(self, name: str) -> Card:
        entry, links = self.read(name)
        return pages.card_of(entry, self.stamps[name], links)

    def evidence(self, name: str) -> dict[str, str]:
        return self._notes[name].evidence if name in self._notes else {}


def _pages(records: _Records, cards: dict[str, Card], stale: set[str], every_list: bool) -> pages.Pages:
    lists, near = defaultdict[Key, list[Card]](list), defaultdict[str, set[str]](set)
    for card in sorted(cards.values(), key=lambda card: (card.created, card.id)):
        for key in card.keys:
            lists[key].append(card)
        for other in card.links:
            if other in cards and other != card.id:
                near[card.id].add(other)
                near[other].add(card.id)
    for name in {*stale, *(other for each in stale for other in near[each])}:
        related = sorted(map(cards.__getitem__, near[name]), key=lambda card: (card.created, card.id), reverse=True)
        yield pages.record_page(records.read(name)[0], cards[name], related, records.evidence(name))
    for key in lists if every_list else {key for each in stale for key in cards[each].keys}:
        yield from pages.list_pages(key, lists[key])
    yield from pages.index_pages(lists)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def _write(path: Path, data: bytes) -> bool:
    if _read(path) == data:
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # it may be a link
    path.write_bytes(data)
    return True


def _sweep(folder: Path, kept: Iterable[str]) -> list[str]:
    """Remove the other pages of our own making."""
    others = {str(path.relative_to(folder)) for path in folder.rglob("*.md") if path.is_file()}.difference(kept)
    ours = sorted(name for name in others if (folder / name).read_bytes().startswith(pages.MARK.encode()))
    for name in ours:
        (folder / name).unlink()
    return ours
