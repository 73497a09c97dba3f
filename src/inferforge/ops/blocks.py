"""What an agent needs around a Loop Block: its brief, its end, and a terminal to work in."""

import json
import os
import signal
import subprocess
from collections.abc import Iterator

from inferforge.agents import base
from inferforge.agents.command import reader_of
from inferforge.config.forge import AgentSpec
from inferforge.errors import BadInput, ForgeError
from inferforge.launch.base import Spec
from inferforge.launch.local import LocalLauncher
from inferforge.loop.brief import brief
from inferforge.loop.driver import wake
from inferforge.loop.hints import next_step
from inferforge.loop.saving import checkpoint, take_snapshot
from inferforge.ops.caller import Caller, operation
from inferforge.tasks import planning
from inferforge.tasks.events import BlockResult, Joined, Reported, Routing
from inferforge.tasks.life import ANYONE
from inferforge.tasks.state import Task

_OPENING = "Work on Infer-forge Task {id}. Read its brief with the task_context tool, and do its Loop Block."


@operation(*ANYONE)
def context(caller: Caller, task_id: str) -> str:
    return brief(caller.workspace, caller.read(task_id))


def _in_block(caller: Caller, task: Task, executor: str) -> Task:
    """The Task with a block open, for an agent whose session a person runs."""
    from inferforge.loop.blocks import open_next

    if task.block or task.state != "running":
        return task
    routing = Routing(
        executor, "it is an interactive session", fallbacks=("the person chooses the model and the team",)
    )
    return open_next(caller.workspace, task, routing, AgentSpec("any").stall_blocks, caller.progress)


def _begin(caller: Caller, task_id: str, executor: str) -> Task:
    task = _in_block(caller, caller.join(wake(caller.workspace, caller.store.load(task_id))), executor)
    if task.state != "running":
        raise ForgeError(f"Task {task.id} is {task.state}: {task.reason}", next_step(task), rule="L2")
    return task


@operation("person", "agent", own=True)
def end_block(caller: Caller, task_id: str, result: BlockResult) -> Task:
    """Record the open block's result. If no loop is there to act on it, do that too, and open the next block."""
    planning.check_result(result)
    if caller.in_loop:
        return caller.store.append(task_id, caller.actor, Reported(result))
    from inferforge.loop.blocks import conclude

    with caller.driving(task_id):
        _begin(caller, task_id, caller.actor.name)
        task = conclude(caller.workspace, caller.store.append(task_id, caller.actor, Reported(result)), caller.progress)
        task = _in_block(caller, task, caller.actor.name)
        checkpoint(caller.workspace, task, caller.progress)
    return task


@operation("person")
def shell(caller: Caller, task_id: str, agent: str | None) -> int:
    """Open the agent's own terminal interface on the Task, and return its exit code."""
    from inferforge.loop.executor import named
    from inferforge.loop.outfit import outfit
    from inferforge.workspace.fence import Fence

    workspace, task = caller.workspace, caller.store.load(task_id)
    if not (name := agent or task.agent or next(iter(workspace.settings().agents), None)):
        raise BadInput("no agent is named or configured.", f"Name one: iforge shell {task.id} --agent claude")
    executor, run_id = named(workspace, name), f"shell-{os.urandom(4).hex()}"
    executor.check_installed()
    if not (interactive := executor.runtime.interactive):
        raise BadInput(f"{name} has no terminal interface.", f"Run it unattended: iforge run {task.id} --agent {name}")
    sandbox = Fence(workspace, task).kind
    with caller.driving(task.id):
        task = caller.store.append(_begin(caller, task.id, name).id, caller.actor, Joined(name, sandbox))
    opening = _OPENING.format(id=task.id)
    spec = outfit(workspace, task, executor, run_id, "shell", lambda job: interactive(job, opening), {})
    keeper = Spec(argv=["sleep", str(2**31 - 1)], cwd=str(workspace.root), patience=0, services=spec.services)
    run = LocalLauncher(workspace.agent_runs(task.id)).start(run_id, keeper)
    interrupt = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the agent's
    try:
        return subprocess.run(spec.argv, cwd=spec.cwd, env=spec.environment()).returncode
    finally:
        signal.signal(signal.SIGINT, interrupt)
        run.stop()
        take_snapshot(workspace, caller.store.load(task.id))


@operation(*ANYONE)
def steps(caller: Caller, task_id: str, number: int | None, *, raw: bool) -> list[str]:
    """What the agent did in one block, or in the last that had one; with `raw`, all that it printed."""
    task = caller.read(task_id)
    found = [block for block in task.blocks if block.runs and number in (None, block.number)]
    if not found:
        raise BadInput(
            f"no agent's run is recorded {f'in block {number}' if number else 'on this Task'}.", next_step(task)
        )

    def lines() -> Iterator[str]:
        for run in found[-1].runs:
            runtime, report = reader_of(run.launch.runtime), base.Report()
            for line in caller.store.journal.blobs.get(run.transcript).decode().removesuffix("\n").split("\n"):
                yield from [line] if raw else base.steps(runtime, line, report)
            for entry in caller.store.journal.blobs.get(run.trail).decode().splitlines() if run.trail else ():
                if raw:
                    yield entry
                elif "refusal" in (call := json.loads(entry)):
                    yield f"refused: {call['input']}: {call['refusal']}"

    return list(lines())
