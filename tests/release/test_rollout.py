import re
import threading

import pytest
from support import service
from support.forge import until

from inferforge.errors import ForgeError
from inferforge.graph.edges import edges_of
from inferforge.loop.brief import brief
from inferforge.loop.driver import is_driven
from inferforge.ops import define, processes, release, running, steer, work
from inferforge.ops.caller import Caller
from inferforge.ops.constraints import constrain
from inferforge.ops.freezing import read_point
from inferforge.ops.rollout import follow
from inferforge.production import holding, revisions
from inferforge.progress import Progress
from inferforge.tasks import events
from inferforge.tasks.life import HARNESS, Actor
from inferforge.workspace.fence import Fence


def numbers(desk):
    return [(each.number, each.restores) for each in revisions.history(desk.workspace, "chat")]


def test_a_good_canary_expands_and_becomes_the_next_revision(desk):
    task = desk.ask()
    assert (task.waits_for, desk.chat.rolls()) == ("approval", [])
    assert desk.store.load(task.imports[0].task).state == "delivered"
    for shown in ("ttft-ms: 80 → 60", "./roll 25 .forge", "./undo .forge", "ttft.p99 <= 800ms", "error_rate <= 1%"):
        assert shown in task.request.action
    task = desk.run(desk.approve(task))
    assert (task.state, desk.chat.rolls(), desk.chat.running()) == ("verified", ["25", "100"], [60] * 4)
    assert [record.code for record in task.executions] == [0, 0]
    assert all(each.state == "holds" and each.requests >= 20 for block in task.blocks for each in block.readings)
    now = revisions.current(desk.workspace, "chat")
    assert (now.number, now.task, now.point) == (2, task.id, task.candidate)
    assert [read_point(desk.root / f"profiles/chat/{name}.yaml") for name in (2, "current")] == [task.candidate] * 2
    ends = {edge.ends for edge in edges_of(task)}
    assert {(task.id, "repo:profiles", "state"), (task.id, "external:chat", "control")} <= ends
    assert release.release(desk.person, task.imports[0].task).id == task.id
    with pytest.raises(ForgeError, match="already runs"):
        desk.ask()


@pytest.mark.parametrize(
    ("args", "why"),
    [
        ({"ttft_ms": 1500}, "ttft.p99 <= 800ms is broken on the canary"),
        ({"fail_every": 4}, "error_rate <= 1% is broken"),
    ],
)
def test_a_bad_canary_goes_back_without_waiting_out_its_hold(desk, monkeypatch, args, why):
    monkeypatch.setattr(holding, "INTERVAL", 0.05)
    desk.chat.declare(hold="1d", warm_up="0.01s")
    task = desk.release(**args)
    assert (task.state, desk.chat.rolls(), desk.chat.running()) == ("rejected", ["25", "undo"], [80] * 4)
    assert why in task.reason and numbers(desk) == [(1, None)]
    assert any(each.state == "broken" for each in task.blocks[0].readings)


def test_a_canary_on_5_percent_cannot_hide_in_the_whole_service(make_desk):
    desk = make_desk(replicas=20)
    desk.chat.declare(canary_metrics=None, steps=[5, 100], watch=["ttft.p90 <= 800ms"])
    task = desk.release(ttft_ms=1500)
    assert (task.state, desk.chat.rolls()) == ("rejected", ["5", "undo"])
    assert "is broken on the canary" in task.reason and "ttft.p90 is 50.0 ms to 100 ms" in task.reason
    assert desk.release(ttft_ms=60).state == "verified"


@pytest.mark.parametrize("own", [{}, {"canary_metrics": None}])
def test_a_fix_is_not_blamed_for_what_the_old_replicas_break(desk, own):
    desk.chat.declare(watch=["ttft.p99 <= 50ms"], **own)
    assert desk.release(ttft_ms=30).state == "verified"


def test_it_never_expands_on_thin_traffic_or_with_no_metrics(desk):
    for harm, why in (("is_quiet", "of the 20 requests that it takes"), ("is_blind", "the metrics are missing")):
        desk.chat.declare(patience="1.5s", max_gap="0.1s")
        task, harmed = desk.with_a_canary(), desk.chat if harm == "is_quiet" else desk.chat.replicas[0]
        setattr(harmed, harm, True)
        task = desk.run(task)
        setattr(harmed, harm, False)
        assert task.state == "rejected" and why in task.reason
    assert desk.chat.rolls() == ["25", "undo"] * 2


def test_a_service_that_cannot_be_watched_is_not_touched(desk):
    task, desk.chat.front.is_blind = desk.approve(desk.ask()), True
    assert "nothing was changed: the metrics are missing" in desk.run(task).reason
    desk.chat.front.is_blind = False
    desk.chat.declare(canary_metrics=None, watch=["itl.p99 <= 50ms"])
    assert "chat does not report itl.p99" in desk.run(desk.approve(desk.run(task))).reason
    assert desk.chat.rolls() == []


@pytest.mark.parametrize(("fault", "why"), [("fail", "code 7: the cluster said no"), ("hang", "did not end in 2 s")])
def test_a_step_whose_command_fails_goes_back(desk, fault, why):
    desk.chat.declare(timeout="2s" if fault == "hang" else "1m")
    (desk.root / f"{fault}-25").touch()
    task = desk.release()
    assert why in task.reason and desk.chat.rolls() == ["25", "undo"]


def test_a_rollback_that_fails_waits_for_a_person_and_holds_the_service(desk):
    desk.chat.declare({"notify": "cat > told"})
    (desk.root / "fail-undo").touch()
    task = desk.release(ttft_ms=1500)
    assert task.waits_for == "repair" and "THE ROLLBACK OF chat FAILED" in (desk.root / "told").read_text()
    assert f"Task {task.id} is changing chat" in (other := desk.ask()).reason
    (desk.root / "fail-undo").unlink()
    assert desk.run(task).state == "rejected" and desk.chat.rolls() == ["25", "undo", "undo"]
    assert desk.run(other).waits_for == "approval"


def test_after_a_failed_rollback_a_person_may_take_over(desk):
    for name in ("fail-25", "fail-undo"):
        (desk.root / name).touch()
    assert steer.abandon(desk.person, desk.release().id, "put right by hand").state == "abandoned"


def test_an_approval_covers_only_the_settings_and_scripts_that_were_shown(desk):
    task = desk.approve(desk.ask())
    desk.chat.declare(steps=[50, 100])
    task = desk.run(task)
    assert task.waits_for == "approval" and "./roll 50" in task.request.action
    desk.approve(task)
    with (desk.root / "roll").open("a") as script:
        script.write("# changed\n")
    assert "asks again" in desk.run(task).reason and desk.chat.rolls() == []
    task = desk.advance(desk.approve(task), lambda task: task.executions)
    (desk.root / "forge.yaml").write_text("services: [not even valid")
    assert desk.run(task).state == "verified" and desk.chat.rolls() == ["50", "100"]


def test_the_rule_is_checked_again_just_before_the_first_step(desk):
    class Meanwhile(Progress):
        def status(self, text):
            self.status = lambda text: None
            constrain(desk.person, "Tails matter", "an incident", "serve.ttft.p99 <= 500ms")

    task, desk.notes = desk.approve(desk.ask()), Meanwhile()
    assert "did not judge constraint" in desk.run(task).reason and desk.chat.rolls() == []


def test_of_two_approved_releases_one_goes_and_the_other_would_undo_it(desk):
    first, second = desk.approve(desk.ask()), desk.approve(desk.ask(page_size=64))
    first = desk.advance(first, lambda task: task.rollout.course)
    assert "only one may at a time" in desk.run(second).reason
    assert desk.run(first).state == "verified"
    assert "would undo: runtime.args.ttft-ms=60" in desk.run(second).reason
    assert desk.ask("profiles/chat/current.yaml", page_size=64).waits_for == "approval"


def test_a_denied_release_ends_and_changes_nothing(desk):
    task = desk.run(steer.decide(desk.person, desk.ask().id, False, "not on a Friday"))
    assert (task.state, task.reason, desk.chat.rolls()) == ("rejected", "denied: not on a Friday", [])


def test_a_canary_cannot_be_left_behind_but_can_be_taken_back(desk):
    task = desk.with_a_canary()
    for leave in (steer.pause, steer.abandon, steer.reject, steer.close_block):
        with pytest.raises(ForgeError, match=r"revision 2 may be on 25% of chat.* iforge rollback chat"):
            leave(desk.person, task.id, "enough")
    task = release.roll_back(desk.person, "chat", "it looks odd")
    assert (task.state, desk.chat.rolls()) == ("rejected", ["25", "undo"]) and "it looks odd" in task.reason


def test_a_driver_that_is_interrupted_says_what_it_leaves(desk):
    def interrupt(text):
        raise KeyboardInterrupt

    task, desk.notes.status = desk.with_a_canary(), interrupt
    with pytest.raises(KeyboardInterrupt):
        desk.run(task)
    assert "25% of chat, and nothing is watching it" in desk.notes.lines[-1]


def test_a_follower_that_is_interrupted_says_that_the_release_goes_on(desk):
    def interrupt(text):
        raise KeyboardInterrupt

    task, desk.notes.status = desk.with_a_canary(), interrupt
    with pytest.raises(KeyboardInterrupt):
        follow(desk.person, task)
    assert re.search("goes on.*iforge rollback chat", desk.notes.lines[-1])


def test_its_loop_is_stopped_only_by_name_and_that_says_so_too(desk, monkeypatch):
    monkeypatch.setattr(holding, "INTERVAL", 0.05)
    desk.chat.declare(hold="1d")
    running.run_detached(desk.person, [task := desk.with_a_canary()], None)
    until(lambda: is_driven(desk.workspace, task.id))
    assert processes.stop(desk.person, None) == [] and is_driven(desk.workspace, task.id)
    processes.stop(desk.person, task.id)
    assert "25% of chat, and nothing is watching it" in desk.notes.lines[-1]


def test_a_canary_outlives_its_terminal_and_a_kill_of_its_driver(desk, forge):
    (desk.root / "hang-25").touch()
    task = desk.approve(desk.ask(ttft_ms=1500))
    with forge.start("run", task.id) as terminal:
        until(desk.chat.rolls)
        terminal.kill()
    (driver,) = forge.processes(rf"(?!sh ).* run {task.id} --here")
    driver.kill()
    (desk.root / "hang-25").unlink()
    until(lambda: desk.store.load(task.id).state == "rejected")
    assert "is broken on the canary" in desk.store.load(task.id).reason and desk.chat.rolls() == ["25", "undo"]


def test_a_release_can_be_taken_back_before_its_first_step(desk):
    task = desk.approve(desk.ask())
    assert release.roll_back(desk.person, "chat").id == task.id
    assert (desk.run(task).state, desk.chat.rolls()) == ("rejected", [])


def test_until_a_release_has_passed_production_is_what_forge_yaml_says(desk):
    desk.release(ttft_ms=1500)
    (path := desk.root / "points/prod.yaml").write_text(path.read_text().replace("ttft-ms: 80", "ttft-ms: 70"))
    desk.release(ttft_ms=1500)
    assert desk.chat.running() == [70] * 4 and numbers(desk) == [(1, None)]


def test_a_page_with_one_histogram_is_enough_and_one_with_a_gauge_is_refused_at_once(desk, monkeypatch):
    page = service.generate_latest
    monkeypatch.setattr(service, "generate_latest", lambda _: b"sglang:num_queue_reqs 0\n")
    desk.chat.declare(canary_metrics=None)
    assert "count no requests" in (task := desk.release()).reason and desk.chat.rolls() == []
    monkeypatch.setattr(service, "generate_latest", lambda it: b"".join(re.findall(b"sglang:time_to.*\n", page(it))))
    assert desk.run(task).state == "verified"


def test_what_could_never_be_judged_is_refused_before_the_first_step(desk, monkeypatch):
    desk.chat.declare(watch=["ttft.p99 <= +10%"])
    assert "even a good canary would go back" in desk.release().reason
    monkeypatch.setattr(holding, "GLANCE", 0.1)
    desk.chat.declare()
    desk.chat.is_quiet = True
    assert "judging it needs 20" in desk.release().reason and desk.chat.rolls() == []


def test_a_live_driver_breaks_off_a_command_to_go_back(desk):
    (desk.root / "hang-100").touch()
    driver = threading.Thread(target=desk.run, args=[desk.approve(desk.ask())])
    driver.start()
    until(lambda: "100" in desk.chat.rolls())
    task = release.roll_back(desk.person, "chat")
    driver.join()
    assert (task.state, desk.chat.rolls(), desk.chat.running()) == ("rejected", ["25", "100", "undo"], [80] * 4)


def test_each_rollback_by_hand_needs_one_approval_and_goes_further_back(desk):
    desk.chat.declare(steps=[100])
    with pytest.raises(ForgeError, match="none to go back to"):
        release.roll_back(desk.person, "chat")
    desk.release(ttft_ms=60)
    desk.release("profiles/chat/current.yaml", ttft_ms=40)
    for restored in (60, 80):
        task = release.roll_back(desk.person, "chat", "wrong answers")
        assert task.waits_for == "approval" and release.roll_back(desk.person, "chat").id == task.id
        assert release.approve(desk.person, task).state == "verified" and desk.chat.running() == [restored] * 4
    assert numbers(desk) == [(1, None), (2, None), (3, None), (4, 2), (5, 1)]
    assert read_point(desk.root / "profiles/chat/current.yaml") == read_point(desk.root / "points/prod.yaml")


def test_no_agent_and_no_short_cut_changes_a_service(desk):
    task = desk.ask()
    agent = Caller(Actor("agent", "mine"), desk.root, Progress())
    for attempt in (
        lambda: release.release(agent, task.id),
        lambda: release.approve(agent, task),
        lambda: release.roll_back(agent, "chat"),
        lambda: steer.decide(agent, task.id, True, ""),
        lambda: steer.reject(agent, task.id, "no"),
        lambda: work.set_candidate(agent, task.id, ["runtime.args.ttft-ms=1"]),
    ):
        with pytest.raises(ForgeError) as refusal:
            attempt()
        assert refusal.value.rule in ("T7", "G4")
    course = release.rollout.propose(desk.workspace, task).course
    desk.approve(task)
    for event in (
        events.Embarked("another subject", course),
        events.Shifting("step", 100),
        events.Launched("run", "mine", "command"),
        events.Moved("verified", ""),
    ):
        with pytest.raises(ForgeError):
            desk.store.append(task.id, HARNESS, event)
    with pytest.raises(ForgeError, match="the harness carries it out"):
        work.verify(desk.person, task.id)
    policy = Fence(desk.workspace, task).policy()
    assert {"roll", "undo"} <= set(policy.releases) and desk.chat.replicas[0].url.removeprefix(
        "http://"
    ) in policy.hosts
    desk.chat.declare(canary="cd deploy && ./shift {percent}", rollback="sh undo")
    assert set(Fence(desk.workspace, task).policy().releases) == {"shift", "undo"}
    assert "`iforge diagnose chat`" in brief(desk.workspace, task)
    assert desk.chat.rolls() == []


def test_a_release_from_a_file_through_the_command_line(desk, forge):
    imports = f"context: {{imports: [{desk.evaluated(ttft_ms=60)}]}}"
    forge.write("release.yaml", f"title: Ship\ntype: release\ngoal: Go.\nservice: chat\n{imports}\n")
    task = forge.json("task", "new", "release.yaml")[0]["id"]
    assert f"iforge approve {task}" in forge("release", task, code=5)
    assert "runs in the background" in forge("approve", task)
    until(desk.chat.rolls)
    assert "chat runs revision 2" in forge("run", task)
    assert "restores revision 1" in forge("rollback", "chat", "--yes")
    assert forge.json("graph", "why", "chat@2")["chain"][-1]["id"] == task
    assert task in [each["id"] for each in forge.json("graph", "why", "chat")["chain"]]
    assert [each["restores"] for each in forge.json("service", "chat")[0]["revisions"]] == [None, None, 1]


def test_a_check_on_a_release_is_refused_and_not_ignored(desk):
    imports = f"context: {{imports: [{desk.evaluated(ttft_ms=60)}]}}"
    checks = "verification: {smoke: {kind: command, run: 'true'}}"
    (path := desk.root / "r.yaml").write_text(f"title: T\ntype: release\ngoal: G\nservice: chat\n{imports}\n{checks}")
    assert "smoke would never run" in release.release(desk.person, define.new(desk.person, [path])[0].id).reason
