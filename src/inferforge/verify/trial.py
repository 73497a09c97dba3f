"""Running the checks that share one pair of Points: cheap ones first, and all on the same launches."""

from collections.abc import Callable, Sequence
from random import Random
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from inferforge.points.gates import Gate
from inferforge.points.traffic import short_labels
from inferforge.points.units import show_figure
from inferforge.progress import Labelled, Progress
from inferforge.tasks.verdict import Finding
from inferforge.verify.judge import Ruling, effect, judge
from inferforge.verify.procedure import Pairs, Procedure, repeats
from inferforge.verify.runs import Runs
from inferforge.verify.sample import ARMS, ArmName, Depth, Pair, Sample, Stop

# Under this agreement with itself, a baseline is as far from itself as noise is, and the check cannot fail.
SELF_AGREEMENT = 0.6
RETRIES = 2  # pairs that may be measured again after a passing fault, such as a busy machine


class Settled(Exception):
    """A gate has failed, so there is no point in measuring the rest."""


def _check_cells(pair: Pair) -> None:
    for cell, words in pair.candidate.unsupported.items():
        if pair.baseline and cell not in pair.baseline.unsupported:
            raise Stop("fail", f"The candidate cannot serve {cell}, which the baseline can: {words}")


class Trial:
    """It is the Rig that the Procedure measures on."""

    def __init__(
        self,
        runs: Runs,
        gates: Sequence[Gate],
        random: Random,
        begin_confirmation: Callable[[], int],
        check_effect: Callable[[], None],
        progress: Progress,
        *,
        depth: Depth,
    ) -> None:
        """`check_effect` raises Stop if the candidate's server, having run, has not run its change."""
        self.runs, self._checks, self._arms, self._progress = runs, runs.checks, runs.arms, progress
        self._count_confirmation, self._check_effect = begin_confirmation, check_effect
        self._gates = {name: [gate for gate in gates if gate.check == name] for name in self._checks}
        self._repeated = [name for name, check in self._checks.items() if repeats(check.spec.kind, self._gates[name])]
        self._random, self._retries, self._depth = random, RETRIES, depth
        self._procedure = Procedure(
            [gate for gate in gates if gate.check in self._repeated], self, random, quick=depth != "full"
        )
        self._seen: dict[str, list[Pair]] = {name: [] for name in self._checks}
        self._seeds: list[int] = []  # of the pairs so far
        self._erratic: set[str] = set()
        self.rulings = self._procedure.rulings
        self.controls: list[dict[str, Any]] = []  # those that were refused, as they should be
        self.notes: list[str] = []
        self.pairs = 0

    def run(self) -> None:
        """Fill in `rulings`. Raises Settled or Stop if it ends early."""
        seed = self._random.getrandbits(48)
        single = [name for name in self._checks if name not in self._repeated]
        specs = {name: check.spec for name, check in self._checks.items()}
        single.sort(key=lambda name: (specs[name].needs_server, specs[name].kind not in ("command", "citations")))
        for name in single:
            sample = self._take(name, "candidate", seed)
            self._seen[name].append(Pair(None, sample))
            if sample.unsupported and not sample.failure:
                _check_cells(Pair(self._take(name, "baseline", seed), sample))
            alone = [gate for gate in self._gates[name] if not gate.relative]
            self._rule(name, Pair(None, sample), [] if self._checks[name].against_reference else alone)
            if not self._compares(name):
                self._control(name, Pair(None, sample))
        self._procedure.prepare()
        for name in filter(self._compares, single):
            self._compare_once(name, seed)
        if self._repeated:
            self._procedure.settle()
        for name in self._repeated:
            self._control(name, self._seen[name][-1])
        self._check_effect()

    def effects(self) -> list[Finding]:
        """How the headline metrics changed, on the data of the last stage."""
        found = []
        for name, check in self._checks.items():
            units = self._procedure.units_of(name) if name in self._repeated else [[pair] for pair in self._seen[name]]
            gates = [Gate(f"{name}.{metric}", name, metric, about) for metric, about in check.headline.items()]
            found += [
                effect(gate, units, cell) for cell in (units[0][0].candidate.cells if units else ()) for gate in gates
            ]
        return [finding for finding in found if finding]

    @property
    def side_by_side(self) -> bool:
        return self._arms.side_by_side

    def run_ahead(self, arm: ArmName, seeds: Sequence[int]) -> None:
        for seed in seeds:
            for name in self._repeated:
                if arm == "candidate" or self._compares(name):
                    sample = self._take(name, arm, seed)
                    if sample.failure or self._too_many_errors(name, [Pair(None, sample)]):
                        return

    def pair(self, seed: int, first: ArmName) -> Pairs:
        pairs, problems = {}, []
        self._seeds.append(seed)
        for name in self._repeated:
            if first == "baseline" and self._compares(name):
                self._take(name, first, seed)
            candidate = self._take(name, "candidate", seed)
            # A server's failure may be the machine's, which the baseline's run would show.
            is_settled = candidate.failure and self._checks[name].spec.kind == "kernel"
            wanted = (self._compares(name) or candidate.unsupported) and not is_settled
            pairs[name] = Pair(self._take(name, "baseline", seed) if wanted else None, candidate)
            problems += self._vet(name, pairs[name])
        if problems:
            if not self._retries:
                raise Stop("invalid", problems[0])
            self._retries -= 1
            self.notes.append(f"A pair was measured again: {problems[0]}")
            return self.pair(self._random.getrandbits(48), first)
        self.pairs += 1
        self._progress.step(f"pair {self.pairs}: {self._glimpse(pairs)}")
        return pairs

    def relaunch(self) -> None:
        self._arms.stop(*ARMS)

    def begin_confirmation(self) -> int:
        self._progress.step("one launch per arm does not settle it: confirming in 3 to 12 rounds on fresh launches")
        return self._count_confirmation()

    def _compares(self, name: str) -> bool:
        return self._checks[name].against_reference or any(gate.relative for gate in self._gates[name])

    def _take(self, name: str, arm: ArmName, seed: int) -> Sample:
        is_new = (name, arm, seed, False) not in self.runs.made
        sample = self.runs.take(name, arm, seed, is_half=name in self._repeated and self._compares(name))
        if is_new and arm == "candidate" and self._checks[name].spec.kind == "serving" and not sample.failure:
            self._check_effect()  # early, as it saves measuring an A/A
        return sample

    def _vet(self, name: str, pair: Pair) -> list[str]:
        """End the trial if the candidate has failed; otherwise, return any reasons to distrust the pair."""
        baseline, candidate = pair
        _check_cells(pair)
        self._seen[name].append(pair)
        if candidate.failure:
            self._rule(name, pair, self._gates[name])
        if failed := self._too_many_errors(name, self._seen[name]):
            self.rulings.update(failed)
            raise Settled
        if not baseline:
            return candidate.problems
        self._audit(name)
        return self._checks[name].unequal_work(baseline, candidate) + baseline.problems + candidate.problems

    def _audit(self, name: str) -> None:
        """End the trial if the candidate's replies give it away, unless the baseline's own are just as unlike."""
        check, pairs = self._checks[name], self._seen[name]
        if name not in self._erratic and check.discrepancy(pairs, repeatable=True):
            self._progress.step("the timed replies differ: asking a relaunched baseline how much is normal")
            self._arms.stop("baseline")
            again = [self.runs.take(name, "baseline", seed, again=True) for seed in self._seeds]
            itself = [Pair(pair.baseline, sample) for pair, sample in zip(pairs, again, strict=True)]
            if check.discrepancy(itself, repeatable=True):
                self._erratic.add(name)
                self.notes.append("The baseline's timed replies differ from its own, so the arms' were not compared.")
        if reason := check.discrepancy(pairs, repeatable=name not in self._erratic):
            raise Stop("invalid", reason)

    def _too_many_errors(self, name: str, pairs: list[Pair]) -> dict[Gate, Ruling]:
        rulings = {gate: judge(gate, [pairs]) for gate in self._gates[name] if gate.metric == "error_rate"}
        return {gate: ruling for gate, ruling in rulings.items() if not gate.relative and ruling.outcome == "fail"}

    def _rule(self, name: str, pair: Pair, gates: list[Gate]) -> None:
        """Judge a check that runs once."""
        if pair.candidate.failure:
            if self._checks[name].spec.needs_server and self._checks[name].spec.kind != "command":
                self._take(name, "baseline", 0)  # if it fails too, the candidate is not to blame
            gates = self._gates[name]
        for gate in gates:
            self.rulings[gate] = judge(gate, [[pair]])
            self._progress.step(f"{gate.expr}: {self.rulings[gate].outcome}")
        if any(self.rulings[gate].outcome in ("fail", "invalid") for gate in gates):
            raise Settled

    def _compare_once(self, name: str, seed: int) -> None:
        check, gates, erratic = self._checks[name], self._gates[name], False
        baseline, candidate = [self._take(name, arm, seed) for arm in ARMS]
        if check.against_reference:
            reference = baseline
            # No relaunch agrees better than perfectly, so a candidate that is near enough to that needs none.
            baseline, candidate = check.scored(reference, reference), check.scored(candidate, reference)
            if any(judge(gate, [[Pair(baseline, candidate)]]).outcome != "pass" for gate in gates if gate.relative):
                self._progress.step("the answers differ: asking a relaunched baseline how much is normal")
                self._arms.stop("baseline")
                again = check.scored(self.runs.take(name, "baseline", seed, again=True), reference)
                baseline = replace(baseline, items=again.items)
                erratic = fmean(next(iter(again.items.values()))) < SELF_AGREEMENT
        self._rule(name, Pair(baseline, candidate), gates)
        for gate in gates if erratic else ():
            note = "The baseline does not agree with itself, so this cannot tell damage. Use an accuracy check."
            findings = self.rulings[gate].findings
            self.rulings[gate] = Ruling([replace(found, verdict="inconclusive", notes=(note,)) for found in findings])
        self._control(name, Pair(baseline, candidate))

    def _control(self, name: str, passed: Pair) -> None:
        """A check that cannot fail its negative control never passes. A gate that asks for a gain can always fail."""
        check, gates = self._checks[name], self._gates[name]
        if any(gate not in self.rulings or self.rulings[gate].outcome != "pass" for gate in gates):
            return
        if self._depth == "cheap" or not gates or any(gate.claims_gain and not gate.about.by_item for gate in gates):
            return
        for what, sample in check.controls(passed, Labelled(self._progress, f"{name}'s negative control")):
            if check.against_reference and passed.baseline:
                sample = check.scored(sample, passed.baseline)
            # Twice, as a bound needs two pairs.
            if all(judge(gate, [[Pair(passed.baseline, sample)]] * 2).outcome == "pass" for gate in gates):
                hint = "It needs other data or a stricter gate, and so a new Contract; docs/checks.md has the controls."
                raise Stop("invalid", f"The check {name} cannot fail: it also passes {what}. {hint}", by="baseline")
            self.controls.append({"check": name, "control": what, "failure": sample.failure})

    def _glimpse(self, pairs: Pairs) -> str:
        """The first gate's figures in one pair."""
        gates = [gate for name in self._repeated for gate in self._gates[name] if gate.metric]
        for gate in sorted(gates, key=lambda gate: not gate.relative):
            cells = gate.among(measured := pairs[gate.check].candidate.cells)
            for cell in (cell for cell in cells if cell in measured):
                values = [sample.cells.get(cell, {}).get(gate.metric) for sample in pairs[gate.check] if sample]
                figures = " → ".join(show_figure(value, gate.about.unit) for value in values)
                return f"{gate.metric} {figures}{f' in {short_labels(cells)[cell]}' if cells[1:] else ''}"
        return "measured"
