"""Returning what fell short to successors of the Tasks at fault."""

import json

import pytest

from inferforge.delivery import faults, rework
from inferforge.errors import BadInput, ForgeError
from inferforge.loop.brief import brief
from inferforge.ops import define, delivery, graph, release, steer, work
from inferforge.ops.caller import Caller
from inferforge.progress import Progress
from inferforge.tasks import planning
from inferforge.tasks.events import Edge
from inferforge.tasks.life import Actor

A, B = "runtime.env.A", "runtime.env.B"


def imports(task):
    return sorted(each.task for each in task.imports)


def failed_evaluation(shop, score="A > 2", values=(1, 2, 3)):
    """Two Code Tasks, their Integration, and an Evaluation that the first one's value fails."""
    a, b = shop.swept("A", list(values)), shop.swept("B", [1, 2])
    integration = shop.run(shop.new("integration", a, b)).id
    evaluation = shop.run(shop.judge("evaluation", integration, score=f"A == 0 || {score}"))
    assert evaluation.state == "rejected"
    return a, b, integration, evaluation.id


def test_each_round_redoes_the_task_that_the_evidence_names_until_the_release_can_go(shop):
    a, b, integration, evaluation = failed_evaluation(shop)
    waiting = shop.new("release", evaluation)
    assert rework.due(shop.workspace, shop.load(evaluation)) == 1
    made = shop.forge.json("graph", "rework", evaluation, "--reason", "too slow")
    assert [each["supersedes"] for each in made] == [a, integration, evaluation]
    code, merge, judge = (shop.load(each["id"]) for each in made)
    assert (imports(merge), imports(judge)) == (sorted([code.id, b]), [merge.id])
    assert imports(shop.load(waiting)) == [judge.id]
    for task in (code, merge, judge):
        assert task.contract == shop.load(task.supersedes).contract
        assert Edge(evaluation, task.id, "control", does="returns") in task.edges
    assert [shop.load(each).state for each in (a, b, evaluation)] == ["superseded", "verified", "rejected"]
    assert "too slow" in shop.load(a).reason and rework.due(shop.workspace, shop.load(evaluation)) is None
    assert f"Task {evaluation} found: fail: limit.score >= 1" in planning.next_target(code).sub_target

    assert [shop.run(each.id).state for each in (code, merge, judge)] == ["verified", "verified", "rejected"]
    assert f"(verified, Task {evaluation}) found wanting: fail: limit.score" in brief(
        shop.workspace, shop.load(code.id)
    )
    assert rework.due(shop.workspace, shop.load(judge.id)) == 2
    second = [shop.run(each.id) for each in delivery.rework(shop.caller, judge.id)]
    assert [verdict.changes for verdict in second[0].verdicts] == [{A: 3}]
    assert (second[2].state, second[2].changes, second[2].returned.round) == ("verified", {A: 3, B: 1}, 2)
    assert imports(shop.load(waiting)) == [second[2].id]


def test_no_returned_value_passes_again_by_hand_or_by_sweep_even_after_a_handoff(shop):
    *_, evaluation = failed_evaluation(shop, values=(1, 2))
    first = [shop.run(each.id) for each in delivery.rework(shop.caller, evaluation)]
    code = delivery.rework(shop.caller, first[-1].id)[0]
    shop.runs()
    stopped = shop.run(code.id)
    assert (stopped.state, stopped.blocks) == ("handed_off", []) and "no other is listed" in stopped.reason
    again = define.continue_from(shop.caller, code.id).id
    for value, by in ((2, first[-1].id), (1, evaluation)):
        work.set_candidate(shop.caller, again, [f"{A}={value}"])
        verdict = work.verify(shop.caller, again, again=True)
        assert verdict.verdict == "fail" and f"Task {by} returned this very candidate" in verdict.why
    assert shop.runs() == []


def test_returned_code_is_where_the_successor_begins_and_must_change_and_what_built_on_it_follows(shop):
    shop.add_repo()
    below = shop.coded({"a": "1\n"})
    above = shop.coded({"b": "1\n"}, below)
    check = {"kind": "command", "repo": "engine", "run": "grep -x 2 a && grep -x 1 b"}
    failed = shop.run(shop.new("integration", above, verification={"both": check})).id
    code, middle, merge = delivery.rework(shop.caller, failed, [below[:5]])
    assert (code.supersedes, middle.supersedes, middle.returned, imports(middle)) == (below, above, None, [code.id])
    assert (shop.folder(code.id) / "a").read_text() == "1\n"
    assert shop.edited(code.id, {"a": ""}).verdict == "fail"
    assert "returned this very candidate" in shop.edited(code.id, {"a": "1\n"}).why  # in a new commit
    assert shop.edited(code.id, {"a": "2\n"}).verdict == shop.edited(middle.id, {}).verdict == "pass"
    merged = shop.run(merge.id)
    assert (merged.state, merged.baseline_commits) == ("verified", shop.load(below).start)


def test_after_a_conflict_the_later_task_is_redone_on_top_of_the_one_that_it_conflicts_with(shop):
    shop.add_repo()
    first, other, later = shop.coded({"a": "1\n"}), shop.coded({"c": "1\n"}), shop.coded({"a": "2\n"})
    integration = shop.load(shop.new("integration", first, other, later))
    assert faults.conflicts(shop.workspace, integration) == [("engine/a", later, (first,), True)]
    assert rework.due(shop.workspace, integration) == 1 and shop.load(integration.id) == integration
    code, merge = delivery.rework(shop.caller, integration.id)
    assert (code.supersedes, imports(code), imports(merge)) == (later, [first], sorted([first, other, code.id]))
    assert (shop.folder(code.id) / "a").read_text() == "1\n"
    assert f"iforge task diff {later}" in planning.next_target(code).sub_target
    assert shop.edited(code.id, {"a": "1\n2\n"}).verdict == "pass"
    assert shop.run(merge.id).verdicts[-1].paths == ("engine/a", "engine/c")


def test_of_two_values_for_one_dimension_the_later_is_tried_against_the_earlier(shop):
    first, later = shop.swept("A", [1]), shop.swept("A", [2])
    integration = shop.new("integration", first, later)
    assert faults.conflicts(shop.workspace, shop.load(integration)) == [(A, later, (first,), False)]
    code, merge = (shop.run(each.id) for each in delivery.rework(shop.caller, integration))
    assert (code.baseline.runtime.env, code.changes) == ({"A": 1}, {A: 2})
    assert (merge.state, merge.baseline.runtime.env, merge.changes) == ("verified", {}, {A: 2})


def test_a_dropped_task_leaves_the_candidate_and_stays_as_it_was(shop):
    a, b = shop.swept("A", [1]), shop.swept("B", [1])
    failed = shop.run(shop.judge("integration", a, b, score="A == 0")).id
    for named, dropped, words in (([a], [a], "both"), ([], [a, b], "nothing left"), ([failed], [], "changes nothing")):
        with pytest.raises(BadInput, match=words):
            delivery.rework(shop.caller, failed, named, dropped)
    with pytest.raises(ForgeError, match="a person's decision"):
        delivery.rework(Caller(Actor("agent"), shop.forge.root, Progress()), failed)
    (merge,) = delivery.rework(shop.caller, failed, drop=[a])
    assert (shop.run(merge.id).state, shop.load(merge.id).changes) == ("verified", {B: 1})
    assert shop.load(a).state == "verified"
    with pytest.raises(ForgeError, match="has found no fault"):
        delivery.rework(shop.caller, merge.id)


@pytest.mark.parametrize("has_its_plan", [True, False], ids=["here", "on another host"])
def test_a_crash_at_any_write_and_a_second_call_make_nothing_twice(shop, monkeypatch, has_its_plan):
    a, b = shop.swept("A", [1, 2]), shop.swept("B", [1, 2])
    integration = shop.run(shop.new("integration", a, b)).id
    evaluation = shop.run(shop.judge("evaluation", integration, score="A == 0")).id
    waiting, write, crashes = shop.new("release", evaluation), type(shop.store)._write, 0

    def dying(*args):
        write(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(type(shop.store), "_write", dying)
        while rework.due(shop.workspace, shop.load(evaluation)):
            try:
                delivery.rework(shop.caller, evaluation, [] if crashes and has_its_plan else [a, b])
            except KeyboardInterrupt:
                crashes += 1
                if not has_its_plan:
                    (shop.workspace.scratch / "rework" / f"{evaluation}.json").unlink(missing_ok=True)
    assert imports(shop.load(waiting)) != [evaluation]
    made = delivery.rework(shop.caller, evaluation)
    assert crashes >= 8 and len(shop.store.journal.ids()) == 9
    assert {each.supersedes for each in made} == {a, b, integration, evaluation}
    assert {shop.load(each).state for each in (a, b, integration)} == {"superseded"}
    assert imports(shop.load(waiting)) == [made[-1].id] and imports(made[-2]) == sorted(each.id for each in made[:2])


def test_what_is_inconclusive_or_invalid_blames_no_code_and_its_confirmations_still_count(shop):
    code = shop.swept("A", [1])
    integration = shop.run(shop.new("integration", code)).id
    invalid = shop.run(shop.judge("evaluation", integration, score="1", gate="limit.absent >= 1"))
    shop.runs()
    fading = '100 + 5 * A * ($(wc -l < "$DIARY") <= 8)'  # a gain in the screen, and none in the confirmation
    level = shop.judge("evaluation", integration, score=fading, gate="limit.score >= +0%")
    assert (invalid.verdicts[-1].verdict, work.verify(shop.caller, level).verdict) == ("invalid", "inconclusive")
    for task_id, words in ((invalid.id, "found no fault"), (level, "no fault of the code")):
        assert rework.due(shop.workspace, shop.load(task_id)) is None
        with pytest.raises(ForgeError, match=words):
            delivery.rework(shop.caller, task_id)
    steer.reject(shop.caller, level, "unsure")
    assert rework.due(shop.workspace, shop.load(level)) is None
    (again,) = delivery.rework(shop.caller, level)
    assert (again.supersedes, again.confirmations, shop.load(code).state) == (level, 1, "verified")


def test_an_evaluation_does_not_get_a_second_try_at_the_candidate_that_it_returned(shop):
    code = shop.swept("A", [1, 2])
    integration = shop.run(shop.new("integration", code)).id
    evaluation = shop.run(shop.judge("evaluation", integration, score="$(cat luck || echo 0)")).id
    _, merge, judge = delivery.rework(shop.caller, evaluation)
    same = shop.run(shop.new("integration", shop.swept("A", [1]))).id  # other Tasks arrive at the same value
    graph.unlink(shop.caller, Edge(merge.id, judge.id, "handoff"), "")
    graph.link(shop.caller, Edge(same, judge.id, "handoff"), "")
    shop.forge.write("luck", "1")
    assert "returned this very candidate" in shop.run(judge.id).reason


def test_an_agent_is_told_the_findings_and_cannot_offer_the_same_code_again(coding):
    coding.agent("echo 42 > engine/speed; end --candidate fast")
    code = coding.code_task()
    coding("run", code)
    strict = {"title": "T", "type": "integration", "goal": "G", "context": {"imports": [code]}}
    strict["verification"] = {"odd": {"kind": "command", "repo": "engine", "run": "grep -x 43 speed"}}
    failed = coding.json("task", "new", coding.write("merge.yaml", json.dumps(strict)))[0]["id"]
    coding("run", failed, code=1)
    again, merge = (
        line.split()[0]
        for line in coding("graph", "rework", failed).splitlines()
        if " follows " in line and ":" not in line
    )
    coding.agent("end --candidate 'as it was'", "echo 43 > engine/speed; end --candidate mended")
    first, second = coding.json("run", again, merge)[0]["blocks"]
    assert f"Sub-target: Mend what Task {failed} found: fail: odd" in coding.brief(again, 1)
    assert "returned this very candidate" in first["handoff"] and second["handoff"].startswith("pass")


@pytest.mark.parametrize(("ttft", "is_due"), [(1500, True), (60, False)])
def test_a_release_that_rolled_back_is_due_only_if_the_candidate_broke_a_limit(shop, serve, ttft, is_due):
    serve(shop.forge.root)
    if not is_due:
        shop.forge.write("fail-25", "")  # the canary's command fails
    scope, checks = {"may_change": {"runtime.args.ttft-ms": [ttft, 70]}}, {"bench": shop.check(score=1)}
    code = shop.run(shop.new("code", context={"point": "points/prod.yaml"}, scope=scope, verification=checks)).id
    evaluation = shop.run(shop.new("evaluation", shop.run(shop.new("integration", code)).id)).id
    steer.accept(shop.caller, evaluation)
    back = shop.run(steer.decide(shop.caller, release.release(shop.caller, evaluation).id, True, "").id)
    assert (back.state, rework.due(shop.workspace, back)) == ("rejected", 1 if is_due else None)
    *before, last = delivery.rework(shop.caller, back.id)
    assert [shop.run(each.id).changes for each in before] == [{"runtime.args.ttft-ms": 70}] * 3
    assert (last.supersedes, imports(last)) == (back.id, [before[-1].id])
    assert "was rolled back" in before[0].returned.findings[0]


def test_a_new_name_for_the_check_does_not_let_a_returned_value_pass(shop, point):
    a, *_, evaluation = failed_evaluation(shop)
    code = delivery.rework(shop.caller, evaluation)[0]
    draft = {"title": "T", "type": "code", "goal": "G", "context": {"point": point}, "acceptance": ["new.score>=1"]}
    draft |= {"scope": {"may_change": {A: [1, 2]}}, "verification": {"new": shop.check(score="A")}}
    path = shop.forge.root / shop.forge.write("again.yaml", json.dumps(draft))
    again = shop.run(define.supersede(shop.caller, code.id, path, "").id)
    assert (again.state, again.changes) == ("verified", {A: 2}) and shop.load(a).changes == {A: 1}
