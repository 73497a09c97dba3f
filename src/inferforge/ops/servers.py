"""Deployments, and whatever else is left running."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from inferforge.errors import BadInput, ForgeError, suggest
from inferforge.launch.base import Confines, Run
from inferforge.launch.group import PART, first_ended, grouped, has_processes, of_role
from inferforge.launch.local import LocalLauncher
from inferforge.loop.driver import driving, is_driven, take_snapshot
from inferforge.loop.exposure import under_way, unwatched
from inferforge.ops.caller import Caller, operation
from inferforge.points.dimensions import show_changes
from inferforge.points.parts import front, parts_of
from inferforge.points.placement import wants
from inferforge.points.schema import Point
from inferforge.records.blobs import fingerprint
from inferforge.records.files import cache_folder, locked
from inferforge.tasks.contract import Context, Contract
from inferforge.tasks.holding import where
from inferforge.tasks.state import UNFINISHED, Task
from inferforge.workspace.root import Workspace, locate

if TYPE_CHECKING:
    from inferforge.engines.server import Server
    from inferforge.nodes.stay import Ask
    from inferforge.verify.sample import ArmName
    from inferforge.workspace.fence import Fence

HOME = "deploy"  # how a deployment's run id begins, and so the name of its home in a sandbox
GRAPH = "graph"  # the name of a detached `graph run`, and how its run id begins


def _launcher(caller: Caller, fence: Confines | None = None) -> LocalLauncher:
    workspace = locate(caller.cwd)
    return LocalLauncher(workspace.own_runs if workspace else cache_folder() / "runs", fence)


def _view(run: Run) -> dict[str, Any]:
    labels, parts = run.labels, parts_of(run.labels)
    view: dict[str, Any] = {"name": labels["name"], "url": front(parts).url, "model": labels["model"]}
    if parts[1:]:
        view["parts"] = [
            {"name": each.name, "machine": each.machine, "gpus": each.gpus, "url": each.url} for each in parts
        ]
        view["failed"] = f"{found[0].labels[PART]} {found[1]}" if (found := first_ended(run)) else None
    return view


def _deployed(caller: Caller) -> dict[str, Run]:
    """The latest run under each name."""
    return {run.labels["name"]: run for run in grouped(_launcher(caller).runs(f"{HOME}-"))}


@operation("person")
def deployments(caller: Caller) -> list[dict[str, Any]]:
    return [_view(run) for run in _deployed(caller).values() if has_processes(run)]


def pass_gate(caller: Caller, task: Task, arm: "ArmName") -> None:
    changes = task.changes if arm == "candidate" else {}
    caller.gate(
        task.id, "deploy", f"deploy Task {task.id} with {show_changes(changes) if changes else 'its Point unchanged'}"
    )


def deployed_candidate(caller: Caller, task: Task) -> "Server | None":
    """The Task's deployment, if that is its candidate as it is now. An agent passes the Human Gate either way."""
    from inferforge.engines.server import Server
    from inferforge.workspace.fence import fence_of

    run = _deployed(caller).get(task.id)
    if not run or run.ending() or not task.candidate or "holder" in run.labels:
        pass_gate(caller, task, "candidate")
        return None
    point = task_point(caller, task, "candidate", fence_of(caller.workspace, task))
    return Server(point, run) if run.id.startswith(f"{HOME}-{fingerprint(point)}-") else None


def task_point(caller: Caller, task: Task, arm: "ArmName", fence: "Fence | None") -> Point:
    """The Point that launches one arm of a Task. An agent passes the Human Gate on deploying first."""
    point = task.candidate if arm == "candidate" else task.baseline
    if not point:
        raise BadInput(f"Task {task.id} has no Point.", "Give a Point file.")
    pass_gate(caller, task, arm)
    if not task.contract.context.repos:
        return point
    from inferforge.ops.code import staged_point

    return staged_point(caller, task, arm, point, fence)


def subject(caller: Caller, target: str, name: str | None, nodes: Sequence[str]) -> tuple[str, Task, "Ask | None"]:
    """The deployment's name; the Task whose candidate it is, or one in its place; and what it needs of Nodes."""
    from inferforge.loop import abroad
    from inferforge.ops.code import as_theirs
    from inferforge.ops.inputs import read_point

    path, is_person = Path(target), caller.actor.role == "person"
    if is_person and (path.suffix or path.exists()):
        name = name or path.stem
        task = abroad.passing(_holder(name), Contract(name, "custom", name, context=Context(point=read_point(path))))
    else:
        task = as_theirs(caller, caller.store.load(caller.own(target)))
        name = (is_person and name) or task.id
    if not (point := task.candidate):
        raise BadInput(f"Task {task.id} has no Point.", "Give a Point file.")
    if not (nodes or locate(caller.cwd)):
        return name, task, None
    ask = abroad.asking(caller.workspace, task, HOME, [point], [wants(point)], nodes)
    return name, task, ask and replace(ask, moves=False)


def _holder(name: str) -> str:
    """What colleagues see in the Registry, for a deployment that is of no Task."""
    return f"{HOME}-{re.sub(r'[^a-zA-Z0-9]+', '-', name)[:24]}-{fingerprint(name)[:4]}"


def _live(caller: Caller, name: str, prefix: str, port: int | None) -> Run | None:
    """The deployment of this name, if it is up. Raises unless it is the one that is asked for, or that can start."""
    from inferforge.engines.machine import is_free

    old = _deployed(caller).get(name)
    live = old if old and old.ending() is None else None
    if live and not (live.id.startswith(prefix) and port in (None, int(live.labels["port"]))):
        raise ForgeError(f'"{name}" is up with another Point or port.', f"Stop it first: iforge stop {name}")
    if old and not live:  # one part has died, and the others may hold their GPUs
        old.stop()
    if port and not live and not is_free(port):
        raise BadInput(f"port {port} is in use.", "Choose another, or leave --port out.")
    return live


def serve(
    caller: Caller, name: str, point: Point, fence: Confines | None, port: int | None, patience: float | None
) -> tuple["Server", bool]:
    """The deployment of this name, once it is ready; and whether it was up before."""
    from inferforge.engines.hosts import Here
    from inferforge.engines.preview import check_deployable
    from inferforge.engines.server import Server

    launcher, prefix = _launcher(caller, fence), f"{HOME}-{fingerprint(point)}-"
    check_deployable(point)
    with locked(launcher.folder / "deploy.lock"):
        live = _live(caller, name, prefix, port)
        run_id = live.id if live else prefix + os.urandom(3).hex()
        server = Server.start([Here(launcher, caller.root, patience)], run_id, point, port, name)
    try:
        if live:
            live.resume()  # a quick look that was killed may have left it paused
        server.wait_ready(caller.progress)
    except BaseException:
        if not live:
            server.run.stop()
        raise
    return server, bool(live)


@operation("person", "agent")
def deploy(
    caller: Caller, target: str, name: str | None = None, port: int | None = None, nodes: Sequence[str] = ()
) -> dict[str, Any]:
    """Start a Point file or a Task's candidate, or attach to it if it is up. Returns once it is ready."""
    from inferforge.workspace.fence import fence_of

    name, task, ask = subject(caller, target, name, nodes)
    if ask:
        return _deploy_on_nodes(caller, name, task, ask, port)
    fence = fence_of(caller.workspace, task) if task.is_sandboxed else None  # a Point file needs no workspace
    server, attached = serve(caller, name, task_point(caller, task, "candidate", fence), fence, port, None)
    assert server.reported
    reported = {"version": server.reported.version, "settings": server.reported.settings}
    return _view(server.run) | reported | {"attached": attached}


def _deploy_on_nodes(caller: Caller, name: str, task: Task, ask: "Ask", port: int | None) -> dict[str, Any]:
    from inferforge.engines.preview import check_topology
    from inferforge.ops import code, keeper

    workspace = caller.workspace
    assert task.candidate
    check_topology(task.candidate)
    pass_gate(caller, task, "candidate")
    if task.contract.context.repos:
        task = code.as_theirs(caller, take_snapshot(workspace, code.started(caller, task.id)))
    prefix = f"{HOME}-{fingerprint([task.candidate, task.commits, ask.only])}-"
    with locked(workspace.own_runs / "deploy.lock"):
        live = _live(caller, name, prefix, port)
        run = live or keeper.start(workspace, prefix + os.urandom(3).hex(), name, task, ask, port)
    try:
        return _view(run) | keeper.wait_ready(workspace, run, caller.progress) | {"attached": bool(live)}
    except BaseException:
        if not live:
            _stop(caller, run)
        raise


def _stop(caller: Caller, run: Run) -> None:
    run.stop()
    if holder := run.labels.get("holder"):  # what its keeper had no time to do
        from inferforge.nodes.stay import leave

        leave(caller.workspace, caller.progress, lambda note: (note.claim.task, note.purpose) == (holder, HOME))


@operation("person", "agent")
def dry_run(caller: Caller, target: str, port: int | None = None, nodes: Sequence[str] = ()) -> list[dict[str, Any]]:
    """What `deploy` would start, in order: containers, jobs or pods, and then each process. Nothing is claimed."""
    from inferforge.engines.preview import described

    _, task, ask = subject(caller, target, None, nodes)
    assert task.candidate
    if not ask:
        return described(task.candidate, port=port)
    from inferforge.nodes.places import rehearse

    rooms, addresses, steps = rehearse(caller.workspace, ask.needs, ask.only, ask.images)
    return [*steps, *described(task.candidate, rooms, addresses)]


def runs_of(workspace: Workspace, task_id: str) -> Iterator[Run]:
    """The Task's agents, commands and servers on this machine, in the order in which to stop them."""
    return (run for place in workspace.run_folders(task_id) for run in LocalLauncher(place).runs())


def _runs(caller: Caller, name: str) -> tuple[list[Run], str | None]:
    """The runs that go by `name`, oldest first, and the Task that it names, if it does."""
    deployed = _deployed(caller)
    if caller.actor.role != "person":
        name = caller.own(name)
        return [deployed[name]] if name in deployed else [], name
    runs = [deployed[name]] if name in deployed else []
    if name == GRAPH and not runs and (graphs := _launcher(caller).runs(f"{GRAPH}-")):
        return sorted(graphs, key=has_processes), None
    try:
        task_id = caller.store.resolve(name)
    except BadInput:
        if runs:
            return runs, None
        hint = suggest(name, deployed) or "See what there is: iforge status"
        raise BadInput(f'no deployment or Task is named "{name}".', hint) from None
    runs += [deployed[task_id]] if task_id in deployed and not runs else []
    return _launcher(caller).runs(f"loop-{task_id}") + runs, task_id


@operation("person", "agent")
def stop(caller: Caller, name: str | None) -> list[str]:
    """Stop a deployment, or a Task's detached loop and its servers; with no name, all of them."""
    is_person, stopped = caller.actor.role == "person", list[str]()
    has_tasks = is_person and locate(caller.cwd) is not None  # outside a workspace there are only deployments
    if has_tasks and (not name or (name == GRAPH and name not in _deployed(caller))):
        from inferforge.ops import graph_run

        stopped += [GRAPH] * graph_run.stop(caller)  # first, or it would start more
        if name:
            graph_run.tell_of_releases(caller)
            return stopped
    runs, task_id = (
        (grouped(_launcher(caller).runs()), None)
        if is_person and not name
        else _runs(caller, name or caller.task or "")
    )
    if has_tasks and not name:
        for task in under_way(caller.store).values():
            if is_driven(caller.workspace, task.id):
                caller.progress.step(f"Task {task.id} goes on, as {task.rollout.exposure}")
                runs = [run for run in runs if run.labels.get("tasks") != task.id]
    stopped += [run.labels.get("name") or run.labels["tasks"] for run in runs if has_processes(run)]
    for run in runs:
        _stop(caller, run)
    if has_tasks and (task_id or not name):
        for away_id in (each for each in caller.store.trips.ids() if task_id in (None, each)):
            from inferforge.ops.away import bring_home

            stopped += bring_home(caller, away_id)
    if task_id and is_person:
        if (task := caller.store.load(task_id)).state in UNFINISHED and caller.store.is_elsewhere(task):
            caller.progress.step(f"Task {task_id} is {where(task)}. To stop it there: iforge task pause {task_id}")
        with driving(caller.workspace, task_id):  # under a live driver, a stopped server would count as a crash
            for run in runs_of(caller.workspace, task_id):
                stopped += [run.id] if run.ending() is None else []
                run.stop()
    if has_tasks and (task_id or not name):
        from inferforge.nodes.stay import leave

        left = leave(caller.workspace, caller.progress, lambda note: task_id in (None, note.claim.task))
        stopped += [f"{note.purpose} on {', '.join(note.claim.nodes)}" for note in left]
    for task in under_way(caller.store).values() if has_tasks and stopped else ():
        if not is_driven(caller.workspace, task.id):
            caller.progress.step(f"warning: {unwatched(task)}")
    return stopped


@operation("person", "agent")
def log_source(caller: Caller, name: str, arm: str | None, role: str | None = None) -> Run:
    """A deployment, or a Task's detached loop, or else the last thing that the Task launched for `arm`."""
    runs, task_id = _runs(caller, name)
    if task_id and caller.store.trips.away(task_id):
        from inferforge.ops import away

        if there := away.log(caller, task_id, arm, role):
            return there
        runs, _ = _runs(caller, name)
    if task_id and (arm or not runs):
        runs = grouped(LocalLauncher(caller.workspace.task_runs(task_id)).runs(f"{arm}-" if arm else ""))
    if not runs and task_id and caller.store.is_elsewhere(task := caller.store.load(task_id)):
        hint = f"What it did is synced: iforge task {'steps' if task.agent else 'show'} {task_id}"
        raise ForgeError(f"the logs of Task {task_id} are {where(task)}.", hint)
    if not runs:
        hint = f"Start it: iforge run {name}. The logs of a Verification on Nodes come with its verdict."
        raise ForgeError(f"nothing has been launched here for {name} yet.", hint)
    return of_role(runs[-1], role) if role else runs[-1]
