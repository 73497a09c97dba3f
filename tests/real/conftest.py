"""Real engines, installed as the demo installs them, and run where only loopback can be reached."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from inferforge.demo import install
from inferforge.progress import Progress
from inferforge.workspace.root import cache_folder

PROJECT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def model():
    return install.model_folder(Progress())


@pytest.fixture(scope="session")
def sglang_python():
    if sys.platform != "linux":
        pytest.skip("SGLang runs only on Linux")
    return install.engine_python("sglang", Progress())


@pytest.fixture(scope="session")
def loopback_only():
    """The words that put a command in a network namespace of our own; none where one cannot be made."""
    if not shutil.which("ip") or subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        yield []
        return
    argv = ["unshare", "--net", "sh", "-c", "ip link set lo up && echo up && exec cat"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"up\n"
        yield ["nsenter", f"--target={holder.pid}", "--net"]


def installed(folder, requirement):
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    pip = [folder / "env/bin/pip", "install", "--quiet", "--constraint", PROJECT / "constraints.txt"]
    subprocess.run([*pip, requirement], check=True)
    return str(folder / "env/bin/iforge")


@pytest.fixture(scope="session")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", folder, PROJECT], check=True)
    return installed(folder, next(folder.glob("*.whl")))


@pytest.fixture(scope="session")
def from_git(tmp_path_factory):
    return installed(tmp_path_factory.mktemp("git"), f"git+{PROJECT.as_uri()}")


@pytest.fixture
def real(forge, loopback_only):
    forge.env["XDG_CACHE_HOME"] = os.fspath(cache_folder().parent)
    forge.program = [*loopback_only, *forge.program]
    return forge
