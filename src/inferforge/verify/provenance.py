"""Which files an arm really loaded. Without this, an A/B can silently be an A/A."""

import os
from collections.abc import Iterable
from pathlib import Path

from inferforge.config.text import MEGABYTE, read_bytes
from inferforge.tasks.verdict import Ran
from inferforge.workspace.builds import is_input
from inferforge.workspace.staging import Staged
from inferforge.workspace.vault import Change, blob_id

Loaded = dict[Path, str]  # each file, and the Python module that it was loaded as, if any
_HIDES = "!"  # in front of a module that hides one of the same name, further down the path
_PROSE = (".md", ".rst", ".txt")


def watching(staged: Staged, env: dict[str, str], log: Path) -> dict[str, str]:
    """`env`, with this code first, and with every Python process noting in `log` what it loads."""
    env = staged.environment(env)
    paths = (str(Path(__file__).with_name("watch")), env.get("PYTHONPATH", os.environ.get("PYTHONPATH")))
    return env | {
        "PYTHONPATH": ":".join(filter(None, paths)),
        "IFORGE_LOADED": str(log),
        "IFORGE_ROOT": f"{staged.workspace.root}/",
        "IFORGE_MODULES": " ".join(module for recipe in staged.recipes.values() for module in recipe.module),
    }


def read(log: Path, others: Iterable[Path] = ()) -> Loaded:
    entries = os.fsdecode(read_bytes(log, 128 * MEGABYTE)).split("\0")[:-1] if log.exists() else []
    return dict.fromkeys(others, "") | {Path(path): module for module, _, path in (e.partition(" ") for e in entries)}


def foreign(staged: Staged, loaded: Loaded) -> str | None:
    """Why the process was not running this code, if it loaded another copy of one of its repos."""
    workspace = staged.workspace
    known = workspace.repos.all()
    for name, recipe in staged.recipes.items():
        own = tuple(f"{root}/" for root in staged.roots(name))
        strays = {path: module for path, module in loaded.items() if not str(path).startswith(own)}
        copies = [workspace.root / known[name].path] if name in known else []
        copies += workspace.scratch.glob(f"work/*/{name}")
        prefixes = tuple(f"{copy}/" for copy in copies)
        for path, module in strays.items():
            # A file that only the other copy has, such as one in its .venv, is not this repo's code.
            twins = (staged.folder / name / path.relative_to(copy) for copy in copies if path.is_relative_to(copy))
            if module.lstrip(_HIDES).partition(".")[0] in recipe.module or (
                str(path).startswith(prefixes) and any(map(Path.exists, twins))
            ):
                hint = f"Check pythonpath, build and module under repos.{name} in forge.yaml"
                return f"loaded {path}, which is not its own checkout or build of {name}. {hint}."
    return None


def stand_ins(staged: Staged, name: str, changes: dict[str, Change], loaded: Loaded) -> list[str]:
    """The new files that were loaded in place of an installed module, such as one that the test runner needs."""
    hiding = {path for path, module in loaded.items() if module.startswith(_HIDES)}
    return [f"{name}/{path}" for path, (old, _) in changes.items() if not old and staged.folder / name / path in hiding]


def account(staged: Staged, name: str, changes: dict[str, Change], loaded: Loaded) -> Ran:
    """What of one repo was loaded. `changes` are the paths in which the arms differ."""
    checkout, *outs = staged.roots(name)
    from_checkout = {str(path.relative_to(checkout)) for path in loaded if path.is_relative_to(checkout)}
    from_build = [path for path in loaded if any(map(path.is_relative_to, outs))]
    seen = {path: blob_id(checkout / path, staged.commits[name]) for path in from_checkout & changes.keys()}
    for path, change in changes.items():  # a wheel holds copies, under other paths
        for copy in (copy for copy in from_build if copy.name == Path(path).name):
            if (blob := blob_id(copy, staged.commits[name])) in [entry.id for entry in change if entry]:
                seen[path] = blob
    build = staged.builds.get(name)
    products = [path for path in from_checkout if build and build.in_place and (build.out / path).exists()]
    binaries = {path.name: path for path in (*from_build, *(checkout / p for p in products)) if path.suffix != ".py"}
    return Ran(
        commit=staged.commits[name],
        build=build.key if build else None,
        from_checkout=len(from_checkout) - len(products),
        from_build=len(from_build) + len(products),
        changed=seen,
        binaries={label: blob_id(path, staged.commits[name]) for label, path in binaries.items()},
    )


def took_effect(staged: Staged, name: str, ran: Ran, changes: dict[str, Change]) -> bool:
    """Whether the change to a repo can have reached the process."""
    rebuilt = name in staged.builds and any(map(is_input(staged.recipes[name]), changes))
    # No import shows the reading of a kernel's source or a table, or the absence of a file.
    unseen = any(not path.endswith((".py", *_PROSE)) or not new for path, (_, new) in changes.items())
    return bool(ran.changed or (rebuilt and ran.from_build) or (unseen and ran.from_checkout))
