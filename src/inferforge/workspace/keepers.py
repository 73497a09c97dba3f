"""A vault's commits on the team's remote (W4).

Each clone has one ref there for each repo. It names a keeper: an empty commit whose parents are the clone's last keeper
and every commit that was pinned since. So refs do not multiply with Tasks, and no push is ever forced. Nor does a
colleague's commit get a ref here, as git would read them all at each fetch: it is noted in `Vault.shared`.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from shlex import quote

from inferforge.errors import ForgeError, Offline
from inferforge.git import GitError, git
from inferforge.records.files import write_whole
from inferforge.store.repository import Repository
from inferforge.workspace.vault import Vault

_HERE = "refs/forge/team"
PARENTS = 500  # of one keeper
PATIENCE = 3600  # seconds: the first push or fetch has a repo's whole history


def _talk(vault: Vault, verb: str, url: str, *args: str) -> None:
    (remote := Repository(vault.folder, ".", of="the Task branches")).patience = PATIENCE
    remote.talk(verb, url, *args)


def _held(vault: Vault, *keepers: str) -> set[str]:
    """The commits that these keepers, and those before them, hold."""
    listed = vault.git("rev-list", "--first-parent", "--parents", "--stdin", stdin="".join(f"{e}\n" for e in keepers))
    return {commit for line in listed.split("\n") for commit in line.split()[2:]}


def _note(vault: Vault) -> None:
    """Bring `vault.shared` up to the keepers. Its cost is that of what is new, unless the remote has lost some."""
    note, now = vault.shared / "keepers", vault.git("for-each-ref", "--format=%(objectname)", _HERE).split()
    before = note.read_text().split() if note.exists() else []
    gone, new = [each for each in before if each not in now], [each for each in now if each not in before]
    vault.shared.mkdir(exist_ok=True)
    if gone and _held(vault, *gone, *(f"^{each}" for each in now)):
        lost, new, before = _held(vault, *gone) - _held(vault, *now), now, []
        vault.git("update-ref", "--stdin", stdin="".join(f"update refs/forge/pins/{each} {each}\n" for each in lost))
        for commit in lost:  # they are now ours to send
            (vault.shared / commit).unlink(missing_ok=True)
    for commit in _held(vault, *new, *(f"^{each}" for each in before)) if new else ():
        (vault.shared / commit).touch()
    if gone or new:
        write_whole(note, " ".join(now).encode())


def _unsent(vault: Vault) -> list[str]:
    pins = vault.git("for-each-ref", "--format=%(refname:lstrip=3)", "refs/forge/pins").split()
    return [commit for commit in pins if not os.path.exists(f"{vault.shared}/{commit}")]  # noqa: PTH110


def fetch(vault: Vault, name: str, url: str) -> None:
    """Have all that the team has pinned. The vault is made if it is not there."""
    vault.create_empty()
    with vault.locked():
        _talk(vault, "fetch", url, f"+refs/forge/code/{name}/*:{_HERE}/*")
        _note(vault)


def _keep(vault: Vault, keeper: str, commits: list[str], clone: str) -> str:
    """Each is dated as its latest commit, since git walks every keeper that is younger than what it is to send."""
    empty, listed = vault.git("mktree"), "".join(f"{each}\n" for each in commits)
    dated = vault.git("rev-list", "--no-walk", "--reverse", "--timestamp", "--stdin", stdin=listed).split("\n")
    keeper = keeper or vault.git("commit-tree", "-m", f"The commits of clone {clone}", empty, env=_at("0"))
    for start in range(0, len(dated), PARENTS):
        times, held = zip(*(line.split() for line in dated[start : start + PARENTS]), strict=True)
        parents = (word for each in (keeper, *held) for word in ("-p", each))
        keeper = vault.git("commit-tree", *parents, "-m", "Keep Tasks' commits", empty, env=_at(times[-1]))
    return keeper


def _at(seconds: str) -> dict[str, str]:
    return {"GIT_COMMITTER_DATE": f"@{seconds} +0000"}


def send(vault: Vault, name: str, url: str, clone: str, upstream: Callable[[], str]) -> str:
    """Push what was pinned here. Returns this clone's keeper, if it has one."""
    for is_last in (False, True):
        keeper = vault.ref(ref := f"{_HERE}/{clone}")
        if not (new := _unsent(vault)):
            break
        _deepen(vault, name, new, upstream)
        keeper = _keep(vault, keeper, new, clone)
        try:
            _talk(vault, "push", url, f"{keeper}:refs/forge/code/{name}/{clone}")
        except Offline:
            if is_last:
                raise
            fetch(vault, name, url)  # an earlier push may have landed, with only its answer lost
        else:
            with vault.locked():
                vault.set_ref(ref, keeper)
                _note(vault)
                with suppress(GitError):  # git reads every ref for a push, and a loose one slowly
                    vault.git("pack-refs", "--all")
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
            with suppress(ForgeError), vault.locked():
                if cut():
                    vault.remote_git("fetch", "--quiet", "--no-tags", "--unshallow", "--", url, "HEAD")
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
