"""A git repository that the harness owns, and talking to its remote."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from inferforge.errors import Offline
from inferforge.git import AS_HARNESS, GitError, git

PATIENCE = 45  # seconds, for one fetch or push


class Repository:
    """git on one `.git` folder. If that is damaged, git does not look upward for another."""

    def __init__(
        self, folder: Path, inner: str = ".git", *, of: str = "the repository", rule: str | None = None
    ) -> None:
        """An error says that the remote is that `of` something, and cites the `rule` that needs it."""
        self.folder, self._env, self._of, self._rule = folder, AS_HARNESS | {"GIT_DIR": inner}, of, rule
        self.patience: float = PATIENCE

    def git(self, *args: str, stdin: str = "", hold: int | None = None) -> str:
        return git(self.folder, *args, env=self._env, stdin=stdin, hold=hold)

    def talk(self, verb: str, url: str, *args: str) -> str:
        try:
            quiet = ("--no-tags", "--no-auto-gc", "--prune") if verb == "fetch" else ("--no-signed",)
            return git(self.folder, verb, "--quiet", *quiet, "--", url, *args, env=self._env, timeout=self.patience)
        except GitError as error:
            from inferforge.guard.secrets import redact

            what = f"cannot {verb} {'from' if verb == 'fetch' else 'to'} {self._of}'s remote, {url}: {error.cause}"
            raise Offline(redact(what), "Check the network, and your access to it.", rule=self._rule) from None

    def contents(self, names: Sequence[str]) -> list[bytes | None]:
        """Each `REVISION:PATH` or id, if it is a file."""
        if not names:
            return []
        out, at = os.fsencode(self.git("cat-file", "--batch", stdin="".join(f"{name}\n" for name in names))) + b"\n", 0
        found: list[bytes | None] = []
        for _ in names:
            words = out[at : (at := out.index(b"\n", at) + 1)].split()
            size = int(words[-1]) if words[-1].isdigit() else -1
            found.append(out[at : at + size] if words[-2] == b"blob" else None)
            at += size + 1
        return found

    def commit(self, ref: str, files: Mapping[str, bytes], message: str, parent: str | None = None) -> None:
        """Point `ref` at a new commit, without touching the checkout."""

        def data(content: bytes) -> bytes:
            return b"data %d\n%s\n" % (len(content), content)

        who = "{GIT_COMMITTER_NAME} <{GIT_COMMITTER_EMAIL}>".format(**AS_HARNESS)
        stream = f"commit {ref}\ncommitter {who} {int(time.time())} +0000\n".encode() + data(message.encode())
        stream += f"from {parent}^0\n".encode() if parent else b""
        stream += b"".join(f"M 644 inline {name}\n".encode() + data(content) for name, content in files.items())
        self.git("fast-import", "--quiet", "--force", "--done", stdin=os.fsdecode(stream + b"done\n"))

    def has(self, commit: str, within: str) -> bool:
        with suppress(GitError):
            return not self.git("merge-base", "--is-ancestor", commit, within)
        return False
