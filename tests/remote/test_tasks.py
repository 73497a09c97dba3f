"""Tasks whose GPUs are on other machines, over a real sshd."""

import json
import os
import signal
import urllib.request

import pytest
from support.coding import TASK
from support.forge import MOCK, holding, is_alive, until
from support.upstream import commit, edit, git
from tools.test_profile_command import TASK as PROFILED
from tools.test_profile_command import point

pytestmark = pytest.mark.long
SWEEP = """
context: {point: point.yaml}
scope: {may_change: {runtime.args.token-ms: [4]}}
acceptance: [output_throughput >= +10%]
"""
FASTER = """
context: {point: point.yaml, repos: [server, mathlib]}
scope: {paths: [server/srv/**, mathlib/third_party/tuning/*.h]}
verification:
  unit: {kind: command, repo: server, run: sh run.sh, files: [checks/**, run.sh]}
  serve: {kind: serving}
acceptance: [unit, serve.output_throughput >= +10%]
"""


def left_on(host):
    return [*host.folder.glob("workspaces/*/.forge/claimed/*"), *host.folder.glob("workspaces/*/.forge/arms/*/*")]


def measured(fleet, count=1):
    until(lambda: sum(request["measured"] for request in fleet.noted("request")) >= count, 120)


def test_a_task_syncs_builds_runs_deploys_verifies_and_cleans_up_on_a_node(fleet, served):
    host = fleet.add("gpu1")
    host.gpus.use(0, pid=4242)  # a colleague's
    edit(fleet.root / "point.yaml", "{model: cpu}", "{model: H20}")
    task_id, folder = served.started(FASTER)
    commit(folder / "mathlib/third_party/tuning", {"tuning.h": "#define DELAY 1\n"})
    (folder / "server/srv/unsaved.py").write_text("WHERE = __file__\n")
    line = "import os, fastmath, srv.unsaved as new; print(os.environ['CUDA_VISIBLE_DEVICES'], new.WHERE); exit(3)"
    assert f"1 {host.folder}/workspaces/" in fleet("exec", task_id, "--gpus", 1, "--", "python3", "-c", line, code=3)
    built = {each["arm"]: each for each in fleet.json("build", task_id)}
    assert built["candidate"]["cached"] and not built["baseline"]["cached"]
    assert built["baseline"]["out"].startswith(str(host.folder)) and not fleet.claims()

    up = fleet.json("deploy", task_id)
    assert urllib.request.urlopen(f"{up['url']}/health").status == 200 and up["url"] != up["parts"][0]["url"]
    assert fleet.json("deploy", task_id)["attached"] and [claim["purpose"] for claim in fleet.claims()] == ["deploy"]

    verdict = fleet.json("verify", task_id)
    assert [(room["node"], room["gpus"]) for room in verdict["rooms"]] == [("gpu1", ["1"])]
    binaries = [verdict["ran"][arm]["mathlib"]["binaries"]["fastmath.so"] for arm in ("baseline", "candidate")]
    assert binaries[0] != binaries[1] and served.builds() == 2 and not list(fleet.root.glob(".forge/builds/mathlib*"))
    assert fleet.json("task", "show", task_id)["blocks"][0]["executions"][0]["node"] == "gpu1"
    assert not fleet.claims() and not left_on(host) and not host.processes()
    (vault,) = host.folder.glob("workspaces/*/journal/code/server.git")
    assert git(vault, "rev-list", "--count", verdict["commits"]["candidate"]["server"]) == "1"  # no history went along
    assert fleet.json("clean", "--node", "gpu1")[0]["bytes"] and not list(host.folder.glob("workspaces/*"))


def test_a_cut_connection_and_a_killed_driver_launch_nothing_twice(fleet):
    host = fleet.add("gpu1")
    fleet.on_gpus()
    task_id = fleet.task(SWEEP)
    with fleet.start("run", task_id) as driver:
        measured(fleet)
        assert host.cut()
        assert any("was cut" in line for line in iter(driver.stderr.readline, ""))
        driver.kill()
    (claim,) = fleet.claims()
    until(lambda: list(host.folder.glob("workspaces/*/.forge/claimed/*/*/job/result")), 120)  # with nobody watching
    launches, requests = len(fleet.noted("launch")), len(fleet.noted("request"))
    (task,) = fleet.json("run", task_id)
    assert task["state"] == "verified" and sum(task["verdict"]["launches"].values()) == launches
    assert (len(fleet.noted("launch")), len(fleet.noted("request"))) == (launches, requests)
    assert {launch["gpus"] for launch in fleet.noted("launch")} == set(claim["rooms"][0]["gpus"])
    assert not fleet.claims() and not left_on(host) and "server_args" in fleet("logs", task_id, "--arm", "baseline")


def test_a_task_whose_node_is_lost_starts_again_on_another_and_cleans_up_later(fleet):
    hosts = {name: fleet.add(name) for name in ("gpu1", "gpu2")}
    fleet.write("forge.yaml", "registry: {lost_after: 1s}")
    fleet.on_gpus()
    task_id = fleet.task(SWEEP)
    with fleet.start("run", task_id, "--json") as driver:
        until(lambda: fleet.noted("launch"), 120)
        lost = hosts.pop(fleet.claims()[0]["rooms"][0]["node"])
        lost.down()
        out, err = driver.communicate()
    verdict = json.loads(out)[0]["verdict"]
    assert verdict["verdict"] == "pass" and [room["node"] for room in verdict["rooms"]] == list(hosts), err
    assert f"{lost.name} is lost" in err and not any("broken off" in note for note in verdict["notes"])
    assert [claim["rooms"][0]["node"] for claim in fleet.claims()] == [lost.name]  # nobody knows what runs there
    lost.up()
    assert f"verify on {lost.name}" in fleet("stop", task_id)
    assert not fleet.claims() and not left_on(lost)


def test_a_task_waits_for_gpus_and_an_outsider_voids_the_run_that_it_overlaps(fleet):
    host = fleet.add("gpu1", 1)
    host.gpus.use(0, pid=os.getpid())
    fleet.on_gpus(token_ms=100, traffic={"input_len": 16, "output_len": 4, "concurrency": 4, "requests": 4})
    task_id = fleet.task(SWEEP)
    with fleet.start("run", task_id, "--json") as driver:
        until(lambda: fleet.json("task", "show", task_id)["waits_for"] == "gpus")
        assert not fleet.json("status")["needs_you"] and not fleet.noted("launch")
        host.gpus.free(0)
        measured(fleet)
        host.gpus.use(0, pid=os.getpid())
        assert any("voids the run" in line for line in iter(driver.stderr.readline, ""))
        host.gpus.free(0)
        verdict = json.loads(driver.communicate()[0])[0]["verdict"]
    assert verdict["verdict"] == "pass" and any(f"pid {os.getpid()}" in note for note in verdict["notes"])


def test_pausing_a_task_stops_its_servers_and_gives_up_its_gpus(fleet):
    host = fleet.add("gpu1")
    fleet.on_gpus(hang=True)
    task_id = fleet.task(SWEEP)
    with fleet.start("run", task_id) as driver:
        (launch,) = until(lambda: fleet.noted("launch"), 120)
        fleet("task", "pause", task_id)
        assert driver.wait() == 5, driver.stderr.read()
    assert not is_alive(launch["pid"]) and not fleet.claims() and not left_on(host)


def test_roles_on_two_nodes_are_compared_with_keys_that_touch_no_disk(fleet):
    hosts = [fleet.add("gpu1", 1), fleet.add("gpu2", 1, "--address", "127.0.0.2")]
    fleet.env["MY_API_KEY"] = "made-up-key-of-the-server"
    fleet.write("bin/serve it.sh", f'#!/bin/sh\nexec {MOCK} "$@"\n')
    (fleet.root / "bin/serve it.sh").chmod(0o755)
    point = {
        "model": {"id": "mock"},
        "scenario": {"traffic": {"input_len": 16, "output_len": 8, "concurrency": 4, "requests": 4}},
        "topology": {"architecture": "pd", "roles": {"prefill": {}, "decode": {}}, "router": {"command": MOCK}},
        "runtime": {"command": "'./bin/serve it.sh'", "args": {"diary": str(fleet.diary_path), "token-ms": 30}},
        "accelerator": {"model": "H20"},
    }
    point["runtime"]["env"] = {"HUB_TOKEN": "${MY_API_KEY}"}
    fleet.write("pd.yaml", json.dumps(point))
    assert "--host 127.0.0.2" in fleet("deploy", "pd.yaml", "--dry-run") and not fleet.claims()
    waived = ("--waive", "correctness=This is about where it runs.")
    verdict = fleet.json("ab", "pd.yaml", "--set", "runtime.args.token-ms=2", *waived)
    assert sorted(room["node"] for room in verdict["rooms"]) == ["gpu1", "gpu2"] and not fleet.claims()
    assert any("127.0.0.2" in launch["argv"] for launch in fleet.noted("launch"))

    fleet("deploy", "pd.yaml")
    assert not holding("made-up-key-of", fleet.root, *(host.folder / "workspaces" for host in hosts))
    os.kill(next(each for each in reversed(fleet.noted("launch")) if each["role"] == "decode")["pid"], signal.SIGKILL)
    until(lambda: not fleet.claims())
    assert "decode on gpu2 exited with code 137" in fleet("logs", "pd")
    assert not any(is_alive(launch["pid"]) for launch in fleet.noted("launch"))


def test_an_agents_code_runs_sandboxed_on_a_node_and_only_on_those_of_its_task(fleet, coding):
    host, _ = fleet.add("gpu1"), fleet.add("gpu2")
    (host.home / ".netrc").write_text("a colleague's key")
    spy = f"cat {host.home}/.netrc; touch {host.home}/escaped; cat engine/speed"
    (coding.notes / "spy.sh").write_text(spy)  # in a file, past the Guard, so that it is the sandbox that must hold
    coding.agent(
        f"echo 42 > engine/speed; iforge exec $IFORGE_TASK --node gpu1 -- sh {coding.notes}/spy.sh > $NOTES/saw 2>&1;"
        " iforge exec $IFORGE_TASK --node gpu2 -- true 2> $NOTES/refused; end --candidate Faster"
    )
    task_id = fleet.task(TASK.replace("[engine]}", "[engine], nodes: [gpu1]}"))
    (task,) = fleet.json("run", task_id)
    assert task["verdict"]["rooms"][0]["node"] == "gpu1" and "[G3]" in (coding.notes / "refused").read_text()
    saw = (coding.notes / "saw").read_text()
    assert "\n42\n" in saw and "colleague" not in saw and not (host.home / "escaped").exists()


def test_an_agent_profiles_on_a_node_and_cannot_use_the_connection_to_it(fleet, coding):
    host = fleet.add("gpu1")
    point(fleet, "{model: H20}")
    (coding.notes / "spy.sh").write_text(f"ls {fleet.env['XDG_RUNTIME_DIR']}/iforge-ssh/")
    coding.agent(
        "iforge profile $IFORGE_TASK --steps 2 --json > $NOTES/traced; sh $NOTES/spy.sh >$NOTES/saw; end --question Ok"
    )
    task_id = fleet.task(PROFILED)
    assert fleet("run", task_id, code=5) and list(host.folder.glob("workspaces/*/journal/code/*.git"))
    traced = json.loads((coding.notes / "traced").read_text())
    assert [stage["name"] for stage in traced["stages"]] == ["prefill", "decode"] and traced["number"] == 1
    assert all(path.startswith(str(fleet.root)) for path in traced["traces"]) and not fleet.claims()
    assert list(host.home.parent.glob("iforge-ssh/*")) and not (coding.notes / "saw").read_text()


def test_what_cannot_run_on_the_nodes_is_refused_before_anything_is_claimed(fleet):
    fleet.add("gpu1")
    fleet.on_gpus()
    text = (fleet.root / "point.yaml").read_text()
    fleet.write("wide.yaml", text + "topology: {roles: {server: {tp: 4}}}")
    assert "could never give 4" in fleet("deploy", "wide.yaml", code=2)
    fleet.write("greedy.yaml", text.replace("runtime:", "runtime:\n  env: {CUDA_VISIBLE_DEVICES: 0}"))
    assert "[G3]" in fleet("deploy", "greedy.yaml", code=2)
    fleet.write("modest.yaml", text.replace("runtime:", "runtime:\n  env: {CUDA_VISIBLE_DEVICES: ''}"))
    assert "server on gpu1" in fleet("deploy", "modest.yaml", "--dry-run")
    assert 'Did you mean "gpu1"?' in fleet("deploy", "point.yaml", "--node", "gpu11", code=2)
    fleet.write("forge.yaml", "guard: {production: {hosts: [gpu*]}}")
    assert "[G4]" in fleet("deploy", "point.yaml", code=1) and not fleet.claims()


def test_a_home_in_a_points_python_is_the_nodes(fleet):
    host = fleet.add("gpu1")
    (host.home / "my python").symlink_to(MOCK.split()[0])
    edit(fleet.root / fleet.on_gpus(), f"command: {MOCK.split()[0]}", "python: ~/my python\n  command: exec {python}")
    assert "server on gpu1, GPU 0" in fleet("deploy", "point.yaml")
    fleet("stop", "--all")
    assert not fleet.claims()


def test_a_deployment_after_a_restart_of_the_laptop_is_of_the_point_and_files_as_they_are_now(fleet):
    fleet.add("gpu1")
    edit(fleet.root / fleet.on_gpus(), MOCK, "./serve.sh")
    fleet.write("serve.sh", f'#!/bin/sh\nexec {MOCK} "$@"\n')
    assert "Permission denied" in fleet("deploy", "point.yaml", code=1)
    (fleet.root / "serve.sh").chmod(0o755)
    for old, new in (
        ("", ""),
        ('"token-ms": 20', '"token-ms": 3'),
        ("runtime:", "topology: {roles: {server: {tp: 2}}}\nruntime:"),
    ):
        edit(fleet.root / "point.yaml", old, new)
        fleet("deploy", "point.yaml")
        for process in fleet.processes():
            process.kill()
    launches = [(each["token_ms"], each["gpus"], is_alive(each["pid"])) for each in fleet.noted("launch")]
    assert launches == [(20, "0", False), (3, "0", False), (3, "0,1", True)]
    (fleet.root / "serve.sh").unlink()
    assert "not found" in fleet("deploy", "point.yaml", code=1) and not fleet.claims()


def test_a_tasks_deployment_spends_its_gpu_hours_and_ends_with_it(fleet):
    fleet.add("gpu1")
    fleet.on_gpus()
    task_id = fleet.task(SWEEP)
    fleet("deploy", task_id)  # before it has started, so no block is there to hold the record
    fleet("stop", task_id)
    early = fleet.json("task", "show", task_id)["spent"]["gpu_hours"]
    fleet("exec", task_id, "--gpus", 2, "--", "true")
    spent = fleet.json("task", "show", task_id)["spent"]["gpu_hours"]
    fleet("deploy", task_id)
    fleet("task", "abandon", task_id, "--reason", "Enough.")
    assert fleet.json("task", "show", task_id)["spent"]["gpu_hours"] > spent > early > 0
    assert not fleet.claims() and not is_alive(fleet.noted("launch")[-1]["pid"])
