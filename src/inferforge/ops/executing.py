"""Running a command on a Task's code, here or on a Node, and recording it (S2)."""

import os
import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from inferforge.errors import BadInput, suggest
from inferforge.guard.secrets import is_secret_name
from inferforge.launch.base import Ending, Run, Spec, nap
from inferforge.loop.saving import take_snapshot
from inferforge.ops.caller import Caller, operation
from inferforge.ops.code import as_theirs
from inferforge.ops.recording import at_work, record
from inferforge.tasks.events import Executed
from inferforge.tasks.life import ANYONE
from inferforge.tasks.state import Task
from inferforge.workspace.root import Workspace

if TYPE_CHECKING:
    from inferforge.loop.abroad import Visit
    from inferforge.workspace.builds import Toolchain
    from inferforge.workspace.fence import Fence
    from inferforge.workspace.staging import Staged


MAX_OUTPUT = 16 << 20  # the end of a command's output that is kept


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
