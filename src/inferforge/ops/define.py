"""Creating Tasks."""

from collections.abc import Iterator
from pathlib import Path

from inferforge.errors import BadInput
from inferforge.loop.driver import checkpoint, take_snapshot
from inferforge.ops.caller import Caller, operation
from inferforge.ops.inputs import Frozen, read_tasks
from inferforge.tasks.events import Moved
from inferforge.tasks.life import allow
from inferforge.tasks.state import Task


def record(caller: Caller, frozen: Frozen, after: Task | None = None) -> Task:
    for data in frozen.datasets.values():
        caller.store.journal.blobs.put(data)
    return caller.store.create(frozen.id, frozen.contract, caller.actor, after)


@operation("person")
def new(caller: Caller, paths: list[Path]) -> list[Task]:
    return [record(caller, frozen) for frozen in read_tasks(paths, caller.workspace, caller.progress)]


@operation("person")
def supersede(caller: Caller, task_id: str, path: Path, reason: str) -> Task:
    """A material change: close the Task, and make a linked one with the new Contract (T4)."""
    before = caller.store.load(task_id)
    frozen, *others = read_tasks([path], caller.workspace, caller.progress, before.contract.context.base)
    if others:
        raise BadInput(f"{path} holds {len(others) + 1} Tasks.", "Give a file with one.")
    take_snapshot(caller.workspace, before)
    move = Moved("superseded", reason or f"by Task {frozen.id}", successor=frozen.id)

    def succeed(old: Task) -> Iterator[Moved]:
        allow(old, move, caller.actor)
        record(caller, frozen, after=old)
        yield move

    checkpoint(
        caller.workspace,
        caller.store.update(caller.store.resolve(task_id), caller.actor, succeed),
        caller.progress,
    )
    return caller.store.load(frozen.id)
