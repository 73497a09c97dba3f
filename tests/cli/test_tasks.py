"""A Task's life through the command line."""

import json
import signal
import sys

import pytest
from support.forge import is_alive, until

from inferforge.git import git

SWEEP = """
context: {point: point.yaml}
scope: {may_change: {runtime.args.token-ms: %s}}
acceptance: [output_throughput >= +10%%]
"""
# A check whose one metric is the arm's SPEED, times a noise that depends on the pair.
SCORE = "import os, random; print('{\"speed\": %f}' % (float(os.environ['SPEED']) * random.uniform(1, 1.0001)))"
TIMED = f"""
context: {{point: speed.yaml}}
scope: {{may_change: {{runtime.env.SPEED: %s}}}}
verification: {{micro: {{kind: command, run: {sys.executable} -S score.py}}}}
acceptance: [micro.speed >= +3%%]
"""


@pytest.fixture
def timed(workspace):
    """Makes Tasks that need no server."""
    text = (workspace.root / workspace.point()).read_text()
    workspace.write("speed.yaml", text.replace("  args:", "  env: {SPEED: 100}\n  args:"))
    workspace.write("score.py", SCORE)
    return lambda values, more="": workspace.task(TIMED % values + more)


def states(task):
    return task["state"], [block["verdicts"][-1]["verdict"] for block in task["blocks"]]


def test_a_sweep_stops_at_the_first_candidate_that_passes(workspace):
    workspace.point()
    task_id = workspace.task(SWEEP % "[20, 60, 2, 1]")
    (task,) = workspace.json("run", task_id[:4], "--agent", "sweep")
    assert states(task) == ("verified", ["fail", "pass"])
    assert task["changes"] == {"runtime.args.token-ms": 2}
    assert task["blocks"][0]["routing"]["executor"] == "sweep"

    (trial,) = workspace.json("task", "evidence", task_id)["trials"]
    assert trial["points"]["candidate"]["runtime"]["args"]["token-ms"] == 2
    assert task["verdict"]["tool"] in workspace("doctor")
    cell = next(run for run in trial["runs"] if run["check"] == "serve")["sample"]["detail"]
    assert len(next(iter(cell.values()))["report"]["requests"]["ttft"]) == 4
    assert git(workspace.root / "journal", "status", "--porcelain") == ""

    assert f"iforge task accept {task_id}" in workspace("status")
    assert "frozen" in workspace("task", "set", task_id, "runtime.args.token-ms=1", code=1)
    assert workspace.json("task", "accept", task_id)["state"] == "delivered"
    assert "Nothing needs you" in workspace("status")
    assert "never reopens" in workspace("task", "abandon", task_id, code=1)


def test_when_every_candidate_fails_the_task_is_rejected_with_evidence(workspace, timed):
    (task,) = workspace.json("run", timed("[90, 101]"), code=1)
    assert states(task) == ("rejected", ["fail", "fail"])
    assert "measured -10.0%" in task["reason"]


def test_a_small_gain_is_confirmed_and_successors_inherit_the_count(workspace, timed):
    first = timed("[110]")
    (task,) = workspace.json("run", first)
    assert (task["verdict"]["pairs"], task["verdict"]["gates"][0]["confidence"]) == (4 + 6, pytest.approx(1 - 0.04 / 3))
    second = workspace.json("task", "supersede", first, "task.yaml")["id"]
    (task,) = workspace.json("run", second)
    assert (task["supersedes"], task["verdict"]["gates"][0]["confidence"]) == (first, pytest.approx(1 - 0.04 / 9))
    assert workspace.json("task", "show", first)["successor"] == second


def test_a_spent_budget_ends_in_a_handoff_that_a_new_task_can_import(workspace, timed):
    first = timed("[90, 80, 200]", "budget: {blocks: 1}")
    workspace("task", "extend", first, "--blocks", 1)
    (task,) = workspace.json("run", first, code=3)
    assert states(task) == ("handed_off", ["fail", "fail"])
    assert task["handoff"]["start"] == "Try runtime.env.SPEED=200."

    imports = TIMED.replace("point: speed.yaml", "imports: [%s]")
    assert workspace.json("run", workspace.task(imports % (first, 200)), code=1)["error"]["rule"] == "R3"
    (task,) = workspace.json("run", workspace.task(imports % (f"{{task: {first}, also: [handed_off]}}", 200)))
    assert [item["status"] for item in task["context"]] == ["verified"] * 2 + ["assumed"] * 5
    assert {item["source"] for item in task["context"]} == {f"Task {first}"}


def test_a_task_builds_on_the_verified_point_that_it_imports(workspace, timed):
    head = "title: T\ntype: code\ngoal: G\n"
    later = head + TIMED.replace("point: speed.yaml", "imports: [first]") % "[150, 400]"
    workspace.write("both.yaml", f"{later}---\nkey: first\n{head}{TIMED % '[200]'}")
    first, second = (task["id"] for task in workspace.json("task", "new", "both.yaml"))
    _, task = workspace.json("run", second, first)
    assert states(task) == ("verified", ["fail", "pass"])
    assert task["baseline"]["runtime"]["env"] == {"SPEED": 200}


def test_listed_points_and_combinations_are_swept(workspace, timed):
    workspace.write("slow.yaml", (workspace.root / "speed.yaml").read_text().replace("100", "50"))
    workspace.write("check.sh", 'test "$A$B" = 11')
    task_id = workspace.task("""
context: {point: speed.yaml}
candidates: [slow.yaml]
scope: {may_change: {runtime.env.A: [1], runtime.env.B: [1]}}
verification: {unit: {kind: command, run: sh check.sh}}
""")
    (task,) = workspace.json("run", task_id)
    assert states(task) == ("verified", ["fail", "fail", "fail", "pass"])
    assert task["changes"] == {"runtime.env.A": 1, "runtime.env.B": 1}


def test_by_hand_an_unchanged_candidate_gets_its_stored_verdict(workspace, timed):
    task_id = timed("any")
    assert workspace.json("task", "reject", task_id, "--reason", "a hunch", code=1)["error"]["rule"] == "T5"
    assert workspace.json("task", "set", task_id, "accelerator.model=B200", code=1)["error"]["rule"] == "T4"
    workspace("task", "set", task_id, "runtime.env.SPEED=50")
    assert "SPEED: 100 → 50" in workspace("task", "diff", task_id)
    first, second = (workspace.json("verify", task_id, code=1) for _ in range(2))
    assert first["evidence"] == second["evidence"] != workspace.json("verify", task_id, "--again", code=1)["evidence"]
    assert states(workspace.json("task", "show", task_id)) == ("running", ["fail", "fail"])
    assert "nothing is running it" in workspace("status")
    assert workspace.json("task", "reject", task_id, "--reason", "half as fast")["state"] == "rejected"


def test_the_contract_is_frozen_with_its_point_and_data(workspace):
    workspace.point()
    workspace.write("quiz.jsonl", json.dumps({"question": "Double 2", "answer": 5}))
    task_id = workspace.task("""
context: {point: point.yaml}
verification: {quiz: {kind: accuracy, dataset: quiz.jsonl}}
acceptance: [quiz.accuracy >= 0.9]
""")
    frozen = workspace.json("task", "show", task_id)["contract_hash"]
    workspace.point(garble=1)
    workspace.write("quiz.jsonl", json.dumps({"question": "Double 2", "answer": 4}))
    workspace("task", "clarify", task_id, "Any accuracy will do.")
    assert workspace.json("verify", task_id, code=1)["launches"] == {"candidate": 1}
    assert workspace.json("task", "show", task_id)["contract_hash"] == frozen

    (log,) = (workspace.root / "journal/tasks").rglob("*.jsonl")
    log.write_text(log.read_text().replace(">= 0.9", ">= 0.0"))
    assert workspace.json("verify", task_id, "--again", code=1)["error"]["rule"] == "T4"
    assert "edited after it froze" in workspace("doctor", code=1)


@pytest.mark.parametrize(
    ("check", "gate", "code", "says"),
    [
        ("run: 'echo it broke; exit 7'", "unit", 1, "it broke"),
        ("run: sleep 300, timeout: 0.2s", "unit", 1, "within its timeout"),
        ("""run: 'echo ''{"tflops": 70}''; echo a warning >&2'""", "unit.tflops >= 60", 0, "self-reported"),
        ("""run: 'echo ''{"tflops": 70}'''""", "unit.tflop >= 60", 4, 'Did you mean "tflops"?'),
        ("""run: 'echo ''{"tflops": NaN}'''""", "unit.tflops <= 60", 4, "did not measure"),
    ],
)
def test_a_command_check_needs_no_point(workspace, check, gate, code, says):
    task_id = workspace.task(f"verification: {{unit: {{kind: command, {check}}}}}\nacceptance: [{gate}]")
    assert says in workspace("verify", task_id, code=code)


def test_cheap_checks_run_first_and_all_checks_share_a_launch(workspace):
    workspace.point()
    checks = """
context: {point: point.yaml}
verification:
  serve: {kind: serving}
  smoke: {kind: command, run: "%s -c 'import urllib.request as r; r.urlopen(\\"{url}/health\\")'"}
  unit: {kind: command, run: test -f ready}
"""
    task_id = workspace.task(checks % sys.executable)
    assert workspace.json("verify", task_id, code=1)["launches"] == {}
    workspace.write("ready", "")
    assert workspace.json("verify", task_id, "--again")["launches"] == {"candidate": 1}


def test_a_check_may_run_at_a_point_of_its_own(workspace):
    workspace.point()
    workspace.point("long.yaml", traffic={"input_len": 99, "output_len": 4, "concurrency": 2, "requests": 2})
    task_id = workspace.task("""
context: {point: point.yaml}
scope: {may_change: {runtime.args.token-ms: any}}
verification: {long: {kind: serving, point: long.yaml}}
acceptance: [long.e2e.mean <= 1min]
waive: {correctness: it would launch the baseline too}
""")
    workspace("task", "set", task_id, "runtime.args.token-ms=1")
    assert workspace.json("verify", task_id)["gates"][0]["cell"].startswith("input_len=99")
    assert [launch["token_ms"] for launch in workspace.diary("launch")] == [1]


def test_a_document_is_delivered_through_a_persons_review(workspace):
    task_id = workspace.task("exit: {artifacts: [report.md]}")
    assert workspace.json("task", "deliver", task_id, code=1)["error"]["rule"] == "T5"
    report = workspace.root / workspace.json("task", "path", task_id)["path"] / "report.md"
    report.write_text("A draft")
    workspace("task", "deliver", task_id, "--summary", "It is the scheduler.", code=5)
    assert "review report.md" in workspace("status")
    workspace("deny", task_id, "--reason", "no evidence")
    assert "no evidence" in workspace("verify", task_id, code=1)
    report.write_text("With evidence")
    workspace("verify", task_id, code=5)
    workspace("approve", task_id)
    report.write_text("Something else")
    workspace("verify", task_id, code=5)
    workspace("approve", task_id)
    assert list(workspace.json("verify", task_id)["artifacts"]) == ["report.md"]


def test_blocks_and_handoffs_by_hand(workspace):
    task_id = workspace.task("")
    workspace("block", "open", task_id, "Read the trace", "--exit", "a hot spot is named")
    assert workspace.json("block", "open", task_id, "More", "--exit", "x", code=1)["error"]["rule"] == "L2"
    assert workspace.json("block", "close", task_id, "It is the MoE.")["state"] == "running"
    fields = [word for name in ("done", "state", "judgments", "questions") for word in (f"--{name}", name)]
    assert "--start" in workspace("task", "handoff", task_id, *fields, code=2)
    workspace("task", "handoff", task_id, *fields, "--start", "here\x1b[2J")
    assert "  start: here\n" in workspace("task", "show", task_id)


def test_a_broken_baseline_waits_for_a_person_and_rejects_nothing(workspace):
    text = (workspace.root / workspace.point()).read_text()
    workspace.write("point.yaml", text.replace("command: ", "command: test -f installed && "))
    task_id = workspace.task(SWEEP % "[2, 1]")
    assert states(workspace.json("run", task_id, code=5)[0]) == ("waiting", ["invalid"])
    workspace.write("installed", "")
    assert states(workspace.json("run", task_id)[0]) == ("verified", ["invalid", "pass"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_was_broken_off_resumes_in_the_same_block(workspace, number):
    workspace.point(token_ms=40)
    task_id = workspace.task(SWEEP % "[2]")
    driver = workspace.start("run", task_id)
    until(lambda: any(request["measured"] for request in workspace.diary("request")))
    driver.send_signal(number)
    driver.communicate()
    survived = [is_alive(launch["pid"]) for launch in workspace.diary("launch")]
    assert survived == [number == signal.SIGKILL] * 2
    assert states(workspace.json("run", task_id)[0]) == ("verified", ["pass"])
    assert len(workspace.diary("launch")) == (2 if number == signal.SIGKILL else 4), "live servers are attached to"


def test_one_driver_at_a_time_and_a_pause_breaks_it_off(workspace):
    workspace.point(token_ms=1000)
    task_id = workspace.task(SWEEP % "[900]")
    driver = workspace.start("run", task_id)
    until(lambda: workspace.diary("launch"))
    for command in ("run", "verify", "stop"):
        assert "another process" in workspace(command, task_id, code=1)
    workspace("task", "pause", task_id)
    assert driver.wait() == 5
    assert f"iforge task resume {task_id}" in workspace("run", task_id, code=5)
    assert workspace.json("task", "resume", task_id)["state"] == "running"


def test_a_detached_run_can_be_followed(workspace, timed):
    task_id = timed("[200]")
    workspace("run", task_id, "--detach")
    assert "PASS" in workspace("logs", task_id, "--follow")
    assert workspace.json("task", "list", "--state", "verified")[0]["id"] == task_id


def test_stopping_a_detached_run_records_no_verdict(workspace):
    workspace.point(token_ms=1000)
    task_id = workspace.task(SWEEP % "[900]")
    workspace("run", task_id, "--detach")
    until(lambda: any(request["measured"] for request in workspace.diary("request")))
    assert workspace.json("status")["running"][0]["id"] == task_id
    workspace("stop", task_id)
    assert workspace.json("task", "show", task_id)["verdict"] is None
    assert "server_args" in workspace("logs", task_id, "--arm", "baseline")
