"""When a merge falls short: how its imports fare alone, and the fewest of them that still fall short.

Each subset is a look in the open block: a screen of the one check that failed, which is no attempt and never a pass.
"""

from collections.abc import Callable, Sequence
from itertools import product

from msgspec.structs import replace

from inferforge.loop.order import Order
from inferforge.loop.start import merge
from inferforge.points.gates import Gate
from inferforge.progress import Progress
from inferforge.records.blobs import fingerprint
from inferforge.store.store import Store
from inferforge.tasks import acceptance
from inferforge.tasks.events import Checked
from inferforge.tasks.life import HARNESS
from inferforge.tasks.state import ENDINGS, Task
from inferforge.tasks.verdict import Finding, Verdict
from inferforge.verify.sameness import figures, identity
from inferforge.workspace.root import Workspace

MAX_LOOKS = 8
KEPT = 0.5  # of an import's own gain, the part that a merge must not be shown to fall below


class _Spent(Exception):
    """No more may be measured."""


def parts_of(store: Store, task: Task) -> list[Task]:
    """The changes whose plain merge is its candidate, if there are several. An Evaluation's are its Integration's."""
    if not task.judges_its_imports or (task.changes, task.commits) != (task.imported, task.start):
        return []
    sources = [store.load(each.task) for each in task.imports]
    parts = [s for s in sources if (s.commits, s.candidate) != (s.origin, s.contract.context.point)]
    parts = [each for each in parts if each.state not in ENDINGS]
    if not (parts and all(each.is_verified and each.verdicts for each in parts)):
        return []
    return parts if parts[1:] else parts_of(store, parts[0])


def with_losses(task: Task, verdict: Verdict, parts: Sequence[Task]) -> Verdict:
    """A gate that was taken over may be far below what its import gained. It fails too if most of that is lost."""
    if not task.contract.takes_checks or verdict.verdict == "invalid":
        return verdict
    gains = {gate.expr: gate for gate in acceptance.gates(task.contract) if gate.claims_gain}
    alike = [p for p in parts if p.baseline == task.baseline and p.baseline_commits.items() <= task.origin.items()]
    gates, reasons = list(verdict.gates), []
    for (place, found), part in product(enumerate(verdict.gates), alike):
        if found.verdict != "fail" and (gate := gains.get(found.expr)) and (own := _own(task, part, gate, found)):
            hope, sure = (found.high, own.low) if gate.sign > 0 else (found.low, own.high)
            if hope is not None and sure is not None and gate.sign * hope < KEPT * gate.sign * sure > 0:
                gates[place] = replace(found, verdict="fail")
                reasons.append(f"{gate.expr}: {found.shown} is under half of Task {part.id}'s own {own.shown}")
    if not reasons:
        return verdict
    return replace(verdict, verdict="fail", gates=tuple(gates), reasons=(*verdict.reasons, *reasons))


def _own(task: Task, part: Task, gate: Gate, ours: Finding) -> Finding | None:
    """What an import's own Verification found of the same figure."""
    contract, check = part.contract, identity(task.contract, gate.check)
    if contract.context.point != task.contract.context.point or not part.verdicts:
        return None
    checks = [name for name in contract.verification if identity(contract, name) == check]
    if not gate.metric or ours.figure is None:
        return Finding(expr=gate.expr, verdict="pass") if checks else None
    for theirs, found in figures(contract, part.verdicts[-1]):
        is_same = (theirs.metric, found.cell, found.change_unit) == (gate.metric, ours.cell, ours.change_unit)
        if theirs.check in checks and is_same and (found.cell or theirs.cells == gate.cells):
            return found
    return None


class Search:
    """It looks for a smallest set by leaving out one import at a time. What was recorded is not measured again."""

    def __init__(
        self,
        workspace: Workspace,
        task: Task,
        whole: Verdict,
        parts: Sequence[Task],
        measure: Callable[[Task, Order], Verdict],
        progress: Progress,
    ) -> None:
        self._workspace, self._task, self._whole = workspace, task, whole
        self._parts, self._measure, self._progress = {part.id: part for part in parts}, measure, progress
        self._failed = next((each for each in whole.gates if each.verdict == "fail"), None)
        gates = acceptance.gates(task.contract)
        self._gate = next((gate for gate in gates if self._failed and gate.expr == self._failed.expr), None)
        own = (
            {part.id: _own(task, part, self._gate, self._failed) for part in parts}
            if self._gate and self._failed
            else {}
        )
        self._alone = {part: found for part, found in own.items() if found}
        self._kept: list[str] = []

    def explained(self) -> Verdict:
        """The verdict, with what was found."""
        try:
            ending = self._narrow()
        except _Spent as spent:
            ending = f"the search for a smaller set stopped, as {spent}"
            ending = f"{_names(self._kept)} fall{'s' * (not self._kept[1:])} short; {ending}" if self._kept else ending
        alone = [
            f"{part} {_shown(found)}{' on top of its imports' * self._builds(part)}"
            for part in self._parts
            if (found := self._alone.get(part))
        ]
        beside = f"alone: {', '.join(alone)}; together: {_shown(self._failed)}; " if alone else ""
        whole, text = self._whole, beside + ending
        return replace(
            whole, shortfall=text, at_fault=tuple(self._kept), notes=(*whole.notes, f"Of its imports, {text}.")
        )

    def _narrow(self) -> str:
        gate, best = self._gate, None
        # A gate that the baseline misses too is missed by any subset that lacks the right change. Then the fault is
        # in what must be added to the best import to make it worse.
        if gate and (gate.claims_gain or (not gate.relative and self._falls_short([], None))):
            best = self._best(gate)
            if not (best and self._is_worse(self._failed, self._alone[best])):
                return "no combination is shown to do worse than the best of them alone"
        self._kept = list(self._parts)
        for part in reversed(self._parts):
            rest = [each for each in self._kept if each != part]
            if part != best and rest not in ([], [best]) and self._falls_short(rest, best):
                self._kept = rest
        return f"the smallest set that is shown to fall short is {_names(self._kept)}"

    def _best(self, gate: Gate) -> str | None:
        """The import that did best alone, or else one that holds the gate."""
        for part in () if self._alone else self._parts:
            if found := self._finding(self._look([part])):
                self._alone[part] = found
        fit = {part: each for part, each in self._alone.items() if each.figure is not None or each.verdict == "pass"}
        return max(fit, key=lambda part: gate.sign * (fit[part].figure or 0), default=None)

    def _is_worse(self, found: Finding | None, best: Finding) -> bool:
        if not (found and self._gate and found.verdict == "fail"):
            return False
        if found.figure is None or best.figure is None:
            return True
        sign, hope = self._gate.sign, found.high if self._gate.sign > 0 else found.low
        return sign * (found.figure if hope is None else hope) < sign * best.figure

    def _falls_short(self, ids: list[str], best: str | None) -> bool:
        look = self._look(ids)
        if not self._gate:  # the whole did not build, or did not stay up
            return bool(look and look.verdict == "fail" and look.reasons)
        found = self._finding(look)
        return self._is_worse(found, self._alone[best]) if best else bool(found and found.verdict == "fail")

    def _finding(self, verdict: Verdict | None) -> Finding | None:
        wanted = self._failed and (self._failed.expr, self._failed.cell)
        found = [each for each in verdict.gates if each.verdict != "skipped"] if verdict else []
        return next((each for each in found if (each.expr, each.cell) == wanted), None)

    def _builds(self, part: str) -> bool:
        source = self._parts[part]
        return source.baseline_commits != source.origin or source.baseline != source.contract.context.point

    def _look(self, ids: list[str]) -> Verdict | None:
        """None if these cannot be combined without the others."""
        task, whole, sources = self._task, self._whole, [self._parts[each] for each in ids]
        based = replace(task.contract, context=replace(task.contract.context, base=task.origin))
        load = self._workspace.store.load
        changes, _, commits, conflicts = merge(self._workspace, replace(task, contract=based), sources, load)
        if conflicts:
            return None
        about = fingerprint([whole.subject, ids])
        looks = {look.subject: look for block in task.blocks for look in block.looks if look.subset is not None}
        if about in looks:
            return looks[about]
        if sum(fingerprint([whole.subject, look.subset]) in looks for look in looks.values()) >= MAX_LOOKS:
            raise _Spent(f"{MAX_LOOKS} subsets were measured")
        if task.left("hours") <= whole.seconds / 3600 or task.left("gpu_hours") <= whole.gpu_hours:
            raise _Spent("the budget is spent")
        self._progress.step(f"Task {task.id}: measuring {_names(ids) or 'the baseline'} without the other imports")
        others = tuple(name for name in task.contract.verification if self._gate and name != self._gate.check)
        order = Order(subject=about, files=whole.artifacts, is_attempt=False, without=others, screens=True)
        subset = replace(task, changes=changes, imported=changes, start=commits, commits=commits)
        look = replace(with_losses(task, self._measure(subset, order), sources), subset=tuple(ids))
        self._task = self._workspace.store.append(task.id, HARNESS, Checked(look))
        return look


def _names(ids: Sequence[str]) -> str:
    return " + ".join(ids)


def _shown(found: Finding | None) -> str:
    return (found.shown or str(found.verdict)) if found else "fail"
