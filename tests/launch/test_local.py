"""What only a supervisor's own machine can show. The rest is in test_conformance.py."""

import os
import signal
from contextlib import suppress

import pytest
from support.forge import is_alive, until
from support.specs import shell

from inferforge.launch.local import LocalLauncher


@pytest.fixture
def launcher(tmp_path):
    made = LocalLauncher(tmp_path / "runs")
    yield made
    for run in made.runs():
        run.stop()


def printed_pids(run, count):
    until(lambda: len(run.output(9).split()) == count)
    return [int(pid) for pid in run.output(9).split()]


def test_stop_kills_what_ignores_it(launcher, tmp_path):
    run = launcher.start("a", shell("trap '' TERM; echo $$; exec sleep 300", tmp_path))
    (pid,) = printed_pids(run, 1)
    run.stop()
    assert (is_alive(pid), run.ending().code) == (False, -signal.SIGKILL)


def test_a_run_ends_though_it_is_told_to_many_times_at_once(launcher, tmp_path):
    run = launcher.start("a", shell("echo $$; exec sleep 300", tmp_path))
    printed_pids(run, 1)
    with suppress(ProcessLookupError):
        for _ in range(50_000):
            if run.is_ending():
                break
            os.kill(run.started.supervisor, signal.SIGTERM)
    assert until(run.ending).stopped


def test_a_run_whose_supervisor_was_killed_can_still_be_stopped(launcher, tmp_path):
    run = launcher.start("a", shell("echo $$; exec sleep 300", tmp_path))
    (pid,) = printed_pids(run, 1)
    os.kill(run.started.supervisor, signal.SIGKILL)
    assert until(run.ending).code is None
    launcher.runs()[0].stop()
    assert not is_alive(pid)
