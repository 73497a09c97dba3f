"""Who executes a Task's Loop Blocks. An agent runs only if the user named or configured it."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from inferforge.agents import base
from inferforge.agents.base import Agent, Job
from inferforge.config.forge import AgentSpec, Settings, read_settings
from inferforge.errors import BadInput, suggest
from inferforge.guard.secrets import resolve
from inferforge.launch.base import Service
from inferforge.loop import sweep
from inferforge.points.dimensions import show_value
from inferforge.records.files import write_whole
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
        return self.spec.tiers or self.runtime.TIERS

    def check_installed(self) -> None:
        program = self.command.split()[0]
        path = resolve(str(self.spec.env.get("PATH", ""))) or None
        if program == self.runtime.PROGRAM and not shutil.which(program, path=path):
            hint = f"Install it and log in, or give its path as agents.{self.name}.command in {CONFIG}."
            raise BadInput(f"{program} is not on the PATH.", hint)

    def connect(self, workspace: Workspace, task: Task, folder: Path, mode: str) -> tuple[Job, dict[str, str], Service]:
        """A Job, its variables, and the socket by which its `iforge` reaches the harness as this agent."""
        socket, program = folder / "socket", folder / "bin" / "iforge"
        python = [sys.executable, "-P", "-m"]
        line = f"IFORGE_SOCKET={shlex.quote(str(socket))} exec {shlex.join(python)} inferforge"
        if not os.access(program, os.X_OK):
            write_whole(program, os.fsencode(f'#!/bin/sh\n{line} "$@"\n'))
            program.chmod(0o755)
        env = {name: resolve(show_value(value)) for name, value in self.spec.env.items()}
        env["PATH"] = f"{program.parent}:{env.get('PATH') or os.environ.get('PATH', os.defpath)}"
        env |= {"IFORGE_SOCKET": str(socket), "IFORGE_TASK": task.id, "IFORGE_BLOCK": str(len(task.blocks))}
        serve = [*python, "inferforge.cli.channel", str(workspace.root), task.id, self.name, mode]
        return Job(command=self.command, iforge=program, files=folder), env, Service(str(socket), serve)


def settings_of(workspace: Workspace) -> Settings:
    path = Path(os.path.relpath(workspace.root / CONFIG))
    return read_settings(path, list(workspace.repos.all()), lambda spec: base.runtime(spec.runtime))


def named(workspace: Workspace, name: str) -> Executor:
    known = _READY_MADE | settings_of(workspace).agents
    if name not in known:
        raise BadInput(f'there is no agent "{name}".', suggest(name, [*known, "sweep"]))
    spec = known[name]
    return Executor(name, spec, base.located(spec.command or base.runtime(spec.runtime).PROGRAM, workspace.root))


def choose(workspace: Workspace, task: Task, name: str | None) -> Executor | None:
    """None is the sweep. With no name: the Task's last agent, a sweep of all its Scope, or the first configured."""
    name, can_sweep = name or task.agent, next(sweep.candidates(task), None) is not None
    if not name and not (can_sweep and not sweep.unlisted(task)):
        name = next(iter(settings_of(workspace).agents), None)
    if name and name != "sweep":
        return named(workspace, name)
    if not can_sweep:
        hint = f"Name an agent, as in --agent claude; or make the change by hand, and: iforge verify {task.id}"
        raise BadInput(f"Task {task.id} lists no candidates to sweep.", hint)
    return None
