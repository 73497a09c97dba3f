"""Freeing the disk. Nothing goes that cannot be made again from the records, but for traces, if that is asked for."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from inferforge.errors import ForgeError
from inferforge.launch.local import LocalLauncher
from inferforge.loop.driver import driving
from inferforge.loop.saving import take_snapshot
from inferforge.ops.caller import Caller, operation
from inferforge.ops.processes import runs_of
from inferforge.ops.profile import IN_TASK, TRACES
from inferforge.ops.servers import deployments
from inferforge.records.files import cache_folder, locked
from inferforge.tasks.state import UNFINISHED, Task
from inferforge.workspace import code
from inferforge.workspace.builds import use_lock
from inferforge.workspace.checkout import remove
from inferforge.workspace.root import Workspace

STALE_DAYS = 14


class Cleaned(NamedTuple):
    what: str
    bytes: int = 0
    kept: str | None = None  # why it was left


@operation("person")
def clean(caller: Caller, ids: tuple[str, ...], *, caches: bool, traces: bool = False) -> list[Cleaned]:
    """Put away the Tasks in `ids`, or every finished one; and, with no ids, delete stale builds, or all `caches`."""
    workspace, store = caller.workspace, caller.store
    tasks = [store.load(task_id) for task_id in ids]
    if not ids:
        present = {path.name[:8] for place in ("work", "runs", "arms") for path in workspace.scratch.glob(f"{place}/*")}
        rows = store.query(lambda index: index.rows_of([*present], None))
        tasks = [store.load(row.id) for row in rows if row.state not in (*UNFINISHED, "damaged")]
    deployed = bool(deployments(caller))
    done = [_clean_task(workspace, task, deployed=deployed, traces=traces) for task in tasks]
    if caches or not ids:
        done += _clean_caches(workspace, 0 if caches else STALE_DAYS * 86400, deployed=deployed)
    if not ids:
        done.append(Cleaned("old logs of loops", _clean_loops(workspace)))
        own = workspace.scratch / TRACES
        if traces:
            done.append(Cleaned("traces", _delete(own)))
        elif size := sum(map(_size, [own, *(workspace.task_folder(task.id) / IN_TASK for task in tasks)])):
            done.append(Cleaned("traces", kept=f"{size / 1e6:,.1f} MB that no record holds: iforge clean --traces"))
    return [each for each in done if each.bytes or each.kept]


@operation("person")
def clean_node(caller: Caller, name: str) -> list[Cleaned]:
    """Delete this workspace's commits, builds and caches from a Node. They come back when they are needed."""
    from inferforge.launch.node import Lease, gateway_of
    from inferforge.launch.site import Site
    from inferforge.loop.abroad import node_named
    from inferforge.nodes import claims, places, stay

    workspace, what = caller.workspace, f"Node {name}"
    node, lease = node_named(workspace, name), Lease(f"iforge-clean-{os.urandom(4).hex()}")
    stay.leave(workspace, caller.progress, lambda note: note.is_over)
    if busy := [claim.task for claim in claims.held(workspace) if name in claim.nodes and not claim.manual]:
        return [Cleaned(what, kept=f"Task {busy[0]} is at work there")]
    try:
        with Site(gateway_of(node).take(node, lease, caller.progress)[0], caller.progress) as site:
            return (
                [] if site.is_here else [Cleaned(what, site.call(_delete_likenesses, places.root_on(workspace, site)))]
            )
    finally:
        gateway_of(node).give_back(node, lease)


def _delete_likenesses(root: Path) -> int:
    return sum(_delete(path) for path in list(root.parent.glob("*")) if path.name.partition("+")[0] == root.name)


def _clean_task(workspace: Workspace, task: Task, *, deployed: bool, traces: bool) -> Cleaned:
    what, runs = f"Task {task.id}", workspace.task_runs(task.id)
    try:
        with driving(workspace, task.id):
            if pid := next(_working_in([workspace.task_folder(task.id) / name for name in task.commits]), None):
                return Cleaned(what, kept=f"process {pid} is working in its worktree")
            if any(run.ending() is None for run in runs_of(workspace, task.id)):
                return Cleaned(what, kept=f"it has processes running: iforge stop {task.id}")
            if task.launched and not workspace.store.is_elsewhere(task):
                return Cleaned(what, kept=f"its agent's last run is not recorded yet: iforge run {task.id}")
            freed = code.park(workspace, take_snapshot(workspace, task))
            staged = [
                path for path in workspace.staging.glob(f"{task.id}*") if not (deployed and "-deploy-" in path.name)
            ]
            traced = [workspace.task_folder(task.id) / IN_TASK] * traces
            return Cleaned(what, freed + sum(map(_delete, [runs, *staged, *traced])))
    except ForgeError as error:
        return Cleaned(what, kept=error.message)


def _clean_loops(workspace: Workspace) -> int:
    """Each turn of a Task leaves one. A graph run or a worker may have yet to read how a recent one ended."""
    runs = LocalLauncher(workspace.own_runs).runs(("loop-", "coordinator-"))
    ended = (workspace.own_runs / run.id for run in runs if run.ending())
    return sum(_delete(each) for each in ended if time.time() - each.stat().st_mtime >= STALE_DAYS * 86400)


def _clean_caches(workspace: Workspace, age: float, *, deployed: bool) -> Iterator[Cleaned]:
    def delete_build(folder: Path) -> int:
        if deployed or any(run.ending() is None for run in LocalLauncher(folder).runs()):
            raise BlockingIOError
        (folder / "done").unlink(missing_ok=True)  # so that half a build is never taken for a whole one
        return _delete(folder)

    def empty(folder: Path) -> int:
        """The folder stays: a sandbox that is running hides it, and would not hide a new one."""
        return sum(map(_delete, list(folder.iterdir())))

    caches = dict.fromkeys(sorted(workspace.builds.glob("*")), delete_build) | {cache_folder() / "answers": empty}
    for folder in filter(Path.is_dir, caches):
        what = f"cache {folder.name}"
        try:
            with locked(use_lock(folder), wait=False):
                if time.time() - use_lock(folder).stat().st_mtime >= age:
                    yield Cleaned(what, caches[folder](folder))
        except BlockingIOError:
            if not age:
                yield Cleaned(what, kept="it may be in use")


def _working_in(folders: list[Path]) -> Iterator[int]:
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if any(map(Path(process.cwd()).is_relative_to, folders)):
                yield process.pid


def _size(folder: Path) -> int:
    found = () if folder.is_symlink() else os.walk(folder)
    return sum(Path(top, name).lstat().st_size for top, _, names in found for name in names)


def _delete(folder: Path) -> int:
    size = _size(folder)
    remove(folder)
    return size
