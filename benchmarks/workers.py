"""Tasks on Temporal: the cost of a step, and of many in flight. Linux only.

It starts Temporal's development server and three workers, each with its own clone, and all with the default settings.
A Task is a sweep whose check is one `echo`, so all that is measured is the harness. The CPU time of a Task is the whole
machine's, with the server's and the git remote's in it.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

import psutil
from loops import busy
from temporalio.client import Client
from timing import IFORGE, print_table, run, seconds

from inferforge.loop.driver import wake
from inferforge.ops import steer
from inferforge.ops.caller import Caller, operation
from inferforge.progress import Progress
from inferforge.tasks.events import Decided, Moved, Opened, Requested
from inferforge.tasks.life import HARNESS, Actor
from inferforge.workspace import root

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.forge import until
from support.team import Team, Temporal, Worker

POINT = {
    "model": {"id": "none"},
    "scenario": {"traffic": {"input_len": 1, "output_len": 1, "concurrency": 1}},
    "runtime": {"engine": "command", "command": "true {port}", "args": {"n": 0}},
    "accelerator": {"model": "cpu"},
}
TASK = {
    "title": "Count",
    "type": "code",
    "goal": "Count up.",
    "context": {"point": "point.json"},
    "acceptance": ["unit.count >= 2"],
    "verification": {"unit": {"kind": "command", "run": """echo '{"count": 1}'"""}},
}
SHORT, LONG = 1, 9  # blocks
STEPS = {blocks: 3 * blocks + 2 for blocks in (SHORT, LONG)}  # start; open, measure and close each block; reject


def new_tasks(folder, count, blocks=SHORT):
    task = TASK | {"scope": {"may_change": {"runtime.args.n": [*range(1, blocks + 1)]}}}
    (folder / "point.json").write_text(json.dumps(POINT))
    (folder / "tasks.yaml").write_text("\n---\n".join([json.dumps(task)] * count))
    return [each["id"] for each in json.loads(run(folder, IFORGE, "task", "new", "tasks.yaml", "--json"))]


class Watcher:
    """Asks the server itself, which takes next to nothing from the workers."""

    def __init__(self, address):
        self._run = asyncio.new_event_loop().run_until_complete
        self._client = self._run(Client.connect(address))

    def _handle(self, task_id):
        return self._client.get_workflow_handle(f"iforge-task-{task_id}")

    def outwait(self, ids):
        for task_id in ids:
            self._run(self._handle(task_id).result())

    def describe(self, task_id):
        return self._run(self._handle(task_id).describe())

    def is_asleep(self, task_id):
        found = self.describe(task_id).raw_description
        return not (found.pending_activities or found.HasField("pending_workflow_task"))

    def running(self):
        return self._run(self._client.count_workflows("ExecutionStatus='Running'")).count


def steps(alone, member, watcher, rounds):
    """Each Task takes one turn. What the longer one takes more is the cost of its further steps."""

    def once(folder, blocks, *options):
        (task_id,) = new_tasks(folder, 1, blocks)
        began, cpu = time.monotonic(), busy()
        subprocess.run([IFORGE, "run", task_id, *options], cwd=folder, capture_output=True)
        if options:
            watcher.outwait([task_id])
        wall, cpu, events = time.monotonic() - began, busy() - cpu, 0
        if options:
            events = watcher.describe(task_id).history_length
            run(folder, IFORGE, "sync")
        task = root.find(folder).store.load(task_id)
        assert (task.state, len(task.blocks)) == ("rejected", blocks), task.reason
        return 1e3 * wall, 1e3 * cpu, events

    ways = {"alone": (alone,), "in a team": (member,), "on Temporal": (member, "--temporal", "--detach")}
    cases = [(way, blocks) for way in ways for blocks in STEPS]
    found = [{(way, n): once(ways[way][0], n, *ways[way][1:]) for way, n in cases} for _ in range(rounds)]
    rows = []
    for way in ways:
        short, long = ([*map(median, zip(*(each[way, n] for each in found), strict=True))] for n in STEPS)
        more = [(b - a) / (STEPS[LONG] - STEPS[SHORT]) for a, b in zip(short, long, strict=True)]
        rows.append([way, *(f"{each:,.0f}" for each in (*short, *more))])
    header = [f"A turn of {STEPS[SHORT]} steps, ms", "CPU ms", "History events", "Each further step, ms"]
    print_table(["`iforge run`", *header, *header[1:3]], rows)


@operation("person")
def approve(caller, ids):
    """As one operation, and so with one sync."""
    for task_id in ids:
        steer.decide(caller, task_id, True, "")


def at_gates(folder, count):
    """Tasks that have begun here, and ask for an approval, as an agent would have them do."""
    workspace, ids = root.find(folder), new_tasks(folder, count)
    for task_id in ids:
        wake(workspace, workspace.store.load(task_id))
        workspace.store.append(task_id, HARNESS, Requested("go", "go on"), Moved("waiting", "go on", "approval"))
    return ids


def at_rest(groups, duration):
    """For each group of processes: its MB, and the share of one core that it takes with its children."""

    def cpu(processes):
        return sum(sum(process.cpu_times()[:4]) for process in processes)

    before = list(map(cpu, groups))
    time.sleep(duration)
    shares = [(cpu(group) - began) / duration / len(group) for group, began in zip(groups, before, strict=True)]
    sizes = [median(process.memory_info().rss for process in group) for group in groups]
    return [f"{size / 1e6:.0f} MB, {share:.1%} of a core" for size, share in zip(sizes, shares, strict=True)]


def time_of(store, task_id, kind):
    return next(record.at for record in store.records(task_id) if isinstance(record.event, kind))


def flight(folder, watcher, groups, count, released, rest):
    store, empty, ids = root.find(folder).store, at_rest(groups, rest), at_gates(folder, count)
    began = time.monotonic()
    submitted = seconds(folder, (IFORGE, "run", "--temporal", "--detach", *ids))
    for task_id in ids:
        while not watcher.is_asleep(task_id):
            time.sleep(0.25)
    settled = time.monotonic() - began
    until(lambda: watcher.running() == count)
    full = at_rest(groups, rest)

    singles, crowd = ids[:7], ids[7 : 7 + released]
    for task_id in singles:  # spread over two of the workers' syncs
        time.sleep(max(0, 2 * store.sharing.team.every / len(singles) - seconds(folder, (IFORGE, "approve", task_id))))
    watcher.outwait(singles)
    (person := Caller(Actor("person"), folder, Progress())).syncs_itself = True
    approve(person, crowd)
    approved, cpu = datetime.now(UTC), busy()
    watcher.outwait(crowd)
    ended, cpu = datetime.now(UTC), busy() - cpu
    run(folder, IFORGE, "sync")
    assert {store.load(task_id).state for task_id in (*singles, *crowd)} == {"rejected"}
    waits = [(time_of(store, each, Opened) - time_of(store, each, Decided)).total_seconds() for each in singles]
    working = (ended - min(time_of(store, each, Opened) for each in crowd)).total_seconds()
    rows = [
        ["`run --temporal --detach` of them all", f"{submitted:.1f} s"],
        ["until each workflow is asleep at its Human Gate", f"{settled:.1f} s"],
        ["a worker at rest: with none, and with them all", f"{empty[0]}; {full[0]}"],
        ["the server at rest: with none, and with them all", f"{empty[1]}; {full[1]}"],
        [
            f"from `approve` in another clone to the next step, with a sync every {store.sharing.team.every:g} s",
            f"{median(waits):.1f} s ({min(waits):.1f} to {max(waits):.1f})",
        ],
        [f"{len(crowd)} approved at once, until the last has ended", f"{(ended - approved).total_seconds():.1f} s"],
        ["meanwhile", f"{len(crowd) / working:.1f} turns a second, of {1e3 * cpu / len(crowd):,.0f} CPU ms each"],
    ]
    print_table([f"{count:,} Tasks in flight", ""], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1000, help="in flight; at least 8")
    parser.add_argument("--released", type=int, default=100, help="of those, at once")
    parser.add_argument("--rounds", type=int, default=3, help="for the cost of a step")
    parser.add_argument("--rest", type=float, default=10, help="seconds for which idle processes are watched")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:  # they would name another server
        del os.environ[name]
    with tempfile.TemporaryDirectory() as place, ExitStack() as stack:
        team, server = Team(top := Path(place).resolve()), Temporal(top)
        stack.callback(server.kill)
        server.start()
        (own,) = (each for each in psutil.Process().children() if each.name() == "temporal")
        del team.settings["every"]
        team.settings["temporal"] = {"address": server.address}
        member, workers, watcher = team.clone("person"), [], Watcher(server.address)
        for number in range(3):
            workers.append(Worker(team.clone(f"worker-{number}", like=member, sync=False)))
            stack.callback(workers[-1].lose)
        if options.rounds:
            run(top, IFORGE, "init", "alone")
            steps(top / "alone", member.root, watcher, options.rounds)
        if options.tasks:
            groups = [psutil.Process(each.process.pid) for each in workers], [own]
            flight(member.root, watcher, groups, options.tasks, options.released, options.rest)


if __name__ == "__main__":
    main()
