"""Whatever happens to the files, `doctor` names it, and its next step works."""

import resource
import shutil
import subprocess
import time
from datetime import UTC, datetime, timedelta

import pytest

from inferforge.journal.books import Noted, notes
from inferforge.launch import ssh
from inferforge.launch.base import Spec
from inferforge.launch.local import LocalLauncher
from inferforge.ops.integrity import BOOKS, Inspection
from inferforge.records import log
from inferforge.tasks.events import Clarified
from inferforge.tasks.life import Actor
from inferforge.verify.ledger import Finished, Ledger, Run
from inferforge.verify.sample import Sample
from inferforge.workspace.root import Workspace

CODE, OPEN, ME = "vq9ydh2p", "rdsuhhut", Actor("person")
HARMS = {
    "zeros": lambda lines: [*lines[:3], lines[3][:30] + b"\0" * 40 + lines[3][70:], *lines[4:]],
    "missing": lambda lines: lines[:3] + lines[4:],
    "twice": lambda lines: lines[:3] + lines[2:],
    "conflict": lambda lines: [*lines[:3], b"<<<<<<< HEAD\n", lines[3], b"=======\n", *lines[3:], b">>>>>>> a\n"],
    "edited": lambda lines: [*lines[:3], lines[3].replace(b'"actor":"', b'"actor":"x'), *lines[4:]],
    "cut": lambda lines: [*lines[:3], b"\0" * 99],
}


@pytest.fixture
def kept(unpack, monkeypatch):
    monkeypatch.chdir((made := unpack()).root)
    made.workspace = Workspace(made.root)
    made.store = made.workspace.store
    return made


def faults(kept):
    return Inspection(Workspace(kept.root)).faults


def repair(kept):
    said = "\n".join(Inspection(kept.workspace).repair())
    assert not faults(kept)
    return said


def harm(path, how):
    path.write_bytes(b"".join(HARMS[how](path.read_bytes().splitlines(keepends=True))))


def spoil(paths):
    for path in [path for path in paths if path.is_file()]:
        path.unlink()
        path.write_bytes(b"\0" * 99)


@pytest.mark.parametrize("how", HARMS)
def test_a_damaged_line_is_named_and_mended_and_no_commit_loses_the_sound_one(kept, how):
    (path,) = kept.store.journal.logs(CODE).iterdir()
    sound = path.read_bytes()
    harm(path, how)
    if how not in ("edited", "cut"):
        with pytest.raises(log.Damaged, match=rf"{path.name}:4: "):
            kept.store.load(CODE)
    kept.store.append(OPEN, ME, Clarified("the others go on"))
    kept.store.journal.checkpoint("More")
    (committed,) = kept.store.journal.contents([f"HEAD:tasks/vq/{CODE}/{path.name}"])
    assert {*sound.splitlines()} <= {*committed.splitlines()}
    (fault,) = faults(kept)
    assert f"{path}:4: " in fault and "iforge doctor --repair" in fault
    repair(kept)
    assert path.read_bytes() == sound


def test_every_book_and_the_skills_are_mended_and_one_task_hides_no_other(kept):
    top = kept.store.journal.folder
    paths = [path for name in (*BOOKS, f"tasks/vq/{CODE}") for path in top.glob(f"{name}/*.jsonl")]
    sound = {path: path.read_bytes() for path in (*paths, next(top.glob("skills/files/*")))}
    kept("status")
    for path, data in sound.items():
        path.write_bytes(b"\xff" + data)
    kept("task", "show", CODE, code=1)
    assert [each["id"] for each in kept.json("task", "list") if each["state"] == "damaged"] == [CODE]
    assert "no proposal can be read" in kept("status")
    said = kept("doctor", code=1)
    assert len(sound) == 12 and all(f"{path}:1: " in said for path in sound)
    kept("doctor", "--repair")
    assert sound == {path: path.read_bytes() for path in sound}
    assert "damaged" not in {each["state"] for each in kept.json("task", "list")}


def test_damage_that_a_person_committed_is_mended_from_older_commits(kept):
    (path,) = kept.store.journal.logs(CODE).iterdir()
    sound = path.read_bytes()
    path.write_bytes(sound.replace(b">= 42", b">= 41", 1))
    harm(path, "zeros")
    kept.store.journal.git("commit", "--no-gpg-sign", "-am", "Oops")
    repair(kept)
    assert path.read_bytes() == sound


def test_a_line_that_is_in_no_commit_takes_a_task_back_but_leaves_the_other_notes(kept):
    book, words = notes(kept.store), list("abcde")
    kept.store.append(OPEN, ME, *map(Clarified, words))
    book.append(ME, *(Noted(f"n-{word}", word, {}) for word in words))
    for folder in (kept.store.journal.logs(OPEN), kept.root / "journal/notes"):
        harm(folder / f"{kept.store.clone}.jsonl", "zeros")
    assert [note.text for note in book.events()[1:]] == list("abce")
    said = repair(kept)
    assert said.count("is in no commit") == 2 and kept.store.load(OPEN).clarifications == list("abc")
    assert [note.text for note in book.events(whole=True)[1:]] == list("abce")
    assert (
        b'"text":"e"' in next(kept.root.glob(f".forge/aside/*/tasks/rd/{OPEN}/{kept.store.clone}.jsonl")).read_bytes()
    )


def write_in_both(kept, words):
    kept.store.append(OPEN, ME, *map(Clarified, words))
    notes(kept.store).append(ME, *(Noted(f"n-{word}", word, {}) for word in words))
    return [each / f"{kept.store.clone}.jsonl" for each in (kept.store.journal.logs(OPEN), kept.root / "journal/notes")]


def in_both(kept):
    return "".join(kept.store.load(OPEN).clarifications), "".join(note.text for note in notes(kept.store).events()[1:])


def test_what_one_repair_took_out_the_next_does_not_bring_back(kept):
    for path in (paths := write_in_both(kept, "abcde")):
        harm(path, "zeros")
    kept.store.journal.checkpoint("With the damage")
    repair(kept)
    kept.store.append(OPEN, ME, Clarified("x"))
    kept.store.journal.checkpoint("More")
    for path in paths:
        harm(path, "twice")
    repair(kept)
    assert in_both(kept) == ("abcx", "abce")


def test_what_was_written_after_a_cut_is_not_spliced_into_what_was_cut(kept):
    paths = write_in_both(kept, "abcde")
    kept.store.journal.checkpoint("Whole")
    for path in paths:
        harm(path, "cut")
    write_in_both(kept, "xyz")
    repair(kept)
    assert in_both(kept) == ("abcde", "abcdexyz")


@pytest.mark.parametrize(
    ("pattern", "named", "step"),
    [
        ("journal/blobs/ad/*", "plans/wnmjyq4v", None),
        ("journal/code/*/objects/*/*", "engine.git", "cp -rf BACKUP/journal/code/engine.git journal/code"),
        ("journal/.git/index", "journal: git", "mv journal/.git journal/.git-old && iforge init"),
        ("journal/.git/refs/heads/main", "journal: git", "mv journal/.git journal/.git-old && iforge init"),
        ("registry/claims.jsonl", "the Registry", "git -C registry reset --hard"),
    ],
)
def test_the_next_step_works(kept, tmp_path, pattern, named, step):
    shutil.copytree(kept.root, backup := tmp_path / "backup")
    spoil(kept.root.glob(pattern))
    (fault,) = faults(kept)
    assert named in fault and (step or "a backup of journal/blobs") in fault
    line = (step or "cp -r BACKUP/journal/blobs journal").replace("BACKUP", str(backup))
    subprocess.run(line.replace("iforge", " ".join(kept.program)), shell=True, cwd=kept.root, env=kept.env, check=True)
    assert not faults(kept) and kept.store.load(CODE).state == "delivered"


def test_a_lost_commit_is_named(kept):
    commit = kept.store.load(CODE).commits["engine"]
    vault = kept.workspace.repos.vault("engine")
    for ref in vault.git("for-each-ref", "--format=%(refname)", f"--contains={commit}").split():
        vault.git("update-ref", "-d", ref)
    (vault.folder / "objects" / commit[:2] / commit[2:]).unlink()
    assert f"has lost commit {commit}" in "".join(faults(kept))


def test_damaged_notes_are_named_and_indexes_are_made_again(kept):
    kept("reproduce", CODE)
    kept("journal", "search", "speed")
    spoil(kept.root.glob(".forge/**/*"))
    assert "Reach 42" in kept("journal", "search", "speed")
    assert "damaged note" in kept("reproduce", CODE, code=1)
    for fault in faults(kept):
        (kept.root / fault.partition(": damaged note")[0]).unlink()
    kept("reproduce", CODE)


def test_a_write_that_does_not_fit_leaves_none_of_its_lines(tmp_path):
    log.append(path := tmp_path / "a.jsonl", [b"first"])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (15, limits[1]))
    try:
        with pytest.raises(OSError, match=r"a\.jsonl"):
            log.append(path, [b"second", b"third"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == b"first\n"


def test_a_check_that_fails_for_want_of_room_is_no_verdict_on_the_candidate(workspace):
    task_id = workspace.task("verification: {unit: {kind: command, run: 'cat task.yaml > /dev/full'}}")
    verdict = workspace.json("verify", task_id, code=4)
    assert "A disk is full" in verdict["reasons"][0]


@pytest.mark.parametrize(
    ("mount", "says"),
    [
        ('mount --bind "$PWD" "$PWD" && mount -o remount,ro,bind "$PWD" && cd "$PWD"', "Read-only file system"),
        ("mkdir .forge && mount -t tmpfs -o size=4k none .forge && echo > .forge/rest", "No space left on device"),
    ],
    ids=["read-only", "full"],
)
def test_one_can_look_where_one_cannot_write(kept, mount, says):
    alone = ["unshare", "--mount", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*alone, "true"], capture_output=True).returncode:
        pytest.skip("this needs a mount namespace")
    script = f'{mount} && "$@" task list && "$@" journal search stops && "$@" task clarify {OPEN} more'
    kept.program = [*alone, "sh", "-c", script, "sh", *kept.program]
    out, err = kept.start().communicate()
    assert "Find out why" in out and "Speed stops at 42" in out and says in err and "Traceback" not in err
    assert not kept.store.load(OPEN).clarifications


@pytest.mark.parametrize("days", [-400, 400])
def test_setting_the_clock_spends_no_budget_and_keeps_no_old_runs(tmp_path, monkeypatch, days):
    run = LocalLauncher(tmp_path).start("a", Spec(argv=["sleep", "600"], cwd=str(tmp_path)))
    try:
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + days * 86400)
        assert 0 < run.age < 86400
    finally:
        run.stop()
    at = datetime.now(UTC) + timedelta(days=days)
    made = Run(check="a", arm="baseline", seed=1, at=at, seconds=1, sample=Sample())
    Ledger(tmp_path / "ledger", "it").add(Finished(made, is_half=False))
    assert not Ledger(tmp_path / "ledger", "it").finished


@pytest.mark.parametrize("name", ["50%", "家 目录" * 9])
def test_a_node_is_reached_whatever_the_folder_of_sshs_sockets_is_called(hosts, monkeypatch, name):
    (folder := hosts.folder / name).mkdir()
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(folder))
    subprocess.run([*ssh.host_door(hosts("gpu1").node()).ssh, "true"], check=True)
