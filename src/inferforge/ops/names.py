"""The names that a person may be typing. This only reads what is at hand: it never syncs, indexes or waits."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from inferforge import plugins
from inferforge.errors import ForgeError
from inferforge.store.index import Index
from inferforge.workspace.root import Workspace, locate

MOST = 100  # Tasks


def names(cwd: Path, kind: str, start: str) -> dict[str, str]:
    """Each with what it is. Some may not begin with `start`."""
    match kind, locate(cwd):
        case "task", Workspace() as workspace:
            return _tasks(workspace, start)
        case "node", Workspace() as workspace:
            from inferforge.nodes.registry import Registry

            return {name: entry.node.model for name, entry in Registry(workspace).read().entries.items()}
        case "repo", Workspace() as workspace:
            return {name: repo.role for name, repo in workspace.repos.all().items()}
        case "service", Workspace() as workspace:
            return dict.fromkeys(workspace.settings().services, "")
        case "agent", Workspace() as workspace:
            return dict.fromkeys((*workspace.settings().agents, "claude", "codex"), "")
        case "launcher", _:
            from inferforge.launch.node import LAUNCHERS

            return dict.fromkeys((*LAUNCHERS, *(each.name for each in plugins.added("launch"))), "")
    return {}


def _tasks(workspace: Workspace, start: str) -> dict[str, str]:
    """Of too many, the latest. The first would share more letters than were typed, and a shell would add those."""
    if start and not start.isalnum():
        return {}
    titles: dict[str, str] = {}
    ids = workspace.store.journal.ids(start) if start else None
    address = f"{(workspace.scratch / 'index.sqlite').as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, timeout=0.2, uri=True)) as db:
        titles = {row.id: row.title for row in Index(db).rows_of(ids, None, MOST)}
    if len(titles) == MOST:
        return titles
    ids = workspace.store.journal.ids() if ids is None else ids  # the index may be behind them, or gone
    return titles | {each: _title(workspace, each) for each in ids[:: len(ids) // MOST + 1] if each not in titles}


def _title(workspace: Workspace, task_id: str) -> str:
    with suppress(ForgeError):
        return workspace.store.load(task_id).contract.title
    return ""
