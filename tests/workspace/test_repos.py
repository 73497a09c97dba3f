from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.upstream import commit, edit, git, rewrite_history, write


def state(forge):
    """All that a refused command must leave alone."""
    heads = {path.name: git(path, "rev-parse", "HEAD") for path in forge.root.glob("stack/*")}
    return heads, git(forge.root, "ls-files", "--stage"), forge.json("repo", "list"), forge.json("task", "list")


def test_repos_are_real_submodules_that_a_colleague_can_clone(stack, up, tmp_path):
    stack("repo", "add", "tools", (up / "tuning").as_uri(), "--role", "harness")
    listed = [(repo["name"], repo["role"], repo["path"], repo["branch"]) for repo in stack.json("repo", "list")]
    assert listed[1:] == [("mathlib", "stack", "stack/mathlib", "main"), ("tools", "harness", "harness/tools", "main")]
    commit(stack.root)
    git(tmp_path, "clone", "--recurse-submodules", stack.root, "colleague")
    stack.root = tmp_path / "colleague"
    stack("init")
    assert (stack.started("")[1] / "mathlib/third_party/tuning/tuning.h").exists()


def test_a_checkout_is_adopted_with_no_copy_and_no_remote(workspace, up):
    (up / "tuning").rename(up / "unreachable")
    before = git(up / "mathlib", "for-each-ref")
    workspace("repo", "add", "outside", up / "mathlib")
    objects = [path for path in (workspace.root / "stack/outside/.git/objects").rglob("*") if path.is_file()]
    assert objects and all(path.stat().st_nlink >= 3 for path in objects)
    assert git(up / "mathlib", "for-each-ref") == before
    (up / "server").rename(workspace.root / "mine")
    assert workspace.json("repo", "add", "inside", "mine")["path"] == "mine"
    folder = Path(workspace.json("task", "path", workspace.task("context: {repos: [outside, inside]}"))["path"])
    assert (folder / "outside/third_party/tuning/tuning.h").exists() and (folder / "inside/srv").exists()


def test_a_shallow_checkout_works(workspace, up, tmp_path):
    commit(up / "server", {"second": ""})
    git(workspace.root, "clone", "--depth=1", (up / "server").as_uri(), "stack/server")
    workspace("repo", "add", "server", "stack/server")
    task_id = workspace.task("context: {repos: [server]}")
    folder = Path(workspace.json("task", "path", task_id)["path"]) / "server"
    commit(folder, {"third": ""})
    assert git(folder, "rev-list", "--count", "HEAD") == "2"
    assert "server/third" in workspace("task", "diff", task_id)


def test_the_stack_is_listed_and_sixteen_tasks_at_once_fetch_only_what_they_need(forge, up):
    mirrors = {
        "sgl-project/sglang": up / "server",
        "deepseek-ai/DeepGEMM": up / "mathlib",
        "deepseek-ai/tuning": up / "tuning",
    }
    rules = [
        f'[url "{to}"]\ninsteadOf = https://github.com/{of}{".git" * (to.name != "tuning")}\n'
        for of, to in mirrors.items()
    ]
    Path(forge.env["GIT_CONFIG_GLOBAL"]).write_text("".join(rules))
    forge.env["GIT_ALLOW_PROTOCOL"] = "file"
    forge("init", "--stack", "sglang")
    assert [repo["fetched"] for repo in forge.json("repo", "status")] == [False] * 8
    forge.write("task.yaml", "{title: T, type: code, goal: G, context: {repos: [sglang, deepgemm]}}")

    def start(_):
        return Path(forge.json("task", "path", forge.json("task", "new", "task.yaml")[0]["id"])["path"])

    with ThreadPoolExecutor(16) as pool:
        folders = set(pool.map(start, range(16)))
    assert len(folders) == 16
    for folder in folders:
        assert sorted(path.name for path in folder.iterdir()) == ["deepgemm", "sglang"]
        assert git(folder / "deepgemm", "status", "--porcelain") == ""
        assert (folder / "deepgemm/third_party/tuning/tuning.h").exists()
    assert {repo["name"] for repo in forge.json("repo", "list") if repo["fetched"]} == {"sglang", "deepgemm"}


def test_sync_moves_every_repo_and_no_task(stack, up):
    old_task, _ = stack.started("")
    before = stack.json("task", "show", old_task)["commits"]
    commit(up / "mathlib/third_party/tuning", {"tuning.h": "#define DELAY 1\n"})
    git(up / "tuning", "fetch", up / "mathlib/third_party/tuning", "HEAD:refs/heads/next")
    new = [commit(up / name, {"new": ""}) for name in ("server", "mathlib")]
    assert [step["new"] for step in stack.json("repo", "sync")] == new
    assert all(sha in git(stack.root, "ls-files", "--stage") for sha in new)
    assert stack.json("task", "show", old_task)["commits"] == before
    assert "DELAY 1" in (stack.started("")[1] / "mathlib/third_party/tuning/tuning.h").read_text()


@pytest.mark.parametrize("fault", ["unreachable", "no branch", "dirty", "rewritten", "in the way", "dangling pointer"])
def test_one_repo_that_cannot_sync_leaves_all_as_they_were(stack, up, fault):
    commit(up / "server", {"new": ""})
    commit(up / "mathlib", {"new": "theirs"})
    checkout = stack.root / "stack/mathlib"
    harm, says = {
        "unreachable": (lambda: (up / "mathlib").rename(up / "gone"), "cannot fetch main"),
        "no branch": (lambda: git(up / "mathlib", "branch", "-m", "trunk"), "couldn't find remote ref"),
        "dirty": (lambda: write(checkout, {"README.md": "mine"}), "README.md has uncommitted changes"),
        "rewritten": (lambda: rewrite_history(up / "mathlib"), "diverged"),
        "in the way": (lambda: write(checkout, {"new": "mine"}), "would be overwritten"),
        "dangling pointer": (lambda: [commit(up / "mathlib" / path) for path in ("third_party/tuning", "")], "pushed"),
    }[fault]
    harm()
    before = state(stack)
    text = stack("repo", "sync", code=1)
    assert "mathlib: " in text and (says in text or "cannot be had" in text)
    assert state(stack) == before


def test_a_repo_or_task_that_cannot_be_made_changes_nothing(stack, up):
    write(stack.root / "stack/server", {"run.sh": "mine"})
    write(up / "tuning", {"tuning.h": "mine"})
    before = state(stack), sorted(stack.root.glob("journal/code/*.git"))
    assert "cannot fetch new" in stack("repo", "add", "new", (up / "nothing").as_uri(), code=1)
    assert "nope" in stack("repo", "add", "new", (up / "server").as_uri(), "--branch", "nope", code=1)
    assert "uncommitted changes: tuning.h" in stack("repo", "add", "new", up / "tuning", code=1)
    assert "already" in stack("repo", "add", "server", (up / "tuning").as_uri(), code=2)
    assert "cannot name" in stack("repo", "add", "../x", (up / "tuning").as_uri(), code=2)
    for text, code, says in [
        ("context: {repos: [server]}", 1, "uncommitted changes: run.sh"),
        (
            "context: {repos: [mathlib], base: {mathlib: mian}}",
            2,
            'task.yaml:4: mathlib has no commit or branch "mian"',
        ),
        ("context: {repos: [mathlb]}", 2, 'Did you mean "mathlib"?'),
        ("context: {repos: [mathlib]}\nscope: {paths: [csrc/**]}", 2, "task.yaml:5: "),
        (
            "context: {repos: [mathlib]}\nverification: {u: {kind: command, repo: mathlib, run: x, files: [csr/**]}}",
            2,
            '"csrc/**"',
        ),
    ]:
        stack.write("task.yaml", f"title: T\ntype: code\ngoal: G\n{text}")
        assert says in stack("task", "new", "task.yaml", code=code)
    assert (state(stack), sorted(stack.root.glob("journal/code/*.git"))) == before


def test_a_fault_in_the_settings_gives_its_line(stack):
    stack.write("task.yaml", "{title: T, type: code, goal: G, context: {repos: [server]}}")
    for text, hint in [("repos:\n  server: {pythonpth: src}", '"pythonpath"'), ("repos:\n  servr: {}", '"server"')]:
        stack.write("forge.yaml", text)
        error = stack.json("task", "new", "task.yaml", code=2)["error"]
        assert error["message"].startswith("forge.yaml:2: ") and hint in error["hint"]


def test_a_base_may_be_a_ref_that_only_the_remote_has(stack, up):
    git(up / "server", "update-ref", "refs/pull/7/head", wanted := commit(up / "server", {"pr": ""}))
    task_id, _ = stack.started("context: {repos: [server], base: {server: pull/7/head}}")
    assert stack.json("task", "show", task_id)["commits"]["baseline"] == {"server": wanted}


def test_polling_takes_no_lock_that_a_commit_needs(stack):
    task_id, folder = stack.started("")
    indexes = [stack.root / "stack/server/.git/index", folder / "server/.git/index"]
    for index in indexes:
        (index.parents[1] / "run.sh").touch()  # a plain `git status` would now rewrite the index
    before = [index.stat().st_ino for index in indexes]
    stack("repo", "status")
    stack("task", "diff", task_id)
    assert [index.stat().st_ino for index in indexes] == before
    for index in indexes:
        index.with_suffix(".lock").touch()
    assert "No change" in stack("task", "diff", task_id) and "clean" in stack("repo", "status")
    assert all(index.with_suffix(".lock").exists() for index in indexes)


def test_a_push_sends_nested_commits_first_and_never_forces(stack, up, tmp_path):
    task_id, folder = stack.started("")
    branch = f"forge/{task_id}"
    for delay in (2, 1):
        (folder / "mathlib/third_party/tuning/tuning.h").write_text(f"#define DELAY {delay}\n")
        pushed = stack.json("repo", "push", task_id)
        assert [each["place"] for each in pushed] == ["mathlib/third_party/tuning", "mathlib"]
        git(tmp_path, "clone", "--recurse-submodules", "-b", branch, (up / "mathlib").as_uri(), f"clone{delay}")
        assert f"DELAY {delay}" in (tmp_path / f"clone{delay}/third_party/tuning/tuning.h").read_text()
    assert git(up / "server", "branch", "--list", branch) == ""

    git(up / "mathlib", "checkout", branch)
    theirs = commit(up / "mathlib", {"theirs": ""})
    git(up / "mathlib", "checkout", "main")
    write(folder, {"server/srv/new.py": "", "mathlib/README.md": "mine"})
    assert "Nothing was pushed" in stack("repo", "push", task_id, code=1)
    assert (git(up / "mathlib", "rev-parse", branch), git(up / "server", "branch", "--list", branch)) == (theirs, "")


def test_a_pointer_is_not_pushed_if_its_commit_cannot_be(stack, up):
    task_id, folder = stack.started("")
    edit(folder / "mathlib/third_party/tuning/tuning.h", "8", "1")
    (up / "tuning").rename(up / "gone")
    assert "cannot push mathlib/third_party/tuning" in stack("repo", "push", task_id, code=1)
    assert git(up / "mathlib", "branch", "--list", "forge/*") == ""
