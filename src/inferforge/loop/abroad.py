"""The driver's side of a Task's work on Nodes: whether it goes there, and what it takes along."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from inferforge.engines import devices
from inferforge.errors import BadInput, ForgeError
from inferforge.guard.production import is_production
from inferforge.guard.secrets import REFERENCE, is_secret_name, redact
from inferforge.launch.job import Job
from inferforge.launch.local import LocalLauncher
from inferforge.launch.node import Node
from inferforge.launch.site import Site
from inferforge.loop import luggage, station
from inferforge.loop.driver import PATIENCE
from inferforge.loop.order import Order, Result
from inferforge.nodes import claims, places, stay
from inferforge.nodes.places import Station
from inferforge.nodes.registry import Registry
from inferforge.nodes.stay import Ask, Stay
from inferforge.points.placement import Want, is_kind, wants
from inferforge.points.schema import Point
from inferforge.progress import Progress
from inferforge.records.blobs import digest, fingerprint
from inferforge.tasks.acceptance import OF_ITS_OWN
from inferforge.tasks.contract import Command, Contract, Kernel
from inferforge.tasks.scope import outside_scope
from inferforge.tasks.state import Task
from inferforge.verify.groups import groups_of
from inferforge.verify.sample import Disturbed
from inferforge.workspace.fence import Fence
from inferforge.workspace.root import Workspace

T = TypeVar("T")
RELAYED_PATIENCE = 3600  # seconds that work on several machines, which needs its driver, waits for one
MAX_DISTURBANCES = 5
DEPLOY = "deploy"


class Visit:
    """What a piece of work has used of Nodes so far."""

    site: Site | None = None  # the head, once it is reached
    stations: Sequence[Station] = ()
    files: Mapping[str, str] = {}  # of the workspace, each with its hash
    gpu_hours = 0.0

    def left(self, gpu_hours: float) -> None:
        self.gpu_hours += gpu_hours


def passing(name: str, contract: Contract, changes: dict[str, Any] | None = None) -> Task:
    """A Task that is never recorded, for work that belongs to none."""
    now = datetime.now(UTC)
    return Task(
        id=name,
        contract=contract,
        contract_hash=fingerprint(contract),
        created=now,
        updated=now,
        budget=contract.budget,
        baseline=contract.context.point,
        changes=changes or {},
    )


def asking(
    workspace: Workspace,
    task: Task,
    purpose: str,
    points: Sequence[Point],
    needs: Sequence[Sequence[Want]],
    nodes: Sequence[str] = (),
) -> Ask | None:
    """None if the work is for this machine: the Task names no Node, and the Registry has none of its Points' kind."""
    manual = [name for claim in claims.held(workspace, task.id) if claim.manual for name in claim.nodes]
    allowed = task.contract.context.nodes
    claims.check_allowed(task.id, allowed, nodes)
    only = tuple(nodes or allowed or manual)
    if not only and not (needs and claims.suitable(workspace, needs)):
        return None
    needs = list(dict.fromkeys(map(tuple, needs))) or [(one_device(node_named(workspace, only[0])),)]
    if task.launched and purpose != "verify" and task.left("gpu_hours") <= 0:
        raise ForgeError(f"Task {task.id} has spent its GPU-hours.", "End the block.", rule="L7")
    found, policy = claims.suitable(workspace, needs, only), Fence(workspace, task).policy()
    if guarded := [node.name for node in found if node.host and is_production(node.host, policy)]:
        if len(guarded) == len(found):
            raise ForgeError(f"{guarded[0]} is production, on which no Task works.", "Use another Node.", rule="G4")
        only = tuple(node.name for node in found if node.name not in guarded)
    for point in points:
        devices.refuse_named(point)
    names = REFERENCE.findall(msgspec.json.encode([task.contract, *points]).decode())
    keys = {name: os.environ[name] for name in names if name in os.environ}
    env = {name: value for name, value in keys.items() if is_secret_name(name) or redact(value) != value}
    images = list(dict.fromkeys(point.runtime.image for point in points)) or [None]
    if images[1:]:
        _check_images(task.contract, found)
    return Ask(task=task.id, purpose=purpose, needs=needs, images=images, only=only, env=env)


def node_named(workspace: Workspace, name: str) -> Node:
    return claims.named(Registry(workspace).read(), [name])[0].node


def one_device(node: Node) -> Want:
    return Want(node.model, min(1, len(node.gpus)))


def _check_images(contract: Contract, nodes: list[Node]) -> None:
    hint = "Compare two images with checks that only send requests, on Nodes that are hosts with Docker."
    if contract.context.repos or any(isinstance(check, Command | Kernel) for check in contract.verification.values()):
        raise BadInput("the arms are in different images, but repos and commands would be in just one.", hint)
    if unfit := [node.name for node in nodes if node.container or node.is_pool]:
        raise BadInput(f"the arms are in different images, which {unfit[0]} cannot run on the same devices.", hint)


def ask_for(workspace: Workspace, task: Task, order: Order) -> Ask | None:
    """What a Verification needs. One that only reads documents needs nothing, and one outside Scope gets nothing."""
    specs, groups = task.contract.verification, groups_of(task.contract, task.baseline, task.changes, order.depth)
    builds = order.depth != "full" and any(recipe.build for recipe in task.contract.recipes.values())
    if not builds and all(specs[name].kind in OF_ITS_OWN for _, names in groups for name in names):
        return None
    if task.start_point and task.candidate and outside_scope(task.contract, task.start_point, task.candidate):
        return None
    if not order.is_attempt and claims.nodes(workspace).keys().isdisjoint((context := task.contract.context).nodes):
        task = replace(task, contract=replace(task.contract, context=replace(context, nodes=())))  # they are gone
    served = [point for points, names in groups if any(specs[name].needs_server for name in names) for point in points]
    points = [point for points, _ in groups for point in points] or list(filter(None, [task.baseline, task.candidate]))
    needs = [wants(point) if point in served else wants(point)[:1] for point in points]
    return asking(workspace, task, "verify", points, needs)


def ask_for_one(
    workspace: Workspace, task: Task, purpose: str, node: str | None, gpus: int | None = None
) -> Ask | None:
    """What one process of the Task's candidate needs. A Node that is named may be of another kind."""
    point = task.candidate
    need = wants(point)[0] if point else None
    if node and not (need and is_kind(need.model, node_named(workspace, node).model)):
        need = one_device(node_named(workspace, node))
    if gpus:
        need = Want(need.model if need and need.gpus else "gpu", gpus)
    return asking(workspace, task, purpose, [point] if point else [], [[need]] if need else [], [node] if node else [])


def work(
    workspace: Workspace,
    task: Task,
    ask: Ask,
    progress: Progress,
    function: Callable[..., T],
    *args: object,
    blobs: Sequence[str] = (),
    handlers: Mapping[str, Callable[..., object]] = {},
    queued: Callable[[str | None], None] = lambda reason: None,
    visit: Visit | None = None,
) -> T:
    """Run `function(stations, task, *args, patience, driver)` on the head; or attach to that very call."""
    light = replace(task, blocks=[], reviews=[], reproductions=[], measured=None, context=(), told=[], decisions={})
    seen = visit or Visit()

    def attempt(sites: list[Site], stations: list[Station]) -> T:
        far, began = not all(site.is_here for site in sites), time.monotonic()
        files = luggage.named_files(workspace, task) if far else {}
        seen.files = {path: digest(data) for path, (data, _) in files.items()}
        call = [function.__name__, task.contract_hash, task.baseline, task.changes, task.commits, seen.files, args]
        stations = [replace(each, job=fingerprint(call)[:10]) for each in stations]
        for site, each in zip(sites, stations, strict=True):
            site.call(places.clear, each.root, each.claim, each.job)
            if not site.is_here:
                luggage.send(workspace, task, files | luggage.blobs(workspace, blobs), site, each, progress)
        seen.site, seen.stations = sites[0], stations
        patience: float | None = PATIENCE
        if ask.lasts:
            patience = RELAYED_PATIENCE if ask.moves and sites[1:] else None
        try:
            job = Job(sites[0], stations[0].runs, "job", patience, function, stations, light, *args, patience, progress)
            return job.follow(handlers, sites)
        finally:
            gpus = sum(len(room.gpus) for room in {each.claimed for each in stations})
            seen.left(gpus * (time.monotonic() - began) / 3600)

    return Stay(workspace, ask, progress, queued).do(attempt)


def verify(
    workspace: Workspace,
    task: Task,
    order: Order,
    ask: Ask,
    progress: Progress,
    queued: Callable[[str | None], None] = lambda reason: None,
    **handlers: Callable[..., object],
) -> Result:
    """The Task's own deployment makes way. Once an outsider has used its GPUs, it queues for free ones again."""
    if end_deployments(workspace, task.id, progress):
        progress.step("its deployment was stopped, to give its GPUs to the Verification")
    blobs, visit, notes = [*task.contract.files.values(), *order.files.values()], Visit(), list[str]()
    while True:
        try:
            verdict, evidence, logs = work(
                workspace,
                task,
                ask,
                progress,
                station.verify,
                order,
                blobs=blobs,
                handlers=handlers,
                queued=queued,
                visit=visit,
            )
        except Disturbed as error:
            if len(notes) == MAX_DISTURBANCES:
                hint = "Run it again when the Nodes are quieter: iforge node status"
                raise Disturbed(f"outsiders keep using its GPUs. {error.message}", hint, rule="G3") from None
            notes.append(error.message)
            progress.step(error.message)
        else:
            break
    for log in logs if order.is_attempt else ():
        LocalLauncher(workspace.task_runs(task.id)).keep(*log)
    if task.is_sandboxed:
        bare = dict.fromkeys(each.room.node for each in visit.stations if each.is_sandbox)
        notes += [f"On {name}, the agent's code had no sandbox but the container." for name in bare]
    return replace(verdict, notes=(*verdict.notes, *notes)), evidence | {"workspace_files": visit.files}


def end_deployments(workspace: Workspace, holder: str, progress: Progress) -> bool:
    """Whether it had any on Nodes."""
    kept = [run for run in LocalLauncher(workspace.own_runs).runs(DEPLOY) if run.labels.get("holder") == holder]
    live = any(run.ending() is None for run in kept)
    for run in kept:
        run.stop()
    return (
        bool(stay.leave(workspace, progress, lambda note: (note.claim.task, note.purpose) == (holder, DEPLOY))) or live
    )
