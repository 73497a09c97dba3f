"""Records that a release wrote. They must open, whole, in every later one: never edit them."""

import json
import shutil
from pathlib import Path

import msgspec

from inferforge.records.blobs import fingerprint
from inferforge.team import overruled
from inferforge.workspace.root import Workspace

STATES = {"vmfrj7qw": "delivered", "xtww4jjh": "handed_off", "j4rm947d": "verified", "e95kstc6": "abandoned"}


def holds(read, stored):
    """Whether all that was stored is in what was read, which may have gained fields."""
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], value) for key, value in stored.items())
    return len(read) == len(stored) and all(map(holds, read, stored)) if isinstance(stored, list) else read == stored


def test_format_1_opens_whole(workspace):
    shutil.copytree(Path(__file__).with_name("format-1"), workspace.root / "journal", dirs_exist_ok=True)
    assert {task["id"]: task["state"] for task in workspace.json("task", "list")} == STATES
    store = Workspace(workspace.root).store
    for task_id in STATES:
        (log,) = store.journal.logs(task_id).iterdir()
        read = json.loads(msgspec.json.encode(store.records(task_id)))
        assert holds(read, list(map(json.loads, log.read_text().splitlines())))
        task = store.load(task_id)
        assert fingerprint(task.contract) == task.contract_hash and task.contract.title in workspace(
            "task", "show", task_id
        )
    task = store.load("vmfrj7qw")
    assert ([verdict.verdict for verdict in task.verdicts], task.spent["usd"], task.coders) == (
        ["fail", "pass"],
        2,
        {"coder"},
    )


def test_a_teams_format_1_opens_whole(workspace):
    """Alice's agent was at work when Bob took the Task over, and she abandoned it after he had accepted it."""
    shutil.copytree(
        Path(__file__).with_name("format-1-team"), journal := workspace.root / "journal", dirs_exist_ok=True
    )
    store = Workspace(workspace.root).store
    task = store.load("fatbr5hc")
    for folder, records in (
        (store.journal.logs(task.id), store.records(task.id)),
        (journal / "overruled", overruled.book(store).records()),
    ):
        stored = [json.loads(line) for log in folder.iterdir() for line in log.read_text().splitlines()]
        assert holds(json.loads(msgspec.json.encode(records)), sorted(stored, key=lambda each: each["clock"]))
    assert (task.state, task.author, task.holder.host) == ("delivered", "alice", "bob@example")
    assert ([run.is_lost for run in task.blocks[1].runs], task.coders) == ([True, False], {"coder-1"})
    assert (list(task.kept.files), task.kept.programs) == (["report.md", "try.sh"], ("try.sh",))
    assert "alice left it abandoned (too slow), which is overruled" in workspace("task", "show", task.id)
