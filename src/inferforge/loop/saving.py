"""Keeping a Task's work: its worktrees as commits, its other files for the team, and its records in git."""

from inferforge.errors import ForgeError
from inferforge.progress import Progress
from inferforge.tasks.events import Snapshotted
from inferforge.tasks.life import HARNESS
from inferforge.tasks.state import UNFINISHED, Task
from inferforge.workspace.root import Workspace


def take_snapshot(workspace: Workspace, task: Task) -> Task:
    """Make the worktrees, as they are now, the candidate of an unfinished Task."""
    if task.commits and task.state in UNFINISHED and not workspace.store.is_elsewhere(task):
        from inferforge.workspace import code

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


def checkpoint(workspace: Workspace, task: Task, progress: Progress) -> None:
    """Pass on what the Task's news means for flags, and commit the Journal. A failure only delays those."""
    from inferforge.journal import upkeep
    from inferforge.journal.retraction import settle

    try:
        if task.holder and not workspace.store.trips.away(task.id):
            save(workspace, task, code_too=False)
    except (ForgeError, OSError) as error:
        progress.step(f"warning: the files of Task {task.id} are not shared: {error}")
    try:
        settle(workspace.store, task)
    except ForgeError as error:
        progress.step(f"warning: flags may be out of date: {error}")
    upkeep.commit(workspace.store, f"Task {task.id}: {task.state}", progress, with_pages=task.state not in UNFINISHED)
