"""Create, list, ready, show and search, beside Backlog.md's native binary on the same Tasks.

Both start afresh for each command, take turns, and have their default settings.
"""

import json
import os
import statistics
import tempfile
from pathlib import Path

import grown
from timing import IFORGE, print_table, run, seconds

VERSION = "1.52.0"
TITLE, GOAL = "Try larger chunks on long prompts", "Find out whether a larger chunked-prefill-size cuts p99 TTFT."
QUESTION = "chunked prefill"
POINT = {
    "model": {"id": "Qwen3-32B"},
    "scenario": {"traffic": {"input_len": 4096, "output_len": 256, "concurrency": 64}},
    "runtime": {"engine": "sglang"},
    "accelerator": {"model": "H20"},
}
CODE = {
    "type": "code",
    "context": {"point": POINT},
    "scope": {"may_change": {"runtime.args.chunked-prefill-size": [2048, 8192]}},
    "verification": {"serve": {"kind": "serving"}},
    "acceptance": ["serve.ttft.p99 <= -10%"],
}
STATUS = {"open": "To Do", "running": "In Progress"}


def install(folder):
    """Its binary, without the Node script that would start it."""
    run(".", "npm", "install", "--silent", "--prefix", folder, f"backlog.md@{VERSION}")
    return next(folder.glob("node_modules/backlog.md-*/backlog"))


def fill(folder, binary, count):
    """As `backlog task create` writes them. Returns the number of the latest delivered one."""
    folder.mkdir()
    run(folder, "git", "init", "--quiet")
    run(folder, binary, "init", "benchmark", "--defaults", "--integration-mode", "none")
    numbers = {}
    for number, (task_id, story, imports, records) in enumerate(grown.tasks(count), 1):
        numbers[task_id] = number
        head = {
            "id": f"TASK-{number}",
            "title": story.title,
            "status": STATUS.get(story.state, "Done"),
            "assignee": [],
            "created_date": f"{records[0].at:%Y-%m-%d %H:%M}",
            "labels": [],
            "dependencies": [f"TASK-{numbers[each]}" for each in imports],
            "ordinal": 1000 * number,
        }
        lines = ["---", *(f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in head.items()), "---"]
        lines += ["", "## Description", "", story.goal, *story.steps, story.ending, ""]
        (folder / f"backlog/tasks/task-{number} - Task.md").write_text("\n".join(lines), encoding="utf-8")
        if story.state == "delivered":
            latest = number
    run(folder, "git", "add", "--all")
    run(
        folder,
        "git",
        "-c",
        "user.name=benchmark",
        "-c",
        "user.email=benchmark@example.invalid",
        "commit",
        "-qm",
        "Fill",
    )
    return latest


def compare(top, binary, count, rounds):
    ours, theirs = top / f"iforge-{count}", top / f"backlog-{count}"
    task, number = grown.fill(ours, count), fill(theirs, binary, count)
    (ours / "task.yaml").write_text(f"title: {TITLE}\ntype: research\ngoal: {GOAL}\n")
    (ours / "code.yaml").write_text(json.dumps({"title": TITLE, "goal": GOAL} | CODE))
    create = ["task", "create", TITLE, "--description", GOAL]
    pairs = {
        "create": (["task", "new", "task.yaml"], create),
        "create, with a Point and recall": (["task", "new", "code.yaml"], create),
        "list": (["task", "list"], ["task", "list", "--limit", 50]),
        "list all": (["task", "list", "--all"], ["task", "list"]),
        "ready": (["graph", "ready"], ["task", "list", "--ready", "--status", "To Do"]),
        "show": (["task", "show", task], ["task", "view", number]),
        "search": (["journal", "search", QUESTION], ["search", QUESTION, "--limit", 50]),
    }
    for name, (mine, peer) in pairs.items():
        both = (ours, (IFORGE, *mine)), (theirs, (binary, *peer, "--plain"))
        assert all(run(folder, *argv) for folder, argv in both)  # which also warms each one's caches
        times = [[seconds(folder, argv) for folder, argv in both] for _ in range(rounds)]
        a, b = map(statistics.median, zip(*times, strict=True))
        yield [f"{count:,}", name, f"{a * 1e3:,.0f} ms", f"{b * 1e3:,.0f} ms", f"1/{b / a:.1f}"]


def table(top, rounds=((100, 21), (10_000, 5))):
    binary = install(top / "npm")
    os.environ["XDG_CONFIG_HOME"] = str(top / "config")
    rows = [row for count, times in rounds for row in compare(top, binary, count, times)]
    print_table(["Tasks", "To", "`iforge`", f"Backlog.md {VERSION}", "Share"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        table(Path(folder))
