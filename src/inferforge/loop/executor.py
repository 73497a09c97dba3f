"""Who executes a Task's Loop Blocks. An agent runs only if the user named or configured it."""

import shutil
from typing import NamedTuple

from inferforge.agents import base
from inferforge.agents.base import Agent
from inferforge.config.forge import AgentSpec
from inferforge.errors import BadInput, suggest
from inferforge.guard.secrets import resolve
from inferforge.loop import sweep
from inferforge.tasks.state import Task
from inferforge.workspace.root import CONFIG, Workspace

_READY_MADE = {name: AgentSpec(name) for name in ("claude", "codex")}


class Executor(NamedTuple):
    name: str
    spec: AgentSpec
    command: str

    @property
    def runtime(self) -> Agent:
        return base.runtime(self.spec.runtime)

    @property
    def models(self) -> dict[str, str]:
        return self.spec.tiers or self.runtime.tiers

    def check_installed(self) -> None:
        program = self.command.split()[0]
        path = resolve(str(self.spec.env.get("PATH", ""))) or None
        if program == self.runtime.program and not shutil.which(program, path=path):
            hint = f"Install it and log in, or give its path as agents.{self.name}.command in {CONFIG}."
            raise BadInput(f"{program} is not on the PATH.", hint)


def named(workspace: Workspace, name: str) -> Executor:
    known = _READY_MADE | workspace.settings().agents
    if name not in known:
        hint = f"{suggest(name, [*known, 'sweep'])} Your own go under `agents` in {CONFIG}."
        raise BadInput(f'there is no agent "{name}".', hint)
    spec = known[name]
    return Executor(name, spec, base.located(spec.command or base.runtime(spec.runtime).program, workspace.root))


def choose(workspace: Workspace, task: Task, name: str | None) -> Executor | None:
    """None is the sweep. With no name: the Task's last agent, a sweep of all its Scope, or the first configured."""
    if task.is_rollout:  # the harness's own work, whichever agent the others are given
        return None
    name = name or task.agent
    if not name and not sweep.is_enough(task):
        name = next(iter(workspace.settings().agents), None)
    if name and name != "sweep":
        return named(workspace, name)
    if not sweep.has_candidates(task):
        hint = f"Name an agent, as in --agent claude; or make the change by hand, and: iforge verify {task.id}"
        raise BadInput(f"Task {task.id} lists no candidates to sweep.", hint)
    return None
