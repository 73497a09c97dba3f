"""A repo's vault: the bare repository that keeps every commit that a Task used, for good (W4).

It shares files with the repo's checkout by hard links, so it costs little, and nothing done to the checkout
or its upstream can take a commit from it. The commits of nested submodules are kept in it too. It is the
only repository in which the harness runs git for a Task, so no hook or setting of an agent's is ever obeyed.
"""

import hashlib
import json
import os
import posixpath
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from inferforge.errors import ForgeError
from inferforge.git import AS_HARNESS, GitError, git
from inferforge.records.files import locked, write_whole

GITLINK, SYMLINK = "160000", "120000"
# The user's filters, line endings and ignore rules would make a checkout differ from its commit.
PLAIN_GIT = AS_HARNESS | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "XDG_CONFIG_HOME": os.devnull}
LITTER = "__pycache__/\n*.pyc\n.pytest_cache/\n.mypy_cache/\n.ruff_cache/\n.DS_Store\n.*.swp\n"
_SETTINGS = ("gc.auto=0", "gc.pruneExpire=never", "maintenance.auto=false", "core.fsync=committed")


class Entry(NamedTuple):
    mode: str
    id: str


Change = tuple[Entry | None, Entry | None]  # before and after


class Submodule(NamedTuple):
    path: str
    commit: str
    url: str | None  # None if .gitmodules does not ask for it to be checked out


class Vault:
    def __init__(self, folder: Path, inflated: Path | None = None) -> None:
        self.folder, self.inflated = folder, inflated
        self.hint = ""  # for when git fails here
        self.shared = folder / "shared"  # an empty file for each commit that a team's remote keeps
        self._gitlinks: dict[str, dict[str, str]] = {}

    def git(self, *args: str, env: dict[str, str] | None = None, stdin: str = "", cwd: Path | None = None) -> str:
        env = PLAIN_GIT | {"GIT_DIR": str(self.folder)} | (env or {})
        try:
            return git(cwd or self.folder, *args, env=env, stdin=stdin)
        except GitError as error:
            error.hint = self.hint
            raise

    def locked(self) -> AbstractContextManager[int]:
        """Be the only one to make it, or to fetch into it."""
        return locked(self.folder.with_suffix(".lock"))

    def remote_git(self, *args: str) -> str:
        """With the user's own settings, which hold their credentials and mirrors."""
        return git(self.folder, *args, env={"GIT_DIR": str(self.folder)})

    def create(self, checkout: Path) -> None:
        with self.locked():
            if not self.folder.exists():
                write_whole(self.folder.parent / ".gitignore", b"*\n")
                draft = self.folder.with_suffix(".new")
                shutil.rmtree(draft, ignore_errors=True)
                settings = [f"--config={setting}" for setting in _SETTINGS]
                git(checkout, "clone", "--quiet", "--bare", "--dissociate", "--template=", *settings, ".", str(draft))
                write_whole(draft / "info" / "exclude", LITTER.encode())
                draft.rename(self.folder)

    def create_empty(self) -> None:
        """For commits that come from no checkout. A vault that is there stays as it is."""
        from tempfile import TemporaryDirectory

        if not self.folder.exists():
            with TemporaryDirectory() as empty:
                git(Path(empty), "init", "--quiet", "--template=", env=PLAIN_GIT)
                self.create(Path(empty))

    def inflate(self, commit: str) -> None:
        """Cache the objects of one commit uncompressed. Inflating them is over half the work of a checkout."""
        if self.inflated:
            (packs := self.inflated / "pack").mkdir(parents=True, exist_ok=True)
            listed = self.git("rev-list", "--objects", "--no-walk", *self.nested(commit).values())
            options = ("--quiet", "--compression=0", "--window=0", "--no-reuse-object")
            name = self.git("pack-objects", *options, str(packs / "pack"), stdin=f"{listed}\n")
            for old in packs.glob("pack-*"):
                if name not in old.name:
                    old.unlink(missing_ok=True)

    def reading(self) -> dict[str, str]:
        """The variables with which git looks in that cache first."""
        if not (self.inflated and self.inflated.exists()):
            return {}
        quoted = json.dumps(str(self.folder / "objects"), ensure_ascii=False)  # its path may hold a colon
        return {"GIT_OBJECT_DIRECTORY": str(self.inflated), "GIT_ALTERNATE_OBJECT_DIRECTORIES": quoted}

    def has(self, commit: str) -> bool:
        """Whether the commit is pinned, and so whole, with everything nested in it."""
        return (self.shared / commit).is_file() or bool(self.ref(f"refs/forge/pins/{commit}"))

    def pin(self, commit: str) -> None:
        self.set_ref(f"refs/forge/pins/{commit}", commit)

    def ref(self, name: str) -> str:
        """Its commit, or nothing if there is no such ref."""
        return self.git("for-each-ref", "--format=%(objectname)", name)

    def set_ref(self, name: str, commit: str) -> None:
        self.git("-c", "core.filesRefLockTimeout=10000", "update-ref", name, commit)

    def fetch(self, source: str | Path, *refspecs: str, prune: bool = False) -> None:
        options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--update-shallow", "--no-write-fetch-head")
        with self.locked():
            self.remote_git("fetch", *options, "--prune" if prune else "--no-prune", "--", str(source), *refspecs)

    def secure(self, commit: str, checkouts: list[Path], url: str | None) -> None:
        """Bring in and pin a commit, and those of its submodules: from `checkouts` if they have it, else `url`."""
        if self.has(commit):
            return
        self._obtain(commit, [*(path for path in checkouts if (path / ".git").exists()), *filter(None, [url])])
        for module in self.submodules(commit, url):
            inner = [checkout / module.path for checkout in checkouts]
            try:
                self.secure(module.commit, inner, module.url)
            except ForgeError as error:
                if module.url:
                    raise ForgeError(f"submodule {module.path}: {error.message}", error.hint) from None
        self.pin(commit)

    def _obtain(self, commit: str, sources: list[str | Path]) -> None:
        cause = ""
        # Not every server gives out a commit by its id, so its branches are the last resort.
        attempts = [(source, commit) for source in sources]
        attempts += [(source, f"+refs/heads/*:refs/forge/seen/{commit}/*") for source in sources[-1:]]
        for source, wanted in attempts:
            try:
                if not self._is_whole(commit):
                    self.fetch(source, wanted)
            except GitError as error:
                cause = cause or (f" ({error.cause})" if source == sources[-1] else "")
        if self._is_whole(commit):
            return
        place = sources[-1] if sources else self.folder
        raise ForgeError(f"commit {commit[:12]} cannot be had from {place}{cause}.", "Check that it was pushed there.")

    def _is_whole(self, commit: str) -> bool:
        with suppress(GitError):
            self.git("rev-list", "--quiet", "--objects", f"{commit}^{{commit}}", "--not", "--all")
            return True
        return False

    def gitlinks(self, commit: str) -> dict[str, str]:
        if commit not in self._gitlinks:
            found = self._listing(commit, "-d")
            self._gitlinks[commit] = {path: entry.id for path, entry in found if entry.mode == GITLINK}
        return self._gitlinks[commit]

    def submodules(self, commit: str, url: str | None) -> list[Submodule]:
        """Those of this very commit. `url` is the repo's own, from which relative ones start."""
        settings: dict[str, str] = {}
        with suppress(GitError):
            listed = self.git("config", "-z", "--list", f"--blob={commit}:.gitmodules") if self.gitlinks(commit) else ""
            settings = dict(item.partition("\n")[::2] for item in listed.split("\0"))
        names = {path: key.removesuffix(".path") for key, path in settings.items() if key.endswith(".path")}
        found = []
        for path, inner in self.gitlinks(commit).items():
            address = settings.get(f"{names.get(path)}.url")
            if address and url and address.startswith(("./", "../")):
                address = _relative_url(url, address)
            found.append(
                Submodule(path, inner, None if settings.get(f"{names.get(path)}.update") == "none" else address)
            )
        return found

    def nested(self, commit: str) -> dict[str, str]:
        """The commit at "", and each submodule's by its path, parents first."""
        found = {"": commit}
        for path, inner in self.gitlinks(commit).items():
            if self.has(inner):
                found |= {posixpath.join(path, below).rstrip("/"): c for below, c in self.nested(inner).items()}
        return found

    def files(self, commit: str) -> dict[str, Entry]:
        """Every file and submodule pointer, those inside submodules too."""
        return {
            posixpath.join(folder, path): entry
            for folder, inner in self.nested(commit).items()
            for path, entry in self._listing(inner)
        }

    def folders(self, commit: str) -> list[str]:
        nested = self.nested(commit).items()
        return [posixpath.join(top, path) for top, inner in nested for path, _ in self._listing(inner, "-d")]

    def _listing(self, commit: str, *options: str) -> Iterator[tuple[str, Entry]]:
        for line in filter(None, self.git("ls-tree", "-r", "-z", *options, commit).split("\0")):
            about, _, path = line.partition("\t")
            yield path, Entry(about[:6], about.rpartition(" ")[2])

    def tree(self, commit: str) -> str:
        return self.git("rev-parse", f"{commit}^{{tree}}")

    def changes(self, old: str, new: str) -> dict[str, Change]:
        """Each path that differs. A rename is both its names, and a submodule that moved is its files that did."""
        if old == new:
            return {}
        before, after = self.files(old), self.files(new)
        pairs = {path: (before.get(path), after.get(path)) for path in sorted(before.keys() | after.keys())}
        changed = {path: pair for path, pair in pairs.items() if pair[0] != pair[1]}
        moved = [path for path, pair in changed.items() if all(entry and entry.mode == GITLINK for entry in pair)]
        explained = {path for path in moved if any(other.startswith(f"{path}/") for other in changed)}
        return {path: pair for path, pair in changed.items() if path not in explained}

    def patch(self, old: str, new: str, prefix: str) -> str:
        """The difference as a patch, with that of each submodule after it."""
        empty = self.git("hash-object", "-t", "tree", "--stdin")
        before, after = self.nested(old), self.nested(new)
        parts = []
        for path in before | after:
            place = posixpath.join(prefix, path).rstrip("/")
            sides = (
                f"--src-prefix=a/{place}/",
                f"--dst-prefix=b/{place}/",
                before.get(path, empty),
                after.get(path, empty),
            )
            parts.append(self.git("diff-tree", "-p", "-M", "--no-ext-diff", *sides))
        return "\n".join(filter(None, parts))

    def is_ancestor(self, old: str, new: str) -> bool:
        return not self.git("rev-list", "-1", old, f"^{new}")

    def commit(self, tree: str, parents: Iterable[str], message: str) -> str:
        """It takes its first parent's date, so the same content always makes the same commit."""
        parents = list(parents)
        date = self.git("show", "--no-patch", "--format=%cI", parents[0])
        env = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        made = self.git(
            "commit-tree", *(word for parent in parents for word in ("-p", parent)), "-m", message, tree, env=env
        )
        self.pin(made)
        return made


def blob_id(path: Path, like: str) -> str:
    """The id that git gives a file's content, in the same hash as the id `like`."""
    with path.open("rb") as file:
        start = hashlib.new("sha1" if len(like) == 40 else "sha256", b"blob %d\0" % path.stat().st_size)
        return hashlib.file_digest(file, lambda: start).hexdigest()


def _relative_url(base: str, relative: str) -> str:
    base, separator = base.rstrip("/"), "/"
    while relative.startswith(("./", "../")):
        step, _, relative = relative.partition("/")
        if step == "..":
            cut = max(base.rfind("/"), base.rfind(":"))
            base, separator = base[:cut], base[cut]
    return base + separator + relative
