"""Human Gates (G7): a request shows the exact action, and an approval covers that action once."""

from inferforge.errors import ForgeError, Waiting
from inferforge.guard.policy import Decision
from inferforge.records.blobs import fingerprint
from inferforge.tasks.events import AnyEvent, Moved, Requested, Used
from inferforge.tasks.life import HARNESS
from inferforge.tasks.state import Task
from inferforge.workspace.root import Workspace


def go_through(workspace: Workspace, task_id: str, action: str) -> None:
    """Return if a person has approved `action`, which uses the approval up. Otherwise ask, and raise."""
    subject, refusal = fingerprint(["gate", action]), list[ForgeError]()

    def decide(task: Task) -> list[AnyEvent]:
        decision = task.decisions.get(subject)
        if decision and decision.approved:
            return [Used(subject)]
        if decision:
            refusal.append(ForgeError(f"a person denied this: {decision.reason}", "Do without it.", rule="G7"))
            return []
        hint = "Stop now. You will be taken up again when they have decided; if they approve, do the very same again."
        refusal.append(Waiting(f"a person is asked to approve: {action}", hint, rule="G7"))
        asking: list[AnyEvent] = [
            Requested(subject, action),
            Moved("waiting", f"the agent asks to {action}", "approval"),
        ]
        return asking if task.state == "running" else []

    workspace.store.update(task_id, HARNESS, decide)
    for error in refusal:
        raise error


def enforce(workspace: Workspace, task_id: str, decision: Decision, action: str) -> None:
    if decision.decision == "deny":
        raise ForgeError(decision.reason, decision.hint, rule=decision.rule)
    if decision.decision == "ask":
        go_through(workspace, task_id, action)
