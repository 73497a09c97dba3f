"""Rework, and comparing candidates."""

from collections.abc import Sequence

from inferforge.delivery import compare as comparing
from inferforge.errors import ForgeError
from inferforge.ops.caller import Caller, operation
from inferforge.tasks.life import ANYONE
from inferforge.tasks.state import Task


@operation("person")
def rework(
    caller: Caller, task_id: str, tasks: Sequence[str] = (), drop: Sequence[str] = (), reason: str = ""
) -> list[Task]:
    from inferforge.delivery.rework import rework

    named, dropped = (list(dict.fromkeys(map(caller.store.resolve, ids))) for ids in (tasks, drop))
    failed = caller.read(task_id)
    return rework(caller.workspace, caller.actor, failed, caller.progress, tasks=named, drop=dropped, reason=reason)


@operation(*ANYONE)
def compare(caller: Caller, ids: Sequence[str], workstream: str | None, margin: float) -> list[comparing.Group]:
    """These Tasks, and the verified ones of the workstream; with neither, all. Of one Task, every candidate."""
    if workstream:
        caller.store.query(lambda index: index.check_workstream(workstream))
    rows = caller.store.query(lambda index: index.rows_of(None, workstream)) if workstream or not ids else []
    named = list(dict.fromkeys(map(caller.store.resolve, ids)))
    listed = [row.id for row in rows if row.state in ("verified", "delivered")]
    tasks = sorted(
        map(caller.read, dict.fromkeys(named + listed)),
        key=lambda task: task.blocks[-1].opened if task.blocks else task.created,
    )
    results = {task.id: comparing.results(task, every=len(named) == 1 and not workstream) for task in tasks}
    if task_id := next((each for each in named if not results[each]), None):
        raise ForgeError(f"Task {task_id} has no measured figure to compare.", f"See it: iforge task show {task_id}")
    return comparing.compare([(task, verdict) for task in tasks for verdict in results[task.id]], margin)
