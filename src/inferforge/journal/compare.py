"""Results side by side, with a ratio only where the Points differ in nothing but what is under study (P3). Pure."""

import re
from collections.abc import Collection, Iterator, Sequence
from statistics import geometric_mean
from typing import Any, Literal, NamedTuple

import msgspec

from inferforge.errors import BadInput, ForgeError, suggest
from inferforge.journal.books import Imported
from inferforge.journal.entries import HARNESS, of_task, result_of
from inferforge.journal.formats import DATASET
from inferforge.journal.importing import WHOLE, described
from inferforge.points.dimensions import show_value
from inferforge.points.metrics import SERVING, Metric
from inferforge.tasks.contract import Serving
from inferforge.tasks.state import Task
from inferforge.verify.sameness import figures, identity

Arm = Literal["baseline", "candidate"]
MEAN, UNKNOWN = "geomean", "unknown"
ESSENTIAL = ("model.id", "accelerator.model", "runtime.engine", "topology.architecture")  # missed even if all lack it
_UNSET = ("model.", "runtime.image", "runtime.python", "runtime.command")  # where a Task's Point has none


class Series(NamedTuple):
    """One metric of one result."""

    name: str
    about: Metric
    cells: dict[str, float]


class Result(msgspec.Struct, kw_only=True):
    name: str
    title: str
    tool: str
    verified: bool = False
    flagged: bool = False
    dimensions: dict[str, Any]
    refused: str | None = None  # why it has no ratio to the first
    unstudied: list[str] = []  # the dimensions that, if they were under study, would give it one


class Side(NamedTuple):
    result: Result
    origin: dict[str, Any]  # the dimensions before its Task changed any
    whole: tuple[str, ...]  # see `Imported`
    series: dict[tuple[str, str], Series]  # by the metric, and the identity of its check unless that is plain serving

    def value(self, name: str, *, at_origin: bool = False) -> str:
        known = self.origin if at_origin else self.result.dimensions
        return show_value(known.get(name)) if name in known or name.startswith(self.whole) else UNKNOWN


class Row(msgspec.Struct):
    """The lists have a place for each result. Changes are in percent, against the first."""

    metric: str
    cell: str
    cells: int  # more than one for a geometric mean
    unit: str
    values: list[float | None]
    change: list[float | None]
    speedup: list[float | None]  # of a latency: the change in its inverse


class Comparison(msgspec.Struct):
    results: list[Result]
    differs: dict[str, list[str]]
    rows: list[Row]
    notes: list[str]


def of_import(record: Imported, *, flagged: bool) -> Side:
    series: dict[tuple[str, str], Series] = {}
    for cell, metrics in record.cells.items():
        for name, value in metrics.items():
            series.setdefault((name, ""), Series(name, SERVING.get(name, Metric()), {})).cells[cell] = value
    result = Result(name=record.id, title=record.title, tool=record.tool, flagged=flagged, dimensions=record.dimensions)
    return Side(result, record.dimensions, record.whole, series)


def of_arm(task: Task, arm: Arm) -> Side:
    contract, verdict = task.contract, result_of(task)
    series: dict[tuple[str, str], Series] = {}
    for gate, found in figures(contract, verdict) if verdict else ():
        cell, *more = (found.cell,) if found.cell else gate.cells or ("",)
        if not more and (value := getattr(found, arm)) is not None:
            how = "" if contract.verification[gate.check] == Serving() else identity(contract, gate.check)
            name = f"{gate.check}.{gate.metric}" if how else gate.metric
            series.setdefault((gate.metric, how), Series(name, gate.about, {})).cells.setdefault(cell, value)
    if not verdict or not series:
        raise ForgeError(f"Task {task.id} has no measured figure of a {arm}.", f"See it: iforge task show {task.id}")

    def dimensions(arm: Arm) -> dict[str, Any]:
        known = described(point) if (point := getattr(verdict, arm)) else {}
        if content := contract.files.get(known.get(DATASET, "")):
            known[DATASET] += f" ({content[:8]})"
        return known | {f"code.{repo}": at[:12] for repo, at in verdict.commits.get(arm, {}).items() if "/" not in repo}

    result = Result(
        name=f"{task.id}:{arm}",
        title=contract.title,
        tool=f"{HARNESS}@{verdict.tool}",
        verified=task.is_verified,
        flagged=of_task(task).flagged,
        dimensions=dimensions(arm),
    )
    return Side(result, dimensions("baseline"), (*WHOLE, *_UNSET) if verdict.baseline else (), series)


def compare(sides: Sequence[Side], vary: Collection[str] = (), metrics: Collection[str] = ()) -> Comparison:
    """Each against the first. `vary` names the dimensions under study, or groups of them such as `topology`."""
    names = sorted({name for side in sides for name in side.result.dimensions})
    for word in vary:
        if word.startswith("scenario"):
            raise BadInput("traffic is never under study.", "Measure both with the same.", rule="P3")
        if not any(f"{name}.".startswith(f"{word}.") for name in names):
            raise BadInput(f'none of them has the dimension "{word}".', suggest(word, names))
    for side in sides[1:]:
        side.result.refused, side.result.unstudied = _refusal(sides[0], side, names, vary)
    values = {name: [side.value(name) for side in sides] for name in (*ESSENTIAL, *names)}
    differs = {name: each for name, each in values.items() if len({*each} - {UNKNOWN}) > 1}
    keys = dict.fromkeys(key for side in sides for key in side.series)
    rows = [row for key in keys for row in _rows(sides, key)]
    for word in (each for each in metrics if not any(_is_named(row.metric, each) for row in rows)):
        raise BadInput(f'none of them has the metric "{word}".', suggest(word, (row.metric for row in rows)))
    rows = [row for row in rows if not metrics or any(_is_named(row.metric, word) for word in metrics)]
    return Comparison([side.result for side in sides], differs, rows, list(_notes(sides, values, differs)))


def _is_named(dimension: str, word: str) -> bool:
    """Another model is a thing to say in so many words."""
    return dimension == word or (dimension.startswith(f"{word}.") and dimension not in ("model.id", "model.path"))


def _refusal(first: Side, other: Side, names: Sequence[str], vary: Collection[str]) -> tuple[str | None, list[str]]:
    def differs(name: str, *, at_origin: bool) -> bool:
        return len({side.value(name, at_origin=at_origin) for side in (first, other)} - {UNKNOWN}) > 1

    # Where both began with the same value, a Task has changed it, and so it is under study.
    apart = [name for name in names if differs(name, at_origin=False) and differs(name, at_origin=True)]
    if traffic := [name for name in apart if name.startswith("scenario")]:
        return f"its traffic differs, in {', '.join(traffic)}.", []
    if not any(
        each.cells.keys() & first.series[key].cells for key, each in other.series.items() if key in first.series
    ):
        return "they have no figure of the same traffic and check.", []
    if stray := [name for name in apart if not any(_is_named(name, word) for word in vary)]:
        return f"it differs in {', '.join(stray)}. If that is what you study: --vary {' --vary '.join(stray)}", stray
    return None, []


def _rows(sides: Sequence[Side], key: tuple[str, str]) -> Iterator[Row]:
    name, about, _ = next(side.series[key] for side in sides if key in side.series)
    grids = [side.series[key].cells if key in side.series else {} for side in sides]
    has_ratio = [bool(place) and not side.result.refused for place, side in enumerate(sides)]

    def row(cell: str, count: int, values: list[float | None]) -> Row:
        base = max(values[0] or 0, 0)
        ratios = [
            v / base if may and base and v is not None else None for v, may in zip(values, has_ratio, strict=True)
        ]
        change = [None if ratio is None else 100 * (ratio - 1) for ratio in ratios]
        speedup = [100 * (1 / ratio - 1) if ratio and about.unit == "ms" else None for ratio in ratios]
        return Row(name, cell, count, about.unit, values, change, speedup)

    for cell in dict.fromkeys(cell for grid in grids for cell in grid):
        yield row(cell, 1, [grid.get(cell) for grid in grids])
    ranked = [grid if may or not place else {} for place, (grid, may) in enumerate(zip(grids, has_ratio, strict=True))]
    common = [cell for cell in ranked[0] if all(cell in grid for grid in ranked if grid)]
    if common[1:] and any(ranked[1:]) and all(grid[cell] > 0 for grid in ranked if grid for cell in common):
        yield row(
            MEAN, len(common), [geometric_mean(map(grid.__getitem__, common)) if grid else None for grid in ranked]
        )


def _notes(sides: Sequence[Side], values: dict[str, list[str]], differs: Collection[str]) -> Iterator[str]:
    results = [side.result for side in sides]
    for place, each in enumerate(results):
        if each.flagged:
            yield f"{each.name} is flagged: it rests on something that was retracted."
        unknown = dict.fromkeys(
            re.sub(r"\.(args|env|roles)\..*", r".\1.*", name) for name in values if values[name][place] == UNKNOWN
        )
        if unknown:
            yield f"Not known of {each.name}, and so not checked: {', '.join(unknown)}."
    if unverified := [each.name for each in results if not each.verified]:
        yield f"Unverified: {', '.join(unverified)}."
    if len(tools := dict.fromkeys(each.tool for each in results)) > 1:
        yield f"They were measured by different tools ({', '.join(tools)}), which alone can make a difference."
    if not differs:
        yield "No known dimension differs."
    checks = {(each.name, check) for side in sides for (_, check), each in side.series.items()}
    if len(checks) > len({name for name, _ in checks}):
        yield "Rows of one name are checks that differ in their settings, data or Point."
    yield "These ratios have no interval, and may be noise. Only a Verification proves a gain."
