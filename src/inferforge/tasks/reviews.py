"""Which candidates need a review, and whose review counts (G8)."""

import re

from msgspec.structs import replace

from inferforge.records.blobs import fingerprint
from inferforge.tasks.events import Reviewed
from inferforge.tasks.state import UNKNOWN, Task
from inferforge.tasks.verdict import Finding, Verdict


def gates(task: Task) -> list[Finding]:
    """The Contract's review checks; or, where it has none, the one that code by an agent always gets."""
    if task.contract.replays:  # nothing of it is ever used
        return []
    names = [name for name, check in task.contract.verification.items() if check.kind == "review"]
    found = [Finding(expr=name, verdict="skipped", origin=task.contract.added.get(name, "")) for name in names]
    if task.contract.decides and not found and task.commits != task.origin:
        return [Finding(expr="review", verdict="skipped", origin="S4")]
    by_an_agent = task.coders and task.commits != task.start
    return found or ([Finding(expr="review", verdict="skipped", origin="G8")] if by_an_agent else [])


def subject(task: Task, measured: str) -> str:
    """A review covers one candidate, with its artifacts and its author's words. It is retracted with its pass."""
    return fingerprint([measured, task.summary, *[task.reopened] * bool(task.reopened)])


def identity(model: str) -> str:
    """One name for a model, whichever provider, snapshot or context size it ran under."""
    name = re.sub(r"^(\w+\.)?anthropic\.", "", model.lower().rpartition("/")[2])
    return re.sub(r"[-@]\d{4}-?\d\d-?\d\d.*|\[.*|-latest$|-v\d+(:\d+)?$", "", name).replace(".", "-")


def why_void(task: Task, review: Reviewed) -> str | None:
    run = review.run
    if run.fault:
        return f"{run.fault}: {run.text[:200]}"
    if not run.models or UNKNOWN in task.coders:
        return "it is not known which model ran"
    if same := {*map(identity, run.models)} & {*map(identity, task.coders)}:
        return f"{min(same)} ran, which also worked on the change"
    return "its answer has no findings in the form that was asked for" if review.findings is None else None


def outcome(task: Task, about: str) -> tuple[bool, tuple[str, ...]] | None:
    """Whether the candidate stood its review, and what was said; None if it has had none that counts."""
    if decision := task.decisions.get(about):
        return decision.approved, (f"The reviewer denied it: {decision.reason}",) * (not decision.approved)
    for review in task.reviews:
        if review.subject == about and not why_void(task, review):
            findings = sorted(review.findings or (), key=lambda each: each.severity)
            notes = (f"reviewed by {', '.join(review.run.models)}", *(each.line for each in findings))
            return all(each.severity != "blocking" for each in findings), notes
    return None


def of_verdict(task: Task, verdict: Verdict) -> tuple[bool, tuple[str, ...]] | None:
    """The review that a verdict has, which stands when its measurements are made again."""
    names = {gate.expr for gate in gates(task)}
    ruled = (gate for gate in verdict.gates if gate.expr in names and gate.verdict != "skipped")
    return next(((gate.verdict == "pass", gate.notes) for gate in ruled), None)


def latest(task: Task) -> Verdict | None:
    """The one that awaits its review, or else the last."""
    if task.measured and task.is_in_review:
        return with_review(task, task.measured, None)
    return next(reversed(task.verdicts), None)


def with_review(task: Task, verdict: Verdict, found: tuple[bool, tuple[str, ...]] | None) -> Verdict:
    """The measured verdict with its review gates. It is no pass without them."""
    if not (pending := gates(task)):
        return verdict
    if found is None or verdict.verdict != "pass":
        unsettled = "inconclusive" if verdict.verdict == "pass" else verdict.verdict
        return replace(verdict, verdict=unsettled, gates=(*verdict.gates, *pending))
    ruled = (replace(gate, verdict="pass" if found[0] else "fail", notes=found[1]) for gate in pending)
    return replace(verdict, verdict="pass" if found[0] else "fail", gates=(*verdict.gates, *ruled))
