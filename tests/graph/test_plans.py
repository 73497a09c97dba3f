import json
import os
import re
from contextlib import suppress
from itertools import count

import pytest
from support.drafting import Desk, documents, draft
from support.examples import CHAT, data
from support.upstream import new_repo

from inferforge.delivery import readiness
from inferforge.errors import BadInput, ForgeError, Waiting
from inferforge.loop.driver import wake
from inferforge.loop.human_gate import go_through
from inferforge.ops import plans, steer, work
from inferforge.ops.caller import Caller
from inferforge.playbooks.read import playbook
from inferforge.progress import Progress
from inferforge.store.constraints import constraints
from inferforge.tasks.events import Edge, Joined
from inferforge.tasks.life import Actor
from inferforge.workspace.fence import fence_of

UNIT = {"unit": {"kind": "command", "run": "true"}}
GRAPH = {"edges": [{"from": "a", "to": "external:oncall", "kind": "control"}], "constraints": [{"text": "No FP4."}]}
PROJECT = documents(draft("b", imports=["a"]), draft("a"), json.dumps({"graph": GRAPH}))
SECRET = "the-hidden-words"


@pytest.fixture
def desk(forge):
    return Desk(forge)


def new_plan(desk, **context):
    return plans.new(desk.person, "Go faster.", None, {"context": context})[0].id


def offered(desk, text=PROJECT):
    """A Plan that was written by hand, and waits for its review."""
    desk.put(plan := new_plan(desk), text)
    desk.put(plan, "The plan.", "plan.md")
    with pytest.raises(Waiting):
        work.verify(desk.person, plan)
    return plan


def refusal(desk, agent, text):
    desk.put(agent.task, text)
    with pytest.raises(BadInput) as caught:
        plans.preview(agent, agent.task)
    return str(caught.value)


def test_an_agent_mends_its_drafts_and_a_person_edits_and_approves_them(coding):
    code = {"scope": {"paths": ["engine/speed"]}, "waive": {"latency": "a batch job"}, "budget": {"usd": 7}}
    checks = {"unit": {"kind": "command", "run": "sh check.sh\r\x1b[2Kls $PWD"}}
    good = documents(draft("a", "code", verification=checks, **code), draft("b", imports=["a"]))
    coding.write("good.yaml", good)
    coding.write("bad.yaml", good.replace('["a"]', '["aa"]'))
    coding.agent(
        f"echo plan > plan.md; cp '{coding.root}/bad.yaml' tasks.yaml",  # and it just exits
        f"iforge graph drafts $IFORGE_TASK 2> $NOTES/said; cp '{coding.root}/good.yaml' tasks.yaml; "
        "iforge approve $IFORGE_TASK 2>> $NOTES/said; end --candidate 'two Tasks'",
        forge={"guard": {"reviewers": []}},
    )
    plan = coding.json("graph", "plan", "Reach 42.", "--repo", "engine", "--point", coding.point(), code=5)["id"]
    said, store = (coding.notes / "said").read_text(), (desk := Desk(coding)).store
    assert 'tasks.yaml:3: "aa" is neither a key' in said and "not an agent's to run" in said
    assert 'tasks.yaml:3: "aa" is neither a key' in coding.brief(plan, 2)
    assert [verdict.verdict for verdict in store.load(plan).verdicts] == ["fail"] and store.journal.ids() == [plan]
    shown = coding("graph", "drafts", plan)
    for fact in ("runs +sh check.sh\\\\r\\\\x1b\\[2Kls", "waives +latency: a batch job", "usd=7", "mock_engine.py"):
        assert re.search(fact, shown), shown

    edited = "\ufeff" + good.replace("Do b", "Mine").replace("\n", "\r\n")
    (coding.root / ".forge/work" / plan / "tasks.yaml").write_bytes(edited.encode())
    done = coding.json("task", "accept", plan)
    assert (done["state"], done["edited"]) == ("delivered", True)
    assert [each["title"] for each in done["tasks"]] == ["Do a", "Mine"]
    first, second, plan = (store.load(each["id"]) for each in (*done["tasks"], done))
    assert (first.edges, second.edges) == ([Edge(plan.id, first.id, "handoff")], [Edge(first.id, second.id, "handoff")])
    for key in ("point", "repos", "base"):
        assert getattr(first.contract.context, key) == getattr(plan.contract.context, key) != None  # noqa: E711
    first = wake(desk.workspace, first)
    assert fence_of(desk.workspace, first)  # its commands are an agent's
    assert plan.coders and not first.coders  # but that agent's model may review its change
    assert coding.json("graph", "drafts", plan.id)["approved"] == edited
    assert second.id in coding("approve", plan.id) and len(store.journal.ids()) == 3


def test_a_plan_that_a_model_has_reviewed_still_waits_and_a_denial_makes_a_successor(coding):
    coding.write("good.yaml", PROJECT)
    coding.agent(f"ls > $NOTES/found; echo plan > plan.md; cp '{coding.root}/good.yaml' tasks.yaml")
    desk = Desk(coding)
    plan = coding.json("graph", "plan", "Go faster.")
    assert plan["state"] == "verified" and desk.keys() == [""]
    again = coding.json("deny", plan["id"], "--reason", "too slow")["id"]
    assert "iforge graph drafts" in coding("run", again)
    assert "were denied: too slow" in coding.brief(again, 1) and "tasks.yaml" in (coding.notes / "found").read_text()
    with pytest.raises(ForgeError, match="superseded"):
        plans.approve(desk.person, plan["id"])
    assert not plans.approve(desk.person, again).approval.edited and desk.keys() == ["", "", "a", "b"]


def test_with_no_agent_it_says_how_to_go_on_and_bad_options_make_nothing(desk):
    said = desk.forge("graph", "plan", "Go: faster\n# {now}", "--usd", "5")
    assert "--agent claude" in said and "by hand" in said
    [plan] = map(desk.store.load, desk.store.journal.ids())
    assert (plan.contract.goal, plan.budget.usd) == ("Go: faster\n# {now}", 5)
    for agent, context, says in (("nobody", {}, "there is no agent"), (None, {"repos": ["x"]}, "there is no repo")):
        with pytest.raises(BadInput, match=f"^{says}"):
            plans.new(desk.person, "Go.", agent, {"context": context})
    with pytest.raises(ForgeError, match="no drafts that wait"):
        plans.approve(desk.person, plan.id)
    assert desk.keys() == [""]


def test_a_plan_of_old_delivers_only_its_document(desk):
    desk.put(plan := desk.new(draft("old", "plan"))["old"], "The plan.", "plan.md")
    desk.put(plan, PROJECT)
    with pytest.raises(Waiting):
        work.verify(desk.person, plan)
    steer.decide(desk.person, plan, True, "")
    assert work.verify(desk.person, plan).verdict == "pass"
    assert desk.forge.json("task", "accept", plan)["state"] == "delivered" and desk.keys() == ["old"]


def test_a_crash_at_any_write_of_an_approval_makes_no_task_twice(desk, monkeypatch):
    plan = offered(desk)
    for number in count(1):
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            desk.crash_at(patch, min(number, 2))  # each try gets one write further
            outcome = plans.approve(desk.person, plan)
            break
        assert not readiness.ready(desk.store) or desk.keys() == ["", "a", "b"]
        if number == 2:
            desk.put(plan, draft("late"))
            with pytest.raises(ForgeError, match="was approved"):
                plans.deny(desk.person, plan, "no")
    assert number > 6 and outcome.plan.state == "delivered" and desk.keys() == ["", "a", "b"]
    assert Edge(outcome.tasks[0].id, "external:oncall", "control", does="triggers") in outcome.tasks[0].edges
    assert [each.text for each in constraints(desk.store)] == ["No FP4."]
    assert all(task.contract.constraints == ("No FP4.",) and not task.clarifications for task in outcome.tasks)


def test_a_broken_edit_makes_nothing_and_a_denial_stands_whatever_was_edited(desk):
    desk.put(plan := offered(desk), PROJECT + "---\ntitle: Half\n")
    with pytest.raises(BadInput, match=r'tasks\.yaml:7: "type" is missing'):
        plans.approve(desk.person, plan)
    with pytest.raises(ForgeError, match="person's decision"):
        plans.approve(Caller(Actor("agent"), desk.forge.root, Progress()), plan)
    denied = plans.deny(desk.person, plan, "too vague")
    assert (denied.state, denied.verdicts[-1].verdict, denied.block) == ("running", "fail", None)
    assert "too vague" in denied.told[-1][1] and desk.keys() == [""]
    with pytest.raises(Waiting):
        go_through(desk.workspace, plan, "push")
    assert desk.forge.json("approve", plan)["state"] == "running" and desk.keys() == [""]  # that was a Human Gate


def test_each_fault_has_its_line(desk):
    agent = desk.at_work(new_plan(desk))

    def graph(**parts):
        return json.dumps({"graph": parts})

    def edge(source, target, kind):
        return graph(edges=[{"from": source, "to": target, "kind": kind}])

    release = draft("ship", "release", ["judge"])
    for texts, says in (
        ([draft("ship", "release")], "3: a Release imports one Evaluation, and this imports none"),
        ([draft("judge", "evaluation", ["a"]), release], "5: this Release's Evaluation imports no Integration"),
        ([draft("b", imports=["c"]), draft("c", imports=["b"])], "the imports go in a circle"),
        ([draft("ship", "release", service="chta")], '3: there is no service "chta"'),
        ([draft("a")], '3: two Tasks have the key "a"'),
        (
            ["title: B\ntype: code\ngoal: |\n  One.\n  Two.\nbudget:\n  blocks: 2\n  hourz: 1"],
            '10: unknown key "hourz"',
        ),
        (["[1, 2]"], "3: the document must be a mapping"),
        (["title: [", "x"], "not valid YAML"),
        ([draft("b", verification={"d": {"kind": "drafts"}})], "3: a drafts check is for a Plan"),
        ([edge("a", "repo:nowhere", "state")], '3: there is no Shared repo "nowhere"'),
        ([edge("a", "external:oncall", "state")], "3: a State edge joins"),
        ([edge(agent.task, "a", "handoff")], "3: a Handoff edge is an import"),
        ([edge(agent.task, "repo:journal", "state")], "3: neither end is a drafted Task"),
        ([graph(constraints=[{"text": "x", "workstreams": ["no"]}])], '3: no Task is in the workstream "no"'),
        ([graph(constraints=[{"text": "x", "gate": "ttft.p99 <= 1s"}])], "3: no drafted Evaluation would judge"),
        ([draft("e", "evaluation"), graph(constraints=[{"text": "x", "gate": "ttft.p99 <= 1s"}])], "3: constraint"),
        ([draft(f"k{n}") for n in range(100)], "1: the file has 101 Tasks"),
        (["#" * 256_000], "at most 256,000 bytes"),
    ):
        assert says in (said := refusal(desk, agent, documents(draft("a"), *texts))) and said.startswith("tasks.yaml")
    desk.put(agent.task, documents(draft("join", "integration"), draft("judge", "evaluation", ["join"]), release))
    assert len(plans.preview(agent, agent.task).batch.tasks) == 3 and desk.keys() == [""]


def test_the_playbooks_own_example_holds(desk, tmp_path):
    files = {"test/a": "", "python/sglang/srt/layers/moe/a": ""}
    desk.forge("repo", "add", "sglang", new_repo(tmp_path / "up", files))
    agent = desk.at_work(new_plan(desk, point=data(CHAT), repos=["sglang"]))
    desk.put(agent.task, re.search("```yaml\n(.*?)```", playbook(tmp_path, "plan").text, re.DOTALL)[1])
    _, join, judge = (each.contract for each in plans.preview(agent, agent.task).batch.tasks)
    assert join.context.imports[0].also == ("rejected",) and "ttft.p99 <= 800ms" in judge.added


@pytest.fixture
def guarded(desk, tmp_path):
    """Each file that an agent may not read would be quoted by the reader's error."""
    for name in ("private/x.yaml", "data/users/x.yaml", ".env", "../outside.yaml", "scratch/x.yaml"):
        desk.forge.write(name, f"{SECRET}: 1\n")
    desk.forge.write("data/quiz.jsonl", json.dumps({"question": "1+1?", "answer": "2", SECRET: 1}))
    desk.forge.write("forge.yaml", "guard: {hide: [private], write: [scratch], data: {users: data/users}}")
    desk.forge.write("checks/a.sh", "true")
    (desk.forge.root / "points/link.yaml").symlink_to(tmp_path / "outside.yaml")
    desk.forge.point("points/good.yaml")
    desk.forge.point("points/users.yaml", traffic={"dataset": "data/users/x.yaml", "concurrency": 1})
    return desk


def test_drafts_name_no_file_that_their_agent_cannot_read(guarded, tmp_path):
    agent = guarded.at_work(new_plan(guarded, point="points/good.yaml"))
    own = os.path.relpath(guarded.put(agent.task, "", "mine.yaml"), guarded.forge.root)
    outside = str(tmp_path / "outside.yaml")
    names = ["private/x.yaml", "private/none.yaml", "data/users/x.yaml", ".env", "../outside.yaml", outside]
    for name in (*names, "points/link.yaml", "scratch/x.yaml", own, "~/x.yaml", "journal/.gitignore", "a\0"):
        traffic = {"scenario": {"traffic": {"dataset": name}}}
        checks = [{"kind": "serving", "point": name}, {"kind": "accuracy", "dataset": name}]
        checks += [{"kind": "kernel", "repo": "r", "baseline": "a:b", "inputs": "i", "held_out": name}]
        checks += [{"kind": "lm_eval", "tasks": ["a"], "include_path": name}, UNIT["unit"] | {"files": name}]
        for keys in (
            {"context": {"point": name, "data": ["users"]}},
            {"context": {"point": data(CHAT) | traffic}},
            {"candidates": [name]},
            {"candidates": {"args": name}},
            *({"verification": {"env": check}} for check in checks),
        ):
            assert re.match(
                r"tasks\.yaml:1: .* (is outside the workspace, hidden|has a NUL)",
                refusal(guarded, agent, draft("a", **keys)),
            )
    for glob in ("**", "*.sh", "data/**", "points/*", f"./{outside}"):
        text = draft("a", verification={"unit": UNIT["unit"] | {"files": [glob]}})
        assert "is outside the workspace" in refusal(guarded, agent, text)
    indirect = draft("a", context={"point": "points/users.yaml", "data": ["users"]})
    assert "the agent may not read why" in refusal(guarded, agent, indirect)
    fine = {"context": {"point": "points/good.yaml"}, "verification": {"unit": UNIT["unit"] | {"files": ["checks/*"]}}}
    guarded.put(agent.task, draft("a", **fine))
    assert list(plans.preview(agent, agent.task).batch.tasks[0].contract.files) == ["checks/a.sh"]


def test_drafts_take_no_variable_no_governed_task_and_no_link(guarded, tmp_path):
    governed = guarded.new(draft("g", context={"data": ["users"]}))["g"]
    point = data(CHAT) | {"runtime": {"env": {"HF_TOKEN": "${HF_TOKEN}"}}}
    agent = guarded.at_work(new_plan(guarded, point=point))
    for keys, says in (
        ({"context": {"point": point | {"runtime": {"env": {"text": "${HF_TOKEN}"}}}}}, "harness's environment"),
        ({"context": {"point": point | {"runtime": {"args": {"${HOME}": 1}}}}}, "harness's environment"),
        ({"scope": {"may_change": {"runtime.env.A": ["${HOME}"]}}}, "harness's environment"),
        ({"context": {"imports": [governed]}}, "not granted"),
        ({"context": {"base": {"engine": "+refs/*"}}}, "a base is a branch"),
    ):
        assert says in refusal(guarded, agent, draft("a", **keys))
    path = guarded.put(agent.task, draft("a", context={"point": point}))  # as the person wrote it
    assert plans.preview(agent, agent.task).batch.tasks
    for make in (lambda: path.symlink_to(tmp_path / "outside.yaml"), lambda: os.mkfifo(path)):
        path.unlink()
        make()
        with pytest.raises(BadInput, match=r"is a link|is not a file"):
            plans.preview(agent, agent.task)
    for name in ("../../../.env", str(tmp_path / "outside.yaml"), "..", "sub/x.yaml"):
        with pytest.raises(BadInput, match="not at the top"):
            plans.preview(agent, agent.task, name)
    with pytest.raises(ForgeError, match="not this agent's"):
        plans.preview(agent, new_plan(guarded))


def test_a_check_of_its_own_contract_may_be_copied_but_no_error_quotes_its_answers(guarded):
    check = {"kind": "accuracy", "dataset": "data/quiz.jsonl"}
    keys = {"context": {"point": "points/good.yaml"}}
    agent = guarded.at_work(guarded.new(draft("own", verification={"quiz": check}, **keys))["own"])
    guarded.put(agent.task, draft("a", verification={"quiz": check}))
    assert plans.preview(agent, agent.task).batch.tasks
    prying = draft("a", verification={"quiz": check | {"answer": "nothing"}}, **keys)
    assert SECRET not in refusal(guarded, agent, prying)
    with pytest.raises(BadInput, match=SECRET):
        guarded.new(prying)


def test_a_person_may_add_what_an_agent_may_not_unless_the_agent_could_have(coding):
    coding.write("good.yaml", draft("a"))
    script = f"echo plan > plan.md; cp '{coding.root}/good.yaml' tasks.yaml"
    coding.agent(script, forge={"guard": {"reviewers": [], "hide": ["private"]}})
    desk, plan = Desk(coding), coding.json("graph", "plan", "Go faster.", code=5)["id"]
    desk.put(plan, draft("a", context={"point": coding.point("private/point.yaml")}))
    assert plans.preview(desk.person, plan).edited
    desk.store.append(plan, desk.person.actor, Joined("mine", "bubblewrap"))  # as `iforge shell` does
    with pytest.raises(BadInput, match="hidden from"):
        plans.approve(desk.person, plan)
