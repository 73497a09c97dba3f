"""Tasks in flight, as lanes over time (J4)."""

import time
from collections import defaultdict
from collections.abc import Iterable
from itertools import zip_longest
from typing import NamedTuple

from starlette.responses import Response

from inferforge.journal.stats import Life, in_flight
from inferforge.ops import views
from inferforge.ops.flight import flight
from inferforge.points.units import show_duration
from inferforge.store.index import Row
from inferforge.tasks.state import NO_PERSON
from inferforge.web.timeline import SPANS, Axis, Bar, span_named, utc
from inferforge.web.visit import Visit
from inferforge.wording import stats

FITTED, LANES = 50, 100  # on a page: in a window that fits them, and in any other
STRETCHES = {
    "open": "not started",
    "running": "running",
    "person": "waiting for a person",
    "means": "waiting for GPUs or the model",
    "verified": "verified, and later taken up again",
}


class Lane(NamedTuple):
    row: Row
    start: float
    end: float  # its archive, or now
    bars: dict[str, list[Bar]]  # by the keys of STRETCHES
    summary: str


def _lane(row: Row, life: Life, axis: Axis, now: float) -> Lane:
    end, bars = life.archived.timestamp() if life.archived else now, defaultdict(list)
    for move, later in zip_longest(life.moves, life.moves[1:]):
        kind = ("means" if move.waits_for in NO_PERSON else "person") if move.state == "waiting" else move.state
        if (start := move.at.timestamp()) < (stop := later.at.timestamp() if later else end):
            bars[kind if kind in STRETCHES else "verified"].append(Bar(start, stop))
    spent = (f"{show_duration(sum(bar.end - bar.start for bar in bars[kind]))} {STRETCHES[kind]}" for kind in bars)
    return Lane(row, life.created.timestamp(), end, {k: axis.joined(bars[k]) for k in bars}, ", ".join(spent))


def _levels(lanes: Iterable[Lane], axis: Axis) -> list[tuple[float, int]]:
    """How many are in flight from each place on."""
    spans = ((max(lane.start, axis.since), min(lane.end, axis.until)) for lane in lanes)
    return [(axis(at.timestamp()), n) for at, n in in_flight((utc(a), utc(b)) for a, b in spans if a < b).items()]


def lanes(visit: Visit) -> Response:
    now, name, skip = int(time.time()) + 1, visit.text("window"), visit.number("skip", 0)
    until, span = min(visit.number("until", now) or now, now), span_named(name, SPANS)
    found = flight(visit.caller, until, span, size := LANES if span else FITTED, skip)
    axis, groups = Axis(found.since, found.until), defaultdict(list)
    shown = [_lane(row, life, axis, now) for row, life in sorted(found.tasks, key=lambda each: each[1].created)]
    for lane in shown:
        groups[lane.row.workstream or ""].append(lane)
    archived = {row.id for row, life in found.tasks if life.archived}
    return visit.page(
        "lanes.html",
        found=found,
        axis=axis,
        groups=sorted(groups.items(), key=lambda group: (not group[0], group[0])),
        everything=_levels(shown, axis),
        archived=_levels((lane for lane in shown if lane.row.id in archived), axis),
        has_tasks=bool(shown or views.counts(visit.caller)),
        command=f"iforge journal stats --since {utc(axis.since):%FT%T} --until {utc(axis.until):%FT%T}",
        window=name,
        spans=SPANS,
        until=until if until < now else None,
        later=until + span if span and until + span < now else None,
        skip=skip,
        size=size,
        stretches=STRETCHES,
        words=stats,
    )
