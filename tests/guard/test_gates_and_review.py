import json

import pytest
from support.coding import TASK, handoffs
from support.upstream import commit, git

from inferforge.tasks.reviews import identity

SOLVE = "echo 42 > engine/speed"
PUSH = 'iforge repo push $IFORGE_TASK; echo $? >> "$NOTES/codes"'


def branches(tmp_path):
    return git(tmp_path / "up", "for-each-ref", "--format=%(refname:short)").split()


def test_a_push_waits_for_a_person_and_an_approval_covers_it_once(coding, tmp_path):
    coding.agent(f"{SOLVE}; iforge repo push $IFORGE_TASK && iforge repo push $IFORGE_TASK; sleep 5")
    (task,) = coding.json("run", task_id := coding.code_task(), code=5)
    assert f"push engine at {task['commits']['candidate']['engine']} to forge/{task_id} of {tmp_path}/up" in coding(
        "status"
    )
    assert branches(tmp_path) == ["main"]
    coding("approve", task_id)
    assert coding.json("run", task_id, code=5)[0]["waits_for"] == "approval"
    assert branches(tmp_path) == [f"forge/{task_id}", "main"]
    coding("deny", task_id, "--reason", "Once will do")
    coding.agent("iforge repo push $IFORGE_TASK 2> $NOTES/said; end --candidate 42")
    assert len(coding.json("run", task_id)[0]["blocks"]) == 1
    assert "a person denied this: Once will do" in (coding.notes / "said").read_text()


def test_a_listed_remote_needs_no_approval_unless_the_task_gates_it_and_no_other_is_allowed(coding, tmp_path):
    git(coding.root / "stack/engine", "remote", "add", "public", tmp_path / "up")
    coding.agent(f"{SOLVE}; {PUSH.replace(';', ' --remote public;')}; {PUSH}", forge={"guard": {"remotes": ["origin"]}})
    coding("run", free := coding.code_task())
    assert (coding.notes / "codes").read_text().split() == ["1", "0"]
    coding("run", coding.code_task(human_gates=["push"]), code=5)
    assert branches(tmp_path) == [f"forge/{free}", "main"]


def test_a_key_anywhere_in_the_history_stops_a_push(coding, tmp_path):
    repo = coding.root / coding("task", "path", task_id := coding.code_task()).strip() / "engine"
    commit(repo, {"speed": "hf_" + "aB" * 17})
    commit(repo, {"speed": "42"})
    assert "has a key in speed" in coding("repo", "push", task_id, code=1) and branches(tmp_path) == ["main"]


@pytest.mark.parametrize(
    ("line", "message", "place"), [("++ {}", "Try", "speed"), ("42", "Try\n\n+++ b/x\n{}", "its message")]
)
def test_a_key_beside_what_looks_like_a_patch_stops_a_push(coding, line, message, place):
    repo = coding.root / coding("task", "path", task_id := coding.code_task()).strip() / "engine"
    (repo / "speed").write_text(line.format(key := "hf_" + "aB" * 17))
    git(repo, "commit", "--all", "--message", message.format(key))
    assert f"has a key in {place}" in coding("repo", "push", task_id, code=1)


def test_the_socket_holds_a_gated_command_and_refuses_a_forbidden_one(coding):
    coding.agent(
        f"iforge exec $IFORGE_TASK -- pkill -f nothing-has-this-name 2> $NOTES/said; "
        f"iforge exec $IFORGE_TASK -- echo soak && {SOLVE}",
        forge={"guard": {"ask": ["echo soak"]}},
    )
    (task,) = coding.json("run", coding.code_task(), code=5)
    assert task["reason"].endswith(": echo soak") and "[G3]" in (coding.notes / "said").read_text()
    coding("approve", task["id"])
    assert [each["command"] for each in coding.json("run", task["id"])[0]["blocks"][0]["executions"]] == ["echo soak"]


def checker(script):
    line = f"cat > $NOTES/review; echo x >> $NOTES/reviews; {script}"
    return {"agents": {"checker": {"runtime": "command", "command": line}}}


def says(model, *findings):
    return f"echo '{json.dumps({'model': model})}'; echo '{json.dumps({'findings': findings})}'"


def test_a_blocking_finding_fails_the_candidate_and_an_answer_is_reviewed_without_measuring_again(coding):
    coding.env["NOTES"] = str(coding.notes)
    objection = says("other", {"severity": "blocking", "where": "speed:1", "text": "42 overflows"})
    writes = "echo 1 > engine/speed || iforge task set $IFORGE_TASK a=1 2> $NOTES/said"
    script = f"{writes}; if grep -q 'it cannot' $NOTES/review; then {says('other')}; else {objection}; fi"
    coding.agent(
        f"{SOLVE}; end --candidate 42", "end --candidate 42", "end --candidate 'it cannot'", forge=checker(script)
    )
    (task,) = coding.json("run", coding.code_task())
    first, _, last = (block["verdicts"] for block in task["blocks"])
    assert (first[0]["verdict"], first[0]["evidence"]) == ("fail", last[0]["evidence"])
    assert "already has its verdict" in handoffs(task)[1] and "blocking: speed:1: 42 overflows" in coding.brief(
        task["id"], 2
    )
    assert (last[0]["gates"][-1]["origin"], last[0]["gates"][-1]["notes"]) == ("G8", ["reviewed by other"])
    prompt = (coding.notes / "review").read_text()
    assert "+42" in prompt and "pass: unit.speed >= 42" in prompt and "42 overflows" in prompt
    assert "A reviewer only reads" in (coding.notes / "said").read_text()
    coding("reproduce", task["id"])


@pytest.mark.parametrize(
    ("script", "why"),
    [
        (says("vendor/Coder-1-20260101"), "coder-1 ran, which also worked on the change"),
        ("echo '{\"findings\": []}'", "it is not known which model ran"),
        ('echo \'{"model": "other"}\'; echo Looks good', "no findings in the form"),
        ("echo x; exit 1", "crash"),
    ],
)
def test_with_no_second_model_a_person_reviews_and_only_what_has_passed(coding, script, why):
    coding.env["NOTES"] = str(coding.notes)
    coding.agent("echo 30 > engine/speed", SOLVE, forge=checker(script))
    text = coding("run", task_id := coding.code_task(), code=5)
    assert why in text and "review engine/speed" in text and (coding.notes / "reviews").read_text() == "x\n"
    assert "42.0" in coding("task", "show", task_id)
    coding("approve", task_id)
    assert "unit.speed >= 42: pass" not in coding("run", task_id)  # it is not measured again


def test_a_persons_own_change_needs_no_review_but_one_handed_on_by_an_agent_does(coding):
    coding.agent(f"{SOLVE}; end --next a --exit b", forge={"guard": {"reviewers": []}})
    coding("exec", own := coding.task(TASK), "--", "sh", "-c", SOLVE)
    coding("verify", own)
    coding("run", begun := coding.code_task(budget={"blocks": 1}), code=3)
    assert "[G8]" in coding("verify", coding.json("task", "continue", begun)["id"], code=5)


def test_a_model_has_one_identity_under_all_its_names():
    names = [
        "claude-opus-4-5",
        "us.anthropic.claude-opus-4-5-20251101-v1:0",
        "anthropic/claude-opus-4.5",
        "claude-opus-4-5[1m]",
    ]
    assert len(set(map(identity, [*names, "claude-opus-4-5@20251101"]))) == 1 and identity("gpt-5") != identity(
        "gpt-5.1"
    )
