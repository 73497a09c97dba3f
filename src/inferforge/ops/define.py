"""Creating Tasks."""

from collections.abc import Sequence
from pathlib import Path

from inferforge.delivery.successors import succeed
from inferforge.errors import BadInput, ForgeError
from inferforge.loop.hints import next_step
from inferforge.ops.caller import Caller, operation
from inferforge.ops.freezing import Frozen
from inferforge.ops.inputs import read_documents, task_file
from inferforge.playbooks.read import playbook
from inferforge.records.files import write_whole
from inferforge.tasks.events import AnyEvent, Moved, Proposed
from inferforge.tasks.life import allow
from inferforge.tasks.state import Task
from inferforge.workspace.root import header


def record(caller: Caller, frozen: Frozen, events: Sequence[AnyEvent] = ()) -> Task:
    keep_files(caller, frozen)
    return caller.store.create(frozen.id, frozen.contract, caller.actor, events=events)


def keep_files(caller: Caller, frozen: Frozen) -> None:
    for data in (*frozen.datasets.values(), *filter(None, [frozen.guide])):
        caller.store.journal.blobs.put(data)


@operation("person")
def new(caller: Caller, paths: list[Path]) -> list[Task]:
    documents = (document for path in paths for document in task_file(path))
    return [record(caller, frozen) for frozen in read_documents(documents, caller.workspace, caller.progress)]


@operation("person")
def supersede(caller: Caller, task_id: str, path: Path, reason: str) -> Task:
    """A material change: close the Task, and make a linked one with the new Contract (T4)."""
    before = caller.store.load(task_id)
    document, *others = task_file(path)
    if others:
        raise BadInput(f"{path} holds {len(others) + 1} Tasks.", "Give a file with one.")
    if isinstance(document.data, dict):  # or it would leave the constraints of its workstream behind
        document.data.setdefault("workstream", before.contract.workstream)
    [frozen] = read_documents([document], caller.workspace, caller.progress, before.contract.context.base)
    allow(before, Moved("superseded", reason), caller.actor)
    if any(each.task == before.id for each in frozen.contract.context.imports):
        raise BadInput(f"{path} imports Task {before.id}, which it is to replace.", "Remove that import.")
    keep_files(caller, frozen)
    return succeed(
        caller.workspace, caller.actor, before, reason, caller.progress, contract=frozen.contract, task_id=frozen.id
    )


@operation("person")
def continue_from(caller: Caller, task_id: str) -> Task:
    """A new Task with the same Contract and a fresh budget, which starts from a Follow-up Handoff (T5)."""
    before = caller.store.load(task_id)
    if before.state != "handed_off":
        raise ForgeError(f"Task {before.id} is {before.state}, and was not handed off.", next_step(before), rule="T5")
    proposed = [Proposed(before.changes)] * bool(before.changes)
    events: list[AnyEvent] = [*proposed, *filter(None, [before.returned])]
    return succeed(
        caller.workspace, caller.actor, before, "it goes on from the Handoff", caller.progress, events=events
    )


@operation("person")
def write_draft(caller: Caller, kind: str, path: Path) -> str:
    text = playbook(caller.root, kind).draft or ""
    if path.exists():
        raise BadInput(f"{path} exists.", f"Name another file; or, to freeze that one: iforge task new {path}")
    text = header("task", path) + text
    write_whole(path.absolute(), text.encode())
    return text
