"""Deployments: a Point file's server or a Task's, which is left up under a name."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from inferforge.errors import BadInput, ForgeError
from inferforge.launch.base import Confines, Run
from inferforge.launch.group import PART, first_ended, grouped, has_processes
from inferforge.launch.local import LocalLauncher
from inferforge.loop.saving import take_snapshot
from inferforge.ops.caller import Caller, operation
from inferforge.points.dimensions import show_changes
from inferforge.points.parts import front, parts_of
from inferforge.points.placement import wants
from inferforge.points.schema import Point
from inferforge.records.blobs import fingerprint
from inferforge.records.files import cache_folder, locked
from inferforge.tasks.contract import Context, Contract
from inferforge.tasks.state import Task
from inferforge.workspace.root import locate

if TYPE_CHECKING:
    from inferforge.engines.server import Server
    from inferforge.nodes.stay import Ask
    from inferforge.verify.sample import ArmName
    from inferforge.workspace.fence import Fence

HOME = "deploy"  # how a deployment's run id begins, and so the name of its home in a sandbox


def own_launcher(caller: Caller, fence: Confines | None = None) -> LocalLauncher:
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


def deployed(caller: Caller) -> dict[str, Run]:
    """The latest run under each name."""
    return {run.labels["name"]: run for run in grouped(own_launcher(caller).runs(f"{HOME}-"))}


@operation("person")
def deployments(caller: Caller) -> list[dict[str, Any]]:
    return [_view(run) for run in deployed(caller).values() if has_processes(run)]


def pass_gate(caller: Caller, task: Task, arm: "ArmName") -> None:
    changes = task.changes if arm == "candidate" else {}
    caller.gate(
        task.id, "deploy", f"deploy Task {task.id} with {show_changes(changes) if changes else 'its Point unchanged'}"
    )


def deployed_candidate(caller: Caller, task: Task) -> "Server | None":
    """The Task's deployment, if that is its candidate as it is now. An agent passes the Human Gate either way."""
    from inferforge.engines.server import Server
    from inferforge.workspace.fence import fence_of

    run = deployed(caller).get(task.id)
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
    from inferforge.ops.freezing import read_point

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
    from inferforge.engines.ports import is_free

    old = deployed(caller).get(name)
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

    launcher, prefix = own_launcher(caller, fence), f"{HOME}-{fingerprint(point)}-"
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
            stop_run(caller, run)
        raise


def stop_run(caller: Caller, run: Run) -> None:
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
