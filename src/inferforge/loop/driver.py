"""Driving a Task: the right to, and what any driver does as it takes the Task up and leaves it."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from inferforge.errors import ForgeError, Offline, Waiting
from inferforge.loop.hints import next_step
from inferforge.progress import Progress
from inferforge.records.files import is_locked, locked
from inferforge.tasks.events import Closed, Moved, Opened, Routing
from inferforge.tasks.life import HARNESS
from inferforge.tasks.state import NO_PERSON, Task
from inferforge.workspace.root import Workspace

PATIENCE = 120  # seconds that a server or an agent waits for the next driver, when one has died
BY_HARNESS = Routing("harness", "work was asked for outside any Loop Block")


@contextmanager
def driving(workspace: Workspace, task_id: str) -> Iterator[None]:
    """Be the Task's only driver."""
    with ExitStack() as stack:
        for _ in range(10):  # somebody who only looks at the lock holds it for a moment
            with suppress(BlockingIOError):
                stack.enter_context(locked(workspace.driver_lock(task_id), wait=False))
                break
            time.sleep(0.02)
        else:
            raise ForgeError(
                f"Task {task_id} is being run by another process.", f"Wait, or: iforge task pause {task_id}"
            )
        workspace.store.trips.check_here(task_id)
        yield


def is_driven(workspace: Workspace, task_id: str) -> bool:
    """Of one that another clone has, that can only be assumed."""
    store = workspace.store
    if trip := store.trips.away(task_id):
        return trip.is_driven
    if store.sharing.team and store.is_elsewhere(task := store.load(task_id)):
        return task.state == "running" or task.waits_for in NO_PERSON
    return is_locked(workspace.driver_lock(task_id))


def wake(workspace: Workspace, task: Task) -> Task:
    """Start an open Task, or take up one that waited for a repair. Raises Waiting if it must go on waiting."""
    store = workspace.store
    if task.state == "waiting":
        if task.waits_for not in ("repair", *NO_PERSON):
            raise Waiting(f"Task {task.id} is waiting: {task.reason}", next_step(task))
        return store.append(task.id, HARNESS, Moved("running", "trying again"))
    if task.state != "open":
        return task
    from inferforge.journal.retraction import settle
    from inferforge.loop.start import start

    with suppress(Offline):  # it may start: each block's end looks again, and no Release goes without
        settle(store, task)
    started = start(workspace, task)
    # If its edges have changed meanwhile, it begins again.
    task = store.update(task.id, HARNESS, lambda now: [started] * (now.state == "open" and now.imports == task.imports))
    return task if task.started else wake(workspace, task)


def ensure_block(workspace: Workspace, task: Task, sub_target: str) -> Task:
    """Work happens in a Loop Block. If none is open, the harness opens one, which the next verdict closes."""
    block = Opened(sub_target, "Verification gives a verdict", BY_HARNESS)
    return workspace.store.update(task.id, HARNESS, lambda now: [] if now.block else [block])


def ending(task: Task, move: Moved) -> list[Closed | Moved]:
    """No block stays open in a Task that has ended."""
    return [Closed(move.reason), move] if task.block else [move]


def let_go(workspace: Workspace, before: Task, task: Task, progress: Progress) -> None:
    """A Task that has just ended, or begun to wait for a person, keeps no server on Nodes and no claim of its own."""
    is_idle = task.state not in ("open", "running", "delivered") and task.waits_for not in NO_PERSON
    if is_idle and (before.state, before.waits_for) != (task.state, task.waits_for) and workspace.stays.exists():
        from inferforge.loop.abroad import end_deployments
        from inferforge.nodes.stay import leave

        end_deployments(workspace, task.id, progress)
        leave(workspace, progress, lambda note: note.claim.task == task.id)
