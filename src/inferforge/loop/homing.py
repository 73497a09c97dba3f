"""Taking in what a Task has made on a Node. It is data: that Task's records, blobs, commits and files, all checked."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from inferforge.errors import ForgeError
from inferforge.launch.wire import Calls
from inferforge.nodes import mirror
from inferforge.nodes.mirror import File
from inferforge.records.blobs import digest
from inferforge.records.files import write_whole
from inferforge.store.trips import Trip
from inferforge.tasks.events import AnyEvent, Launched, Snapshotted, Started
from inferforge.tasks.state import UNFINISHED, Task
from inferforge.team.folder import aside_for, is_inside, loose_files
from inferforge.workspace import code
from inferforge.workspace.checkout import remove
from inferforge.workspace.root import Workspace


class News(msgspec.Struct, frozen=True):
    records: bytes
    blobs: list[str]
    present: dict[str, str]


def _news(root: Path, task_id: str, offset: int) -> News:
    """On the Node. The records are read first, so all that they name is there."""
    workspace = Workspace(root)
    store = workspace.store
    log = store.journal.logs(task_id) / f"{store.clone}.jsonl"
    records, task = log.read_bytes()[offset:] if log.exists() else b"", store.load(task_id)
    present = task.commits
    with suppress(ForgeError):  # the loop says what is wrong with a worktree
        present = code.snapshot(workspace, task) if task.state in UNFINISHED else present
    return News(records, store.journal.blobs.names(), present)


def _blob(root: Path, name: str) -> bytes:
    return Workspace(root).store.journal.blobs.get(name)


def _listing(root: Path, task_id: str) -> dict[str, str]:
    workspace = Workspace(root)
    found = loose_files(workspace, workspace.store.load(task_id))
    return {name: digest((workspace.task_folder(task_id) / name).read_bytes()) for name, travels in found if travels}


def _file(root: Path, task_id: str, name: str) -> File:
    path = Workspace(root).task_folder(task_id) / name
    return path.read_bytes(), path.stat().st_mode


def _refused(trip: Trip, what: str) -> ForgeError:
    hint = f"To go on from its last sync: iforge sync {trip.task} --take-back"
    return ForgeError(f"{trip.node.name} sent {what}, which is refused.", hint, rule="G3")


def fetch(workspace: Workspace, trip: Trip, far: Calls) -> Trip:
    """The records come last, so that none is ever here without its evidence."""
    store, root = workspace.store, Path(trip.root)
    task, blobs = store.load(trip.task), store.journal.blobs
    news = far.call(_news, root, task.id, store.received(trip))
    for name in news.blobs:
        if not blobs.path(name).exists():
            if digest(data := far.call(_blob, root, name)) != name:
                raise _refused(trip, "a blob that does not match its hash")
            blobs.put(data)
    pinned = {name: mirror.fetch_commits(far, root, name, workspace.repos.vault(name)) for name in task.commits}

    def vet(event: AnyEvent) -> None:
        """These later become git's arguments, and paths."""
        verdict, given = getattr(event, "verdict", None), getattr(event, "commits", {})
        arms = [given, *(verdict.commits.values() if verdict else ())]
        if not all(commit.isalnum() for arm in arms for commit in arm.values()) or (
            isinstance(event, Snapshotted)
            and (given.keys() != pinned.keys() or any(given[name] not in pinned[name] for name in given))
        ):
            raise _refused(trip, "a record of commits that it did not send")
        names = [event.run] if isinstance(event, Launched) else verdict.artifacts if verdict else ()
        if isinstance(event, Started) or not all(map(is_inside, names)):
            raise _refused(trip, "a record that no loop there could have made")

    vet(Snapshotted(news.present))
    code.publish(workspace, store.receive(trip, news.records, vet))
    return replace(trip, present=news.present, heard=time.time())


def kept_folder(workspace: Workspace, trip: Trip) -> Path:
    """The Task's folder there, less its worktrees, as of the last sync."""
    return workspace.scratch / "synced" / trip.id


def _files_in(folder: Path) -> Iterator[str]:
    return (str(Path(top, name).relative_to(folder)) for top, _, names in os.walk(folder) for name in names)


def fetch_files(workspace: Workspace, trip: Trip, far: Calls) -> None:
    folder, root = kept_folder(workspace, trip), Path(trip.root)
    listed = far.call(_listing, root, trip.task)
    if not all(is_inside(name) and name.partition("/")[0] not in trip.left for name in listed):
        raise _refused(trip, "a file outside the Task's folder")
    for name in set(_files_in(folder)) - listed.keys():
        (folder / name).unlink()
    for name in mirror.differing(folder, listed):
        data, mode = far.call(_file, root, trip.task, name)
        if (folder / name).is_dir():
            remove(folder / name)
        write_whole(folder / name, data)
        (folder / name).chmod(mode & 0o700 | 0o600)


def unpack(workspace: Workspace, task: Task, trip: Trip, *, is_whole: bool) -> Path | None:
    """Make the Task's folder what it was there. Whatever that replaces goes to the folder that is returned.

    It is safe to repeat. Unless what was fetched `is_whole`, a file that it lacks stays.
    """
    top, kept = workspace.task_folder(task.id), kept_folder(workspace, trip)
    aside = aside_for(workspace, task.id)

    def set_aside(folder: Path, name: str) -> None:
        if os.path.lexists(folder / name) and not os.path.lexists(aside / name):
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).rename(aside / name)

    for name in (name for name, commit in trip.present.items() if commit != trip.left[name]):
        set_aside(top, name)
        set_aside(workspace.parked(task.id), name)
    theirs = {name: digest((kept / name).read_bytes()) for name in _files_in(kept)}
    for name, travels in list(loose_files(workspace, task)):
        is_parent = any(other.startswith(f"{name}/") for other in theirs)
        if is_parent or (not travels if name in theirs else travels and is_whole):  # a link, or one deleted there
            set_aside(top, name)
    for name in mirror.differing(top, theirs):
        set_aside(top, name)
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(kept / name, top / name)
    code.ensure(workspace, replace(task, commits=trip.present))
    return aside if aside.exists() else None
