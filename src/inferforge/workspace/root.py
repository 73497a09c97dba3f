"""Finding and creating a workspace, and where things lie in it."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from inferforge.errors import BadInput
from inferforge.records.files import write_whole
from inferforge.store.store import Store

if TYPE_CHECKING:
    from inferforge.config.forge import Settings
    from inferforge.workspace.repos import Repos

CONFIG = "forge.yaml"
_FIRST_CONFIG = b"# This file marks an Infer-forge workspace. Paths in Points and Tasks start from its folder.\n"
STACK = {
    "sglang": "sgl-project/sglang",
    "dynamo": "ai-dynamo/dynamo",
    "deepgemm": "deepseek-ai/DeepGEMM",
    "flashmla": "deepseek-ai/FlashMLA",
    "flashinfer": "flashinfer-ai/flashinfer",
    "humming": "vllm-project/humming",
    "deepep": "deepseek-ai/DeepEP",
    "mooncake": "kvcache-ai/Mooncake",
}
_STACK_CONFIG = b"""\
repos:
  sglang: {pythonpath: python, module: sglang}
  # These compile against the engine's own PyTorch. Check each against its repo's instructions.
  deepgemm: {build: "pip wheel . --no-deps --no-build-isolation -w {out}", module: deep_gemm}
  deepep: {build: "pip wheel . --no-deps --no-build-isolation -w {out}", module: deep_ep}
  flashmla: {build: "pip wheel . --no-deps --no-build-isolation -w {out}", module: flash_mla}
  flashinfer: {build: "pip wheel . --no-deps -w {out}", module: flashinfer}
  humming: {module: humming}
"""


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.scratch = root / ".forge"
        self.store = Store(root / "journal", self.scratch)
        self.builds = self.scratch / "builds"
        self.stays = self.scratch / "stays"  # what is taken of Nodes
        self.staging = self.scratch / "arms"
        self.schemas = self.scratch / "schemas"
        self._settings: tuple[int, Settings] | None = None

    @cached_property
    def repos(self) -> "Repos":
        from inferforge.workspace.repos import Repos

        return Repos(self.root, self.root / "journal" / "code", self.scratch, self.store.sharing)

    def settings(self) -> "Settings":
        """`forge.yaml`, read again only when it has changed."""
        from inferforge.config.forge import read_settings

        stamp = (self.root / CONFIG).stat().st_mtime_ns
        if not self._settings or self._settings[0] != stamp:
            self._settings = stamp, read_settings(Path(os.path.relpath(self.root / CONFIG)), list(self.repos.all()))
        return self._settings[1]

    def task_folder(self, task_id: str) -> Path:
        """It holds a Task's worktrees and artifacts."""
        return self.scratch / "work" / task_id

    def parked(self, task_id: str) -> Path:
        """What is left of its worktrees once they are put away."""
        return self.scratch / "parked" / task_id

    def task_runs(self, task_id: str) -> Path:
        """The servers and commands of a Task's Verifications."""
        return self.scratch / "runs" / task_id

    def task_skills(self, task_id: str) -> Path:
        """The Skills and Tools that it was given, written out from the Journal."""
        return self.task_runs(task_id) / "skills"

    def run_folders(self, task_id: str) -> tuple[Path, ...]:
        return self.agent_runs(task_id), self.exec_runs(task_id), self.task_runs(task_id)

    def exec_runs(self, task_id: str) -> Path:
        return self.task_runs(task_id) / "exec"

    def agent_runs(self, task_id: str) -> Path:
        return self.task_runs(task_id) / "agent"

    @property
    def own_runs(self) -> Path:
        """What a person left running: deployments, and detached loops."""
        return self.scratch / "runs" / "own"

    def driver_lock(self, task_id: str) -> Path:
        return self.scratch / "drivers" / task_id

    def queue_lock(self, task_id: str) -> Path:
        """Held while the Task waits for another measurement on this machine."""
        return self.driver_lock(f"{task_id}.queued")


def locate(start: Path) -> Workspace | None:
    start = start.resolve()
    return next((Workspace(root) for root in (start, *start.parents) if (root / CONFIG).is_file()), None)


def find(start: Path) -> Workspace:
    if workspace := locate(start):
        return workspace
    raise BadInput(
        f"{start} is not in a workspace: no {CONFIG} here or above.", "Go to yours, or make one here: iforge init"
    )


def header(kind: str, path: Path) -> str:
    """What a new Point or Task starts with, so that editors check it. In no workspace, nothing."""
    from inferforge.config.schemas import modeline, write_schemas

    if workspace := locate(path.parent):
        with suppress(OSError):  # an agent may not write there
            write_schemas(workspace.schemas)  # afresh, as an earlier release may have written them
            return modeline(workspace.schemas, kind, path)
    return ""


def create(root: Path, stack: str | None = None) -> Workspace:
    """Make `root` a workspace, keeping whatever is already there."""
    from inferforge.config.schemas import modeline, write_schemas
    from inferforge.workspace.repos import Repo

    workspace = Workspace(root.resolve())
    journal = workspace.store.journal
    ours = (workspace.root / CONFIG).exists() or (workspace.scratch / ".gitignore").exists()
    if not ours and journal.folder.exists() and any(journal.folder.iterdir()):
        raise BadInput(f"{journal.folder} exists and is not ours.", "Choose another folder: iforge init DIR")
    write_whole(workspace.scratch / ".gitignore", b"*\n")
    (workspace.root / "points").mkdir(exist_ok=True)
    journal.create()
    workspace.repos.make_root()
    write_schemas(workspace.schemas)
    if not (path := workspace.root / CONFIG).exists():
        write_whole(path, modeline(workspace.schemas, "forge", path).encode() + _FIRST_CONFIG)
    if stack:
        for name in sorted(STACK.keys() - workspace.repos.all().keys()):
            workspace.repos.register(
                Repo(name, "stack", f"stack/{name}", f"https://github.com/{STACK[name]}.git", None)
            )
        config = (workspace.root / CONFIG).read_bytes()
        if all(not line.strip() or line.startswith(b"#") for line in config.splitlines()):
            write_whole(workspace.root / CONFIG, config.rstrip() + b"\n" + _STACK_CONFIG)
    return workspace
