"""The `sweep` strategy: one Loop Block for each candidate that the Scope lists. It needs no model."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, combinations, dropwhile, islice, product, takewhile
from operator import ne

from inferforge.errors import BadInput
from inferforge.points.dimensions import Changes, apply_changes, changes_between, show_changes
from inferforge.points.schema import Point
from inferforge.tasks.contract import ANY
from inferforge.tasks.events import Handoff, Moved, Opened, Routing
from inferforge.tasks.life import Actor, rejection_evidence
from inferforge.tasks.state import Task

SWEEP = Actor("agent", "sweep")
FORESEEN = 256  # of its candidates, so many are looked at beforehand
_ROUTING = Routing("sweep", "the candidates are listed, so no model is needed")


def candidates(task: Task) -> Iterator[Changes]:
    """What it imports, if it judges that; the listed Points; each allowed value alone; then two, and so on."""
    if task.judges_its_imports:
        yield task.imported
    for changes in _listed(task):
        yield task.imported | changes


def _listed(task: Task) -> Iterator[Changes]:
    baseline, contract = task.start_point, task.contract
    if not baseline:
        return
    for point in contract.candidates:
        yield changes_between(contract.context.point or baseline, point)
    listed = {name: values for name, values in contract.scope.may_change.items() if values != ANY}
    for size in range(1, len(listed) + 1):
        for names in combinations(listed, size):
            for values in product(*(listed[name] for name in names)):
                with suppress(BadInput):  # this combination breaks the chain
                    changes = changes_between(baseline, apply_changes(baseline, dict(zip(names, values, strict=True))))
                    if len(changes) == size:
                        yield changes


def has_candidates(task: Task) -> bool:
    return next(candidates(task), None) is not None


def is_enough(task: Task) -> bool:
    """Whether nothing calls for an agent. Imports that are to be judged need none to be measured."""
    return task.judges_its_imports or (has_candidates(task) and not _left_open(task))


def known_points(task: Task) -> list[Point]:
    """Those that the Task is known to launch, for the devices that they need."""
    start, named = task.start_point, (check.point for check in task.contract.verification.values())
    swept = [apply_changes(start, changes) for changes in islice(candidates(task), FORESEEN)] if start else []
    return list(filter(None, [task.baseline, task.candidate, *named, *swept]))


def _left_open(task: Task) -> list[str]:
    """What the Scope leaves open, and a sweep cannot try."""
    scope = task.contract.scope
    return [*(name for name, values in scope.may_change.items() if values == ANY), *scope.paths]


def untried(task: Task, is_barred: Callable[[Changes], object]) -> Changes | None:
    tried = [verdict.changes for verdict in task.verdicts if not verdict.needs_repair and verdict.is_of(task.commits)]
    if not task.returned or task.judges_its_imports:
        return next((changes for changes in candidates(task) if changes not in tried), None)
    # Rework goes on after the candidate that was returned, and only then to those before it.
    differs = partial(ne, task.returned.changes)
    listed = chain(dropwhile(differs, candidates(task)), takewhile(differs, candidates(task)))
    return next((changes for changes in listed if changes not in tried and not is_barred(changes)), None)


def next_block(changes: Changes) -> Opened:
    return Opened(
        f"Try {show_changes(changes) if changes else 'the code as it is'}",
        "Verification gives a verdict",
        _ROUTING,
        changes,
    )


def conclude(task: Task, remaining: Changes | None) -> Moved:
    """The exit of a Task whose goal is unmet: a rejection if every candidate failed, or else a Handoff."""
    spent = None if remaining is None else task.exhausted
    last = {verdict.what: verdict for verdict in task.verdicts if verdict.is_of_a_change}
    failed = [verdict.line for verdict in last.values() if verdict.verdict == "fail"]
    unsettled = [verdict.line for verdict in last.values() if verdict.verdict != "fail"]
    if not (spent or unsettled or _left_open(task)) and rejection_evidence(task):
        return Moved("rejected", failed[0] if len(failed) == 1 else f"all {len(failed)} candidates failed; {failed[0]}")
    reason = spent or "no listed candidate passed, but not everything is settled"
    if task.judges_its_imports and last and not spent:
        reason += f"; {next(iter(last.values())).line}"
    elif task.returned and not (last or spent):
        reason = f"Task {task.returned.by} returned its candidate, and no other is listed"
    questions = unsettled + [f"{name} may change freely, and a sweep tries no such change" for name in _left_open(task)]
    handoff = Handoff(
        done=f"Measured {len(last)} candidates in {len(task.blocks)} Loop Blocks.",
        state=f"No candidate has passed, and the baseline is unchanged: {reason}.",
        judgments="\n".join(failed) or "None was shown to fail.",
        questions="\n".join(questions) or "Does a candidate that was not tried pass?",
        start=f"Try {show_changes(remaining)}." if remaining else "Settle the open questions, with longer runs.",
    )
    return Moved("handed_off", reason, handoff=handoff)
