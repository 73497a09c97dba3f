"""`doctor` on machines that are not like ours, and with more than one thing wrong."""

import os

from inferforge.ops.integrity import Inspection
from inferforge.workspace.root import Workspace

UNIT = "verification: {unit: {kind: command, run: 'true'}}"


def test_it_finds_sglang_in_an_old_python_and_counts_each_kind_of_gpu(forge):
    forge.write("bin/python3", '#!/bin/sh\n[ "$1" = -c ] && [ "$PWD" = / ] && echo 0.4.6\n')
    forge.write("bin/nvidia-smi", "#!/bin/sh\nprintf 'T400\\nH100\\nH100\\n'\n")
    for program in (folder := forge.root / "bin").iterdir():
        program.chmod(0o755)
    forge.env["PATH"] = f"{folder}:{os.environ['PATH']}"
    said = forge("doctor")
    assert "0.4.6 in " in said and "1 × T400, 2 × H100" in said


def test_without_git_it_does_not_call_the_journal_damaged(workspace):
    workspace.env["PATH"] = str(workspace.root)
    said = workspace("doctor", code=1)
    assert "git is not installed" in said and "damaged" not in said


def test_a_repair_that_cannot_be_committed_still_names_the_damage_to_git(workspace):
    workspace.prepare("verify", task_id := workspace.task(UNIT))
    (log,) = Workspace(workspace.root).store.journal.logs(task_id).iterdir()
    log.write_bytes((sound := log.read_bytes()) + b"garbled\n")
    (workspace.root / "journal/.git/index").write_bytes(b"\0" * 99)
    assert "mv journal/.git" in workspace("doctor", "--repair", code=1)
    assert log.read_bytes() == sound


def test_a_tools_own_file_is_not_taken_for_the_note_of_a_run(workspace):
    workspace.write(".forge/runs/abcdefgh/skills/tools/expected.json", "[]")
    workspace.write(".forge/runs/abcdefgh/exec/1/ended.json", "[]")
    (fault,) = Inspection(Workspace(workspace.root)).faults
    assert "ended.json: damaged note" in fault


def test_a_vault_that_was_moved_away_is_made_again_by_the_next_step(coding):
    coding.code_task()
    (coding.root / "journal/code/engine.git").rename(coding.root / "old.git")
    assert "engine.git: it is gone" in (said := coding("doctor", code=1)) and "iforge repo sync engine" in said
    coding.prepare("repo", "sync", "engine")
    coding("doctor")


def test_a_file_that_a_file_manager_left_is_no_task(workspace):
    shard = Workspace(workspace.root).store.journal.logs(workspace.task(UNIT)).parent
    (shard / ".DS_Store").write_bytes(b"\0")
    assert "1 Tasks, with all their evidence" in workspace("doctor")
