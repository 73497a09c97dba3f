"""Leaving a Task's loop on a Node, looking at it, steering it, and bringing it home.

One clone drives a Task at a time, and the Trip says which. It is written here before any loop starts there, and
forgotten only once the copy there can take no more records and all that it has is here. Each step is safe to repeat.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from inferforge.delivery.detached import loops_of
from inferforge.errors import BadInput, ForgeError
from inferforge.launch import ssh
from inferforge.launch.base import Ending, Run
from inferforge.launch.local import LocalLauncher
from inferforge.launch.node import Node, Unreached
from inferforge.launch.remote import RemoteRun
from inferforge.launch.site import Site
from inferforge.loop import abroad, away, holding, homing
from inferforge.loop.driver import wake
from inferforge.loop.executor import choose
from inferforge.loop.saving import checkpoint, save, take_snapshot
from inferforge.nodes import claims, mirror, stay
from inferforge.nodes.registry import Registry
from inferforge.ops import lodging, team
from inferforge.ops.caller import Caller, operation
from inferforge.points.units import show_age
from inferforge.progress import Progress
from inferforge.records.files import locked
from inferforge.store.scrub import clean
from inferforge.store.store import new_id
from inferforge.store.trips import Trip
from inferforge.tasks.events import AnyEvent
from inferforge.tasks.state import UNFINISHED, Task
from inferforge.workspace.checkout import in_parallel, remove

GLANCE = 5  # seconds that a mere look waits for a Node to answer
PATIENCE = 30  # and that anything else does
MAX_RACES = 20


def _turn(caller: Caller, task_id: str, *, wait: bool = True) -> AbstractContextManager[int]:
    return locked(caller.store.trips.folder / f"{task_id}.lock", wait=wait)


def _site(caller: Caller, node: Node, patience: float = PATIENCE, env: Mapping[str, str] = {}) -> Site:
    (door := ssh.node_door(node)).run("true", timeout=patience)
    return Site(door, caller.progress, env, lost_after=0)


@contextmanager
def _blaming(prefix: str, hint: str = "") -> Iterator[None]:
    try:
        yield
    except ForgeError as error:
        raise type(error)(f"{prefix}: {error.message}", hint or error.hint, rule=error.rule) from None


@operation("person")
def send(caller: Caller, task_id: str, name: str, agent: str | None) -> Task:
    """Leave the Task's loop running on a Node; if it is there already, see that it runs."""
    workspace, store = caller.workspace, caller.store
    with _turn(caller, task_id):
        trip = store.trips.away(task_id)
        if trip and trip.node.name != name:
            store.trips.check_here(task_id)
        node, task = trip.node if trip else abroad.node_named(workspace, name), store.load(task_id)
        if node.is_pool or not (node.host or node.container):
            what = "a scheduler's pool, where nothing lasts" if node.is_pool else "this machine"
            raise BadInput(f"{name} is {what}.", "Give --on a Node that is a host or a container, or leave it out.")
        if task.state not in UNFINISHED:
            return task
        if task.contract.decides:
            raise ForgeError(f"Task {task.id} needs the whole Journal, which is here.", "Leave out --on.", rule="S4")
        if task.is_rollout:
            message = f"Task {task.id} changes {task.contract.service}, whose commands and revisions are here."
            raise ForgeError(message, "Leave out --on.", rule="G4")
        agent = executor.name if (executor := choose(workspace, task, agent)) else None
        if not trip:
            away.secrets(workspace, task, node)  # it refuses production
            with _site(caller, node) as site:
                trip = _leave(caller, task_id, site, agent)
        again = f"Run this again. Or bring it home: iforge stop {task_id}"
        with (
            _blaming(f"Task {task_id} is on {name}, but its loop may not have started", again),
            _site(caller, node, env=away.secrets(workspace, store.load(task_id), node)) as site,
        ):
            # As they are now: its imports may have added to its Points, or a person may have repaired something.
            files = away.setting_files(workspace, store.load(task_id), root := Path(trip.root), Progress())
            mirror.send_files(site, root, files, caller.progress)
            site.call(lodging.start, root, task_id, agent or "sweep")
        store.trips.write(replace(trip, is_driven=True))
    caller.progress.step(f"Task {task_id} is on {name}")
    return store.load(task_id)


def _leave(caller: Caller, task_id: str, site: Site, agent: str | None) -> Trip:
    workspace, store, progress, node = caller.workspace, caller.store, caller.progress, site.door.node
    _turn_back(caller, task_id)
    with caller.driving(task_id):
        task, registry, clone = holding.take(workspace, task_id, progress, off=None), Registry(workspace), new_id()
        # Among the likenesses, so that the sandbox of each hides all the others.
        root = site.folder / "workspaces" / f"loop-{task_id}-{clone}"
        files = away.setting_files(workspace, task, root, progress)
        trip = store.trips.write(Trip(task_id, clone, node, str(root)))
        try:
            mirror.send_files(site, root, files, progress)
            with _blaming(f"Task {task_id} stays here, as {node.name} cannot run it"):
                site.call(lodging.prepare, root, clone, agent)
                if shares := registry.remote and not node.container:
                    site.call(lodging.join_registry, root, registry.remote or "", node)
            for waiting in loops_of(workspace, task_id):
                waiting.stop()
            task = take_snapshot(workspace, task if task.started else wake(workspace, task))
            task = holding.note_node(workspace, save(workspace, task, code_too=False), node.name, progress)
            abroad.end_deployments(workspace, task_id, progress)
            stay.leave(workspace, progress, lambda note: note.claim.task == task_id)
            if claim := None if shares else away.hold(workspace, task, node, progress):
                site.call(lodging.lend_devices, root, registry.read().entry(node.name), claim)
                progress.step(f"{', '.join(map(str, claim.rooms))} is claimed for as long as it is away")
            away.send_task(workspace, task, site, root, progress)
            trip = replace(trip, claim=claim.id if claim else None, left=task.commits, present=task.commits)
            return store.hand_over(replace(trip, phase="away", heard=time.time()), task.clock)
        finally:
            _turn_back(caller, task_id)


def _turn_back(caller: Caller, task_id: str) -> None:
    """Undo a leaving that was broken off. No loop was started, so nothing there matters."""
    if (trip := caller.store.trips.get(task_id)) and trip.phase == "leaving":
        _release(caller, trip)
        with suppress(ForgeError), _site(caller, trip.node, GLANCE) as site:
            site.call(lodging.delete, Path(trip.root), task_id)
        caller.store.trips.forget(task_id)
        holding.note_node(caller.workspace, caller.store.load(task_id), "", caller.progress)


def _release(caller: Caller, trip: Trip) -> None:
    for claim in claims.held(caller.workspace, trip.task):
        if claim.purpose == away.PURPOSE:
            claims.release(caller.workspace, claim.id)


def _fetch(caller: Caller, trip: Trip, site: Site) -> tuple[Trip, bool]:
    """Also whether the loop there is over for good."""
    workspace, sight = caller.workspace, site.call(lodging.sight, Path(trip.root), trip.task)
    trip = caller.store.trips.write(replace(homing.fetch(workspace, trip, site), is_driven=sight.is_driven))
    # As a run that has ended, and none of whose processes are ours, so that `logs` has it with no Node.
    ending = sight.ending or Ending(None, stopped=True)
    LocalLauncher(workspace.own_runs).keep(f"loop-{trip.task}-{trip.id}", {"tasks": trip.task}, ending, sight.log)
    return trip, sight.is_stale or not (sight.is_driven or caller.store.load(trip.task).state in UNFINISHED)


def _come_home(caller: Caller, trip: Trip, site: Site) -> None:
    site.call(lodging.halt, trip)
    trip, _ = _fetch(caller, trip, site)
    homing.fetch_files(caller.workspace, trip, site)
    _settle(caller, trip, is_whole=True)
    try:
        left = site.call(lodging.delete, Path(trip.root), trip.task)
    except ForgeError:
        left = "a copy that is no longer needed"
    if left:
        caller.progress.step(f"{trip.root} stays on {trip.node.name}: it holds {left}")


def _settle(caller: Caller, trip: Trip, *, is_whole: bool) -> None:
    workspace, task = caller.workspace, caller.store.load(trip.task)
    if aside := homing.unpack(workspace, task, trip, is_whole=is_whole):
        caller.progress.step(f"what the Task's folder held here before is now in {os.path.relpath(aside)}")
    _release(caller, trip)
    caller.store.trips.forget(trip.task)
    remove(homing.kept_folder(workspace, trip))
    task = holding.note_node(workspace, task, "", caller.progress)
    checkpoint(workspace, task, caller.progress)
    caller.progress.step(f"Task {trip.task} is home from {trip.node.name}")


def _is_taken_over(caller: Caller, trip: Trip) -> bool:
    return caller.store.is_elsewhere(caller.store.load(trip.task))


def _give_up(caller: Caller, trip: Trip, site: Site | None) -> None:
    """A colleague has taken it over. Its loop on the Node is stopped, and what that has made stays there."""
    if site:
        site.call(lodging.halt, trip)
        caller.progress.step(f"Task {trip.task} was taken over, so it is stopped in {trip.root} on {trip.node.name}")
    _release(caller, trip)
    caller.store.trips.forget(trip.task)


def _sync(caller: Caller, task_id: str, patience: float, *, files: bool) -> None:
    _turn_back(caller, task_id)
    if trip := caller.store.trips.away(task_id):
        with _site(caller, trip.node, patience) as site:
            if _is_taken_over(caller, trip):
                return _give_up(caller, trip, site)
            trip, is_over = _fetch(caller, trip, site)
            if is_over:
                return _come_home(caller, trip, site)
            if files:
                homing.fetch_files(caller.workspace, trip, site)
        if trip.claim and all(claim.id != trip.claim for claim in claims.held(caller.workspace)):
            what = f"Task {task_id} has lost its claim on {trip.node.name}, so others may be given its GPUs"
            caller.progress.step(f"warning: {what}. Bring it home: iforge stop {task_id}")
    return None


def _age(trip: Trip) -> str:
    return show_age(time.time() - trip.heard)


def look(caller: Caller, ids: Iterable[str]) -> bool:
    """Catch up with each of these Tasks, or say how old what we know is. Returns whether all have answered."""

    def one(task_id: str) -> bool:
        try:
            with _turn(caller, task_id, wait=False):
                _sync(caller, task_id, GLANCE, files=False)
        except (ForgeError, BlockingIOError) as error:
            if trip := caller.store.trips.away(task_id):
                cause = error.message if isinstance(error, ForgeError) else "another command is talking to it."
                caller.progress.step(
                    f"Task {task_id} is on {trip.node.name}, and shown as of {_age(trip)} ago: {cause}"
                )
            return isinstance(error, BlockingIOError)
        return True

    return all(in_parallel(one, ids))


@operation("person")
def sync(caller: Caller, task_id: str | None) -> tuple[list[Task], list[ForgeError]]:
    """Fetch what one Task, or each, has made on its Node; and a shared Registry. One fault holds up nothing else."""
    store, errors = caller.store, list[ForgeError]()
    ids = [store.resolve(task_id)] if task_id else store.trips.ids()
    for each in ids:
        try:
            with _turn(caller, each), _blaming(f"Task {each} is not synced"):
                _sync(caller, each, PATIENCE, files=True)
        except ForgeError as error:
            errors.append(error)
        checkpoint(caller.workspace, store.load(each), caller.progress)
    try:
        Registry(caller.workspace).refresh()
    except ForgeError as error:
        errors.append(error)
    return list(map(store.load, ids)), errors


def bring_home(caller: Caller, task_id: str) -> list[str]:
    """Stop the Task's loop on its Node, and have it go on here. Returns what was stopped."""
    with _turn(caller, task_id):
        _turn_back(caller, task_id)
        if not (trip := caller.store.trips.away(task_id)):
            return []
        hint = f"Try again. If that Node is gone for good: iforge sync {task_id} --take-back"
        with _blaming(f"Task {task_id} is still on {trip.node.name}", hint), _site(caller, trip.node) as site:
            (_give_up if _is_taken_over(caller, trip) else _come_home)(caller, trip, site)
    return [f"{task_id} on {trip.node.name}"]


@operation("person")
def take_back(caller: Caller, task_id: str) -> Task:
    """Bring the Task home if that can be done; and else have it as of its last sync, and never read its copy again."""
    store, task_id = caller.store, caller.store.resolve(task_id)
    if not store.trips.away(task_id):
        raise BadInput(f"Task {task_id} is not away.", "See what is: iforge status")
    try:
        bring_home(caller, task_id)
    except ForgeError as error:
        with _turn(caller, task_id):
            if trip := store.trips.away(task_id):
                caller.progress.step(error.message)
                caller.progress.step(f"taking it as of {_age(trip)} ago; what still runs in {trip.root} is not stopped")
                if _is_taken_over(caller, trip):
                    _give_up(caller, trip, None)
                else:
                    _settle(caller, trip, is_whole=False)
    return team.take_over(caller, task_id) if store.is_elsewhere(task := store.load(task_id)) else task


def steer(caller: Caller, task_id: str, decide: Callable[[Task], Iterable[AnyEvent]]) -> Task:
    """Decide on the Task as it is over there, and have that clone record it, under its own lock and rules."""
    store = caller.store
    with _turn(caller, task_id):
        if not (trip := store.trips.away(task_id)):
            return store.update(task_id, caller.actor, decide)
        try:
            site = _site(caller, trip.node)
        except Unreached as error:
            raise Unreached(f"nothing was recorded, as Task {task_id} is away. {error.message}", error.hint) from None
        with site:
            for _ in range(MAX_RACES):
                trip, is_over = _fetch(caller, trip, site)
                if is_over:
                    _come_home(caller, trip, site)
                    return store.update(task_id, caller.actor, decide)
                events = list(map(clean, decide(task := store.load(task_id))))
                if site.call(lodging.append, Path(trip.root), task_id, caller.actor, task.clock, events):
                    _fetch(caller, trip, site)
                    return store.load(task_id)
    raise ForgeError(f"Task {task_id} keeps changing on {trip.node.name}, and nothing was recorded.", "Try again.")


def log(caller: Caller, task_id: str, arm: str | None, role: str | None) -> Run | None:
    """Its log over there. None if the one here will have to do."""
    if look(caller, [task_id]) and (trip := caller.store.trips.away(task_id)):
        site = Site(ssh.node_door(trip.node), caller.progress)
        return RemoteRun(site, site.call(lodging.log, Path(trip.root), task_id, arm, role))
    return None
