"""Attempts on the method's rules that belong to no one feature. map.toml lists all the others too."""

import os
import socket
import subprocess
from importlib import import_module

import pytest
from msgspec.structs import replace
from support.drafting import draft
from support.examples import CHAT, contract
from support.fleet import Clone
from support.forge import grounds
from support.remembered import Past
from support.upstream import new_repo

from inferforge.cli.channel import check_offered
from inferforge.errors import ForgeError
from inferforge.graph.constraints import Constrained
from inferforge.graph.edges import edge_between
from inferforge.graph.release import check_releasable
from inferforge.loop import abroad, blocks, goal
from inferforge.loop.brief import brief
from inferforge.loop.driver import wake
from inferforge.ops import (
    code,
    define,
    deliverable,
    executing,
    graph,
    journal_notes,
    nodes,
    repos,
    steer,
    weights,
    work,
)
from inferforge.ops.caller import Caller
from inferforge.progress import Progress
from inferforge.records.files import locked
from inferforge.tasks import events as e
from inferforge.tasks.life import HARNESS, Actor
from inferforge.tools.weights import Choice

ROUTING = e.Routing("mine", "")
OPEN = e.Opened("Try", "A verdict", ROUTING)
RUN = e.Executed("bench", ".", {}, 0, 1.0, "", gpu_hours=1.0)
TRUE = {"unit": {"kind": "command", "run": "true"}}
DECISIONS = """steer.accept steer.abandon steer.drop steer.decide steer.extend steer.clarify steer.tell steer.pause
steer.resume decisions.decide decisions.accept define.new define.supersede define.continue_from plans.approve plans.deny
proposals.decide graph.link graph.unlink constraints.constrain constraints.lift delivery.rework release.release
release.approve release.roll_back hotfix.make journal_notes.retract capability.adopt nodes.cleanup team.take_over"""


@pytest.fixture
def past(forge):
    return Past(forge)


def at_a_terminal(past, task_id):
    """An agent in `iforge shell`, which no driver stops."""
    return Caller(Actor("agent", "mine"), past.forge.root, Progress(), task_id, "shell")


def refusal(function, *args, **options):
    with pytest.raises(ForgeError) as raised:
        function(*args, **options)
    return raised.value


def test_no_decision_of_a_persons_is_open_to_an_agent_by_any_front(tmp_path):
    agent = Caller(Actor("agent", "mine"), tmp_path, Progress())
    for module, name in (each.split(".") for each in DECISIONS.split()):
        assert refusal(getattr(import_module(f"inferforge.ops.{module}"), name), agent).rule == "T7"


@pytest.mark.parametrize("line", ["init", "point check forge.yaml", "task --json accept", "--json ui", "journal stats"])
def test_an_agents_socket_runs_nothing_that_it_does_not_offer(line):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        check_offered(ours, os.getpid(), ["task", "show"])
        assert refusal(check_offered, ours, os.getpid(), line.split()).rule == "T7"


def test_a_task_sees_the_whole_map_and_gets_only_its_own_repos(past):
    for name in ("engine", "kernels"):
        past.forge.prepare("repo", "add", name, new_repo(past.forge.root.parent / name, {"a": "1"}))
    task_id = past.make(context={"repos": ["engine"]})
    assert [path.name for path in code.folder(past.person, task_id).iterdir()] == ["engine"]
    assert "kernels" in brief(past.workspace, past.store.load(task_id))


def test_only_a_handoff_is_continued(past):
    assert refusal(define.continue_from, past.person, past.make()).rule == "T5"


def test_a_quick_look_is_no_pass_and_a_deliverable_has_its_commands_and_tool(past):
    task_id = past.make("a", "custom", verification=TRUE)
    past.store.append(wake(past.workspace, past.store.load(task_id)).id, HARNESS, OPEN, RUN)
    assert work.check(past.person, task_id).verdict == "inconclusive"
    assert refusal(deliverable.deliverable, past.person, task_id).rule == "T6"
    assert work.verify(past.person, task_id).verdict == "pass"
    found = deliverable.deliverable(past.person, task_id)
    assert (found["commands"], found["checks"], found["result"].tool) == ([RUN], {"unit": "true"}, goal.tool_version())


def test_an_agent_cannot_end_a_task_that_a_person_has_paused(past):
    task_id = past.judge(past.make(), "fail", end=False)
    agent, handoff = at_a_terminal(past, task_id), e.Handoff(*"abcde")
    steer.pause(past.person, task_id, "")
    assert "a person paused it" in refusal(steer.reject, agent, task_id, "slow").message
    assert "a person paused it" in refusal(steer.hand_off, agent, task_id, handoff).message
    assert steer.hand_off(past.person, task_id, handoff).state == "handed_off"


def test_a_clarification_changes_nothing_that_is_judged(past):
    before = wake(past.workspace, past.store.load(past.make()))
    after = steer.clarify(past.person, before.id, "Any gain will do.")
    assert replace(after, clock=before.clock, updated=before.updated, clarifications=[]) == before
    assert after.clarifications == ["Any gain will do."]


def test_a_candidate_outside_scope_is_no_result_however_it_got_into_the_records(past):
    context = {"point": past.forge.write("chat.yaml", CHAT)}
    task = wake(past.workspace, past.store.load(past.make("a", "code", context=context, verification=TRUE)))
    past.store.append(task.id, Actor("agent"), e.Proposed({"accelerator.model": "B200"}))
    verdict = work.verify(past.person, task.id)
    assert verdict.verdict == "invalid" and "accelerator.model is outside Scope" in verdict.reasons[0]


def test_starting_context_calls_only_verdicts_verified(past):
    source = past.judge(past.make(), "fail", end=False)
    steer.hand_off(past.person, source, e.Handoff(*["It is twice as fast."] * 5))
    task_id = past.make("b", imports=[{"task": source, "also": ["handed_off"]}], context={"notes": ["Trust me."]})
    items = wake(past.workspace, past.store.load(task_id)).context
    assert sorted((item.source, item.status) for item in items) == [
        ("Custom Setup", "assumed"),
        *[(f"Task {source}", "assumed")] * 5,
        (f"Task {source}", "verified"),
    ]


@pytest.mark.parametrize("name", ["blocks", "hours", "gpu_hours", "usd"])
def test_each_budget_ends_the_loop_and_no_agent_verifies_past_it(past, name):
    task_id = past.make("a", "custom", verification=TRUE, budget={name: 1})
    wake(past.workspace, past.store.load(task_id))
    launch = e.Launched("1-a", "mine", "command")
    worked = e.Worked(launch, 3600, "", usage=e.Usage(usd=1))
    task = past.store.append(task_id, HARNESS, OPEN, launch, RUN, worked, e.Closed("more to do"))
    assert refusal(work.verify, at_a_terminal(past, task_id), task_id).rule == "L7"
    task = blocks.open_next(past.workspace, past.store.load(task.id), ROUTING, 5, Progress())
    assert (task.state, len(task.blocks)) == ("handed_off", 1) and "is spent" in task.handoff.state


def test_an_agent_verifies_neither_an_unchanged_candidate_nor_within_its_block(past):
    task_id = past.make("a", "custom", verification=TRUE)
    assert refusal(work.verify, at_a_terminal(past, task_id), task_id, again=True).rule == "V4"
    assert refusal(work.verify, past.at_work(task_id), task_id).rule == "L6"


def test_a_verdict_is_of_one_version_of_the_measuring_tool(past, monkeypatch):
    task_id = past.make("a", "custom", verification={"unit": {"kind": "command", "run": "false"}})
    work.verify(past.person, task_id)
    monkeypatch.setattr(goal, "tool_version", lambda: "a later one")
    work.verify(past.person, task_id)
    assert len(past.store.load(task_id).verdicts) == 2


def test_a_kernel_that_is_wrong_in_one_element_of_one_call_fails(kernels):
    once = """
    calls = iter(range(10**9))
    def matvec(x, w):
        y = x @ w
        y[5] += next(calls) == 90
        return y
    """
    verdict = kernels.verdict("matvec", once, gates=["k"], repeats=100)
    assert verdict["verdict"] == "fail" and grounds(verdict, r"repeat \d+"), verdict


def test_an_agent_adds_nothing_to_a_task_that_has_ended(past):
    agent = past.at_work(task_id := past.make())
    past.store.append(task_id, Actor("person"), e.Moved("abandoned", "enough"))
    assert refusal(journal_notes.note, agent, "It is fast.", ["[run 1]"]).rule == "T7"
    assert refusal(executing.execute, agent, task_id, ["true"], None, print).rule == "T4"


def test_no_secret_comes_in_by_a_setting_or_a_repos_url(past):
    task_id = past.make(context={"point": past.forge.point()}, scope={"may_change": {"runtime.env.A": "any"}})
    assert refusal(work.set_candidate, at_a_terminal(past, task_id), task_id, ["runtime.env.A=${HOME}"]).rule == "G5"
    url = f"file://ann:hunter2hunter2@localhost{past.forge.root}"
    assert refusal(repos.add, past.person, "engine", url, "stack", None).rule == "G5"


def test_a_loops_claim_is_not_taken_from_under_it(past):
    (clone := Clone(past.forge.root)).add("a")
    clone.take(task_id := past.make())
    assert refusal(nodes.release, at_a_terminal(past, task_id), ["a"], None, force=True).rule == "G3"
    with locked(past.workspace.driver_lock(task_id)):
        assert refusal(nodes.release, past.person, ["a"], None, force=False).rule == "N3"


def test_an_agent_gets_no_node_once_its_gpu_hours_are_spent(past):
    Clone(past.forge.root).add("a")
    past.at_work(task_id := past.make(budget={"gpu_hours": 1}))
    task = past.store.append(task_id, HARNESS, RUN)
    assert refusal(abroad.ask_for_one, past.workspace, task, "exec", "a").rule == "L7"


def test_a_gate_on_deploying_holds_a_quick_look_too(past):
    context, checks = {"point": past.forge.point()}, {"serve": {"kind": "serving"}}
    task_id = past.make("a", "custom", context=context, verification=checks, human_gates=["deploy"])
    assert refusal(work.check, at_a_terminal(past, task_id), task_id).rule == "G7"
    assert not past.forge.processes(".*mock_engine")


def test_the_registry_runs_nothing_and_stops_nothing(past):
    gpus, task = Clone(past.forge.root).add("a"), past.store.load(past.make())
    nodes.claim(past.person, task.id, ["a"], None, wait=False)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as workload:
        gpus.use(0, pid=workload.pid)
        nodes.collect(past.person, (), None)
        assert nodes.release(past.person, ["a"], None, force=False) and workload.poll() is None
    assert past.store.load(task.id) == task


def test_an_approval_to_run_a_command_here_does_not_cover_a_node(past):
    past.forge.write("forge.yaml", "guard: {ask: [echo soak]}")
    task_id = past.make("a", "custom", verification=TRUE)
    agent = at_a_terminal(past, task_id)

    def run(**where):
        return refusal(executing.execute, agent, task_id, ["echo", "soak"], None, print, **where)

    assert run().rule == "G7"
    steer.decide(past.person, task_id, True, "")
    assert run(node="gpu1").rule == "G7" and " on gpu1" in past.store.load(task_id).request.action


def test_an_agent_has_no_weights_written_to_production(past):
    Clone(past.forge.root).describe("live", probing=False, launcher="ssh", host="127.0.0.1", model="cpu")
    past.forge.write("forge.yaml", "guard: {production: {hosts: [127.0.0.1]}}")
    task_id = past.make("a", "custom", verification=TRUE)
    assert refusal(weights.weights, at_a_terminal(past, task_id), task_id, None, ["live"], Choice()).rule == "G4"


@pytest.mark.parametrize(
    ("source", "target", "kind"),
    [
        ("repo:journal", "task", "handoff"),
        ("external:oncall", "task", "handoff"),
        ("task", "other", "state"),
        ("repo:journal", "task", "control"),
        ("external:oncall", "repo:journal", "control"),
    ],
)
def test_only_a_task_executes_or_hands_on(source, target, kind):
    assert refusal(edge_between, source, target, kind).rule == "R1"


def test_no_edge_is_a_loop_and_only_a_handoff_edge_imports():
    assert refusal(edge_between, "task", "task", "control").rule == "R2"
    assert refusal(edge_between, "task", "other", "control", ["rejected"]).rule == "R2"


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("{type: release, scope: {may_change: {runtime.args.page-size: any}}}", "R5"),
        ("{type: code, verification: {d: {kind: decisions}}}", "S3"),
    ],
)
def test_a_task_does_not_do_the_work_of_another_type(text, rule):
    assert refusal(contract, text).rule == rule


def test_a_release_has_one_evaluation(past):
    merged = past.judge(past.make("a", "integration", verification=TRUE))
    passed = [past.judge(past.make(key, "evaluation", [merged], verification=TRUE)) for key in "bc"]
    release = past.store.load(past.make("d", "release", passed))
    assert "imports one Evaluation, and this imports 2" in refusal(wake, past.workspace, release).message


@pytest.mark.parametrize(
    ("checks", "outcome", "says"),
    [(TRUE, "fail", "has not passed"), (TRUE, "pass", "did not judge constraint"), ({}, "pass", "measured nothing")],
)
def test_no_release_follows_an_evaluation_that_failed_or_judged_too_little(past, checks, outcome, says):
    merged = past.judge(past.make("a", "integration", verification=TRUE))
    checks = checks or {"review": {"kind": "review"}}
    task_id = past.judge(past.make("b", "evaluation", [merged], verification=checks), outcome)
    error = refusal(
        check_releasable,
        past.store.load(task_id),
        past.store.load,
        [Constrained("c", "Fit", "OOM", "unit.memory <= 4")],
    )
    assert error.rule == "R5" and says in error.message


def test_a_graph_of_any_shape_runs_on_its_handoff_edges_alone(past):
    ids = past.new(draft("a", "custom"), draft("b", "research", ["a"]), draft("c", "plan", ["b"]))
    a, b, c = (ids[key] for key in "abc")
    for source, target, kind in (c, a, "control"), (a, b, "control"), ("journal", b, "state"), (a, c, "control"):
        graph.link(past.person, graph.edge_named(past.person, source, target, kind), "")
    assert refusal(graph.link, past.person, e.Edge(c, a, "handoff"), "").rule == "R2"
    past.judge(a)
    assert [row.id for row in graph.ready(past.person)] == [b]
    assert refusal(wake, past.workspace, past.store.load(c)).rule == "R3"
    past.judge(b)
    assert {item.source for item in wake(past.workspace, past.store.load(c)).context} == {f"Task {b}"}
