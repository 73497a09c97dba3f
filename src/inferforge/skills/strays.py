"""Copies of Skills outside the baseline's sources: in Tasks' folders, and in the person's home. No agent gets them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from inferforge.errors import ForgeError
from inferforge.skills import versions
from inferforge.skills.baseline import Drift
from inferforge.skills.read import Items, scan
from inferforge.skills.sources import on_disk, shelves
from inferforge.tasks.state import UNFINISHED
from inferforge.workspace.root import Workspace

_LOOKED_IN = (".claude", ".agents", ".codex")


def strays(workspace: Workspace, baseline: Items) -> Iterator[Drift]:
    """All that differs in an unfinished Task's folder; and elsewhere, what has the name of one in the baseline."""
    disk, by_name = on_disk(workspace).items, {item.name: item for item in baseline.values()}
    homes = [Path(os.environ[name]) for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME") if os.environ.get(name)]
    for top in dict.fromkeys([*homes, *(top / name for top in (Path.home(), workspace.root) for name in _LOOKED_IN)]):
        found = scan([(top / "skills", "", Path("/"))])
        for name in sorted(found.places.keys() & by_name.keys()):
            if name not in found.items or found.items[name].files != by_name[name].files:
                yield Drift(by_name[name].key, "edited", found.places[name], found.items.get(name))
    for task_id in sorted(row.id for row in workspace.store.query(lambda index: index.rows(UNFINISHED))):
        with suppress(ForgeError):  # its records or its Skills are damaged
            if (folder := workspace.task_folder(task_id)).is_dir():
                task = workspace.store.load(task_id)
                own = [
                    (folder / name / "skills", "", folder) for name in _LOOKED_IN if not (folder / name).is_symlink()
                ]
                found = scan([*own, *(shelf for repo in task.commits for shelf in shelves(folder / repo, repo))])
                known = baseline, disk, versions.load(workspace, task.skills)
                for key, item in found.items.items():
                    if all(each.get(key) != item for each in known):
                        yield Drift(key, "edited" if key in baseline else "added", found.places[key], item)
