"""A Task's repos, taken together (W3)."""

from contextlib import suppress
from functools import partial

from inferforge.errors import ForgeError
from inferforge.tasks.context import Conflict
from inferforge.tasks.contract import Commits
from inferforge.tasks.state import Task
from inferforge.workspace.checkout import in_parallel
from inferforge.workspace.merge import merge
from inferforge.workspace.root import Workspace
from inferforge.workspace.worktree import Worktree


def branch(task_id: str) -> str:
    return f"forge/{task_id}"


def _worktree(workspace: Workspace, task: Task, name: str) -> Worktree:
    return Worktree(workspace.repos.vault(name), workspace.scratch, task.id, name)


def ensure(workspace: Workspace, task: Task) -> None:
    """Have each of a started Task's worktrees in its folder."""
    workspace.task_folder(task.id).mkdir(parents=True, exist_ok=True)
    missing = [name for name in task.commits if not (workspace.task_folder(task.id) / name).exists()]
    known = workspace.repos.all() if missing else {}

    def make(name: str) -> None:
        _worktree(workspace, task, name).ensure(task.commits[name], partial(workspace.repos.hooks, known.get(name)))

    in_parallel(make, missing)


def snapshot(workspace: Workspace, task: Task) -> Commits:
    """The worktrees as they are now, as pinned commits. Those of a Task that is away, as they were last seen."""
    if trip := workspace.store.trips.away(task.id):
        return trip.present
    if workspace.store.is_elsewhere(task):  # any worktree here is a stale one
        return task.commits
    found = in_parallel(lambda name: _worktree(workspace, task, name).snapshot(task.commits[name]), task.commits)
    return dict(zip(task.commits, found, strict=True))


def park(workspace: Workspace, task: Task) -> int:
    return sum(in_parallel(lambda name: _worktree(workspace, task, name).park(task.commits[name]), task.commits))


def publish(workspace: Workspace, task: Task) -> None:
    """Point the Task's branch at its commit, in the vault and in the workspace's own checkout of each changed repo."""
    repos, ref = workspace.repos, f"refs/heads/{branch(task.id)}"
    for name, commit in task.commits.items():
        vault = repos.vault(name)
        if commit != task.baseline_commits[name] or vault.ref(ref):
            vault.set_ref(ref, commit)
            with suppress(ForgeError):  # it is a courtesy: the checkout may be gone, or be on that very branch
                if not (task.contract.replays or task.contract.decides) and repos.is_fetched(repo := repos.get(name)):
                    options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")
                    repos.git(repo, "fetch", *options, str(vault.folder), f"+{ref}:{ref}")


def combine(workspace: Workspace, first: Commits, others: dict[str, Commits]) -> tuple[Commits, list[Conflict]]:
    """`first` merged with each of `others`, which are keyed by Task, but for what conflicts (W2)."""
    result, conflicts = dict(first), []
    for name in first:
        vault, taken = workspace.repos.vault(name), list[str]()
        for task_id, commits in others.items():
            if name in commits:
                before = result[name]
                result[name], paths = merge(vault, before, commits[name], f"Merge {branch(task_id)}")
                for path in paths:
                    rivals = [each for each in taken if path in vault.changes(first[name], others[each][name])]
                    conflicts.append(Conflict(f"{name}/{path}", task_id, tuple(rivals or taken), is_code=True))
                taken += [task_id] if result[name] != before else []
    return result, conflicts
