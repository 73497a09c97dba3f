"""What the Journal holds beside Tasks. These are stored: add fields with defaults, and change none."""

from typing import Any

from inferforge.store.book import Book
from inferforge.store.store import Store
from inferforge.tasks.events import Event

NOTE, IMPORT, RETRACTION = "n-", "i-", "r-"  # what their ids start with, as no Task's does
Cells = dict[str, dict[str, float]]  # by cell, then by metric; named and in units as `iforge bench` has them


class Noted(Event, frozen=True):
    """A lesson. It is somebody's word, and its evidence is the harness's."""

    id: str
    text: str
    evidence: dict[str, str]  # each citation, and what it names
    task: str | None = None  # in which it was learnt
    topics: tuple[str, ...] = ()
    tool: str | None = None  # NAME or NAME@VERSION, if it tells of a fault of that


class Imported(Event, frozen=True):
    """Figures that another tool measured. They are never verified."""

    id: str
    title: str
    tool: str  # NAME or NAME@VERSION
    dimensions: dict[str, Any]  # as much of its Point as is known, but for the traffic, which names the cells
    cells: Cells
    source: str  # a blob: the file's numbers, without any of its text
    whole: tuple[str, ...] = ()  # a missing dimension is unset if it starts with one of these, and otherwise unknown


class Retracted(Event, frozen=True):
    """A person takes evidence back (V5)."""

    id: str
    reason: str
    tool: str | None = None  # NAME@VERSION; or else
    of: str | None = None  # a note, an imported result, or a Task with one of these two
    verdict: int = 0
    run: int = 0

    @property
    def what(self) -> str:
        part = f"verdict {self.verdict} of Task " if self.verdict else f"run {self.run} of Task " * bool(self.run)
        return self.tool or f"{part}{self.of}"


def retractions(store: Store) -> Book[Retracted]:
    return Book(store, "retractions", Retracted)


def notes(store: Store) -> Book[Noted]:
    return Book(store, "notes", Noted, is_advice=True)


def imports(store: Store) -> Book[Imported]:
    return Book(store, "imports", Imported, is_advice=True)
