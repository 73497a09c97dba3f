"""What was observed on a Node over time, by signal, and where nothing was (N1, N2). Pure."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from math import inf
from typing import NamedTuple

from inferforge.nodes.runs import BUSY, FAULTED, HALF, LOADED, NEAR, QUIET, UNKNOWN, Run


class Seen(NamedTuple):
    """A Run, which lasts until the next sample if that came in time."""

    start: float
    end: float
    signs: str
    note: str = ""


class Gap(NamedTuple):
    start: float | None  # the sample before it; None if none is known
    end: float | None  # the sample after it; None if there is none yet


class History(NamedTuple):
    seen: list[Seen]
    gaps: list[Gap]


class Signal(NamedTuple):
    """On how many of some GPUs a signal was other than idle."""

    active: int
    doubted: int
    unrecorded: int = 0


def runtime(signs: str) -> Signal:
    """The sample of a GPU that works does not say whether a runtime is on it."""
    return Signal(
        sum(map(signs.count, LOADED + NEAR)), sum(map(signs.count, HALF + UNKNOWN + FAULTED)), signs.count(BUSY)
    )


def activity(signs: str) -> Signal:
    return Signal(signs.count(BUSY), sum(map(signs.count, HALF + UNKNOWN + FAULTED)))


def _seen(runs: Sequence[Run], width: int, now: float, max_gap: float) -> Iterator[Seen]:
    """Of one collector. What would not count toward cleanup is never shown idle."""
    ordered, ends, blank = sorted(runs, key=lambda run: run.first), {run.last for run in runs}, UNKNOWN * width
    for run, later in zip_longest(ordered, ordered[1:]):
        signs, note, end = run.signs, run.note, later.first if later else now
        if len(signs) != width or run.first > run.last:
            signs, note = blank, "an observation is unusable"
        elif run.skewed:
            signs, note = signs.replace(QUIET, UNKNOWN), note or "the clocks disagree"
        if run.previous is not None and run.previous not in ends and run is not ordered[0]:
            yield Seen(run.previous, run.previous, blank, "observations are missing")
        if run.step > max_gap:  # it has gaps, nobody knows where
            yield Seen(run.first, run.first, signs, note)
        start = run.last if run.step > max_gap else min(run.first, run.last)
        yield Seen(start, end if 0 < end - run.last <= max_gap else run.last, signs, note)


def history(collectors: Sequence[Sequence[Run]], width: int, since: float, now: float, max_gap: float) -> History:
    """From each collector's Runs of one Node. They fill each other's gaps."""
    seen = sorted(each for runs in collectors for each in _seen(runs, width, now, max_gap) if each.start <= now)
    earlier = (run.previous for runs in collectors for run in runs if run.previous is not None)
    gaps, reached = [], max((at for at in earlier if at <= since), default=-inf)
    for each in seen:
        if each.start - reached > max_gap and each.start > since and (reached > -inf or each.start - since > max_gap):
            gaps.append(Gap(reached if reached > -inf else None, each.start))
        reached = max(reached, each.end)
    if now - reached > max_gap:
        gaps.append(Gap(reached if reached > -inf else None, None))
    return History([each for each in seen if each.end >= since], gaps)
