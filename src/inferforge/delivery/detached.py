"""`iforge` commands in the background: starting one, and finding those that drive a Task."""

import os
import sys

from inferforge.launch.base import Run, Spec
from inferforge.launch.local import LocalLauncher
from inferforge.workspace.root import Workspace

_REVIVER = ["sh", "-c", 'for _ in 1 2 3 4 5; do "$@"; code=$?; [ $code -gt 128 ] || break; done; exit $code', "sh"]


def launch(
    workspace: Workspace,
    name: str,
    words: list[str],
    labels: dict[str, str],
    patience: float | None = None,
    *,
    revives: bool = False,
    keeps_daemons: bool = True,
) -> Run:
    """Run `iforge WORDS` in a process that outlives the terminal. One that `revives` starts again if it is killed."""
    argv = [*(_REVIVER if revives else []), sys.executable, "-P", "-m", "inferforge", *words]
    spec = Spec(argv=argv, cwd=str(workspace.root), labels=labels, patience=patience, keeps_daemons=keeps_daemons)
    return LocalLauncher(workspace.own_runs).start(f"{name}-{os.urandom(4).hex()}", spec)


def attach(workspace: Workspace, name: str) -> Run:
    """Become a driver of one that was launched."""
    return LocalLauncher(workspace.own_runs).start(name, Spec(argv=[], cwd=""))


def loops_of(workspace: Workspace, task_id: str) -> list[Run]:
    """The Task's detached drivers, ended or not."""
    return LocalLauncher(workspace.own_runs).runs(f"loop-{task_id}")


def has_loop(workspace: Workspace, task_id: str) -> bool:
    """Whether one is alive. It takes a moment to start or wake, and holds no lock until then."""
    return any(not each.is_ending() for each in loops_of(workspace, task_id))


def is_awaited(workspace: Workspace, task_id: str) -> bool:
    """Whether something in the background goes on with the Task by itself, once a person has acted."""
    had_a_turn = any("turn" in each.labels for each in loops_of(workspace, task_id))
    graphs = LocalLauncher(workspace.own_runs).runs("graph-") if had_a_turn else []
    return has_loop(workspace, task_id) or any(not each.is_ending() for each in graphs)
