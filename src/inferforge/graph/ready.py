"""When a Task may start (R3). Only Handoff edges count."""

from collections.abc import Iterable

from inferforge.errors import ForgeError
from inferforge.graph import release
from inferforge.graph.constraints import Constrained
from inferforge.tasks.contract import JUDGES
from inferforge.tasks.state import UNFINISHED, Task


class NotYet(ForgeError):
    """An import is still under way."""


def accepted(also: Iterable[str]) -> tuple[str, ...]:
    """The states from which a Handoff edge imports."""
    return ("verified", "delivered", *also)


def is_withdrawn(source: str, importer: str) -> bool:
    """Whether, by their states, a Task that has started stands on one that a person has since taken back."""
    return importer in {"abandoned": (*UNFINISHED, "verified"), "superseded": UNFINISHED}.get(source, ())


def check_fit(source: Task, task: Task) -> None:
    """A Contract that froze without a candidate's Point or repos would judge only a part of it."""
    ours, theirs = task.contract.context, source.contract.context
    if task.contract.type in JUDGES:
        lacks = [f"the repo {name}" for name in theirs.repos if name not in ours.repos]
        if lacks := lacks + ["a Point"] * bool(theirs.point and not ours.point):
            message = f"Task {task.id} cannot judge Task {source.id}: its Contract froze without {lacks[0]}."
            hint = f"Write the import in its file, and: iforge task supersede {task.id} FILE"
            raise ForgeError(message, hint, rule="T4")


def check_ready(task: Task, load: release.Load, constraints: Iterable[Constrained]) -> None:
    """Raise unless it may start now. What needs a person comes before what only needs time."""
    under_way = []
    for wanted in task.imports:
        source = load(wanted.task)
        message = f"Task {task.id} imports {source.id}, which is {source.state}."
        if source.state in UNFINISHED:
            under_way.append(NotYet(message, f"Run that first: iforge run {source.id}", rule="R3"))
        elif source.state not in accepted(wanted.also):
            raise ForgeError(message, _way_on(source, task), rule="R3")
        else:
            release.check_unflagged(source, f"Task {task.id} cannot import")
        check_fit(source, task)
    is_release = task.contract.type == "release"
    if under_way:
        if is_release:
            release.check_chain(task, load)
        raise under_way[0]
    if is_release:
        release.check_releasable(release.evaluation_of(task, load), load, constraints)


def _way_on(source: Task, task: Task) -> str:
    if source.state == "handed_off":
        return f"iforge task continue {source.id}"
    if source.state == "rejected" and source.contract.type in JUDGES:
        return f"iforge graph rework {source.id}"
    if source.successor:
        return f"iforge graph link {source.successor} {task.id} && iforge graph unlink {source.id} {task.id}"
    return f"Go on without it: iforge graph unlink {source.id} {task.id}. Or: iforge graph drop {source.id} --reason …"
