"""Nodes with their claims, and what was observed on them, gaps included (N1, N2)."""

import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from starlette.responses import Response

from inferforge.nodes import history
from inferforge.nodes.history import Gap, Seen, Signal
from inferforge.nodes.states import URGENCY, NodeState
from inferforge.ops import node_views
from inferforge.points.units import show_duration
from inferforge.web.timeline import SPANS, Axis, Bar, span_named, utc
from inferforge.web.visit import Visit
from inferforge.wording import nodes as words

ROWS, GAPS = 25, 50  # the most Nodes on a page, and the most gaps of one that are told apart
_SPANS = {name: SPANS[name] for name in ("hour", "day", "week")}
_LEAD = 4 / 3  # the default is the idle window, and a little of what came before
_LABEL = 14  # percent of the axis that a gap's name may need


class Hole(NamedTuple):
    """A gap, as it is drawn."""

    start: float
    end: float
    name: str
    middle: float | None = None  # where its name goes, if there is room


def _name(gap: Gap, now: float) -> str:
    if gap.start is None:
        return "no earlier sample" if gap.end else "no sample"
    length = (gap.end or now) - gap.start
    return f"{'gap of' if gap.end else 'stale for'} {show_duration(length if length < 600 else length // 60 * 60)}"


def _holes(gaps: Sequence[Gap], axis: Axis) -> list[Hole]:
    """The latest are named first, as it is they that block cleanup."""
    found, edge = [], 200.0
    for gap in reversed(gaps):
        start, end = gap.start or axis.since, gap.end or axis.until
        middle = (axis(start) + axis(end)) / 2
        if has_room := edge - middle >= _LABEL * (1.5 if edge > 100 - _LABEL or middle < _LABEL else 1):
            edge = middle
        found.append(Hole(start, end, _name(gap, axis.until), middle if has_room else None))
    return found


def _hatched(holes: Sequence[Hole], axis: Axis) -> list[Bar]:
    """A collector that runs too seldom leaves a gap after every sample."""
    if len(holes) > GAPS:
        return axis.joined(Bar(hole.start, hole.end, note="one gap or more") for hole in holes)
    return [Bar(hole.start, hole.end, note=hole.name) for hole in holes]


def _layers(axis: Axis, seen: Sequence[Seen], read: Callable[[str], Signal], gpu: int | None) -> dict[str, list[Bar]]:
    """One signal, of one GPU or all. A bar's height is the share of them."""
    signs = [each.signs if gpu is None else each.signs[gpu] for each in seen]
    found = list(zip(seen, map(read, signs), map(len, signs), strict=True))
    return {
        "unrecorded": axis.joined(
            Bar(e.start, e.end, (s.unrecorded + s.active) / n) for e, s, n in found if s.unrecorded
        ),
        "active": axis.joined(Bar(e.start, e.end, s.active / n) for e, s, n in found if s.active),
        "doubted": axis.joined(Bar(e.start, e.end, s.doubted / n, e.note) for e, s, n in found if s.doubted),
    }


def _rank(node: NodeState) -> tuple[int, str]:
    return URGENCY.index(node.state), re.sub(r"\d+", lambda number: number[0].zfill(20), node.name)


def nodes(visit: Visit) -> Response:
    fleet, window, skip = node_views.fleet(visit.caller), visit.text("window"), visit.number("skip", 0)
    one, state, text = visit.text("node"), visit.text("state"), visit.text("q")
    if one:
        fleet.ledger.entry(one)
    named = [n for n in fleet.nodes if (n.name == one if one else text.lower() in f"{n.name} {n.model}".lower())]
    chosen = [node for node in sorted(named, key=_rank) if one or state in ("", node.state)]
    now, shown = time.time(), chosen[skip : skip + ROWS]
    axis = Axis(now - (span_named(window, _SPANS) or max(60, _LEAD * fleet.window)), now)
    past, counts = node_views.past(visit.caller, fleet, shown, axis.since), Counter(node.state for node in named)
    holes = {name: _holes(each.gaps, axis) for name, each in past.histories.items()}
    return visit.page(
        "nodes.html",
        fleet=fleet,
        past=past,
        shown=shown,
        axis=axis,
        claims={claim.id: claim for claim in fleet.ledger.claims},
        holes=holes,
        hatched={name: _hatched(each, axis) for name, each in holes.items()},
        most_gaps=GAPS,
        layers=partial(_layers, axis),
        signals={"Runtime": history.runtime, "GPU": history.activity},
        counts={each: counts[each] for each in URGENCY if counts[each]},
        states={claim.state for node in chosen for claim in node.claims},
        stale=sum(map(words.lacks_samples, chosen)),
        view={"window": window, "node": one, "state": state, "q": text},
        spans=_SPANS,
        skip=skip,
        total=len(chosen),
        size=ROWS,
        words=words,
        utc=utc,
    )
