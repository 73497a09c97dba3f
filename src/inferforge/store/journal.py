"""The Journal's git repository: where each Task's logs lie, and their commits."""

import os
import time
from contextlib import suppress
from io import BytesIO
from itertools import zip_longest
from pathlib import Path

from inferforge.git import GitError, git
from inferforge.records.blobs import Blobs
from inferforge.records.files import locked, write_whole
from inferforge.store.repository import Repository
from inferforge.store.sharing import Sharing

# These win over the user's global rules, which may well ignore `*.jsonl`. A hidden file is a draft of `write_whole`.
_EXCLUDED = b"!*/\n!*.jsonl\n!/skills/**\n!/branches/**\n!/wiki/**\n.*\n*~\n!.gitignore\n!.gitattributes\n"
STALE = 5  # seconds, for which a person's own git may hold a lock here
_BY_HASH = ("skills/files/", "skills/versions/")


def is_log(path: str) -> bool:
    return path.endswith(".jsonl") and "/" in path


class Journal(Repository):
    def __init__(self, folder: Path, lock: Path, sharing: Sharing) -> None:
        super().__init__(folder, of="the Journal")
        self.lock, self.blobs, self._sharing = lock, Blobs(folder / "blobs", sharing.shelf), sharing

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
        names = (name for shard in shards for name in os.listdir(shard))  # noqa: PTH208
        return sorted(name for name in names if name.startswith(prefix) and name.isalnum())

    def head(self) -> str:
        return self.tip("HEAD")

    def tip(self, ref: str) -> str:
        """Empty if there is no such ref. Every query asks, and git takes longer to start than most of them do."""
        name, top = ref, self.folder / ".git"
        with suppress(OSError, KeyError, UnicodeError):
            name = (top / ref).read_text().removeprefix("ref: ").strip() if ref == "HEAD" else ref
            if not (top / name).exists():
                packed = (line.partition(" ") for line in (top / "packed-refs").read_text().splitlines())
                return {each: commit for commit, _, each in packed}[name]
            if (commit := (top / name).read_text().strip()).isalnum():  # else it is another branch's alias
                return commit
        try:
            return self.git("rev-parse", "--verify", "--quiet", ref)
        except GitError:
            return ""

    def changed(self, old: str, new: str) -> set[str]:
        """The Tasks whose logs differ between two commits."""
        paths = self.git("diff-tree", "-r", "-z", "--name-only", old, new, "--", "tasks").split("\0")
        return {parts[2] for path in paths if len(parts := path.split("/")) == 4}

    def checkpoint(self, message: str, *, mends: bool = False) -> None:
        """Commit every log. They are already durable; the commit is for history and sharing.

        Unless it `mends` them, it leaves out any that has lost a line.
        """
        with locked(self.lock) as lock, self._sharing.committing():
            self._exclude()
            self.git("add", "--all", hold=lock)
            staged = self._differences("--cached", head := self.head() or self.git("mktree"))
            # git may have the only good copy. In a team the remote has that, and unsent lines may be rewritten.
            if held := [] if mends or self._sharing.team else list(self._altered(head, staged)):
                self.git("reset", "--quiet", "--pathspec-from-file=-", stdin="\n".join(held), hold=lock)
            if len(staged) > len(held):
                self.git("commit", "--quiet", "--no-gpg-sign", "--message", message, hold=lock)

    def altered(self, commit: str) -> dict[str, int]:
        """The files that no longer hold all that `commit` recorded in them, each with the first line that differs."""
        return self._altered(commit, self._differences(commit))

    def _differences(self, *sides: str) -> list[list[str]]:
        """For each file: how many lines it has gained and lost, and its path."""
        listed = self.git("diff-index", "--numstat", "-z", *sides, "--")
        return [row.split("\t", 2) for row in listed.split("\0")[:-1]]

    def _altered(self, commit: str, differences: list[list[str]]) -> dict[str, int]:
        paths = [path for _, lost, path in differences if lost != "0" and (is_log(path) or path.startswith(_BY_HASH))]
        found = {}
        for path, old in zip(paths, self.contents([f"{commit}:{path}" for path in paths]), strict=True):
            now = file.read_bytes() if (file := self.folder / path).exists() else b""
            was = old or b""
            if is_log(path):  # a torn last line may go
                was = was[: was.rfind(b"\n") + 1]
            if not now.startswith(was):
                found[path] = next(n for n, (a, b) in enumerate(zip_longest(*map(BytesIO, (was, now))), 1) if a != b)
        return found

    def _exclude(self) -> None:
        path = self.folder / ".git" / "info" / "exclude"
        rules = path.read_bytes() if path.exists() else b""
        if _EXCLUDED not in rules and (self.folder / ".git" / "HEAD").exists():
            write_whole(path, _EXCLUDED + rules, durably=False)  # what they exclude just here stays so

    def unlock(self) -> None:
        """Remove the lock files of a git that was killed. The caller is the only one that may fetch."""
        top = self.folder / ".git"
        refs = (Path(folder, name) for folder, _, names in os.walk(top / "refs") for name in names)
        for path in (each for each in (*top.glob("*"), *refs) if each.suffix == ".lock"):
            with locked(self.lock), suppress(FileNotFoundError):  # each git of ours holds that until it ends
                made = path.stat().st_mtime
                time.sleep(min(max(made + STALE - time.time(), 0), STALE))
                if path.stat().st_mtime == made:
                    path.unlink()
