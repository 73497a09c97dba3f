"""What Task Loops cost the harness: many in flight at once, and the brief of a long one. Linux only.

CPU is the whole machine's, so the agents' and the checks' own few milliseconds count against the harness. Memory is
the proportional set size of every process but the agents, taken when each loop has an agent at work.
"""

import argparse
import json
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil
from timing import IFORGE, print_table, run, seconds
from worktrees import GIT

from inferforge.records.files import locked

TASK = {
    "title": "Count",
    "type": "code",
    "goal": "Count up.",
    "context": {"repos": ["engine"]},
    "scope": {"paths": ["engine/count"]},
    "verification": {"unit": {"kind": "command", "repo": "engine", "run": 'echo "{\\"count\\": $(cat count)}"'}},
}
# Every block edits the code. Every other one proposes it, and the rest get the cheap checks.
AGENT = """\
cat > brief; echo $IFORGE_BLOCK > engine/count; echo '{"model": "counter"}'
if [ $IFORGE_BLOCK = 3 ]; then touch "$GATE-$IFORGE_TASK"; flock -s "$GATE" true; fi
handoff="Counted to $IFORGE_BLOCK. $(seq -s ' ' 100)"
if [ $((IFORGE_BLOCK % 2)) = 0 ]; then set -- --candidate Higher; else set -- --next Higher --exit Higher; fi
iforge block end $IFORGE_TASK --handoff "$handoff" "$@"
"""


def make_workspace(top):
    root, engine = top / "workspace", top / "engine"
    run(top, IFORGE, "init", root)
    run(top, *GIT, "init", "--initial-branch=main", engine)
    (engine / "count").write_text("0\n")
    run(engine, *GIT, "add", "count")
    run(engine, *GIT, "commit", "--message=Zero")
    run(root, IFORGE, "repo", "add", "engine", engine)
    (root / "agent.sh").write_text(AGENT)
    agent = {"runtime": "command", "command": "sh agent.sh", "env": {"GATE": str(top / "gates/gate")}}
    checker = {"runtime": "command", "command": """echo '{"model": "checker"}'; echo '{"findings": []}'"""}
    guard = {"write": [str(top / "gates")], "reviewers": ["checker"]}
    (top / "gates").mkdir()
    (root / "forge.yaml").write_text(json.dumps({"agents": {"counter": agent, "checker": checker}, "guard": guard}))
    return root


def new_tasks(root, count, blocks):
    task = TASK | {"acceptance": [f"unit.count >= {blocks}"], "budget": {"blocks": blocks}}
    (root / "tasks.yaml").write_text("\n---\n".join([json.dumps(task)] * count))
    return [each["id"] for each in json.loads(run(root, IFORGE, "task", "new", "tasks.yaml", "--json"))]


def harness(root):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if Path(process.cwd()).is_relative_to(root) and process.name().startswith(("python", "bwrap")):
                found.append(process)
    return found


def busy():
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def fleet(root, loops, blocks):
    ids, began, before = new_tasks(root, loops, blocks), time.monotonic(), busy()
    with locked(root.parent / "gates/gate"):
        run(root, IFORGE, "run", "--detach", *ids)
        while len(list(root.parent.glob("gates/gate-*"))) < loops:
            time.sleep(1)
        processes = harness(root)
        memory = sum(process.memory_full_info().pss for process in processes)
        time.sleep(60)  # so that each loop has settled to its slowest pace
        idle = busy()
        time.sleep(30)
        idle = busy() - idle
    while harness(root):
        time.sleep(2)
    cpu, took = busy() - before, time.monotonic() - began - 90
    assert json.loads(run(root, IFORGE, "status", "--json"))["counts"] == {"verified": loops}
    row = [loops, loops * blocks, f"{took:.0f}", f"{cpu / loops / blocks:.2f}", f"{memory / loops / 1e6:.1f}"]
    header = ["Loops", "Blocks", "Seconds", "CPU s a block", "MB a loop", "CPU s a loop, for each hour of waiting"]
    print_table(header, [[*map(str, row), f"{idle / loops * 120:.1f}"]])


def briefs(root, sizes):
    """Each Task runs 20 blocks for real. A longer one has the records of those over again."""
    ids = {}
    for blocks in sizes:
        (ids[blocks],) = new_tasks(root, 1, 20)
        run(root, IFORGE, "run", ids[blocks])
        (log,) = root.glob(f"journal/tasks/*/{ids[blocks]}/*")
        created, started, *rest = map(json.loads, log.read_text().splitlines())
        records = [created, started, *rest[:-1] * (blocks // 20)]
        log.write_text(
            "".join(
                json.dumps(each | {"clock": clock}, separators=",:") + "\n" for clock, each in enumerate(records, 1)
            )
        )
    commands = {blocks: (IFORGE, "task", "context", task_id) for blocks, task_id in ids.items()}
    times = [{blocks: seconds(root, argv) for blocks, argv in commands.items()} for _ in range(21)]
    rows = [
        [str(blocks), f"{1000 * median(each[blocks] for each in times):.0f}", f"{len(run(root, *argv).encode()):,}"]
        for blocks, argv in commands.items()
    ]
    print_table(["Blocks", "`task context`, ms", "Bytes"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loops", type=int, default=100)
    parser.add_argument("--blocks", type=int, default=4, help="in each of those loops; even, and at least 4")
    parser.add_argument("--long", type=int, nargs="*", default=[20, 500], help="the blocks behind each brief")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as place:
        root = make_workspace(Path(place).resolve())
        if options.loops:
            fleet(root, options.loops, options.blocks)
        briefs(root, options.long)


if __name__ == "__main__":
    main()
