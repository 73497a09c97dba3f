"""Which clone of a team drives a Task: taking it, saving what another would need, and leaving it to the workers."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile

from msgspec.structs import replace

from inferforge.errors import ForgeError
from inferforge.loop.driver import driving
from inferforge.loop.saving import save
from inferforge.progress import Progress
from inferforge.tasks.events import AnyEvent, Kept, Launched, Proposed, Shifted, Snapshotted, Taken, Worked
from inferforge.tasks.holding import elsewhere
from inferforge.tasks.life import HARNESS
from inferforge.tasks.rollout import BACK
from inferforge.tasks.state import UNFINISHED, UNKNOWN, Task
from inferforge.team import exchange, folder
from inferforge.workspace.root import Workspace

LOST = "its host was lost"
BRIEFLY = 20  # seconds that a canary waits for a sync


def take(workspace: Workspace, task_id: str, progress: Progress, *, off: str | None, is_worker: bool = False) -> Task:
    """Make it this clone's, and tell the team. The caller drives the Task.

    One that has been taken before is taken only `off` that clone, or off "" if it was left to the workers. What that
    clone had launched is recorded as broken off, so that it is never started a second time.
    """
    store, task = workspace.store, workspace.store.load(task_id)
    if not store.sharing.team:
        return task
    _land(workspace, task, progress, must=is_worker and task.held_by != store.clone)
    task = store.load(task_id)
    if is_moving := store.is_elsewhere(task):
        if task.held_by != off:
            raise elsewhere(task)
        _move_in(workspace, task, progress)

    def decide(now: Task) -> Iterator[AnyEvent]:
        if (now.held_by, now.kept) != (task.held_by, task.kept):
            raise ForgeError(f"Task {now.id} changed as it was being taken.", "Try again.")
        if is_moving or not now.holder or (is_worker and not now.holder.is_worker):
            yield replace(store.taking(now), is_worker=is_worker)
        if is_moving and now.launched:
            yield _lost(workspace, now, now.launched)
        if is_moving and now.rollout.run:
            yield Shifted(f"{LOST} while the command ran")

    if store.update(task_id, HARNESS, decide).clock != task.clock:
        exchange.land(workspace, progress, must=is_worker)
    return _still_ours(workspace, task)


def _lost(workspace: Workspace, task: Task, launch: Launched) -> Worked:
    """Nobody knows which model it had. That matters to a review only if some of its work has landed (G8)."""
    store = workspace.store
    since = takewhile(lambda record: record.event != launch, reversed(store.records(task.id)))
    models = (UNKNOWN,) * any(isinstance(record.event, Snapshotted | Proposed | Kept) for record in since)
    return Worked(launch, 0, store.journal.blobs.put(b""), models=models, fault="interrupted", text=LOST, is_lost=True)


def publish(workspace: Workspace, task: Task, progress: Progress) -> Task:
    """Tell the team of the last step, and raise if another clone has the Task by now.

    Anyone's step forward in production starts only once its record has landed. A rollback waits for nobody.
    """
    if not workspace.store.sharing.team:
        return task
    if task.launched:
        return clear(workspace, task, task.launched, progress)
    rollout, block = task.rollout, task.block
    must = bool(rollout.run and rollout.percent != BACK and not (workspace.exec_runs(task.id) / rollout.run).exists())
    is_fresh = not task.blocks or (block and not (block.runs or block.verdicts or task.is_rollout))
    is_leading_back = rollout.next_percent == BACK and task.state == "running"  # the command's own record comes next
    if not (is_leading_back or (is_fresh and task.state in ("open", "running"))):  # a block just opened is no loss
        _land(workspace, task, progress, must=must)
    return _still_ours(workspace, task)


def clear(workspace: Workspace, task: Task, launch: Launched, progress: Progress) -> Task:
    """A worker starts an agent only once all before it has landed, and the Task is still its own."""
    is_new = not (workspace.agent_runs(task.id) / launch.run).exists()
    _land(workspace, task, progress, must=bool(is_new and task.holder and task.holder.is_worker))
    return _still_ours(workspace, task)


def _still_ours(workspace: Workspace, task: Task) -> Task:
    workspace.store.check_ours(task := workspace.store.load(task.id))
    return task


def _land(workspace: Workspace, task: Task, progress: Progress, *, must: bool) -> None:
    if must or not (task.rollout.course and task.state in UNFINISHED):
        exchange.land(workspace, progress, must=must)
    elif not is_heard(workspace):
        progress.step("kept here for now: the team's remote is away")


def is_heard(workspace: Workspace) -> bool:
    """Whether a sync goes through now. One that hangs is left behind, as production cannot wait for it."""
    landed = threading.Event()

    def sync() -> None:
        with suppress(ForgeError, OSError):
            exchange.exchange(Workspace(workspace.root), Progress())
            landed.set()

    (syncing := threading.Thread(target=sync, daemon=True)).start()
    syncing.join(BRIEFLY)
    return landed.is_set()


def _move_in(workspace: Workspace, task: Task, progress: Progress) -> None:
    from inferforge.launch.local import LocalLauncher

    for run in (run for each in workspace.run_folders(task.id) for run in LocalLauncher(each).runs()):
        run.stop()  # from an earlier time here
    for name, commit in (task.commits | (task.rollout.course.commits if task.rollout.course else {})).items():
        workspace.repos.catch_up(name)
        workspace.repos.vault(name).tree(commit)
    if aside := folder.set_aside(workspace, task.id):
        progress.step(f"what the folder of Task {task.id} held here before is now in {aside}")
    folder.restore(workspace, task)


def note_node(workspace: Workspace, task: Task, node: str, progress: Progress) -> Task:
    """Tell the team that its loop is about to be on this Node, which needs the remote; or, with "", that it is home."""
    store = workspace.store
    if not store.sharing.team or store.is_elsewhere(task) or (task.holder and task.holder.node == node):
        return task
    task = store.update(task.id, HARNESS, lambda now: [replace(store.taking(now), node=node)])
    if node:
        exchange.exchange(workspace, progress)
        task = _still_ours(workspace, task)
    return task


def hand_over(workspace: Workspace, task_id: str, progress: Progress) -> Task:
    """Leave one of this clone's Tasks, as it is now, to any worker."""
    store, task = workspace.store, workspace.store.load(task_id)
    if not task.holder or task.holder.is_worker or store.is_elsewhere(task) or task.state not in UNFINISHED:
        return task
    with driving(workspace, task_id):
        if (task := store.load(task_id)).launched or task.rollout.run:
            raise ForgeError(f"Task {task_id} has a run here with no record.", f"Finish it: iforge run {task_id}")
        save(workspace, task)
        progress.step(f"Task {task_id} is left to the workers, as it is now")
        return store.append(task_id, HARNESS, Taken("", after=store.clone))


@contextmanager
def keeping_up(workspace: Workspace) -> Iterator[None]:
    """Sync now and then, so that a long step hears of a pause, an approval, or a successor."""
    over = threading.Event()

    def listen(every: float) -> None:
        own = Workspace(workspace.root)
        while not over.wait(every / 2):
            with suppress(ForgeError, OSError):  # the next step says what is wrong
                exchange.keep_up(own, Progress())

    if team := workspace.store.sharing.team:
        threading.Thread(target=listen, args=(team.every,), daemon=True).start()
    try:
        yield
    finally:
        over.set()
