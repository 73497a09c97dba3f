import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from msgspec.structs import replace
from support.forge import is_alive, until
from support.gpus import Gpus

from inferforge.launch.node import Node
from inferforge.nodes.probe import observe

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="GPU machines run Linux")


@pytest.fixture
def gpus(tmp_path):
    return Gpus(tmp_path / "my gpus", count=3)


@pytest.fixture
def node(gpus):
    return Node(name="a", launcher="local", gpus=gpus.indices, setup=gpus.setup)


@pytest.fixture
def titled():
    """Start a process with this command line."""
    started = []

    def start(title):
        started.append(subprocess.Popen([title, "120"], executable=shutil.which("sleep")))
        return started[-1].pid

    yield start
    for process in started:
        process.kill()
        process.wait()


def states(reading):
    return [gpu.state for gpu in reading.gpus]


def program(folder, name, text):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{text}\n")
    (folder / name).chmod(0o755)


def only(folder, *tools):
    """A `setup` that leaves nothing on the PATH but the folder, with the probe's least needs and these."""
    folder.mkdir(exist_ok=True)
    for tool in ("cat", "date", "head", "id", "mkdir", "sed", "sleep", "tr", *tools):
        (folder / tool).symlink_to(shutil.which(tool))
    return f"PATH='{folder}'"


@pytest.mark.parametrize("has_ps", [True, False])
def test_both_signals_are_read_through_noise_and_no_command_line_is_kept(gpus, node, titled, has_ps):
    pid = titled("python3 -m sglang.launch_server --api-key hunter2")
    gpus.use(1, pid)
    setup = f"set -eu; echo Welcome; printf '0, GPU-x, 1, 1, 0, 1, P0, noise'; source /dev/null; cat; {gpus.setup}"
    reading = observe(replace(node, setup=setup + ("" if has_ps else f"; {only(gpus.folder)}")))
    assert (reading.error, states(reading)) == (None, ["idle", "busy", "idle"])
    assert reading.gpus[0].model == "NVIDIA H20 96GB"
    assert [(each.name, each.gpus) for each in reading.runtimes if each.pid == pid] == [
        ("sglang.launch_server", ("1",))
    ]
    assert "hunter2" not in repr(reading)
    assert reading.node_clock == reading.at


def test_a_nodes_clock_is_told_when_it_is_wrong(gpus, node):
    program(gpus.folder, "date", f"echo $(( $({shutil.which('date')} +%s) - 3600 ))")
    reading = observe(node)
    assert reading.node_clock - reading.at == pytest.approx(-3600, abs=40)


def test_no_tool_differs_from_a_failed_tool_and_from_missing_gpus(gpus, node, tmp_path):
    bare = replace(node, setup=only(tmp_path / "bare"))
    reading = observe(replace(bare, gpus=()))
    assert (reading.error, reading.gpus) == (None, ())
    assert "no GPU is shown" in observe(bare).error
    assert states(observe(replace(node, gpus=("0", "3")))) == ["idle", "idle", "idle", "faulted"]
    gpus.lose(1)
    assert states(observe(node)) == ["idle", "faulted", "idle"]
    gpus.fail()
    reading = observe(node)
    assert "couldn't communicate" in reading.error
    assert states(reading) == ["unknown"] * 3
    assert reading.runtimes is not None


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"setup": "echo no such environment >&2; exit 3"}, "no such environment"),
        ({"launcher": "slurm"}, "slurm"),
        ({"launcher": "ssh", "host": "gpu-1"}, "Connection refused"),
        ({"container": "gone"}, "No such container"),
    ],
)
def test_a_node_that_cannot_be_looked_at_is_unknown(node, tmp_path, monkeypatch, change, said):
    program(tmp_path / "bin", "ssh", "echo Connection refused >&2; exit 255")
    program(tmp_path / "bin", "docker", "echo No such container >&2; exit 1")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    reading = observe(replace(node, **change))
    assert said in reading.error
    assert (states(reading), reading.runtimes) == (["unknown"] * 3, None)


def test_a_hung_tool_is_killed_and_one_that_will_not_die_is_the_only_one(gpus, node):
    gpus.hang()
    until(lambda: observe(node, timeout=2.9).error == "nvidia-smi failed: it did not answer within 1 s" and gpus.calls)
    until(lambda: not any(map(is_alive, gpus.calls)))
    before = len(gpus.calls)
    deathless = replace(node, setup=f"{gpus.setup}; kill() {{ [ $1 = -9 ] || command kill $1; }}")
    until(lambda: "did not answer" in observe(deathless, timeout=2.9).error and gpus.calls[before:])
    [stuck] = gpus.calls[before:]
    try:
        gpus.reset()
        reading = observe(node)
        assert f"pid {stuck}, is still stuck" in reading.error
        assert (states(reading), gpus.calls[-1]) == (["unknown"] * 3, stuck)
    finally:
        os.kill(stuck, signal.SIGKILL)
    until(lambda: not is_alive(stuck))
    assert states(observe(node)) == ["idle"] * 3


def test_a_container_numbers_the_gpus_and_its_host_says_who_is_on_them(gpus, tmp_path, monkeypatch, titled):
    inside = Gpus(tmp_path / "inside", uuids=gpus.uuids[1:])
    program(gpus.folder, "docker", f'shift 3; {inside.setup}; exec "$@"')
    monkeypatch.setenv("PATH", gpus.path)
    node = Node(name="a", launcher="local", container="dev", gpus=inside.indices)
    elsewhere, here = titled("sglang::scheduler_TP0"), titled("VLLM::EngineCore")
    gpus.use(0, elsewhere)
    gpus.use(2, here, used=1, percent=0)
    reading = observe(node)
    assert [(gpu.uuid, gpu.state) for gpu in reading.gpus] == [(gpus.uuids[1], "idle"), (gpus.uuids[2], "busy")]
    assert {each.pid: each.gpus for each in reading.runtimes if each.pid in (here, elsewhere)} == {here: ("1",)}
    gpus.fail()
    assert states(observe(node)) == ["unknown"] * 2
    gpus.reset()
    inside.fail("Failed to initialize NVML: Unknown Error", 255)
    assert "NVML" in observe(node).error


@pytest.mark.parametrize("client", ["curl", "wget"])
def test_an_exporter_must_agree_and_alone_never_shows_a_gpu_idle(gpus, node, client):
    if not shutil.which(client):
        pytest.skip(f"install {client}")

    class Exporter(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/metrics" else 500)
            self.end_headers()
            for index, used in enumerate((0, 9000)):
                labels = f'{{gpu="{index}",UUID="{gpus.uuids[index]}"}}'
                self.wfile.write(f"DCGM_FI_DEV_FB_USED{labels} {used}\nDCGM_FI_DEV_GPU_UTIL{labels} 0\n".encode())

    with HTTPServer(("127.0.0.1", 0), Exporter) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        node = replace(node, dcgm=f"http://127.0.0.1:{server.server_port}/metrics", setup=only(gpus.folder, client))
        assert states(observe(node)) == ["idle", "busy", "unknown"]
        assert states(observe(replace(node, dcgm=node.dcgm + "?'$(x)"))) == ["unknown"] * 3
        (gpus.folder / client).rename(gpus.folder / "away")
        assert "no curl or wget" in observe(node).gpus[0].reason
        (gpus.folder / "away").rename(gpus.folder / client)
        (gpus.folder / "nvidia-smi").unlink()
        assert states(observe(node))[:2] == ["unknown", "busy"]
        server.shutdown()


def test_rocm_smi_stands_in_for_an_amd_smi_that_fails(tmp_path):
    card = {"GPU use (%)": "0", "VRAM Total Used Memory (B)": "296000000", "Card Series": "AMD Instinct MI300X"}
    node = Node(name="a", launcher="local", gpus=("0",), setup=only(tmp_path))
    program(tmp_path, "rocm-smi", f"echo '{json.dumps({'card0': card})}'")
    program(tmp_path, "amd-smi", "echo ImportError; exit 1")
    assert [(gpu.state, gpu.model) for gpu in observe(node).gpus] == [("idle", "AMD Instinct MI300X")]
    everything = {"gpu": 0, "mem_usage": {"used_vram": 283}, "usage": {"gfx_activity": 0}}
    everything["process_list"] = [{"process_info": {"pid": 9}}]
    program(tmp_path, "amd-smi", f"echo '{json.dumps([everything])}'")
    assert [(gpu.state, gpu.pids) for gpu in observe(node).gpus] == [("busy", (9,))]
