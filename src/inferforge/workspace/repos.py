"""The repo map (W1, W2): the root's git submodules, each with a role and a default branch."""

import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from inferforge.config.text import read_text
from inferforge.errors import BadInput, ForgeError, Offline, suggest
from inferforge.git import GitError, git
from inferforge.guard.secrets import redact
from inferforge.progress import Progress
from inferforge.records.files import locked
from inferforge.store.sharing import Sharing
from inferforge.workspace.checkout import remove
from inferforge.workspace.vault import GITLINK, Vault

ROLES = ("stack", "harness")
RETRY = 30  # seconds after a failed fetch of the team's commits, in which only a sync tries again
_NAME = re.compile(r"[A-Za-z0-9][\w-]{0,63}", re.ASCII)


class Repo(NamedTuple):
    name: str
    role: str
    path: str  # from the workspace's root
    url: str
    branch: str | None  # None until it is fetched, if it follows the remote's default


class Repos:
    def __init__(self, root: Path, vaults: Path, scratch: Path, sharing: Sharing) -> None:
        self.root, self._vaults, self._scratch, self._sharing = root, vaults, scratch, sharing
        self._opened: dict[str, Vault] = {}
        self._next_try: dict[str, float] = {}

    def all(self) -> dict[str, Repo]:
        if not (self.root / ".gitmodules").exists():
            return {}
        read_text(self.root / ".gitmodules")  # git takes a file of any size, and calls UTF-16 a bad line
        fields: dict[str, dict[str, str]] = {}
        for item in filter(None, git(self.root, "config", "-z", "--list", "--file=.gitmodules").split("\0")):
            key, _, value = item.partition("\n")
            name, _, field = key.removeprefix("submodule.").rpartition(".")
            fields.setdefault(name.rpartition("/")[2], {})[field] = value
        return {
            name: Repo(name, found.get("role", "stack"), found["path"], found["url"], found.get("branch"))
            for name, found in fields.items()
            if {"path", "url"} <= found.keys() and _NAME.fullmatch(name)
        }

    def get(self, name: str) -> Repo:
        known = self.all()
        if name not in known:
            raise BadInput(f'there is no repo "{name}".', suggest(name, known) or f"Add it: iforge repo add {name} URL")
        return known[name]

    def is_fetched(self, repo: Repo) -> bool:
        return (self.root / repo.path / ".git").exists()

    def vault(self, name: str) -> Vault:
        """A team's commits are fetched when their repo is needed. Offline, those that are here may be enough."""
        if time.monotonic() >= self._next_try.get(name, 0):
            with suppress(Offline):
                self.catch_up(name)
        return self._vault(name)

    def _vault(self, name: str) -> Vault:
        if name not in self._opened:
            self._opened[name] = Vault(self._vaults / f"{name}.git", self._scratch / "inflated" / name)
        return self._opened[name]

    def vaults(self) -> list[str]:
        return sorted(path.stem for path in self._vaults.glob("*.git"))

    def catch_up(self, name: str, *, is_sure: bool = False) -> None:
        """Fetch the team's commits. Unless it `is_sure`, only if the Journal has told of new ones."""
        told, fetching = self._sharing.behind / name, self._sharing.behind / f"{name}.fetching"
        if not ((is_sure or told.exists() or fetching.exists()) and (team := self._sharing.team)):
            return
        from inferforge.workspace import keepers

        vault = self._vault(name)
        with locked(self._scratch / "locks" / f"behind-{name}"):
            with suppress(FileNotFoundError):  # it is moved first, so that news which comes meanwhile leaves another
                told.replace(fetching)
            try:
                if is_sure or fetching.exists():
                    keepers.fetch(vault, name, team.code)
            except Offline as error:
                self._next_try[name] = time.monotonic() + RETRY
                vault.hint = f"A colleague's commits may be missing here: {error}"
                raise
            fetching.unlink(missing_ok=True)
            vault.hint = "If a colleague made it, have their clone send it again: iforge sync --resend" * is_sure

    def git(self, repo: Repo, *args: str) -> str:
        return git(self.root / repo.path, *args)

    def make_root(self) -> None:
        """Make the workspace's root a repository of its own, if it is not one."""
        if not (self.root / ".git").exists():
            git(self.root, "init", "--quiet", "--initial-branch=main")
        self.exclude("/journal/")

    def exclude(self, pattern: str) -> None:
        """Keep a harness repo out of the root's."""
        if (self.root / ".git").exists():
            exclude = self.root / git(self.root, "rev-parse", "--git-path", "info/exclude")
            lines = exclude.read_text().splitlines() if exclude.exists() else []
            if pattern not in lines:
                exclude.parent.mkdir(exist_ok=True)
                exclude.write_text("\n".join([*lines, pattern, ""]))

    def add(self, name: str, source: str, role: str, branch: str | None, progress: Progress) -> Repo:
        """A checkout inside the workspace is adopted where it is; one outside, through hard links."""
        if not _NAME.fullmatch(name):
            raise BadInput(f'"{name}" cannot name a repo.', "Use letters, digits, _ and -.")
        if redact(source) != source:
            raise BadInput("the URL holds a password, which would be committed.", "Use a credential helper.", rule="G5")
        local = Path(source).expanduser().resolve() if Path(source).expanduser().exists() else None
        inside = local and local.is_relative_to(self.root) and local != self.root and (local / ".git").exists()
        path = str(local.relative_to(self.root)) if local and inside else f"{role}/{name}"
        repo = Repo(name, role, path, str(local or source), branch)
        with locked(self._scratch / "locks" / f"repo-{name}"):
            for old in self.all().values():
                if (old.name == name or old.path == path) and self.is_fetched(old) and not (inside and not old.branch):
                    raise BadInput(f'the repo "{old.name}" is already at {old.path}.', "Choose another name.")
            if local and (local / ".git").exists():
                _check_whole(local)
                _check_clean(local)
            return self._adopt(repo) if inside else self._clone(repo, progress)

    def fetched(self, name: str, progress: Progress) -> Repo:
        """The repo, cloned now if this is the first time that it is needed."""
        with locked(self._scratch / "locks" / f"repo-{name}"):
            repo = self.get(name)
            if not self.is_fetched(repo):
                return self._clone(repo, progress)
            self.vault(name).create(self.root / repo.path)
            return repo if repo.branch else repo._replace(branch=_branch(self.root / repo.path, repo))

    def _clone(self, repo: Repo, progress: Progress) -> Repo:
        place, draft = self.root / repo.path, self._scratch / "drafts" / f"repo-{repo.name}"
        if place.exists() and any(place.iterdir()):
            raise BadInput(f"{place} is in the way.", f"Move it; or adopt it: iforge repo add {repo.name} {repo.path}")
        progress.step(f"fetching {repo.name} from {repo.url}")
        remove(draft)
        try:
            options = [f"--branch={repo.branch}"] if repo.branch else []
            git(self.root, "clone", "--quiet", "--dissociate", "--origin=origin", *options, "--", repo.url, str(draft))
            repo = self._secure(repo, draft)
        except GitError as error:
            hint = "Check the address and the branch, and that `git ls-remote` can reach it."
            raise ForgeError(f"cannot fetch {repo.name} from {repo.url}: {error.cause}", hint) from None
        else:
            place.parent.mkdir(parents=True, exist_ok=True)
            draft.rename(place)
        finally:
            remove(draft)
        return self.register(repo)

    def _adopt(self, repo: Repo) -> Repo:
        url = f"./{repo.path}"
        with suppress(GitError):
            url = redact(self.git(repo, "config", "remote.origin.url"))
            url = url.replace(":[redacted]", "").replace("[redacted]@", "")
        return self.register(self._secure(repo._replace(url=url), self.root / repo.path))

    def _secure(self, repo: Repo, checkout: Path) -> Repo:
        """Give the repo its branch and its vault, with that branch's submodules in it."""
        repo, vault = repo._replace(branch=_branch(checkout, repo)), self.vault(repo.name)
        is_new = not vault.folder.exists()
        try:
            vault.create(checkout)
            vault.secure(commit := tip(checkout, repo), [checkout, self.root / repo.url], repo.url)
            vault.inflate(commit)
        except BaseException:
            if is_new:
                shutil.rmtree(vault.folder, ignore_errors=True)
            raise
        return repo

    def register(self, repo: Repo) -> Repo:
        """Write the repo into .gitmodules, and stage that and its pointer, as `git submodule add` does."""
        with locked(self._scratch / "locks" / "root"):
            self.make_root()
            for field, value in repo._asdict().items():
                if value and field != "name":
                    git(self.root, "config", "--file=.gitmodules", f"submodule.{repo.name}.{field}", value)
            git(self.root, "update-index", "--add", ".gitmodules")
            if self.is_fetched(repo):
                git(self.root, "config", f"submodule.{repo.name}.url", repo.url)
                head = self.git(repo, "rev-parse", "HEAD")
                git(self.root, "update-index", "--add", "--cacheinfo", GITLINK, head, repo.path)
        return repo

    def pin_base(self, repo: Repo, wanted: str | None) -> str:
        """The commit that `wanted` names, or the default branch's, made safe in the vault."""
        checkout, vault = self.root / repo.path, self.vault(repo.name)
        if wanted is None:
            if current_branch(checkout) == repo.branch:
                _check_clean(checkout)
            commit = tip(checkout, repo)
        else:
            commit = (
                _find(checkout, wanted, f"origin/{wanted}") or _find(vault.folder, wanted) or self._ask(repo, wanted)
            )
        vault.secure(commit, [checkout, self.root / repo.url], repo.url)
        return commit

    def _ask(self, repo: Repo, wanted: str) -> str:
        vault, ref = self.vault(repo.name), f"refs/forge/seen/{os.urandom(4).hex()}"
        try:
            vault.fetch(repo.url, f"{wanted}:{ref}")
        except GitError as error:
            branches = self.git(repo, "for-each-ref", "--format=%(refname:lstrip=3)", "refs/remotes/origin").split()
            hint = suggest(wanted, set(branches) - {"HEAD"})
            raise BadInput(f'{repo.name} has no commit or branch "{wanted}" ({error.cause}).', hint) from None
        return vault.git("rev-parse", f"{ref}^{{commit}}")

    def hooks(self, repo: Repo | None, inner: str) -> Path | None:
        """The hooks that a commit would run in the repo's own checkout, or in its submodule at `inner`."""
        with suppress(GitError):
            if repo and ((checkout := self.root / repo.path / inner) / ".git").exists():
                return checkout / git(checkout, "rev-parse", "--git-path", "hooks", hooks=True)
        return None


def _find(folder: Path, *names: str) -> str | None:
    for name in names:
        with suppress(GitError):
            return git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    return None


def current_branch(checkout: Path) -> str | None:
    return git(checkout, "branch", "--show-current") or None


def _branch(checkout: Path, repo: Repo) -> str:
    if branch := repo.branch or current_branch(checkout):
        return branch
    with suppress(GitError):
        return git(checkout, "symbolic-ref", "--short", "refs/remotes/origin/HEAD").removeprefix("origin/")
    raise BadInput(f"{repo.name} is on no branch.", "Name its default one with --branch.")


def tip(checkout: Path, repo: Repo) -> str:
    if commit := _find(checkout, f"refs/heads/{repo.branch}", f"refs/remotes/origin/{repo.branch}"):
        return commit
    branches = git(checkout, "for-each-ref", "--format=%(refname:short)", "refs/heads").split()
    raise BadInput(
        f'{repo.name} has no branch "{repo.branch}".', suggest(str(repo.branch), branches) or "It needs a commit."
    )


def edits(checkout: Path) -> list[str]:
    """The tracked files that have uncommitted changes."""
    listed = git(checkout, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=no", "--ignore-submodules")
    return [line[3:] for line in listed.split("\0") if line]


def _check_clean(checkout: Path) -> None:
    if names := edits(checkout):
        more = f" and {len(names) - 1} more" if names[1:] else ""
        hint = "A Task starts from commits: commit or stash them."
        raise ForgeError(f"{checkout} has uncommitted changes: {names[0]}{more}.", hint, rule="G2")


def _check_whole(checkout: Path) -> None:
    if ".promisor=true" in git(checkout, "config", "--local", "--list"):
        raise BadInput(
            f"{checkout} is a partial clone, so it lacks most of its files' history.", "Give its URL instead."
        )
