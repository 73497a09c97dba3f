"""Records that a release wrote. They must open, whole, in every later one: never edit them."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from inferforge.nodes.registry import Registry
from inferforge.ops.integrity import BOOKS
from inferforge.records.blobs import fingerprint
from inferforge.tasks.events import AnyEvent
from inferforge.team import overruled
from inferforge.workspace.root import Workspace

FIX = "w79dagsq"  # in the workspace of 0.6.0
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


@pytest.mark.parametrize("release", ["0.6.0", "0.7.0"])
def test_the_workspace_of_each_release_opens_whole_and_can_be_worked_in(unpack, release):
    kept = unpack(release)
    store, tasks = Workspace(kept.root).store, kept.json("task", "list")
    ids = {(task["type"], task["state"]): task["id"] for task in tasks}
    code, plan, fix = ids["code", "delivered"], ids["plan", "delivered"], ids["code", "open"]
    before = {path: path.read_bytes() for path in kept.root.glob("journal/**/*.jsonl")}
    assert "11 Tasks, with all their evidence" in kept("doctor")
    for path, data in before.items():
        kinds = next((kinds for name, kinds in BOOKS.items() if path.parent.match(f"journal/{name}")), AnyEvent)
        read = json.loads(msgspec.json.encode(store.read(path.parent, kinds)))
        assert holds(read, list(map(json.loads, data.splitlines())))
    states = sorted(task["state"] for task in tasks)
    assert states == ["delivered"] * 4 + ["open"] * 6 + ["verified"]
    shown = {
        f"task diff {code}": "+42",
        f"task output {code} 1": "7 ms",
        f"graph drafts {plan}": "Find out why",
        "graph show": "No FP4.",
        "service chat": ids["release", "verified"],
        "journal search stops": "Speed stops at 42.",
        "skill show tuning": "The method of tuning",
        "node status": fix,
    }
    assert not {line: said for line, words in shown.items() if words not in (said := kept(*line.split()))}
    assert kept.json("reproduce", code)["holds"]
    kept("task", "abandon", fix, "--reason", "not needed")
    assert all(path.read_bytes().startswith(data) for path, data in before.items())
    assert "Start the Journal" in store.journal.git("log", "--format=%s")


@pytest.mark.parametrize(
    ("place", "lines"),
    [
        (f"tasks/w7/{FIX}", [f"task clarify {FIX} more", "status"]),
        ("notes", ["journal note More. --evidence https://example.org/1", "journal search stops"]),
    ],
)
def test_a_newer_format_is_refused_and_left_as_it_is(unpack, place, lines):
    kept = unpack()
    (log,) = (kept.root / "journal" / place).iterdir()
    log.write_bytes(newer := log.read_bytes() + b'{"v":2,"clock":9,"whatever":[]}\n{"v":2,"clo')
    for line in (*lines, "doctor --repair"):
        said = kept(*line.split(), code=1).replace(str(kept.root), "")
        assert "which is newer" in said and "Upgrade Infer-forge" in said and "damage" not in said
    assert log.read_bytes() == newer


def test_a_newer_registry_is_refused_and_left_as_it_is(unpack):
    registry = Registry(Workspace((kept := unpack()).root))
    registry.commit("refs/heads/main", {"format": b"2\n", "claims.jsonl": b"another shape\n"}, "Migrate", "HEAD")
    registry.git("reset", "--hard")
    for line in ("node status", "node add more --launcher local", "doctor"):
        said = kept(*line.split(), code=1).replace(str(kept.root), "")
        assert "format 2, which is newer" in said and "damage" not in said
    assert registry.git("log", "-1", "--format=%s") == "Migrate"
