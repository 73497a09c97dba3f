import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.examples import contract

from inferforge.git import git
from inferforge.store.index import row_of
from inferforge.store.store import new_id
from inferforge.tasks.events import Clarified, Moved
from inferforge.tasks.life import Actor
from inferforge.workspace.root import Workspace, create

ME = Actor("person")


@pytest.fixture
def store(tmp_path):
    return create(tmp_path / "w").store


def rows(store):
    return store.query(lambda index: index.rows())


def truth(store):
    return sorted(row_of(store.load(task_id)) for task_id in store.journal.ids())


def test_killing_concurrent_writers_loses_nothing_that_was_acknowledged(tmp_path, store):
    for _ in range(3):
        store.create(new_id(), contract(), ME)
    acknowledged = tmp_path / "acknowledged"
    argv = [sys.executable, Path(__file__).with_name("killed_writers.py"), tmp_path / "w", acknowledged]
    subprocess.run(argv, check=True, env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])})
    expected = [line.split() for line in acknowledged.read_text().splitlines()]
    assert len(expected) > 100
    tasks = {task_id: store.load(task_id) for task_id in store.journal.ids()}
    for task_id, *text in expected:
        assert not text or tasks[task_id].clarifications.count(text[0]) == 1
        assert task_id in tasks
    for task_id, task in tasks.items():
        assert [record.clock for record in store.records(task_id)] == list(range(1, task.clock + 1))
    assert sorted(rows(store)) == truth(store)
    (tmp_path / "w/.forge/index.sqlite").unlink()
    assert sorted(rows(store)) == truth(store)
    store.journal.checkpoint("The repository still takes commits")
    git(store.journal.folder, "fsck")


def test_a_writer_that_dies_before_indexing_leaves_a_marker_for_the_next_reader(store, monkeypatch):
    task = store.create(new_id(), contract(), ME)
    assert rows(store)[0].state == "open"
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(store._indexer, "wrote", lambda *_: sys.exit())
        store.append(task.id, ME, Moved("abandoned", "no"))
    assert rows(store)[0].state == "abandoned"


@pytest.mark.parametrize("harm", [shutil.rmtree, lambda scratch: (scratch / "index.sqlite").write_bytes(b"x" * 9999)])
def test_the_index_rebuilds_itself(tmp_path, store, harm):
    task = store.create(new_id(), contract(), ME)
    rows(store)
    harm(tmp_path / "w/.forge")
    store.append(task.id, ME, Clarified("still here"))
    assert rows(store) == truth(store)
    assert store.load(task.id).clarifications == ["still here"]


def test_the_index_catches_up_with_commits_from_another_clone(tmp_path, store):
    task = store.create(new_id(), contract(), ME)
    store.journal.checkpoint("one")
    rows(store)
    git(tmp_path, "clone", str(store.journal.folder), "other/journal")
    other = Workspace(tmp_path / "other").store
    other.append(task.id, ME, Moved("abandoned", "elsewhere"))
    other.create(new_id(), contract(), ME)
    other.journal.checkpoint("two")
    git(store.journal.folder, "pull", "--ff-only", str(other.journal.folder))
    assert sorted(row.state for row in rows(store)) == ["abandoned", "open"]


def test_one_damaged_task_does_not_hide_the_others(tmp_path, store):
    broken, _ = (store.create(new_id(), contract(), ME) for _ in range(2))
    next(store.journal.logs(broken.id).iterdir()).write_text("oops\n")
    shutil.rmtree(tmp_path / "w/.forge")
    assert sorted(row.state for row in rows(store)) == ["damaged", "open"]


def test_secrets_in_prose_are_removed_as_it_is_recorded(store, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789")
    task = store.append(store.create(new_id(), contract(), ME).id, ME, Clarified("use hf_0123456789 or --api-key abc"))
    assert store.load(task.id).clarifications == ["use [redacted] or --api-key [redacted]"]
