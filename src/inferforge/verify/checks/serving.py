"""The `serving` check: the Point's traffic, cell by cell, through our load generator."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from inferforge.config.datasets import read_prompts
from inferforge.engines import telemetry
from inferforge.load.bench import Report, bench
from inferforge.load.connection import Exchange
from inferforge.load.tokenizer import Tokenizer, find_tokenizer, open_tokenizer
from inferforge.load.workload import Workload
from inferforge.points.metrics import SERVING, THROUGHPUTS
from inferforge.points.schema import Grid, Point
from inferforge.points.traffic import Axes, cells, load_of
from inferforge.progress import Labelled, Progress
from inferforge.tasks.contract import CheckSpec
from inferforge.verify.arms import Arm
from inferforge.verify.checks import replies
from inferforge.verify.checks.base import Check, Setting
from inferforge.verify.sample import Pair, Said, Sample

WORK_TOLERANCE = 0.02  # of the tokens in a run
BROKEN_BASELINE = 0.02  # the error rate above which a baseline is no yardstick
_HEADLINE = "output_throughput ttft.p50 ttft.p99 tpot.mean itl.p99 e2e.mean kv_capacity accept_length"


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

    def send(
        self, arm: Arm, workload: Workload, progress: Progress, watch: Callable[[Sequence[Exchange]], object] = len
    ) -> Report:
        assert arm.endpoint
        return bench(arm.endpoint, workload, self.tokenizer, progress, watch)


class ServingCheck(Check):
    headline = {name: SERVING[name] for name in _HEADLINE.split()}

    def __init__(self, spec: CheckSpec, points: Sequence[Point], setting: Setting) -> None:
        super().__init__(spec, points, setting)
        self._traffic = Traffic(points, setting)

    def run(self, arm: Arm, seed: int, progress: Progress) -> Sample:
        assert arm.endpoint and arm.point
        sample, workloads = Sample(), self._traffic.workloads(arm, seed)
        for name, workload in workloads.items():
            where = f" in {name}" if len(workloads) > 1 else ""
            arm.flush()
            before = arm.read()
            report, said = self._audited(arm, workload, Labelled(progress, name) if where else progress)
            sample.said[name] = said
            errors = [f"{count} × {message}{where}" for message, count in report.errors.items()]
            if report.unsupported:
                sample.unsupported[name] = next(iter(report.errors))
                continue
            metrics = sample.cells[name] = report.metrics | telemetry.between(before, arm.read())
            asked = workload.output_len if workload.ignore_eos else 0
            metrics["short_replies"] = sum(count < asked for count in report.requests.output_tokens if count)
            for throughput in THROUGHPUTS:
                value = metrics[throughput]
                metrics[f"{throughput}_per_gpu"] = value and value / (arm.point.gpus or 1)
            sample.errors += errors
            sample.problems += [problem.removesuffix(".") + f"{where}." for problem in report.problems]
            sample.notes += report.notes
            sample.detail[name] = {
                "workload": workload.without_prompts(),
                "report": report,
            }
            error_rate = metrics["error_rate"] or 0
            if error_rate == 1 or (arm.name == "baseline" and error_rate > BROKEN_BASELINE):
                sample.failure = f"{error_rate:.0%} of the requests failed: {errors[0]}"
                break
            if error_rate:  # a percentile must not gain from the requests that never finished
                metrics |= report.with_failures
        return sample

    def _audited(self, arm: Arm, workload: Workload, progress: Progress) -> tuple[Report, list[Said | None]]:
        read: list[Exchange] = []
        report = self._traffic.send(
            arm, workload, progress, lambda sent: read.extend(replies.audit(sent, workload.seed))
        )
        size = tokenizer.count if (tokenizer := self._traffic.tokenizer) else len
        return report, [replies.said(exchange, size) for exchange in read]

    def discrepancy(self, pairs: Sequence[Pair], *, repeatable: bool) -> str | None:
        """Another model or engine says other things in other tokens, so then there is nothing to go by."""
        if len({(point.model, point.runtime.engine) for point in self.points}) > 1 or self.setting.unrelated_servers:
            return None
        both = [(baseline, candidate) for baseline, candidate in pairs if baseline]
        for cell in both[0][0].cells if both else ():
            before, after = ([said for pair in both for said in pair[arm].said.get(cell, ())] for arm in (0, 1))
            if found := replies.discrepancy(before, after, alike=repeatable and self.setting.checks_answers):
                return found
        return None

    def unequal_work(self, baseline: Sample, candidate: Sample) -> list[str]:
        found = []
        for name in baseline.cells.keys() & candidate.cells.keys():
            for tokens in ("input_tokens", "output_tokens"):
                before, after = (sample.cells[name][tokens] or 0 for sample in (baseline, candidate))
                if abs(after - before) > WORK_TOLERANCE * before:
                    counts = f"{after:,.0f} {tokens.replace('_', ' ')} and the baseline {before:,.0f}"
                    found.append(f"The arms did unequal work in {name}: the candidate had {counts}.")
            if (cut := candidate.cells[name]["short_replies"]) and not baseline.cells[name]["short_replies"]:
                found.append(f"The arms did unequal work in {name}: the candidate cut {cut:g} of its replies short.")
        return found
