"""Going on with a colleague's Task, and deciding on one."""

import json
import shutil

from support.coding import TASK
from support.colleagues import colleague, folder_of, recorded, share
from support.drafting import documents, draft
from support.forge import holding, until
from support.upstream import git, write

from inferforge.team import folder
from inferforge.workspace.root import Workspace

KEY = "made-up-0123456789abcdef"
HANDOFF = "done", "state", "judgments", "questions", "start"


def aside(forge, name):
    return sorted(path.read_text() for path in forge.root.glob(f".forge/aside/*/{name}"))


def test_work_by_hand_changes_hands_and_comes_back_and_no_stale_edit_counts(coding, team):
    task_id = coding.code_task()
    mine = folder_of(coding, task_id)
    coding("exec", task_id, "true")  # so that a block is open, and a command needs no record to begin
    write(mine, {"engine/speed": "2\n", "engine/new": "Uncommitted", "notes/plan.md": "Half", "try.sh": "true"})
    (mine / "try.sh").chmod(0o755)
    (mine / "dump").write_bytes(b"\xff" + KEY.encode())
    (mine / "link").symlink_to(coding.root / "forge.yaml")
    coding.env["MY_TOKEN"] = KEY
    share(coding, team)
    del coding.env["MY_TOKEN"]
    bob = colleague(coding, team)
    for refused in (("task", "path", task_id), ("verify", task_id), ("exec", task_id, "touch", "ran")):
        assert f"iforge sync {task_id} --take-over" in bob(*refused, code=1)
    with team.offline():
        assert "cannot fetch" in bob("sync", task_id, "--take-over", code=1)
    assert "a sync has failed" in bob("doctor")
    assert "--take-over" in bob("verify", task_id, code=1)
    assert "Next:" not in bob("task", "show", task_id) and f"task show {task_id}" in bob("logs", task_id, code=1)

    bob("sync", task_id, "--take-over")
    theirs = folder_of(bob, task_id)
    assert {path.name for path in theirs.iterdir()} == {"engine", "notes", "try.sh"} and not holding(KEY, bob.root)
    assert [(theirs / name).read_text() for name in ("engine/new", "notes/plan.md")] == ["Uncommitted", "Half"]
    assert (theirs / "try.sh").stat().st_mode & 0o100
    write(theirs, {"engine/speed": "7\n", "engine/new": None, "notes/plan.md": "Whole", "try.sh": None})
    bob("sync")

    write(mine, {"engine/speed": "99\n", "notes/plan.md": "Stale"})
    assert "overruled" in coding("sync")
    for refused in (("verify", task_id), ("exec", task_id, "touch", "ran")):
        assert "is with bob@" in coding(*refused, code=1)
    assert "+7" in coding("task", "diff", task_id) and not (mine / "ran").exists()

    assert ".forge/aside" in coding("sync", task_id, "--take-over")
    assert "neither away nor with another clone" in coding("sync", task_id, "--take-over", code=2)
    assert (folder_of(coding, task_id) / "engine/speed").read_text() == "7\n" and not (mine / "try.sh").exists()
    assert (mine / "notes/plan.md").read_text() == "Whole"
    assert (aside(coding, "engine/speed"), aside(coding, "notes/plan.md")) == (["99\n"], ["Stale"])
    write(mine, {"engine/speed": "42\n", "notes/plan.md": "Done"})
    coding("verify", task_id)

    write(theirs, {"notes/plan.md": "Never synced"})
    bob("sync", task_id)
    assert git(bob.root / "stack/engine", "show", f"forge/{task_id}:speed") == "42"
    folder_of(bob, task_id)
    assert [(theirs / name).read_text() for name in ("engine/speed", "notes/plan.md")] == ["42\n", "Done"]
    assert aside(bob, "notes/plan.md") == ["Never synced"]


def test_a_take_over_in_mid_block_stops_the_first_agent_and_goes_on_from_the_last_block(coding, team):
    second = """if mkdir "$NOTES/first"; then echo 99 > engine/speed; touch "$NOTES/busy"; sleep 600; fi
    cat engine/speed report.md > "$NOTES/found"; echo 42 > engine/speed; end --candidate done"""
    coding.agent("echo 7 > engine/speed; echo Half > report.md; end --candidate some", second)
    share(coding, team)
    bob, task_id = colleague(coding, team), coding.code_task()
    with coding.start("run", task_id) as first:
        until(lambda: (coding.notes / "busy").exists() or first.poll() is not None)
        coding("sync")
        bob("sync")
        assert "Nothing to clean" in bob("clean", task_id)
        bob("sync", task_id, "--take-over")
        assert "is with bob@" in first.communicate()[1] and first.returncode == 1
    until(lambda: not coding.processes("sleep"))
    (task,) = bob.json("run", task_id)
    assert task["state"] == "verified" and (coding.notes / "found").read_text() == "7\nHalf\n"
    assert [run.get("fault") for run in task["blocks"][1]["runs"]] == ["interrupted", None]
    coding("sync", task_id)
    assert git(coding.root / "stack/engine", "show", f"forge/{task_id}:speed") == "42"


def test_a_colleague_continues_what_was_handed_off_before_there_was_a_team(coding, team):
    write(folder_of(coding, task_id := coding.task(TASK)), {"engine/speed": "7\n", "report.md": "Half"})
    coding("task", "handoff", task_id, *(f"--{each}=Some" for each in HANDOFF))
    share(coding, team)
    bob = colleague(coding, team)
    theirs = folder_of(bob, bob.json("task", "continue", task_id)["id"])
    assert [(theirs / name).read_text() for name in ("engine/speed", "report.md")] == ["7\n", "Half"]


def test_a_readers_copy_follows_the_folder_and_loses_no_edit(workspace, team, monkeypatch):
    task_id, _ = recorded(workspace, "started")
    share(workspace, team)
    mine, theirs = Workspace(workspace.root), Workspace(colleague(workspace, team).root)
    monkeypatch.setattr(folder, "MAX_BYTES", 50)
    monkeypatch.setattr(folder, "SETTLED", -60)

    def copied(*changes):
        for files in changes:
            write(mine.task_folder(task_id), files)
        task = folder.keep(mine, mine.store.load(task_id))
        mine.store.journal.blobs.send()
        top = folder.restore(theirs, task)
        return {str(path.relative_to(top)): path.read_text() for path in top.rglob("*") if path.is_file()}

    first = {"a": "1", "b": "1", "c": "1", "deep/d": "1"}
    assert copied(first | {"large": "x" * 51}) == first
    write(theirs.task_folder(task_id), {"a": "Mine", "b": "Mine too", "e": "Mine alone"})
    now = copied({"b": "22", "c": None}, {"c/inner": "2", "deep/d": None, "e": "2"})
    assert now == {"a": "Mine", "b": "22", "c/inner": "2", "e": "2"}
    assert aside(theirs, "*") == ["Mine alone", "Mine too"]
    shutil.rmtree(mine.task_folder(task_id))
    assert copied() == now


def test_a_plan_is_edited_and_approved_in_another_clone(coding, team):
    coding.write("drafts.yaml", documents(draft("a"), draft("b", imports=["a"])))
    coding.agent(f"cp '{coding.root}/drafts.yaml' tasks.yaml; echo The plan. > plan.md; end --candidate done")
    share(coding, team)
    bob = colleague(coding, team)
    coding("graph", "plan", "Go faster.")
    bob("sync")
    (plan,) = (each["id"] for each in bob.json("task", "list"))
    assert "Do b" in bob("graph", "drafts", plan)
    drafts = bob.root / ".forge/work" / plan / "tasks.yaml"
    drafts.write_text(drafts.read_text().replace(json.dumps("Do b"), json.dumps("Do b well")))
    bob("approve", plan)
    coding("sync")
    states = {each["title"]: each["state"] for each in coding.json("task", "list")}
    assert states == {"Do a": "open", "Do b well": "open", coding.show(plan)["title"]: "delivered"}
