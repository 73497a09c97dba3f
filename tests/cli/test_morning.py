"""Deciding on a night's Tasks with the commands that `status` prints."""

import json
import re
import shlex
from contextlib import closing

from support.coding import configure
from support.drafting import Desk, draft
from support.evaluated import evaluated
from support.forge import until
from support.service import Service

from inferforge.engines.turns import exclusive_use
from inferforge.loop.driver import is_driven
from inferforge.ops import release, steer, views
from inferforge.progress import Progress
from inferforge.records.files import is_locked
from inferforge.tasks.events import Handoff


def printed(forge, meaning):
    """The words of the command that `status` offers for that."""
    return shlex.split(re.search(rf"^iforge (.*?)  +{meaning}", forge("status"), re.MULTILINE)[1])


def test_verified_tasks_are_accepted_in_one_command_and_a_typo_touches_none(forge):
    desk = Desk(forge)
    ids = desk.new(*(draft(key, "custom", verification={"ok": {"kind": "command", "run": "true"}}) for key in "abcd"))
    assert printed(forge, "run all") == ["graph", "run", "--detach"]
    for key in "abc":
        forge.prepare("verify", ids[key])

    def states():
        return [desk.store.load(each).state for each in ids.values()]

    forge("task", "accept", ids["a"], "zzzzzzzz", code=2)
    assert states() == ["verified"] * 3 + ["open"]
    assert [each["id"] for each in forge.json("task", "accept", ids["d"], ids["a"], code=1)] == [ids["a"]]
    forge(*printed(forge, "accept them all"))
    assert states() == ["delivered"] * 3 + ["open"]
    assert forge.json("task", "abandon", ids["d"])["state"] == "abandoned"


def test_a_handoff_goes_on_with_its_agent_and_an_answer_needs_no_second_run(coding):
    desk = Desk(coding)
    coding.agent("end --question Which?")
    assert "--agent claude" not in coding("task", "new", coding.write("a.yaml", draft("a")))
    desk.at_work(old := coding.code_task())
    agents = json.loads((coding.root / "forge.yaml").read_text())["agents"]
    configure(coding, {"first": agents["mine"]} | agents)
    steer.hand_off(desk.person, old, Handoff(*"abcde"))
    new = coding.json(*printed(coding, "go on at once"))["id"]
    until(lambda: desk.store.load(new).waits_for == "answer" and not is_driven(desk.workspace, new))
    assert desk.store.load(new).agent == "mine"
    assert coding.json("task", "tell", new, "That one")["next"] == f"iforge logs -f {new}"
    coding.prepare("stop", new)
    steer.pause(desk.person, new, "") if desk.store.load(new).state == "running" else None
    assert coding.json("task", "resume", new)["next"] == f"iforge run {new} --detach"


def test_an_open_task_names_an_agent_only_where_none_is_configured(coding):
    def steps():
        return {coding.json("task", "show", task_id)["next"], coding.json("status")["open"][0]["next"]}

    task_id = coding.code_task()
    by_hand = f", or by hand: cd $(iforge task path {task_id})"
    assert steps() == {f"iforge run {task_id} --agent claude{by_hand}"}
    coding.agent("end --question Which?")
    assert steps() == {f"iforge run {task_id}{by_hand}"}


def test_status_says_that_a_task_waits_for_another_measurement(workspace, monkeypatch):
    check = """{kind: command, run: "echo '{\\"speed\\": 1}'"}"""
    task_id = workspace.task(f"verification: {{bench: {check}}}\nacceptance: [bench.speed >= +5%]")
    monkeypatch.setenv("XDG_CACHE_HOME", workspace.env["XDG_CACHE_HOME"])
    person = Desk(workspace).person
    with exclusive_use(None, Progress()):
        verifying = workspace.start("verify", task_id)
        until(lambda: any("another measurement" in each["reason"] for each in views.status(person)["running"]))
    verifying.communicate()
    assert not is_locked(person.workspace.queue_lock(task_id))


def test_a_planned_release_is_one_command_away_and_names_the_service(forge):
    desk = Desk(forge)
    with closing(Service(forge.root)):
        evaluation = evaluated(forge.root, ttft_ms=60)
        settings = forge.root / "forge.yaml"
        settings.write_text(settings.read_text().replace('"chat":', '"other": {"url": "http://127.0.0.1:1"}, "chat":'))
        planned = desk.new(draft("out", "release", [evaluation], service="chat"))["out"]
        assert printed(forge, "accept its Evaluation") == ["release", planned]
        task = release.release(desk.person, evaluation)
    assert (task.id, task.waits_for) == (planned, "approval")
