"""Calls and jobs on a Node, over a real sshd."""

import shutil
import sys
import threading

import pytest
from support.forge import until

from inferforge.errors import BadInput, ForgeError
from inferforge.launch import install, ssh
from inferforge.launch.base import Spec
from inferforge.launch.job import Died, Job
from inferforge.launch.node import Unreached
from inferforge.launch.remote import RemoteLauncher
from inferforge.launch.site import Site
from inferforge.points.units import seconds
from inferforge.progress import Progress
from inferforge.records.files import write_whole
from inferforge.workspace.root import find


def site_of(host, lost_after=60, **more):
    return Site(ssh.node_door(host.node(**more)), env={"MADE_UP_TOKEN": "made-up-and-long"}, lost_after=lost_after)


def test_a_file_that_is_only_renamed_is_sent_again(monkeypatch):
    monkeypatch.setattr(install, "_files", lambda: {"plugin/tabel.json": b"[]"})
    before = install.keys()
    monkeypatch.setattr(install, "_files", lambda: {"plugin/table.json": b"[]"})
    assert install.keys()[1] != before[1]


def test_a_node_with_a_bare_python_and_a_noisy_login_needs_no_install(hosts):
    host = hosts("gpu1")
    (host.folder / "tools").unlink()
    (host.home / ".bashrc").write_text("printf 'Welcome, with no newline'\n")
    with site_of(host, setup="echo noise; export FROM_SETUP=yes") as site:
        assert site.folder == host.folder and site.call(seconds, "2m") == 120
        spec = Spec(argv=["sh", "-c", "echo $FROM_SETUP $MADE_UP_TOKEN $PYTHONPATH"], cwd="/")
        run = RemoteLauncher(site, site.folder / "runs").start("one", spec)
        until(run.ending)
        assert run.output(1) == "yes [redacted]\n"
        with pytest.raises(BadInput, match="not in a workspace"):
            site.call(find, site.folder)
    assert sorted(path.name.split("-")[0] for path in (host.folder / "tools").iterdir()) == ["iforge", "libraries"]
    shutil.rmtree(host.folder / "tools")


@pytest.mark.parametrize(
    ("more", "kind", "words"),
    [
        ({"python": "/no/python"}, ForgeError, "has no Python 3.11"),
        ({"setup": "source /no/file"}, Unreached, "/no/file"),
    ],
)
def test_a_node_that_cannot_run_us_says_why(hosts, more, kind, words):
    with pytest.raises(kind, match=words), site_of(hosts("gpu1"), **more):
        pass


def test_a_call_outlasts_an_outage_but_not_the_loss_of_the_node(hosts):
    host = hosts("gpu1")
    with site_of(host) as site:
        host.down()
        (back := threading.Timer(1, host.up)).start()
        site.call(write_whole, host.folder / "file", bytes(range(256)) * 9000)
        assert (host.folder / "file").read_bytes() == bytes(range(256)) * 9000
        back.join()
        host.down()
        site.lost_after = 0.1
        with pytest.raises(Unreached, match=r"gpu1 cannot be reached.*refused"):
            site.call(seconds, "1s")


def test_a_job_runs_once_and_one_that_was_killed_has_no_result(hosts):
    from inferforge.demo.install import _run

    host = hosts("gpu1")
    line = [sys.executable, "-c", f"open({str(host.home / 'marks')!r}, 'a').write('x')"]
    for _ in range(2):
        with site_of(host) as site:
            Job(site, site.folder / "jobs", "mark", None, _run, line, "marking", Progress()).follow()
    assert (host.home / "marks").read_text() == "x"
    with site_of(host) as site:
        job = Job(site, site.folder / "jobs", "sleep", None, _run, ["sleep", "600"], "sleeping", Progress())
        job.run.stop()
        with pytest.raises(Died):
            job.follow()
