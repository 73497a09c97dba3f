"""A vault's commits on the team's remote (W4).

Each clone has one ref there for each repo. It names a keeper: an empty commit whose parents are the clone's last keeper
and every commit that was pinned since. So refs do not multiply with Tasks, and no push is ever forced.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from inferforge.errors import ForgeError, Offline
from inferforge.git import git
from inferforge.records.files import locked, write_whole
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


def fetch(vault: Vault, name: str, url: str, scratch: Path) -> None:
    """Pin all that the team has pinned. The vault is made if it is not there."""
    if not vault.folder.exists():
        write_whole(scratch / "empty" / ".keep", b"")
        git(scratch / "empty", "init", "--quiet", "--template=", env=PLAIN_GIT)
        vault.create(scratch / "empty")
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
        _deepen(vault, name, upstream)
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
            fetch(vault, name, url, Path())  # an earlier push may have landed, with only its answer lost
        else:
            vault.set_ref(ref, keeper)
            break
    return keeper


def _deepen(vault: Vault, name: str, upstream: Callable[[], str]) -> None:
    """No remote takes a commit without its history."""
    if (shallow := vault.folder / "shallow").exists():
        with suppress(ForgeError), locked(vault.folder.with_suffix(".lock")):
            vault.remote_git("fetch", "--quiet", "--no-tags", "--unshallow", "--", upstream(), "HEAD")
    if shallow.exists():
        hint = f"Fetch it: git -C {vault.folder} fetch --unshallow URL"
        raise ForgeError(f"the repo {name} lacks its history, so its Tasks' commits cannot be shared.", hint, rule="W4")


def forget(vault: Vault) -> None:
    """The team has another remote now, which has nothing yet."""
    if deleting := vault.git("for-each-ref", "--format=delete %(refname)", _HERE):
        vault.git("update-ref", "--stdin", stdin=f"{deleting}\n")
