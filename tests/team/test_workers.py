"""Tasks and graphs on workers, as a person meets them."""

import json
import re
import signal
import socket
import time

import pytest
from support.forge import until
from support.hosted import HOLD, SOLVE
from support.team import Temporal

GATED = f"iforge exec $IFORGE_TASK -- echo soak && {{ {SOLVE}; }}"
FASTER = SOLVE.replace("42", "43")
ASKS = f'if [ $IFORGE_BLOCK = 1 ]; then end --question "How fast?"; else {SOLVE}; fi'
COMMANDS = ["run {} --temporal", "graph run --temporal", "stop {} --temporal", "worker"]


def hears(process, words):
    """Read what it says, up to those words."""
    said = ""
    while words not in said:
        said += (line := process.stderr.readline())
        assert line, said
    return said


def ends(process, code):
    out, err = process.communicate(timeout=60)
    assert process.returncode == code and "Traceback" not in err, out + err
    return out + err


def test_a_run_waits_for_a_worker_and_gives_the_results_and_codes_of_a_local_one(hosted):
    alice = hosted.alice
    good = hosted.task()
    follower = alice.start("run", good, "--temporal", "--json")
    hears(follower, "no worker is there yet. In a clone of this workspace: iforge worker")
    hosted.worker("w1")
    out, err = follower.communicate()
    assert follower.returncode == 0 and f"Task {good}, block 1: " in err, err
    assert json.loads(out) == alice.json("run", good) and json.loads(out)[0]["state"] == "verified"
    assert hosted.hosts(good) == ["w1"]
    assert "Running" not in alice("run", good, "--temporal", "--detach")

    spent = hosted.task("end --next more --exit never", budget={"blocks": 1})
    given_up = hosted.task(HOLD)
    alice("task", "abandon", given_up, "--reason", "no")
    found = alice.json("run", spent, given_up, "--temporal", code=3)
    assert [task["state"] for task in found] == ["handed_off", "abandoned"]
    assert 'Did you mean "mine"' in alice("run", hosted.task(), "--temporal", "--agent", "mien", code=2)
    assert "--on goes with" in alice("run", good, "--temporal", "--detach", "--on", "node", code=2)


def test_an_approval_given_in_one_clone_wakes_a_task_that_runs_in_another(hosted):
    alice, bob, first = hosted.alice, hosted.clone("bob"), hosted.worker("w1", "--slots", 1)
    without_the_extra(bob)
    (task,) = alice.json("run", gated := hosted.task(GATED), "--temporal", code=5)
    assert task["waits_for"] == "approval"
    alice("run", other := hosted.task(), "--temporal")  # in the only slot
    assert hosted.hosts(other) == ["w1"] and not first.forge.processes(".*--turn")

    hosted.worker("w2")
    bob("sync")
    bob("approve", gated)
    done = hosted.reaches(gated, "verified")
    assert [each["command"] for each in done["blocks"][0]["executions"]] == ["echo soak"]
    assert hosted.hosts(gated) == ["w1", "w1"]
    until(lambda: hosted.status(gated) == "completed")
    assert "workflow_execution_signaled" in (events := hosted.events(gated))[3:] and "timer_fired" not in events


def test_a_question_and_an_import_are_outwaited(hosted):
    alice, bob, _ = hosted.alice, hosted.clone("bob"), hosted.worker("w1")
    asks = hosted.task(ASKS)
    later = hosted.task(FASTER, imports=[asks])
    refusal = alice.json("run", later, code=1)
    assert alice.json("run", later, "--temporal", code=1) == refusal and asks in refusal["error"]["message"]

    follower = alice.start("run", asks, "--temporal", "--wait")
    assert "How fast?" in hears(follower, "is waiting")
    bob("sync")
    bob("task", "tell", asks, "Forty-two")
    ends(follower, 0)
    assert "Forty-two" in (hosted.notes / f"brief-{asks}-2").read_text()
    hosted.reaches(later, "verified")


def test_a_colleague_pauses_a_workers_agent_and_takes_its_task_over(hosted):
    alice, bob, worker = hosted.alice, hosted.clone("bob"), hosted.worker("w1")
    task_id = hosted.task(f"{HOLD}; {SOLVE}")
    assert "Running on Temporal" in alice("run", task_id, "--temporal", "--detach")
    until(lambda: hosted.agents(worker))
    bob("sync")
    assert "is with the worker w1" in bob("stop", task_id)
    bob("task", "pause", task_id)
    until(lambda: not hosted.agents(worker))
    follower = alice.start("run", task_id, "--temporal", "--wait")
    hears(follower, "It goes on if you leave")
    bob("task", "resume", task_id)
    until(lambda: len(hosted.hosts(task_id)) == 2)

    bob("sync", task_id, "--take-over")
    assert f"Task {task_id} is now with" in ends(follower, 1)
    until(lambda: not hosted.agents(worker))
    assert "--take-over" in alice("run", task_id, "--temporal", code=1)
    hosted.release(task_id)
    bob("run", task_id)
    assert hosted.hosts(task_id) == ["w1", "w1", "bob"]


def test_a_task_begun_by_hand_goes_to_the_workers_with_its_worktree(hosted):
    alice, _ = hosted.alice, hosted.worker("w1")
    task_id = hosted.task('cp idea.md "$NOTES"; end --candidate "as it is"')
    folder = alice.root / alice("task", "path", task_id).splitlines()[0]
    (folder / "engine/speed").write_text("42\n")
    (folder / "idea.md").write_text("try 42")
    assert "is left to the workers" in alice("run", task_id, "--temporal")
    assert hosted.hosts(task_id) == ["w1"] and (hosted.notes / "idea.md").read_text() == "try 42"


def test_an_agent_that_a_worker_lacks_is_named_and_a_repair_is_tried_again(hosted):
    alice, nowhere = hosted.alice, {"runtime": "claude", "env": {"PATH": str(hosted.notes)}}
    hosted.configure(more={"agents": {"claude": nowhere}})
    script = hosted.worker("w1").forge.root / "agent.sh"
    said = alice("run", task_id := hosted.task(), "--temporal", "--agent", "claude", code=2)
    assert f"on the worker {socket.gethostname()}: claude is not on the PATH" in said and "its own clone" in said

    aside = script.rename(script.with_suffix(".off"))
    (task,) = alice.json("run", task_id, "--temporal", "--agent", "mine", code=5)
    assert task["waits_for"] == "repair" and "agent.sh" in task["reason"]
    aside.rename(script)
    alice("run", task_id, "--temporal")


def test_a_worker_takes_as_many_tasks_as_it_has_slots(hosted):
    alice, worker = hosted.alice, hosted.worker("w1", "--slots", 2)
    ids = [hosted.task(f"{HOLD}; end --question Why") for _ in range(3)]
    alice("run", *ids, "--temporal", "--detach")
    until(lambda: sum(map(len, map(hosted.hosts, ids))) == 2)
    assert "has a worker already" in worker.forge("worker", code=1)  # which is also time for a third to start
    (queued,) = (each for each in ids if not hosted.hosts(each))
    assert len(worker.forge.processes(r"\S+ -P -m inferforge worker --turn")) == 2
    hosted.release(next(each for each in ids if each != queued))
    until(lambda: hosted.hosts(queued))


def test_a_graph_run_is_for_ones_own_tasks_unless_it_is_for_all(hosted):
    alice, bob, _ = hosted.alice, hosted.clone("bob"), hosted.worker("w1")
    first = hosted.task(workstream="decode")
    second = hosted.task(FASTER, imports=[first])
    bobs = hosted.task(f"{HOLD}; {ASKS}", bob)
    assert 'Did you mean "decode"' in alice("graph", "run", "--temporal", "--workstream", "decod", code=2)
    found = alice.json("graph", "run", "--temporal")
    assert [each["id"] for each in found["verified"]] == [first, second] and not hosted.hosts(bobs)

    for_all = alice.start("graph", "run", "--temporal", "--all")
    until(lambda: hosted.hosts(bobs))
    hears(follower := bob.start("run", bobs, "--temporal", "--wait"), "It goes on if you leave")
    hosted.release(bobs)
    assert f"Task {bobs} (A Task) is waiting" in (said := ends(for_all, 5)) and f"iforge task tell {bobs}" in said
    bob("sync")
    bob("task", "tell", bobs, "Forty-two")
    ends(follower, 0)  # though the workflow that it joined ended with the graph run's turn


def test_stop_ends_a_task_a_graph_or_all_that_is_ones_own(hosted):
    hosted.configure(lost_after="12s")  # a stop is heard at a heartbeat
    alice, bob, worker = hosted.alice, hosted.clone("bob"), hosted.worker("w1")
    in_graph, one, rest = (hosted.task(HOLD) for _ in range(3))
    bobs = hosted.task(HOLD, bob)
    assert alice.json("graph", "run", in_graph, "--temporal", "--detach")["started"]
    assert "It was already running on Temporal" in alice("graph", "run", in_graph, "--temporal", "--detach")
    of_graph, of_one = (
        alice.start("graph", "run", in_graph, "--temporal", "--wait"),
        alice.start("run", one, "--temporal"),
    )
    alice("run", rest, "--temporal", "--detach")
    bob("run", bobs, "--temporal", "--detach")
    until(lambda: all(map(hosted.hosts, (in_graph, one, rest, bobs))))
    hears(of_graph, "It goes on if you leave")

    def at_work():
        return {each.environ()["IFORGE_TASK"] for each in hosted.agents(worker)}

    assert alice.json("stop", one, "--temporal") == {"stopped": [one]} and at_work() == {in_graph, rest, bobs}
    assert "was stopped" in ends(of_one, 1)
    assert "Nothing was running" in alice("stop", one, "--temporal")
    assert alice.json("stop", "graph", "--temporal") == {"stopped": ["graph", in_graph]} and at_work() == {rest, bobs}
    assert "was stopped" in ends(of_graph, 1)
    assert alice.json("stop", "--all", "--temporal") == {"stopped": [rest]} and at_work() == {bobs}


def test_a_stop_with_no_worker_does_not_end_the_next_run(hosted):
    alice, task_id = hosted.alice, hosted.task()
    assert "Nothing was running" in alice("stop", task_id, "--temporal")
    alice("run", task_id, "--temporal", "--detach")
    assert f"Stopped {task_id}" in alice("stop", task_id, "--temporal")
    alice("run", task_id, "--temporal", "--detach")
    hosted.worker("w1")
    hosted.reaches(task_id, "verified")


def test_the_work_goes_on_when_a_follower_or_a_worker_is_interrupted(hosted):
    hosted.configure(lost_after="12s")
    alice, worker, task_id = hosted.alice, hosted.worker("w1", "--json"), hosted.task(f"{HOLD}; {SOLVE}")
    followers = {signal.SIGINT: alice.start("run", task_id, "--temporal")}
    until(lambda: hosted.agents(worker))
    followers[signal.SIGTERM] = alice.start("graph", "run", "--temporal")
    for number, follower in followers.items():
        hears(follower, "It goes on if you leave")
        follower.send_signal(number)
        assert "stopped: interrupted." in ends(follower, 130).splitlines()
    for count, number in enumerate(followers, 1):
        worker.process.send_signal(number)
        assert worker.process.wait(60) == 130 and worker.log.read_text().count('"hint": "Its loops go on') == count
        worker.start()
    hosted.release(task_id)
    alice("run", task_id, "--temporal")
    assert hosted.hosts(task_id) == ["w1"]


def without_the_extra(forge):
    (folder := forge.root.with_name("site")).mkdir()
    (folder / "sitecustomize.py").write_text("import sys\nsys.modules['temporalio'] = None\n")
    forge.env["PYTHONPATH"] = str(folder)


def test_without_the_extra_only_commands_for_workers_fail_and_say_what_to_install(hosted):
    alice, task_id = hosted.alice, hosted.task()
    without_the_extra(alice)
    for line in COMMANDS:
        assert "pip install '.[temporal]'" in alice(*line.format(task_id).split(), code=1)
    for line in ("--help", "graph run", f"run {task_id}", "stop --all", "status", "sync"):
        alice(*line.split())
    turn = {"task": task_id, "agent": None, "usd": None, "off": "", "is_turn": False}
    assert "is verified" in alice("worker", f"--turn={json.dumps(turn)}")


@pytest.mark.parametrize("line", COMMANDS)
def test_with_no_server_namespace_or_team_the_message_says_what_to_do(hosted, line):
    alice, words = hosted.alice, line.format(hosted.task()).split()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        hosted.configure(address=(address := f"127.0.0.1:{deaf.getsockname()[1]}"))
        said = alice(*words, code=1)
    assert f"cannot reach Temporal at {address}: the connection is refused" in said
    assert "temporal server start-dev" in said and "team.temporal.address" in said and len(said.splitlines()) == 2
    hosted.configure(namespace="perf")
    assert "temporal operator namespace create --namespace perf" in alice(*words, code=2)
    alice.write("forge.yaml", "{}")
    assert "Add team.journal and team.blobs" in alice(*words, code=2)


def test_a_worker_says_once_that_the_server_is_away_and_mends_what_it_lost(hosted, tmp_path):
    (server := Temporal(tmp_path)).start()
    try:
        hosted.server = server
        hosted.configure(capability="1h")
        alice, worker, task_id = hosted.alice, hosted.worker("w1"), hosted.task(ASKS)
        follower = alice.start("run", task_id, "--temporal", "--wait")
        hears(follower, "is waiting")
        seen = len(worker.log.read_text().splitlines())
        server.kill()
        until(lambda: "cannot reach Temporal" in worker.log.read_text())
        time.sleep(6)  # the SDK logs only from a call's sixth retry on
        for path in tmp_path.glob("temporal.db*"):
            path.unlink()
        server.start()
        assert "run the command again" in ends(follower, 1)
        until(lambda: "is back" in worker.log.read_text())
        server.ask("schedule", "describe", f"--schedule-id={hosted.queue}-capability")
        said = [line for line in worker.log.read_text().splitlines()[seen:] if task_id not in line]
        assert [re.sub(r".*(cannot reach|is back).*", r"\1", line) for line in said] == ["cannot reach", "is back"]
    finally:
        server.kill()
