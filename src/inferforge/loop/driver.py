"""The right to drive a Task, and getting it into a state in which it can be driven."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from inferforge.errors import ForgeError, Offline, Waiting
from inferforge.progress import Progress
from inferforge.records.files import is_locked, locked
from inferforge.tasks.contract import ANY
from inferforge.tasks.events import Closed, Moved, Opened, Routing, Snapshotted
from inferforge.tasks.life import HARNESS
from inferforge.tasks.state import NO_PERSON, UNFINISHED, Task
from inferforge.workspace import code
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


def take_snapshot(workspace: Workspace, task: Task) -> Task:
    """Make the worktrees, as they are now, the candidate of an unfinished Task."""
    if task.commits and task.state in UNFINISHED and not workspace.store.is_elsewhere(task):
        commits = code.snapshot(workspace, task)
        if commits != task.commits:
            task = workspace.store.append(task.id, HARNESS, Snapshotted(commits))
        code.publish(workspace, task)
    return task


def save(workspace: Workspace, task: Task, *, code_too: bool = True) -> Task:
    """Record all that another clone of the team would need, to go on from here."""
    if not (workspace.store.sharing.team and task.started) or workspace.store.is_elsewhere(task):
        return task
    from inferforge.team import folder

    return folder.keep(workspace, take_snapshot(workspace, task) if code_too else task)


def ensure_block(workspace: Workspace, task: Task, sub_target: str) -> Task:
    """Work happens in a Loop Block. If none is open, the harness opens one, which the next verdict closes."""
    block = Opened(sub_target, "Verification gives a verdict", BY_HARNESS)
    return workspace.store.update(task.id, HARNESS, lambda now: [] if now.block else [block])


def ending(task: Task, move: Moved) -> list[Closed | Moved]:
    """No block stays open in a Task that has ended."""
    return [Closed(move.reason), move] if task.block else [move]


def next_step(task: Task) -> str:
    """What a person can do about the Task now."""
    if task.request and task.waits_for == "approval":
        return f"iforge approve {task.id}, or: iforge deny {task.id} --reason …"
    if task.state == "waiting" and task.waits_for == "resume":
        return f"iforge task resume {task.id}"
    if task.state == "waiting" and task.waits_for == "answer":
        return f"iforge task tell {task.id} ANSWER"
    if task.in_doubt:
        return f"iforge reproduce {task.id}"
    if task.flags and task.state not in UNFINISHED:
        return f"iforge task show {task.flags[0].via}" if task.flags[0].via else ""
    if task.state == "handed_off":
        return f"iforge task continue {task.id}"
    if task.agent and task.state in UNFINISHED:
        return f"iforge run {task.id} --detach"
    if task.state == "verified":
        return f"iforge {'approve' if task.contract.delivers_drafts else 'task accept'} {task.id}"
    if task.state == "rejected" and task.judges_its_imports:
        return f"iforge graph rework {task.id}"
    is_written = task.contract.scope.paths or task.contract.exit.artifacts
    if is_written and task.state == "open" and not (task.judges_its_imports or task.is_rollout):
        return f"iforge run {task.id} --agent claude, or by hand: cd $(iforge task path {task.id})"
    sweeps = task.contract.candidates or any(values != ANY for values in task.contract.scope.may_change.values())
    runs = sweeps or task.judges_its_imports or task.is_rollout
    return f"iforge {'run' if runs else 'verify'} {task.id}" if task.state in UNFINISHED else ""


def let_go(workspace: Workspace, before: Task, task: Task, progress: Progress) -> None:
    """A Task that has just ended, or begun to wait for a person, keeps no server on Nodes and no claim of its own."""
    is_idle = task.state not in ("open", "running", "delivered") and task.waits_for not in NO_PERSON
    if is_idle and (before.state, before.waits_for) != (task.state, task.waits_for) and workspace.stays.exists():
        from inferforge.loop.abroad import end_deployments
        from inferforge.nodes.stay import leave

        end_deployments(workspace, task.id, progress)
        leave(workspace, progress, lambda note: note.claim.task == task.id)


def checkpoint(workspace: Workspace, task: Task, progress: Progress) -> None:
    """Pass on what the Task's news means for flags, and commit the Journal. A failure only delays those."""
    from inferforge.journal import upkeep
    from inferforge.journal.retraction import settle

    try:
        save(workspace, task, code_too=False) if task.holder and not workspace.store.trips.away(task.id) else None
    except (ForgeError, OSError) as error:
        progress.step(f"warning: the files of Task {task.id} are not shared: {error}")
    try:
        settle(workspace.store, task)
    except ForgeError as error:
        progress.step(f"warning: flags may be out of date: {error}")
    upkeep.commit(workspace.store, f"Task {task.id}: {task.state}", progress, with_pages=task.state not in UNFINISHED)


class Follower:
    """Notices what others add to a Task, at little cost. If it `drives` it, it raises once another clone has it."""

    def __init__(self, workspace: Workspace, task_id: str, *, drives: bool = True) -> None:
        self._store, self._id, self._drives = workspace.store, task_id, drives
        self._seen: list[int] = []
        self._next = 0.0

    def look(self) -> Task | None:
        """The Task, if it has changed since the last look."""
        if time.monotonic() < self._next:
            return None
        self._next = time.monotonic() + 0.5
        before = self._seen
        with suppress(FileNotFoundError):  # a sync is rewriting them
            self._seen = [path.stat().st_size for path in self._store.journal.logs(self._id).glob("*.jsonl")]
        if self._seen == before:
            return None
        task = self._store.load(self._id)
        self._store.check_ours(task) if self._drives else None
        return task


class Watching(Progress):
    """Passes progress on, and breaks off the work once a person has paused or closed the Task."""

    def __init__(self, workspace: Workspace, task_id: str, inner: Progress) -> None:
        self._follower, self._inner = Follower(workspace, task_id), inner

    def step(self, text: str) -> None:
        self._inner.step(text)

    def status(self, text: str) -> None:
        self._inner.status(text)
        if (task := self._follower.look()) and task.state != "running" and task.waits_for != "gpus":
            kind = Waiting if task.state == "waiting" else ForgeError
            raise kind(f"Task {task.id} is now {task.state}: {task.reason}", next_step(task), rule="T7")
