"""Gates: the small language of Acceptance and SLOs.

gate  = check | [each | geomean] "(" term ")" op limit | term op limit
term  = [check "."] metric ["[" axis "=" value, … "]"]
limit = number [unit] (absolute) | ("+" | "-") number ("%" | "pt") (against the baseline)
"""

import operator
import re
from collections.abc import Iterable, Mapping
from typing import Literal

import msgspec

from inferforge.errors import BadInput, suggest
from inferforge.points.metrics import Metric
from inferforge.points.traffic import Axes, label
from inferforge.points.units import NUMBER, scale

NO_CELL = ""
_OPERATORS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
_TERM = re.compile(r"(?:(?P<over>\w+) ?\( ?)?(?P<name>[\w.@/-]+) ?(?:\[(?P<where>[^\]]*)\] ?)?(?(over)\) ?)")
_LIMIT = re.compile(rf"(?P<op>[<>]=?) ?(?P<sign>[+-]?) ?(?P<number>{NUMBER}) ?(?P<unit>[^\s\d.,]*)")
_EXAMPLES = 'Write it like "serve.output_throughput >= +3%" or "serve.ttft.p99 <= 800ms".'


class Measures(msgspec.Struct, frozen=True):
    """What one check offers to gates. With `metrics` None, it may report any name.

    With no `cells`, they are a kernel's shapes, which are known only once it runs.
    """

    metrics: Mapping[str, Metric] | None
    cells: Mapping[str, Axes] = msgspec.field(default_factory=lambda: {NO_CELL: {}})


class Gate(msgspec.Struct, frozen=True):
    """A parsed gate. Without a metric, it asks only that the check succeeds."""

    expr: str
    check: str
    metric: str = ""
    about: Metric = Metric()
    cells: tuple[str, ...] = (NO_CELL,)  # if empty, all that were measured
    over: Literal["", "each", "geomean"] = ""
    op: str = ">="
    limit: float = 0.0  # in the metric's unit; for a relative gate, a fraction (0.03 for +3% or +3pt)
    relative: Literal["", "%", "pt"] = ""

    @property
    def sign(self) -> int:
        """+1 if the gate wants the metric high, -1 if low."""
        return 1 if self.op.startswith(">") else -1

    @property
    def claims_gain(self) -> bool:
        return bool(self.relative) and self.sign * self.limit >= 0

    def holds(self, value: float) -> bool:
        return bool(_OPERATORS[self.op](value, self.limit))

    def among(self, measured: Iterable[str]) -> list[str]:
        """Its cells, by their full names. A shape's is its number and then its sizes."""
        named = {name.partition(" (")[0]: name for name in measured}
        return [named.get(cell, cell) for cell in self.cells or named]


def _tidy(text: str) -> str:
    return " ".join(text.translate({ord("≥"): ">=", ord("≤"): "<=", ord("−"): "-"}).split())


def spelt(text: str) -> str:
    """A comparison as a Gate spells it, where the checks that will judge it are not yet known."""
    if not ((term := _TERM.match(expr := _tidy(text))) and _LIMIT.fullmatch(expr, term.end())):
        raise BadInput(f'cannot read the gate "{expr}".', _EXAMPLES)
    return expr


def threshold(expr: str, unit: str) -> tuple[float, str] | None:
    """A Gate's limit as its Findings count it (in percent or points, or else in `unit`), and as it is written."""
    if not ((term := _TERM.match(expr)) and (limit := _LIMIT.fullmatch(expr, term.end()))):
        return None
    is_relative = limit["sign"] and limit["unit"].lower() in ("%", "pt")
    size = 1 if is_relative else Metric(unit).units.get(limit["unit"].lower(), 1)
    return float(limit["sign"] + limit["number"]) * size, limit[0]


def parse_gate(text: str, checks: Mapping[str, Measures]) -> Gate:
    """Parse `text` against the checks at hand. The check's name may be left out where only one has the metric."""
    term = _TERM.match(expr := _tidy(text))
    if term and term["name"] == expr:
        if expr not in checks:
            raise BadInput(f'"{expr}" is neither a check nor a comparison.', suggest(expr, checks) or _EXAMPLES)
        return Gate(expr, expr, cells=tuple(checks[expr].cells))
    limit = term and _LIMIT.fullmatch(expr, term.end())
    if not term or not limit:
        raise BadInput(f'cannot read the gate "{expr}".', _EXAMPLES)
    over = (term["over"] or "").lower()
    if over not in ("", "each", "geomean"):
        raise BadInput(f'unknown function "{over}".', suggest(over, ["each", "geomean"]))
    check, metric, about = _find_metric(term["name"], checks)
    if about.better and about.better != (1 if limit["op"].startswith(">") else -1):
        better, op = ("higher", ">=") if about.better > 0 else ("lower", "<=")
        raise BadInput(f'"{expr}" asks for a worse {metric}: {better} is better.', f'Did you mean "{op}"?')
    value, relative = _limit(float(limit["sign"] + limit["number"]), bool(limit["sign"]), limit["unit"], about)
    cells = _select(term["where"], checks[check].cells)
    return Gate(expr, check, metric, about, cells, over, limit["op"], value, relative)  # type: ignore[arg-type]


def _find_metric(name: str, checks: Mapping[str, Measures]) -> tuple[str, str, Metric]:
    check, _, metric = name.partition(".")
    if check in checks and metric and checks[check].metrics is None:
        return check, metric, Metric()
    known = {
        f"{owner}.{metric}": (owner, metric, about)
        for owner, measures in checks.items()
        for metric, about in (measures.metrics or {}).items()
    }
    matches = [found for full, found in known.items() if name.lower() in (full.lower(), found[1])]
    if len(matches) > 1:
        raise BadInput(f'several checks measure "{name}".', f'Name one, like "{matches[0][0]}.{name}".')
    if not matches:
        short = [] if check in checks else [found[1] for found in known.values()]
        open_ended = [f"{owner}.{metric or name}" for owner, m in checks.items() if m.metrics is None]
        hint = suggest(name, [*short, *known, *open_ended]) or "Add a check under verification."
        raise BadInput(f'unknown metric "{name}".', hint)
    return matches[0]


def _limit(number: float, signed: bool, unit: str, about: Metric) -> tuple[float, str]:
    if signed and unit.lower() in ("%", "pt"):
        if unit != "%" and not about.by_item:
            raise BadInput("points suit only scores such as accuracy.", f'Did you mean "{number:+g}%"?')
        if about.unit == "share" and not about.by_item:
            raise BadInput("a rate that may be zero has no percent change.", 'Give a limit, like "<= 1%".')
        if number <= -100:
            raise BadInput(f"nothing can fall by {-number:g}%.", "Half the baseline is -50%.")
        return number / 100, unit.lower()
    if unit == "%" and about.unit != "share":
        raise BadInput(f'"{number:g}%" needs a sign.', f'Did you mean "+{number:g}%" or "-{number:g}%"?')
    if unit.lower() in ("x", "×"):
        raise BadInput(f'unknown unit "{unit}".', f'Did you mean "{(number - 1) * 100:+g}%"?')
    if signed and (number >= 0 or about.unit):
        raise BadInput("a signed limit is a change in percent.", f'Did you mean "{number:+g}%"?')
    value = number * scale(unit, about.units)
    if about.unit == "share" and value > 1:
        raise BadInput(f"{number:g}{unit} is more than the whole.", "Write a share like 0.95 or 95%.")
    return value, ""


def _select(where: str | None, cells: Mapping[str, Axes]) -> tuple[str, ...]:
    if not cells and where is not None:
        if not (shape := re.fullmatch(r" ?shape ?= ?([1-9]\d*) ?", where)):
            raise BadInput(f"cannot select [{where}] of a kernel.", "Name a shape by its number from 1: [shape=2]")
        return (f"shape={shape[1]}",)
    chosen = dict(cells)
    for condition in [] if where is None else where.split(","):
        axis, _, value = (part.strip() for part in condition.partition("="))
        options = {label({axis: axes[axis]}) for axes in chosen.values() if axis in axes}
        if not options:
            axes = dict.fromkeys(name for axes in cells.values() for name in axes)
            raise BadInput(f'the traffic has no axis "{axis}".', suggest(axis, axes) or "This check has no grid.")
        wanted = float(value) if re.fullmatch(NUMBER, value) else value
        chosen = {name: axes for name, axes in chosen.items() if axes.get(axis) == wanted}
        if not chosen:
            raise BadInput(f"no cell has {axis}={value}.", suggest(f"{axis}={value}", sorted(options)))
    return tuple(chosen)
