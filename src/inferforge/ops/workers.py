"""Having a team's workers run Tasks and graphs: starting them, following them, and stopping them."""

import time
from collections.abc import Iterable
from concurrent.futures import wait as wait_for
from datetime import UTC, datetime
from functools import cache

import msgspec

from inferforge.delivery.readiness import obstacle
from inferforge.delivery.scheduler import Wish
from inferforge.delivery.scheduler_summary import Summary
from inferforge.errors import BadInput, ForgeError
from inferforge.loop import holding
from inferforge.loop.driver import is_driven
from inferforge.loop.executor import choose
from inferforge.loop.exposure import under_way
from inferforge.ops import graph_run, team
from inferforge.ops.caller import Caller, operation
from inferforge.ops.processes import GRAPH
from inferforge.records.blobs import fingerprint
from inferforge.store.index import Row
from inferforge.tasks.holding import elsewhere, where
from inferforge.tasks.state import NO_PERSON, UNFINISHED, Task
from inferforge.team import exchange
from inferforge.workers import asking
from inferforge.workers.host import is_with_a_person
from inferforge.workers.loops import outcome_of
from inferforge.workers.server import Server
from inferforge.workers.workflows import Outcome, Plan

LOOKS = 0.2, 5  # the least and the most seconds between two questions to a workflow


@cache
def server_of(caller: Caller) -> Server:
    if not (settings := caller.workspace.settings().team):
        raise BadInput("workers share their records through a team's remotes.", team.NO_TEAM)
    return Server(settings.temporal)


def _in_step(caller: Caller) -> Server:
    """The server comes first, so that nothing is left to workers that cannot be asked."""
    server = server_of(caller)
    team.sync(caller)
    return server


def _send(caller: Caller, server: Server) -> None:
    if caller.store.sharing.has_written:
        team.sync(caller)
    if not server.call(asking.has_workers(server)):
        caller.progress.step("warning: no worker is there yet. In a clone of this workspace: iforge worker")


def _catch_up(caller: Caller, *, now: bool) -> bool:
    """False if the team's remote is away."""
    try:
        (exchange.exchange if now else exchange.keep_up)(caller.workspace, caller.progress)
    except ForgeError as error:
        caller.progress.status(f"waiting for the team's remote: {error.message}")
        return False
    return True


def _failure(line: str, code: int | None, hint: str = "") -> ForgeError:
    """With the exit code that it would have had here."""
    error = ForgeError(line, hint)
    error.exit_code = code or 1
    return error


def _standing(state: str, reason: str) -> str:
    return f"{state}: {reason}" if reason else state


@operation("person")
def submit(caller: Caller, ids: list[str], agent: str | None) -> list[Task]:
    """Give each Task a workflow, which outwaits its imports and its Human Gates."""
    server = _in_step(caller)
    due = [task for task in map(caller.store.load, ids) if task.state in UNFINISHED or task.launched]
    for task in due:
        choose(caller.workspace, task, agent)
        if is_with_a_person(task) and caller.store.is_elsewhere(task):
            raise elsewhere(task)
    for task in due:
        holding.hand_over(caller.workspace, task.id, caller.progress)
    if due:
        _send(caller, server)
        server.call(asking.start_loops(server, [task.id for task in due], agent, caller.actor.name))
    return [*map(caller.store.load, ids)]


@operation("person")
def follow(caller: Caller, task_id: str, agent: str | None, *, wait: bool) -> Task:
    """Until it ends or, unless to `wait`, needs a person. Its workflow goes on, whatever happens here."""
    server, task, progress = server_of(caller), caller.store.load(task_id), caller.progress
    began, again = time.monotonic(), f"To try again: iforge run {task.id} --temporal"
    if task.state in UNFINISHED:
        progress.step(f"It goes on if you leave. To stop it: iforge stop {task.id} --temporal")
    while task.state in UNFINISHED:
        sight = server.call(asking.sight_of(server, task.id))
        is_still = isinstance(sight, Outcome) or (sight and sight.stage not in ("due", *["waits"] * wait))
        is_current = _catch_up(caller, now=bool(is_still))
        _tell_of(caller, task, task := caller.store.load(task.id))
        if sight and is_still and is_current and task.state in UNFINISHED:
            if isinstance(sight, Outcome) and sight.stopped:
                raise ForgeError(f"Task {task.id} was stopped.", again)
            if sight.line:
                stale = "A worker reads the settings of its own clone: push yours, and pull them there. "
                raise _failure(sight.line, sight.code, stale * (sight.code == BadInput.exit_code) + again)
            if not wait and task.state == "waiting" and task.waits_for not in NO_PERSON:
                break
            if not wait and task.state == "open" and (error := obstacle(caller.store, task)):
                raise error
            if isinstance(sight, Outcome):  # it was one turn of a graph run
                server.call(asking.start_loops(server, [task.id], agent, caller.actor.name))
        if task.state in UNFINISHED:
            place = where(task) if task.held_by else "queued"
            progress.status(f"Task {task.id} is {place}" if sight else "waiting for Temporal, or for a worker")
            time.sleep(min(max((time.monotonic() - began) / 30, LOOKS[0]), LOOKS[1]))
    return task


def _tell_of(caller: Caller, before: Task, task: Task) -> None:
    closed = [len(each.blocks) - bool(each.block) for each in (before, task)]
    for block in task.blocks[closed[0] : closed[1]]:
        caller.progress.step(f"Task {task.id}, block {block.number}: {block.handoff}")
    if task.state == "waiting" and (before.state, before.reason) != (task.state, task.reason):
        caller.progress.step(f"Task {task.id} is {_standing(task.state, task.reason)}")


def _rows(caller: Caller, wish: Wish, since: str, seen: Iterable[str] = ()) -> dict[str, Row]:
    return caller.store.query(lambda index: wish.rows(index, index.in_play(since, [*wish.ids, *seen])))


@operation("person")
def run_graph(caller: Caller, wish: Wish, *, wait: bool, detach: bool) -> tuple[bool, Summary | None]:
    """Whether it is new, and, unless it is to `detach`, what came of it."""
    server, by, wait = _in_step(caller), caller.actor.name, wait or detach
    wish = graph_run.checked(caller, wish, is_here=False)
    began = datetime.now(UTC).isoformat(timespec="microseconds")
    for row in (seen := _rows(caller, wish, began)).values():
        try:
            if row.state in UNFINISHED and not (is_driven(caller.workspace, row.id) or caller.store.trips.get(row.id)):
                holding.hand_over(caller.workspace, row.id, caller.progress)
        except ForgeError as error:  # one Task's trouble does not hold up the others
            caller.progress.step(f"warning: {error}")
    _send(caller, server)
    name = f"{server.queue}-graph-{fingerprint([wish, by, wait])}"
    plan = Plan(msgspec.json.encode(wish).decode(), by, wait, began, server.lost_after)
    is_new = server.call(asking.start_graph(server, name, plan))
    return is_new, None if detach else _follow_graph(caller, name, wish, began, seen)


def _follow_graph(caller: Caller, name: str, wish: Wish, began: str, seen: dict[str, Row]) -> Summary:
    server, stamp, is_done = server_of(caller), "", False
    caller.progress.step(f"Limits: {wish.limits.line}")
    caller.progress.step("It goes on if you leave. To stop it: iforge stop graph --temporal")
    ending = server.begin(outcome_of(server, name))
    while not is_done:
        _catch_up(caller, now=(is_done := bool(wait_for([ending], 0.5).done)))
        if stamp != (stamp := caller.store.query(lambda index: index.stamp())):
            before, seen = seen, _rows(caller, wish, began, seen)
            for row in (row for row in seen.values() if row.id not in before or before[row.id].state != row.state):
                caller.progress.step(f"Task {row.id} ({row.title}) is {_standing(row.state, row.reason)}")
    if (outcome := server.result(ending)).stopped:
        raise ForgeError("the graph run was stopped.", "Run it again to go on.")
    if outcome.code != 0:
        raise _failure(outcome.line, outcome.code)
    return msgspec.json.decode(caller.store.journal.blobs.get(outcome.line), type=Summary)


@operation("person")
def stop(caller: Caller, name: str | None) -> list[str]:
    """One Task's workflow; this person's graph runs, with their turns; or, with no name, all that is theirs."""
    server = server_of(caller)

    def stop_loops(ids: list[str]) -> list[str]:
        names = {server.loop_id(each): each for each in ids}
        return [names[each] for each in server.call(asking.stop(server, list(names)))]

    def own(kind: str) -> list[tuple[str, dict[str, object]]]:
        return [(each, memo) for each, memo in server.call(server.running(kind)) if memo.get("by") == caller.actor.name]

    if name and name != GRAPH:
        stopped = stop_loops([caller.store.resolve(name)])
        _catch_up(caller, now=True)
        for task in (task for task in under_way(caller.store).values() if task.id in stopped):
            way_on = f"Go on: iforge run {task.id} --temporal"
            caller.progress.step(f"warning: {task.rollout.exposure}, and nothing is watching it. {way_on}")
        return stopped
    graphs = server.call(asking.stop(server, [each for each, _ in own("GraphRun")]))  # first, or they would start more
    _catch_up(caller, now=True)
    ids = [each.rpartition("-")[2] for each, memo in own("TaskLoop") if "turn" in memo or not name]
    for task in (task for task in under_way(caller.store).values() if task.id in ids):  # a canary must stay watched
        caller.progress.step(f"Task {task.id} goes on, as {task.rollout.exposure}")
        ids.remove(task.id)
    return [GRAPH] * bool(graphs) + stop_loops(ids)
