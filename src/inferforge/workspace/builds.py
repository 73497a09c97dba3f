"""Builds: a recipe run on a clean checkout of a commit, and kept under a key made of all that it depends on."""

import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache as remembered
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from inferforge.errors import ForgeError
from inferforge.launch.base import Confines, Spec, wait
from inferforge.launch.local import LocalLauncher
from inferforge.progress import Labelled, Progress
from inferforge.records.blobs import fingerprint
from inferforge.records.files import locked, write_whole
from inferforge.records.notes import read_note
from inferforge.tasks.contract import Recipe
from inferforge.tasks.globs import matcher
from inferforge.workspace.checkout import check_out, remove
from inferforge.workspace.vault import GITLINK, Vault, blob_id

PATIENCE = 120
_ALWAYS_INPUTS = ("setup.py", "setup.cfg", "pyproject.toml", "**/CMakeLists.txt", "**/*.cmake", "**/Makefile")
# Whatever `inputs` says, these count, and so does each submodule's pointer: a stale header is hard to notice.
_COMPILED = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".rs", ".pyx")
_COMPILER_ENV = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CUDA_HOME", "CMAKE_ARGS")
_PROBE = """
import sys, sysconfig, importlib.metadata as m
print(sys.prefix, sysconfig.get_config_var("SOABI"), [d.version for d in m.distributions(name="torch")])
"""


class BuildFailed(ForgeError):
    pass


class Toolchain(msgspec.Struct, frozen=True):
    """What a build is for, apart from its sources."""

    python: str
    env: dict[str, str]  # the Point's
    image: str | None
    gpu: str  # the architecture
    fence: Confines | None = None

    @property
    def env_with_python(self) -> dict[str, str]:
        """The variables, with the engine's `python` and `pip` first on the PATH."""
        path = f"{Path(self.python).parent}:{self.env.get('PATH') or os.environ.get('PATH', '')}"
        return self.env | ({"PATH": path} if os.sep in self.python else {})

    def facts(self) -> dict[str, Any]:
        env = dict(os.environ) | self.env
        relevant = {
            k: v for k, v in env.items() if k in _COMPILER_ENV or k.endswith("_ARCH_LIST") or k.startswith("NVCC_")
        }
        return {
            "python": _describe(self.python),
            "env": relevant,
            "image": self.image,
            "gpu": self.gpu,
            "cpu": platform.machine(),
        }


@remembered
def _describe(python: str) -> str:
    with suppress(OSError):
        return subprocess.run([python, "-I", "-c", _PROBE], capture_output=True, text=True).stdout.strip()
    return ""


class Build(msgspec.Struct, frozen=True):
    repo: str
    key: str
    cache: Path
    in_place: bool  # its products belong among the sources
    facts: dict[str, Any]
    is_new: bool = False  # it was not found in the cache

    @property
    def folder(self) -> Path:
        return self.cache / f"{self.repo}-{self.key}"

    @property
    def out(self) -> Path:
        return self.folder / "out"

    @property
    def done(self) -> Path:
        """Written last. It lists the files that are not inputs, and yet may have shaped the products."""
        return self.folder / "done"


def is_input(recipe: Recipe) -> Callable[[str], bool]:
    named = re.findall(r"[\w/.-]+\.\w+", recipe.build or "")
    listed = matcher([*(recipe.inputs or ("**",)), *_ALWAYS_INPUTS, *named])
    return lambda path: path.endswith(_COMPILED) or listed(path)


def plan(cache: Path, repo: str, vault: Vault, commit: str, recipe: Recipe, toolchain: Toolchain) -> Build:
    """The build that this commit needs, whether it is done or not."""
    wanted, files, facts = is_input(recipe), vault.files(commit), toolchain.facts()
    inputs = {path: entry for path, entry in files.items() if wanted(path) or entry.mode == GITLINK}
    named = {name: value for name, value in toolchain.env.items() if name in str(recipe.build)}
    build = Build(repo, fingerprint([recipe.build, ascii(inputs), facts, named]), cache, recipe.builds_in_place, facts)
    while build.done.exists():
        copied = read_note(build.done, dict[str, str | None])
        ours = {path: files[path].id if path in files else None for path in copied}
        if ours == copied:
            break
        build = replace(build, key=fingerprint([build.key, ascii(ours)]))
    return build


def obtain(
    cache: Path,
    repo: str,
    vault: Vault,
    commit: str,
    recipe: Recipe,
    base: str,
    tools: Toolchain,
    held: ExitStack,
    progress: Progress,
) -> Build:
    """The finished build, safe from cleaning while `held`. `base` is the commit before any Task changed it."""
    is_new = False
    while True:
        build = plan(cache, repo, vault, commit, recipe, tools)
        held.enter_context(in_use(build.folder))
        if build.done.exists() and build == plan(cache, repo, vault, commit, recipe, tools):  # it may be just done
            return replace(build, is_new=is_new)
        with locked(build.folder.with_name(f"{build.folder.name}.lock")):
            if not build.done.exists():
                _make(build, vault, commit, base, recipe, tools, progress)
                is_new = True


@contextmanager
def in_use(folder: Path) -> Iterator[None]:
    """Keep a cache folder from being cleaned, and mark it as used now."""
    with locked(use_lock(folder), shared=True):
        os.utime(use_lock(folder))
        yield


def use_lock(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.used")


def _make(
    build: Build, vault: Vault, commit: str, base: str, recipe: Recipe, toolchain: Toolchain, progress: Progress
) -> None:
    """Run the recipe, or take up the run that a dead driver left."""
    launcher, source = LocalLauncher(build.folder, toolchain.fence), build.folder / "source"
    left = [run for run in launcher.runs(commit) if (ending := run.ending()) is None or ending.code == 0]
    if not left:
        for run in launcher.runs():
            run.stop()
        remove(build.folder)
        check_out(vault, commit, source, "build")
        build.out.mkdir()
    line = str(recipe.build).replace("{python}", shlex.quote(toolchain.python))
    line = line.replace('"{out}"', "{out}").replace("{out}", '"$IFORGE_OUT"')
    env = toolchain.env_with_python | {"IFORGE_OUT": str(build.out)}
    progress.step(f"building {build.repo} at {commit[:10]}")
    run = launcher.start(
        commit, Spec(argv=["sh", "-ec", line], cwd=str(source), env=env, patience=PATIENCE, home=build.key)
    )
    ending = wait(run, Labelled(progress, f"building {build.repo}"))
    if not ending or ending.code != 0:
        log = run.output(25)[-6000:].rstrip()
        raise BuildFailed(f"the build of {build.repo} {ending}.\nThe end of its log:\n{log}")
    _collect(build, source, vault, commit)
    wanted = is_input(recipe)
    others = {path: entry.id for path, entry in vault.files(commit).items() if not wanted(path)}
    names = {path.rpartition("/")[2] for path in others}
    products = {(p.name, blob_id(p, commit)) for p in build.out.rglob("*") if p.name in names and p.is_file()}
    copied = {path: blob for path, blob in others.items() if (path.rpartition("/")[2], blob) in products}
    # A candidate's other changes may have steered the build, so it serves only commits that have them too.
    changed = {path: new and new.id for path, (_, new) in vault.changes(base, commit).items() if not wanted(path)}
    write_whole(build.done, json.dumps(copied | changed).encode())
    remove(source)


def _collect(build: Build, source: Path, vault: Vault, commit: str) -> None:
    for path in vault.nested(commit) if build.in_place else ():
        # Through the vault, as the build may have put anything into its own .git.
        env = {"GIT_WORK_TREE": str(source / path), "GIT_INDEX_FILE": str(source / path / ".git" / "index")}
        listed = vault.git("ls-files", "-z", "--others", "--modified", env=env, cwd=source / path)
        for name in (name for name in listed.split("\0") if (source / path / name).is_file()):
            (build.out / path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source / path / name, build.out / path / name, follow_symlinks=False)
    for wheel in () if build.in_place else list(build.out.glob("*.whl")):
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                Path(archive.extract(member, build.out)).chmod(
                    member.external_attr >> 16 & 0o777 | 0o600 | 0o100 * member.is_dir()
                )
        wheel.unlink()
    if not any(build.out.iterdir()):
        raise BuildFailed(
            f"the build of {build.repo} made nothing.", "It should write into {out}, or beside its sources."
        )
