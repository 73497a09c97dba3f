"""The files beside a Task's worktrees, such as a report: keeping them, and having them in another clone."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from inferforge.errors import ForgeError
from inferforge.records.files import locked, write_whole
from inferforge.skills.given import LINK
from inferforge.tasks.events import Kept
from inferforge.tasks.life import HARNESS
from inferforge.tasks.state import Task
from inferforge.workspace.checkout import remove
from inferforge.workspace.root import Workspace
from inferforge.workspace.worktree import MAX_FILE

MAX_FILES, MAX_BYTES = 1000, 256 << 20  # that are kept: the Exit Criteria's first, and then the shallowest and smallest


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


def keep(workspace: Workspace, task: Task) -> Task:
    """Record them, if they have changed."""
    top, store, files, room = workspace.task_folder(task.id), workspace.store, dict[str, str](), MAX_BYTES
    found = {name: (top / name).lstat() for name, travels in loose_files(workspace, task) if travels}
    order = sorted(found, key=lambda n: (n not in task.contract.exit.artifacts, n.count("/"), found[n].st_size, n))
    for name in order[:MAX_FILES]:
        if (room := room - found[name].st_size) >= 0 and (top / name).resolve().is_relative_to(top.resolve()):
            files[name] = store.keep((top / name).read_bytes())
    kept = Kept(files, tuple(name for name in files if found[name].st_mode & 0o100))
    return store.update(task.id, HARNESS, lambda now: [kept] * (kept != (now.kept or Kept({}))))


def restore(workspace: Workspace, task: Task) -> Path:
    """The Task's folder, with each file that the clone which has it has changed since we last looked."""
    top, note = workspace.task_folder(task.id), _note(workspace, task.id)
    if not workspace.store.is_elsewhere(task) and (task.holder or top.exists() or not workspace.store.sharing.team):
        return top
    kept = task.kept or Kept(task.verdicts[-1].artifacts if task.verdicts else {})
    with locked(note.with_suffix(".lock")):
        had = msgspec.json.decode(note.read_bytes(), type=dict[str, str]) if note.exists() and top.exists() else {}
        for name, blob in kept.files.items():
            if not is_inside(name) or not (top / name).parent.resolve().is_relative_to(top.resolve()):
                raise ForgeError(f"Task {task.id} names a file outside its folder.", rule="G3")
            if had.get(name) != blob or not (top / name).exists():
                write_whole(top / name, workspace.store.journal.blobs.get(blob))
                (top / name).chmod(0o755) if name in kept.programs else None
        write_whole(note, msgspec.json.encode(kept.files)) if had != kept.files else None
    return top


def _note(workspace: Workspace, task_id: str) -> Path:
    return workspace.store.sharing.folder / "restored" / f"{task_id}.json"


def set_aside(workspace: Workspace, task_id: str) -> Path | None:
    """Move a stale folder out of the way. It stays as deep, so that a worktree's link to its vault holds."""
    aside, moved = workspace.scratch / "aside" / f"{task_id}-{os.urandom(3).hex()}", None
    aside.parent.mkdir(exist_ok=True)
    for folder in (workspace.task_folder(task_id), workspace.scratch / "parked" / task_id):
        with suppress(FileNotFoundError):
            moved = folder.rename(aside.with_suffix(".parked") if moved else aside)
    remove(workspace.scratch / "indexes" / task_id)
    _note(workspace, task_id).unlink(missing_ok=True)
    return moved and aside
