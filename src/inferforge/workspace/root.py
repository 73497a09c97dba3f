"""Finding and creating a workspace, and where things lie in it."""

import os
from pathlib import Path

from inferforge.errors import BadInput
from inferforge.records.files import write_whole
from inferforge.store.store import Store

CONFIG = "forge.yaml"
_FIRST_CONFIG = b"# This file marks an Infer-forge workspace. Paths in Points and Tasks start from its folder.\n"


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.scratch = root / ".forge"
        self.store = Store(root / "journal", self.scratch)

    def task_folder(self, task_id: str) -> Path:
        """Where a Task's artifacts are written."""
        return self.scratch / "work" / task_id

    def task_runs(self, task_id: str) -> Path:
        """The servers and commands of a Task's Verifications."""
        return self.scratch / "runs" / task_id

    @property
    def own_runs(self) -> Path:
        """What a person left running: deployments, and detached loops."""
        return self.scratch / "runs" / "own"

    def driver_lock(self, task_id: str) -> Path:
        return self.scratch / "drivers" / task_id


def locate(start: Path) -> Workspace | None:
    start = start.resolve()
    return next((Workspace(root) for root in (start, *start.parents) if (root / CONFIG).is_file()), None)


def find(start: Path) -> Workspace:
    if workspace := locate(start):
        return workspace
    raise BadInput(f"{start} is not in a workspace: no {CONFIG} here or above.", "Make one: iforge init")


def create(root: Path) -> Workspace:
    """Make `root` a workspace, keeping whatever is already there."""
    workspace = Workspace(root.resolve())
    journal = workspace.store.journal
    ours = (workspace.root / CONFIG).exists() or (workspace.scratch / ".gitignore").exists()
    if not ours and journal.folder.exists() and any(journal.folder.iterdir()):
        raise BadInput(f"{journal.folder} exists and is not ours.", "Choose another folder: iforge init DIR")
    write_whole(workspace.scratch / ".gitignore", b"*\n")
    (workspace.root / "points").mkdir(exist_ok=True)
    journal.create()
    if not (workspace.root / CONFIG).exists():
        write_whole(workspace.root / CONFIG, _FIRST_CONFIG)
    return workspace


def cache_folder() -> Path:
    """This user's folder for what no workspace owns."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "inferforge"
