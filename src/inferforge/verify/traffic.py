"""From a Point's traffic to the load generator's workloads, and sending them to an arm."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from inferforge.config.datasets import read_prompts
from inferforge.load.bench import Report, Watcher, bench
from inferforge.load.tokenizer import Tokenizer, find_tokenizer, open_tokenizer
from inferforge.load.workload import Workload
from inferforge.points.schema import Grid, Point
from inferforge.points.traffic import Axes, cells, load_of
from inferforge.progress import Progress
from inferforge.verify.arms import Arm
from inferforge.verify.checks.base import Setting


def tokenizer_of(point: Point, root: Path) -> Tokenizer | None:
    """Once its server is up, a hub model's is in the local cache."""
    model = point.model
    name = model.tokenizer or model.path or model.id
    name = str(root / name) if (root / name).exists() else name
    return open_tokenizer(name) if model.tokenizer else find_tokenizer(name, model.revision)


def workload_of(
    point: Point, rivals: Sequence[Point], axes: Axes, grid: Grid, prompts: tuple[str, ...], seed: int, *, first: bool
) -> Workload:
    """One cell of the Point's traffic."""
    requests, concurrency, rate = load_of(axes, grid, point, rivals)
    return Workload(
        input_len=int(axes.get("input_len", 0)) or None,
        output_len=int(axes["output_len"]),
        requests=requests,
        concurrency=concurrency,
        rate=rate,
        cache_reuse=float(axes.get("cache_reuse", 0)),
        prompts=prompts,
        images=int(axes.get("images", 0)),
        videos=int(axes.get("videos", 0)),
        resolution=str(axes.get("resolution", "")) or None,
        ignore_eos=point.scenario.ignore_eos,
        warmup=(concurrency or 8) if first else 1,  # a new launch compiles and allocates for each shape
        steady=grid.steady,
        seed=seed,
    )


class Traffic:
    """The traffic of a pair of Points."""

    def __init__(self, points: Sequence[Point], setting: Setting) -> None:
        self._points, self._setting = points, setting
        if any(grid.videos for point in points for grid in point.scenario.grids):
            from inferforge.load.pictures import require_video

            require_video()  # before any server is launched

    @cached_property
    def tokenizer(self) -> Tokenizer | None:
        """The baseline's, for both arms."""
        return tokenizer_of(self._points[0], self._setting.root)

    @cached_property
    def _prompts(self) -> dict[str | None, tuple[str, ...]]:
        paths = {grid.dataset for grid in self._points[0].scenario.grids}
        return {path: read_prompts(self._setting.dataset(path), path) if path else () for path in paths}

    def workloads(self, arm: Arm, seed: int) -> dict[str, Workload]:
        """By cell. The first on each launch warm it up."""
        assert arm.point
        found, grid_cells = {}, cells(arm.point.scenario)
        for number, (name, (axes, grid)) in enumerate(grid_cells.items()):
            own = self._prompts[grid.dataset], seed * len(grid_cells) + number
            found[name] = workload_of(arm.point, self._points, axes, grid, *own, first=name not in arm.warmed)
        arm.warmed.update(found)
        return found

    def send(self, arm: Arm, workload: Workload, progress: Progress, watch: Watcher | None = None) -> Report:
        assert arm.endpoint
        return bench(arm.endpoint, workload, self.tokenizer, progress, watch)
