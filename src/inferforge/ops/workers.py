"""Running Tasks and graphs on a team's workers, and being one."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import wait as wait_for
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import cache

import msgspec

from inferforge.delivery.readiness import obstacle
from inferforge.delivery.scheduler import Wish
from inferforge.delivery.scheduler_summary import Summary
from inferforge.errors import BadInput, ForgeError, Offline
from inferforge.loop import holding
from inferforge.loop.driver import is_driven
from inferforge.loop.executor import choose
from inferforge.ops import graph_run, team
from inferforge.ops.caller import Caller, operation
from inferforge.ops.servers import GRAPH
from inferforge.points.units import seconds
from inferforge.records.blobs import fingerprint
from inferforge.records.files import locked
from inferforge.tasks.holding import elsewhere, where
from inferforge.tasks.state import UNFINISHED, Task
from inferforge.team import exchange

try:
    from inferforge.workers import asking, serving
    from inferforge.workers.host import is_with_a_person
    from inferforge.workers.loops import WorkerLoops, outcome_of
    from inferforge.workers.server import Server
    from inferforge.workers.workflows import Plan
except ModuleNotFoundError as missing:
    if not (missing.name or "").startswith("temporalio"):
        raise
    _HINT = "In the checkout: pip install '.[temporal]'. Without --temporal, Tasks run here, with no server."
    raise ForgeError("workers need the extra infer-forge[temporal].", _HINT) from None

LISTED = 200  # Tasks of each group, in what a graph run gives back through Temporal


@cache
def _server(caller: Caller) -> Server:
    if not (settings := caller.workspace.settings().team):
        raise BadInput("workers share their records through a team's remotes.", team.NO_TEAM)
    return Server(settings.temporal)


def _hand_over(caller: Caller, ids: Callable[[], Iterable[str]]) -> Server:
    server = _server(caller)
    team.sync(caller)
    for task_id in ids():
        holding.hand_over(caller.workspace, task_id, caller.progress)
    exchange.exchange(caller.workspace, caller.progress) if caller.store.sharing.has_written else None
    caller.store.sharing.has_written = False
    if not server.call(asking.has_workers(server)):
        caller.progress.step("warning: no worker is there yet. In a clone of this workspace: iforge worker")
    return server


@operation("person")
def submit(caller: Caller, ids: list[str], agent: str | None) -> None:
    """Give each Task a workflow, which outwaits its imports and its Human Gates."""

    def checked() -> list[str]:
        tasks = [task for task in map(caller.store.load, ids) if task.state in UNFINISHED or task.launched]
        for task in tasks:
            choose(caller.workspace, task, agent)
            if is_with_a_person(task) and caller.store.is_elsewhere(task):
                raise elsewhere(task)
        ids[:] = (task.id for task in tasks)
        return ids

    server = _hand_over(caller, checked)
    server.call(asking.start_loops(server, ids, agent, caller.actor.name))


def _catch_up(caller: Caller, *, now: bool = False) -> None:
    with suppress(ForgeError):
        exchange.exchange(caller.workspace, caller.progress) if now else exchange.keep_up(
            caller.workspace, caller.progress
        )


@operation("person")
def follow(caller: Caller, task_id: str, *, wait: bool) -> Task:
    """Until it ends or, unless to `wait`, needs a person. Its workflow goes on, whatever happens here."""
    server, task, progress = _server(caller), caller.store.load(task_id), caller.progress
    told = len(task.blocks) - bool(task.block)
    while task.state in UNFINISHED:
        sight = server.call(asking.sight_of(server, task.id))
        is_over = sight and (sight.stage in ("ended", "trouble") or (sight.stage == "waits" and not wait))
        _catch_up(caller, now=bool(is_over))
        task = caller.store.load(task.id)
        for block in task.blocks[told : (told := len(task.blocks) - bool(task.block))]:
            progress.step(f"Task {task.id}, block {block.number}: {block.handoff}")
        if sight and is_over:
            if sight.line and task.state in UNFINISHED:
                raise ForgeError(sight.line, f"To try again: iforge run {task.id} --temporal")
            if task.state == "open" and (error := obstacle(caller.store, task)):
                raise ForgeError(error.message, "It starts on a worker when it can.", rule=error.rule)
            if task.state != "running":
                break
        place = where(task) if task.held_by else "queued"
        progress.status(f"Task {task.id} is {place}" if sight else "waiting for Temporal, or for a worker")
        time.sleep(0.5)
    return task


@operation("person")
def run_graph(caller: Caller, wish: Wish, *, wait: bool, detach: bool) -> tuple[bool, Summary | None]:
    """Whether it is new, and, unless it is to `detach`, what came of it."""
    store = caller.store

    def rows() -> dict[str, tuple[str, str, str]]:
        found = store.query(lambda index: wish.rows(index, {row.id: row for row in index.rows()}))
        return {row.id: (row.title, row.state, row.reason) for row in found.values()}

    def own() -> Iterable[str]:
        nonlocal wish
        wish = graph_run.checked(caller, wish, is_here=False)
        unfinished = (each for each, (_, state, _) in rows().items() if state in UNFINISHED)
        return [each for each in unfinished if not (is_driven(caller.workspace, each) or store.trips.get(each))]

    server, by = _hand_over(caller, own), caller.actor.name
    began, name = (
        datetime.now(UTC).isoformat(timespec="microseconds"),
        f"{server.queue}-graph-{fingerprint([wish, by])}",
    )
    plan = Plan(msgspec.json.encode(wish).decode(), by, wait or detach, began, server.lost_after)
    is_new = server.call(asking.start_graph(server, name, plan))
    if detach:
        return is_new, None
    caller.progress.step("It goes on if you leave. To stop it: iforge stop graph --temporal")
    ending, seen, stamp = server.begin(outcome_of(server, name)), rows(), ""
    is_done = False
    while not is_done:
        _catch_up(caller, now=(is_done := bool(wait_for([ending], 0.5).done)))
        if stamp != (stamp := store.query(lambda index: index.stamp())):
            before, seen = seen, rows()
            for each, (title, state, reason) in seen.items():
                if before.get(each, "  ")[1] != state:
                    caller.progress.step(f"Task {each} ({title}) is {state}{': ' * bool(reason)}{reason}")
    if (outcome := ending.result()).stopped:
        raise ForgeError("the graph run was stopped.", "Run it again to go on.")
    if outcome.code:
        raise ForgeError(outcome.line)
    return is_new, msgspec.json.decode(outcome.line, type=Summary)


@operation("person")
def coordinate(caller: Caller, text: str) -> Summary:
    """One person's graph run, on a worker."""
    plan = msgspec.json.decode(text, type=Plan)
    caller.actor, caller.syncs_itself = caller.actor._replace(name=plan.by), True
    exchange.land(caller.workspace, caller.progress, must=True)
    loops = WorkerLoops(caller.workspace, _server(caller), plan.by, caller.progress)
    found = graph_run.run(
        caller, msgspec.json.decode(plan.wish, type=Wish), wait=plan.wait, loops=loops, began=plan.began
    )
    for items in (each for each in msgspec.structs.astuple(found) if isinstance(each, list)):
        items[:] = (msgspec.structs.replace(item, reason=item.reason[:500]) for item in items[:LISTED])
    return found


@operation("person")
def stop(caller: Caller, name: str | None) -> list[str]:
    """One Task's workflow; this person's graph runs, with their turns; or, with no name, all that is theirs."""
    server, store, by = _server(caller), caller.store, caller.actor.name
    if name and name != GRAPH:
        task_id = store.resolve(name)
        return [task_id] * len(server.call(asking.cancel(server, [server.loop_id(task_id)])))
    graphs = [each for each, memo in server.call(server.running("GraphRun")) if memo.get("by") == by]
    stopped = [GRAPH] * bool(server.call(asking.cancel(server, graphs)))  # first, or they would start more
    _catch_up(caller, now=True)
    ids = [
        each.rpartition("-")[2]
        for each, memo in server.call(server.running("TaskLoop"))
        if memo.get("by") == by and ("turn" in memo or not name)
    ]
    for task in (task for task in map(store.load, list(ids)) if task.rollout.course):  # a canary must stay watched
        caller.progress.step(f"Task {task.id} goes on, as {task.rollout.exposure}")
        ids.remove(task.id)
    return stopped + [
        each.rpartition("-")[2] for each in server.call(asking.cancel(server, [*map(server.loop_id, ids)]))
    ]


@operation("person")
def serve(caller: Caller, slots: int, collect: float | None) -> None:
    """Until it is interrupted. Its loops then go on for a while, for the next worker of this clone."""
    server, settings = _server(caller), caller.workspace.settings().team
    assert settings
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(caller.store.lock("worker"), wait=False))
        except BlockingIOError:
            raise ForgeError("this clone has a worker already.", "To take more Tasks, give that one --slots.") from None
        try:
            team.sync(caller)
        except Offline as error:
            if not caller.store.sharing.team:
                raise
            caller.progress.step(f"warning: {error}")
        capability = seconds(every) if (every := settings.temporal.capability) else None
        server.call(serving.serve(caller.workspace, server, slots, collect, capability, caller.progress))
