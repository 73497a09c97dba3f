"""A vault's commits on the team's remote (W4).

Each clone has one ref there for each repo. It names a keeper: an empty commit whose parents are the clone's last keeper
and every commit that was pinned since. So refs do not multiply with Tasks, and no push is ever forced.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from shlex import quote
from tempfile import TemporaryDirectory

from inferforge.errors import ForgeError, Offline
from inferforge.git import git
from inferforge.records.files import locked
from inferforge.store.repository import Repository
from inferforge.workspace.vault import PLAIN_GIT, Vault

_HERE = "refs/forge/team"
PARENTS = 500  # of one keeper
PATIENCE = 3600  # seconds: the first push or fetch has a repo's whole history


def _talk(vault: Vault, verb: str, url: str, *args: str) -> None:
    (remote := Repository(vault.folder, ".", of="the Task branches")).patience = PATIENCE
    remote.talk(verb, url, *args)


def _shared(vault: Vault) -> set[str]:
    """Each commit that a keeper holds."""
    listed = vault.git("rev-list", "--first-parent", "--parents", f"--glob={_HERE}/*")
    return {commit for line in listed.split("\n") for commit in line.split()[2:]}


def _pinned(vault: Vault) -> set[str]:
    return set(vault.git("for-each-ref", "--format=%(refname:lstrip=3)", "refs/forge/pins").split())


def fetch(vault: Vault, name: str, url: str) -> None:
    """Pin all that the team has pinned. The vault is made if it is not there."""
    if not vault.folder.exists():
        with TemporaryDirectory() as empty:
            git(Path(empty), "init", "--quiet", "--template=", env=PLAIN_GIT)
            vault.create(Path(empty))
    with locked(vault.folder.with_suffix(".lock")):
        _talk(vault, "fetch", url, f"+refs/forge/code/{name}/*:{_HERE}/*")
        if new := _shared(vault) - _pinned(vault):
            vault.git("update-ref", "--stdin", stdin="".join(f"update refs/forge/pins/{each} {each}\n" for each in new))


def send(vault: Vault, name: str, url: str, clone: str, upstream: Callable[[], str]) -> str:
    """Push what was pinned here. Returns this clone's keeper, if it has one."""
    for is_last in (False, True):
        keeper = vault.git("for-each-ref", "--format=%(objectname)", ref := f"{_HERE}/{clone}")
        if not (new := sorted(_pinned(vault) - _shared(vault))):
            break
        _deepen(vault, name, new, upstream)
        empty = vault.git("mktree")
        keeper = keeper or vault.git("commit-tree", "-m", f"The commits of clone {clone}", empty)
        for start in range(0, len(new), PARENTS):
            parents = (word for each in (keeper, *new[start : start + PARENTS]) for word in ("-p", each))
            keeper = vault.git("commit-tree", *parents, "-m", "Keep Tasks' commits", empty)
        try:
            _talk(vault, "push", url, f"{keeper}:refs/forge/code/{name}/{clone}")
        except Offline:
            if is_last:
                raise
            fetch(vault, name, url)  # an earlier push may have landed, with only its answer lost
        else:
            vault.set_ref(ref, keeper)
            break
    return keeper


def _deepen(vault: Vault, name: str, commits: list[str], upstream: Callable[[], str]) -> None:
    """No remote takes a commit without its history."""

    def cut() -> set[str]:
        if not (shallow := vault.folder / "shallow").exists():
            return set()
        history = vault.git("rev-list", "--stdin", stdin="\n".join([*commits, ""]))
        return set(shallow.read_text().split()) & set(history.split())

    with suppress(ForgeError):  # the repo may be one no longer
        for url in dict.fromkeys(_sources(vault, commits, upstream())) if cut() else ():
            with suppress(ForgeError), locked(vault.folder.with_suffix(".lock")):
                vault.remote_git("fetch", "--quiet", "--no-tags", "--unshallow", "--", url, "HEAD") if cut() else None
    if ends := cut():
        what = f"the repo {name} lacks the history before {min(ends)[:12]}, and no remote takes commits without theirs."
        raise ForgeError(what, f"Fetch it: git -C {quote(str(vault.folder))} fetch --unshallow URL", rule="W4")


def _sources(vault: Vault, commits: list[str], url: str) -> Iterator[str]:
    """The repo's upstream and its submodules'. A checkout, which may be as shallow, stands for its own upstream."""
    with suppress(ForgeError):
        if Path(url, ".git", "shallow").exists():
            url = git(Path(url), "config", "--local", "remote.origin.url")
    yield url
    for module in {each for commit in commits for each in vault.submodules(commit, url)}:
        yield from _sources(vault, [module.commit], module.url) if module.url else ()
