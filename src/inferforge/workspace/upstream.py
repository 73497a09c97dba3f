"""Repos and their remotes: how they stand, bringing them up to date, and pushing a Task's branches."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from inferforge.errors import ForgeError
from inferforge.git import GitError
from inferforge.guard.secrets import KEY_BEGINS, secret_values, without_keys
from inferforge.workspace.checkout import in_parallel
from inferforge.workspace.repos import Repo, Repos, current_branch, edits, tip
from inferforge.workspace.vault import Vault


def standing(repos: Repos, repo: Repo) -> dict[str, Any]:
    """How a repo stands against what was last fetched. It takes no lock of git's, and asks no remote."""
    view = repo._asdict() | {"fetched": repos.is_fetched(repo)}
    if view["fetched"]:
        checkout = repos.root / repo.path
        view |= {"commit": tip(checkout, repo), "on": current_branch(checkout), "edits": edits(checkout)}
        view |= {"ahead": 0, "behind": 0}
        with suppress(GitError):  # it has no remote
            counts = repos.git(repo, "rev-list", "--count", "--left-right", f"{view['commit']}...origin/{repo.branch}")
            view["ahead"], view["behind"] = map(int, counts.split())
    return view


def sync(repos: Repos, chosen: list[Repo], *, reset: bool) -> list[dict[str, Any]]:
    """Bring each default branch to its remote's. Every repo is checked before any is moved."""

    def plan(repo: Repo) -> dict[str, Any] | str:
        try:
            return _plan(repos, repo, reset=reset)
        except GitError as error:
            return f"{repo.name}: cannot fetch {repo.branch} from {repo.url}: {error.cause}"
        except ForgeError as error:
            return f"{repo.name}: {error.message}"

    def move(job: tuple[Repo, dict[str, Any]]) -> None:
        repo, step = job
        if step["new"] != step["old"]:
            if current_branch(repos.root / repo.path) == repo.branch:
                repos.git(repo, "reset", "--quiet", "--keep", step["new"])
                repos.git(repo, "submodule", "--quiet", "update", "--recursive")  # only those that are checked out
            else:
                repos.git(repo, "update-ref", f"refs/heads/{repo.branch}", step["new"])
            repos.register(repo)
            repos.vault(repo.name).inflate(step["new"])

    plans = in_parallel(plan, chosen)
    if faults := [found for found in plans if isinstance(found, str)]:
        raise ForgeError("\n  ".join(["nothing was synced:", *faults]), "Mend that, or name the repos to sync.")
    steps = [found for found in plans if isinstance(found, dict)]
    in_parallel(move, zip(chosen, steps, strict=True))
    return steps


def _plan(repos: Repos, repo: Repo, *, reset: bool) -> dict[str, Any]:
    checkout, remote = repos.root / repo.path, f"refs/remotes/origin/{repo.branch}"
    is_on_branch, old = current_branch(checkout) == repo.branch, tip(checkout, repo)
    if is_on_branch and (names := edits(checkout)):
        raise ForgeError(f"{repo.path}/{names[0]} has uncommitted changes; commit or stash them.")
    if "origin" not in repos.git(repo, "remote").split():
        return {"name": repo.name, "old": old, "new": old}
    repos.git(repo, "fetch", "--quiet", "--no-recurse-submodules", "origin", f"+refs/heads/{repo.branch}:{remote}")
    new, found = repos.git(repo, "rev-parse", remote), standing(repos, repo)
    if found["ahead"] and not reset:
        if found["behind"]:
            raise ForgeError(f"{repo.branch} and its remote have diverged; --reset takes the remote's.")
        new = old
    if is_on_branch and new != old:
        added = repos.git(repo, "diff-tree", "-r", "-z", "--name-only", "--diff-filter=A", old, new).split("\0")
        if clash := next((name for name in added if name and (checkout / name).is_file()), None):
            raise ForgeError(f"the untracked {repo.path}/{clash} would be overwritten; move it.")
    for commit in (old, new):  # the old one too, so that --reset loses nothing
        repos.pin_base(repo, commit)
    return {"name": repo.name, "old": old, "new": new}


class Push(NamedTuple):
    place: str  # the repo, or a submodule in it
    url: str
    commit: str


def push(
    repos: Repos, branch: str, moves: dict[str, tuple[str, str]], remote: str, approve: Callable[[list[Push]], None]
) -> list[Push]:
    """Publish each repo's commit as `branch`, never by force. `moves` holds each one's base and commit.

    A submodule's commit goes first, so that no published pointer dangles. Every push is tried dry first.
    """
    planned: list[tuple[Vault, Push]] = []
    for name, (base, commit) in moves.items():
        repo, vault = repos.get(name), repos.vault(name)
        try:
            url = repos.git(repo, "remote", "get-url", "--push", "--", remote)
        except GitError:
            raise ForgeError(
                f'{name} has no remote "{remote}".', f"Add it in {repo.path}, with git remote add."
            ) from None
        planned += [(vault, each) for each in _pushes(vault, name, base, commit, url)]
    approve([each for _, each in planned])
    for options in (["--dry-run"], []):
        for vault, each in planned:
            sent = f"refs/forge/pushed/{branch}/{each.place.encode().hex()}"
            commit = each.commit
            # A snapshot replaces the last one. To follow it without force, take it as a second parent.
            last = vault.ref(sent)
            if last and not vault.is_ancestor(last, commit):
                same = vault.is_ancestor(commit, last) and vault.tree(commit) == vault.tree(last)
                commit = last if same else vault.commit(vault.tree(commit), [commit, last], f"Update {branch}")
            try:
                refspec = f"{commit}:refs/heads/{branch}"
                vault.remote_git("push", "--quiet", "--no-recurse-submodules", *options, "--", each.url, refspec)
            except GitError as error:
                hint = "Nothing was pushed." if options else "Push again: what went through is not repeated."
                raise ForgeError(f"cannot push {each.place} to {each.url}: {error.cause}", hint) from None
            if not options:
                vault.set_ref(sent, commit)
    return [each for _, each in planned]


def _pushes(vault: Vault, place: str, base: str | None, commit: str, url: str) -> Iterator[Push]:
    if commit == base:
        return
    before = {module.path: module for module in vault.submodules(base, url)} if base else {}
    for module in vault.submodules(commit, url):
        old = before.get(module.path)
        if old and old.commit == module.commit:
            continue
        if not module.url:
            raise ForgeError(f"{place}/{module.path} has no URL in .gitmodules, so nobody could fetch it.", "Add one.")
        if not _is_published(vault, module.url, module.commit):
            yield from _pushes(vault, f"{place}/{module.path}", old.commit if old else None, module.commit, module.url)
    _scan(vault, place, base, commit)
    yield Push(place, url, commit)


def _scan(vault: Vault, place: str, base: str | None, commit: str) -> None:
    """Every commit that would leave is read, as a key that a later one takes out is published all the same."""
    options = ["--patch", "--text", "-m", "--unified=0", "--no-ext-diff", "--no-textconv"]
    # A message is indented and a new line begins with >, so that neither can pass for a file's header.
    options += ["--format=%x00%h%n%w(0,1,1)%B", "--output-indicator-new=>"]
    known, at, file = secret_values(os.environ), "", ""
    for line in vault.git("log", *options, commit, *([f"^{base}"] if base else [])).split("\n"):
        if line.startswith("\0"):
            at, file = line[1:], ""
        elif line.startswith("+++ "):
            file = line.removeprefix("+++ b/")
        elif (not file or line.startswith(">")) and (KEY_BEGINS.search(line) or without_keys(line, known) != line):
            hint = "Nothing was pushed. Take it out of that commit, and revoke it if it is real."
            raise ForgeError(f"{place}: commit {at} has a key in {file or 'its message'}.", hint, rule="G1")


def _is_published(vault: Vault, url: str, commit: str) -> bool:
    """Whether a branch or tag at `url` holds the commit now. What we fetched earlier proves nothing."""
    with suppress(GitError):
        refs = f"refs/forge/remote/{url.encode().hex()[-64:]}"
        vault.fetch(url, f"+refs/heads/*:{refs}/heads/*", f"+refs/tags/*:{refs}/tags/*", prune=True)
        return bool(vault.git("for-each-ref", "--count=1", f"--contains={commit}", refs))
    return False
