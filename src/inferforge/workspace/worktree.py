"""One Task's worktree of one repo: making it, taking snapshots of it, and putting it away.

Once it is made, git never runs in it again: it is read through the vault, with an index of the harness's own.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from inferforge.errors import ForgeError
from inferforge.git import GitError, git
from inferforge.guard.secrets import secret_values
from inferforge.records.blobs import fingerprint
from inferforge.records.files import locked, write_whole
from inferforge.records.notes import read_note
from inferforge.workspace.checkout import check_out, remove
from inferforge.workspace.vault import GITLINK, Vault

Hooks = Callable[[str], Path | None]  # for the repo, or for a submodule by its path
MAX_FILE = 100 << 20
KEPT_BYTES = 1 << 20  # an ignored text file up to this size may be somebody's work


class Worktree:
    def __init__(self, vault: Vault, scratch: Path, task_id: str, repo: str) -> None:
        self._vault, self._task_id = vault, task_id
        self.folder = scratch / "work" / task_id / repo
        # As deep as the worktree, so that its relative link to the vault holds in both places.
        self._draft, self._parked = (scratch / place / task_id / repo for place in ("drafts", "parked"))
        self._private = scratch / "indexes" / task_id / repo
        self._manifest = self._parked.with_name(f"{repo}.json")

    def ensure(self, commit: str, hooks: Hooks) -> None:
        """Have the worktree in its place: as it was put away, or else new at `commit`."""
        if self.folder.exists():
            return
        with locked(self._private / "lock"):
            if self.folder.exists():
                return
            if self._parked.exists():
                for path, inner in self._parked_commits().items():
                    (self._parked / path).mkdir(parents=True, exist_ok=True)
                    self._git(self._parked, path, "read-tree", "--reset", "-u", inner)
            else:
                self._create(commit, hooks)
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            (self._parked if self._parked.exists() else self._draft).rename(self.folder)

    def _create(self, commit: str, hooks: Hooks) -> None:
        remove(self._draft)
        for path in check_out(self._vault, commit, self._draft, f"forge/{self._task_id}"):
            own, source = self._draft / path / ".git", hooks(path)
            shutil.copy2(own / "index", self._index(path))
            for hook in source.iterdir() if source and source.is_dir() else ():
                if hook.is_file() and hook.suffix != ".sample":
                    (own / "hooks").mkdir(exist_ok=True)
                    shutil.copy(hook, own / "hooks")

    def snapshot(self, last: str) -> str:
        """A pinned commit of the files as they are now. `last` stands if there is no worktree."""
        with locked(self._private / "lock"):
            if self.folder.is_symlink():
                raise ForgeError(f"{self.folder} is a link.", "Delete it, and the worktree is made again.", rule="G3")
            if self.folder.exists():
                return self._snapshot("", last)
            return self._parked_commits()[""] if self._parked.exists() else last

    def park(self, last: str) -> int:
        """Delete what can be made again, and return how many bytes that was. `ensure` brings it back.

        Each .git stays, with its commits, stashes and index; so does every small ignored text file.
        """
        with locked(self._private / "lock"):
            if not self.folder.exists():
                return 0
            commit = self._snapshot("", last)
            write_whole(self._manifest, msgspec.json.encode(self._vault.nested(commit)))
            remove(self._parked)
            self.folder.rename(self._parked)
            return sum(_thin_out(self._parked, "", set(self._vault.files(commit))))

    def _parked_commits(self) -> dict[str, str]:
        return read_note(self._manifest, dict[str, str])

    def _index(self, path: str) -> Path:
        return self._private / fingerprint(path)

    def _git(self, top: Path, path: str, *args: str, stdin: str = "") -> str:
        env = {"GIT_WORK_TREE": str(top / path), "GIT_INDEX_FILE": str(self._index(path))}
        self._index(path).with_suffix(".lock").unlink(missing_ok=True)  # ours, and we hold the lock above it
        return self._vault.git(*args, env=env, stdin=stdin, cwd=top / path)

    def _snapshot(self, path: str, last: str | None) -> str:
        folder, head = self.folder / path, self._head(path, last)
        self._git(self.folder, path, "read-tree", "--reset", head)
        names = self._changed(path)
        inner: dict[str, str | None] = dict(self._vault.gitlinks(head))
        inner |= {name[:-1]: None for name in names if name.endswith("/")}  # a repository that is new here
        inner = {name: commit for name, commit in inner.items() if _is_folder(folder, name)}
        files = [name for name in names if name.rstrip("/") not in inner]
        self._vet(folder, files)
        # What is gone goes first, so that a file can take the place of a folder, or a folder of a file.
        gone = {name for name in files if _is_folder(folder, name) or not _is_folder(folder, str(Path(name).parent))}
        pointers = {name: self._nested(f"{path}/{name}".lstrip("/"), commit) for name, commit in inner.items()}
        updates = {
            ("--force-remove", "--stdin"): gone,
            ("--add", "--remove", "--replace", "--stdin"): [name for name in files if name not in gone],
            ("--add", "--replace", "--index-info"): [
                f"{GITLINK} {commit}\t{name}" for name, commit in pointers.items()
            ],
        }
        for options, lines in updates.items():
            if lines:
                self._git(
                    self.folder, path, "update-index", "-z", *options, stdin="".join(f"{line}\0" for line in lines)
                )
        tree = self._git(self.folder, path, "write-tree")
        if tree != self._vault.tree(head):
            return self._vault.commit(tree, [head], f"Snapshot of Task {self._task_id}")
        self._vault.pin(head)
        return head

    def _changed(self, path: str) -> list[str]:
        """What differs from our index, as the person's own git would see it: ignored files only if they are staged."""
        folder = self.folder / path
        rules = [file for file in (_own_ignore_file(), folder / ".git" / "info" / "exclude") if file.is_file()]
        ignoring = ["--exclude-standard", *(f"--exclude-from={file}" for file in rules)]
        names = self._git(self.folder, path, "ls-files", "-z", "--modified", "--others", *ignoring).split("\0")
        with suppress(GitError):
            env = {"GIT_WORK_TREE": str(folder), "GIT_INDEX_FILE": str(folder / ".git" / "index")}
            staged = self._vault.git("ls-files", "-z", "--cached", "--ignored", *ignoring, env=env, cwd=folder)
            names += [name for name in staged.split("\0") if (folder / name).is_file()]
        return list(dict.fromkeys(filter(None, names)))

    def _nested(self, path: str, pointer: str | None) -> str:
        folder = self.folder / path
        if pointer and not any(folder.iterdir()):  # never checked out, or emptied by `git submodule deinit`
            return pointer
        return self._snapshot(path, pointer)

    def _head(self, path: str, last: str | None) -> str:
        """Bring in every ref of the repository at `path`, and return the commit that it is at."""
        folder, refs = self.folder / path, f"refs/forge/work/{self._task_id}/{fingerprint(path)}"
        if last and not (folder / ".git").exists():
            return last
        own = folder / ".git"
        named = own.read_text(errors="replace").removeprefix("gitdir:").strip() if own.is_file() else ".git"
        if not Path(os.path.realpath(folder / named)).is_relative_to(self.folder.parent.resolve()):
            raise ForgeError(f"{own} is a link out of the Task's folder.", "Delete it.", rule="G3")
        try:
            self._vault.fetch(folder / ".git", f"+HEAD:{refs}/HEAD", f"+refs/*:{refs}/refs/*")
        except GitError as error:
            hint = "It needs a commit to be at: repair it, or delete its .git."
            raise ForgeError(f"cannot read the repository in {folder}: {error.cause}", hint) from None
        return self._vault.git("rev-parse", f"{refs}/HEAD")

    def _vet(self, folder: Path, names: list[str]) -> None:
        """A snapshot is kept for good, so it takes neither a huge file nor one of our own keys."""
        keys = [os.fsencode(value) for value in secret_values(os.environ) if len(value) >= 16]
        for name in names:
            with suppress(OSError):
                if (size := (folder / name).lstat().st_size) > MAX_FILE:
                    hint = f"Move it to {self.folder.parent}, or have git ignore it."
                    raise ForgeError(f"{folder / name} is {size >> 20:,} MB, too large for a snapshot.", hint)
                is_plain = keys and (folder / name).is_file() and not (folder / name).is_symlink()
                if is_plain and any(map((folder / name).read_bytes().__contains__, keys)):
                    hint = "Take it out, or have git ignore the file."
                    raise ForgeError(f"{folder / name} holds a key, which must not reach a record.", hint, rule="G5")


@cache
def _own_ignore_file() -> Path:
    with suppress(GitError):
        return Path(git(Path("/"), "config", "--path", "core.excludesFile"))
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "git" / "ignore"


def _is_folder(top: Path, name: str) -> bool:
    """Whether `name` is a folder, and is reached through no link."""
    return (top / name).is_dir() and (top / name).resolve() == top.resolve() / name


def _thin_out(folder: Path, prefix: str, saved: set[str]) -> Iterator[int]:
    folder.chmod(folder.stat().st_mode | 0o700)
    for entry in list(os.scandir(folder)):
        path, name = Path(entry.path), prefix + entry.name
        if entry.name == ".git":
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _thin_out(path, f"{name}/", saved)
            with suppress(OSError):
                path.rmdir()
        elif name in saved or (entry.is_file(follow_symlinks=False) and not _may_be_work(path)):
            yield entry.stat(follow_symlinks=False).st_size
            path.unlink()


def _may_be_work(path: Path) -> bool:
    return path.stat().st_size <= KEPT_BYTES and b"\0" not in path.read_bytes()
