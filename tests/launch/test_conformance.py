"""What every Launcher promises. Each shares one lease among these tests."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import msgspec
import psutil
import pytest
from msgspec.structs import replace
from support.docker import IMAGE, Docker
from support.forge import is_alive, until
from support.kubernetes import NAMESPACE
from support.specs import shell
from support.sshd import open_hosts

from inferforge.launch.base import Spec
from inferforge.launch.local import LocalLauncher
from inferforge.launch.node import Lease, Node, gateway_of
from inferforge.launch.remote import RemoteLauncher
from inferforge.launch.site import Site
from inferforge.progress import Progress

KINDS = [
    "local",
    "ssh",
    "container",
    *(pytest.param(kind, marks=pytest.mark.cluster) for kind in ("slurm", "kubernetes")),
]
DRIVER = """
import os, pathlib, sys, msgspec
from inferforge.launch.base import Spec
from inferforge.launch.local import LocalLauncher
from inferforge.launch.node import Door
from inferforge.launch.remote import RemoteLauncher
from inferforge.launch.site import Site
door, folder = msgspec.json.decode(sys.argv[1], type=Door), pathlib.Path(sys.argv[2])
launcher = LocalLauncher(folder) if door.node.launcher == "local" else RemoteLauncher(Site(door), folder)
runs = [
    launcher.start(name, Spec(argv=["sleep", "300"], cwd=str(folder.parent), patience=patience))
    for name, patience in (("for-ever", None), ("not-at-all", 0))
]
os.kill(os.getpid(), 9)
"""


class Place:
    """A lease on a Node. `host` is the sshd that it is reached through, if any."""

    def __init__(self, node, host=None):
        self.node, self.host, self.gateway = node, host, gateway_of(node)
        self.lease = Lease(f"t-{os.urandom(4).hex()}", gpus=("0",))
        (self.door,) = self.gateway.take(node, self.lease, Progress())
        self.site = Site(self.door)

    def launcher(self, folder, site=None):
        return LocalLauncher(folder) if self.node.launcher == "local" else RemoteLauncher(site or self.site, folder)

    def close(self):
        self.site.__exit__()
        self.gateway.give_back(self.node, self.lease)


@pytest.fixture(scope="module", params=KINDS)
def place(request):
    with ExitStack() as stack:
        kind, node, host = request.param, Node("here", "local"), None
        if kind != "local":
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            hosts = stack.enter_context(closing(open_hosts(request.getfixturevalue("node_tools"))))
            for name, value in hosts.env.items():
                patch.setenv(name, value)
            host = hosts("login")
            node = host.node(model="H100", python=os.path.realpath(sys.executable))
        if kind == "container":
            stack.enter_context(closing(Docker(host.bin)))
            node = replace(node, image=IMAGE)
        elif kind == "slurm":
            for program in request.getfixturevalue("slurm").bin.iterdir():
                (host.bin / program.name).symlink_to(program)
            node = replace(node, launcher=kind)
        elif kind == "kubernetes":
            (host.bin / "kubectl").symlink_to(request.getfixturevalue("kubernetes").bin / "kubectl")
            node = replace(node, launcher=kind, image=IMAGE, options=("--namespace", NAMESPACE))
        yield stack.enter_context(closing(Place(node, host)))


@pytest.fixture
def launcher(place, tmp_path):
    made = place.launcher(tmp_path / "runs")
    yield made
    for run in made.runs():
        run.stop()


def sleepers(folder, count):
    """Wait for so many to work in the folder. They are seen from outside, as a container has its own ids."""

    def look():
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.name() == "sleep" and Path(process.cwd()) == folder and is_alive(process.pid):
                    found.append(process)
        return len(found) == count and [found]

    return until(look)[0]


def test_a_run_keeps_its_output_and_exit_code(launcher, tmp_path):
    line = 'read -r said; echo "$said" >&2; echo "$GREETING"; exit 3'
    run = launcher.start("a", shell(line, tmp_path, env={"GREETING": "héllo '$HOME'"}, stdin="fed\n"))
    ending = until(run.ending)
    assert (ending.code, ending.last_line, ending.stopped) == (3, "héllo '$HOME'", False)
    assert sorted(run.output(9).splitlines()) == ["fed", "héllo '$HOME'"]


def test_output_is_read_on_from_an_offset_in_whole_lines(launcher, tmp_path):
    run = launcher.start("a", shell("echo one; until [ -e go ]; do sleep 0.02; done; seq 50000; printf end", tmp_path))
    until(lambda: run.output(1))
    assert (run.lines(0), run.output_from(None), run.is_ending()) == ((["one"], 4), ("", 4), False)
    (tmp_path / "go").touch()
    until(run.ending)
    assert run.lines(4)[0] == [*map(str, range(1, 50001)), "end"]
    assert (run.tail(3), run.is_ending()) == ("end", True)


def test_a_missing_program_is_an_ending_and_not_an_error(launcher, tmp_path):
    run = launcher.start("a", Spec(argv=["no-such-program"], cwd=str(tmp_path)))
    assert until(run.ending).code == 127
    assert "no-such-program" in run.output(1)


def test_one_id_launches_once_however_many_drivers_start_it(place, launcher, tmp_path):
    spec = shell("echo launched >> count", tmp_path)
    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        sites = [stack.enter_context(Site(place.door)) for _ in range(2)]
        drivers = [launcher, *(place.launcher(launcher.folder, site) for site in sites)]
        runs = list(pool.map(lambda driver: driver.start("a", spec), drivers))
        assert [until(run.ending).code for run in runs] == [0, 0, 0]
    assert launcher.start("a", spec).ending().code == 0
    assert (tmp_path / "count").read_text() == "launched\n"


def test_runs_are_listed_by_prefix_oldest_first_with_their_labels(launcher, tmp_path):
    for name in ("x-2", "y", "x-1"):
        launcher.start(name, shell("true", tmp_path, labels={"of": name}))
    assert [(run.id, run.labels["of"]) for run in launcher.runs("x-")] == [("x-2", "x-2"), ("x-1", "x-1")]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps daemons in the family")
def test_pause_resume_and_stop_reach_children_and_daemons(launcher, tmp_path):
    run = launcher.start("a", shell("sleep 300 & (setsid sleep 300 &); exec sleep 300", tmp_path))
    family = sleepers(tmp_path, 3)
    assert [name for name, _ in run.processes().values()] == ["sleep"] * 3
    assert "sleep" in {path.name for path in run.files()}
    for act, is_stopped in ((run.pause, True), (run.resume, False), (run.pause, True)):
        act()
        until(lambda wanted=is_stopped: {each.status() == psutil.STATUS_STOPPED for each in family} == {wanted})
    run.stop()
    assert not any(is_alive(each.pid) for each in family)
    assert run.ending().stopped


def test_workers_do_not_outlive_their_server(launcher, tmp_path):
    os.mkfifo(tmp_path / "go")
    run = launcher.start("a", shell("sleep 300 & read -r _ < go", tmp_path))
    (worker,) = sleepers(tmp_path, 1)
    (tmp_path / "go").write_text("\n")
    until(run.ending)
    assert not is_alive(worker.pid)


def test_secrets_reach_no_file_even_when_written_in_pieces(launcher, tmp_path):
    line = "printf sk-01234; sleep 0.2; echo 56789; echo $MY_API_KEY"
    run = launcher.start("a", shell(line, tmp_path, env={"MY_API_KEY": "another-secret"}, secrets=["sk-0123456789"]))
    until(run.ending)
    assert run.output(9) == "[redacted]\n[redacted]\n"
    kept = b"".join(file.read_bytes() for file in (tmp_path / "runs/a").iterdir())
    assert b"sk-01234" not in kept and b"another" not in kept


def test_a_run_outlives_its_driver_only_for_its_patience(place, launcher, tmp_path):
    subprocess.run([sys.executable, "-c", DRIVER, msgspec.json.encode(place.door), launcher.folder])
    for_ever, not_at_all = launcher.runs()
    assert until(not_at_all.ending).stopped
    assert for_ever.ending() is None


def test_a_run_outlives_its_connection_and_is_attached_to_again(place, launcher, tmp_path):
    spec = shell("echo launched >> count; exec sleep 300", tmp_path)
    run = launcher.start("a", spec)
    first = sleepers(tmp_path, 1)
    assert not place.host or place.host.cut()
    assert place.gateway.take(place.node, place.lease, Progress()) == [place.door]
    assert (run.ending(), launcher.start("a", spec).ending(), sleepers(tmp_path, 1)) == (None, None, first)
    assert (tmp_path / "count").read_text() == "launched\n"


def test_a_door_passes_any_bytes_and_the_exit_code(place):
    data = bytes(range(256)) * 1000
    done = place.door.run("sh", "-c", 'cat; echo "$1" >&2; exit 7', "sh", "a 'b' $c\\", stdin=data)
    assert (done.returncode, done.stdout == data, b"a 'b' $c\\\n" in done.stderr) == (7, True, True)


def test_racing_takers_get_one_holder_and_giving_it_back_ends_all_in_it_and_no_more(place, launcher, tmp_path):
    lease, inside = replace(place.lease, name=f"{place.lease.name}-2", gpus=("1",)), tmp_path / "inside"
    with ThreadPoolExecutor(3) as pool:
        (door,) = {*pool.map(lambda _: place.gateway.take(place.node, lease, Progress())[0], range(3))}
    inside.mkdir()
    bystander = launcher.start("a", shell("exec sleep 300", tmp_path))
    with Site(door) as site:
        place.launcher(launcher.folder, site).start("b", shell("(setsid sleep 300 &); exec sleep 300", inside))
    sleepers(inside, 2)
    for _ in range(2):
        place.gateway.give_back(place.node, lease)
    sleepers(inside, 0 if door.inner else 2)  # on a bare host, nothing was started, so nothing is ended
    assert bystander.ending() is None
    if door.inner:
        assert door.run("true").returncode
        (launcher.folder / "b/started.json").unlink()  # its process ids mean nothing in another holder
