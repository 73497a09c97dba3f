"""Most tests fork `iforge` from a process that has imported it, so they would miss an order of imports that fails."""

import ast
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
