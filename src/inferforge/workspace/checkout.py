"""Private repositories that borrow a vault's objects: a Task's worktrees, and clean checkouts.

They are not git's linked worktrees, which share settings, stashes and locks, and break around submodules.
"""

import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from inferforge.git import git
from inferforge.workspace.vault import LITTER, PLAIN_GIT, Vault

_WORKERS = ("-c", f"checkout.workers={max(1, min((os.cpu_count() or 1) // 2, 8))}")  # repos go in parallel too
A = TypeVar("A")
T = TypeVar("T")


def in_parallel(function: Callable[[A], T], items: Iterable[A]) -> list[T]:
    if len(listed := list(items)) < 2:
        return list(map(function, listed))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(function, listed))


def check_out(vault: Vault, commit: str, folder: Path, branch: str) -> dict[str, str]:
    """Make `folder` a repository at `commit`, and one inside it for each submodule. Returns their commits."""
    nested = vault.nested(commit)
    for path, inner in nested.items():
        check_out_one(vault, inner, folder / path, branch)
    return nested


def check_out_one(vault: Vault, commit: str, folder: Path, branch: str) -> None:
    sha256 = "repositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n" if len(commit) > 40 else ""
    files = {
        "HEAD": f"ref: refs/heads/{branch}\n",
        "config": f"[core]\nbare = false\nlogallrefupdates = true\n{sha256}",
        f"refs/heads/{branch}": f"{commit}\n",
        "info/exclude": LITTER,
        # Relative, so that the workspace can be moved.
        "objects/info/alternates": os.path.relpath(vault.folder / "objects", folder / ".git" / "objects") + "\n",
    }
    for name, text in files.items():
        (folder / ".git" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / ".git" / name).write_text(text)
    if (vault.folder / "shallow").exists():
        shutil.copy(vault.folder / "shallow", folder / ".git")
    git(folder, *_WORKERS, "read-tree", "--reset", "-u", commit, env=PLAIN_GIT | vault.reading())


def remove(path: Path) -> None:
    """Delete a file or folder, even one that a build left closed. Links are not followed."""
    if path.is_symlink() or path.is_file():
        path.unlink()
    elif path.exists():
        path.chmod(0o700)
        for folder, names, _ in os.walk(path):  # each is opened before the walk enters it
            for inner in (Path(folder, name) for name in names):
                if not inner.is_symlink():
                    inner.chmod(0o700)
        shutil.rmtree(path)
