"""Putting a Tool's run into its Task's Execution Records (S2)."""

import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from inferforge.errors import ForgeError
from inferforge.guard.secrets import redact
from inferforge.loop.driver import ensure_block, wake
from inferforge.ops.caller import Caller
from inferforge.tasks.events import Executed
from inferforge.tasks.life import HARNESS
from inferforge.tasks.state import Task
from inferforge.workspace import code

if TYPE_CHECKING:
    from inferforge.loop.abroad import Visit
    from inferforge.workspace.fence import Fence


class ToolRun(msgspec.Struct):
    """The Tool fills in its `status` and `lines`. It has its `number` once it is recorded."""

    status: int | None = None
    lines: list[str] = []
    number: int = 0


def at_work(caller: Caller, task: Task) -> tuple[Task, "Fence | None"]:
    """The Task, ready for a Tool to run in its folder and be recorded (S2); and the sandbox for that."""
    from inferforge.workspace.fence import fence_of

    workspace = caller.workspace
    workspace.store.check_ours(task)
    task = ensure_block(workspace, caller.join(wake(workspace, task)), "Work in the Task's folder")
    if task.state != "running":
        raise ForgeError(f"Task {task.id} is {task.state}, so no more work is recorded on it.", rule="T4")
    code.ensure(workspace, task)
    return task, fence_of(workspace, task, for_agent=caller.actor.role == "agent")


def record(
    caller: Caller,
    task: Task,
    argv: list[str],
    where: str,
    began: float,
    status: int | None,
    output: str,
    visit: "Visit | None" = None,
) -> Task:
    """Add an Execution Record. `began` is on the monotonic clock."""
    blob, seconds = caller.store.journal.blobs.put(output.encode()), round(time.monotonic() - began, 3)
    done = Executed(shlex.join(argv), where, task.commits, status, seconds, blob)
    if visit and visit.site:
        done = replace(done, node=visit.site.name, gpu_hours=visit.gpu_hours)
    return caller.store.append(task.id, HARNESS, done)


@contextmanager
def recorded(
    caller: Caller, task: Task, argv: list[str], visit: "Visit | None" = None, secrets: Sequence[str] = ()
) -> Iterator[ToolRun]:
    """Record one of our own Tools, however it ends. An error is its last line, without these `secrets`."""
    run, began = ToolRun(), time.monotonic()
    try:
        yield run
    except ForgeError as error:
        run.status, run.lines = error.exit_code, [*run.lines, redact(str(error), secrets)]
        raise
    finally:
        output = "".join(f"{line}\n" for line in run.lines)
        run.number = len(record(caller, task, argv, ".", began, run.status, output, visit).executions)
