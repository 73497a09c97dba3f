"""Pinning what a Task starts from: its baseline, and all that it imports, combined or not at all (W2, T3)."""

from msgspec.structs import replace

from inferforge.errors import ForgeError
from inferforge.tasks import context
from inferforge.tasks.events import Started
from inferforge.tasks.state import UNFINISHED, Task
from inferforge.workspace.code import combine
from inferforge.workspace.root import Workspace


def start(workspace: Workspace, task: Task) -> Started:
    sources = [workspace.store.load(wanted.task) for wanted in task.contract.context.imports]
    for wanted, source in zip(task.contract.context.imports, sources, strict=True):
        if not context.is_ready(wanted, source.state):
            hint = f"Run that first: iforge run {source.id}" if source.state in UNFINISHED else "Supersede this Task."
            raise ForgeError(f"Task {task.id} imports {source.id}, which is {source.state}.", hint, rule="T3")
    started, clashes = context.start(task, sources)
    # Only verified code joins the baseline. Work that was handed on is where the candidate begins.
    unfinished = [source for source in sources if source.state == "handed_off"]
    unfinished += [workspace.store.load(task.supersedes)] if task.supersedes else []
    layers = (
        {source.id: source.origin for source in sources},
        {source.id: source.commits if source.is_verified else source.start for source in sources},
        {source.id: source.commits for source in unfinished if source.commits != source.start},
    )
    commits, pinned = task.contract.context.base, []
    for layer in layers:
        commits, conflicts = combine(workspace, commits, layer)
        pinned.append(commits)
        if conflicts:  # the later layers would only repeat them
            clashes += conflicts
            break
    if clashes:
        message = "\n  ".join([f"Task {task.id} cannot start, as its imports conflict:", *clashes])
        raise ForgeError(message, "Nothing was changed. Redo one of them in a Task that imports the other.", rule="W2")
    return replace(started, origin=pinned[0], start=pinned[1], commits=pinned[2])
