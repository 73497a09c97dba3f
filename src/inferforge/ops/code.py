"""A Task's code: its worktrees, its difference and its builds."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from inferforge.errors import BadInput, ForgeError
from inferforge.loop.driver import wake
from inferforge.loop.saving import take_snapshot
from inferforge.ops.caller import Caller, operation
from inferforge.points.schema import Point
from inferforge.progress import Progress
from inferforge.records.blobs import fingerprint
from inferforge.tasks.contract import Commits, Recipe
from inferforge.tasks.life import ANYONE
from inferforge.tasks.state import UNFINISHED, UNKNOWN, Task
from inferforge.tasks.verdict import Verdict
from inferforge.workspace import code
from inferforge.workspace.root import Workspace

if TYPE_CHECKING:
    from inferforge.verify.sample import ArmName
    from inferforge.workspace.fence import Fence


def started(caller: Caller, task_id: str) -> Task:
    """A Task's code is pinned when it starts."""
    task = caller.store.load(task_id)
    return wake(caller.workspace, task) if task.contract.context.repos and not task.started else task


def _present(caller: Caller, task: Task) -> Commits:
    """The candidate's code: the worktrees while the Task is unfinished, and what it ended with after that."""
    return code.snapshot(caller.workspace, task) if task.state in UNFINISHED else task.commits


@operation(*ANYONE, own=True)
def folder(caller: Caller, task_id: str) -> Path:
    from inferforge.team.folder import restore

    if (task := started(caller, task_id)).state in UNFINISHED:  # edits here would reach nobody
        caller.store.check_ours(task)
    if task.is_to_start and task.supersedes:
        from inferforge.loop.start import take_over_files

        take_over_files(caller.workspace, task)
    place = restore(caller.workspace, task)
    code.ensure(caller.workspace, task)
    return place


@operation(*ANYONE)
def diff(caller: Caller, task_id: str, judged: Verdict | None = None) -> tuple[Task, list[dict[str, Any]], str]:
    """The Task, each file that its candidate changes, and the patch: as it is now, or as it was `judged`."""
    from inferforge.tasks.globs import matcher

    task, files, patches = caller.read(task_id), [], []
    allowed = matcher(task.contract.scope.paths)
    then = judged.commits.get("candidate", {}) if judged else None
    for name, commit in (_present(caller, task) if then is None else task.commits).items():
        commit = (then or {}).get(name, commit)
        vault, base = caller.workspace.repos.vault(name), task.baseline_commits[name]
        own = vault.changes(task.start[name], commit)
        for path, (old, new) in vault.changes(base, commit).items():
            change = "modified" if old and new else "added" if new else "deleted"
            shown = os.fsencode(f"{name}/{path}").decode(errors="replace")
            files.append({"path": shown, "change": change, "in_scope": path not in own or allowed(f"{name}/{path}")})
        patches.append(vault.patch(base, commit, name))
    return task, files, os.fsencode("\n".join(filter(None, patches))).decode(errors="replace")


@operation("person", "agent")
def build(caller: Caller, target: str, node: str | None = None) -> list[dict[str, Any]]:
    """Build both arms of a Task where it would be verified, or a repo's default branch. What is cached is kept."""
    from inferforge.loop import abroad
    from inferforge.ops import node_jobs
    from inferforge.workspace.fence import fence_of

    workspace, repos = caller.workspace, caller.workspace.repos
    if target in repos.all() and not caller.task:
        if node:
            raise BadInput("a build on a Node is for a Task's Point.", "Give a Task's id, or leave --node out.")
        commits = {target: repos.pin_base(repos.fetched(target, caller.progress), None)}
        return _build(workspace, "default", commits, commits, workspace.settings().repos, None, None, caller.progress)
    task = started(caller, caller.own(target))
    task = as_theirs(caller, take_snapshot(workspace, task))
    builds = any(recipe.build for recipe in task.contract.recipes.values())
    if builds and (ask := abroad.ask_for_one(workspace, task, "build", node)):
        return abroad.work(workspace, task, ask, caller.progress, node_jobs.build)
    return build_arms(workspace, task, fence_of(workspace, task), caller.progress)


def as_theirs(caller: Caller, task: Task) -> Task:
    """What an agent asks for runs in the sandbox, even if the records do not show that agent yet."""
    return replace(task, models=task.models | {UNKNOWN}) if caller.actor.role == "agent" else task


def build_arms(workspace: Workspace, task: Task, fence: "Fence | None", progress: Progress) -> list[dict[str, Any]]:
    arms = ("candidate", task.commits, task.candidate), ("baseline", task.baseline_commits, task.baseline)
    bases, recipes = task.contract.context.base, task.contract.recipes
    return [
        row
        for arm, commits, point in arms
        for row in _build(workspace, arm, commits, bases, recipes, point, fence, progress)
    ]


def _build(
    workspace: Workspace,
    arm: str,
    commits: Commits,
    bases: Commits,
    recipes: dict[str, Recipe],
    point: Point | None,
    fence: "Fence | None",
    progress: Progress,
) -> list[dict[str, Any]]:
    from inferforge.engines.machine import toolchain
    from inferforge.workspace.staging import Staged

    with ExitStack() as held:
        staged = Staged.at(workspace, workspace.staging, commits, recipes)
        made = staged.built(bases, toolchain(point, workspace.root, fence), held, progress).builds
    return [
        {"arm": arm, "repo": name, "commit": commits[name], "cached": not each.is_new, "out": str(each.out)}
        for name, each in made.items()
    ]


def staged_point(caller: Caller, task: Task, arm: "ArmName", point: Point, fence: "Fence | None") -> Point:
    """The arm's Point, made to launch a clean checkout of its code. That stays until `clean`."""
    from inferforge.loop.order import code_of
    from inferforge.verify.sample import Stop

    task = take_snapshot(caller.workspace, started(caller, task.id))
    arms = code_of(caller.workspace, task, task.commits, f"-deploy-{fingerprint(task.commits)}", fence=fence)
    assert arms
    try:
        return arms.server_point(arm, point, caller.progress)
    except Stop as error:
        raise ForgeError(error.reason) from None
