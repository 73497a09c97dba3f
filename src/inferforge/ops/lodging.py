"""The Node's side of a Task that is away: the workspace that it has there. Each function is safe to repeat."""

import os
import shlex
import shutil
import subprocess
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec
from msgspec.structs import replace

from inferforge.delivery.detached import loops_of
from inferforge.errors import BadInput, ForgeError, Offline
from inferforge.guard.secrets import REFERENCE, is_secret_name, resolve
from inferforge.launch import remote, sandbox
from inferforge.launch.base import Ending
from inferforge.launch.group import members
from inferforge.launch.node import Node
from inferforge.loop.driver import is_driven
from inferforge.loop.executor import Executor, named
from inferforge.loop.saving import take_snapshot
from inferforge.nodes import claims, sharing
from inferforge.nodes.ledger import Claim, Entry, Ledger
from inferforge.nodes.registry import Registry
from inferforge.ops import processes, running
from inferforge.ops.caller import Caller
from inferforge.points.dimensions import show_value
from inferforge.progress import Progress
from inferforge.records.files import locked, write_whole
from inferforge.store.trips import Trip
from inferforge.tasks.events import AnyEvent, Moved
from inferforge.tasks.life import Actor
from inferforge.tasks.state import UNFINISHED
from inferforge.team.folder import loose_files
from inferforge.workspace import code
from inferforge.workspace import root as roots
from inferforge.workspace.checkout import remove
from inferforge.workspace.root import CONFIG, Workspace

LOG_BYTES = 256 << 10  # the end of the loop's log that goes home
_LOGIN_STATUS = {"claude": "auth status", "codex": "login status"}
# The Registry is everybody's, so it says to reach this very host by ssh. The loop has this one first on its PATH.
_SSH = """\
#!/bin/sh
for word; do dashes=$host host=$line line=$word; done
[ "$dashes" = -- ] && [ "$host" = {host} ] && cd && exec sh -c "$line"
exec {ssh} "$@"
"""


class Sight(msgspec.Struct, frozen=True):
    is_driven: bool
    is_stale: bool
    log: str
    ending: Ending | None


def _caller(root: Path) -> Caller:
    if not (root / CONFIG).is_file():  # or a workspace above it would be taken for it
        raise ForgeError(f"its workspace is gone from {root}.")
    return Caller(Actor("person"), root, Progress())


def prepare(root: Path, clone: str, agent: str | None) -> None:
    """Make the workspace, whose settings have been sent. Raises unless the agent could work in it."""
    if not shutil.which("git"):
        raise ForgeError("it has no git.", "Install it there.")
    root.chmod(0o700)
    write_whole(Workspace(root).scratch / "clone", clone.encode())
    workspace = roots.create(root)
    if agent:
        _check_agent(named(workspace, agent), root)
        sandbox.choose(workspace.settings().sandbox)


def _check_agent(executor: Executor, root: Path) -> None:
    texts, later = executor.spec.env.items(), "No key of yours is copied. The Node's --setup can export variables."
    for name in {name for _, value in texts for name in REFERENCE.findall(show_value(value))} - os.environ.keys():
        raise BadInput(f"the agent {executor.name} uses ${{{name}}}, which is not set there.", later)
    own = {name: resolve(show_value(value)) for name, value in texts}

    def fails(line: str) -> bool:
        with suppress(subprocess.TimeoutExpired):
            done = subprocess.run(["sh", "-c", line], cwd=root, env=os.environ | own, capture_output=True, timeout=60)
            return bool(done.returncode)
        return False

    with suppress(ValueError):  # a shell reads more than shlex does
        program = shlex.split(executor.command)[0]
        if not set(program) & set("=$~({") and fails(f"command -v {shlex.quote(program)}"):
            hint = "Install it there. If ssh does not have it on the PATH, add the Node again with --setup."
            raise BadInput(f"the agent {executor.name} is not installed there: {program} is not found.", hint)
    is_set = any(fnmatchcase(name, pattern) for name in os.environ | own for pattern in executor.runtime.login)
    status = _LOGIN_STATUS.get(executor.spec.runtime)
    if status and not (is_set or any(map(is_secret_name, own))) and fails(f"{executor.command} {status}"):
        raise BadInput(f"the agent {executor.name} is not logged in there.", f"Log in on the Node. {later}")


def join_registry(root: Path, url: str, node: Node) -> None:
    try:
        sharing.share(Registry(Workspace(root)), url)
    except Offline as error:
        hint = "Give the Node its own access to that remote: no key of yours is copied or forwarded."
        raise ForgeError(error.message, hint, rule="N1") from None
    script = _SSH.format(host=shlex.quote(node.host or ""), ssh=shlex.quote(shutil.which("ssh") or "/usr/bin/ssh"))
    write_whole(path := Workspace(root).scratch / "bin" / "ssh", script.encode())
    path.chmod(0o700)


def lend_devices(root: Path, entry: Entry, claim: Claim) -> None:
    """A Registry of one `local` Node, which has only the devices that are claimed for the Task at home."""
    node, registry, keys = entry.node, Registry(Workspace(root)), claim.keys[entry.node.name]
    places = [place for place in range(len(node.gpus)) if entry.keys[place] in keys]
    gpus, uuids = (tuple(each[place] for place in places if each) for each in (node.gpus, entry.uuids))
    node = replace(node, launcher="local", host=None, container=None, gpus=gpus)
    own = Entry(node, entry.id, uuids, os.uname().nodename)
    registry.create()
    rooms = tuple(room for room in claim.rooms if room.node == node.name)
    held = replace(claim, rooms=rooms, keys={node.name: keys}, clone=registry.clone, manual=True)
    registry.change(lambda _: (Ledger({node.name: own}, (held,)), f"Lend {node.name}"))


def start(root: Path, task_id: str, agent: str | None) -> None:
    caller = _caller(root)
    workspace = caller.workspace
    if (own := workspace.scratch / "bin").exists() and not os.environ["PATH"].startswith(str(own)):
        os.environ["PATH"] = f"{own}:{os.environ['PATH']}"
    with locked(workspace.store.lock("lodging")):
        if not is_driven(workspace, task_id):
            running.run_detached(caller, [workspace.store.load(task_id)], agent)


def sight(root: Path, task_id: str) -> Sight:
    workspace = _caller(root).workspace
    loops = loops_of(workspace, task_id)
    log, ending = (loops[-1].tail(LOG_BYTES), loops[-1].ending()) if loops else ("", Ending(None))
    return Sight(not ending or is_driven(workspace, task_id), bool(workspace.store.trips.get(task_id)), log, ending)


def append(root: Path, task_id: str, actor: Actor, clock: int, events: list[AnyEvent]) -> bool:
    """Record what a person decided at `clock`. False if the Task has moved on since."""
    workspace = _caller(root).workspace
    store, task = workspace.store, workspace.store.load(task_id)

    def is_done() -> bool:
        return events == [r.event for r in store.records(task_id) if r.clock > clock and r.actor == str(actor)]

    if task.clock != clock:
        return is_done()  # it may be only the answer that was lost
    if isinstance(events[-1], Moved) and events[-1].to not in UNFINISHED:
        clock = take_snapshot(workspace, task).clock
    store.update(task_id, actor, lambda now: events if now.clock == clock else [])
    return is_done()


def log(root: Path, task_id: str, arm: str | None, role: str | None) -> remote.Handle:
    caller = _caller(root)
    run = members(processes.log_source(caller, task_id, arm, role))[0]
    folder = caller.workspace.own_runs
    return remote.handle(
        folder if (folder / run.id).exists() else caller.workspace.task_runs(task_id), run, driven=False
    )


def halt(trip: Trip) -> None:
    """Stop all that the Task runs here, and let nothing add to it again."""
    caller = _caller(Path(trip.root))
    workspace = caller.workspace
    with locked(workspace.store.lock("lodging")):
        if not workspace.store.trips.get(trip.task):
            processes.stop(caller, trip.task)
            take_snapshot(workspace, workspace.store.load(trip.task))
            workspace.store.hand_over(replace(trip, phase="stale"))


def delete(root: Path, task_id: str) -> str | None:
    """Delete the workspace of a Task that is home; or say what in it did not go there."""
    workspace = Workspace(root)
    if workspace.store.trips.get(task_id):
        task = workspace.store.load(task_id)
        code.park(workspace, task)
        parked = workspace.parked(task_id)
        left = [name for name, travels in loose_files(workspace, task) if not travels]
        found = (path.relative_to(parked) for path in parked.glob("*/**/*") if path.is_file())
        left += [str(path) for path in found if not {".git", ".pytest_cache", ".ruff_cache"} & {*path.parts}]
        if left:
            return f"files that do not travel, such as {left[0]}"
        if Registry(workspace).pending() or any(not claim.manual for claim in claims.held(workspace)):
            return "claims that could not be given up"
    remove(root)
    return None
