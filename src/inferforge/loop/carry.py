"""The same check on the same commits and Point is carried forward, not measured again."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from inferforge.loop.lineage import lineage
from inferforge.store.store import Store
from inferforge.tasks import acceptance
from inferforge.tasks.contract import Command
from inferforge.tasks.life import goal_met
from inferforge.tasks.state import Task
from inferforge.tasks.verdict import Verdict
from inferforge.verify.evidence import tool_version
from inferforge.verify.groups import groups_of
from inferforge.verify.sameness import demands, identity


class Passed(NamedTuple):
    source: Task
    check: str  # by its name there


def carriable(store: Store, task: Task, files: Mapping[str, str]) -> dict[str, Passed]:
    """Each check that a direct import has passed just as this Task would measure it."""
    if not task.judges_its_imports:
        return {}
    sources, short = [store.load(each.task) for each in task.imports], set(_fell_short(store, task))
    return {
        name: Passed(source, theirs)
        for name, spec in task.contract.verification.items()
        if spec.kind not in acceptance.OF_ITS_OWN and identity(task.contract, name) not in short
        for source in sources
        if (theirs := _passed_as(store, task, name, source))
        if not isinstance(spec, Command) or source.verdicts[-1].artifacts == files  # it may read them
    }


def _fell_short(store: Store, task: Task) -> Iterator[str]:
    """What has once been measured here and did not pass, or was cut short by a crash, is settled only by measuring."""
    for each in lineage(store, task):
        checks = {gate.expr: gate.check for gate in acceptance.gates(each.contract)}
        for verdict in (*each.verdicts, *each.reproductions):
            harmless = ("pass",) if verdict.reasons and verdict.verdict == "fail" else ("pass", "skipped")
            short = {
                checks[gate.expr] for gate in verdict.gates if gate.verdict not in harmless and gate.expr in checks
            }
            yield from (identity(each.contract, name) for name in short)


def _passed_as(store: Store, task: Task, name: str, source: Task) -> str | None:
    """The check's name in the source. If it was carried there too, the pass must stand where it was measured."""
    for theirs in source.contract.verification if _is_alike(task, source) else ():
        if _what(task, name) == _what(source, theirs):
            origin = source.verdicts[-1].carried.get(theirs)
            if not origin or _passed_as(store, task, name, store.load(origin)):
                return theirs
    return None


def _is_alike(task: Task, source: Task) -> bool:
    """Whether the import's pass stands, and is of the same code, built and judged in the same way."""
    stands = source.is_verified and source.verdicts and goal_met(source) and not source.flags
    if not stands or any(each.verdict != "pass" for each in source.reproductions):
        return False
    ours, theirs, verdict = task.contract, source.contract, source.verdicts[-1]
    nodes = {room.node for room in verdict.rooms}
    return (
        (task.baseline_commits, task.commits, ours.recipes) == (source.baseline_commits, source.commits, theirs.recipes)
        and verdict.tool == tool_version()
        and ("correctness" in ours.waive or "correctness" not in theirs.waive)
        and bool(theirs.scope.paths or verdict.paths or not ours.scope.paths)  # it had the same negative controls
        and (
            not ours.context.nodes
            or (bool(nodes or verdict.carried.keys() == theirs.verification.keys()) and nodes <= {*ours.context.nodes})
        )
    )


def _what(task: Task, name: str) -> list[object]:
    points = [points for points, names in groups_of(task.contract, task.baseline, task.changes) if name in names]
    return [identity(task.contract, name), set(demands(task.contract, name)), points]


def joined(store: Store, task: Task, verdict: Verdict, carried: Mapping[str, Passed]) -> Verdict:
    """A verdict on the other checks, with the findings and the runs of these. Its outcome stays as it is."""
    if not (carried and verdict.evidence):
        return verdict
    evidence, gates, effects, notes = _evidence(store, verdict), list(verdict.gates), list(verdict.effects), []
    for name, (source, theirs) in carried.items():
        passed, spelling = source.verdicts[-1], demands(source.contract, theirs)
        for demand, expr in demands(task.contract, name).items():
            origin = task.contract.added.get(expr, "")
            gates += [replace(each, expr=expr, origin=origin) for each in passed.gates if each.expr == spelling[demand]]
        own = (each for each in passed.effects if each.expr.partition(".")[0] == theirs)
        effects += [replace(each, expr=name + each.expr.removeprefix(theirs)) for each in own]
        before = _evidence(store, passed)
        for trial in before["trials"]:
            if runs := [run | {"check": name} for run in trial["runs"] if run["check"] == theirs]:
                whose = {"measured_by": source.id, "machine": before["machine"]}
                evidence["trials"].append(whose | trial | {"runs": runs})
                notes += [note for run in runs for note in run["sample"].get("notes", ())]
        evidence["builds"] = before.get("builds", {}) | evidence["builds"]
        notes.append(f"{name} is carried from Task {source.id}, which passed it on the same commits and Points.")
        verdict = replace(verdict, ran=passed.ran | verdict.ran)
    order = [gate.expr for gate in acceptance.gates(task.contract)]
    return replace(
        verdict,
        gates=tuple(sorted(gates, key=lambda each: order.index(each.expr))),
        effects=tuple(effects),
        notes=tuple(dict.fromkeys((*verdict.notes, *notes))),
        carried={name: each.source.id for name, each in carried.items()},
        evidence=store.keep(evidence),
    )


def _evidence(store: Store, verdict: Verdict) -> Any:
    return msgspec.json.decode(store.journal.blobs.get(verdict.evidence or ""))
