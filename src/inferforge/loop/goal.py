""" "Task Goal Met?": verifying a Task's candidate, and recording what came of it (L6)."""

from datetime import datetime
from functools import partial

import msgspec

from inferforge.config.text import MEGABYTE, read_bytes
from inferforge.engines.server import Server
from inferforge.errors import ForgeError
from inferforge.journal import books, tools
from inferforge.journal.retraction import Ground
from inferforge.loop import carry, lineage, shortfall
from inferforge.loop.follower import Watching
from inferforge.loop.order import Order, carry_out, code_of
from inferforge.progress import Progress
from inferforge.records.blobs import fingerprint
from inferforge.records.log import REPAIR, Damaged
from inferforge.tasks import context, reviews
from inferforge.tasks.events import (
    AnyEvent,
    Checked,
    Closed,
    Confirming,
    Judged,
    Measured,
    Moved,
    Snapshotted,
)
from inferforge.tasks.life import HARNESS, check_granted, goal_met
from inferforge.tasks.state import Task
from inferforge.tasks.verdict import Verdict
from inferforge.verify.evidence import tool_version
from inferforge.verify.groups import less
from inferforge.verify.sample import Depth
from inferforge.workspace.code import publish
from inferforge.workspace.root import Workspace

MAX_ARTIFACT = 256 * MEGABYTE
_UNSANDBOXED = "An agent worked on this Task outside any sandbox, with all of its user's rights."


def artifacts(workspace: Workspace, task: Task, *, partly: bool = False) -> dict[str, str]:
    """Store each file that the Exit Criteria ask for, and return its blob's name."""
    paths = {name: workspace.task_folder(task.id) / name for name in task.contract.exit.artifacts}
    paths = {name: path for name, path in paths.items() if path.is_file() or not partly}
    if missing := [str(path) for path in paths.values() if not path.is_file()]:
        raise ForgeError(f"Task {task.id} must deliver {', '.join(missing)}.", "Write it, and try again.", rule="T5")
    for path in paths.values():
        if not path.resolve().is_relative_to(workspace.task_folder(task.id).resolve()):
            raise ForgeError(f"{path} is a link out of the Task's folder.", "Put the file itself there.", rule="G3")
    return {name: workspace.store.keep(read_bytes(path, MAX_ARTIFACT)) for name, path in paths.items()}


def artifacts_changed(workspace: Workspace, task: Task, since: datetime) -> bool:
    paths = (workspace.task_folder(task.id) / name for name in task.contract.exit.artifacts)
    return any(path.is_file() and path.stat().st_mtime >= since.timestamp() for path in paths)


def candidate_files(workspace: Workspace, task: Task) -> dict[str, str]:
    """The artifacts of an agent's candidate. Where the Task is for a change, the baseline itself is none."""
    contract, code = task.contract, code_of(workspace, task, task.commits)
    needs_change = contract.is_for_a_change and not task.judges_its_imports and not contract.exit.artifacts
    if needs_change and not task.changes and not (code and code.changed_paths):
        raise ForgeError("nothing differs from the baseline.", "Make the change first.", rule="L6")
    return artifacts(workspace, task)


def subject(workspace: Workspace, task: Task, files: dict[str, str]) -> str:
    """What a verdict is bound to. Code counts by its content, so a new commit of the same files is no new try."""
    code = code_of(workspace, task, task.commits)
    content = [task.baseline_commits, ascii(code.changes)] if code else None
    return fingerprint([task.contract_hash, task.baseline, task.changes, content, files, tool_version()])


def stored_verdict(task: Task, about: str) -> Verdict | None:
    """The verdict that this very candidate already has. An invalid one says nothing; a review may be answered."""
    stored = next((v for v in reversed(task.verdicts) if v.subject == about and v.verdict != "invalid"), None)
    if (measured := task.measured) and measured.verdict == "pass" and measured.subject == about:
        review = reviews.outcome(task, reviews.subject(task, about))
        if not review or (review[0] and stored and stored.evidence == measured.evidence):  # it failed an earlier one
            return None
    return stored


def cited(workspace: Workspace, author: Task | None, other: str | None, number: int | None) -> tuple[str, str]:
    """What a citation names, and the words that it may quote."""
    if other and other.startswith(books.IMPORT):
        if not (result := next((each for each in books.imports(workspace.store).events() if each.id == other), None)):
            raise ForgeError(f"there is no imported result {other}.")
        figures = (f"{name} {value:g}" for cell in result.cells.values() for name, value in cell.items())
        return f"an unverified result of {result.tool} ({result.title[:200]})", " ".join(figures)
    if not (task := workspace.store.load(other) if other else author):
        raise ForgeError("it does not say whose run. Write it like [run ID/3].")
    if author and author.coders:  # or its agent could guess at another's output, quote by quote
        check_granted(author, task)
    if number is None:
        if not (verdicts := [each for each in task.verdicts if each.verdict != "invalid" or each.retracted]):
            raise ForgeError(f"Task {task.id} has no verdict.")
        return f"Task {task.id}, {task.state} ({verdicts[-1].line})", " ".join(verdict.line for verdict in verdicts)
    if not 0 < number <= len(task.executions):
        raise ForgeError(f"Task {task.id} has {len(task.executions)} recorded runs.")
    record = task.executions[number - 1]
    return f"`{record.command[:200]}` (exit {record.code})", workspace.store.journal.blobs.get(record.output).decode()


def verdict_on(
    workspace: Workspace, task: Task, order: Order, progress: Progress, deployed: Server | None = None
) -> Verdict:
    """Have the order carried out where the Task's Points can run, and keep its evidence."""
    if fingerprint(task.contract) != task.contract_hash:
        raise Damaged(f"the Contract of Task {task.id} was edited after it froze.", REPAIR, rule="T4")
    store, recorded = workspace.store, partial(cited, workspace, task)

    def confirming(number: int) -> None:
        store.update(task.id, HARNESS, lambda now: [Confirming()] * (number - now.confirmations))

    def queued(reason: str | None) -> None:
        def decide(now: Task) -> list[Moved]:
            if reason:
                return [Moved("waiting", reason, "gpus")] * (now.state == "running")
            return [Moved("running", "it has its GPUs")] * (now.waits_for == "gpus")

        if order.depth == "full" and order.is_attempt:  # during a look, its agent is at work
            store.update(task.id, HARNESS, decide)

    for name in task.contract.context.repos if task.state == "running" else ():
        if workspace.settings().repos.get(name) != task.contract.recipes.get(name):
            hint = f"For the one in forge.yaml: iforge task supersede {task.id} FILE"
            progress.step(f"warning: this Task keeps the recipe that {name} had when it was made. {hint}")

    from inferforge.loop import abroad

    placed = msgspec.structs.replace(task, contract=less(task.contract, order.without))
    if not order.refusal and (ask := abroad.ask_for(workspace, placed, order)):
        verdict, evidence = abroad.verify(
            workspace, task, order, ask, progress, queued, confirming=confirming, recorded=recorded
        )
    else:
        verdict, evidence = carry_out(
            workspace, task, order, progress, confirming, deployed=deployed, recorded=recorded
        )
    used = tools.reported(msgspec.to_builtins(evidence, enc_hook=str))
    return Ground(store).vetted(task, msgspec.structs.replace(verdict, evidence=store.keep(evidence), tools=used))


def _standing(workspace: Workspace, task: Task, kept: Verdict | None, about: str) -> Verdict | None:
    """One that was kept for this subject, unless it rests on something that has been retracted since."""
    return kept if kept and kept.subject == about and not Ground(workspace.store).vetted(task, kept).retracted else None


def _verify(
    workspace: Workspace, task: Task, order: Order, progress: Progress, deployed: Server | None = None
) -> Verdict:
    verdict = verdict_on(workspace, task, order, Watching(workspace, task.id, progress), deployed)
    return msgspec.structs.replace(verdict, notes=(*verdict.notes, *[_UNSANDBOXED] * task.unsandboxed))


def check(
    workspace: Workspace, task: Task, progress: Progress, depth: Depth, deployed: Server | None = None
) -> Verdict:
    """Verify short of a pass, and record that in the open block. A candidate that held up is not looked at twice."""
    files = artifacts(workspace, task, partly=True)
    last = _standing(workspace, task, task.blocks[-1].checked, about := subject(workspace, task, files))
    if last and not last.falls_short and (depth == "cheap" or last.pairs):
        return last
    verdict = _verify(workspace, task, Order(subject=about, files=files, depth=depth), progress, deployed)
    return workspace.store.append(task.id, HARNESS, Checked(verdict)).blocks[-1].checked or verdict


def measure(
    workspace: Workspace, task: Task, files: dict[str, str], progress: Progress, *, afresh: bool = False
) -> Task:
    """Verify the candidate, and record the verdict in the open block. The caller drives the Task."""
    order = Order(subject=subject(workspace, task, files), files=files, afresh=afresh)
    if refusal := lineage.refusal(workspace, task, task.changes):
        verdict = _verify(workspace, task, msgspec.structs.replace(order, refusal=refusal), progress)
    else:
        verdict = _with_its_cause(workspace, task, order, progress)
    judged = Judged(_with_its_review(workspace, task, verdict, progress))
    # Work may have gone on meanwhile. It stays in the worktree; the candidate is what was measured.
    task = workspace.store.update(
        task.id, HARNESS, lambda now: [*[Snapshotted(task.commits)] * (now.commits != task.commits), judged]
    )
    publish(workspace, task)
    return task


def _with_its_cause(workspace: Workspace, task: Task, order: Order, progress: Progress) -> Verdict:
    """The measurement, or the one that was kept; and if a merge fails, which of its imports are at fault."""
    kept = None if order.afresh else _standing(workspace, task, task.measured, order.subject)
    verdict = kept or _with_carried(workspace, task, order, progress)
    parts = shortfall.parts_of(workspace.store, task) if verdict.verdict == "fail" else []
    # What comes next may be broken off, and must not be a way to have this measured again.
    if not kept and (parts or _needs_review(task, verdict)):
        workspace.store.append(task.id, HARNESS, Measured(verdict))
    look = partial(_verify, workspace, progress=progress)
    return shortfall.Search(workspace, task, verdict, parts, look, progress).explained() if parts else verdict


def _with_carried(workspace: Workspace, task: Task, order: Order, progress: Progress) -> Verdict:
    """Measure each check that no import has passed already."""
    store = workspace.store
    carried = {} if order.afresh else carry.carriable(store, task, order.files)
    verdict = _verify(workspace, task, msgspec.structs.replace(order, without=tuple(carried)), progress)
    if task.contract.takes_checks:
        verdict = shortfall.with_losses(task, verdict, context.contributors(task, store.load))
    return carry.joined(store, task, verdict, carried)


def _needs_review(task: Task, verdict: Verdict) -> bool:
    return verdict.verdict == "pass" and bool(reviews.gates(task))


def _with_its_review(workspace: Workspace, task: Task, verdict: Verdict, progress: Progress) -> Verdict:
    if not _needs_review(task, verdict):
        return reviews.with_review(task, verdict, None)
    from inferforge.loop.review import reviewed

    now = workspace.store.load(task.id)
    return reviewed(workspace, msgspec.structs.replace(now, commits=task.commits), verdict, progress)


def close_block(task: Task) -> list[AnyEvent]:
    """Close the open block on its last verdict. If the goal is met, the Task is verified."""
    last = task.verdicts[-1]
    closing: list[AnyEvent] = [Closed(f"{last.verdict}: {last.why}")] if task.block else []
    if goal_met(task):
        change = f"{last.what}: " if last.is_of_a_change else ""
        closing.append(Moved("verified", change + last.why))
    return closing
