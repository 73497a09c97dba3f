import os

import pytest
from support.remembered import Past

from inferforge.launch.base import Ending
from inferforge.launch.local import LocalLauncher
from inferforge.ops import steer
from inferforge.ops.clean import clean
from inferforge.records.files import write_whole
from inferforge.workspace.builds import in_use, use_lock
from inferforge.workspace.fence import scorer_folders


@pytest.fixture
def past(forge, monkeypatch, tmp_path):
    for name in ("XDG_CACHE_HOME", "HF_DATASETS_CACHE"):
        monkeypatch.setenv(name, str(tmp_path / "cache"))
    return Past(forge)


def test_traces_are_named_and_go_only_when_that_is_asked_for(past, tmp_path):
    done, busy, linked = (past.make(key) for key in "abc")
    folders = [
        past.workspace.scratch / "traces",
        *(past.workspace.task_folder(each) / "_traces" for each in (done, busy)),
    ]
    traces = [folder / "candidate-1" / "0.json.gz" for folder in (*folders, tmp_path / "elsewhere")]
    for trace in traces:
        write_whole(trace, b"x" * 500_000)
    past.put(linked, "").with_name("_traces").symlink_to(tmp_path / "elsewhere")
    for task in (done, linked):
        steer.abandon(past.person, task, "no longer needed")
    [kept] = clean(past.person, (), caches=True)
    assert "1.0 MB" in kept.kept and "--traces" in kept.kept
    assert clean(past.person, (done,), caches=False) == []
    assert sum(each["bytes"] for each in past.forge.json("clean", "--traces")) == 1_000_000
    assert [trace.exists() for trace in traces] == [False, False, True, True]
    clean(past.person, (busy,), caches=False, traces=True)
    assert not traces[2].exists()


def test_the_log_of_a_loop_goes_once_it_is_stale(past):
    launcher = LocalLauncher(folder := past.person.workspace.own_runs)
    for name in ("loop-old", "loop-new", "deploy-old"):
        launcher.keep(name, {"name": name}, Ending(0), "Its log")
        os.utime(folder / name, (0, 0) if name.endswith("old") else None)
    assert [each.what for each in clean(past.person, (), caches=True)] == ["old logs of loops"]
    assert {run.id for run in launcher.runs()} == {"loop-new", "deploy-old"}


@pytest.mark.parametrize("is_stale", [False, True])
def test_lm_evals_folder_is_emptied_like_any_cache_and_stays_for_sandboxes_to_hide(past, is_stale):
    write_whole(log := (folder := scorer_folders()[0]) / "run-1" / "log", b"the answers")
    with in_use(folder):
        assert "in use" in clean(past.person, (), caches=True)[0].kept
    assert clean(past.person, (), caches=False) == [] and log.exists()
    if is_stale:
        os.utime(use_lock(folder), (0, 0))
    assert [each.bytes for each in clean(past.person, (), caches=not is_stale)] == [11]
    assert list(folder.iterdir()) == []
