"""A workspace with a server, an extension that it imports, and a header that the extension nests."""

import json
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from support.upstream import EXTENSION, SERVER, new_repo

INCLUDE = sysconfig.get_path("include")
BUILD = f"echo built >> $BUILD_DIARY; cc -shared -fPIC -I{INCLUDE} csrc/fastmath.c -o {{out}}/fastmath.so"
BUILD += " -undefined dynamic_lookup" if sys.platform == "darwin" else ""


@pytest.fixture
def up(tmp_path):
    """Three upstreams: a server, an extension that it imports, and a header that the extension nests."""
    folder = tmp_path / "up"
    new_repo(folder / "server", SERVER)
    new_repo(folder / "tuning", {"tuning.h": "#define DELAY 8\n", "notes.txt": "a\nb\nc\nd\ne\nf\ng\n"})
    files = {"csrc/fastmath.c": EXTENSION, "README.md": "Fast"}
    new_repo(folder / "mathlib", files, {"third_party/tuning": "../tuning"})
    return folder


@pytest.fixture
def stack(workspace, up):
    for name in ("server", "mathlib"):
        workspace.prepare("repo", "add", name, (up / name).as_uri())

    def start(text, repos="[server, mathlib]"):
        """A new Task's id, and its folder."""
        task_id = workspace.task(text if "context:" in text else f"context: {{repos: {repos}}}\n{text}")
        return task_id, Path(workspace.json("task", "path", task_id)["path"])

    workspace.started = start
    return workspace


@pytest.fixture
def served(stack, tmp_path):
    """The stack with its recipes, and a Point that serves it."""
    if not shutil.which("cc") or not Path(INCLUDE, "Python.h").exists():
        pytest.skip("this needs a C compiler and Python's headers: apt-get install gcc python3-dev")
    recipes = {"server": {"module": "srv"}, "mathlib": {"build": BUILD, "inputs": ["csrc/**"], "module": "fastmath"}}
    stack.write("forge.yaml", json.dumps({"repos": recipes}))
    stack.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # the repo's own tests need none of ours
    stack.env["BUILD_DIARY"] = str(tmp_path / "builds")
    stack.builds = lambda: (tmp_path / "builds").read_text().count("built")
    stack.write(
        "point.yaml",
        f"""
model: {{id: mock}}
scenario: {{traffic: {{input_len: 16, output_len: 16, concurrency: 4, requests: 4}}}}
runtime: {{engine: command, python: {sys.executable}, command: "{{python}} -m srv --port {{port}}"}}
accelerator: {{model: cpu}}
""",
    )
    return stack
