"""Looking at Tasks."""

from typing import Any

import msgspec

from inferforge.errors import ForgeError
from inferforge.loop.driver import is_driven, next_step
from inferforge.ops.caller import Caller, operation
from inferforge.store.store import row_of
from inferforge.tasks.life import ANYONE
from inferforge.tasks.state import UNFINISHED, Task

View = dict[str, Any]
STATUS_ROWS = 30


def brief(task: Task) -> View:
    return row_of(task)._asdict() | {"next": next_step(task)}


def full(task: Task) -> View:
    verdicts = task.verdicts
    return brief(task) | {
        "goal": task.contract.goal,
        "contract": task.contract,
        "contract_hash": task.contract_hash,
        "clarifications": task.clarifications,
        "context": task.context,
        "baseline": task.baseline,
        "changes": task.changes,
        "commits": {"baseline": task.baseline_commits or task.contract.context.base, "candidate": task.commits},
        "reproductions": task.reproductions,
        "summary": task.summary,
        "blocks": task.blocks,
        "verdict": verdicts[-1] if verdicts else None,
        "budget": task.budget,
        "spent": task.spent,
        "handoff": task.handoff,
        "supersedes": task.supersedes,
        "successor": task.successor,
    }


@operation(*ANYONE)
def list_tasks(caller: Caller, states: tuple[str, ...] = (), limit: int | None = None) -> list[View]:
    return [row._asdict() for row in caller.store.query(lambda index: index.rows(states, limit))]


@operation(*ANYONE)
def show(caller: Caller, task_id: str) -> Task:
    return caller.store.load(task_id)


@operation(*ANYONE)
def evidence(caller: Caller, task_id: str, block: int | None = None) -> Any:
    """Every run behind a Task's last verdict, or that of one block."""
    task = caller.store.load(task_id)
    verdicts = [verdict for each in task.blocks if block in (None, each.number) for verdict in each.verdicts]
    if not verdicts or not verdicts[-1].evidence:
        raise ForgeError(f"Task {task.id} has no verdict{f' in block {block}' if block else ' yet'}.", next_step(task))
    return msgspec.json.decode(caller.store.journal.blobs.get(verdicts[-1].evidence))


@operation("person")
def status(caller: Caller) -> View:
    """What needs a person now, and what is under way."""
    groups = {"needs_you": ("damaged", "verified", "waiting"), "running": ("running",), "open": ("open",)}
    counts, rows = caller.store.query(
        lambda index: (
            index.counts(),
            {name: index.rows(states, STATUS_ROWS) for name, states in groups.items()},
        )
    )
    view: dict[str, list[View]] = {name: [] for name in groups}
    for name, group in rows.items():
        for row in group:
            item = (
                row._asdict() | {"next": "iforge doctor"}
                if row.state == "damaged"
                else brief(caller.store.load(row.id))
            )
            if row.state == "running" and not is_driven(caller.workspace, row.id):
                view["needs_you"].append(item | {"reason": "nothing is running it"})
            else:
                view[name].append(item | {"next": ""} if name == "running" else item)
    more = sum(counts.get(state, 0) for state in (*UNFINISHED, "verified", "damaged")) - sum(map(len, rows.values()))
    return view | {"not_shown": more, "counts": counts}
