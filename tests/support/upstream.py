"""Small upstream repos, and git as a person uses it."""

import os
import subprocess
import sys
from pathlib import Path

from support.forge import MOCK

PERSON = {f"GIT_{who}_{what}": "tester" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
SERVER = {
    "srv/__init__.py": "",
    "srv/config.py": "FACTOR = 2\nANSWER = 42\n",
    "srv/unused.py": "",
    "srv/__main__.py": f"""\
import runpy, sys
import fastmath
from srv import config
sys.argv += ["--token-ms", str(fastmath.delay() * config.FACTOR)]
runpy.run_path({MOCK.split()[1]!r})
""",
    "checks/test_answer.py": "from srv import config\ndef test_it():\n    assert config.ANSWER == 42\n",
    "pytest.ini": "[pytest]\n",
    "run.sh": f"{sys.executable} -m pytest -q checks\n",
    ".gitignore": "build/\n*.local\n",
}
EXTENSION = """\
#include <Python.h>
#include "../third_party/tuning/tuning.h"
static PyObject *delay(PyObject *self, PyObject *none) { return PyLong_FromLong(2 * DELAY); }
static PyMethodDef methods[] = {{"delay", delay, METH_NOARGS, 0}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fastmath", 0, -1, methods};
PyMODINIT_FUNC PyInit_fastmath(void) { return PyModule_Create(&module); }
"""


def git(folder, *args, check=True):
    env = os.environ | PERSON | {"GIT_CONFIG_GLOBAL": os.devnull}
    argv = ["git", "-c", "protocol.file.allow=always", "-C", folder, *args]
    done = subprocess.run(list(map(str, argv)), env=env, capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done.stdout.strip()


def write(folder, files):
    """None deletes a file."""
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if text is None else path.write_text(text)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def commit(folder, files=None):
    write(folder, files or {})
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "-m", "A change")
    return git(folder, "rev-parse", "HEAD")


def new_repo(folder, files, submodules=None):
    folder.mkdir(parents=True)
    git(folder, "init", "--initial-branch=main")
    for path, url in (submodules or {}).items():
        git(folder, "submodule", "add", url, path)
    commit(folder, files)
    return folder


def rewrite_history(folder):
    """Replace the branch with an unrelated commit, and destroy the old ones."""
    git(folder, "checkout", "--orphan", "rewritten")
    git(folder, "rm", "-rf", ".")
    commit(folder, {"README": "All new"})
    git(folder, "branch", "-M", "main")
    collect_garbage(folder)


def collect_garbage(folder):
    for ref in git(folder, "for-each-ref", "--format=%(refname)", "refs/heads/forge").split():
        git(folder, "update-ref", "-d", ref)
    git(folder, "reflog", "expire", "--expire=now", "--all")
    git(folder, "gc", "--prune=now")
