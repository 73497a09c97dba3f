"""A Capability Task's copy of the baseline is a repo of its own, so snapshots, diffs and Handoffs work as for code."""

from pathlib import Path
from tempfile import TemporaryDirectory

from inferforge.errors import BadInput
from inferforge.records.files import locked
from inferforge.skills.read import REPOS, Items, read_folder, write_folder
from inferforge.tasks.contract import SKILLS
from inferforge.tasks.state import ENDINGS, UNFINISHED
from inferforge.workspace.root import Workspace

_LAST = "refs/forge/baseline"


def path_of(key: str) -> str:
    """Of a Skill or Tool, within the copy."""
    return f"{REPOS}/{key}" if "/" in key else key


def _place(spare: str) -> tuple[Path, dict[str, str]]:
    (folder := Path(spare, SKILLS)).mkdir()
    return folder, {"GIT_WORK_TREE": str(folder), "GIT_INDEX_FILE": f"{spare}/index"}


def _in_use(workspace: Workspace) -> list[str]:
    """The bases of a team's Capability Tasks whose work may yet be taken up. Each clone makes commits of its own."""
    store, states = workspace.store, (*UNFINISHED, "verified", *ENDINGS)
    rows = store.query(lambda index: index.of_type("capability")) if store.sharing.team else ()
    bases = (store.load(row.id).contract.context.base for row in rows if row.state in states)
    return sorted({base[SKILLS] for base in bases if SKILLS in base})


def commit_of(workspace: Workspace, items: Items, version: str) -> str:
    """It follows that of the baseline before, so a successor's work is merged onto a newer one."""
    vault = workspace.repos.vault(SKILLS)
    with locked(workspace.store.lock("skills-copy")), TemporaryDirectory() as spare:
        vault.create_empty()
        folder, env = _place(spare)
        write_folder(items, folder)
        vault.git("add", "--all", "--force", env=env, cwd=folder)
        tree = vault.git("write-tree", env=env)
        last = vault.ref(_LAST)
        others = [
            each for each in _in_use(workspace) if vault.has(each) and not (last and vault.is_ancestor(each, last))
        ]
        if others or not last or vault.tree(last) != tree:
            parents = (word for each in (last, *others) if each for word in ("-p", each))
            last = vault.git("commit-tree", *parents, "-m", f"The baseline {version[:12]}", tree)
            vault.pin(last)
            vault.set_ref(_LAST, last)
        return last


def items_at(workspace: Workspace, commit: str) -> Items:
    """Raises BadInput, with file and line, at the first that is not well formed."""
    with TemporaryDirectory() as spare:
        folder, env = _place(spare)
        workspace.repos.vault(SKILLS).git("read-tree", "--reset", "-u", commit, env=env, cwd=folder)
        try:
            return read_folder(folder)
        except BadInput as error:
            raise BadInput(error.message.replace(f"{spare}/", ""), error.hint, rule=error.rule) from None
