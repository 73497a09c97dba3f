"""What a Verification would cost, and the smallest gain that it could prove, before any of it is run. Pure."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import ceil, expm1, log, log1p, sqrt
from statistics import geometric_mean, median, stdev
from typing import Any

import msgspec

from inferforge.points.gates import Gate
from inferforge.points.schema import Point
from inferforge.points.traffic import cells, load_of
from inferforge.points.units import seconds, show_duration
from inferforge.tasks import acceptance
from inferforge.tasks.contract import AnyCheck, Contract, Serving, Stability
from inferforge.verify.groups import Group
from inferforge.verify.intervals import t_quantile
from inferforge.verify.procedure import (
    LONG_SCREEN_PAIRS,
    ROUNDS,
    SCREEN_PAIRS,
    confirmation_alpha,
    repeats,
    step_seconds,
)

# Taken until the Task has measured its own.
NOISE, LAUNCH_OFFSET = 0.03, 0.015  # of one run, and of one launch
LAUNCH_SECONDS, CHECK_SECONDS, TOKEN_SECONDS = 180, 60, 0.03
POWER = 0.8
_SEARCH_STEPS = 8


class Span(msgspec.Struct):
    least: float  # the screen settles it
    most: float  # the confirmation runs to its last look


class Provable(msgspec.Struct):
    expr: str
    noise: float  # of one run, in percent
    smallest_effect: float  # in percent


class Plan(msgspec.Struct):
    hours: Span
    gpu_hours: Span
    launches: Span
    gates: list[Provable]
    seconds_a_run: dict[str, float]  # by check
    assumed: list[str]


def smallest_effect(gate: Gate, noise: float, confirmation: int) -> float:
    """The true change that the confirmation's last look proves four times in five, as a fraction."""
    rounds = ROUNDS[-1]
    spread = sqrt(noise**2 + 2 * LAUNCH_OFFSET**2)  # of a round's log-ratio: two pairs, and two launches
    margin = (
        (t_quantile(rounds - 1, confirmation_alpha(confirmation)) + t_quantile(rounds - 1, 1 - POWER))
        * spread
        / sqrt(rounds)
    )
    return expm1(log1p(gate.limit) + gate.sign * margin)


def plan(contract: Contract, groups: Sequence[Group], confirmation: int, evidence: Sequence[Mapping[str, Any]]) -> Plan:
    """`groups` are the checks by their Points, and `evidence` is that of earlier Verifications, oldest first."""
    trials = [trial for each in evidence for trial in each["trials"]]
    runs: dict[str, list[Any]] = {}
    for trial in trials:  # each check's latest
        runs |= {run["check"]: [r for r in trial["runs"] if r["check"] == run["check"]] for run in trial["runs"]}
    starts = [launch["seconds"] for trial in trials for launch in trial["launches"] if "seconds" in launch]
    start, gates = median(starts or [LAUNCH_SECONDS]), acceptance.gates(contract)
    made = Plan(Span(0, 0), Span(0, 0), Span(0, 0), [], {}, [])
    for points, names in groups:
        once = pair = 0.0
        confirms = False
        for name in names:
            spec, own = contract.verification[name], [gate for gate in gates if gate.check == name]
            timed = [run["seconds"] for run in runs.get(name, ()) if "seconds" in run]
            took = made.seconds_a_run[name] = median(timed) if timed else _guess(spec, points)
            if not timed:
                made.assumed.append(f"a run of {name} takes {show_duration(took)}")
            arms, is_repeated = 1 + any(gate.relative for gate in own), repeats(spec.kind, own)
            confirms |= is_repeated and arms == 2
            if isinstance(spec, Stability) and is_repeated:  # it soaks once, and searches for `max_rate` each time
                once, took = once + arms * _guess(spec, points), _SEARCH_STEPS * step_seconds(seconds(spec.duration))
            once, pair = (once, pair + arms * took) if is_repeated else (once + arms * took, pair)
        compared = any(gate.relative for gate in gates if gate.check in names)
        servers = any(contract.verification[name].needs_server for name in names) * (1 + compared)
        for end, pairs, rounds in (("least", SCREEN_PAIRS, 0), ("most", LONG_SCREEN_PAIRS, ROUNDS[-1])):
            launches, pairs = (servers * (1 + rounds), pairs + 2 * rounds) if confirms else (servers, SCREEN_PAIRS)
            hours = (once + pairs * pair + launches * start) / 3600
            gpus = max((point.gpus for point in points), default=0)
            for span, amount in ((made.hours, hours), (made.gpu_hours, hours * gpus), (made.launches, launches)):
                setattr(span, end, getattr(span, end) + amount)
    if made.launches.most and not starts:
        made.assumed.append(f"a launch takes {show_duration(start)}")
    for gate in (gate for gate in gates if gate.claims_gain and not gate.about.by_item):
        if (noise := _noise(gate, runs.get(gate.check, []))) is None:
            noise = NOISE
            made.assumed.append(f"{gate.metric} varies by {NOISE:.0%} from run to run")
        made.gates.append(Provable(gate.expr, 100 * noise, 100 * smallest_effect(gate, noise, confirmation)))
    return made


def _guess(spec: AnyCheck, points: list[Point]) -> float:
    if isinstance(spec, Stability):
        return seconds(spec.duration) * (1.7 if points[0].scenario.slo else 1.3)  # with the ramp, and `max_rate`
    if not isinstance(spec, Serving):
        return CHECK_SECONDS
    total = 0.0
    for axes, grid in cells(points[0].scenario).values():
        requests, width, rate = load_of(axes, grid, points[0], points)
        reply = 1 + int(axes["output_len"]) * TOKEN_SECONDS
        total += requests / rate + reply if rate else ceil(requests / (width or 1)) * reply
    return total


def _noise(gate: Gate, runs: list[Any]) -> float | None:
    """Of one run, from the spread of the pairs' log-ratios, in the gate's noisiest cell."""
    by_seed: dict[int, dict[str, Any]] = defaultdict(dict)
    for run in runs:
        by_seed[run["seed"]][run["arm"]] = run["sample"].get("cells", {})
    pairs = [(arms["baseline"], arms["candidate"]) for arms in by_seed.values() if len(arms) == 2]
    ratios = []
    for cell in gate.among(pairs[0][0]) if pairs[1:] else ():
        values = [[arm.get(cell, {}).get(gate.metric) or 0 for arm in pair] for pair in pairs]
        ratios += [[after / before for before, after in values]] if min(map(min, values)) > 0 else []
    if ratios and gate.over == "geomean":
        ratios = [list(map(geometric_mean, zip(*ratios, strict=True)))]
    return max((stdev(map(log, each)) / sqrt(2) for each in ratios), default=None)
