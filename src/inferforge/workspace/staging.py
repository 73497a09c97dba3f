"""Code that is ready to run: clean checkouts of recorded commits, with their builds (G2)."""

import os
import re
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import msgspec
from msgspec.structs import replace

from inferforge.progress import Progress
from inferforge.records.blobs import fingerprint
from inferforge.tasks.contract import Commits, Recipe
from inferforge.workspace import builds
from inferforge.workspace.builds import Build, Toolchain
from inferforge.workspace.checkout import check_out, in_parallel, remove
from inferforge.workspace.root import Workspace
from inferforge.workspace.vault import GITLINK, Entry, Vault

# A kernel that one arm compiled at run time must not be found by the other.
JIT_CACHES = (
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "CUDA_CACHE_PATH",
    "DG_JIT_CACHE_DIR",
    "FLASHINFER_WORKSPACE_BASE",
    "TILELANG_CACHE_DIR",
    "TVM_FFI_CACHE_DIR",
    "SGLANG_CACHE_DIR",
    "SGLANG_DG_CACHE_DIR",
    "SGLANG_JIT_CACHE_DIR",
)


class Staged(msgspec.Struct, frozen=True):
    """Repos at `commits`, each in a folder of its name."""

    workspace: Workspace
    folder: Path
    commits: Commits
    recipes: dict[str, Recipe]
    builds: dict[str, Build]
    own_jit: bool = False  # what it compiles is not to be kept

    @classmethod
    def at(cls, workspace: Workspace, folder: Path, commits: Commits, recipes: dict[str, Recipe]) -> "Staged":
        return cls(workspace, folder, commits, {name: recipes.get(name, Recipe()) for name in commits}, {})

    def built(
        self, bases: Commits, tools: Toolchain, held: ExitStack, progress: Progress, cache: Path | None = None
    ) -> "Staged":
        """With its builds, made now if they are not cached, and safe from cleaning while `held`."""
        cache = cache or self.workspace.builds
        made = {job[0]: builds.obtain(cache, *job, bases[job[0]], tools, held, progress) for job in self._jobs()}
        return replace(self, builds=made)

    def as_cached(self, tools: Toolchain) -> "Staged":
        """With those of its builds that are already made."""
        plans = (builds.plan(self.workspace.builds, *job, tools) for job in self._jobs())
        return replace(self, builds={build.repo: build for build in plans if build.done.exists()})

    def _jobs(self) -> list[tuple[str, Vault, str, Recipe]]:
        vault = self.workspace.repos.vault
        return [
            (name, vault(name), self.commits[name], recipe) for name, recipe in self.recipes.items() if recipe.build
        ]

    @property
    def jit(self) -> Path:
        trees = {name: self.workspace.repos.vault(name).tree(commit) for name, commit in self.commits.items()}
        if self.own_jit:
            return self.folder / ".jit"
        return self.workspace.builds / f"jit-{fingerprint([trees, [build.key for build in self.builds.values()]])}"

    def check_out(self, held: ExitStack) -> None:
        """The folder lasts while `held`. One that a dead driver left is kept, as its servers may be running."""
        held.enter_context(builds.in_use(self.jit))
        stamp, content = self.folder / ".staged", fingerprint([self.commits, [b.key for b in self.builds.values()]])
        held.callback(remove, self.folder)
        if stamp.exists() and stamp.read_text() == content:
            return
        remove(self.folder)
        vault = self.workspace.repos.vault
        in_parallel(lambda name: check_out(vault(name), self.commits[name], self.folder / name, "staged"), self.commits)
        for name, build in self.builds.items():
            if build.in_place:
                shutil.copytree(build.out, self.folder / name, symlinks=True, dirs_exist_ok=True)
        stamp.write_text(content)

    def restore(self, name: str, entries: dict[str, Entry | None]) -> None:
        """Make these paths of one repo what `entries` says; None is no file."""
        vault, top = self.workspace.repos.vault(name), self.folder / name
        (self.folder / ".staged").unlink()
        for path, entry in entries.items():
            for parent in (top / parent for parent in reversed(Path(path).parents[:-1])):
                if parent.is_symlink() or parent.is_file():
                    remove(parent)
            if not entry or entry.mode != GITLINK:
                remove(top / path)
        wanted = "".join(f"{e.mode} {e.id}\t{path}\0" for path, e in entries.items() if e and e.mode != GITLINK)
        env = {"GIT_WORK_TREE": str(top), "GIT_INDEX_FILE": str(self.folder / f".{name}.index")}
        vault.git("update-index", "--add", "-z", "--index-info", env=env, stdin=wanted, cwd=top)
        vault.git("checkout-index", "--all", "--force", env=env, cwd=top)

    def roots(self, name: str) -> list[Path]:
        """Where a repo's own files are."""
        return [self.folder / name, *([self.builds[name].out] if name in self.builds else [])]

    def environment(self, own: dict[str, str]) -> dict[str, str]:
        """`own` variables, with this code in front of anything installed."""
        outs = [build.out for build in self.builds.values() if not build.in_place]
        sources = [self.folder / name / path for name, recipe in self.recipes.items() for path in recipe.import_paths]
        first = {
            "PYTHONPATH": [*sources, *outs],
            "PATH": [out / "bin" for out in outs if (out / "bin").is_dir()],
            "LD_LIBRARY_PATH": [out / "lib" for out in outs if (out / "lib").is_dir()],
        }
        env, jit = {name: self.redirect(value) for name, value in own.items()}, self.jit
        for name, paths in first.items():
            if paths:
                env[name] = ":".join(filter(None, [*map(str, paths), env.get(name, os.environ.get(name))]))
        return (
            env
            | {name: str(jit / name.lower()) for name in JIT_CACHES}
            | {"IFORGE_CODE": str(self.folder), "IFORGE_JIT": str(jit)}
        )

    def redirect(self, text: str) -> str:
        """Make each path into the workspace's own checkout of a repo, such as stack/sglang/x.py, lead here."""
        root, known = self.workspace.root, self.workspace.repos.all()
        for name in self.commits.keys() & known.keys():
            start = rf"(?:(?<![\w./-])(?:\./)?|(?<={re.escape(str(root))}/))"
            text = re.sub(rf"{start}{re.escape(known[name].path)}(?![\w.-])(/[\w.-]+)?", self._mover(name), text)
        return text

    def _mover(self, name: str) -> Callable[[re.Match[str]], str]:
        def move(found: re.Match[str]) -> str:
            here = Path(f"{self.folder / name}{found[1] or ''}")
            is_local = not here.exists() and (self.workspace.root / found[0]).exists()  # such as its .venv
            return found[0] if is_local else str(here.relative_to(self.workspace.root))

        return move
