"""Where things go along a time axis, in percent of its width. Pure; timeline.html draws it. Times are Unix times."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from inferforge.errors import BadInput, suggest
from inferforge.web.plots import Scale

MINUTE, HOUR, DAY = 60, 3600, 86400
SPANS = {"hour": HOUR, "day": DAY, "week": 7 * DAY, "month": 30 * DAY}
_STEPS = [
    *(unit * each for unit in (1, MINUTE) for each in (1, 2, 5, 10, 15, 30)),
    *(HOUR * each for each in (1, 2, 3, 6, 12)),
    *(DAY * each for each in (1, 2, 3, 7, 14, 28, 91)),
]
_TICKS = 9  # at most
_EDGE = 2  # percent at either end, where a tick's name has no room
_MONDAY = 4 * DAY
_SLIVER = 0.3  # percent: anything narrower can hardly be seen


def utc(at: float) -> datetime:
    """A colleague's clock, or file, can say anything."""
    return datetime.fromtimestamp(min(max(0, at), 2e11), UTC)


def span_named(name: str, spans: Mapping[str, int]) -> int | None:
    """None for a page's own default."""
    if name and name not in spans:
        raise BadInput(f'there is no window "{name[:40]}".', suggest(name, spans))
    return spans.get(name)


class Bar(NamedTuple):
    start: float
    end: float
    share: float = 1  # of the height
    note: str = ""


class Axis(NamedTuple):
    since: float
    until: float

    def __call__(self, at: float) -> float:
        return Scale(self.since, self.until)(at)

    def place(self, start: float, end: float) -> str:
        """As CSS."""
        return f"--at:{self(start):g}%;--for:{self(end) - self(start):.2f}%"

    def name(self, at: float) -> str:
        """As exactly as the axis can tell."""
        return f"{utc(at):%-d %b %T}" if self.until - self.since < HOUR else f"{utc(at):%-d %b %R}"

    @property
    def line(self) -> str:
        first, last = utc(self.since), utc(self.until)
        time, day = "%T" if self.until - self.since < HOUR else "%R", "%-d %b %Y, "
        return f"{first.strftime(day + time)} to {last.strftime(day * (first.date() != last.date()) + time)} UTC"

    def ticks(self) -> list[tuple[float, str]]:
        """Round times, by their place."""
        rough = (self.until - self.since) / _TICKS
        step = next((each for each in _STEPS if each >= rough), 364 * DAY * int(rough // (364 * DAY) + 1))
        first = int(self.since + (_MONDAY - self.since) % step)
        form = "%T" if step < MINUTE else "%R" if step < DAY else "%b %Y"
        return [
            (self(at), utc(at).strftime("%-d %b" if step < 91 * DAY and not at % DAY else form))
            for at in range(first, int(self.until) + 1, step)
            if _EDGE <= self(at) <= 100 - _EDGE
        ]

    def joined(self, bars: Iterable[Bar]) -> list[Bar]:
        """Those in view. Like neighbours become one; so do slivers, which take the greatest share, so none is lost."""
        sliver, found = (self.until - self.since) * _SLIVER / 100, list[Bar]()
        for bar in sorted(bar for bar in bars if bar.share and bar.end >= self.since and bar.start <= self.until):
            last = found[-1] if found else None
            if last and (
                (bar.start <= last.end and (bar.share, bar.note) == (last.share, last.note))
                or max(bar.end, last.end) - last.start <= sliver
            ):
                found[-1] = Bar(last.start, max(last.end, bar.end), max(last.share, bar.share), last.note or bar.note)
            else:
                found.append(bar)
        return found
