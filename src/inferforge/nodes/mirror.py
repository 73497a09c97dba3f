"""A workspace's likeness on a Node: the commits (G2) and files that one piece of work needs, and nothing else."""

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from inferforge.errors import ForgeError
from inferforge.git import git
from inferforge.launch.wire import Calls
from inferforge.progress import Progress
from inferforge.records.blobs import digest
from inferforge.records.files import write_whole
from inferforge.workspace.root import Workspace
from inferforge.workspace.vault import LITTER, Vault

File = tuple[bytes, int]  # its content and mode
BASES = 8  # of the commits that a Node has, so many are sent as known


def send_files(far: Calls, root: Path, files: Mapping[str, File], progress: Progress) -> None:
    """By their paths under `root`. One that is there already is not sent again."""
    for path in far.call(_lacking, root, {path: (digest(data), mode) for path, (data, mode) in files.items()}):
        progress.status(f"sending {path}")
        far.call(_put, root / path, *files[path])


def _lacking(root: Path, files: dict[str, tuple[str, int]]) -> list[str]:
    lacking = differing(root, {path: wanted for path, (wanted, _) in files.items()})
    modes = {path: mode for path, (_, mode) in files.items() if path not in lacking}
    return lacking + [path for path, mode in modes.items() if ((root / path).stat().st_mode ^ mode) & stat.S_IXUSR]


def withdraw(root: Path, paths: list[str]) -> None:
    """On the Node: a file that is no longer sent must not be run from an earlier time."""
    for path in filter(Path.is_file, (root / path for path in paths)):
        path.unlink()


def differing(root: Path, digests: dict[str, str]) -> list[str]:
    def of(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return [path for path, wanted in digests.items() if not (root / path).is_file() or of(root / path) != wanted]


def _put(path: Path, data: bytes, mode: int) -> None:
    write_whole(path, data)
    path.chmod(mode & 0o700)


def send_commits(far: Calls, root: Path, name: str, vault: Vault, commits: Collection[str], progress: Progress) -> None:
    """With their submodules, without their history, and less the files that the Node has in other commits."""
    wanted = list(dict.fromkeys(inner for commit in commits for inner in vault.nested(commit).values()))
    has = far.call(_pinned, root, name, len(wanted[0]))
    if lacking := [commit for commit in wanted if commit not in has]:
        progress.step(f"syncing {name} at {', '.join(commit[:10] for commit in commits if commit in lacking)}")
        bases = [commit for commit in has[:BASES] if vault.has(commit)]
        trees = [*(f"{commit}^{{tree}}" for commit in lacking), *(f"^{commit}^{{tree}}" for commit in bases)]
        objects = [*lacking, *filter(None, vault.git("rev-list", "--objects", "--no-object-names", *trees).split())]
        far.call(_take, root, name, _packed(vault, objects), lacking)


def _packed(vault: Vault, lines: list[str], *options: str) -> bytes:
    with tempfile.TemporaryDirectory(dir=vault.folder) as folder:
        made = vault.git("pack-objects", "--quiet", *options, f"{folder}/pack", stdin="\n".join([*lines, ""]))
        return Path(folder, f"pack-{made}.pack").read_bytes()


def fetch_commits(far: Calls, root: Path, name: str, vault: Vault) -> set[str]:
    """Bring back what was made there, with its history, branches and stashes. Returns the Node's pinned commits."""
    refs = far.call(_tips, root, name)
    if not all(commit.isalnum() for commit in refs):
        raise ForgeError(f"what the Node lists for {name} are no commits.", rule="G3")
    ours = _kept(vault, "pins", "seen")
    if lacking := [commit for commit, is_pin in refs.items() if commit not in ours or is_pin > ours[commit]]:
        pack = far.call(_give, root, name, lacking, [commit for commit in refs if commit not in lacking])
        with vault.locked():
            vault.git("index-pack", "--stdin", "--strict", stdin=os.fsdecode(pack))
            vault.git("rev-list", "--quiet", "--objects", *(f"{each}^{{commit}}" for each in lacking), "--not", "--all")
            names = {each: f"pins/{each}" if refs[each] else f"seen/node-{each}" for each in lacking}
            vault.git("update-ref", "--stdin", stdin="".join(f"update refs/forge/{names[c]} {c}\n" for c in lacking))
    return {commit for commit, is_pin in refs.items() if is_pin}


def _kept(vault: Vault, *kinds: str) -> dict[str, bool]:
    """The commits under these kinds of ref, and whether each is pinned."""
    places = (f"refs/forge/{kind}" for kind in kinds)
    listed = vault.git("for-each-ref", "--format=%(objecttype) %(objectname) %(refname)", *places)
    rows = [line.split(" ") for line in listed.split("\n") if line.startswith("commit ")]
    return {row[1]: False for row in rows} | {row[1]: True for row in rows if row[2].startswith("refs/forge/pins/")}


def _tips(root: Path, name: str) -> dict[str, bool]:
    return _kept(Workspace(root).repos.vault(name), "pins", "work")


def _give(root: Path, name: str, commits: list[str], known: list[str]) -> bytes:
    return _packed(Workspace(root).repos.vault(name), [*commits, *(f"^{commit}" for commit in known)], "--revs")


def _pinned(root: Path, name: str, id_length: int) -> list[str]:
    """The newest first. The vault is made if it is not there."""
    if not shutil.which("git"):
        raise ForgeError("the Node has no git, which a Task with repos needs.", "Install it there, or in the image.")
    vault = Workspace(root).repos.vault(name)
    with vault.locked():
        if not (exclude := vault.folder / "info" / "exclude").exists():
            options = ["--object-format=sha256"] * (id_length > 40)
            git(vault.folder.parent, "init", "--quiet", "--bare", "--template=", *options, str(vault.folder))
            write_whole(exclude, LITTER.encode())
    return vault.git("for-each-ref", "--sort=-committerdate", "--format=%(objectname)", "refs/forge/pins").split()


def _take(root: Path, name: str, pack: bytes, commits: list[str]) -> None:
    vault = Workspace(root).repos.vault(name)
    with vault.locked():
        write_whole(path := vault.folder / "objects" / "pack" / f"pack-{digest(pack)[:40]}.pack", pack)
        vault.git("index-pack", str(path))
        shallow = vault.folder / "shallow"
        known = shallow.read_text().split() if shallow.exists() else []
        write_whole(shallow, "".join(f"{commit}\n" for commit in sorted({*known, *commits})).encode())
        vault.git("rev-list", "--quiet", "--objects", "--no-walk", *commits)  # a pin says that it is whole
        for commit in reversed(commits):
            vault.pin(commit)
