"""The cells of a Point's traffic: every workload that a gate must cover (V1)."""

from collections.abc import Iterable, Mapping
from itertools import product
from math import ceil, prod
from typing import Any

from inferforge.errors import BadInput, KeyPath
from inferforge.points.schema import Grid, Point, Scenario

AXES = (
    "input_len",
    "output_len",
    "concurrency",
    "concurrency_per_rank",
    "rate",
    "cache_reuse",
    "images",
    "videos",
    "resolution",
)
MAX_CELLS = 1000

Axes = Mapping[str, float | str]


def _axes(grid: Grid) -> dict[str, tuple[float | str, ...]]:
    values = {axis: getattr(grid, axis) for axis in AXES}
    return {axis: v if isinstance(v, tuple) else (v,) for axis, v in values.items() if v is not None}


def label(axes: Axes) -> str:
    """A cell's name, spelt the way a gate selects it."""
    return ",".join(f"{axis}={v:g}" if isinstance(v, float) else f"{axis}={v}" for axis, v in axes.items())


def short_labels(labels: Iterable[str]) -> dict[str, str]:
    """Each label without the axes on which all of them agree."""
    parts = {name: name.split(",") for name in labels}
    shared = set.intersection(*map(set, parts.values())) if parts else set()
    return {name: ",".join(axis for axis in axes if axis not in shared) for name, axes in parts.items()}


def cells(scenario: Scenario) -> dict[str, tuple[Axes, Grid]]:
    """Each cell by its label, with its value on every axis and the grid that it came from."""
    if not scenario.grids:
        raise BadInput("traffic is empty.", "Give at least one grid.", at=("scenario", "traffic"))
    found: dict[str, tuple[Axes, Grid]] = {}
    for number, grid in enumerate(scenario.grids):
        at = grid_path(scenario, number)
        axes = _axes(grid)
        _check(grid, axes, at)
        if len(found) + prod(map(len, axes.values())) > MAX_CELLS:
            raise BadInput(f"traffic has more than {MAX_CELLS} cells.", "Use fewer values.", at=at)
        for values in product(*axes.values()):
            cell = dict(zip(axes, values, strict=True))
            if label(cell) in found:
                raise BadInput(f"the cell {label(cell)} appears twice.", "Remove one.", at=at)
            found[label(cell)] = cell, grid
    return found


def default_requests(concurrency: int | None, rate: float | None) -> int:
    """Four for each stream, or thirty seconds of arrivals."""
    return max(16, ceil(30 * min(rate, 1e9)) if rate and rate > 0 else 4 * (concurrency or 1))


def load_of(axes: Axes, grid: Grid, point: Point, rivals: Iterable[Point]) -> tuple[int, int | None, float | None]:
    """A cell's requests, concurrency and rate. It has as many requests as the widest of `rivals` needs."""
    per_rank, rate = int(axes.get("concurrency_per_rank", 0)), float(axes.get("rate", 0)) or None
    concurrency = int(axes.get("concurrency", per_rank * point.ranks)) or None
    widest = per_rank * max(each.ranks for each in rivals) or concurrency
    return grid.requests or default_requests(widest, rate), concurrency, rate


def with_defaults(typed: dict[str, Any], *, has_dataset: bool) -> dict[str, Any]:
    """Traffic that was typed on a command line, with whatever it leaves unsaid filled in."""
    prompts = {} if has_dataset else {"input_len": 1024}
    return prompts | {"output_len": 128} | ({} if "rate" in typed else {"concurrency": 32}) | typed


def grid_path(scenario: Scenario, number: int) -> KeyPath:
    return ("scenario", "traffic") if isinstance(scenario.traffic, Grid) else ("scenario", "traffic", number)


def _check(grid: Grid, axes: Mapping[str, tuple[float | str, ...]], at: KeyPath) -> None:
    for axis, values in axes.items():
        if not values:
            raise BadInput(f"{axis} is an empty list.", "Give a value or leave it out.", at=(*at, axis))
    if grid.input_len is None and grid.dataset is None:
        raise BadInput("traffic has no prompts.", "Give input_len, or a dataset.", at=at)
    if grid.concurrency and grid.concurrency_per_rank:
        raise BadInput("concurrency and concurrency_per_rank are both given.", "Keep one.", at=at)
    if not (grid.concurrency or grid.concurrency_per_rank or grid.rate):
        raise BadInput("traffic has no load.", "Give concurrency, or a rate in requests a second.", at=at)
    most = max(map(int, axes.get("concurrency", (1,))))
    if grid.requests and not grid.rate and grid.requests < most:
        raise BadInput(
            f"{grid.requests} requests can never reach a concurrency of {most}.",
            "Raise requests, or leave it out to get four for each stream.",
            at=(*at, "requests"),
        )
