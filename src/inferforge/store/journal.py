"""The Journal's git repository: where each Task's logs lie, and their commits."""

import os
from contextlib import suppress
from pathlib import Path

from inferforge.git import AS_HARNESS, GitError, git
from inferforge.records.blobs import Blobs
from inferforge.records.files import locked, write_whole


class Journal:
    def __init__(self, folder: Path, lock: Path) -> None:
        self.folder, self._lock = folder, lock
        self.blobs = Blobs(folder / "blobs")

    def create(self) -> None:
        if not (self.folder / ".git").exists():
            write_whole(self.folder / ".gitignore", b"/blobs/\n")
            write_whole(self.folder / ".gitattributes", b"* -text\n")
            git(self.folder, "init", "--quiet", "--initial-branch=main")
            self.checkpoint("Start the Journal")

    def logs(self, task_id: str) -> Path:
        return self.folder / "tasks" / task_id[:2] / task_id

    def ids(self, prefix: str = "") -> list[str]:
        """The ids that start with `prefix`, which must be letters and digits."""
        shards = self.folder.glob(f"tasks/{prefix[:2]}{'*' * (len(prefix) < 2)}/")
        return sorted(name for shard in shards for name in os.listdir(shard) if name.startswith(prefix))  # noqa: PTH208

    def _git(self, *args: str, hold: int | None = None) -> str:
        # Without its own .git, git would look upward and use the repository that holds the workspace.
        return git(self.folder, *args, env=AS_HARNESS | {"GIT_DIR": ".git"}, hold=hold)

    def head(self) -> str:
        with suppress(OSError, KeyError, UnicodeError):  # every query asks, and git takes longer to start than most do
            branch = ((top := self.folder / ".git") / "HEAD").read_text().removeprefix("ref: ").strip()
            if not (top / branch).exists():
                packed = (line.partition(" ") for line in (top / "packed-refs").read_text().splitlines())
                return {name: commit for commit, _, name in packed}[branch]
            if (commit := (top / branch).read_text().strip()).isalnum():  # else it is another branch's alias
                return commit
        try:
            return self._git("rev-parse", "HEAD")
        except GitError:
            return ""

    def changed(self, old: str, new: str) -> set[str]:
        """The Tasks whose logs differ between two commits."""
        paths = self._git("diff-tree", "-r", "-z", "--name-only", old, new, "--", "tasks").split("\0")
        return {parts[2] for path in paths if len(parts := path.split("/")) == 4}

    def checkpoint(self, message: str) -> None:
        """Commit every log. They are already durable; the commit is for history and sharing."""
        with locked(self._lock) as lock:
            self._git("add", "--all", hold=lock)
            if self._git("diff", "--cached", "--name-only"):
                self._git("commit", "--quiet", "--no-gpg-sign", "--message", message, hold=lock)
