"""In a large Journal, no command waits for the wiki or the commit."""

import subprocess
import sys

import pytest
from support.forge import until

from inferforge.journal import upkeep
from inferforge.launch.base import Spec
from inferforge.launch.local import LocalLauncher
from inferforge.records.files import is_locked, locked
from inferforge.workspace.root import create


@pytest.fixture
def store(forge):
    store = create(forge.root).store
    (folder := store.journal.folder / "wiki").mkdir()
    for number in range(800):
        (folder / f"{number:0200}").touch()
    store.journal.checkpoint("Make it large")
    return store


def committed(store, task):
    listed = store.journal.git("ls-tree", "-r", "--name-only", "HEAD")
    return f"tasks/{task[:2]}/{task}/" in listed and f"wiki/tasks/{task[:2]}/{task}.md" in listed


def test_what_ends_during_an_upkeep_is_committed_by_one_more(forge, store):
    tasks, before = [forge.task("exit: {artifacts: [a.md]}") for _ in range(3)], store.journal.head()
    with locked(store.lock("upkeep")):
        for task in tasks:
            forge("task", "abandon", task)
        assert len(forge.processes(r".*inferforge\.journal\.upkeep")) == 1
        assert store.journal.head() == before
    until(lambda: all(committed(store, task) for task in tasks))
    assert store.journal.git("rev-parse", "HEAD^") == before


def test_a_supervised_run_does_not_end_before_its_upkeep_does(forge, store, tmp_path):
    task = forge.task("exit: {artifacts: [a.md]}")
    spec = Spec(argv=[sys.executable, "-m", "inferforge", "task", "abandon", task], cwd=str(forge.root))
    with locked(store.lock("upkeep")):
        run = LocalLauncher(tmp_path / "runs").start("loop", spec)
        until(lambda: is_locked(store.lock("upkeep-next")) and "abandoned" in run.output(9))
    until(run.ending)
    assert committed(store, task)


def test_the_place_in_line_is_free_once_an_upkeep_begins_even_if_its_parent_is_slow(store):
    with locked(store.lock("upkeep-next")) as place:
        words = map(str, (store.journal.folder, store.scratch, "A message", place))
        subprocess.run([sys.executable, "-m", upkeep.__name__, *words], pass_fds=[place], check=True)
        assert not is_locked(store.lock("upkeep-next"))


def test_the_next_command_tells_of_a_commit_that_failed(forge, store):
    def abandon():
        said = forge("task", "abandon", forge.task("exit: {artifacts: [a.md]}"))
        until(lambda: not is_locked(store.lock("upkeep-next")) and not is_locked(store.lock("upkeep")))
        return said

    (stale := store.journal.folder / ".git" / "index.lock").touch()
    abandon()
    stale.unlink()
    assert "the Journal was not committed" in abandon()
    assert "not committed" not in abandon()


def test_doctor_takes_no_commit_that_is_under_way_for_a_stale_lock(forge, store):
    (store.journal.folder / ".git" / "index.lock").touch()
    with locked(store.journal.lock):
        assert "index.lock" not in forge("doctor")
    assert "index.lock" in forge("doctor", code=1)
