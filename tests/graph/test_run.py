import json
import signal
from datetime import UTC, datetime, timedelta

import pytest
from support.coding import configure
from support.drafting import Desk, draft
from support.evaluated import evaluated
from support.forge import until
from support.upstream import write

from inferforge.delivery import detached, scheduler, scheduler_loops
from inferforge.delivery.schedule import Job, Limits
from inferforge.delivery.scheduler import Scheduler, Wish
from inferforge.delivery.scheduler_loops import Loops
from inferforge.launch.node import Node
from inferforge.loop.driver import is_driven
from inferforge.ops import code, define, graph_run, graph_views, processes, proposals, release, running, steer
from inferforge.ops.caller import Caller
from inferforge.progress import Progress
from inferforge.store.trips import Trip
from inferforge.tasks.events import Edge
from inferforge.tasks.life import Actor
from inferforge.workspace.root import create

# The agent runs the script that has its Task's id, and then delivers.
AGENT = """\
echo "$IFORGE_TASK" >> "$NOTES/launches"
echo '{"model": "coder"}'
[ ! -f "$NOTES/$IFORGE_TASK" ] || . "$NOTES/$IFORGE_TASK"
echo done > out
"""
HANG = 'until [ -f "$NOTES/go" ]; do sleep 0.1; done'
ASK = """[ $IFORGE_BLOCK != 1 ] || { echo '{"handoff": "Asked.", "question": "Which?"}'; exit; }"""
NOTIFY = 'echo "$IFORGE_STATE: $IFORGE_REASON" >> notified'
POINT = {
    "model": {"id": "m"},
    "scenario": {"traffic": {"input_len": 8, "output_len": 8, "concurrency": 1}},
    "runtime": {"engine": "command", "command": "serve --port {port}", "env": {"A": 0, "B": 0}},
    "accelerator": {"model": "cpu"},
}


class Graph:
    def __init__(self, forge):
        self.forge, self.notes = forge, forge.root.parent / "notes"
        self.notes.mkdir()
        create(forge.root)
        self.person = Caller(Actor("person"), forge.root, Progress())
        self.configure()

    def configure(self, **agents):
        mine = {"runtime": "command", "command": AGENT, "env": {"NOTES": str(self.notes)}}
        configure(self.forge, {"mine": mine} | agents, notify=NOTIFY)

    def new(self, *imports, script="", **more):
        task = {"title": "A Task", "type": "custom", "goal": "Do it.", "exit": {"artifacts": ["out"]}}
        task |= {"verification": {"fine": {"kind": "command", "run": "true"}}} | more
        task["context"] = {"imports": imports} | more.get("context", {})
        made = define.new(self.person, [self.forge.root / self.forge.write("task.yaml", json.dumps(task))])[0].id
        (self.notes / made).write_text(script)
        return made

    def sweep(self, name="A", value=1, **more):
        scope = {"may_change": {f"runtime.env.{name}": [value]}}
        return self.new(**{"context": {"point": POINT}, "scope": scope, "exit": {}} | more)

    def run(self, *ids, workstream=None, agent=None, **limits):
        return graph_run.run(self.person, Wish(ids=ids, workstream=workstream, agent=agent, limits=Limits(**limits)))

    def scheduler(self, **limits):
        workspace = self.person.workspace
        return Scheduler(workspace, self.person.actor, Wish(limits=Limits(**limits)), Loops(workspace), Progress())

    def task(self, task_id):
        return self.person.store.load(task_id)

    def reaches(self, task_id, state):
        until(lambda: self.task(task_id).state == state, 180)

    def lines(self, path):
        return path.read_text().splitlines() if path.exists() else []

    def launches(self):
        return self.lines(self.notes / "launches")

    def notified(self):
        return self.lines(self.forge.root / "notified")

    def loops(self, task_id):
        return list(self.person.workspace.own_runs.glob(f"loop-{task_id}-*"))


@pytest.fixture
def graph(forge, monkeypatch):
    for name, value in forge.env.items():
        monkeypatch.setenv(name, value)
    return Graph(forge)


def ids(items):
    return [each.id for each in items]


def test_a_hung_agent_and_a_question_delay_only_their_dependants(graph):
    hung, asking = graph.new(script=HANG), graph.new(script=ASK)
    behind, free = graph.new(hung), graph.new()
    with graph.forge.start("graph", "run", "--agents", 2, "--wait") as run:
        graph.reaches(free, "verified")  # in the slot that the question left
        assert (graph.task(asking).waits_for, graph.task(hung).state) == ("answer", "running")
        until(lambda: hung in graph.launches())
        processes.stop(graph.person, hung)
        assert until(graph.notified) == ["waiting: 1 verified, 2 waiting for you, 1 blocked"]
        late = graph.new(asking, script=HANG)
        steer.tell(graph.person, asking, "That one.")
        until(lambda: late in graph.launches(), 180)
        run.send_signal(signal.SIGINT)
        assert run.wait() == 130
    assert not graph.forge.processes() and graph.task(late).blocks[-1].runs[-1].fault == "interrupted"
    assert len(graph.loops(hung)) == 1 and not graph.task(behind).started


def test_a_killed_run_is_run_again_and_two_at_once_keep_one_limit(graph):
    first, second = graph.new(script=HANG), graph.new()
    with graph.forge.start("graph", "run", "--agents", 1) as killed:
        until(graph.launches, 180)
        killed.kill()
    runs = [graph.scheduler(agents=1) for _ in range(2)]
    for run in runs:
        run.look()
        assert run.lacks == {second: "turn"}
    (graph.notes / "go").touch()
    until(lambda: [run.look() for run in runs] and not any(run.active for run in runs), 180)
    assert [graph.task(each).state for each in (first, second)] == ["verified"] * 2
    assert graph.launches().count(first) == len(graph.loops(first)) == len(graph.loops(second)) == 1


def test_the_summary_says_what_holds_up_each_task_and_what_to_type(graph):
    graph.forge.write("forge.yaml", json.dumps({"notify": NOTIFY}))
    paused, damaged, away, agentless, dropped = (graph.new() for _ in range(5))
    large = graph.sweep(
        context={
            "point": POINT
            | {"accelerator": {"model": "H100", "count": 4}, "topology": {"roles": {"server": {"tp": 4}}}}
        }
    )
    behind, lost, good = graph.new(paused, damaged), graph.new(dropped), graph.sweep(title="Go\x1b[31mod")
    steer.pause(graph.person, paused, "")
    steer.abandon(graph.person, dropped, "no need")
    next(graph.person.store.journal.logs(damaged).iterdir()).write_text("{broken\n")
    graph.person.store.trips.write(Trip(away, "trip", Node("far", "local"), "/nowhere", "away"))
    out = graph.forge("graph", "run", "--gpus", 2, code=5)
    verified, blocked, waiting = (
        part.partition("\n\n")[0]
        for part in (out.partition(f"{title}\n")[2] for title in ("Verified", "Blocked", "Waiting for you"))
    )
    assert f"iforge task accept {good}" in verified and "\x1b" not in out
    assert behind in blocked and f"{paused} (waiting)" in blocked and f"iforge graph unlink {dropped} {lost}" in blocked
    steps = [f"task resume {paused}", "damaged record", f"sync {away}", f"verify {agentless}", f"graph run {large}"]
    assert [step for step in steps if step not in waiting] == []
    assert graph.notified() == ["ended: 1 verified, 5 waiting for you, 2 blocked"]


def test_the_money_stops_an_agent_in_mid_block_and_the_next_run_goes_on_from_there(graph):
    spend = f"""[ -f half ] || {{ touch half; echo '{{"usage": {{"usd": 2.5}}}}'; {HANG}; }}"""
    spender, other = graph.new(script=spend), graph.new()
    found = graph.run(agents=1, usd=2)
    assert (ids(found.unpaid), found.usd, found.code, graph.launches()) == ([spender, other], 2.5, 5, [spender])
    assert ids(graph.run(spender, usd=2).verified) == [spender]
    assert len(graph.task(spender).blocks) == 1 and not graph.task(other).started


def test_a_cap_holds_for_an_agent_that_a_killed_run_left_without_one(graph):
    graph.new(script=HANG)
    with graph.forge.start("graph", "run") as killed:
        until(graph.launches, 180)
        killed.kill()
    assert len(graph.run(usd=0).unpaid) == 1 and not graph.forge.processes()


def test_an_agent_whose_cost_is_not_known_gets_no_more_under_a_cap(graph):
    script = """echo '{"usage": {"input_tokens": 9}}'; exit"""
    found = graph.run(graph.new(script=script), usd=5)
    assert "does not say what it spends" in found.needs_you[0].reason and len(graph.launches()) == 1


def test_a_reviewer_is_held_to_the_money_too_and_no_person_is_asked_in_its_place(graph):
    graph.configure(checker={"runtime": "command", "command": """echo '{"usage": {"usd": 3}}'; sleep 600"""})
    task_id = graph.new(verification={"review": {"kind": "review"}})
    assert ids(graph.run(agents=1, usd=1).unpaid) == [task_id]
    assert graph.task(task_id).measured and not graph.task(task_id).request


@pytest.mark.parametrize(("script", "tries"), [("kill -9 $$", 3), ("echo it cannot start; exit 1", 1), ("true", 3)])
def test_a_loop_that_fails_is_not_started_again_and_again(graph, monkeypatch, tmp_path, script, tries):
    (tmp_path / "python").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "python").chmod(0o755)
    monkeypatch.setattr(detached, "sys", type("Sys", (), {"executable": str(tmp_path / "python")}))
    task_id = graph.new()
    found = graph.run()
    assert (ids(found.needs_you), found.code, len(graph.loops(task_id))) == ([task_id], 1, tries)


def test_a_failed_evaluation_gets_rework_for_as_many_rounds_as_are_allowed(graph):
    change = graph.sweep(scope={"may_change": {"runtime.env.A": [1, 2, 3]}})
    check = {"third": {"kind": "command", "run": "test $A = 3"}}
    failed = graph.new(change, type="evaluation", verification=check, exit={})
    found = graph.run(failed, agent="mine")
    assert (len(found.rejected), found.code) == (2, 1) and "iforge graph rework" in found.rejected[1].next
    found = graph.run(failed, reworks=2)
    assert (found.code, graph.task(found.verified[-1].id).changes) == (0, {"runtime.env.A": 3})
    assert not graph.launches()
    assert [each.type for each in found.verified if each.next] == ["evaluation"]
    edges = graph_views.show(graph.person).edges
    [successor] = [each.target for each in edges if (each.source, each.does) == (failed, "redirects")]
    assert Edge(failed, successor, "control", does="returns") in edges
    told = graph.forge("graph", "why", successor)
    assert told.startswith(f"Task {successor} (A Task) is rejected.") and "(graph run)  made it Rework" in told


def test_a_conflict_at_its_start_is_reported_once_and_gets_rework_if_that_is_allowed(graph):
    both = graph.sweep(), graph.sweep(scope={"may_change": {"runtime.env.A": [2], "runtime.env.B": [1]}})
    joined = graph.new(*both, type="integration", exit={})
    [stuck] = graph.run(reworks=0).needs_you
    assert stuck.id == joined and "imports conflict" in stuck.reason and len(graph.loops(joined)) == 1
    assert [each.type for each in graph.run().verified] == ["custom", "integration"]


def test_no_limit_holds_back_a_release_and_killing_or_stopping_the_graph_leaves_it_watched(graph, serve):
    chat = serve(graph.forge.root)
    chat.declare(warm_up="1h")
    task = release.release(graph.person, evaluated(graph.forge.root, ttft_ms=60))
    graph_run.run_detached(graph.person, Wish(agent="sweep", limits=Limits(agents=0, sweeps=0, gpus=0, usd=0)))
    steer.decide(graph.person, task.id, True, "")
    until(lambda: graph.task(task.id).executions, 180)
    [run] = graph.forge.processes(r"\S*python.* graph run --")
    run.kill()
    until(lambda: processes.log_source(graph.person, "graph", None).ending())
    [driver] = graph.forge.processes(r"\S*python.* --turn")
    driver.kill()
    until(lambda: set(graph.forge.processes(r"\S*python.* --turn")) - {driver})
    until(lambda: is_driven(graph.person.workspace, task.id), 180)
    assert f"Release {task.id} is under way, and goes on" in graph.forge("stop", "graph")
    assert is_driven(graph.person.workspace, task.id)
    assert processes.stop(graph.person, task.id) == [task.id] and chat.rolls() == ["25"]


def test_a_task_that_was_just_given_a_loop_gets_no_second(graph):
    loops, task = scheduler_loops.Loops(graph.person.workspace), graph.task(graph.new(script=HANG))
    running.run_detached(graph.person, [task], None)
    assert not loops.start(task, Job("", task.id, "agents"), None) and len(graph.loops(task.id)) == 1
    processes.stop(graph.person, task.id)


def test_stop_reaches_a_run_in_the_foreground_whose_silent_task_counts_as_stalled(graph, monkeypatch):
    hung = graph.new(script=HANG)
    with graph.forge.start("graph", "run") as run:
        until(graph.launches, 180)
        other = graph.scheduler()
        for minutes, stalled in ((15, set()), (0, {hung})):
            monkeypatch.setattr(scheduler, "STALL", timedelta(minutes=minutes))
            other.look()
            assert other.sight.stalled == stalled
        assert processes.stop(graph.person, "graph") == ["graph"] and run.wait() == 130
    assert not graph.forge.processes() and processes.stop(graph.person, "graph") == []


def test_it_sleeps_until_a_record_changes(graph, monkeypatch):
    steer.pause(graph.person, task_id := graph.new(), "")
    run = graph.scheduler(agents=0)
    run.look()
    run.look()  # the first brought the index up to date
    naps = iter([lambda: None] * 3 + [lambda: steer.resume(graph.person, task_id)])
    monkeypatch.setattr(scheduler, "nap", lambda _: next(naps)())
    run.sleep()
    assert next(naps, None) is None


def test_a_detached_run_keeps_to_its_workstream_and_is_stopped_by_name(graph):
    needed = graph.new(script=HANG)
    graph.new(needed, workstream="decode")
    other = graph.new(workstream="prefill")
    assert 'Did you mean "decode"?' in graph.forge("graph", "run", "--workstream", "decod", "--detach", code=2)
    wish = Wish(workstream="decode")
    assert graph_run.run_detached(graph.person, wish) and not graph_run.run_detached(graph.person, wish)
    until(graph.launches, 180)
    assert f"Task {needed} (A Task) starts" in processes.log_source(graph.person, "graph", None).output(9)
    assert graph.forge("stop", "graph") == "Stopped graph.\n"
    assert not graph.forge.processes() and not graph.task(other).started


def test_a_run_sees_what_is_unfinished_with_what_that_needs_and_nothing_that_ended_long_ago(graph):
    old, first = graph.new(), graph.new()
    waiting = graph.new(first)
    graph.run(old, first)
    steer.abandon(graph.person, dropped := graph.new(), "It is not needed.")
    other, store = graph.new(), graph.person.store
    for _ in range(2):
        replaced, other = other, define.supersede(graph.person, other, graph.forge.root / "task.yaml", "Anew.").id
    in_play = store.query(lambda index: index.in_play(datetime.now(UTC).isoformat(), []))
    assert {first, waiting, replaced, other} < {row.id for row in in_play} and len(in_play) == 5
    assert not {old, dropped} & {row.id for row in in_play}
    wish = Wish(ids=(store.load(replaced).supersedes,))
    assert store.query(lambda index: wish.rows(index, in_play)).keys() == {*wish.ids, replaced, other}


def test_a_run_tells_of_drafts_and_proposals_that_waited_before_it_began(coding):
    desk = Desk(coding)
    coding.write("good.yaml", draft("a"))
    coding.agent(f"echo plan > plan.md; cp '{coding.root}/good.yaml' tasks.yaml")
    plan = coding.json("graph", "plan", "Go faster.")["id"]
    assert desk.store.load(plan).state == "verified"
    agent = desk.at_work(desk.new(draft("own"))["own"])
    change = proposals.change_named(agent, constrain="No FP4.")
    proposal = proposals.propose(agent, agent.task, change, "it is slow", ['[run 1: "412.5 tok/s"]'])["id"]
    steer.abandon(desk.person, agent.task, "It is not needed.")
    assert [each["id"] for each in coding.json("graph", "run", code=5)["needs_you"]] == [plan, proposal]


def test_a_successor_with_no_repos_has_the_files_before_it_starts(graph):
    old = graph.new(exit={"artifacts": ["docs/report.md"]})
    write(code.folder(graph.person, old), {"docs/report.md": "Half done.", "notes": "", "venv/big": ""})
    new = define.supersede(graph.person, old, graph.forge.root / "task.yaml", "Anew.").id
    folder = code.folder(graph.person, new)
    assert {str(each.relative_to(folder)) for each in folder.rglob("*")} == {"docs", "docs/report.md", "notes"}
