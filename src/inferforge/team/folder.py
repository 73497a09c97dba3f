"""The files beside a Task's worktrees, such as a report: keeping them, and having them in another clone."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from inferforge.errors import ForgeError
from inferforge.guard.secrets import secret_values
from inferforge.records.blobs import digest
from inferforge.records.files import locked, write_whole
from inferforge.records.notes import read_note
from inferforge.skills.given import LINK
from inferforge.tasks.contract import Commits
from inferforge.tasks.events import Kept
from inferforge.tasks.life import HARNESS
from inferforge.tasks.state import Task
from inferforge.workspace.checkout import remove
from inferforge.workspace.root import Workspace
from inferforge.workspace.worktree import MAX_FILE

MAX_FILES, MAX_BYTES = 1000, 256 << 20  # that are kept: the Exit Criteria's first, and then the shallowest and smallest
SETTLED = 3  # seconds after its last change, from which a file's times would show another, so it is not read again


def is_inside(name: str) -> bool:
    return name.isprintable() and all(part.lower() not in ("", ".", "..", ".git") for part in name.split("/"))


def loose_files(workspace: Workspace, task: Task) -> Iterator[tuple[str, bool]]:
    """What is in the Task's folder beside its worktrees, and whether each can travel."""
    top = workspace.task_folder(task.id)
    for folder, inner, names in os.walk(top):
        inner[:] = [name for name in inner if folder != str(top) or name not in task.commits]
        paths = [Path(folder, name) for name in (*names, *inner)]
        inner[:] = [name for name in inner if name.lower() != ".git"]
        for path in paths:
            name = str(path.relative_to(top))
            if path.name.lower() == ".git":  # another repository's, whose settings could run commands
                yield name, False
            elif (path.is_symlink() and name != LINK) or not (path.is_symlink() or path.is_dir()):
                is_plain = not path.is_symlink() and path.is_file() and name.isprintable()
                yield name, is_plain and path.stat().st_size <= MAX_FILE


class _Copy(msgspec.Struct, frozen=True):
    """What was last written into the folder of a Task that another clone has."""

    files: dict[str, str] = {}
    commits: Commits = {}


def keep(workspace: Workspace, task: Task) -> Task:
    """Record them, if they have changed."""
    top, store, files, room = workspace.task_folder(task.id), workspace.store, dict[str, str](), MAX_BYTES
    if store.is_elsewhere(task) or not top.exists():  # a folder that is gone must not empty the team's copy
        return task
    _note(workspace, task.id, "restored").unlink(missing_ok=True)
    note, seen, settled = _note(workspace, task.id, "kept"), dict[str, str](), time.time() - SETTLED
    known = read_note(note, dict[str, str]) if note.exists() else {}
    found = {name: (top / name).lstat() for name, travels in loose_files(workspace, task) if travels}
    order = sorted(found, key=lambda n: (n not in task.contract.exit.artifacts, n.count("/"), found[n].st_size, n))
    for name, stat in ((name, found[name]) for name in order[:MAX_FILES]):
        stamp = f"{stat.st_ino} {stat.st_size} {stat.st_ctime_ns}"
        if stat.st_size <= room and (blob := known.get(stamp) or _stored(workspace, top, name)):
            files[name], room = blob, room - stat.st_size
            if stat.st_ctime < settled:
                seen[stamp] = blob
    if seen != known:
        write_whole(note, msgspec.json.encode(seen))
    kept = Kept(files, tuple(name for name in files if found[name].st_mode & 0o100))
    return store.update(task.id, HARNESS, lambda now: [kept] * (kept != (now.kept or Kept({}))))


def _stored(workspace: Workspace, top: Path, name: str) -> str | None:
    """Keys are taken out of a text. Any other file that holds one of ours stays here."""
    with suppress(PermissionError):
        if (top / name).resolve().is_relative_to(top.resolve()):
            data = (top / name).read_bytes()
            try:
                data.decode()
            except UnicodeDecodeError:
                if any(os.fsencode(key) in data for key in secret_values(os.environ) if len(key) >= 16):
                    return None
            return workspace.store.keep(data)
    return None


def restore(workspace: Workspace, task: Task, *, afresh: bool = False) -> Path:
    """The Task's folder, with each file that the clone which has it has changed since we last looked.

    A person's edit here stays until that clone changes the same file, and is then set aside. `afresh` sets all
    aside, though this clone has the Task.
    """
    top, note, store = workspace.task_folder(task.id), _note(workspace, task.id, "restored"), workspace.store
    is_copy = not task.holder and store.sharing.team and (note.exists() or not top.exists())
    if not (afresh or is_copy or store.is_elsewhere(task)):
        return top
    kept = task.kept or Kept(task.verdicts[-1].artifacts if task.verdicts else {})
    if not all(is_inside(name) and name.partition("/")[0] not in task.commits for name in kept.files):
        raise ForgeError(f"Task {task.id} names a file outside its folder.", rule="G3")
    with locked(note.with_suffix(".lock")):
        had = read_note(note, _Copy) if note.exists() and top.exists() else None
        has_code = any((top / name).exists() for name in task.commits)
        if afresh or not had or (has_code and had.commits != task.commits):
            had = _Copy()
            _tell(workspace, task, set_aside(workspace, task.id))
            write_whole(note, msgspec.json.encode(had))
        stale = [name for name, blob in had.files.items() if kept.files.get(name) != blob]
        new = [name for name, blob in kept.files.items() if had.files.get(name) != blob or not (top / name).exists()]
        contents = {name: store.journal.blobs.get(kept.files[name]) for name in new}
        aside = aside_for(workspace, task.id)
        for name in (*stale, *new):
            _clear(top, name, (had.files.get(name), kept.files.get(name)), aside)
        _tell(workspace, task, aside if aside.exists() else None)
        for name, data in contents.items():
            write_whole(top / name, data)
            if name in kept.programs:
                (top / name).chmod(0o755)
        if (now := _Copy(kept.files, task.commits)) != had:
            write_whole(note, msgspec.json.encode(now))
    return top


def _clear(top: Path, name: str, recorded: tuple[str | None, ...], aside: Path) -> None:
    """Make room for a file. What is in the way is deleted only if it is one of the `recorded` blobs."""
    for inner in (*reversed(Path(name).parents[:-1]), Path(name)):
        path, is_last = top / inner, inner == Path(name)
        if is_last and path.is_file() and digest(path.read_bytes()) in recorded:
            path.unlink()
        elif path.is_symlink() or (path.exists() and (is_last or not path.is_dir())):
            (aside / inner).parent.mkdir(parents=True, exist_ok=True)
            path.rename(aside / inner)


def _tell(workspace: Workspace, task: Task, aside: Path | None) -> None:
    if aside:
        workspace.store.progress.step(f"what the folder of Task {task.id} held here before is now in {aside}")


def _note(workspace: Workspace, task_id: str, kind: str) -> Path:
    return workspace.store.sharing.folder / kind / f"{task_id}.json"


def aside_for(workspace: Workspace, task_id: str) -> Path:
    """As deep as the Task's folder, so that a worktree's link to its vault holds."""
    return workspace.scratch / "aside" / f"{task_id}-{os.urandom(3).hex()}"


def set_aside(workspace: Workspace, task_id: str) -> Path | None:
    """Move a stale folder out of the way."""
    aside, moved = aside_for(workspace, task_id), None
    aside.parent.mkdir(exist_ok=True)
    for folder in (workspace.task_folder(task_id), workspace.parked(task_id)):
        with suppress(FileNotFoundError):
            moved = folder.rename(aside.with_suffix(".parked") if moved else aside)
    remove(workspace.scratch / "indexes" / task_id)
    _note(workspace, task_id, "restored").unlink(missing_ok=True)
    return moved and aside
