"""All that a Task's page and its report show of it."""

from contextlib import suppress
from typing import Any, NamedTuple

from inferforge.errors import BadInput, ForgeError
from inferforge.ops import exhibits, views
from inferforge.ops.caller import Caller
from inferforge.ops.deliverable import deliverable
from inferforge.points.dimensions import differences, dimensions, says_nothing
from inferforge.tasks.reviews import latest
from inferforge.tasks.state import Task
from inferforge.tasks.verdict import Finding, Verdict, weakest
from inferforge.web.case import judged_for

MAX_CELLS = 16  # whose distributions are drawn


class Dimension(NamedTuple):
    name: str
    before: object
    after: object
    is_changed: bool


def chosen(task: Task, attempt: int) -> Verdict | None:
    """The verdict of this number, from 1; or with 0, the latest."""
    if attempt > len(task.verdicts):
        raise BadInput(f"Task {task.id} has no attempt {attempt}.", f"It has {len(task.verdicts)}.")
    return task.verdicts[attempt - 1] if attempt else latest(task)


def layers(task: Task, verdict: Verdict | None) -> dict[str, list[Dimension]]:
    """The Point that was measured, or else the one that will be."""
    before, after = (verdict.baseline, verdict.candidate) if verdict else (None, None)
    before, after = (before, after or before) if before else (task.baseline, task.candidate)
    found: dict[str, list[Dimension]] = {}
    if before and after:
        changed = differences(before, after)
        for name, (old, new) in ({key: (value, value) for key, value in dimensions(before).items()} | changed).items():
            if name in changed or not says_nothing(name, old):
                layer, _, rest = name.partition(".")
                found.setdefault(layer, []).append(Dimension(rest, old, new, name in changed))
    return found


def attempts(task: Task) -> list[tuple[Verdict, Finding | None]]:
    """Each verdict, with how it did on the Task's first gate that has a figure: in its worst cell."""
    measured = [[gate for gate in verdict.gates if gate.figure is not None] for verdict in task.verdicts]
    first = next((gates[0].expr for gates in sorted(measured, key=len, reverse=True) if gates), "")
    cells = ([gate for gate in gates if gate.expr == first] for gates in measured)
    return [(verdict, weakest(own) if own else None) for verdict, own in zip(task.verdicts, cells, strict=True)]


def dossier(caller: Caller, task: Task, attempt: int = 0) -> dict[str, Any]:
    """A lost blob takes away only the part that needs it, and `faults` says so."""
    judged = judged_for(caller, task)
    verdict, latencies, faults, result = chosen(judged, attempt), {}, [], None
    try:
        latencies = exhibits.latencies(caller, verdict) if verdict else {}
    except ForgeError as error:
        faults.append(str(error))
    with suppress(ForgeError):  # it has no result yet
        result = deliverable(caller, judged.id)
    return {
        "task": task,
        "judged": judged,
        "verdict": verdict,
        "attempt": attempt or next((n for n, each in enumerate(judged.verdicts, 1) if each is verdict), 0),
        "attempts": attempts(task),
        "layers": layers(task, verdict),
        "latencies": dict(list(latencies.items())[:MAX_CELLS]),
        "more_cells": max(0, len(latencies) - MAX_CELLS),
        "documents": exhibits.documents(caller, verdict) if verdict else [],
        "history": views.history(caller, task.id),
        "deliverable": result,
        "faults": faults,
    }
