"""Creating Tasks."""

from collections.abc import Iterator
from pathlib import Path

from inferforge.errors import BadInput, ForgeError
from inferforge.loop.driver import checkpoint, next_step, take_snapshot
from inferforge.ops.caller import Caller, operation
from inferforge.ops.inputs import Frozen, read_tasks
from inferforge.playbooks.read import playbook
from inferforge.records.files import write_whole
from inferforge.store.store import new_id
from inferforge.tasks.events import Moved, Proposed
from inferforge.tasks.life import allow
from inferforge.tasks.state import Task


def record(caller: Caller, frozen: Frozen, after: Task | None = None) -> Task:
    for data in (*frozen.datasets.values(), *filter(None, [frozen.guide])):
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


@operation("person")
def continue_from(caller: Caller, task_id: str) -> Task:
    """A new Task with the same Contract and a fresh budget, which starts from a Follow-up Handoff (T5)."""
    before = caller.store.load(task_id)
    if before.state != "handed_off":
        raise ForgeError(f"Task {before.id} is {before.state}, and was not handed off.", next_step(before), rule="T5")
    task = caller.store.create(new_id(), before.contract, caller.actor, before)
    return caller.store.append(task.id, caller.actor, Proposed(before.changes)) if before.changes else task


@operation("person")
def write_draft(caller: Caller, kind: str, path: Path) -> str:
    text = playbook(caller.root, kind).draft or ""
    if path.exists():
        raise BadInput(f"{path} exists.", f"Name another file; or, to freeze that one: iforge task new {path}")
    write_whole(path.absolute(), text.encode())
    return text
