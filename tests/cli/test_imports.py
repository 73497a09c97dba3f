"""Most tests fork `iforge` from a process that has imported it, so they would miss an order of imports that fails."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import inferforge

PACKAGE = Path(inferforge.__file__).parent


def imported(path):
    for statement in ast.parse(path.read_bytes()).body:
        if isinstance(statement, ast.ImportFrom):
            yield from (statement.module, *(f"{statement.module}.{each.name}" for each in statement.names))
        elif isinstance(statement, ast.Import):
            yield from (each.name for each in statement.names)


def test_no_modules_import_each_other_as_they_load():
    names = {path: ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in PACKAGE.rglob("*.py")}
    needs = {name: set(imported(path)) for path, name in names.items()}
    assert "inferforge.errors" in needs["inferforge.git"]
    TopologicalSorter(needs).prepare()


def test_listing_and_showing_tasks_import_nothing_heavy(workspace):
    workspace.write("task.yaml", "{title: Why, type: research, goal: Find out.}")
    (task,) = workspace.json("task", "new", "task.yaml")
    for words in (["list"], ["show", task["id"]]):
        argv = [sys.executable, "-X", "importtime", "-m", "inferforge", "task", *words]
        loaded = subprocess.run(argv, cwd=workspace.root, capture_output=True, text=True, check=True).stderr
        assert "ops.views" in loaded
        assert not [name for name in ("ruamel", "workspace.vault", "inferforge.verify", "completion") if name in loaded]
