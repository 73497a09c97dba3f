import re
from itertools import pairwise

import pytest
from support.drafting import Desk, draft
from support.examples import contract

from inferforge.delivery import linking, readiness
from inferforge.errors import BadInput, ForgeError
from inferforge.graph import drawing
from inferforge.graph.edges import route
from inferforge.graph.picture import Node, around, cycle, picture
from inferforge.launch import node
from inferforge.loop import goal
from inferforge.ops import constraints, define, graph, graph_views, steer, views
from inferforge.ops.caller import Caller
from inferforge.ops.why import why
from inferforge.progress import Progress
from inferforge.store.store import new_id
from inferforge.store.trips import Trip
from inferforge.tasks.events import Edge, Handoff, Linked
from inferforge.tasks.life import Actor
from inferforge.workspace.root import create

ME = Actor("person", "me")
PASSES = """verification: {c: {kind: command, run: "echo '{\\"memory\\": 5}'"}}"""
CHAIN = f"""\
{{key: a, title: A, type: code, goal: g, workstream: decode, {PASSES}}}
---
{{key: b, title: B, type: code, goal: g, workstream: decode}}
---
{{key: i, title: I, type: integration, goal: g, context: {{imports: [a, b]}}, {PASSES}}}
---
{{key: e, title: E, type: evaluation, goal: g, context: {{imports: [i]}}, {PASSES}}}
---
{{key: r, title: R, type: release, goal: g, context: {{imports: [e]}}}}
---
{{key: x, title: X, type: research, goal: g, workstream: prefill}}
"""


@pytest.fixture
def me(forge):
    return Caller(ME, create(forge.root).root, Progress())


@pytest.fixture
def ids(forge, me):
    return {task.contract.key: task.id for task in define.new(me, [forge.root / forge.write("tasks.yaml", CHAIN)])}


def ready(me):
    return {row.key for row in readiness.ready(me.store)}


def imports(me, task_id):
    return [each.task for each in me.store.load(task_id).imports]


def test_a_graph_is_drawn_by_hand_and_run_to_the_gate_before_its_release(forge, ids):
    a, b, i, e, r, x = map(ids.get, "abierx")
    assert [task["id"] for task in forge.json("graph", "ready")] == [a, b, x]
    refused = forge.json("graph", "link", r, a, "--kind", "handoff", code=1)["error"]
    assert refused["rule"] == "R2" and f"{a} → {i} → {e} → {r} → {a}" in refused["message"]
    forge("graph", "link", "external:oncall", a, "--kind", "control")
    forge("graph", "link", a[:5], "journal", "--kind", "state")
    assert f"blocked: Task {i}" in forge("task", "abandon", b)
    assert f"iforge graph unlink {b} {i}" in forge("graph", "check", code=1)
    assert [each["id"] for each in forge.json("status")["needs_you"]] == [i]
    forge("graph", "unlink", b, i, "--reason", "b was a dead end")
    for each in (a, i, e):
        forge("verify", each)
    [gate] = (status := views.status(Caller(ME, forge.root, Progress())))["needs_you"]
    assert (gate["id"], status["passed_on"]) == (e, 2)
    assert gate["reason"].startswith(f"Release {r} waits until you accept this: every gate holds: ")
    assert "not yet accepted" in forge("verify", r, code=5)
    assert f"Task {r} is ready" in forge("task", "accept", e)
    assert re.search(
        rf"{a} +verified +code +A\n +triggered by external:oncall; writes repo:journal", forge("graph", "show")
    )
    told = forge("graph", "why", r)
    assert re.search(rf"(?s){a} .*judged.*{i} .*b was a dead end.*{e} .*accepted it.*{r} .*did not take.*{b}", told)


def test_a_release_needs_an_integration_and_an_evaluation_whatever_else_points_at_it(forge, me, ids):
    a, i, e, r = map(ids.get, "aier")
    linking.unlink(me.store, ME, Edge(i, e, "handoff"), "")
    linking.link(me.store, ME, Edge(a, e, "handoff"), "")
    linking.link(me.store, ME, Edge(i, e, "control", does="triggers"), "")
    assert [(each.task, each.rule) for each in graph_views.check(me)] == [(r, "R5")]
    for each in (a, e):
        forge("verify", each)
    steer.accept(me, e)
    assert "r" not in ready(me)
    assert "verified Integration" in forge("verify", r, code=1)
    with pytest.raises(ForgeError, match="settled when it started"):
        linking.link(me.store, ME, Edge(i, e, "handoff"), "")


def test_work_that_was_abandoned_after_it_was_imported_is_not_released(forge, me):
    forge.point()
    changes = "context: {point: point.yaml}, scope: {may_change: {runtime.args.token-ms: [5]}}, workstream"
    made = define.new(
        me, [forge.root / forge.write("t.yaml", CHAIN.replace("workstream", changes, 1).replace(", b]", "]"))]
    )
    a, i, e, r = ({task.contract.key: task.id for task in made}[key] for key in "aier")
    forge("run", a, i, e)
    steer.accept(me, e)
    assert "r" in ready(me)
    steer.abandon(me, a, "it leaks memory")
    assert {each.task: each.is_fault for each in graph_views.check(me)} == {r: True, i: False}
    assert "r" not in ready(me)


def test_what_waits_for_a_task_waits_for_its_successor(forge, me, ids):
    steer.hand_off(me, ids["a"], Handoff(*"abcde"))
    linking.link(me.store, ME, Edge(ids["a"], ids["x"], "handoff", ("handed_off",)), "")
    going_on = define.continue_from(me, ids["a"])
    other = define.supersede(
        me, ids["b"], forge.root / forge.write("b.yaml", "{title: B2, type: code, goal: g}"), "wider"
    )
    assert imports(me, ids["i"]) == [going_on.id, other.id]
    assert imports(me, ids["x"]) == [ids["a"]]
    assert [task["id"] for task in why(me, other.id)["chain"]] == [ids["b"], other.id]


def test_a_task_has_one_successor_however_often_it_is_asked_for(forge, me, ids, monkeypatch):
    a, b, file = ids["a"], ids["b"], forge.root / forge.write("b.yaml", "{title: B2, type: code, goal: g}")
    steer.hand_off(me, a, Handoff(*"abcde"))
    going_on = define.continue_from(me, a).id
    assert define.continue_from(me, a).id == going_on
    steer.open_block(me, b, "Work", "Done")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        Desk(forge).crash_at(patch, 2)  # the successor is there, and its predecessor is not closed
        define.supersede(me, b, file, "wider")
    other = define.supersede(me, b, file, "wider")
    assert imports(me, ids["i"]) == [going_on, other.id] and len(me.store.journal.ids()) == 8
    assert other.contract.workstream == "decode" and not me.store.load(b).block


def test_a_task_that_is_away_gets_no_successor(forge, me, ids):
    me.store.trips.write(Trip(ids["b"], "there", node.Node(name="gpu", launcher="ssh"), "/there", "away"))
    with pytest.raises(ForgeError, match="is away on gpu"):
        define.supersede(me, ids["b"], forge.root / forge.write("b.yaml", "{title: B2, type: code, goal: g}"), "")
    assert len(me.store.journal.ids()) == 6


def test_an_edge_is_removed_as_it_was_drawn(me, ids):
    graph.link(me, drawn := graph.edge_named(me, "external:oncall", ids["a"], "control", does="returns"), "")
    assert graph.unlink(me, graph.edge_named(me, "external:oncall", ids["a"], "control"), "") == drawn


def test_an_agent_learns_nothing_of_a_task_whose_data_it_is_not_granted(forge):
    desk = Desk(forge)
    forge.write("forge.yaml", "guard: {data: {users: data}}")
    ids = desk.new(draft("g", workstream="w", context={"data": ["users"]}), draft("own", workstream="w"))
    desk.at_work(ids["g"], "alice@example.com")
    steer.abandon(desk.person, ids["g"], "it fails on alice@example.com")
    agent = desk.at_work(ids["own"])
    for look in (graph_views.show, graph_views.check, views.list_tasks, lambda who: why(who, ids["own"])):
        assert "alice" not in str(look(agent))
    assert "alice" in str(why(desk.person, ids["own"]))
    desk.put(ids["own"], f'[run {ids["g"]}/1: "alice"]', "report.md")
    [gate] = goal.check(desk.workspace, desk.store.load(ids["own"]), Progress(), "quick").gates
    assert gate.verdict == "fail" and "not granted" in str(gate)


def test_dropping_a_task_takes_with_it_only_what_cannot_do_without_it(me, ids):
    assert [(task.contract.key, task.state) for task in steer.drop(me, ids["a"], "no")] == [
        ("a", "abandoned"),
        ("i", "open"),
    ]
    assert imports(me, ids["i"]) == [ids["b"]]
    assert [task.contract.key for task in steer.drop(me, ids["b"], "no") if task.state == "abandoned"] == list("bier")
    assert me.store.journal.git("rev-list", "--count", "HEAD") == "3"  # its first, and one for each drop
    assert ready(me) == {"x"} and not views.status(me)["needs_you"]


def test_a_constraint_reaches_its_workstreams_and_its_gate_is_judged_before_a_release(forge, me, ids):
    for gate, streams in (("c.memory < = 4", ()), ("ttft.p99 <= 1s", ()), ("c.memory <= 4", ("decoed",))):
        with pytest.raises(BadInput):
            constraints.constrain(me, "Fit in memory", "why", gate, streams)
    for _ in range(2):
        made = forge.json(
            "graph", "constrain", "Fit in memory", "--gate", "c.memory ≤ 4", "--workstream", "decode", "--reason", "OOM"
        )
    words = ["Constraint: Fit in memory (c.memory <= 4)"]
    assert [me.store.load(ids[key]).clarifications for key in "ax"] == [words, []]
    [evaluation] = imports(me, ids["r"])
    assert me.store.load(ids["e"]).successor == evaluation and len(me.store.journal.ids()) == 7
    steer.drop(me, ids["b"], "no")
    forge("verify", ids["a"])
    forge("verify", ids["i"])
    [gate] = forge.json("verify", evaluation, code=1)["gates"][-1:]
    assert (gate["expr"], gate["verdict"], gate["origin"]) == ("c.memory <= 4", "fail", f"constraint {made['id']}")
    later = forge.root / forge.write("later.yaml", "{title: L, type: code, goal: g, workstream: decode}")
    assert define.new(me, [later])[0].contract.constraints == ("Fit in memory (c.memory <= 4)",)
    constraints.lift(me, made["id"], "more memory")
    assert define.new(me, [later])[0].contract.constraints == ()


def test_a_judge_is_not_linked_to_a_candidate_that_its_contract_cannot_hold(me, ids):
    with pytest.raises(ForgeError, match="froze without a Point"):
        linking.link(me.store, ME, Edge(me.store.create(new_id(), contract(), ME).id, ids["i"], "handoff"), "")


def test_imports_that_conflict_need_a_person(forge, me):
    scope = "context: {point: %s}, scope: {may_change: {runtime.args.token-ms: [%d]}}, "
    text = CHAIN.replace("title: A, ", "title: A, " + scope % (forge.point(), 5))
    text = text.replace("title: B, ", f"title: B, {PASSES}, " + scope % (forge.point(), 6))
    ids = {task.contract.key: task.id for task in define.new(me, [forge.root / forge.write("t.yaml", text)])}
    forge("run", ids["a"], ids["b"])
    [trouble], item = graph_views.check(me), views.status(me)["needs_you"][-1]
    assert "runtime.args.token-ms" in trouble.message and item["next"].endswith(f"graph rework {ids['i']}")


def test_check_finds_a_cycle_that_two_clones_made(me, ids):
    me.store.append(ids["a"], ME, Linked(Edge(ids["e"], ids["a"], "handoff")))
    assert [each.rule for each in graph_views.check(me)] == ["R2"]
    assert len(graph_views.show(me).nodes) == 6 and len(why(me, ids["e"])["chain"]) == 4


def test_no_rule_recurses_on_a_deep_chain():
    names = [f"t{number}" for number in range(5000)]
    edges = [Edge(source, target, "handoff") for source, target in pairwise(names)]
    assert [node.id for node in picture([Node(name, "task", "") for name in names[::-1]], edges, []).nodes] == names
    at = {name: edges[max(0, place - 1) : place + 1] for place, name in enumerate(names)}.get
    assert set(around("t2500", at)) == set(names) and not cycle(edges)
    assert sorted(around("t2500", at, 5)) == names[2498:2503]
    assert route("t0", "t4999", lambda node: names[int(node[1:]) + 1 :][:1]) == names


def test_a_title_stays_text_in_mermaid_and_dot():
    hostile = 'a"]; click n0 href "x"\n<img src=x onerror=y> `b` #35; \\"'
    drawn = picture([Node("end", "task", hostile, "code", "rejected", hostile, hostile)], [], [])
    for line in drawing.mermaid(drawn):
        assert line.count('"') in (0, 2) and not re.search(r"[<`\n]", line.replace("<br>", ""))
    for line in drawing.dot(drawn):
        assert not re.search(r"click|img|\n", re.sub(r'"(\\.|[^"\\])*"', "", line))
