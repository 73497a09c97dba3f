"""Where things go in a plot, in percent of its width and height. Pure; the templates draw them."""

from collections.abc import Iterable, Sequence
from math import ceil, floor, isfinite, log10
from typing import NamedTuple

from inferforge.points.gates import threshold
from inferforge.points.units import show_figure
from inferforge.tasks.verdict import Finding

_MARGIN = 0.1  # of a span, on either side


class Scale(NamedTuple):
    low: float
    high: float

    def __call__(self, value: float) -> float:
        return round(min(100, max(0, 100 * (value - self.low) / (self.high - self.low))), 2)

    def ticks(self, most: int = 5) -> list[float]:
        """Round values."""
        rough = (self.high - self.low) / most
        step = next(size for each in (1, 2, 5, 10) if (size := each * 10.0 ** floor(log10(rough))) >= rough)
        return [step * number for number in range(ceil(self.low / step), floor(self.high / step) + 1)]


def scale(values: Iterable[float | None], *, from_zero: bool = False) -> Scale:
    """One that has room around all of them."""
    known = [value for value in values if value is not None and isfinite(value)] or [0]
    low, high = min(*known, 0 if from_zero else known[0]), max(known)
    margin = _MARGIN * (high - low if high - low > 1e-9 * abs(high) + 1e-12 else abs(high) or 1)
    return Scale(low if from_zero else low - margin, high + margin)


def tick(value: float, unit: str) -> str:
    return show_figure(value, unit) if value >= 1000 else f"{value:g} {unit}".strip()


class Interval(NamedTuple):
    """A gate's figure and its bounds, against its threshold."""

    at: float
    low: float | None
    high: float | None
    limit: float
    passes_above: bool
    label: str
    baseline: float | None


def _values(gate: Finding) -> tuple[float | None, ...]:
    limit = threshold(gate.expr, gate.unit)
    return gate.figure, gate.low, gate.high, limit and limit[0], 0 if gate.change_unit else gate.baseline


def common_scale(gates: Iterable[Finding]) -> Scale:
    return scale(value for gate in gates for value in _values(gate))


def interval(gate: Finding, along: Scale | None = None) -> Interval | None:
    """None for a gate with no figure."""
    if gate.figure is None or not (limit := threshold(gate.expr, gate.unit)):
        return None
    along = along or common_scale([gate])
    _, low, high, _, baseline = (None if value is None else along(value) for value in _values(gate))
    return Interval(along(gate.figure), low, high, along(limit[0]), limit[1].startswith(">"), limit[1], baseline)


def quantile(ordered: Sequence[float], share: float) -> float:
    return ordered[max(0, ceil(share * len(ordered)) - 1)]


def cumulative(ordered: Sequence[float], along: Scale) -> str:
    """The SVG path of the share of values up to each, to half a percent. It ends at the largest."""
    steps = {along(quantile(ordered, half / 200)): 100 - half / 2 for half in range(1, 201)}
    return f"M{along(ordered[0])} 100" + "".join(f"H{x}V{y:g}" for x, y in steps.items())
