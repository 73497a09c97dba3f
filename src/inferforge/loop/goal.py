""" "Task Goal Met?": verifying a Task's candidate, and recording what came of it (L6)."""

import msgspec

from inferforge.config.text import MEGABYTE, read_bytes
from inferforge.errors import ForgeError, Waiting
from inferforge.launch.local import LocalLauncher
from inferforge.loop.driver import Watching, next_step
from inferforge.points.dimensions import show_changes
from inferforge.progress import Progress
from inferforge.records.blobs import fingerprint
from inferforge.records.log import Damaged
from inferforge.tasks.events import AnyEvent, Closed, Confirming, Decided, Judged, Moved, Requested
from inferforge.tasks.life import HARNESS, goal_met
from inferforge.tasks.state import Task
from inferforge.tasks.verdict import Verdict
from inferforge.verify.checks.base import Setting
from inferforge.verify.verification import Verification, tool_version
from inferforge.workspace.root import Workspace

PATIENCE = 120  # seconds that a server waits for the next driver, when one has died
MAX_ARTIFACT = 256 * MEGABYTE


def artifacts(workspace: Workspace, task: Task) -> dict[str, str]:
    """Store each file that the Exit Criteria ask for, and return its blob's name."""
    paths = {name: workspace.task_folder(task.id) / name for name in task.contract.exit.artifacts}
    if missing := [str(path) for path in paths.values() if not path.is_file()]:
        raise ForgeError(f"Task {task.id} must deliver {', '.join(missing)}.", "Write it, and try again.", rule="T5")
    return {name: workspace.store.journal.blobs.put(read_bytes(path, MAX_ARTIFACT)) for name, path in paths.items()}


def subject(task: Task, files: dict[str, str]) -> str:
    """What a verdict is bound to."""
    reviewed = any(check.kind == "review" for check in task.contract.verification.values())
    parts = (
        task.contract_hash,
        task.baseline,
        task.changes,
        files,
        task.summary if reviewed else "",
        tool_version(),
    )
    return fingerprint(parts)


def stored_verdict(task: Task, files: dict[str, str]) -> Verdict | None:
    """The verdict that this very candidate already has. An invalid one says nothing about it."""
    wanted = subject(task, files)
    return next((v for v in reversed(task.verdicts) if v.subject == wanted and v.verdict != "invalid"), None)


def measure(workspace: Workspace, task: Task, files: dict[str, str], progress: Progress) -> Task:
    """Verify the candidate, and record the verdict in the open block. The caller drives the Task."""
    store, blobs, about = workspace.store, workspace.store.journal.blobs, subject(task, files)
    if fingerprint(task.contract) != task.contract_hash:
        raise Damaged(f"the Contract of Task {task.id} was edited after it froze.", "Restore it from git.", rule="T4")

    def review() -> Decided:
        if about in task.decisions:
            return task.decisions[about]
        action = f"review {', '.join(files) or task.summary or show_changes(task.changes)}"
        waiting = store.append(task.id, HARNESS, Requested(about, action), Moved("waiting", action, "approval"))
        raise Waiting(f"Task {task.id} waits for a person to {action}.", next_step(waiting), rule="T7")

    setting = Setting(
        root=workspace.root,
        folder=workspace.task_folder(task.id),
        launcher=LocalLauncher(workspace.task_runs(task.id)),
        patience=PATIENCE,
        dataset={path: blobs.get(name) for path, name in task.contract.files.items()}.__getitem__,
        review=review,
    )
    verdict, evidence = Verification(
        contract=task.contract,
        baseline=task.baseline,
        changes=task.changes,
        setting=setting,
        begin_confirmation=lambda: store.append(task.id, HARNESS, Confirming()).confirmations,
        progress=Watching(workspace, task.id, progress),
    ).run()
    blob = blobs.put(msgspec.json.encode(evidence))
    return store.append(
        task.id,
        HARNESS,
        Judged(msgspec.structs.replace(verdict, subject=about, artifacts=files, evidence=blob)),
    )


def close_block(task: Task) -> list[AnyEvent]:
    """Close the open block on its last verdict. If the goal is met, the Task is verified."""
    last = task.verdicts[-1]
    closing: list[AnyEvent] = [Closed(f"{last.verdict}: {last.why}")] if task.block else []
    if goal_met(task):
        change = f"{show_changes(last.changes)}: " if last.changes else ""
        closing.append(Moved("verified", change + last.why))
    return closing
