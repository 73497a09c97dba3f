"""Freezing the code side of a Contract: each repo's base commit and recipe (W4)."""

import re

from msgspec.structs import replace

from inferforge.errors import BadInput, placed, suggest
from inferforge.guard.secrets import refuse_secrets
from inferforge.points.dimensions import plain
from inferforge.progress import Progress
from inferforge.tasks.contract import SKILLS, Command, Commits, Contract, Kernel
from inferforge.tasks.globs import matcher
from inferforge.workspace.checkout import in_parallel
from inferforge.workspace.root import Workspace


def pin_repos(contract: Contract, known: Commits, workspace: Workspace, progress: Progress) -> Contract:
    """`known` holds the bases that it takes over from other Tasks, where it names none itself."""
    names, repos = contract.context.repos, workspace.repos
    if not names:
        return contract
    own = {SKILLS: contract.context.base[SKILLS]} if contract.decides else {}  # its copy of the baseline
    names = tuple(name for name in names if name not in own)
    for number, name in enumerate(names):
        with placed("context", "repos", number):
            repos.get(name)
    settings = workspace.settings()
    recipes = {name: settings.repos[name] for name in names if name in settings.repos}
    with placed("context", "repos"):
        refuse_secrets(plain(recipes))

    def pin(name: str) -> str:
        with placed("context", "base", name):
            return repos.pin_base(repos.fetched(name, progress), (known | contract.context.base).get(name))

    base = dict(zip(names, in_parallel(pin, names), strict=True)) | own
    pinned = replace(contract, context=replace(contract.context, base=base), recipes=recipes)
    if not contract.context.imports:  # an import may bring files that the base lacks
        _check_paths(pinned, workspace)
        _warn_of_typos(pinned, workspace, progress)
    return pinned


def _check_paths(contract: Contract, workspace: Workspace) -> None:
    """A misspelt pattern in `files` would leave the tests to the candidate."""
    for name, check in contract.verification.items():
        is_frozen = isinstance(check, Kernel) and check.inputs in contract.files
        if isinstance(check, Command | Kernel) and check.repo and check.files and not is_frozen:
            paths = workspace.repos.vault(check.repo).files(contract.context.base[check.repo])
            for number, glob in enumerate(check.files):
                if not any(map(matcher([glob]), paths)):
                    tops = {f"{path.partition('/')[0]}/**" if "/" in path else path for path in paths}
                    nor = ", nor in the workspace" * isinstance(check, Kernel)
                    message = f'"{glob}" matches no file in {check.repo}{nor}.'
                    at = ("inputs",) if isinstance(check, Kernel) else ("files", number)
                    raise BadInput(message, suggest(glob, sorted(tops)), at=("verification", name, *at))


def _warn_of_typos(contract: Contract, workspace: Workspace, progress: Progress) -> None:
    """A Scope may name a folder that is yet to be made, so this is no error."""
    for glob in contract.scope.paths:
        name, _, inner = glob.partition("/")
        folder = re.sub(r"[^/]*([*?].*)?$", "", inner, count=1).rstrip("/")
        if folder and name in contract.context.base:
            folders = workspace.repos.vault(name).folders(contract.context.base[name])
            if folder not in folders:
                close = suggest(folder, folders)
                progress.step(f"warning: {name} has no folder {folder} yet. {close * close.startswith('Did')}")
