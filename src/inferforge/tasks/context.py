"""Starting Context: what a Task takes from its author and from upstream Tasks (T3)."""

from collections.abc import Iterator, Mapping

from msgspec.structs import asdict

from inferforge.points.dimensions import show_changes
from inferforge.tasks.contract import Import
from inferforge.tasks.events import ContextItem, Started
from inferforge.tasks.state import Task


def is_ready(wanted: Import, upstream: str) -> bool:
    """Whether a Task in the state `upstream` can be imported."""
    return upstream in ("verified", "delivered", *wanted.also)


def start(task: Task, upstream: Mapping[str, Task]) -> Started:
    """Pin the baseline and the context. Every import must be ready."""
    context, point = task.contract.context, task.contract.context.point
    items = [ContextItem(note, "Custom Setup", "assumed") for note in context.notes]
    for wanted in context.imports:
        source = upstream[wanted.task]
        items += _imported(source)
        if source.id == task.contract.inherits:
            point = source.candidate if source.state in ("verified", "delivered") else source.baseline
    return Started(point, tuple(items))


def _imported(source: Task) -> Iterator[ContextItem]:
    origin = f"Task {source.id}"
    for verdict in source.verdicts:
        if verdict.verdict != "invalid":
            yield ContextItem(f"{show_changes(verdict.changes)}: {verdict.verdict}, {verdict.why}", origin, "verified")
    claims = {"summary": source.summary, "rejected": source.reason if source.state == "rejected" else ""}
    for field, text in (claims | (asdict(source.handoff) if source.handoff else {})).items():
        if text:
            yield ContextItem(f"{field}: {text}", origin, "assumed")
