"""Combining commits of one repo, nested submodules included. It moves no branch, so a failure changes nothing."""

import tempfile
from contextlib import suppress
from pathlib import Path

from inferforge.git import GitError, git
from inferforge.workspace.checkout import check_out_one
from inferforge.workspace.vault import GITLINK, PLAIN_GIT, Vault


def merge(vault: Vault, ours: str, theirs: str, message: str) -> tuple[str, list[str]]:
    """The merged commit and no conflicts; or `ours`, and each path that conflicts."""
    if vault.is_ancestor(theirs, ours):
        return ours, []
    if vault.is_ancestor(ours, theirs):
        return theirs, []
    with tempfile.TemporaryDirectory(dir=vault.folder.parent) as place:
        folder = Path(place)
        check_out_one(vault, ours, folder, "merge")

        def run(*args: str) -> str:
            return git(folder, *args, env=PLAIN_GIT | {"GIT_OBJECT_DIRECTORY": str(vault.folder / "objects")})

        with suppress(GitError):  # a conflict shows in the index
            run("merge", "--no-commit", "--no-ff", theirs)
        if not (folder / ".git" / "MERGE_HEAD").exists():
            return ours, ["(the two have no history in common)"]
        stages: dict[str, dict[str, list[str]]] = {}
        for line in filter(None, run("ls-files", "-z", "--unmerged").split("\0")):
            about, _, path = line.partition("\t")
            *entry, stage = about.split()
            stages.setdefault(path, {})[stage] = entry
        conflicts = []
        for path, entries in stages.items():
            sides = [entries.get(stage, ["", ""]) for stage in "23"]
            if all(mode == GITLINK and vault.has(commit) for mode, commit in sides):
                inner, found = merge(vault, sides[0][1], sides[1][1], message)
                run("update-index", "--cacheinfo", GITLINK, inner, path)
                conflicts += [f"{path}/{name}" for name in found]
            else:
                conflicts.append(path)
        return (ours, conflicts) if conflicts else (vault.commit(run("write-tree"), [ours, theirs], message), [])
