"""The highest rate of arrivals at which a server still meets its Point's SLO."""

from collections.abc import Callable
from math import ceil, sqrt
from random import Random
from statistics import median

import msgspec
from msgspec.structs import replace

from inferforge.load.bench import Requests
from inferforge.load.workload import Workload
from inferforge.points.chain import slo_gates
from inferforge.points.gates import Gate
from inferforge.points.traffic import cells, label
from inferforge.progress import Labelled, Progress
from inferforge.verify.arms import Arm
from inferforge.verify.traffic import Traffic

PRECISION = 0.05
DOUBLINGS, HALVINGS = 10, 4
_FEWEST_REQUESTS = 16
_BACKLOG = 0.1  # of the time over which the requests arrive
_LOAD = ("concurrency", "concurrency_per_rank", "rate")


class Capacity(msgspec.Struct):
    rate: float = 0.0
    steps: list[tuple[float, str | None]] = []  # each rate that was tried, and what it missed
    note: str = ""


def search(meets: Callable[[float], bool], start: float) -> float:
    """The highest rate that `meets`, from below; 0 if none was found."""
    low, high, rate = 0.0, 0.0, start
    while start / 2**HALVINGS <= rate <= start * 2**DOUBLINGS:
        low, high = (rate, high) if meets(rate) else (low, rate)
        if low and high and high <= low * (1 + PRECISION):
            break
        rate = sqrt(low * high) if low and high else 2 * low if low else high / 2
    return low


def _falls_behind(requests: Requests) -> bool:
    """Whether the queue grows. An SLO on the gaps between tokens would never show that."""
    waits, span = [wait for wait in requests.ttft if wait is not None], requests.scheduled[-1] or 0
    quarter = len(waits) // 4
    return bool(quarter) and median(waits[-quarter:]) - median(waits[:quarter]) > _BACKLOG * span


def highest_rates(traffic: Traffic, arm: Arm, step: float, random: Random, progress: Progress) -> dict[str, Capacity]:
    """For each kind of request that has a limit to meet, whatever its load in the Point."""
    assert arm.point
    limits = [gate for gate in slo_gates(arm.point) if gate.sign < 0]
    kinds: dict[str, tuple[Workload, list[Gate]]] = {}
    for cell, workload in traffic.workloads(arm, 0).items():
        kind = label({axis: value for axis, value in cells(arm.point.scenario)[cell][0].items() if axis not in _LOAD})
        if gates := [gate for gate in limits if cell in gate.cells]:
            kinds[kind] = workload, kinds.get(kind, (workload, []))[1] + gates
    found = {kind: _capacity(traffic, arm, *kinds[kind], step, random, Labelled(progress, kind)) for kind in kinds}
    return {kind: capacity for kind, capacity in found.items() if capacity}


def _capacity(
    traffic: Traffic, arm: Arm, workload: Workload, gates: list[Gate], step: float, random: Random, progress: Progress
) -> Capacity | None:
    found, first = Capacity(), traffic.send(arm, replace(workload, seed=random.getrandbits(48)), progress)

    def meets(rate: float) -> bool:
        requests, seed = max(_FEWEST_REQUESTS, ceil(rate * step)), random.getrandbits(48)
        paced = replace(workload, rate=rate, concurrency=None, requests=requests, steady=False, seed=seed, warmup=1)
        report = traffic.send(arm, paced, Labelled(progress, f"{rate:.3g} req/s"))
        figures = report.metrics
        missed = [gate.expr for gate in gates if (value := figures.get(gate.metric)) is None or not gate.holds(value)]
        if _falls_behind(report.requests):
            missed.append("it falls behind")
        found.steps.append((rate, next(iter([*report.errors, *missed, *report.problems]), None)))
        if report.problems and not (missed or report.errors):
            found.note = f"The {arm.name}'s max_rate may be higher. At {rate:.3g} req/s: {report.problems[0]}"
        return not found.steps[-1][1]

    if first.unsupported:
        return None
    found.rate = search(meets, first.metrics["request_throughput"] or 1)
    return found
