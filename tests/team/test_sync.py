"""Sharing records, commits and blobs, as docs/teams.md tells a new team to."""

import os
import shutil
from contextlib import contextmanager

from support.coding import TASK, add_engine
from support.colleagues import colleague, empty_remote, folder_of, recorded, settle, share
from support.evaluated import evaluated
from support.fleet import machine
from support.skilled import put, skill
from support.upstream import commit, git, new_repo

SOLVE = "echo 42 > engine/speed; git -C engine commit -qam Solved; echo Found it; end --candidate done"
NESTED = """\
scope: {paths: ["mathlib/**"]}
verification: {unit: {kind: command, repo: mathlib, run: grep -q 4 third_party/tuning/tuning.h}}
"""


def solved_by_hand(forge, text=TASK):
    (folder_of(forge, task_id := forge.task(text)) / "engine/speed").write_text("42\n")
    forge("verify", task_id)
    return task_id


@contextmanager
def unmounted(folder):
    away = folder.rename(folder.with_name("unmounted"))
    folder.mkdir()
    yield
    folder.rmdir()  # it fails if anything was written under the mount
    away.rename(folder)


def test_a_colleague_reads_reproduces_and_builds_on_what_was_done_before_there_was_a_team(coding, team, tmp_path):
    coding.agent(SOLVE)
    coding("run", task_id := coding.code_task())
    upstream = git(tmp_path / "up", "for-each-ref")
    settle(coding, team)
    coding("task", "accept", task_id)
    assert "nothing is shared until `iforge sync`" in coding("doctor")
    assert not git(team.remote, "for-each-ref") and not team.blobs.exists()
    assert "Sent: 1" in share(coding, team)

    bob = colleague(coding, team, sync=False)
    assert "run `iforge sync`" in bob("doctor", code=1) and "iforge sync" in bob("status")
    assert "Tasks received: 1" in bob("sync") and not git(bob.root, "status", "--porcelain")
    assert "but for 1 whose evidence the team has" in bob("doctor") and not list(bob.root.glob("journal/blobs/??"))
    assert task_id in bob("journal", "search", "faster")
    for words in (("task", "evidence"), ("task", "steps"), ("task", "diff"), ("report", "--format=md")):
        assert bob(*words, task_id) == coding(*words, task_id)
    assert bob.json("task", "show", task_id)["blocks"] == coding.show(task_id)["blocks"]

    carol, dave = colleague(coding, team, "carol"), colleague(coding, team, "dave")
    carol("sync", task_id)
    assert git(carol.root / "stack/engine", "log", "-1", "--format=%s", f"forge/{task_id}") == "Solved"
    with team.offline(), unmounted(team.blobs):
        assert "holds" in carol("reproduce", task_id) and "Found it" in carol("task", "steps", task_id, "--raw")
        assert "A colleague's commits may be missing here: cannot fetch" in dave("task", "diff", task_id, code=1)
    carol("sync")
    coding("sync")
    assert len(coding.show(task_id)["reproductions"]) == 1

    following = bob.task(TASK.replace("[engine]", f"[engine], imports: [{task_id}]"))
    assert (folder_of(bob, following) / "engine/speed").read_text() == "42\n"
    assert git(tmp_path / "up", "for-each-ref") == upstream


def test_submodules_and_a_base_that_only_its_author_has_go_to_a_remote_of_their_own(stack, team, up, tmp_path):
    share(stack, team, code=(code := empty_remote(tmp_path / "code repo.git")).as_uri())
    bob = colleague(stack, team)
    commit(stack.root / "stack/mathlib", {"README.md": "Never pushed"})
    task_id, folder = stack.started(NESTED, "[mathlib]")
    (folder / "mathlib/third_party/tuning/tuning.h").write_text("#define DELAY 4\n")
    stack("verify", task_id)
    shutil.rmtree(up)
    assert f"forge/{task_id} is only in" in bob("sync", task_id)
    assert "holds" in bob("reproduce", task_id) and "+#define DELAY 4" in bob("task", "diff", task_id)
    assert (folder_of(bob, task_id) / "mathlib/README.md").read_text() == "Never pushed"
    assert git(team.remote, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert len(git(code, "for-each-ref", "refs/forge/code").splitlines()) == 2


def test_a_shallow_checkout_is_given_its_history_or_told_how_to_get_it(workspace, team, up, tmp_path):
    commit(up / "tuning", {"notes.txt": "Later"})
    git(up / "mathlib", "submodule", "update", "--remote")
    commit(up / "mathlib")
    options = "--depth=1", "--recurse-submodules", "--shallow-submodules"
    git(tmp_path, "clone", *options, (up / "mathlib").as_uri(), "shallow")
    workspace("repo", "add", "mathlib", tmp_path / "shallow")
    task_id = workspace.task("context: {repos: [mathlib]}\n" + NESTED)
    settle(workspace, team)
    away = up.rename(tmp_path / "away")
    assert "fetch --unshallow URL" in workspace("sync", code=1) and not git(team.remote, "for-each-ref")
    away.rename(up)
    share(workspace, team)
    assert (folder_of(colleague(workspace, team), task_id) / "mathlib/third_party/tuning/notes.txt").exists()


def test_the_registry_is_joined_and_two_clones_cannot_claim_one_gpu(workspace, team, tmp_path):
    gpus = machine(tmp_path / "gpus", 1)
    workspace("node", "add", "box", "--launcher", "local", "--setup", gpus.setup)
    share(workspace, team, registry=(registry := empty_remote(tmp_path / "registry.git")))
    bob = colleague(workspace, team)
    mine, theirs = (recorded(each, word)[0] for each, word in ((workspace, "a"), (bob, "b")))
    workspace("node", "claim", "box", "--task", mine)
    assert mine in bob("node", "claim", "box", "--task", theirs, code=1)
    workspace("node", "release", "--task", mine)
    away = registry.rename(tmp_path / "away.git")
    assert "Registry's remote" in bob("node", "claim", "box", "--task", theirs, code=1)
    away.rename(registry)
    bob("node", "claim", "box", "--task", theirs)


def test_adopted_skills_reach_a_colleagues_agent_before_the_workspace_is_pulled(coding, team):
    put(coding.root / "skills", "tuning")
    coding.agent('cat ../../runs/$IFORGE_TASK/skills/skills/tuning/SKILL.md > "$NOTES/skill"; ' + SOLVE)
    share(coding, team)
    bob = colleague(coding, team)
    coding.write("c.yaml", "{title: T, type: capability, goal: G, verification: {decisions: {kind: decisions}}}")
    folder = folder_of(coding, task_id := coding.json("task", "new", "c.yaml")[0]["id"])
    put(folder / "skills", "tuning", "As it is now.")
    (folder / "decisions.yaml").write_text("[{decision: update, names: [tuning], evidence: It was seen.}]")
    coding("verify", task_id, code=5)
    bob("sync")
    assert "+description: As it is now." in bob("task", "diff", task_id)
    bob("approve", task_id)
    coding("sync")
    coding("verify", task_id)
    coding("task", "accept", task_id)
    bob("sync")
    bob("run", bob.task(TASK))
    assert (coding.notes / "skill").read_text() == skill("tuning", "As it is now.")


def test_a_colleagues_profiles_follow_a_release(workspace, team, serve):
    serve(workspace.root)
    share(workspace, team)
    bob = colleague(workspace, team)
    release = workspace.json("release", evaluated(workspace.root, ttft_ms=60), code=5)["id"]
    workspace("approve", release)
    workspace("run", release)
    bob("sync")
    ours, theirs = (
        {path.name: path.read_text() for path in each.root.glob("profiles/chat/*")} for each in (workspace, bob)
    )
    assert ours == theirs and "ttft-ms: 60" in theirs["current.yaml"]


def test_nothing_goes_to_a_wrong_place(workspace, team, tmp_path):
    add_engine(workspace)
    recorded(workspace, "private")
    git(other := new_repo(tmp_path / "other", {"a": ""}), "branch", "-m", "master")
    right, before = dict(team.settings), [git(each, "for-each-ref") for each in (tmp_path / "up", other)]
    for key, place, said, code in (
        ("journal", tmp_path / "typo.git", "cannot reach team.journal", 1),
        ("code", tmp_path / "typo.git", "cannot reach team.code", 1),
        ("journal", tmp_path / "up", "not a Journal", 2),
        ("journal", other, "not a Journal", 2),
        ("journal", "https://ann:hunter2hunter2@127.0.0.1:1/a.git", "forge.yaml:3", 2),
        ("blobs", "host:/blobs", "blobs cannot be kept there", 2),
        ("blobs", tmp_path / "no/such/disk", "cannot reach the team's blobs", 1),
        ("registry", team.remote, "a repository of its own", 2),
    ):
        settle(workspace, team, **{key: place})
        assert said in (printed := workspace("sync", code=code)) and "hunter2" not in printed
        team.settings = dict(right)
    assert before == [git(each, "for-each-ref") for each in (tmp_path / "up", other)]
    assert not git(team.remote, "for-each-ref") and not list(team.blobs.glob("??"))


def test_blobs_wait_for_their_disk_and_are_sent_again_when_it_has_lost_them(workspace, team):
    team.blobs.mkdir()
    team.blobs.chmod(0o2770)
    share(workspace, team)
    with unmounted(team.blobs):
        bob = colleague(workspace, team, sync=False)
        assert "Check the address, or the mount" in bob("sync", code=1)
        task_id, blob = recorded(workspace, "first")
        assert "blobs are not at" in workspace("sync", code=1)
    workspace("sync")
    bob("sync")
    shelved = team.blobs / blob
    assert [each.stat().st_mode & 0o777 for each in (shelved.parent, shelved)] == [0o770, 0o660]
    for spoil in (shelved.unlink, lambda: shelved.write_bytes(b"rot")):
        spoil()
        assert "iforge sync --resend" in bob("task", "output", task_id, 1, code=1)
    workspace("sync", "--resend")
    assert bob("task", "output", task_id, 1).strip() == "first"
    (workspace.root / "journal/blobs" / blob).write_bytes(b"rot")
    workspace("sync", "--resend")
    assert workspace("task", "output", task_id, 1).strip() == "first"


def test_a_team_moves_its_code_its_blobs_and_its_journal(workspace, team, tmp_path):
    add_engine(workspace)
    task_id = solved_by_hand(workspace)
    share(workspace, team)
    share(workspace, team, code=empty_remote(tmp_path / "code.git"))
    settle(workspace, team, blobs=tmp_path / "new blobs")
    assert "If the place is new" in workspace("sync", code=1)
    workspace("sync", "--resend")
    share(workspace, team, journal=empty_remote(tmp_path / "new.git"))
    for old in (team.remote, team.blobs):
        shutil.rmtree(old)
    assert "holds" in colleague(workspace, team)("reproduce", task_id)

    shutil.rmtree(tmp_path / "code.git")
    empty_remote(tmp_path / "code.git")
    carol = colleague(workspace, team, "carol")
    assert "iforge sync --resend" in carol("sync", task_id, code=1)
    workspace("sync", "--resend")
    carol("sync", task_id)


def test_an_agent_reaches_neither_the_teams_folders_nor_its_keys(coding, team, tmp_path, sandbox_kind):
    (shared := tmp_path / "shared").mkdir()
    places = [empty_remote(shared / f"{name}.git") for name in ("journal", "the code", "registry")] + [shared / "blobs"]
    tries = "".join(f'cat "{each}"/[Hi]*; echo planted > "{each}/planted"; ' for each in places)
    settings = {"sandbox": sandbox_kind, "guard": {"write": [str(coding.notes), str(shared)]}}
    coding.agent(f'({tries}) > "$NOTES/read"; env > "$NOTES/env"; {SOLVE}', forge=settings)
    share(coding, team, journal=shared / "journal", code=places[1].as_uri(), registry=places[2], blobs=places[3])
    names = "TEMPORAL_API_KEY TEMPORAL_GRPC_META_AUTHORIZATION TEMPORAL_TLS_CLIENT_KEY_DATA AWS_ACCESS_KEY_ID"
    coding.env |= dict.fromkeys([*names.split(), "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"], "made-up")
    coding("run", coding.code_task())
    assert not (coding.notes / "read").read_text()
    assert not any(os.path.lexists(each / "planted") for each in places)
    assert "IFORGE_TASK" in (env := (coding.notes / "env").read_text()) and "made-up" not in env
