"""Searching the Journal (J2)."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import get_args

from inferforge.errors import BadInput, suggest
from inferforge.journal import search as retrieval
from inferforge.journal.search import Hit, Query
from inferforge.ops.caller import Caller, operation
from inferforge.tasks.contract import TaskType
from inferforge.tasks.events import State
from inferforge.tasks.life import ANYONE

_DAYS = {"h": 1 / 24, "d": 1, "w": 7}
KNOWN = {"type": (*get_args(TaskType), "note", "import"), "outcome": (*get_args(State), "noted", "imported")}


def among(what: str, given: Iterable[str]) -> tuple[str, ...]:
    """The types or outcomes that were typed, each alone or with commas between them."""
    words = tuple(word.strip().lower().replace("-", "_") for each in given for word in each.split(","))
    for word in words:
        if word not in KNOWN[what]:
            raise BadInput(f'unknown {what} "{word}".', suggest(word, KNOWN[what]))
    return words


def period(since: str | None, until: str | None) -> tuple[datetime | None, datetime | None]:
    """`--since` and `--until`."""
    start, end = _time(since), _time(until, is_end=True)
    if start and end and end <= start:
        raise BadInput("--until is not after --since.", "Swap them.")
    return start, end


def _time(text: str | None, *, is_end: bool = False) -> datetime | None:
    if text is None:
        return None
    try:
        if ago := re.fullmatch(r"(\d+) ?([hdw])", text):
            return datetime.now(UTC) - timedelta(days=int(ago[1]) * _DAYS[ago[2]])
        at = datetime.fromisoformat(text)
        return at.replace(tzinfo=at.tzinfo or UTC) + timedelta(days=is_end and len(text) <= len("2026-08-01"))
    except (ValueError, OverflowError):
        raise BadInput(f'"{text}" is not a time.', "Write it like 12h, 30d, 2w or 2026-08-01.") from None


@operation(*ANYONE)
def search(caller: Caller, query: Query) -> tuple[list[Hit], list[str]]:
    """The hits; and where there are none, hints on the filters. A bound agent's grants limit both (G6)."""
    store = caller.store
    granted = store.load(caller.task).contract.context.data if caller.task else None
    hits = retrieval.search(store, query, granted)
    return hits, [] if hits else retrieval.misspelt(store, query, granted)
