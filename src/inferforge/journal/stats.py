"""How many Tasks were in flight, and for how long (J4). Pure."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import accumulate, pairwise
from statistics import median
from typing import NamedTuple

import msgspec

from inferforge.tasks.state import Move, archived_at

CAVEAT = "This is no measure of productivity: it says nothing of the size or worth of the work."
_DROPPED = ("abandoned", "superseded")  # archived, with neither a Deliverable nor a Handoff


class Life(NamedTuple):
    id: str
    state: str
    created: datetime
    archived: datetime | None
    moves: Sequence[Move]  # none is before the one that it follows, or after the archive

    @property
    def active(self) -> float:
        """Seconds in the state `running`, up to its last move."""
        return sum((b.at - a.at).total_seconds() for a, b in pairwise(self.moves) if a.state == "running")


class Stats(msgspec.Struct, kw_only=True):
    since: datetime | None
    until: datetime | None
    peak_in_flight: int
    peak_at: datetime | None  # when it was first reached
    open: int
    invalid: dict[str, str]  # by id, with the cause
    archived: dict[str, int]  # by state; the rest is of these Tasks, over their whole lives
    completions: int
    median_lifetime_seconds: float | None
    active_seconds: float
    waiting_seconds: float
    note: str = CAVEAT


def life_of(task_id: str, moves: Sequence[Move]) -> Life:
    archived = archived_at(moves)
    # A clock that was set back stands still, so no span is negative, or counted twice.
    times = accumulate((min(move.at, archived or move.at) for move in moves), max)
    steady = [Move(at, move.state, move.waits_for) for at, move in zip(times, moves, strict=True)]
    return Life(task_id, moves[-1].state, moves[0].at, archived, steady)


def in_flight(spans: Iterable[tuple[datetime, datetime]]) -> dict[datetime, int]:
    """How many of them overlap from each moment on, in the order of time."""
    steps = Counter[datetime]()
    for start, end in spans:
        steps[start] += 1
        steps[end] -= 1
    moments = sorted(steps)
    return dict(zip(moments, accumulate(steps[at] for at in moments), strict=True))


def stats(lives: Iterable[Life], damaged: Iterable[str], since: datetime | None, until: datetime | None) -> Stats:
    """An interval, like the window, includes its start and not its end, so two that only touch do not overlap."""
    start, end = since or datetime.min.replace(tzinfo=UTC), until or datetime.max.replace(tzinfo=UTC)
    invalid, still_open = dict.fromkeys(damaged, "its records are damaged"), 0
    spans, ended = [], []
    for each in lives:
        if each.archived is None:
            still_open += each.created < end
        elif each.archived < each.created:
            if each.archived < end and each.created >= start:
                invalid[each.id] = "it was archived before it was created"
        elif each.created < end and each.archived >= start:
            spans.append((max(each.created, start), min(each.archived, end)))
            ended += [(each, (each.archived - each.created).total_seconds())] * (each.archived < end)
    levels = in_flight(spans)
    peak, active = max(levels.values(), default=0), sum(each.active for each, _ in ended)
    return Stats(
        since=since,
        until=until,
        peak_in_flight=peak,
        peak_at=max(levels, key=levels.__getitem__) if peak else None,
        open=still_open,
        invalid=invalid,
        archived=dict(Counter(each.state for each, _ in ended).most_common()),
        completions=sum(each.state not in _DROPPED for each, _ in ended),
        median_lifetime_seconds=median(seconds for _, seconds in ended) if ended else None,
        active_seconds=active,
        waiting_seconds=max(0.0, sum(seconds for _, seconds in ended) - active),
    )
