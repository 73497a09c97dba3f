"""Each row of the table of failures in docs/teams.md, with agents that wait for a file."""

import json
import time

import pytest
from support.chaos import Onlooker, check_history, coordinator, store_of
from support.coding import PRELUDE, TASK, add_engine, configure
from support.evaluated import evaluated
from support.forge import until

from inferforge.loop.holding import LOST

WAIT = 'touch "$NOTES/waits-$IFORGE_TASK"; until [ -f "$NOTES/go-$IFORGE_TASK" ]; do sleep 0.1; done'
WAIT_ONCE = f'[ -f "$NOTES/waits-$IFORGE_TASK" ] || {{ {WAIT}; }}'  # a second run does not wait
FINISH = "echo 42 > engine/speed"
GO_ON = """echo '{"handoff": "Half.", "next": {"sub_target": "More", "exit_condition": "More"}}'"""
REVIEW = """echo "$IFORGE_SOCKET" >> "$NOTES/reviews"; echo '{"model": "another"}'; echo '{"findings": []}'"""


class Crew:
    """A person, and workers."""

    def __init__(self, team, workers):
        self.team, self._workers, self.hosts = team, workers, {}
        self.person = team.clone("alice", sync=False)
        self.notes = self.person.root.parent / "notes"
        self.notes.mkdir()
        team.settings["temporal"]["lost_after"] = "6s"

    def codes(self, *blocks, review=REVIEW):
        """Its agent runs one script a block, and then the last."""
        add_engine(self.person)
        cases = [f"{number}) {script} ;;" for number, script in enumerate(blocks[:-1], 1)] + [f"*) {blocks[-1]} ;;"]
        scripts = {"mine": "\n".join([PRELUDE, "case $IFORGE_BLOCK in", *cases, "esac"]), "checker": review}
        env = {"NOTES": str(self.notes)}
        agents = {name: {"runtime": "command", "command": text, "env": env} for name, text in scripts.items()}
        configure(self.person, agents, team=self.team.settings)
        self.joins()

    def joins(self):
        self.person("sync")
        self.sees = Onlooker(self.team, self.person).sees

    def worker(self, slots=1):
        worker = self._workers(f"host-{len(self.hosts)}", self.person, "--slots", slots)
        return self.hosts.setdefault(store_of(worker).clone, worker)

    def submit(self, task_id=None):
        self.person("run", task_id := task_id or self.person.task(TASK), "--agent", "mine", "--temporal", "--detach")
        return task_id

    def waits(self, task_id):
        until((self.notes / f"waits-{task_id}").exists, 120)

    def go(self, *ids):
        for task_id in ids:
            (self.notes / f"go-{task_id}").touch()

    def verified(self, task_id):
        return self.sees(lambda task: task.id == task_id and task.is_verified)

    def lines(self, name):
        return (self.notes / name).read_text().splitlines() if (self.notes / name).exists() else []


@pytest.fixture
def crew(team, workers):
    return Crew(team, workers)


def faults(task):
    return [[run.fault and run.text for run in block.runs] for block in task.blocks]


def has_said(worker, words):
    return any(words in log.read_text() for log in worker.forge.root.glob(".forge/runs/own/loop-*/output.log"))


def turns(temporal, task_id):
    """What has become of each of the workflow's turns so far."""
    history = temporal.ask("workflow", "show", f"--workflow-id=iforge-task-{task_id}")["events"]
    return [event["eventType"].removeprefix("EVENT_TYPE_ACTIVITY_TASK_") for event in history]


def is_attached(temporal, task_id):
    """When its turn was last heard, if it has been."""
    found = temporal.ask("workflow", "describe", f"--workflow-id=iforge-task-{task_id}").get("pendingActivities", [])
    return next((each.get("lastHeartbeatTime") for each in found if each["activityType"]["name"] == "turn"), None)


def is_attached_again(temporal, task_id):
    return "TIMED_OUT" in turns(temporal, task_id) and is_attached(temporal, task_id)


def test_an_agent_runs_on_and_keeps_its_slot_while_its_worker_the_server_and_the_database_go(crew, temporal, tmp_path):
    crew.codes(f"{WAIT}; {FINISH}")
    worker, first = crew.worker(), crew.submit()
    crew.waits(first)
    worker.kill()
    second = crew.submit()
    worker.start()
    until(lambda: is_attached_again(temporal, first))
    until(lambda: turns(temporal, second).count("COMPLETED") >= 2)  # a look, and a turn that found no slot

    temporal.kill()
    until(lambda: "Loops run on" in worker.log.read_text())
    time.sleep(3)  # the heartbeat: with the server away, nothing shows that it has passed
    temporal.start()
    before = is_attached(temporal, first)  # the turn times out, unless a heartbeat gets there before the server's timer
    until(lambda: is_attached(temporal, first) not in (None, before))

    temporal.kill()
    for path in tmp_path.glob("temporal.db*"):
        path.unlink()
    temporal.start()
    crew.person("run", first, second, "--agent", "mine", "--temporal", "--detach")
    until(lambda: is_attached(temporal, first), 120)
    assert [line.split()[0] for line in crew.lines("launches")] == [first]
    crew.go(first, second)
    assert [faults(crew.verified(each)) for each in (first, second)] == [[[None]]] * 2
    assert [line.split()[0] for line in crew.lines("launches")] == [first, second]


def test_a_stop_that_comes_while_the_worker_is_away_is_obeyed_when_it_is_back(crew, temporal):
    crew.codes(WAIT)
    worker, task_id = crew.worker(), crew.submit()
    crew.waits(task_id)
    worker.kill()
    until(lambda: "TIMED_OUT" in turns(temporal, task_id))
    crew.person("stop", task_id, "--temporal")
    worker.start()
    crew.sees(lambda task: task.blocks and task.blocks[0].runs)
    until(lambda: not worker.forge.processes("(?s).*(--turn|NOTES)"))
    assert len(crew.lines("launches")) == 1


def test_tasks_go_on_from_their_last_block_on_another_host(crew):
    """A lost run of which something had landed is by an unknown model, so only a person can review its Task."""
    first = f"echo 7 > engine/speed; mkdir ideas; echo Try 42. > ideas/next.md; {GO_ON}"
    found = 'cat engine/speed ideas/next.md >> "$NOTES/found-$IFORGE_TASK"'
    snapshot = '[ ! -f "$NOTES/snaps-$IFORGE_TASK" ] || iforge exec "$IFORGE_TASK" -- true'
    crew.codes(first, f"{found}; echo 8 > engine/speed; {snapshot}; {WAIT_ONCE}; {FINISH}")
    (crew.notes / f"snaps-{(marked := crew.person.task(TASK))}").touch()
    lost, plain = crew.worker(2), crew.submit()
    crew.waits(crew.submit(marked))
    crew.waits(plain)
    crew.sees(lambda task: task.executions)
    heir = crew.worker(2)
    lost.lose()
    task = crew.verified(plain)
    assert crew.lines(f"found-{plain}") == ["7", "Try 42."] * 2
    assert (faults(task), task.held_by) == ([[None], [LOST, None]], store_of(heir).clone)
    assert crew.sees(lambda task: task.id == marked and task.state != "running").is_in_review
    assert crew.lines(f"found-{marked}")[2:] == ["8", "Try 42."]


def test_a_host_that_wakes_stops_its_agents_and_cannot_write_over_its_successor(crew, team):
    crew.codes(f'if [ -f "$NOTES/waits-$IFORGE_TASK" ]; then {FINISH}; else {WAIT}; echo 99 > engine/speed; fi')
    sleeper, ids = crew.worker(2), [crew.submit(), crew.submit()]
    for task_id in ids:
        crew.waits(task_id)
    crew.worker(2)
    sleeper.freeze()
    before, store = list(map(crew.verified, ids)), store_of(sleeper)
    with team.offline():  # cut off, it ends one run and measures its own candidate
        crew.go(ids[0])
        sleeper.thaw()
        until(lambda: store.load(ids[0]).measured)
        assert sleeper.forge.processes("(?s).*NOTES")
    until(lambda: not sleeper.forge.processes("(?s).*(--turn|NOTES)"))
    sleeper.forge("sync")
    assert ["overruled" in crew.person("sync") + crew.person("task", "show", each) for each in ids] == [True, False]
    assert list(map(store.load, ids)) == list(map(crew.verified, ids)) == before
    assert list(map(faults, before)) == [[[LOST, None]]] * 2
    assert (len(crew.lines("launches")), len(crew.lines("reviews"))) == (4, 2)
    check_history(team)


@pytest.mark.parametrize(
    ("first", "diary", "count"), [(GO_ON, "launches", 1), (FINISH, "reviews", 0)], ids=["coder", "reviewer"]
)
def test_no_agent_is_launched_while_the_remote_is_away(crew, team, first, diary, count):
    crew.codes(f"{WAIT}; {first}", FINISH)
    worker, task_id = crew.worker(), crew.submit()
    crew.waits(task_id)
    with team.offline():
        crew.go(task_id)
        until(lambda: has_said(worker, "nothing may start unheard of"))
        assert len(crew.lines(diary)) == count
    crew.verified(task_id)
    assert len(crew.lines(diary)) == count + 1


def test_the_money_of_a_graph_run_holds_when_its_host_is_lost(crew):
    pay = f"""echo "$IFORGE_BLOCK" > engine/speed; echo >> "$NOTES/paid"; echo '{{"usage": {{"usd": 1}}}}'; {GO_ON}"""
    crew.codes(pay, f"{WAIT_ONCE}; {pay}", pay)
    lost, task_id = crew.worker(), crew.person.task(TASK)
    with crew.person.start("graph", "run", "--agent=mine", "--agents=1", "--usd=2", "--temporal", "--json") as run:
        try:
            crew.waits(task_id)
            crew.worker()
            assert coordinator(crew.hosts.values()) is lost
            lost.lose()
            found = json.loads(run.communicate()[0])
        finally:
            run.kill()
    assert (found["usd"], len(crew.lines("paid")), [each["id"] for each in found["unpaid"]]) == (2, 2, [task_id])


@pytest.fixture
def chat(crew, serve):
    """A service whose scripts work in the person's folder, from whichever host they are run."""
    root = crew.person.root
    service = serve(root)
    point = '"$OLDPWD"/{point}'
    commands = {"canary": f'cd "{root}" && ./roll {{percent}} {point}', "rollback": f'cd "{root}" && ./undo {point}'}

    def release():
        service.declare({"team": crew.team.settings}, **commands)
        crew.joins()
        worker = crew.worker()
        crew.person("release", evaluated(root, ttft_ms=60), code=5)
        task = crew.sees(lambda task: task.is_rollout)
        crew.person("run", task.id, "--temporal", "--detach")
        (root / "hang-25").touch()
        crew.person("approve", task.id)
        until(service.rolls, 120)
        return worker, task.id

    service.release, service.go = release, (root / "hang-25").unlink
    return service


def test_a_release_whose_host_is_lost_during_a_command_is_rolled_back(crew, chat):
    lost, task_id = chat.release()
    crew.worker()
    lost.lose()
    for process in crew.person.processes(".*roll 25"):
        process.kill()
    task = crew.sees(lambda task: task.id == task_id and task.state == "rejected")
    assert LOST in task.reason and (chat.rolls(), chat.running()) == (["25", "undo"], [80] * 4)


def test_a_canary_is_watched_and_rolled_back_while_the_remote_is_away(crew, team, chat):
    worker, task_id = chat.release()
    with team.offline():
        chat.go()
        until(lambda: has_said(worker, "stays watched at 25%"))
        assert chat.running() == [60, 80, 80, 80]
        chat.replicas[0].file.write_text("ttft-ms: 1500")
        until(lambda: store_of(worker).load(task_id).state == "rejected")
        assert (chat.rolls(), chat.running()) == (["25", "undo"], [80] * 4)
    crew.sees(lambda task: task.id == task_id and task.state == "rejected")
