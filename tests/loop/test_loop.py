import json

import pytest
from support.coding import TASK, configure, handoffs
from support.forge import until

SOLVE = "echo 42 > engine/speed; end --candidate 'it is 42'"
TIERS = {"lower": "small", "mid": "medium", "strongest": "large"}


def run(forge, task_id, *more, code=0):
    return forge.json("run", task_id, *more, code=code)[0]


def test_what_failed_and_by_how_much_opens_the_next_block(coding):
    coding.agent(
        "echo fast > engine/speed; end --next 'Tune it' --exit 'It is tuned' --difficulty low",
        "echo 30 > engine/speed; end --candidate 'it is 30'",
        SOLVE,
    )
    task = run(coding, task_id := coding.code_task())
    assert (task["state"], task["summary"]) == ("verified", "it is 42")
    assert [len(block["verdicts"]) for block in task["blocks"]] == [0, 1, 1]
    first, second, third = (coding.brief(task_id, number) for number in (1, 2, 3))
    assert "Gate: unit.speed >= 42" in first and "engine/ is your worktree" in first and "## Playbook" in first
    assert "speed is no number" in second and "Then: Tune it" in second and "> said in block 1" in second
    assert "Sub-target: Mend what fell short: unit.speed >= 42 (measured 30)" in third


@pytest.mark.parametrize(
    ("claim", "says"),
    [
        ("echo 'All done, and verified!'", "gave no result: it changed nothing"),
        ("end --candidate 'done: it is 42'", "nothing differs from the baseline"),
        ("iforge task deliver $IFORGE_TASK --summary done", "nothing differs from the baseline"),
        ("echo 2 > engine/speed; end --candidate 'done: it is 42'", "already has its verdict: fail"),
        ("echo 'echo {\\\"speed\\\": 42}' > engine/check.sh; end --candidate done", "outside Scope"),
        ("""echo '{"handoff": "done", "verified": true}'""", 'unknown key "verified"'),
        ("""echo '{"handoff": "done"}'""", "exactly one of"),
        ("""echo '{"handoff": "do'""", "(malformed)"),
        ("""echo '{"handoff": "no way", "reject": "trust me"}'""", "no changed candidate has been measured"),
        ("echo oops; exit 3", "(crash): it exited with code 3"),
    ],
)
def test_a_word_without_the_work_ends_in_a_handoff(coding, claim, says):
    coding.agent(claim, stall_blocks=2)
    task = run(coding, coding.code_task(), code=3)
    assert task["state"] == "handed_off" and "stalled" in task["reason"]
    assert says in handoffs(task)[-1]
    assert all(task["handoff"].values()) and len(task["handoff"]) == 5


def test_done_is_no_result_even_where_the_baseline_would_pass(coding):
    coding.agent("end --candidate done", stall_blocks=1)
    assert not run(coding, coding.task(TASK.replace(">= 42", ">= 1")), code=3)["verdict"]


def test_a_script_that_only_edits_has_proposed_its_edit(coding):
    coding.agent("echo 42 > engine/speed")
    assert run(coding, coding.code_task())["state"] == "verified"


def test_a_stall_raises_the_tier_and_the_topology_with_the_reason_and_the_fallback(coding):
    coding.agent(
        "iforge exec $IFORGE_TASK -- true; end --next Rename --exit Renamed --difficulty low", "true", tiers=TIERS
    )
    routings = [block["routing"] for block in run(coding, coding.code_task(), code=3)["blocks"]][1:]
    assert [launch[2] for launch in coding.launches()][1:] == ["small", "medium", "large", "large", "large"]
    assert [routing["topology"] for routing in routings] == ["single", "single", "multi", "multi", "multi"]
    assert routings[0]["reason"] == "difficulty is low and context load is low" and "fallbacks" not in routings[0]
    assert "escalated after 2 blocks without progress" in routings[2]["reason"]
    assert routings[2]["fallbacks"] == ["mine has no sub-agents, so a single agent runs"]


@pytest.mark.parametrize(
    ("budget", "after", "says"),
    [
        ({"blocks": 2}, "", "budget of 2 blocks"),
        ({"usd": 1}, """echo '{"usage": {"usd": 0.6, "input_tokens": 7}}'""", "budget of 1 USD"),
        ({"hours": 0.004}, "test $IFORGE_BLOCK = 1 || sleep 60", "budget of 0.004 hours"),
    ],
)
def test_a_spent_budget_ends_in_a_handoff_from_which_a_new_task_continues(coding, budget, after, says):
    coding.agent(
        "echo 30 > engine/speed; end --candidate 30; " + after, "echo 40 > engine/speed; echo x > notes.txt; " + after
    )
    old = run(coding, coding.code_task(budget=budget), code=3)
    assert says in old["handoff"]["state"] and "(measured 30)" in old["handoff"]["judgments"]
    assert old["next"] == f"iforge task continue {old['id']}"
    coding.agent("test -f notes.txt && echo $(($(cat engine/speed) + 2)) > engine/speed; end --candidate two-more")
    new = run(coding, coding.json("task", "continue", old["id"])["id"])
    assert (new["state"], new["contract_hash"], new["commits"]["baseline"]) == (
        "verified",
        old["contract_hash"],
        old["commits"]["baseline"],
    )
    brief = coding.brief(new["id"], 1)
    assert "Go on from the Follow-up Handoff" in brief and f"(assumed, Task {old['id']}) start: " in brief


def test_a_task_with_no_limit_gets_one_that_a_person_can_extend(coding):
    coding.agent("end --question 'Which?'")
    task_id = run(coding, coding.code_task(), code=5)["id"]
    assert coding.json("task", "extend", task_id, "--blocks", 5)["budget"] == {"blocks": 25, "hours": 24}


def test_a_rejection_cites_a_measured_candidate(coding):
    coding.agent("end --reject lazy || { echo 2 > engine/speed; end --candidate 2; }", "end --reject 'no more than 2'")
    task = run(coding, coding.code_task(), code=1)
    assert (task["state"], task["reason"], len(task["blocks"])) == ("rejected", "no more than 2", 2)


def test_a_detached_loop_asks_notifies_waits_and_goes_on(coding):
    question = 'May I $(touch pwned) "round"?'
    coding.agent(
        f"echo working; end --question '{question}'",
        SOLVE,
        forge={"notify": 'echo "$IFORGE_STATE $IFORGE_REASON" >> told'},
    )
    task_id, told = coding.code_task(), coding.root / "told"
    coding("run", task_id, "--detach")
    until(lambda: told.exists() and told.read_text())
    assert told.read_text() == f"waiting the agent asks: {question}\n"
    (item,) = coding.json("status")["needs_you"]
    assert (item["waits_for"], item["next"], item["spent"]["blocks"]) == (
        "answer",
        f"iforge task tell {task_id} ANSWER",
        1,
    )
    follow = coding.start("logs", "-f", task_id)
    coding("task", "tell", task_id, "Yes, up.")
    assert "mine: working" in follow.communicate()[0]
    assert "The person said, at block 1: Yes, up." in coding.brief(task_id, 2)
    assert told.read_text().splitlines()[1].startswith("verified ") and not (coding.root / "pwned").exists()
    assert "best:" not in (text := coding("status")) and "spent: 2 of 20 blocks" in text and "task accept" in text


def test_a_pause_stops_the_agent_and_the_same_block_goes_on_after_it(coding):
    coding.agent(f"test -f began || {{ touch began; sleep 60; }}; {SOLVE}")
    coding("run", task_id := coding.code_task(), "--detach")
    until((coding.root / ".forge/work" / task_id / "began").exists)
    assert [item["id"] for item in coding.json("status")["running"]] == [task_id]
    coding("task", "pause", task_id)
    until(lambda: coding.show(task_id)["blocks"][0]["runs"])
    assert not coding.processes("sleep")
    coding("task", "resume", task_id)
    until(lambda: coding.show(task_id)["state"] == "verified")
    (block,) = coding.show(task_id)["blocks"]
    assert [each.get("fault") for each in block["runs"]] == ["interrupted", None]


def test_a_hung_agent_is_stopped_with_all_that_it_started(coding):
    coding.agent("setsid sleep 600 & sleep 600", SOLVE, silence="6s")
    task = run(coding, coding.code_task())
    assert "(silent): it printed nothing for 6 s" in handoffs(task)[0] and not coding.processes()


def test_a_rate_limit_is_waited_out_and_costs_no_block(coding):
    limited = """echo '{"error": "429 Too Many Requests"}'"""
    coding.agent(f"if [ $(wc -l < $NOTES/launches) -lt 3 ]; then {limited}; else {SOLVE}; fi", retry="1s")
    out, err = coding.start("run", task_id := coding.code_task(), "--json").communicate()
    assert (json.loads(out)[0]["state"], len(coding.show(task_id)["blocks"])) == ("verified", 1)
    assert "mine is over its rate limit, and tries again in 1 s" in err and "tries again in 2 s" in err


def test_an_agent_that_cannot_start_waits_for_a_person_and_spends_nothing(coding):
    configure(coding, {"mine": {"runtime": "command", "command": "./missing.sh"}})
    task = run(coding, coding.code_task(), code=5)
    assert task["waits_for"] == "repair" and "missing.sh" in task["reason"]
    coding.agent(SOLVE)
    assert len(run(coding, task["id"])["blocks"]) == 1


def test_no_agent_runs_unless_it_is_named_or_configured(coding):
    task_id = coding.code_task()
    assert "Name an agent" in coding("run", task_id, code=2)
    assert 'Did you mean "claude"' in coding("run", task_id, "--agent", "cluade", code=2)
    coding.write("forge.yaml", "agents:\n  mine:\n    runtime: codx\n")
    assert 'forge.yaml:3: unknown runtime "codx". ' in " ".join(coding("run", task_id, code=2).split())
    configure(coding, {"claude": {"runtime": "claude", "env": {"PATH": "/nowhere"}}})
    assert "claude is not on the PATH" in coding("run", task_id, "--detach", code=2)
    assert coding.show(task_id)["state"] == "open"


def test_the_channel_offers_only_an_agents_operations_on_its_own_task(coding):
    other = coding.code_task()
    refused = {
        "task accept $IFORGE_TASK": "T7",
        "approve $IFORGE_TASK": "T7",
        "task extend $IFORGE_TASK --blocks 9": "T7",
        "task new ../../../task.yaml": "T7",
        "run $IFORGE_TASK": "T7",
        "verify $IFORGE_TASK": "L6",
        f"exec {other} -- true": "G3",
        f"block end {other} --handoff x --question y": "G3",
        f"stop {other}": "G3",
    }
    tries = "; ".join(f"iforge {line} 2>&1 | head -1 >> $NOTES/refusals" for line in refused)
    coding.agent(
        f"{tries}; iforge exec $IFORGE_TASK --repo engine -- sh -c 'echo 42 > speed; exit 7'; end --candidate $?"
    )
    task = run(coding, coding.code_task())
    assert [line[7:9] for line in (coding.notes / "refusals").read_text().splitlines()] == list(refused.values())
    assert (task["summary"], task["blocks"][0]["executions"][0]["code"]) == ("7", 7)
    assert coding.show(other)["state"] == "open"


def test_an_agent_tunes_a_server_and_its_own_deployment_ends_with_its_block(coding):
    coding.point(diary=str(coding.notes / "diary"))
    task_id = coding.task(
        "context: {point: point.yaml}\nscope: {may_change: {runtime.args.token-ms: any}}\n"
        "acceptance: [output_throughput >= +10%]"
    )
    coding.agent(
        "iforge task set $IFORGE_TASK runtime.args.token-ms=2 && iforge deploy $IFORGE_TASK && end --candidate 2ms"
    )
    assert run(coding, task_id)["changes"] == {"runtime.args.token-ms": 2}
    assert (coding.notes / "diary").read_text().count('"launch"') == 3 and not coding.processes()


def test_detached_tasks_run_at_once_and_one_waits_for_its_import(coding):
    coding.agent(f"until [ $(wc -l < $NOTES/launches) -ge 2 ]; do sleep 0.1; done; {SOLVE}; date +4%N > engine/speed")
    first, second = coding.code_task(), coding.code_task()
    third = coding.task(TASK.replace("repos: [engine]", f"imports: [{first}]"))
    coding("run", first, second, third, "--detach")
    until(lambda: coding.json("status")["counts"] == {"verified": 3})
    assert coding.launches()[2][0] == third


@pytest.mark.parametrize("ending", ["""echo '{"error": "401"}'""", "exit 127"])
def test_code_that_a_failing_agent_left_is_reviewed_too(coding, ending):
    configure(coding, {"mine": {"runtime": "command", "command": f"echo 42 > engine/speed; {ending}"}})
    assert "[G8]" in coding("verify", run(coding, coding.code_task(), code=5)["id"], code=5)


def test_a_script_that_prints_before_each_outage_is_not_tried_for_ever(coding):
    coding.agent("""echo starting; echo '{"error": "connection refused"}'""", retry="0.001s")
    assert "in 10 tries" in run(coding, coding.code_task(), code=5)["reason"]


def test_a_last_question_and_its_answer_are_handed_on(coding):
    coding.agent("""echo '{"handoff": "Stuck", "question": "Which colour?", "usage": {"usd": 2}}'""")
    coding("task", "tell", task_id := run(coding, coding.code_task(budget={"blocks": 1}), code=5)["id"], "Blue.")
    task = run(coding, task_id, code=3)
    assert task["handoff"]["questions"] == "The agent asked: Which colour?\nThe person said: Blue."
    assert task["spent"]["usd"] == 2


def test_a_detached_loop_replaces_one_that_waits(coding):
    other = {"runtime": "command", "command": """echo 42 > engine/speed; echo '{"model": "second"}'"""}
    coding.agent("end --question Which", forge={"agents": {"other": other}})
    coding("run", task_id := coding.code_task(), "--detach")
    until(lambda: "is waiting" in coding("logs", task_id))
    coding("run", task_id, "--detach", "--agent", "other")
    coding("task", "tell", task_id, "That one.")
    until(lambda: coding.show(task_id)["state"] == "verified")
    assert len(coding.launches()) == 1
