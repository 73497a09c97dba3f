"""The judge: one gate and the data so far in, a ruling out. Pure, and the only code that knows "better" (V4).

A relative gate is judged on log-ratios, turned so that higher is always better.
"""

from collections.abc import Sequence
from math import expm1, inf, isfinite, log, log1p
from statistics import fmean, geometric_mean
from typing import NamedTuple

from msgspec.structs import replace

from inferforge.errors import suggest
from inferforge.points.gates import Gate
from inferforge.points.traffic import short_labels
from inferforge.tasks.verdict import Finding, GateOutcome, Outcome, worst
from inferforge.verify.intervals import Interval, of_differences, of_mean, of_share
from inferforge.verify.sample import Pair, Sample, Unit

PLAIN_ALPHA = 0.025  # for the bound that fails a gate, and for intervals that decide nothing
ITEM_ALPHA = 0.05
CELL_MARGIN = 0.20  # under a no-regression gate, how much worse no cell may be


class Look(NamedTuple):
    """How sure a pass must be: its bound at `alpha` must clear the threshold by `clearance`."""

    alpha: float
    clearance: float = 0.0


PLAIN = Look(PLAIN_ALPHA)


class Ruling(NamedTuple):
    findings: list[Finding]
    lead: float = inf  # how far the mean is past the threshold; negative if short of it

    @property
    def outcome(self) -> Outcome:
        return worst(finding.verdict for finding in self.findings)


class _Unmeasured(Exception):
    pass


def unjudged(gate: Gate, verdict: GateOutcome, *notes: str, cell: str | None = None) -> Finding:
    return Finding(expr=gate.expr, cell=cell, verdict=verdict, unit=gate.about.unit, notes=notes)


def judge(gate: Gate, units: Sequence[Unit], look: Look = PLAIN) -> Ruling:
    pairs = [pair for unit in units for pair in unit]
    if failure := next((pair.candidate.failure for pair in pairs if pair.candidate.failure), None):
        return Ruling([unjudged(gate, "fail", failure)])
    if not gate.metric:
        return Ruling([unjudged(gate, "pass")])
    if gate.about.by_item:
        return Ruling([_by_item(gate, pairs[0])])
    samples = [sample for pair in pairs for sample in (pair if gate.relative else pair[1:]) if sample]
    wanted = gate.among(samples[0].cells)
    cells = [cell for cell in wanted if all(cell in sample.cells for sample in samples)]
    unfit = [unjudged(gate, "unsupported", cell=cell) for cell in wanted if cell not in cells]
    groups = [cells] if gate.over == "geomean" else [[cell] for cell in cells]
    try:
        if not cells:
            raise _Unmeasured("no cell that this gate selects exists, or fits the server")
        if gate.relative and gate.sign > 0 and any(_has_nothing(gate, pair, cells) for pair in pairs):
            return Ruling([unjudged(gate, "fail", f"The candidate's {gate.metric} was 0.")])
        if not gate.relative:
            rulings = [Ruling([_absolute(gate, pairs, group)]) for group in groups]
        elif gate.claims_gain or gate.over == "each":
            rulings = [_relative(gate, units, group, look) for group in groups]
        else:
            rulings = [_no_regression(gate, units, cells, look)]
    except _Unmeasured as error:
        return Ruling([unjudged(gate, "invalid", str(error))])
    return Ruling([f for ruling in rulings for f in ruling.findings] + unfit, min(r.lead for r in rulings))


def effect(gate: Gate, units: Sequence[Unit], cell: str) -> Finding | None:
    """How a metric changed in one cell, with a plain interval and no verdict; None if it was not measured.

    Where the baseline did not run, it is the candidate's figure alone.
    """
    try:
        if not units[0][0].baseline:
            return replace(_absolute(gate, [pair for unit in units for pair in unit], [cell]), verdict=None)
        return _finding(gate, units, [cell], of_mean(_gains(gate, units, [cell]), PLAIN_ALPHA), PLAIN_ALPHA)
    except _Unmeasured:
        return None


def _value(gate: Gate, sample: Sample | None, cells: list[str], *, positive: bool = False) -> float:
    """The metric in one run; over several cells, its geometric mean."""
    values = []
    for cell in cells:
        metrics = sample.cells.get(cell, {}) if sample else {}
        value = metrics.get(gate.metric)
        if value is None or not isfinite(value):
            hint = "" if gate.metric in metrics else suggest(gate.metric, metrics)
            raise _Unmeasured(f"{gate.check} did not measure {gate.metric}. {hint}".strip())
        if value <= 0 and (positive or cells[1:]):
            raise _Unmeasured(f"{gate.metric} was {value:g}, and a ratio needs values above zero.")
        values.append(value)
    return geometric_mean(values) if values[1:] else values[0]


def _has_nothing(gate: Gate, pair: Pair, cells: list[str]) -> bool:
    return any(_value(gate, pair.candidate, [cell]) == 0 < _value(gate, pair.baseline, [cell]) for cell in cells)


def _gains(gate: Gate, units: Sequence[Unit], cells: list[str]) -> list[float]:
    def gain(pair: Pair) -> float:
        baseline, candidate = (_value(gate, sample, cells, positive=True) for sample in pair)
        return gate.sign * log(candidate / baseline)

    return [fmean(map(gain, unit)) for unit in units]


def _decide(gains: list[float], threshold: float, look: Look) -> tuple[Outcome, Interval, float]:
    """The outcome, with the interval that shows it and that interval's alpha."""
    strict, plain = of_mean(gains, look.alpha), of_mean(gains, PLAIN_ALPHA)
    if plain.mean < threshold:
        return "fail" if plain.high < threshold else "inconclusive", plain, PLAIN_ALPHA
    return "pass" if strict.low > threshold + look.clearance else "inconclusive", strict, look.alpha


def _finding(gate: Gate, units: Sequence[Unit], cells: list[str], interval: Interval, alpha: float) -> Finding:
    arms = zip(*(pair for unit in units for pair in unit), strict=True)
    baseline, candidate = (geometric_mean([_value(gate, sample, cells) for sample in arm]) for arm in arms)
    change, *bounds = (100 * expm1(min(gate.sign * gain, 100)) for gain in interval)
    return Finding(
        expr=gate.expr,
        cell=_name(cells),
        baseline=baseline,
        candidate=candidate,
        unit=gate.about.unit,
        change=change,
        low=min(bounds) if units[1:] else None,
        high=max(bounds) if units[1:] else None,
        change_unit="%",
        confidence=1 - 2 * alpha,
    )


def _name(cells: list[str]) -> str | None:
    return None if cells[1:] else cells[0] or None


def _threshold(gate: Gate) -> float:
    return gate.sign * log1p(gate.limit)


def _relative(gate: Gate, units: Sequence[Unit], cells: list[str], look: Look) -> Ruling:
    outcome, interval, alpha = _decide(_gains(gate, units, cells), _threshold(gate), look)
    finding = replace(_finding(gate, units, cells, interval, alpha), verdict=outcome)
    return Ruling([finding], interval.mean - _threshold(gate))


def _no_regression(gate: Gate, units: Sequence[Unit], cells: list[str], look: Look) -> Ruling:
    """The grid's geometric mean is within the margin, every cell within 20%, and no cell is shown beyond it."""
    whole = _relative(gate, units, cells, look)
    if len(cells) == 1:
        return whole
    margin = _threshold(gate)
    floor = min(margin, gate.sign * log1p(-gate.sign * CELL_MARGIN))
    gains = {cell: _gains(gate, units, [cell]) for cell in cells}
    outcomes = [whole.outcome]
    for values in gains.values():
        # Many cells are many chances of a false alarm, so they share the alpha.
        beyond = of_mean(values, PLAIN_ALPHA / len(cells)).high < margin
        outcomes.append("fail" if beyond else "pass" if of_mean(values, PLAIN_ALPHA).low > floor else "inconclusive")
    cell = min(cells, key=lambda name: fmean(gains[name]))
    shown = _finding(gate, units, [cell], of_mean(gains[cell], PLAIN_ALPHA), PLAIN_ALPHA)
    note = f"worst cell {short_labels(cells)[cell]}: {shown.change:+.1f}% ({shown.low:+.1f}% to {shown.high:+.1f}%)"
    return Ruling([replace(whole.findings[0], verdict=worst(outcomes), notes=(note,))], whole.lead)


def _absolute(gate: Gate, pairs: list[Pair], cells: list[str]) -> Finding:
    """The observed value decides. Its interval is only shown."""
    value, low, high = of_mean([_value(gate, pair.candidate, cells) for pair in pairs], PLAIN_ALPHA)
    try:
        baseline = fmean(_value(gate, pair.baseline, cells) for pair in pairs)
    except _Unmeasured:
        baseline = None
    errors = dict.fromkeys(error for pair in pairs for error in pair.candidate.errors)
    finding = replace(_observed(gate, value, baseline), cell=_name(cells))
    if gate.metric == "error_rate":
        finding = replace(finding, notes=tuple(errors)[:3])
    low = max(low, 0) if gate.about.unit and value >= 0 else low
    return replace(finding, low=low, high=high, confidence=1 - 2 * PLAIN_ALPHA) if pairs[1:] else finding


def _observed(gate: Gate, value: float, baseline: float | None) -> Finding:
    verdict: Outcome = "pass" if gate.holds(value) else "fail"
    return Finding(expr=gate.expr, verdict=verdict, baseline=baseline, candidate=value, unit=gate.about.unit)


def _by_item(gate: Gate, pair: Pair) -> Finding:
    scores = pair.candidate.items[gate.metric]
    before = pair.baseline.items[gate.metric] if pair.baseline else []
    finding = _observed(gate, fmean(scores), fmean(before) if before else None)
    notes: list[str] = []
    if gate.relative:
        scale = fmean(before) if gate.relative == "%" else 1
        if not any(before) and (gate.relative == "%" or gate.metric == "accuracy"):
            return unjudged(gate, "invalid", "the baseline got every item wrong, so nothing could do worse.")
        differences = [after - earlier for after, earlier in zip(scores, before, strict=True)]
        change, low, high = (100 * value / scale for value in of_differences(differences, ITEM_ALPHA))
        limit = 100 * gate.limit
        verdict: Outcome = "pass" if low > limit else "fail" if high < limit else "inconclusive"
        if verdict == "inconclusive":
            notes.append(f"{len(scores)} items are too few to settle this margin.")
        finding = replace(finding, verdict=verdict, change=change, change_unit=gate.relative)
    else:
        _, low, high = of_share(scores, ITEM_ALPHA)
    if finding.verdict != "pass":
        notes += _examples(pair, scores, before or [1.0] * len(scores))
    return replace(finding, low=low, high=high, confidence=1 - 2 * ITEM_ALPHA, notes=tuple(notes))


def _examples(pair: Pair, scores: list[float], before: list[float]) -> list[str]:
    """The items that the candidate lost most on."""

    def quote(text: str) -> str:
        words = " ".join(text.split())
        return f'"{words[:70]}{"…" if words[70:] else ""}"'

    lost = sorted((i for i, score in enumerate(scores) if score < before[i]), key=lambda i: scores[i] - before[i])
    lines = []
    for item in lost[:2] if pair.candidate.texts else ():
        question, answer = pair.candidate.texts[item]
        if pair.candidate.expected:  # an agent reads this, so it holds neither the question nor a right answer
            lines.append(f"item {item + 1}: the candidate said {quote(answer)}")
        else:
            earlier = f"\n  baseline   {quote(pair.baseline.texts[item][1])}" if pair.baseline else ""
            lines.append(f"{quote(question)}{earlier}\n  candidate  {quote(answer)}")
    return lines
