""" "Task Goal Met?": verifying a Task's candidate, and recording what came of it (L6)."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from inferforge.config.text import MEGABYTE, read_bytes
from inferforge.errors import ForgeError, Waiting
from inferforge.launch.local import LocalLauncher
from inferforge.loop.driver import Watching, next_step
from inferforge.points.dimensions import show_changes
from inferforge.progress import Progress
from inferforge.records.blobs import fingerprint
from inferforge.records.log import Damaged
from inferforge.tasks.contract import Commits
from inferforge.tasks.events import AnyEvent, Closed, Confirming, Decided, Judged, Moved, Requested, Snapshotted
from inferforge.tasks.life import HARNESS, goal_met
from inferforge.tasks.state import Task
from inferforge.tasks.verdict import Verdict
from inferforge.verify.checks.base import Setting
from inferforge.verify.code import Code, some
from inferforge.verify.sample import ArmName
from inferforge.verify.verification import Verification, tool_version
from inferforge.workspace.code import publish
from inferforge.workspace.root import Workspace

PATIENCE = 120  # seconds that a server waits for the next driver, when one has died
MAX_ARTIFACT = 256 * MEGABYTE


def artifacts(workspace: Workspace, task: Task) -> dict[str, str]:
    """Store each file that the Exit Criteria ask for, and return its blob's name."""
    paths = {name: workspace.task_folder(task.id) / name for name in task.contract.exit.artifacts}
    if missing := [str(path) for path in paths.values() if not path.is_file()]:
        raise ForgeError(f"Task {task.id} must deliver {', '.join(missing)}.", "Write it, and try again.", rule="T5")
    return {name: workspace.store.journal.blobs.put(read_bytes(path, MAX_ARTIFACT)) for name, path in paths.items()}


def code_of(
    workspace: Workspace, task: Task, commits: Commits, label: str = "", cache: Path | None = None
) -> Code | None:
    """The Task's baseline, with `commits` as the candidate."""
    arms: dict[ArmName, Commits] = {"baseline": task.baseline_commits, "candidate": commits}
    return (
        Code(workspace, task.contract, workspace.staging / (task.id + label), task.start, arms, cache)
        if commits
        else None
    )


def subject(workspace: Workspace, task: Task, files: dict[str, str]) -> str:
    """What a verdict is bound to. Code counts by its content, so a new commit of the same files is no new try."""
    reviewed = any(check.kind == "review" for check in task.contract.verification.values())
    code = code_of(workspace, task, task.commits)
    content = [task.baseline_commits, ascii(code.changes)] if code else None
    summary = task.summary if reviewed else ""
    return fingerprint([task.contract_hash, task.baseline, task.changes, content, files, summary, tool_version()])


def stored_verdict(task: Task, about: str) -> Verdict | None:
    """The verdict that this very candidate already has. An invalid one says nothing about it."""
    return next((v for v in reversed(task.verdicts) if v.subject == about and v.verdict != "invalid"), None)


def setting_of(workspace: Workspace, task: Task, code: Code | None, review: Callable[[], Decided]) -> Setting:
    if fingerprint(task.contract) != task.contract_hash:
        raise Damaged(f"the Contract of Task {task.id} was edited after it froze.", "Restore it from git.", rule="T4")
    blobs = workspace.store.journal.blobs
    return Setting(
        root=workspace.root,
        folder=workspace.task_folder(task.id),
        launcher=LocalLauncher(workspace.task_runs(task.id)),
        patience=PATIENCE,
        dataset={path: blobs.get(name) for path, name in task.contract.files.items()}.__getitem__,
        review=review,
        code=code,
    )


def run_and_keep(workspace: Workspace, verification: Verification, about: str, files: dict[str, str]) -> Verdict:
    verdict, evidence = verification.run()
    blob = workspace.store.journal.blobs.put(msgspec.json.encode(evidence, enc_hook=str))
    return msgspec.structs.replace(verdict, subject=about, artifacts=files, evidence=blob)


def measure(workspace: Workspace, task: Task, files: dict[str, str], progress: Progress) -> Task:
    """Verify the candidate, and record the verdict in the open block. The caller drives the Task."""
    store, about, code = workspace.store, subject(workspace, task, files), code_of(workspace, task, task.commits)

    def review() -> Decided:
        if about in task.decisions:
            return task.decisions[about]
        changed = some([*files, *(code.changed_paths if code else ())])
        action = f"review {changed or task.summary or show_changes(task.changes)}"
        waiting = store.append(task.id, HARNESS, Requested(about, action), Moved("waiting", action, "approval"))
        raise Waiting(f"Task {task.id} waits for a person to {action}.", next_step(waiting), rule="T7")

    verification = Verification(
        contract=task.contract,
        baseline=task.baseline,
        changes=task.changes,
        imported=task.imported,
        setting=setting_of(workspace, task, code, review),
        begin_confirmation=lambda: store.append(task.id, HARNESS, Confirming()).confirmations,
        progress=Watching(workspace, task.id, progress),
    )
    judged = Judged(run_and_keep(workspace, verification, about, files))
    # Work may have gone on meanwhile. It stays in the worktree; the candidate is what was measured.
    task = store.update(
        task.id, HARNESS, lambda now: [*[Snapshotted(task.commits)] * (now.commits != task.commits), judged]
    )
    publish(workspace, task)
    return task


def close_block(task: Task) -> list[AnyEvent]:
    """Close the open block on its last verdict. If the goal is met, the Task is verified."""
    last = task.verdicts[-1]
    closing: list[AnyEvent] = [Closed(f"{last.verdict}: {last.why}")] if task.block else []
    if goal_met(task):
        change = f"{last.what}: " if last.is_of_a_change else ""
        closing.append(Moved("verified", change + last.why))
    return closing
