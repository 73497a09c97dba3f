"""A workspace that starts to share its records, and colleagues who clone it as docs/teams.md says."""

import json

from support.forge import Forge
from support.upstream import git

from inferforge.records.blobs import digest


def settle(forge, team, **changes):
    """Write `team` into forge.yaml, which keeps what else it has."""
    text = (forge.root / "forge.yaml").read_text()
    settings = json.loads(text) if text.startswith("{") else {}
    team.settings |= {key: str(value) for key, value in changes.items()}
    forge.write("forge.yaml", json.dumps(settings | {"team": team.settings}, indent=1))


def share(forge, team, **changes):
    settle(forge, team, **changes)
    git(forge.root, "add", "--all")
    git(forge.root, "commit", "-m", "Share our records")
    return forge("sync")


def colleague(forge, team, name="bob", *, sync=True):
    (team.folder / name).mkdir()
    team.clones.append(made := Forge(team.folder / name))
    git(team.folder, "clone", forge.root, made.root)
    made.env = forge.env | {"USER": name, "LOGNAME": name}
    made("sync") if sync else None
    return made


def folder_of(forge, task_id):
    return forge.root / forge.json("task", "path", task_id)["path"]


def recorded(forge, word):
    """A new Task that has recorded the word, and where that blob lies among others."""
    forge.write("task.yaml", "{title: T, type: custom, goal: G, verification: {a: {kind: command, run: 'true'}}}")
    forge("exec", task_id := forge.json("task", "new", "task.yaml")[0]["id"], "printf", word)
    name = digest(word.encode())
    return task_id, f"{name[:2]}/{name}.gz"


def empty_remote(folder):
    git(folder.parent, "init", "--bare", folder.name)
    return folder
