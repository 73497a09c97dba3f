"""The `stability` check: a soak at the Point's traffic, a ramp beyond it, and the highest rate within its SLO (P4)."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import pairwise
from math import ceil
from random import Random
from statistics import fmean, geometric_mean, median
from threading import Event

import msgspec
from msgspec.structs import replace

from inferforge.engines.devices import confined_to
from inferforge.engines.machine import gpu_names
from inferforge.load.ask import Reply, ask
from inferforge.load.connection import Exchange
from inferforge.load.workload import LIMITS, Workload
from inferforge.points.gates import NO_CELL
from inferforge.points.metrics import STABILITY
from inferforge.points.schema import Point
from inferforge.points.units import seconds
from inferforge.progress import Labelled, Progress
from inferforge.tasks.contract import Stability
from inferforge.verify import capacity
from inferforge.verify.arms import Arm
from inferforge.verify.checks.agreement import preamble, questions, similarity, telling_replies
from inferforge.verify.checks.base import Check, failed_requests
from inferforge.verify.procedure import step_seconds
from inferforge.verify.sample import ArmName, Pair, Sample
from inferforge.verify.traffic import Traffic

SWEEPS = 6  # the fewest, after one to warm up
QUESTIONS, AT_ONCE, ANSWER_TOKENS = 48, 8, 12
_REFUSAL = re.compile(r"HTTP (429|503)\b")


class Window(msgspec.Struct, omit_defaults=True):
    """One cell's traffic, once."""

    stage: str
    cell: str
    seconds: float  # since the start
    requests: int
    failed: int
    refused: int  # cleanly, under more load than the Point's
    e2e: float | None
    rate: float | None
    answers: list[float]  # how alike each was to the one given at rest
    processes: int
    memory_mb: float
    gpu_memory_mb: float


class StabilityCheck(Check):
    spec: Stability
    headline = {"max_rate": STABILITY["max_rate"]}

    @cached_property
    def _traffic(self) -> Traffic:
        return Traffic(self.points, self.setting)

    @cached_property
    def _soaked(self) -> dict[ArmName, Sample]:
        return {}

    def recall(self, arm: ArmName, sample: Sample) -> None:
        self._soaked.setdefault(arm, sample)

    def run(self, arm: Arm, seed: int, progress: Progress) -> Sample:
        """An arm soaks once. A gate that compares `max_rate` repeats only the search for that."""
        assert arm.point
        first, random = self._soaked.get(arm.name), Random(seed)
        if first:
            sample = Sample(cells={NO_CELL: dict(first.cells[NO_CELL])}, texts=first.texts)
        else:
            soak = Soak(self._traffic, arm, Random(f"soak {seed}"), progress)
            sample = self._soaked[arm.name] = soak.run(seconds(self.spec.duration), self.spec.ramp)
        if arm.point.scenario.slo and not sample.failure:
            step = step_seconds(seconds(self.spec.duration))
            found = capacity.highest_rates(self._traffic, arm, step, random, progress)
            sample.cells[NO_CELL]["max_rate"] = min((each.rate for each in found.values()), default=None)
            sample.detail["rates"] = found
            sample.notes += [each.note for each in found.values() if each.note]
        return sample

    def controls(self, passed: Pair, progress: Progress) -> Iterator[tuple[str, Sample]]:
        answers = [answer for _, answer in passed.candidate.texts]
        mixed = 1 - fmean(similarity(*pair, preamble(answers)) for pair in pairwise(answers))
        metrics = passed.candidate.cells[NO_CELL] | {"answer_drift": mixed, "error_rate": 0.5}
        yield "a server that mixes up its answers, and fails half of its requests", Sample(cells={NO_CELL: metrics})


class Soak:
    def __init__(self, traffic: Traffic, arm: Arm, random: Random, progress: Progress) -> None:
        assert arm.endpoint
        self._traffic, self._arm, self._endpoint, self._random = traffic, arm, arm.endpoint, random
        self._progress, self._began, self._sample = progress, time.monotonic(), Sample()
        self._windows: list[Window] = []
        self._processes: dict[int, str] = {}  # every one that was seen
        self._lasting: dict[int, str] = {}  # those that were there when the soak began

    def run(self, duration: float, ramp: tuple[float, ...]) -> Sample:
        sample, asked = self._sample, questions(self._random.getrandbits(48), QUESTIONS)
        at_rest, self._tokens = telling_replies(self._endpoint, asked, ANSWER_TOKENS, AT_ONCE, self._progress)
        sample.texts = [(text, reply.whole) for text, reply in zip(asked, at_rest, strict=True)]
        sample.failure = failed_requests(at_rest)
        self._sweep("warm-up")
        self._lasting = {pid: name for pid, (name, _) in self._arm.processes().items()}
        self._processes = {}
        sweeps: list[list[Window]] = []
        began = time.monotonic()
        while not sample.failure and (len(sweeps) < SWEEPS or time.monotonic() - began < duration):
            sweeps.append(self._sweep(f"soak {time.monotonic() - began:.0f}/{duration:.0f} s"))
        for factor in ramp:
            self._sweep(f"stress ×{factor:g}", factor)
        self._sweep("recovery")
        sample.detail["windows"] = self._windows
        if not sample.failure:
            sample.cells[NO_CELL] = self._metrics(sweeps)
        if refused := sum(window.refused for window in self._windows):
            sample.notes.append(f"Beyond the Point's load, the {self._arm.name} cleanly refused {refused:,} requests.")
        return sample

    def _sweep(self, stage: str, factor: float = 1) -> list[Window]:
        """Each cell that fits the server, once."""
        first, cells = len(self._windows), self._traffic.workloads(self._arm, self._random.getrandbits(48))
        for cell, workload in cells.items():
            if cell not in self._sample.unsupported and not self._sample.failure:
                self._window(stage, cell, _scaled(workload, factor), overload=factor > 1)
        if len(self._windows) == first and not self._sample.failure:
            self._sample.failure = f"no cell fits the server: {next(iter(self._sample.unsupported.values()))}"
        return self._windows[first:]

    def _window(self, stage: str, cell: str, workload: Workload, *, overload: bool) -> None:
        sample = self._sample
        items = self._random.sample(sample.texts, QUESTIONS if overload else AT_ONCE)
        exchanges: list[Exchange] = []
        over = Event()

        def ask_meanwhile() -> list[Reply]:
            while not (exchanges and exchanges[0].sent) and not over.wait(0.005):
                pass
            return ask(self._endpoint, [text for text, _ in items], max_tokens=self._tokens, concurrency=AT_ONCE)

        asking = (pool := ThreadPoolExecutor(1)).submit(ask_meanwhile)
        try:
            report = self._traffic.send(self._arm, workload, Labelled(self._progress, stage), exchanges.extend)
        finally:
            over.set()
            pool.shutdown(wait=False)
        replies = asking.result()
        if stage == "recovery" and all(_REFUSAL.match(reply.error or "") for reply in replies):
            replies = ask_meanwhile()  # the Point's load fills the server, so it has room only once that has drained
        if report.unsupported and stage == "warm-up":
            sample.unsupported[cell] = next(iter(report.errors))
            return
        errors = Counter(report.errors)
        refused = sum(errors.pop(text) for text in list(errors) if overload and _REFUSAL.match(text))
        # The questions come on top of the Point's load, so they may always be refused.
        errors.update(reply.error for reply in replies if reply.error and not _REFUSAL.match(reply.error))
        pairs = zip(items, replies, strict=True)
        start = preamble([answer for _, answer in sample.texts])
        alike = [similarity(old, new.whole, start) for (_, old), new in pairs if not new.error]
        processes = self._arm.processes()
        self._processes |= {pid: name for pid, (name, _) in processes.items()}
        self._windows.append(
            Window(
                stage=stage,
                cell=cell,
                seconds=round(time.monotonic() - self._began, 1),
                requests=workload.requests + len(items),
                failed=errors.total(),
                refused=refused,
                e2e=report.metrics["e2e.p50"],
                rate=report.metrics["request_throughput"],
                answers=alike,
                processes=len(processes),
                memory_mb=sum(memory for _, memory in processes.values()) / 2**20,
                gpu_memory_mb=_gpu_memory(self._arm.point) if self._arm.point and self._arm.point.gpus else 0,
            )
        )
        sample.errors += [f"{count} × {text} ({stage})" for text, count in errors.items()]
        if errors and report.metrics["error_rate"] == 1:
            sample.failure = f"every request failed: {sample.errors[-1]}"

    def _metrics(self, sweeps: list[list[Window]]) -> dict[str, float | None]:
        windows, third = self._windows, len(sweeps) // 3
        # The first third is left out of the memory's growth: pools and caches are still filling then.
        middle, last = sweeps[third:-third], sweeps[-third:]

        def growth(field: str, before: list[list[Window]]) -> list[float]:
            by_cell = zip(zip(*before, strict=True), zip(*last, strict=True), strict=True)
            medians = [[median(getattr(each, field) or 0 for each in part) for part in cell] for cell in by_cell]
            return [late / early for early, late in medians if early and late] or [1]

        alive = self._arm.processes()
        gone = Counter(name for pid, name in self._lasting.items() if pid not in alive)
        new = Counter(name for pid, name in self._processes.items() if pid not in self._lasting)
        answers = [[a for w in windows if ("stress" in w.stage) == stress for a in w.answers] for stress in (0, 1)]
        return {
            "error_rate": sum(each.failed for each in windows) / sum(each.requests for each in windows),
            "restarts": sum(count for name, count in new.items() if name in gone),
            "latency_drift": geometric_mean(growth("e2e", sweeps[:third])) - 1,
            "memory_growth": max(*growth("memory_mb", middle), *growth("gpu_memory_mb", middle)) - 1,
            "answer_drift": max((1 - fmean(alike) for alike in answers if alike), default=None),
        }


def _scaled(workload: Workload, factor: float) -> Workload:
    def times(name: str) -> int:
        return min(ceil(factor * getattr(workload, name)), int(LIMITS[name][1]))

    rate, concurrency = workload.rate and factor * workload.rate, workload.concurrency and times("concurrency")
    return replace(workload, rate=rate, concurrency=concurrency, requests=times("requests"), steady=False)


def _gpu_memory(point: Point) -> float:
    """On a shared machine, the other GPUs are other people's."""
    own, used = confined_to(point), gpu_names("memory.used")
    names = zip(gpu_names("index"), gpu_names("uuid"), used, strict=False)
    used = [memory for index, uuid, memory in names if index in own or uuid.startswith(tuple(own))] if own else used
    return sum(float(found[0]) for line in used if (found := re.match(r"\d+", line)))
