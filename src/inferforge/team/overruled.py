"""What lost to a rival that reached the team first. It leaves its log, and is kept here, whole, for all to see."""

from collections.abc import Sequence

from inferforge.records.log import Record
from inferforge.store.book import Book
from inferforge.store.store import Store
from inferforge.tasks.events import Event
from inferforge.tasks.life import Actor

PLACE = "overruled"


class Overruled(Event, frozen=True):
    """It is stored: add fields with defaults, and change none. Its record's actor is the one who lost."""

    place: str  # the folder of the Journal where it was
    what: str
    why: str
    lines: tuple[str, ...] = ()  # its records, as they were written
    is_same: bool = False  # as what came first
    clone: str = ""


def book(store: Store) -> Book[Overruled]:
    return Book(store, PLACE, Overruled, is_advice=True)


def add(store: Store, actor: str, lost: Overruled) -> None:
    """Once, though a sync that was broken off is made again."""

    def decide(known: Sequence[Record[Overruled]]) -> list[Overruled]:
        return [lost] * all((each.event.place, each.event.lines) != (lost.place, lost.lines) for each in known)

    book(store).update(Actor.of(actor), decide)
