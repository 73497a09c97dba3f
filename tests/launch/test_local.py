import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support.forge import is_alive, until

from inferforge.launch.base import Spec
from inferforge.launch.local import LocalLauncher


@pytest.fixture
def launcher(tmp_path):
    made = LocalLauncher(tmp_path / "runs")
    yield made
    for run in made.runs():
        run.stop()


def shell(line, tmp_path, **more):
    return Spec(argv=["sh", "-c", line], cwd=str(tmp_path), **more)


def printed_pids(run, count):
    until(lambda: len(run.output(9).split()) == count)
    return [int(pid) for pid in run.output(9).split()]


def test_a_run_keeps_its_output_and_exit_code(launcher, tmp_path):
    run = launcher.start("a", shell("echo $GREETING; echo late >&2; exit 3", tmp_path, env={"GREETING": "héllo"}))
    ending = until(run.ending)
    assert (ending.code, ending.last_line, sorted(run.output(9).split())) == (3, "héllo", ["héllo", "late"])


def test_a_missing_program_is_an_ending_and_not_an_error(launcher, tmp_path):
    run = launcher.start("a", Spec(argv=["no-such-program"], cwd=str(tmp_path)))
    assert until(run.ending).code == 127
    assert "no-such-program" in run.output(1)


def test_one_id_launches_once_however_many_start_it(launcher, tmp_path):
    spec = shell("echo launched >> count", tmp_path)
    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(lambda _: launcher.start("a", spec), range(8)))
    until(runs[0].ending)
    assert launcher.start("a", spec).ending().code == 0
    assert (tmp_path / "count").read_text() == "launched\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps daemons in the family")
def test_stop_ends_children_daemons_and_paused_processes(launcher, tmp_path):
    run = launcher.start("a", shell("sleep 300 & echo $!; (setsid sleep 300 & echo $!); echo $$; wait", tmp_path))
    pids = printed_pids(run, 3)
    run.pause()
    until(lambda: all(psutil.Process(pid).status() == psutil.STATUS_STOPPED for pid in pids))
    run.stop()
    assert not any(map(is_alive, pids))


def test_stop_kills_what_ignores_it(launcher, tmp_path):
    run = launcher.start("a", shell("trap '' TERM; echo $$; exec sleep 300", tmp_path))
    (pid,) = printed_pids(run, 1)
    run.stop()
    assert (is_alive(pid), run.ending().code) == (False, -signal.SIGKILL)


def test_workers_do_not_outlive_their_server(launcher, tmp_path):
    run = launcher.start("a", shell("sleep 300 & echo $!", tmp_path))
    until(run.ending)
    assert not is_alive(printed_pids(run, 1)[0])


def test_a_run_whose_supervisor_was_killed_can_still_be_stopped(launcher, tmp_path):
    run = launcher.start("a", shell("echo $$; exec sleep 300", tmp_path))
    (pid,) = printed_pids(run, 1)
    os.kill(run.started.supervisor, signal.SIGKILL)
    assert until(run.ending).code is None
    launcher.runs()[0].stop()
    assert not is_alive(pid)


@pytest.mark.parametrize("patience", [0, None])
def test_a_run_outlives_its_driver_only_for_its_patience(launcher, tmp_path, patience):
    driver = f"""
import os, pathlib
from inferforge.launch.base import Spec
from inferforge.launch.local import LocalLauncher
for name, patience in ("a", {patience}), ("clock", 1):
    run = LocalLauncher(pathlib.Path("runs")).start(name, Spec(argv=["sleep", "300"], cwd=".", patience=patience))
os.kill(os.getpid(), 9)
"""
    subprocess.run([sys.executable, "-c", driver], cwd=tmp_path)
    run, clock = launcher.runs()
    until(clock.ending)
    assert (run.ending() is None) == (patience is None)


def test_secrets_reach_no_file_even_when_written_in_pieces(launcher, tmp_path):
    line = "printf sk-01234; sleep 0.2; echo 56789; echo $MY_API_KEY"
    run = launcher.start("a", shell(line, tmp_path, env={"MY_API_KEY": "another-secret"}, secrets=["sk-0123456789"]))
    until(run.ending)
    assert run.output(9) == "[redacted]\n[redacted]\n"
    assert not any(b"sk-01234" in file.read_bytes() or b"another" in file.read_bytes() for file in run.folder.iterdir())
