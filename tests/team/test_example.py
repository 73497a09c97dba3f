"""examples/project on three workers, which are killed, frozen and lost, and a server that restarts."""

import json
import os
import re
import threading
import time
from collections import Counter
from concurrent.futures import Future
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pytest
from support.chaos import Onlooker, check_history, coordinator, store_of
from support.forge import until
from support.project import EXAMPLE, check_shape, put_iforge_on_path

from inferforge.loop.holding import LOST
from inferforge.tasks import events

# Each script notes that it has started, and then waits while there is a file `hold-WORD` for a word of what it does.
NOTING = """\
import glob, time
with open("{notes}/{diary}", "a") as diary:
    diary.write({line} + "\\n")
while any(path.rpartition("-")[2] in {doing} for path in glob.glob("{notes}/hold-*")):
    time.sleep(0.1)
"""


def prepare(person, team, notes):
    """The example's own workspace, in a team, and with a diary."""

    def insert(name, before, text):
        old = (person.root / name).read_text()
        place = old.index(before)
        person.write(name, old[:place] + text + old[place:])

    run = 'os.environ["IFORGE_SOCKET"]'  # its path has the host, the Task and the run's id
    insert(
        "agent.py", "print(json", NOTING.format(notes=notes, diary="agents", line=run, doing="BRIEF.split('\\n')[0]")
    )
    insert("reviewer.sh", "echo", f'echo "$IFORGE_SOCKET" >> "{notes}/agents"\n')
    roll = 'f"{service} {percent}"'
    insert("roll.py", "settings =", NOTING.format(notes=notes, diary="rolls", line=roll, doing="percent"))
    insert("forge.yaml", "reviewers:", f'write: ["{notes}"], ')
    insert("forge.yaml", "agents:\n", f"team: {json.dumps(team.settings)}\n")
    person("sync")


class Chaos:
    """Each fault waits for its moment in the records, and returns the Task that it hit."""

    def __init__(self, workers, onlooker, notes, ending):
        self.hosts, self._onlooker, self._notes, self._ending = {}, onlooker, notes, ending
        for worker in workers:
            self.add(worker)

    def add(self, worker):
        self.hosts[store_of(worker).clone] = worker

    def _sees(self, is_meant):
        def look():
            assert not self._ending.done(), self._ending.exception() or "the project ended before its faults"
            return next(filter(is_meant, self._onlooker.tasks()), None) or time.sleep(0.3)

        return until(look, 900)

    def _has_noted(self, diary, words):
        return (self._notes / diary).exists() and words in (self._notes / diary).read_text()

    def _at_work(self, title, clones):
        def is_meant(task):
            is_there = title in task.contract.title and task.held_by in clones
            return is_there and task.launched and self._has_noted("agents", task.launched.run)

        return self._sees(is_meant)

    def _let_go(self, word):
        (self._notes / f"hold-{word}").unlink()

    def _coordinator(self):
        return store_of(until(lambda: coordinator(self.hosts.values()), 300)).clone

    def _restart_worker(self, clone):
        self.hosts[clone].kill()
        self.hosts[clone].start()

    def lose_the_coordinator_under_an_agent(self):
        """With one slot each, every host has a study."""
        task = self._at_work("Study", [self._coordinator()])
        self.hosts.pop(task.held_by).lose()
        return task

    def kill_a_worker_under_an_agent(self):
        task = self._at_work("Study", self.hosts)
        self._restart_worker(task.held_by)
        self._let_go("Study")
        return task

    def kill_the_server_until_a_task_has_ended(self, temporal):
        task = self._at_work("Sort", self.hosts)
        temporal.kill()
        self._let_go("Sort")
        self._sees(lambda now: now.id == task.id and now.state == "rejected")
        temporal.start()
        return task

    def freeze_a_host_until_its_task_is_done_elsewhere(self):
        task = self._at_work("Fuse the row", self.hosts)
        self.hosts[task.held_by].freeze()
        self._let_go("Fuse")
        self._sees(lambda now: now.id == task.id and now.is_verified)
        self.hosts[task.held_by].thaw()
        return task

    def kill_the_coordinator_during_the_rework(self):
        self._sees(lambda task: task.returned and task.started)
        self._restart_worker(self._coordinator())

    def kill_a_worker_under_a_release(self):
        task = self._sees(lambda task: task.rollout.run and self._has_noted("rolls", f"{task.contract.service} 25"))
        self._restart_worker(task.held_by)
        self._let_go("25")
        return task


def in_background(work, *args):
    def run():
        try:
            ending.set_result(work(*args))
        except BaseException as error:
            ending.set_exception(error)

    ending = Future()
    threading.Thread(target=run, daemon=True).start()
    return ending


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_the_example_completes_with_nothing_lost_or_run_twice(team, temporal, workers, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    example, person = import_module("run"), team.clone("alice", sync=False)
    team.settings |= {"every": "2s", "temporal": team.settings["temporal"] | {"lost_after": "20s"}}
    for name in ("live", "notes"):
        (tmp_path / name).mkdir()
    (person.root / "live").symlink_to(tmp_path / "live")  # production is one, whichever host looks
    put_iforge_on_path(person)
    with patch.dict(os.environ, person.env, clear=True), example.production.serving(tmp_path / "live") as port:
        example.set_up(person.root, port)
        prepare(person, team, notes := tmp_path / "notes")
        for word in ("Study", "Sort", "Fuse", "25"):
            (notes / f"hold-{word}").touch()
        started, onlooker = [workers(name, person, "--slots", 1) for name in "abc"], Onlooker(team, person)
        chaos = Chaos(started, onlooker, notes, ending := in_background(example.carry_out, person.root, "--temporal"))
        lost = chaos.lose_the_coordinator_under_an_agent()
        attached = chaos.kill_a_worker_under_an_agent()
        chaos.add(workers("spare", person, "--slots", 1))
        unserved = chaos.kill_the_server_until_a_task_has_ended(temporal)
        frozen = chaos.freeze_a_host_until_its_task_is_done_elsewhere()
        chaos.kill_the_coordinator_during_the_rework()
        released = chaos.kill_a_worker_under_a_release()
        ending.result()

    check_shape(person)
    check_history(team)
    living = [person, *(each.forge for each in chaos.hosts.values())]
    for forge in living * 2:
        forge("sync")
    assert len({json.dumps([forge.json("graph", "show"), forge.json("task", "list")]) for forge in living}) == 1

    fresh = Onlooker(team, person, "newcomer")
    tasks = {task.id: task for task in fresh.tasks()}
    check_all_can_be_had(fresh, tasks)
    check_each_started_once(notes, tasks)
    for hit in (attached, unserved):
        assert (runs_of(tasks[hit.id])[0].launch, runs_of(tasks[hit.id])[0].fault) == (hit.launched, None)
    for hit in (lost, frozen):
        assert [run.text for run in runs_of(tasks[hit.id]) if run.launch == hit.launched] == [LOST]
        assert tasks[hit.id].is_verified and tasks[hit.id].held_by != hit.held_by
    assert tasks[released.id].held_by == released.held_by


def runs_of(task):
    return [run for block in task.blocks for run in block.runs]


def check_all_can_be_had(fresh, tasks):
    records = [record.event for each in tasks for record in fresh.store.records(each)]
    kept = {blob for event in records if isinstance(event, events.Kept) for blob in event.files.values()}
    for blob in kept.union(*(task.blobs for task in tasks.values())):
        fresh.store.journal.blobs.get(blob)
    commits = set(re.findall(r"'engine': '([0-9a-f]{40})'", repr(records)))
    assert kept and len(commits) >= 3  # the base, and the two rewritten kernels
    fresh.workspace.repos.vault("engine").git("rev-list", "--objects", *commits)


def check_each_started_once(notes, tasks):
    sockets = map(Path, (notes / "agents").read_text().splitlines())
    started = Counter((socket.parents[3].name, socket.parents[1].name) for socket in sockets)
    runs = ((task, run) for task in tasks.values() for run in (*runs_of(task), *(each.run for each in task.reviews)))
    assert set(started.values()) == {1}
    assert {(task.id, run.launch.run) for task, run in runs if run.text != LOST} <= started.keys()
    launched = {(task.id, run.launch.run) for task in tasks.values() for run in runs_of(task)}
    assert {each for each in started if not each[1].startswith("review")} <= launched
    services = [task.contract.service for task in tasks.values() if task.is_rollout and task.is_verified]
    rolls = (notes / "rolls").read_text().splitlines()
    assert sorted(rolls) == sorted(f"{service} {percent}" for service in services for percent in (25, 100))
