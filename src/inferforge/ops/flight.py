"""The Tasks that were in flight within a window of time (J4)."""

from datetime import UTC, datetime
from math import ceil, floor, inf
from typing import NamedTuple

from inferforge.journal.stats import Life, Stats, life_of, stats
from inferforge.ops.caller import Caller, operation
from inferforge.store.index import Index, Row


class Flight(NamedTuple):
    since: int  # Unix times
    until: int
    tasks: list[tuple[Row, Life]]
    stats: Stats  # of `tasks` alone
    total: int  # of the Tasks in the window
    has_earlier: bool  # whether any was created before it


def _fitted(index: Index, until: int, count: int) -> tuple[int, int] | None:
    """A window around the last `count` Tasks before `until`. One that lasted much longer than the others is cut."""
    lives = [life_of(row.id, moves) for row, moves in index.lives(-inf, until, count + 1)]
    if not lives:
        return None
    ends = [each.archived.timestamp() if each.archived else inf for each in lives]
    since, until = floor(min(each.created for each in lives[:count]).timestamp()), floor(min(max(ends) + 1, until))
    if ends[count:] and ends[count] < until - 1:
        since = max(since, ceil(ends[count]))
    return min(since, until - 1), until


@operation("person")
def flight(caller: Caller, until: int, span: int | None, limit: int, skip: int = 0) -> Flight:
    """With no `span`, in seconds, the window fits the last `limit` Tasks before `until`."""

    def ask(index: Index) -> Flight:
        window = (until - span, until) if span else _fitted(index, until, limit) or (until - 1, until)
        tasks = [(row, life_of(row.id, moves)) for row, moves in index.lives(*window, limit, skip)]
        damaged = [row.id for row in index.rows(("damaged",))]
        figures = stats((life for _, life in tasks), damaged, *(datetime.fromtimestamp(at, UTC) for at in window))
        return Flight(*window, tasks, figures, index.count_lives(*window), bool(index.lives(-inf, window[0], 1)))

    caller.look_at_all()
    return caller.store.query(ask)
