"""Starting Context: what a Task takes from its author and from upstream Tasks (T3)."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import asdict

from inferforge.errors import BadInput, ForgeError
from inferforge.points.dimensions import Changes, apply_changes, changes_between, show_changes, show_value
from inferforge.tasks.contract import JUDGES, Commits
from inferforge.tasks.events import ContextItem, Returned
from inferforge.tasks.state import Task

Load = Callable[[str], Task]


class Conflict(NamedTuple):
    """A place in which one import cannot be combined with those before it (W2)."""

    place: str  # a dimension, or REPO/PATH
    task: str
    rivals: tuple[str, ...]  # with none, it is the base
    is_code: bool = False

    @property
    def line(self) -> str:
        rivals = " and ".join(f"Task {each}" for each in self.rivals) or "the base"
        return f"{self.place}: Task {self.task} conflicts with {rivals}"


def items(task: Task, sources: Sequence[Task], barred: Sequence[Returned]) -> tuple[ContextItem, ...]:
    """`sources` are the Tasks that it follows, whose memory it keeps, and then its imports."""
    found = [ContextItem(note, "Custom Setup", "assumed") for note in task.contract.context.notes]
    found += [item for source in sources for item in _imported(source)]
    if event := task.returned:
        found += [ContextItem(f"found wanting: {text}", f"Task {event.by}", "verified") for text in event.findings]
    for event in barred:
        what = describe(event.changes, event.commits, task.contract.context.base)
        found.append(
            ContextItem(f"returned as Rework, so it cannot pass as it is: {what}", f"Task {event.by}", "verified")
        )
    return tuple(found)


def contributors(task: Task, load: Load) -> list[Task]:
    """The Tasks whose verified work it starts with, nearest first. An Integration stands for those that it merged."""
    found: dict[str, Task] = {}
    for each in (queue := [task]):
        for source in (load(wanted.task) for wanted in each.imports if wanted.task not in found):
            if each is task or _is_part_of(each, source):
                found[source.id] = source
                queue += [source] * (source.contract.type not in JUDGES or not _has_passed(source))
    return [*filter(_has_passed, found.values())]


def _is_part_of(task: Task, source: Task) -> bool:
    """Not if the Task left its Point changes out, or had its code in the base already."""
    has_point = _takes_point(task, source) or source.candidate == source.contract.context.point
    return has_point and (source.commits == source.origin or not source.commits.items() <= task.origin.items())


def _has_passed(source: Task) -> bool:
    """Of an import. One that is closed in another way had passed when it was imported."""
    return source.state not in ("rejected", "handed_off")


def clash(task: Task, conflicts: Sequence[Conflict]) -> ForgeError:
    message = "\n  ".join(
        [f"Task {task.id} cannot start, as its imports conflict:", *(each.line for each in conflicts)]
    )
    command = f": iforge graph rework {task.id}" if task.contract.type == "integration" else "."
    return ForgeError(message, f"Nothing was changed. Redo one in a Task that imports the other{command}", rule="W2")


def takes_over(task: Task, before: Task) -> bool:
    """Whether it begins with its predecessor's code. Not if that was returned for a conflict, which would recur."""
    return not task.returned or task.returned == before.returned or bool(task.returned.commits)


def merged_changes(task: Task, sources: Sequence[Task], load: Load) -> tuple[Changes, list[Conflict]]:
    """What the sources change in the Task's Point. Where one changed a value that it built on, its own stands."""
    point, conflicts = task.contract.context.point, list[Conflict]()
    if not point:
        return {}, []
    sources = [source for source in sources if _takes_point(task, source)]
    setters = [_setters(source, load) for source in sources] if sources[1:] else []
    changes: Changes = {}
    owners: dict[str, str] = {}
    for place, source in enumerate(sources):
        first, final = source.contract.context.point, source.candidate if source.is_verified else source.start_point
        assert first and final
        for name, value in changes_between(first, final).items():
            if any(set() < setters[place].get(name, set()) < other.get(name, set()) for other in setters):
                continue
            if show_value(changes.setdefault(name, value)) != show_value(value):
                conflicts.append(Conflict(name, source.id, (owners[name],)))
            owners.setdefault(name, source.id)
    try:
        return changes_between(point, apply_changes(point, changes)), conflicts
    except BadInput as error:
        *rivals, last = dict.fromkeys(owners.values())
        where = f"together, their Points break the chain ({error.message.rstrip('.')})"
        return {}, [*conflicts, Conflict(where, last, tuple(rivals))]


def _takes_point(task: Task, source: Task) -> bool:
    """Changes that were made at another Point are no part of a baseline, but they are of a candidate."""
    ours, theirs = task.contract.context.point, source.contract.context.point
    return bool(theirs and source.baseline and (ours == theirs or task.judges_its_imports))


def _setters(source: Task, load: Load) -> dict[str, set[str]]:
    """Each dimension, with all the Tasks that changed it on the way to the source's value."""
    found: dict[str, set[str]] = {}
    seen = {source.id}
    for each in (queue := [source]):
        if _has_passed(each) and each.changes != each.imported and (start := each.start_point):
            for name in changes_between(start, each.candidate or start):
                found.setdefault(name, set()).add(each.id)
        below = [load(wanted.task) for wanted in each.imports if wanted.task not in seen]
        queue += (below := [other for other in below if _takes_point(each, other)])
        seen.update(other.id for other in below)
    return found


def describe(changes: Changes, commits: Commits, start: Commits) -> str:
    """A candidate, in a few words."""
    code = [f"{name} at {commit[:10]}" for name, commit in commits.items() if commit != start.get(name)]
    return ", ".join([*code, *([show_changes(dict(sorted(changes.items())))] if changes else [])]) or "unchanged"


def _imported(source: Task) -> Iterator[ContextItem]:
    origin = f"Task {source.id}"
    for verdict in source.verdicts:
        if verdict.verdict != "invalid":
            yield ContextItem(verdict.line, origin, "verified")
    claims = {"summary": source.summary, "rejected": source.reason if source.state == "rejected" else ""}
    claims["last handoff"] = next((block.result.handoff for block in reversed(source.blocks) if block.result), "")
    for field, text in (claims | (asdict(source.handoff) if source.handoff else {})).items():
        if text:
            yield ContextItem(f"{field}: {text}", origin, "assumed")
