import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.upstream import commit, edit, git, new_repo, write

from inferforge.workspace.checkout import check_out, remove
from inferforge.workspace.vault import Vault
from inferforge.workspace.worktree import Worktree

NESTED = "mathlib/third_party/tuning"


def changed(forge, task_id):
    return {each["path"]: each["change"] for each in forge.json("task", "diff", task_id)["files"]}


def test_a_task_gets_only_its_repos_with_their_submodules_and_no_copied_object(stack):
    task_id, folder = stack.started("", repos="[mathlib]")
    assert [path.name for path in folder.iterdir()] == ["mathlib"]
    for repo in (folder / "mathlib", folder / NESTED):
        assert git(repo, "status", "--porcelain", "--branch") == f"## forge/{task_id}"
        assert git(repo, "count-objects", "-v").startswith("count: 0\nsize: 0\nin-pack: 0")
        git(repo, "fsck")
    assert len(stack.json("repo", "list")) == 2


def test_submodules_are_those_of_the_base_commit_at_any_depth(stack, up):
    new_repo(up / "outer", {"a": ""}, {"deep": "../mathlib"})
    old = git(up / "server", "rev-parse", "HEAD")
    git(up / "server", "submodule", "add", "../outer", "vendor/outer")
    commit(up / "server")
    stack("repo", "sync")
    assert (stack.started("")[1] / "server/vendor/outer/deep/third_party/tuning/tuning.h").exists()
    assert not (stack.started(f"context: {{repos: [server], base: {{server: '{old}'}}}}")[1] / "server/vendor").exists()


def test_git_commands_that_break_linked_worktrees_harm_nothing(stack):
    checkout = stack.root / "stack/mathlib"
    git(checkout, "submodule", "update", "--init")
    configs = {path: path.read_text() for path in (stack.root / ".git/config", *checkout.glob(".git/**/config"))}
    task_id, folder = stack.started("")
    git(folder / "mathlib", "submodule", "update", "--init", "--recursive")
    for repo in (folder / "mathlib", folder / NESTED):
        git(repo, "config", "extensions.worktreeConfig", "true")
        assert git(repo, "status", "--porcelain") == ""
    assert changed(stack, task_id) == {}
    stack("clean", task_id)
    assert configs == {path: path.read_text() for path in configs}
    assert git(checkout, "status", "--porcelain") == ""


def test_tasks_share_no_stash_and_commands_find_the_root_from_inside_a_submodule(stack):
    (first, one), (_, two) = stack.started(""), stack.started("")
    write(one / "server", {"run.sh": "mine"})
    git(one / "server", "stash")
    assert git(two / "server", "stash", "list") == git(stack.root / "stack/server", "stash", "list") == ""
    root, stack.root = stack.root, two / NESTED
    assert stack.json("task", "path", first)["path"] == str(one)
    stack.root = root


def test_a_repos_hooks_are_in_the_worktree_and_the_harness_runs_none(stack, tmp_path):
    checkout, mark = stack.root / "stack/server", tmp_path / "ran"
    write(checkout, {"untracked-hooks/pre-commit": "#!/bin/sh\nexit 1\n", "spy": f"#!/bin/sh\ntouch {mark}\ncat\n"})
    for name in ("untracked-hooks/pre-commit", "spy"):
        (checkout / name).chmod(0o755)
    git(checkout, "config", "core.hooksPath", "untracked-hooks")
    git(stack.root / "stack/mathlib", "submodule", "update", "--init")
    git(stack.root / "stack" / NESTED, "config", "core.hooksPath", checkout / "untracked-hooks")
    task_id, folder = stack.started("")
    for repo in ("server", NESTED):
        with pytest.raises(AssertionError):
            commit(folder / repo)
    spy = shutil.copy(checkout / "spy", tmp_path)
    for repo in (folder / "server", folder / NESTED):
        for setting in ("core.fsmonitor", "filter.spy.clean", "diff.external", "uploadpack.packObjectsHook"):
            git(repo, "config", setting, spy)
        write(repo, {".gitattributes": "* filter=spy\n"})
    assert len(changed(stack, task_id)) == 2
    stack("exec", task_id, "--", "true")
    stack("clean", task_id)
    stack("task", "path", task_id)
    assert not mark.exists()


def test_a_snapshot_keeps_the_commits_and_leaves_the_worktree_alone(stack):
    task_id, folder = stack.started("")
    own = commit(folder / "server", {"srv/committed.py": ""})
    write(folder / "server", {"srv/new.py": "", "run.sh": None, "build/out.o": "", "srv/__pycache__/x.pyc": ""})
    before = git(folder / "server", "status", "--porcelain")
    assert changed(stack, task_id) == {
        "server/run.sh": "deleted",
        "server/srv/committed.py": "added",
        "server/srv/new.py": "added",
    }
    stack("task", "abandon", task_id)
    assert git(folder / "server", "status", "--porcelain") == before
    assert git(stack.root / "stack/server", "rev-parse", f"forge/{task_id}^") == own


def test_a_snapshot_ignores_just_what_the_persons_own_git_does(stack, tmp_path):
    write(tmp_path, {"gitconfig": f"[core]\nexcludesFile = {tmp_path}/ignore\n", "ignore": ".envrc\n"})
    task_id, folder = stack.started("")
    write(folder / "server", {".envrc": "", ".env": "", ".git/info/exclude": ".env\n", "a.local": "", "b.local": ""})
    git(folder / "server", "add", "--force", "b.local")
    assert [each["path"] for each in stack.json("task", "diff", task_id)["files"]] == ["server/b.local"]


def test_a_huge_file_is_refused_by_name(stack):
    task_id, folder = stack.started("")
    with (folder / "server/weights.bin").open("wb") as file:
        file.truncate(200 << 20)
    assert "weights.bin is 200 MB" in stack("task", "diff", task_id, code=1)
    assert "weights.bin" in stack("clean", task_id, code=1)
    assert (folder / "server/weights.bin").exists()


def test_exec_records_what_ran_on_which_commits(stack):
    task_id, folder = stack.started("")
    stack.env["MY_API_KEY"] = "sk-0123456789"
    edit(folder / "server/srv/config.py", "42", "43")
    script = "import os, srv.config as c; print(c.ANSWER, os.environ['MY_API_KEY']); open('made', 'w'); exit(3)"
    text = stack("exec", task_id, "--repo", "server", "--", "python3", "-c", script, "--json", code=3)
    assert text.startswith("43 [redacted]\n") and "recorded as [run 1]" in text
    task = stack.json("task", "show", task_id)
    (record,) = task["blocks"][0]["executions"]
    assert (record["code"], record["folder"]) == (3, "server") and record["command"].startswith("python3 -c 'import os")
    assert 0 < record["seconds"] == pytest.approx(task["spent"]["hours"] * 3600)
    checkout = stack.root / "stack/server"
    assert git(checkout, "ls-tree", "--name-only", task["commits"]["candidate"]["server"], "made") == "made"
    vault = stack.root / "journal/code/server.git"
    assert git(vault, "diff", "--name-only", "main", record["commits"]["server"]) == "srv/config.py"
    assert stack("task", "output", task_id, 1) == "43 [redacted]\n"


def test_cleaning_frees_the_disk_and_loses_no_commit_or_edit(stack):
    (task_id, folder), (_, busy) = stack.started(""), stack.started("")
    nested, server = folder / NESTED, folder / "server"
    dangling = commit(nested, {"tuning.h": "an experiment"})
    git(nested, "reset", "--hard", "HEAD^")
    kept = commit(nested, {"tuning.h": "committed"})
    commit(folder / "mathlib")
    for text in ("first stash", "second stash"):
        write(server, {"run.sh": text})
        git(server, "stash")
    write(server, {"run.sh": "staged"})
    git(server, "add", "run.sh")
    write(server, {"run.sh": "edited", "srv/new.py": "untracked", "pytest.ini": None, "notes.local": "ignored"})
    write(folder, {"report.md": "an artifact", "server/build/big.o": "\0" * 5_000_000, f"{NESTED}/new.h": "nested"})
    stack("task", "abandon", task_id)
    write(server, {"late.py": "written after it closed"})

    def picture():
        files = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts}
        asks = (("status", "--porcelain"), ("stash", "list"), ("show", ":run.sh"))
        return {k: v for k, v in files.items() if k.name != "big.o"}, [git(server, *ask) for ask in asks]

    before = picture()
    assert stack.json("clean")[0]["bytes"] > 5_000_000
    assert [path.name for path in folder.iterdir()] == ["report.md"] and (busy / "server/run.sh").exists()
    assert git(stack.root / "journal/code/mathlib.git", "show", f"{kept}:tuning.h") == "committed"
    stack("task", "path", task_id)
    assert picture() == before and not (server / "build/big.o").exists()
    assert git(nested, "show", f"{dangling}:tuning.h") == "an experiment"


def test_a_worktree_in_use_is_not_cleaned(stack):
    task_id, folder = stack.started("")
    with subprocess.Popen(["cat"], cwd=folder / "server/srv", stdin=subprocess.PIPE) as shell:
        assert f"process {shell.pid} is working" in stack("clean", task_id, code=1)


def test_a_deleted_worktree_and_a_moved_workspace_come_back(stack):
    task_id, folder = stack.started("")
    edit(folder / NESTED / "tuning.h", "8", "1")
    stack("exec", task_id, "--", "true")
    shutil.rmtree(folder / "mathlib")
    stack.root = stack.root.rename(stack.root.with_name("moved"))
    folder = Path(stack.json("task", "path", task_id)["path"])
    assert "DELAY 1" in (folder / NESTED / "tuning.h").read_text()
    assert git(folder / "server", "status", "--porcelain") == ""


PATHS = st.sampled_from(["a", "d", "d/x", "d/e/y", "sub", "sub/in", "sub/new/z", "-odd 中\n*", os.fsdecode(b"\xff")])
STEPS = st.tuples(st.sampled_from(["write", "delete", "link", "chmod", "commit", "snapshot"]), PATHS)


def listing(top):
    found = {}
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in (*folders, *names) if name != ".git"):
            if path.is_symlink() or path.is_file():
                found[path.relative_to(top)] = (
                    path.readlink() if path.is_symlink() else (path.read_bytes(), path.stat().st_mode & 0o100)
                )
    return found


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(STEPS, min_size=2, max_size=7))
def test_whatever_is_done_to_a_worktree_its_snapshot_checks_out_as_the_same_files(tmp_path, steps):
    vault = Vault(tmp_path / "vault.git")
    if not vault.folder.exists():
        new_repo(tmp_path / "top", {"a": "1", "d/x": "2"}, {"sub": new_repo(tmp_path / "inner", {"in": "3"})})
        vault.create(tmp_path / "top")
    base = vault.git("rev-parse", "main")
    vault.secure(base, [tmp_path / "top"], None)
    worktree = Worktree(vault, tmp_path, os.urandom(4).hex(), "top")
    worktree.ensure(base, lambda _: None)
    for number, (action, name) in enumerate(steps):
        path = worktree.folder / name
        if action in ("write", "link", "delete"):
            for parent in reversed(path.parents[: name.count("/")]):
                remove(parent) if parent.is_symlink() or parent.is_file() else None
                parent.mkdir(exist_ok=True)
            remove(path)
        {
            "write": lambda: path.write_text(str(number)),  # noqa: B023
            "link": lambda: path.symlink_to("d"),  # noqa: B023
            "chmod": lambda: path.is_file() and path.chmod(0o755),  # noqa: B023
            "commit": lambda: git(worktree.folder, "commit", "-am", "A change", check=False),
            "snapshot": lambda: worktree.snapshot(base),
        }.get(action, list)()
    expected, snapshot = listing(worktree.folder), worktree.snapshot(base)
    assert worktree.snapshot(base) == snapshot
    check_out(vault, snapshot, copy := tmp_path / os.urandom(4).hex(), "copy")
    assert listing(copy) == expected
    worktree.park(base)
    worktree.ensure(base, lambda _: None)
    assert listing(worktree.folder) == expected


def test_a_folder_that_a_build_closed_is_removed_and_no_link_is_followed(tmp_path):
    write(tmp_path, {"built/closed/inner/file": "", "other/file": ""})
    (tmp_path / "built/link").symlink_to(tmp_path / "other")
    for name, mode in {"built/closed/inner": 0, "built/closed": 0, "other": 0o750}.items():
        (tmp_path / name).chmod(mode)
    as_a_user = [] if os.getuid() else ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    code = "import pathlib; from inferforge.workspace.checkout import remove; remove(pathlib.Path('built'))"
    subprocess.run([*as_a_user, sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [("other", 0o750)]
