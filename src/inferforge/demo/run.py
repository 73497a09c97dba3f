"""Setting up the demo's workspace, and running its Tasks with the operations that users call."""

import json
from pathlib import Path

from inferforge.demo import install
from inferforge.errors import BadInput
from inferforge.ops import define, running, views
from inferforge.ops.caller import Caller
from inferforge.records.files import write_whole
from inferforge.tasks.state import Task
from inferforge.workspace import root

EXPECTED = ("verified", "rejected")
_KEYS = ("faster", "damaged")


def run_demo(person: Caller, folder: Path, engine: str) -> tuple[Caller, list[Task]]:
    """The person in the demo's workspace, and its Tasks."""
    tasks_file, progress = folder / "tasks" / f"{engine}.yaml", person.progress
    if folder.exists() and any(folder.iterdir()) and not (folder / "tasks" / ".demo").exists():
        raise BadInput(f"{folder} holds other files.", "Give the demo a new or empty folder.")
    places = {"$PYTHON": install.engine_python(engine, progress), "$MODEL": install.model_folder(progress)}
    sources = {
        folder / "tasks" / ".demo": None,
        folder / "points" / f"{engine}.yaml": f"{engine}-point.yaml",
        folder / "data" / "trivia.csv": "trivia.csv",
        folder / "data" / "essays.csv": "essays.csv",
        tasks_file: f"{engine}-tasks.yaml",
    }
    for path, source in sources.items():
        text = (install.FILES / source).read_text(encoding="utf-8") if source else ""
        for name, place in places.items():
            text = text.replace(name, json.dumps(str(place)))
        if not path.exists():
            write_whole(path, text.encode())
    caller = Caller(person.actor, root.create(folder).root, progress)
    keys = [f"{engine}-{key}" for key in _KEYS]
    ids = {view["key"]: view["id"] for view in views.list_tasks(caller)}
    if not set(keys) <= set(ids):
        ids |= {task.contract.key: task.id for task in define.new(caller, [tasks_file])}
    tasks = []
    for number, key in enumerate(keys, 1):
        progress.step(f"Task {number} of {len(keys)}: {views.show(caller, ids[key]).contract.title}")
        tasks.append(running.run(caller, ids[key], "sweep"))
    return caller, tasks
