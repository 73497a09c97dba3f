"""Whether a Task calls for Rework, what it found, and whose work that concerns (R5)."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from inferforge.errors import ForgeError
from inferforge.graph.ready import accepted
from inferforge.graph.release import Load, upstream
from inferforge.loop.brief import findings
from inferforge.loop.start import merge
from inferforge.store.store import Store
from inferforge.tasks import context
from inferforge.tasks.context import Conflict
from inferforge.tasks.contract import JUDGES
from inferforge.tasks.events import Watched
from inferforge.tasks.state import ENDINGS, Task
from inferforge.tasks.verdict import Verdict
from inferforge.workspace.root import Workspace

MAX_FINDINGS, MAX_TEXT = 8, 600


class Fault(NamedTuple):
    findings: tuple[str, ...]
    points_to: tuple[str, ...] = ()  # the Tasks, where the evidence singles some out
    conflicts: tuple[Conflict, ...] = ()


def conflicts(workspace: Workspace, task: Task) -> list[Conflict]:
    """What keeps a Task from starting although its imports are ready. It merges their code, and changes nothing."""
    load = cache(workspace.store.load)
    sources = [load(each.task) for each in task.imports] if task.is_to_start and task.contract.type != "release" else []
    is_ready = sources and all(s.state in accepted(each.also) for s, each in zip(sources, task.imports, strict=True))
    return merge(workspace, task, sources, load).conflicts if is_ready else []


def clash(workspace: Workspace, task: Task) -> ForgeError | None:
    found = conflicts(workspace, task)
    return context.clash(task, found) if found else None


def last_verdict(task: Task) -> Verdict | None:
    return next((verdict for verdict in reversed(task.verdicts) if verdict.verdict != "invalid"), None)


def fault_of(workspace: Workspace, task: Task) -> Fault | None:
    """None unless the fault is shown to be the candidate's: what is inconclusive or invalid shows nothing."""
    kind, verdict = task.contract.type, last_verdict(task)
    if kind == "release":
        return Fault((task.reason[:MAX_TEXT],)) if task.rollout.is_back and task.state == "rejected" else None
    if kind == "integration" and (found := conflicts(workspace, task)):
        later = tuple(dict.fromkeys(each.task for each in found))
        return Fault(tuple(each.line for each in found[:MAX_FINDINGS]), later, tuple(found))
    if not (task.judges_its_imports and verdict and verdict.verdict == "fail"):
        return None
    return Fault(found_in(verdict), verdict.at_fault)


def broke_a_limit(store: Store, release: Task) -> bool:
    """A Release also goes back when a command fails or nothing can be seen, which says nothing of its candidate."""
    watches = (record.event for record in store.records(release.id) if isinstance(record.event, Watched))
    return any(each.state == "broken" for watch in watches if watch.fault for each in watch.readings)


def found_in(verdict: Verdict) -> tuple[str, ...]:
    """Each gate that was not met, with its figures and notes."""
    short = [gate for gate in verdict.gates if gate.verdict == verdict.verdict][:MAX_FINDINGS]
    lines = [" ".join(list(findings(Verdict(verdict="fail", gates=(gate,))))[1:]).removeprefix("- ") for gate in short]
    return tuple(text[:MAX_TEXT] for text in (*verdict.reasons, *lines, verdict.shortfall) if text)


def has_a_change(task: Task) -> bool:
    """Of its own, beyond what it imported."""
    return task.contract.type != "release" and (task.changes != task.imported or task.commits != task.start)


def stages(task: Task, load: Load) -> list[Task]:
    """The Task, with the Evaluation and the Integrations that lead straight to it."""
    found = {task.id: task}
    for each in (queue := [task]):
        for source in (load(wanted.task) for wanted in each.imports if wanted.task not in found):
            if source.contract.type in JUDGES:
                queue.append(found.setdefault(source.id, source))
    return queue


def authors(ids: Iterable[str], load: Load) -> list[str]:
    """Those of these Tasks that changed something, and the Tasks on whose changes they built."""
    found = []
    for task_id in (queue := list(dict.fromkeys(ids))):
        task = load(task_id)
        if task.contract.type not in (*JUDGES, "release") and task.state not in ENDINGS:
            found += [task_id] * has_a_change(task)
            queue += [each.task for each in task.imports if each.task not in queue]
    return found


def next_round(task: Task, load: Load) -> int:
    return 1 + max((each.returned.round for each in stages(task, load) if each.returned), default=0)


def builds_on(task: Task, ids: Iterable[str], load: Load) -> bool:
    return not {*ids}.isdisjoint(each.id for each in upstream(task, load))
