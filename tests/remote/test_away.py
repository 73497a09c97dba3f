"""Loops that are left running on a Node, over a real sshd."""

import json
from types import SimpleNamespace

import pytest
from support.coding import TASK
from support.colleagues import colleague, folder_of, settle, share
from support.forge import holding, until
from support.skilled import put, skill
from support.upstream import git

from inferforge.errors import ForgeError
from inferforge.launch.site import Site
from inferforge.loop import homing
from inferforge.loop.away import loose_files
from inferforge.ops import away, lodging, steer
from inferforge.ops.caller import Caller
from inferforge.progress import Progress
from inferforge.records.files import write_whole
from inferforge.tasks.life import Actor

pytestmark = pytest.mark.long
KEY = "sk-ant-" + "x7Kq" * 8
SWEEP = """
context: {point: point.yaml}
scope: {may_change: {runtime.args.token-ms: [4]}}
acceptance: [output_throughput >= +10%]
"""
ASKS = "end --question 'How fast?'"


def there(host):
    (root,) = host.folder.glob("workspaces/loop-*")
    return root


def recorded(host, word):
    try:
        until(lambda: any(word in path.read_text() for path in there(host).glob("journal/tasks/*/*/*")), 120)
    except AssertionError:
        logs = [*there(host).glob("journal/tasks/*/*/*"), *there(host).glob(".forge/runs/**/output.log")]
        said = [
            *(path.read_text()[-2000:] for path in logs),
            *(str(each.cmdline())[-200:] for each in host.processes()),
        ]
        pytest.fail("\n".join([f"{word} was never recorded", *said]))


def has_ended(host):
    until(lambda: list(there(host).glob(".forge/runs/own/*/ended.json")), 120)


def person(forge):
    return Caller(Actor("person", "me"), forge.root, Progress())


def test_an_agent_goes_on_there_is_steered_from_here_and_its_task_comes_home(fleet, coding):
    host = fleet.add("box", 0)
    first = (
        'cat engine/speed todo.txt > "$NOTES/found"; echo "$ANTHROPIC_API_KEY$MY_TOKEN" > "$NOTES/keys"; '
        'cat ../../../journal/tasks/*/*/* ../../../data/* > "$NOTES/hidden"; '
        'cat ../../runs/$IFORGE_TASK/skills/skills/tuning/SKILL.md > "$NOTES/skill"; '
        "echo 7 > engine/speed; git -C engine commit -qam Seven; echo half > report.md; rm todo.txt; "
    )
    env = {"NOTES": str(coding.notes), "MY_TOKEN": KEY}
    second = "echo 42 > engine/speed; end --candidate done"
    coding.agent(first + ASKS, second, env=env, forge={"guard": {"data": {"users": "data"}}})
    coding.write("data/users.txt", "private")
    put(coding.root / "skills", "tuning")
    coding.env["ANTHROPIC_API_KEY"] = KEY
    task_id = coding.code_task()
    folder = coding.root / coding.json("task", "path", task_id)["path"]
    (folder / "engine/speed").write_text("2\n")
    (folder / "todo.txt").write_text("mine\n")
    assert "MY_TOKEN is a key, and stays here" in coding("run", task_id, "--detach", "--on", "box")
    recorded(host, "worked")
    assert [(coding.notes / name).read_text() for name in ("found", "keys", "hidden")] == ["2\nmine\n", "\n", ""]
    assert (coding.notes / "skill").read_text() == skill("tuning")
    recorded(host, '"answer"')
    assert not holding(KEY, there(host)) and not list(there(host).rglob("users.txt"))

    (asking,) = coding.json("status")["needs_you"]
    assert asking["away"]["node"] == "box" and "How fast?" in asking["reason"]
    assert "+7" in coding("task", "diff", task_id) and "block 1" in coding("logs", task_id)
    for refused in (("run", task_id), ("verify", task_id), ("exec", task_id, "true")):
        assert f"Bring it home: iforge stop {task_id}" in coding(*refused, code=1)
    with coding.start("logs", "-f", task_id) as follower:
        follower.stdout.readline()
        coding("task", "tell", task_id, "Make it 42")
        assert "It exited with code 0" in follower.communicate()[0]

    shown = coding.show(task_id)
    assert shown["state"] == "verified" and "away" not in shown and "Make it 42" in coding.brief(task_id, 2)
    assert git(coding.root / "stack/engine", "show", f"forge/{task_id}:speed") == "42"
    assert "Seven" in git(folder / "engine", "log", "--format=%s") and (folder / "engine/speed").read_text() == "42\n"
    assert (folder / "report.md").read_text() == "half\n" and not (folder / "todo.txt").exists()
    assert [path.read_text() for path in coding.root.glob(".forge/aside/*/todo.txt")] == ["mine\n"]
    assert not list(host.folder.glob("workspaces/*")) and coding.json("task", "evidence", task_id)["trials"]
    assert coding.json("task", "accept", task_id)["state"] == "delivered"


def test_in_a_team_only_its_sender_steers_it_and_a_take_over_stops_it(fleet, coding, team):
    host = fleet.add("box", 0)
    coding.agent(f"echo 7 > engine/speed; echo half > report.md; {ASKS}", 'touch "$NOTES/busy"; sleep 600')
    coding.write("t.yaml", "{title: T, type: custom, goal: G, verification: {a: {kind: command, run: 'false'}}}")
    coding("run", earlier := coding.json("task", "new", "t.yaml")[0]["id"], "--detach", "--on", "box")
    settle(coding, team)
    assert f"Bring it home: iforge stop {earlier}" in coding("sync", code=1)
    coding("stop", earlier)
    share(coding, team)
    bob = colleague(coding, team)
    task_id = bob.task(TASK)  # so that its Playbook's text is a blob which its sender has yet to fetch
    coding("sync")
    coding("run", task_id, "--detach", "--on", "box")
    recorded(host, '"answer"')
    coding("sync")
    bob("sync")
    assert "is on box, sent by" in bob("task", "tell", task_id, "Make it 42", code=1)
    assert "is home" in coding("stop", task_id)
    bob("sync")
    bob("task", "tell", task_id, "Make it 42")
    coding("sync")
    coding("run", task_id, "--detach", "--on", "box")
    until((coding.notes / "busy").exists, 120)

    bob("sync", task_id, "--take-over")
    assert [(folder_of(bob, task_id) / name).read_text() for name in ("engine/speed", "report.md")] == ["7\n", "half\n"]
    assert "was taken over, so it is stopped" in coding("sync")
    until(lambda: not [each for each in host.processes() if each.name() == "sleep"])
    assert "is with bob@" in coding("run", task_id, code=1)


@pytest.mark.parametrize("shared", [False, True])
def test_its_gpus_are_not_held_twice_and_the_node_needs_no_key_to_itself(fleet, tmp_path, shared):
    host = fleet.add("gpu1")
    host.gpus.use(0, pid=4242)  # a colleague's
    fleet.on_gpus(traffic={"input_len": 16, "output_len": 8, "concurrency": 4, "requests": 4})
    point = fleet.root / "point.yaml"
    point.write_text(point.read_text().replace("  args:", "  env: {HF_TOKEN: '${HF_TOKEN}'}\n  args:"))
    fleet.env["HF_TOKEN"] = KEY
    task_id, remote = fleet.task(SWEEP), tmp_path / "registry.git"
    if shared:
        git(tmp_path, "init", "-q", "--bare", remote)
        fleet("node", "share", remote)
        remote.rename(tmp_path / "elsewhere")
        assert "its own access to that remote" in fleet("run", task_id, "--detach", "--on", "gpu1", code=1)
        (tmp_path / "elsewhere").rename(remote)
    fleet("run", task_id, "--detach", "--on", "gpu1")
    until(lambda: fleet.noted("launch"), 120)
    held = json.loads(git(remote, "show", "main:claims.jsonl")) if shared else fleet.claims()[0]
    assert (held["task"], held["rooms"][0]["gpus"]) == (task_id, ["1"])
    has_ended(host)
    assert not holding(KEY, there(host))
    (task,) = fleet.json("sync")
    assert task["state"] == "verified" and {launch["gpus"] for launch in fleet.noted("launch")} == {"1"}
    assert not fleet.claims() and not list(host.folder.glob("workspaces/loop-*"))


def test_what_cannot_run_there_never_leaves(fleet, coding):
    host, caller = fleet.add("gpu1", 1), person(coding)
    fleet("node", "add", "pool", "--launcher", "slurm", "--gpus", 8, "--model", "H20", "--no-probe")
    (host.bin / "logged-out").write_text("#!/bin/sh\nexit 1\n")
    (host.bin / "logged-out").chmod(0o755)
    agents = {
        "absent": {"runtime": "command", "command": "no-such-agent"},
        "out": {"runtime": "claude", "command": "logged-out"},
        "keyed": {"runtime": "command", "command": "true", "env": {"API_KEY": "${THEIR_KEY}"}},
    }
    coding.agent(ASKS, forge={"agents": agents})
    task_id = coding.code_task()
    assert "--on goes with --detach" in coding("run", task_id, "--on", "gpu1", code=2)
    host.gpus.use(0, pid=4242)
    for node, agent, cause in (
        ("pool", "mine", "a scheduler's pool"),
        ("gpu1", "absent", "not installed there"),
        ("gpu1", "out", "not logged in there"),
        ("gpu1", "keyed", "THEIR_KEY}, which is not set there"),
        ("gpu1", "mine", "1 of 1 in use"),
    ):
        with pytest.raises(ForgeError, match=cause):
            away.send(caller, task_id, node, agent)
    assert not caller.store.trips.ids() and not fleet.claims() and not list(host.folder.glob("workspaces/*"))


def test_another_repository_in_the_tasks_folder_is_neither_sent_nor_forgotten(tmp_path):
    for name in ("engine/.git/HEAD", "clone/.git/HEAD", "clone/a.py", "linked/.git"):
        write_whole(tmp_path / name, b"")
    workspace, task = SimpleNamespace(task_folder=lambda _: tmp_path), SimpleNamespace(id="", commits={"engine": ""})
    assert dict(loose_files(workspace, task)) == {"clone/.git": False, "clone/a.py": True, "linked/.git": False}


def breaking(monkeypatch, function, *, done):
    """Ctrl-C at the next call of that function on the Node: before it is made, or before its answer comes."""
    send = Site.send

    def broken(site, call, progress):
        if call.name != function.__name__:
            return send(site, call, progress)
        monkeypatch.setattr(Site, "send", send)
        if done:
            send(site, call, progress)
        raise KeyboardInterrupt

    monkeypatch.setattr(Site, "send", broken)
    return pytest.raises(KeyboardInterrupt)


def test_leaving_and_returning_can_be_broken_off_and_the_task_goes_on_here(fleet, coding, monkeypatch):
    host, caller = fleet.add("gpu1", 1), person(coding)
    coding.agent('[ -e begun ] || { echo 42 > engine/speed; touch begun "$NOTES/up"; sleep 600; }; end --candidate ok')
    task_id = coding.code_task(budget={"blocks": 5})
    with breaking(monkeypatch, lodging.lend_devices, done=True):
        away.send(caller, task_id, "gpu1", None)
    assert not fleet.claims() and not list(host.folder.glob("workspaces/*"))
    steer.tell(caller, task_id, "It is still here")
    with breaking(monkeypatch, lodging.start, done=False):
        away.send(caller, task_id, "gpu1", None)
    assert coding.json("status")["needs_you"][0]["next"] == f"iforge run {task_id} --detach --on gpu1"
    for _ in range(2):
        away.send(caller, task_id, "gpu1", None)
        until((coding.notes / "up").exists)
    send = Site.send  # as after a cut, every call is made twice
    monkeypatch.setattr(Site, "send", lambda *args: send(*args) and send(*args))
    assert steer.extend(caller, task_id, {"blocks": 3}).budget.blocks == 8
    monkeypatch.setattr(Site, "send", send)
    with pytest.raises(ForgeError, match="is running, so it cannot be accepted"):
        steer.accept(caller, task_id)

    with breaking(monkeypatch, homing._file, done=True):
        away.bring_home(caller, task_id)
    with pytest.raises(ForgeError, match="gone home"):
        lodging.start(there(host), task_id, "mine")
    assert len(coding.launches()) == 1 and fleet.claims()
    assert f"Stopped {task_id} on gpu1" in coding("stop", task_id) and not fleet.claims()
    (task,) = coding.json("run", task_id)
    assert task["state"] == "verified" and task["blocks"][0]["runs"][0]["fault"] == "interrupted"
    assert task["told"] == ["It is still here"] and task["budget"]["blocks"] == 8


def test_a_node_gives_only_sound_data_and_once_it_is_given_up_none(fleet, coding):
    host, caller = fleet.add("box", 0), person(coding)
    coding.agent(f"echo 7 > engine/speed; echo half > report.md; {ASKS}")
    task_id = coding.code_task()
    away.send(caller, task_id, "box", None)
    recorded(host, '"answer"')
    (synced,), errors = away.sync(caller, None)
    assert not errors and synced.waits_for == "answer"
    trip = caller.store.trips.away(task_id)
    log = next(there(host).glob(f"journal/tasks/*/*/{trip.id}.jsonl"))
    sound, line = log.read_text(), {"v": 1, "clock": synced.clock + 1, "at": "2030-01-01T00:00:00Z", "actor": "harness"}

    class Faulty:
        """The Node, with whatever its log holds taken for records."""

        blobs = ()

        def call(self, function, *args):
            if function is homing._news:
                return homing.News(log.read_bytes()[args[2] :], list(self.blobs), trip.present)
            answers = {homing._blob: b"other bytes", homing._listing: {"../../forge.yaml": ""}}
            return answers.get(function) or function(*args)

    for more, cause in (
        ({"event": {"type": "moved", "to": "verified", "reason": ""}}, "cannot be verified"),
        ({"event": {"type": "told", "text": "x"}, "actor": "person", "clock": 2}, "does not follow"),
        ({"event": {"type": "snapshotted", "commits": {"engine": "0" * 40}}}, "commits that it did not send"),
    ):
        log.write_text(f"{sound}{json.dumps(line | more)}\n")
        with pytest.raises(ForgeError, match=cause):
            homing.fetch(caller.workspace, trip, Faulty())
    log.write_text(sound)
    Faulty.blobs = ["0" * 64]
    for fetch, cause in ((homing.fetch, "does not match its hash"), (homing.fetch_files, "outside the Task's folder")):
        with pytest.raises(ForgeError, match=cause):
            fetch(caller.workspace, trip, Faulty())
    assert caller.store.load(task_id).clock == synced.clock

    host.down()
    assert "is on box, and shown as of" in coding("task", "list") and "block 1" in coding("logs", task_id)
    assert "nothing was recorded" in coding("task", "tell", task_id, "Go on", code=1)
    assert "--take-back" in coding("stop", task_id, code=1)
    assert coding.json("sync", task_id, "--take-back")[0]["waits_for"] == "answer"
    folder = caller.workspace.task_folder(task_id)
    assert [(folder / name).read_text() for name in ("engine/speed", "report.md")] == ["7\n", "half\n"]
    host.up()
    steer.abandon(Caller(Actor("person"), there(host), Progress()), task_id, "in the stale copy")
    has_ended(host)
    with pytest.raises(ForgeError, match="was taken back"):
        caller.store.receive(trip, log.read_bytes()[len(sound.encode()) :], lambda event: None)
    assert away.sync(caller, task_id)[0][0].clock == synced.clock
