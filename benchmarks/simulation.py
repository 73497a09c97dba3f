"""The error rates and power of the shipped judge, by seeded simulation. Prints the tables of docs/verdicts.md.

Only the machine is simulated. A run's log-throughput is the arm's true value, plus an offset drawn at
each launch, plus a drift (a slope and a random walk, per run), plus noise.
"""

import argparse
from math import exp, log1p
from random import Random
from statistics import fmean

from timing import print_table

from inferforge.points.gates import NO_CELL, Measures, parse_gate
from inferforge.points.metrics import SERVING
from inferforge.tasks.verdict import worst
from inferforge.verify.procedure import Procedure
from inferforge.verify.sample import Pair, Sample, other

CHECKS = {"serve": Measures(SERVING)}
GAIN = parse_gate("output_throughput >= +3%", CHECKS)
P4_LATENCY = parse_gate("e2e.mean <= +5%", CHECKS)
NOISES = (0.01, 0.03, 0.10)
OFFSET = 0.015
DRIFT = 0.002


class SimulatedRig:
    """One Task's machine. It counts confirmations across candidates, as the Task's records do."""

    def __init__(self, random, gain, noise, offset, side_by_side):
        self.random, self.gain, self.noise, self.offset = random, gain, noise, offset
        self.side_by_side = side_by_side
        self.slope, self.level = random.uniform(-DRIFT, DRIFT), 0.0
        self.up, self.runs = {}, {}
        self.launches = self.confirmations = 0

    def take(self, arm, seed):
        if (arm, seed) not in self.runs:
            if not self.side_by_side:
                self.up.pop(other(arm), None)
            if arm not in self.up:
                self.up[arm] = self.random.gauss(0, self.offset)
                self.launches += 1
            self.level += self.random.gauss(self.slope, DRIFT)
            speed = log1p(self.gain) * (arm == "candidate") + self.up[arm] + self.level
            throughput, latency = (exp(sign * speed + self.random.gauss(0, self.noise)) for sign in (1, -1))
            self.runs[arm, seed] = Sample(cells={NO_CELL: {"output_throughput": throughput, "e2e.mean": latency}})
        return self.runs[arm, seed]

    def run_ahead(self, arm, seeds):
        for seed in seeds:
            self.take(arm, seed)

    def pair(self, seed, first):
        self.take(first, seed)
        return {"serve": Pair(self.take("baseline", seed), self.take("candidate", seed))}

    def relaunch(self):
        self.up.clear()

    def begin_confirmation(self):
        self.confirmations += 1
        return self.confirmations

    def verify(self, gates):
        self.relaunch()
        procedure = Procedure(gates, self, self.random)
        procedure.prepare()
        procedure.settle()
        return worst(ruling.outcome for ruling in procedure.rulings.values())


def false_passes(tasks, gain, noise, offset, side_by_side, candidates=20):
    """The share of Tasks in which any candidate passes. No other gate is there to help."""
    random = Random(f"false {gain} {noise} {offset} {side_by_side}")
    rigs = (SimulatedRig(random, gain, noise, offset, side_by_side) for _ in range(tasks))
    return fmean(any(rig.verify([GAIN]) == "pass" for _ in range(candidates)) for rig in rigs)


def power(tasks, gain, noise, side_by_side, used=0):
    """The share that passes, and the mean launches, for a candidate after `used` confirmations."""
    random = Random(f"power {gain} {noise} {side_by_side} {used}")
    rigs = [SimulatedRig(random, gain, noise, OFFSET, side_by_side) for _ in range(tasks)]
    for rig in rigs:
        rig.confirmations = used
    return fmean(rig.verify([GAIN, P4_LATENCY]) == "pass" for rig in rigs), fmean(rig.launches for rig in rigs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=4000)
    tasks = parser.parse_args().tasks
    noises = [f"noise {noise:.0%}" for noise in NOISES]
    rows = [
        [f"{gain:+.0%}", f"{offset:.1%}", "side by side" if together else "in turns"]
        + [f"{false_passes(tasks, gain, noise, offset, together):.2%}" for noise in NOISES]
        for gain in (0.03, 0)
        for offset in (0, OFFSET)
        for together in (True, False)
    ]
    print_table(["True gain", "Launch offset", "Arms", *noises], rows)
    for used in (0, 9):
        rows = [
            [f"{gain:+.0%}"] + ["{:.0%} ({:.1f})".format(*power(tasks, gain, noise, False, used)) for noise in NOISES]
            for gain in (0.05, 0.08, 0.12, 0.20, 0.50, 1.0)
        ]
        print_table([f"True gain, after {used} confirmations", *noises], rows)


if __name__ == "__main__":
    main()
