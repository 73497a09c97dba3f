"""A Deliverable (T6): a result with all that it takes to get it again, and getting it again."""

from typing import Any

import msgspec

from inferforge.delivery.faults import last_verdict
from inferforge.errors import ForgeError
from inferforge.loop import goal
from inferforge.loop.driver import driving
from inferforge.loop.hints import next_step
from inferforge.loop.order import Order
from inferforge.loop.saving import checkpoint
from inferforge.ops.caller import Caller, operation
from inferforge.tasks import reviews
from inferforge.tasks.contract import Command
from inferforge.tasks.events import Reproduced
from inferforge.tasks.life import ANYONE, HARNESS
from inferforge.tasks.state import Task
from inferforge.tasks.verdict import Verdict
from inferforge.workspace.code import branch


def _result(task: Task) -> Verdict:
    """The last verdict that says something about its candidate; but first, one that waits to be restored (V5)."""
    if task.in_doubt:
        return task.verdicts[task.in_doubt[0] - 1]
    if found := last_verdict(task):
        return found
    raise ForgeError(
        f"Task {task.id} has no result yet{': its verdicts are invalid' * bool(task.verdicts)}.",
        next_step(task),
        rule="T6",
    )


@operation(*ANYONE)
def deliverable(caller: Caller, task_id: str) -> dict[str, Any]:
    task = caller.read(task_id)
    result = _result(task)
    evidence = msgspec.json.decode(caller.store.journal.blobs.get(result.evidence or ""))
    launches = {launch["arm"]: launch for trial in reversed(evidence["trials"]) for launch in trial["launches"]}
    checks = task.contract.verification
    return {
        "id": task.id,
        "title": task.contract.title,
        "state": task.state,
        "summary": task.summary,
        "contract": task.contract,
        "contract_hash": task.contract_hash,
        "result": result,
        "branch": branch(task.id) if result.paths else None,
        "machine": evidence["machine"],
        "builds": evidence.get("builds", {}),
        "launches": {
            arm: {key: launch.get(key) for key in ("launch", "parts", "reported")} for arm, launch in launches.items()
        },
        "checks": {name: check.run for name, check in checks.items() if isinstance(check, Command)},
        "commands": task.executions,
        "failed_attempts": [
            {
                "candidate": each.what,
                "verdict": each.verdict,
                "why": each.why,
                "commits": each.commits.get("candidate", {}),
            }
            for each in task.verdicts
            if each is not result and each.verdict != "pass"
        ],
        "reproductions": [each.verdict for each in task.reproductions],
        "reproduce": f"iforge reproduce {task.id}",
    }


@operation("person")
def reproduce(caller: Caller, task_id: str, *, cached: bool = False) -> tuple[Verdict, Verdict]:
    """The Task's result, and a new verdict on the same commits and Points. The Task's state does not change."""
    workspace, task = caller.workspace, caller.store.load(task_id)
    before = _result(task)
    commits = {name: before.commits["candidate"][name] for name in task.start}
    then = msgspec.structs.replace(task, baseline=before.baseline, changes=before.changes, commits=commits)
    order = Order(subject=before.subject, files=before.artifacts, is_attempt=False, rebuilds=not cached)
    with driving(workspace, task.id):
        after = goal.verdict_on(workspace, then, order, caller.progress)
        after = reviews.with_review(task, after, reviews.of_verdict(task, before))
        checkpoint(workspace, caller.store.append(task.id, HARNESS, Reproduced(after)), caller.progress)
    return msgspec.structs.replace(before, verdict=task.doubted[task.in_doubt[0]]) if task.in_doubt else before, after
