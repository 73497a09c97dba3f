"""The demo, from a wheel and from a git URL."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.forge import until

from inferforge.demo import install
from inferforge.progress import Progress
from inferforge.records.files import cache_folder

pytestmark = [pytest.mark.real, pytest.mark.timeout(1500)]

PROJECT = Path(__file__).parents[2]


@pytest.fixture
def real(real):
    """The demo's engine and model are in the user's own cache."""
    real.env["XDG_CACHE_HOME"] = os.fspath(cache_folder().parent)
    return real


def installed(folder, requirement):
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    pip = [folder / "env/bin/pip", "install", "--quiet", "--no-compile", "--constraint", PROJECT / "constraints.txt"]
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


def test_the_demo_survives_ctrl_c_and_ends_with_one_verified_and_one_rejected_task(
    real, loopback_only, sglang_python, model, from_wheel, from_git
):
    real.program = [*loopback_only, from_wheel]
    demo = real.start("demo")
    until(lambda: demo.poll() is not None or real.processes("sglang::sched"), 300)
    demo.send_signal(signal.SIGINT)
    demo.communicate()
    assert (demo.returncode, real.processes()) == (130, [])

    faster, damaged = real.json("demo")
    assert (faster["state"], len(faster["blocks"])) == ("verified", 1)
    assert faster["verdict"]["gates"][0]["low"] > 20
    assert damaged["state"] == "rejected"
    (accuracy,) = [gate for gate in damaged["verdict"]["gates"] if gate["verdict"] == "fail"]
    assert accuracy["baseline"] > 0.6 and accuracy["candidate"] < 0.3

    real.program = [*loopback_only, from_git]
    said = real("demo")
    assert faster["id"] in said and damaged["id"] in said and said.count("Report on") == 2 and "iforge ui" in said
    report = Path(faster["report"]).read_text()
    assert "Every gate holds" in report and "Latency distributions" in report


def test_ab_runs_when_installed_outside_the_checkout(forge, from_wheel, from_git):
    for program in (from_wheel, from_git):
        forge.program = [program]
        assert forge.json("ab", forge.point(), "--set", "runtime.args.token-ms=2")["verdict"] == "pass"


@pytest.mark.fallback
def test_the_demo_for_machines_without_sglang(real, model):
    install.engine_python("transformers", Progress())
    assert [task["state"] for task in real.json("demo", "--engine", "transformers")] == ["verified", "rejected"]
