"""One Verification of a Task, as an order that can be carried out here or on a Node."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from inferforge.engines.server import Server
from inferforge.launch.local import LocalLauncher
from inferforge.loop.driver import PATIENCE
from inferforge.progress import Progress
from inferforge.records.blobs import fingerprint
from inferforge.records.files import write_whole
from inferforge.tasks.contract import Commits
from inferforge.tasks.state import Task
from inferforge.tasks.verdict import Verdict
from inferforge.verify.checks.base import Setting
from inferforge.verify.code import Code
from inferforge.verify.evidence import tool_version
from inferforge.verify.ledger import STALE, Ledger
from inferforge.verify.sample import ArmName, Depth
from inferforge.verify.verification import Verification
from inferforge.workspace.checkout import remove
from inferforge.workspace.fence import Fence, fence_of
from inferforge.workspace.root import Workspace

Result = tuple[Verdict, dict[str, Any]]  # with its evidence


class Order(msgspec.Struct, frozen=True, kw_only=True):
    subject: str
    files: dict[str, str] = {}  # the artifacts, each with its blob
    depth: Depth = "full"
    afresh: bool = False  # it does not go on from one that was broken off
    is_attempt: bool = True  # otherwise its one candidate was chosen beforehand, and it leaves no trace
    rebuilds: bool = False
    without: tuple[str, ...] = ()  # the checks that it leaves out
    screens: bool = False  # it stops where a confirmation would begin, and so is never a pass
    refusal: str = ""  # why the candidate fails, with nothing measured


def code_of(
    workspace: Workspace,
    task: Task,
    commits: Commits,
    label: str = "",
    cache: Path | None = None,
    fence: Fence | None = None,
) -> Code | None:
    """The Task's baseline, with `commits` as the candidate."""
    arms: dict[ArmName, Commits] = {"baseline": task.baseline_commits, "candidate": commits}
    folder, fence = workspace.staging / (task.id + label), fence or fence_of(workspace, task)
    return Code(workspace, task.contract, folder, task.start, arms, cache, fence) if commits else None


def carry_out(
    workspace: Workspace,
    task: Task,
    order: Order,
    progress: Progress,
    confirming: Callable[[int], object],
    devices: object = None,
    deployed: Server | None = None,
    **setting: Any,
) -> Result:
    """A full one goes on from where it was broken off. A quick one keeps its baseline's runs for the next.

    `confirming` is told the number of each confirmation before that is measured. Runs are kept only for the same
    `devices`.
    """
    blobs, ledger = workspace.store.journal.blobs, _ledger(workspace, task, order, devices)
    numbers = count(max([task.confirmations, *ledger.confirmations.values()]) + 1)
    for number in ledger.confirmations.values():
        confirming(number)

    def begin_confirmation() -> int:
        if not order.is_attempt:
            return 1
        confirming(number := next(numbers))
        return number

    with ExitStack() as stack:
        folder, label, cache = workspace.task_folder(task.id), "", None
        if not order.is_attempt:
            workspace.staging.mkdir(parents=True, exist_ok=True)
            spare = Path(tempfile.mkdtemp(prefix=f"{task.id}-again-", dir=workspace.staging))
            stack.callback(remove, spare)
            folder, label, cache = spare / "task", "-again", spare / "builds" if order.rebuilds else None
            for name, blob in order.files.items():
                write_whole(folder / name, blobs.get(blob))
        documents = {name: blob for name, blob in order.files.items() if task.contract.is_document(name)}
        setting.setdefault("launcher", LocalLauncher(workspace.task_runs(task.id), fence_of(workspace, task)))
        verdict, evidence = Verification(
            contract=task.contract,
            baseline=task.baseline,
            changes=task.changes,
            imported=task.imported,
            setting=Setting(
                root=workspace.root,
                task=task.id,
                folder=folder,
                patience=PATIENCE,
                dataset={path: blobs.get(name) for path, name in task.contract.files.items()}.__getitem__,
                documents=lambda: {name: blobs.get(blob) for name, blob in documents.items()},
                code=code_of(workspace, task, task.commits, label, cache),
                controls=workspace.scratch / "controls",
                **setting,
            ),
            begin_confirmation=begin_confirmation,
            progress=progress,
            depth=order.depth,
            without=order.without,
            screens=order.screens,
            refusal=order.refusal,
            ledger=ledger,
            deployed=deployed,
        ).run()
    if order.depth == "full" or verdict.verdict == "invalid":
        ledger.discard()
    return replace(verdict, subject=order.subject, artifacts=order.files), evidence


def _ledger(workspace: Workspace, task: Task, order: Order, devices: object) -> Ledger:
    path = workspace.task_runs(task.id) / f"{order.depth}.ledger"
    if order.depth == "cheap" or not order.is_attempt:
        return Ledger()
    if order.afresh:
        path.unlink(missing_ok=True)
    if order.depth == "full":
        return Ledger(path, fingerprint([order.subject, devices]))
    baseline = [task.contract_hash, task.baseline, task.baseline_commits, tool_version(), devices]
    return Ledger(path, fingerprint(baseline), STALE)
