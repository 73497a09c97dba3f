"""A Verdict in words."""

from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import replace

from inferforge.points.dimensions import dimensions, show_value
from inferforge.points.metrics import KERNEL, SERVING, STABILITY
from inferforge.points.schema import Point
from inferforge.points.traffic import short_labels
from inferforge.points.units import show_duration, show_figure
from inferforge.tasks.verdict import Finding, Verdict, weakest

_METRICS = SERVING | KERNEL | STABILITY
FULL_TABLES = 3  # a grid with more cells gets one line for each
MARKS = {"pass": "✓", "fail": "✗", "inconclusive": "?", "invalid": "!"}
MEANINGS = {
    "pass": "every gate holds",
    "fail": "the candidate does not hold up",
    "inconclusive": "the data do not settle it",
    "invalid": "this measurement cannot be trusted",
}


def describe_point(point: Point) -> str:
    devices = "CPU" if point.accelerator.is_cpu else f"{point.gpus} × {point.accelerator.model}"
    return f"{point.model.id} on {point.runtime.engine}, {devices}"


def changes(baseline: Point, changed: dict[str, object]) -> list[str]:
    before = dimensions(baseline)
    return [f"{name}: {show_value(before.get(name))} → {show_value(new)}" for name, new in changed.items()]


def notes(verdict: Verdict) -> list[str]:
    return [f"{name} is waived: {reason}" for name, reason in verdict.waived.items()] + list(verdict.notes)


def unjudged(verdict: Verdict) -> list[str]:
    return list(dict.fromkeys(gate.expr for gate in verdict.gates if gate.verdict == "skipped"))


def purpose(gate: Finding) -> str:
    """In a word or two, what a gate that nobody wrote is for."""
    return gate.expr if gate.figure is None else gate.origin.removeprefix("P4 ")


def cost(verdict: Verdict) -> str:
    launches = list(verdict.launches.values())
    parts = [f"{verdict.pairs} pair{'s' * (verdict.pairs > 1)}"] if verdict.pairs else []
    if launches:
        parts.append(
            "1 launch per arm" if launches == [1, 1] else f"{sum(launches)} launch{'es' * (sum(launches) > 1)}"
        )
    where = [f"on {' and '.join(map(str, verdict.rooms))}"] if verdict.rooms else []
    return ", ".join([*parts, show_duration(verdict.seconds), *where])


def signed(value: float, unit: str) -> str:
    return f"{value:+,.0f}{unit}" if abs(value) >= 99.95 else f"{value:+.1f}{unit}"


def show_change(found: Finding) -> str:
    return "" if found.change is None else signed(found.change, found.change_unit)


def show_measured(gate: Finding) -> str:
    return show_change(gate) or ("" if gate.candidate is None else show_figure(gate.candidate, gate.unit))


def show_interval(found: Finding) -> str:
    if found.low is None or found.high is None or found.low == found.high == 0:
        return ""
    if found.change_unit:
        return f"{signed(found.low, found.change_unit)} to {signed(found.high, found.change_unit)}"
    return f"{show_figure(found.low, found.unit)} to {show_figure(found.high, found.unit)}"


def show_bounds(gate: Finding) -> str:
    return show_interval(gate) and f"{show_interval(gate)} at {100 * (gate.confidence or 0):.4g}%"


def direction(found: Finding) -> str:
    """Better or worse, where the interval shows it."""
    if found.change is None or found.low is None or found.high is None or found.low * found.high <= 0:
        return ""
    return "better" if found.low * _METRICS[found.expr.partition(".")[2]].better > 0 else "worse"


def by_check(effects: tuple[Finding, ...]) -> dict[str, dict[str, dict[str, Finding]]]:
    """By check, cell and metric."""
    found: dict[str, dict[str, dict[str, Finding]]] = {}
    for each in effects:
        check, _, metric = each.expr.partition(".")
        found.setdefault(check, {}).setdefault(each.cell or "", {})[metric] = each
    return found


def effect_tables(effects: tuple[Finding, ...]) -> Iterator[tuple[str, dict[str, Finding]]]:
    """Each table's title and named rows: a table for each cell, or on a large grid for each main metric."""
    for check, cells in by_check(effects).items():
        if len(cells) <= FULL_TABLES and not next(iter(cells)).startswith("shape="):
            yield from ((cell.replace(",", ", ") or check, rows) for cell, rows in cells.items())
            continue
        names = short_labels(cells)
        for metric in ("output_throughput", "ttft.p99", "tpot.mean", *KERNEL):
            if rows := {names[cell] or cell: found[metric] for cell, found in cells.items() if metric in found}:
                yield metric, rows


def gate_rows(gates: tuple[Finding, ...]) -> Iterator[tuple[str, Finding]]:
    """Each gate with a name for its row. Of the cells that pass one gate, only the closest call is shown."""
    for expr, group in groupby(gates, lambda gate: gate.expr):
        cells = [gate for gate in group if gate.verdict != "skipped"]
        names = short_labels(str(gate.cell) for gate in cells)
        passed = [gate for gate in cells if gate.verdict == "pass"]
        if passed[1:]:
            yield f"{expr}, worst of {len(passed)} cells", weakest(passed)
        for gate in cells:
            if gate.verdict != "pass" or not passed[1:]:
                yield f"{expr} in {names[gate.cell]}" if gate.cell and cells[1:] else expr, gate


def as_it_stands(verdict: Verdict, gate: Finding) -> Finding:
    """The gates of a retracted verdict keep their figures, and neither pass nor fail."""
    return replace(gate, verdict="invalid") if verdict.retracted else gate


def standing_rows(verdict: Verdict) -> list[tuple[str, Finding]]:
    return [(name, as_it_stands(verdict, gate)) for name, gate in gate_rows(verdict.gates)]
