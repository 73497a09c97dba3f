"""Looking at Tasks."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

import msgspec

from inferforge.delivery.linking import followers, importers
from inferforge.delivery.readiness import hindrance
from inferforge.errors import ForgeError, Waiting
from inferforge.graph.ready import NotYet
from inferforge.loop.driver import is_driven
from inferforge.loop.exposure import unwatched
from inferforge.loop.hints import next_step
from inferforge.ops.caller import Caller, operation
from inferforge.points.units import show_age
from inferforge.records.files import is_locked
from inferforge.records.log import Damaged, Newer
from inferforge.store.index import row_of
from inferforge.tasks.holding import is_with_the_workers, where
from inferforge.tasks.life import ANYONE
from inferforge.tasks.state import NO_PERSON, UNFINISHED, Task
from inferforge.workspace.root import Workspace

if TYPE_CHECKING:
    from inferforge.ops.why import Step

View = dict[str, Any]
STATUS_ROWS = 30  # of each state
ENDED_DAYS = 3


def brief(task: Task, workspace: Workspace | None = None) -> View:
    best = task.measured if task.is_in_review else task.best
    return row_of(task)._asdict() | {
        "waits_for": task.waits_for,
        "block": task.block.sub_target if task.block and task.state == "running" else None,
        "best": best and best.line,
        "budget": task.budget,
        "spent": task.spent,
        "flags": task.flags,
        "next": next_step(task, workspace),
    }


def introduced(caller: Caller, task: Task) -> View:
    """A new Task, with what the Journal knows that bears on it (J2)."""
    from inferforge.journal.recall import recall

    return brief(task, caller.workspace) | {"recalled": recall(caller.store, task)}


def located(caller: Caller, view: View, task: Task | None = None) -> View:
    """With the Node that the Task is away on, and when that last answered; or with the clone that has it."""
    if not (trip := caller.store.trips.away(view["id"])):
        is_shared = caller.store.sharing.team and view["state"] in UNFINISHED
        return _held(caller, view, task or caller.store.load(view["id"])) if is_shared else view
    name, step = trip.node.name, view.get("next", "")
    away = {"node": name, "as_of": datetime.fromtimestamp(trip.heard, UTC)}
    step = f"iforge run {trip.task} --detach --on {name}" if step.startswith(("iforge run", "iforge verify")) else step
    reason = ": ".join(filter(None, [f"on {name}", view["reason"]]))
    return view | {"away": away, "reason": reason} | ({"next": step} if step else {})


def _held(caller: Caller, view: View, task: Task) -> View:
    if not caller.store.is_elsewhere(task):
        return view
    if (step := view.get("next", "")).startswith(("iforge run", "iforge verify", "iforge logs")):
        step = f"iforge run {task.id} --temporal" if is_with_the_workers(task) else ""
    held = where(task)
    if task.state == "running":  # only its records say so: its loop may have stopped, or be yet to be run again
        last = caller.store.records(task.id)[-1]
        age = show_age((datetime.now(UTC) - last.at).total_seconds())
        held += f", no step since a person acted {age} ago" if last.actor.startswith("person") else f", as of {age} ago"
    return view | {"held": held, "reason": ": ".join(filter(None, [held, view["reason"]])), "next": step}


@operation("person")
def overruled(caller: Caller, task_id: str | None = None) -> list[View]:
    """What lost to a rival in another clone: on one Task, or lately on any."""
    if not (caller.store.journal.folder / "overruled").exists():
        return []
    from inferforge.ops.sharing import losses

    since = None if task_id else datetime.now(UTC) - timedelta(days=ENDED_DAYS)
    return losses(caller.store, task=task_id, since=since)


def full(task: Task, workspace: Workspace | None = None) -> View:
    verdicts = task.verdicts
    return brief(task, workspace) | {
        "goal": task.contract.goal,
        "contract": task.contract,
        "contract_hash": task.contract_hash,
        "clarifications": task.clarifications,
        "context": task.context,
        "edges": task.edges,
        "baseline": task.baseline,
        "changes": task.changes,
        "commits": {"baseline": task.baseline_commits or task.contract.context.base, "candidate": task.commits},
        "reproductions": task.reproductions,
        "summary": task.summary,
        "blocks": task.blocks,
        "verdict": verdicts[-1] if verdicts else None,
        "voided": task.voided,
        "told": [text for _, text in task.told],
        "handoff": task.handoff,
        "supersedes": task.supersedes,
        "successor": task.successor,
    }


@operation(*ANYONE)
def list_tasks(caller: Caller, states: tuple[str, ...] = (), limit: int | None = None, skip: int = 0) -> list[View]:
    caller.look(*(away := caller.store.trips.ids()))
    rows = [row._asdict() for row in caller.screened(caller.store.query(lambda index: index.rows(states, limit, skip)))]
    return [located(caller, row) if row["id"] in away else row for row in rows]


@operation(*ANYONE)
def show(caller: Caller, task_id: str) -> Task:
    return caller.read(task_id)


@operation(*ANYONE)
def evidence(caller: Caller, task_id: str, block: int | None = None) -> Any:
    """Every run behind a Task's last verdict, or that of one block."""
    task = caller.read(task_id)
    verdicts = [verdict for each in task.blocks if block in (None, each.number) for verdict in each.verdicts]
    verdicts += [task.measured] if task.measured and task.block and not block else []  # it awaits its review
    if not verdicts or not verdicts[-1].evidence:
        raise ForgeError(
            f"Task {task.id} has no verdict{f' in block {block}' if block else ' yet'}.",
            next_step(task, caller.workspace),
        )
    found = msgspec.json.decode(caller.store.journal.blobs.get(verdicts[-1].evidence))
    for run in (run for trial in found["trials"] for run in trial["runs"] if caller.actor.role == "agent"):
        run["sample"] = {
            name: part
            for name, part in run["sample"].items()
            if name not in ("texts", "expected", "items", "positions")
        }
    return found


@operation("person")
def stamp(caller: Caller) -> str:
    """It changes when any Task does."""
    return caller.store.query(lambda index: index.stamp())


@operation("person")
def counts(caller: Caller) -> dict[str, int]:
    return caller.store.query(lambda index: index.counts())


@operation("person")
def history(caller: Caller, task_id: str) -> "list[Step]":
    """Who decided what on a Task."""
    from inferforge.ops.why import steps_of

    return list(steps_of(caller.store.records(caller.read(task_id).id)))


@operation("person")
def status(caller: Caller, most: int = STATUS_ROWS) -> View:
    """What needs a person now, and what is under way: the `most` recent of each state."""
    caller.look_at_all()
    shown = ("damaged", "waiting", "running", "open", "handed_off", "rejected")
    numbers, unaccepted, flagged, rows = caller.store.query(
        lambda index: (
            index.counts(),
            index.count_unaccepted(),
            index.flagged(),
            [
                *(row for state in shown for row in index.rows((state,), most)),
                *index.blocked(most),
                *index.unaccepted(most),
            ],
        )
    )
    view: dict[str, list[View]] = {name: [] for name in ("needs_you", "running", "ended", "open")}
    since = (datetime.now(UTC) - timedelta(days=ENDED_DAYS)).isoformat()
    for row in dict.fromkeys(rows):
        if row.state == "damaged":
            view["needs_you"].append(row._asdict() | {"next": "iforge doctor"})
        elif row.state not in ("handed_off", "rejected") or row.updated > since:
            try:
                group, item = _placed(caller, task := caller.store.load(row.id))
                item = located(caller, item, task)
            except Newer:
                raise
            except Damaged as error:  # since it was indexed; or a Task that it rests on is
                damaged = {"state": "damaged", "reason": str(error), "next": "iforge doctor"}
                group, item = "needs_you", located(caller, row._asdict() | damaged)
            view[group].append(item)
    more = sum(max(0, count - most) for count in (unaccepted, *(numbers.get(each, 0) for each in shown[:4])))
    listed = {item["id"] for group in view.values() for item in group}
    flagged = [row for row in flagged if row.id not in listed and row.state not in ("abandoned", "superseded")]
    view["flagged"] = [brief(caller.store.load(row.id)) for row in flagged[:most]]
    more += len(flagged[most:])
    return view | {"not_shown": more, "passed_on": numbers.get("verified", 0) - unaccepted, "counts": numbers}


@operation("person")
def standing(caller: Caller, task: Task) -> View:
    """As `status` would list it."""
    try:
        return located(caller, _placed(caller, task)[1], task)
    except Damaged as error:
        return located(caller, brief(task) | {"reason": str(error), "next": "iforge doctor"}, task)


def _has_loop(caller: Caller, task: Task) -> bool:
    """One that has just been woken is yet to take the driver's lock."""
    from inferforge.delivery.detached import has_loop

    return has_loop(caller.workspace, task.id)


def _placed(caller: Caller, task: Task) -> tuple[str, View]:
    item = brief(task, caller.workspace)
    if task.state == "running" or task.waits_for in NO_PERSON:
        if not (is_driven(caller.workspace, task.id) or _has_loop(caller, task)):
            return "needs_you", item | {"reason": unwatched(task) if task.rollout.course else "nothing is running it"}
        reason = task.reason if task.waits_for else ""
        if is_locked(caller.workspace.queue_lock(task.id)):
            reason = "waiting for another measurement on this machine to end"
        return "running", item | {"reason": reason, "next": f"iforge logs -f {task.id}"}
    if task.state == "open" and (error := hindrance(caller.workspace, task)):
        group = "open" if isinstance(error, NotYet | Waiting) else "needs_you"
        return group, item | {"reason": error.message, "next": error.hint}
    with suppress(ForgeError):  # a damaged neighbour has a row of its own
        if task.state in ("handed_off", "rejected") and (later := followers(caller.store, task.id)):
            return "ended", item | {"next": f"iforge task show {later[0].id}"}
        if task.state == "verified" and task.contract.type == "evaluation":
            waiting = (each for each in importers(caller.store, task.id) if each.contract.type == "release")
            if ids := ", ".join(each.id for each in waiting if each.state in UNFINISHED):
                item["reason"] = f"Release {ids} waits until you accept this: {task.reason}"
    return {"open": "open", "verified": "needs_you", "waiting": "needs_you"}.get(task.state, "ended"), item
