"""A Task's code: its worktrees, its difference, its builds, and commands run in it."""

import os
import shlex
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from inferforge.errors import BadInput, ForgeError, suggest
from inferforge.guard.secrets import is_secret_name
from inferforge.launch.base import Ending, Run, Spec, nap
from inferforge.loop.driver import wake
from inferforge.loop.saving import take_snapshot
from inferforge.ops.caller import Caller, operation
from inferforge.ops.recording import at_work, record
from inferforge.points.schema import Point
from inferforge.progress import Progress
from inferforge.records.blobs import fingerprint
from inferforge.tasks.contract import Commits, Recipe
from inferforge.tasks.events import Executed
from inferforge.tasks.life import ANYONE
from inferforge.tasks.state import UNFINISHED, UNKNOWN, Task
from inferforge.tasks.verdict import Verdict
from inferforge.workspace import code
from inferforge.workspace.root import Workspace

if TYPE_CHECKING:
    from inferforge.loop.abroad import Visit
    from inferforge.verify.sample import ArmName
    from inferforge.workspace.builds import Toolchain
    from inferforge.workspace.fence import Fence
    from inferforge.workspace.staging import Staged

MAX_OUTPUT = 16 << 20  # the end of a command's output that is kept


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


@operation("person", "agent", own=True)
def execute(
    caller: Caller,
    task_id: str,
    argv: list[str],
    repo: str | None,
    show: Callable[[str], None],
    node: str | None = None,
    gpus: int | None = None,
) -> tuple[int, Executed]:
    """Run a command in the Task's folder, with its worktrees' code first on the paths. Returns its numbered record.

    On a Node, it runs in a checkout of the worktrees as they are now, on GPUs that are claimed for as long.
    """
    workspace, task = caller.workspace, caller.store.load(task_id)
    if repo and repo not in task.contract.context.repos:
        raise BadInput(f'Task {task.id} has no repo "{repo}".', suggest(repo, task.contract.context.repos))
    task, fence = at_work(caller, task)
    top = workspace.task_folder(task.id)
    if fence and caller.actor.role == "agent":
        from inferforge.guard import decide
        from inferforge.loop.human_gate import enforce

        line, cwd = shlex.join(argv), str(top / (repo or ""))
        where = f"on {node or 'a Node'}, in {repo or 'its folder'}" if node or gpus else f"in {cwd}"
        enforce(workspace, task.id, decide.command(line, cwd, fence.policy()), f"run {where}: {line}")
    task, began = take_snapshot(workspace, task), time.monotonic()
    ending, output, visit = None, "", None
    if node or gpus:
        from inferforge.loop import abroad

        visit = abroad.Visit()

    def keep(text: str) -> None:
        nonlocal output
        show(text)
        output = (output + text)[-MAX_OUTPUT:]

    try:
        if visit:
            ending = _execute_on(caller, as_theirs(caller, task), argv, repo, keep, node, gpus, visit)
        else:
            ending = _execute_here(workspace, task, fence, argv, repo, keep)
    finally:
        if not visit or visit.site:
            status = ending.code if ending else None
            task = record(caller, task, argv, repo or ".", began, status, output, visit)
    take_snapshot(workspace, task)
    return len(task.executions), task.executions[-1]


def _execute_here(
    workspace: Workspace,
    task: Task,
    fence: "Fence | None",
    argv: list[str],
    repo: str | None,
    show: Callable[[str], None],
) -> Ending:
    from inferforge.engines.machine import toolchain
    from inferforge.launch.local import LocalLauncher
    from inferforge.workspace.staging import Staged

    tools = toolchain(task.candidate, workspace.root, None)
    staged = Staged.at(workspace, workspace.task_folder(task.id), task.commits, task.contract.recipes).as_cached(tools)
    spec = command_spec(staged, replace(tools, fence=fence), argv, repo)
    run = LocalLauncher(workspace.exec_runs(task.id), fence).start(os.urandom(4).hex(), spec)
    try:
        return show_output(run, show)
    finally:
        run.stop()


def _execute_on(
    caller: Caller,
    task: Task,
    argv: list[str],
    repo: str | None,
    show: Callable[[str], None],
    node: str | None,
    gpus: int | None,
    visit: "Visit",
) -> Ending:
    from inferforge.loop import abroad
    from inferforge.ops import node_jobs

    if not (ask := abroad.ask_for_one(caller.workspace, task, "exec", node, gpus)):
        raise BadInput(f"no Node suits Task {task.id}.", "Name one with --node. See them: iforge node status")
    return abroad.work(
        caller.workspace,
        task,
        replace(ask, lasts=False, moves=False),
        caller.progress,
        node_jobs.execute,
        argv,
        repo,
        handlers={"output": show},
        visit=visit,
    )


def command_spec(staged: "Staged", tools: "Toolchain", argv: list[str], repo: str | None) -> Spec:
    from inferforge.workspace.staging import JIT_CACHES

    env = staged.environment(tools.env_with_python)
    if tools.fence:  # it gets neither the Point's keys, nor the JIT caches that a Verification will use
        env = {k: v for k, v in env.items() if not is_secret_name(k) and k not in (*JIT_CACHES, "IFORGE_JIT")}
    path = (
        f"{env.get('PATH') or os.environ.get('PATH', os.defpath)}:{Path(sys.executable).parent}"  # for `iforge bench`
    )
    env |= {"PATH": path, "PYTHONUNBUFFERED": "1"}
    return Spec(argv=argv, cwd=str(staged.folder / (repo or "")), env=env, patience=0)


def show_output(run: Run, show: Callable[[str], None]) -> Ending:
    """Until it ends."""
    began, ending, offset = time.monotonic(), None, 0
    while not ending:
        nap(time.monotonic() - began)
        ending = run.ending()
        text, offset = run.output_from(offset)
        if text:
            show(text)
    return ending


@operation(*ANYONE)
def output_of(caller: Caller, task_id: str, number: int) -> str:
    """What the Task's `number`-th recorded command printed."""
    records = caller.read(task_id).executions
    if not 0 < number <= len(records):
        raise BadInput(f"the Task has {len(records)} recorded commands.", f"See them: iforge task show {task_id}")
    return caller.store.journal.blobs.get(records[number - 1].output).decode()
