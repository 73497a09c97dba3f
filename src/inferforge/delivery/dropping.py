"""Dropping a Task, and with it all that could then never start (R4)."""

from collections.abc import Callable, Iterable
from functools import partial

from inferforge.delivery.following import pass_on
from inferforge.delivery.linking import unlink, waiting_in_vain
from inferforge.errors import ForgeError
from inferforge.loop.driver import ending, let_go
from inferforge.loop.saving import checkpoint, take_snapshot
from inferforge.progress import Progress
from inferforge.tasks.events import AnyEvent, Moved
from inferforge.tasks.life import MOVES, Actor
from inferforge.tasks.state import Task
from inferforge.workspace.root import Workspace

Update = Callable[[str, Callable[[Task], Iterable[AnyEvent]]], Task]


def drop(workspace: Workspace, actor: Actor, first: Task, reason: str, progress: Progress, away: Update) -> list[Task]:
    """Abandon the Task unless it is closed, and each that waits for it in vain. Returns those that changed.

    An Integration that has other imports only loses this one. `away` records for a Task that is on a Node.
    """
    if first.state == "delivered":
        raise ForgeError(f"Task {first.id} is delivered.", "Unlink what should not import it.", rule="T7")
    store, changed, queued = workspace.store, dict[str, Task](), {first.id}

    def abandon(task: Task, why: str) -> Task:
        decide = partial(ending, move=Moved("abandoned", why))
        if store.trips.away(task.id):
            return away(task.id, decide)
        take_snapshot(workspace, task)
        let_go(workspace, task, closed := store.update(task.id, actor, decide), progress)
        pass_on(store, actor, closed, Progress())  # what it would call blocked is about to be dropped
        return closed

    for task_id in (queue := [first.id]):
        if (task := store.load(task_id)).state in MOVES["abandoned"].states:
            why = reason if task_id == first.id else f"it needs Task {first.id}, which was dropped: {reason}"
            changed[task_id] = task = abandon(task, why)
        for each, edge in waiting_in_vain(store, task):
            if each.contract.type == "integration" and each.imports[1:]:
                changed[each.id] = unlink(store, actor, edge, f"Task {task_id} was dropped: {reason}")
            elif each.id not in queued:
                queued.add(each.id)
                queue.append(each.id)
    checkpoint(workspace, store.load(first.id), progress)  # once: a commit looks at every Task
    return list(changed.values())
