"""Syncs that die, race with writers, or meet files that are not as they should be."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count

import pytest
from support.forge import until

from inferforge.errors import ForgeError, Offline
from inferforge.progress import Progress
from inferforge.records.files import locked
from inferforge.records.log import Damaged
from inferforge.store.index import Index
from inferforge.store.repository import Repository
from inferforge.tasks.contract import Contract
from inferforge.tasks.events import Edge, Linked, Told
from inferforge.tasks.life import Actor
from inferforge.team import arrivals, exchange, overruled, remote
from inferforge.workspace import root

PERSON = Actor("person", "someone")
SOME, OTHER, THIRD = "aaaaaaaa", "bbbbbbbb", "cccccccc"
PLACE = f"tasks/aa/{SOME}"


def git(folder, *words, stdin=None):
    argv = ["git", "-C", folder, "-c", "user.name=Someone", "-c", "user.email=someone@example.invalid", *words]
    return subprocess.run(argv, input=stdin, check=True, capture_output=True, text=True).stdout.strip()


def sync(workspace, **how):
    return exchange.exchange(workspace, Progress(), **how)


def make(workspace, task_id):
    workspace.store.create(task_id, Contract(title=task_id, type="research", goal="Find out."), PERSON)


def tell(workspace, text, task_id=SOME):
    workspace.store.append(task_id, PERSON, Told(text))


def told(workspace, task_id=SOME):
    return [record.event.text for record in workspace.store.records(task_id)[1:]]


def own_log(workspace):
    return workspace.store.journal.logs(SOME) / f"{workspace.store.clone}.jsonl"


def landed(team):
    return git(team.remote, "grep", "-h", "-e", "", "main", "--", "tasks")


def tickets(team):
    return git(team.remote, "for-each-ref", "--format=%(refname:lstrip=3)", remote.TICKETS).split()


def on_push(monkeypatch, workspace, instead):
    """`instead` gets a function that pushes, whenever this clone would push its records."""
    talk = Repository.talk

    def intercept(self, verb, *words):
        is_meant = self.folder == workspace.store.journal.folder and verb == "push" and words[1].endswith("/main")
        return instead(lambda: talk(self, verb, *words)) if is_meant else talk(self, verb, *words)

    monkeypatch.setattr(Repository, "talk", intercept)


@pytest.fixture
def pair(team):
    """Two clones, which both have a Task of the first one's."""
    first = team.clone("alice")
    alice, bob = root.find(first.root), root.find(team.clone("bob", like=first).root)
    make(alice, SOME)
    tell(alice, "first")
    sync(alice)
    sync(bob)
    return alice, bob


def dies_at(step, workspace):
    """Whether a sync had that many steps. A step is to start git, or to rename or remove a file."""
    if not (child := os.fork()):
        steps = count(1)

        def watch(event, given):
            if event in ("subprocess.Popen", "os.rename", "os.remove") and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.addaudithook(watch)
            sync(workspace)
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return bool(code)


def test_a_sync_that_is_killed_at_any_step_is_finished_by_the_next(team, pair, tmp_path):
    alice, bob = pair
    make(alice, OTHER)
    sync(alice)
    sync(bob)
    for workspace, source, target, new in ((alice, SOME, OTHER, THIRD), (bob, OTHER, SOME, "dddddddd")):
        tell(workspace, f"by {workspace.store.clone}")
        workspace.store.append(target, PERSON, Linked(Edge(source, target, "handoff")))  # together, a cycle
        make(workspace, new)
    sync(alice)
    bob.store.query(Index.rows)
    folders = {tmp_path / "saved" / each.name: each for each in (team.remote, bob.scratch, bob.store.journal.folder)}
    for saved, folder in folders.items():
        shutil.rmtree(folder / (".git/hooks" if folder.name == "journal" else "hooks"), ignore_errors=True)
        shutil.copytree(folder, saved)

    def outcome():
        store = bob.store
        assert store.journal.head() == git(team.remote, "rev-parse", "main")
        assert not git(store.journal.folder, "status", "--porcelain")
        files = git(team.remote, "ls-tree", "-r", "--name-only", "main")
        return landed(team), files, overruled.book(store).events(), store.query(lambda i: (i.rows(), i.edges()))

    sync(bob)
    expected = outcome()
    assert [each.why for each in expected[2] if "cycle" in each.why]
    assert f"by {bob.store.clone}" in expected[0]
    for step in count(1):
        for saved, folder in folders.items():
            shutil.rmtree(folder)
            shutil.copytree(saved, folder)
        if not dies_at(step, bob):
            break
        sync(bob)
        assert outcome() == expected, step
    assert step > 20


def test_what_is_recorded_on_half_of_the_news_is_put_after_all_of_it(team, pair, monkeypatch):
    alice, bob = pair
    carol = root.find(team.clone("carol", like=team.clones[0]).root)
    sooner, later = sorted((alice, carol), key=lambda each: each.store.clone, reverse=True)  # against git's order
    for workspace, text in ((sooner, "second"), (later, "third")):
        tell(workspace, text)
        sync(workspace)
    put, puts = arrivals._put, count()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(arrivals, "_put", lambda *given: 1 / (1 - next(puts)) and put(*given))
        sync(bob)
    assert told(bob) == ["first", "second"]  # with the latest here, a new record would seem to have seen them all
    tell(bob, "fourth")
    sync(bob)
    assert [record.clock for record in bob.store.records(SOME)] == [1, 2, 3, 4, 5]
    assert told(bob) == ["first", "second", "third", "fourth"]


def test_a_push_whose_answer_is_lost_has_landed_once(team, pair, monkeypatch):
    alice, bob = pair

    def unanswered(push):
        push()
        raise Offline("no answer.")

    on_push(monkeypatch, bob, unanswered)
    tell(bob, "second")
    assert sync(bob).sent == {PLACE}
    sync(alice)
    assert told(alice) == told(bob) == ["first", "second"]
    assert not tickets(team)


def test_a_newcomer_with_no_records_pushes_nothing(team, pair):
    before = git(team.remote, "rev-parse", "main")
    carol = team.clone("carol", like=team.clones[0], sync=False)
    carol.env["GIT_AUTHOR_DATE"] = "2020-01-01T00:00:00Z"  # or her first commit may be the very same as the team's
    carol("sync")
    assert told(root.find(carol.root)) == ["first"]
    assert git(team.remote, "rev-parse", "main") == before


def test_the_locks_of_a_git_that_was_killed_are_removed(pair):
    alice, bob = pair
    tell(alice, "second")
    sync(alice)
    tell(bob, "third")
    for name in ("index", "HEAD", "refs/heads/main", remote.THEIRS):
        (lock := bob.store.journal.folder / ".git" / f"{name}.lock").touch()
        os.utime(lock, (0, 0))
    sync(bob)
    sync(alice)
    assert told(alice) == ["first", "second", "third"]


def test_each_record_has_landed_when_its_writers_sync_returns(team, pair):
    def write(workspace, name):
        for number in range(4):
            tell(own := root.find(workspace.root), text := f"{name} {number}.")
            sync(own)
            assert text in landed(team)

    writers = [
        (workspace, f"{side}{number}") for side, workspace in zip("ab", pair, strict=True) for number in range(3)
    ]
    with ThreadPoolExecutor(len(writers)) as pool:
        list(pool.map(write, *zip(*writers, strict=True)))
    for workspace in pair:
        sync(workspace)
    assert told(pair[0]) == told(pair[1])
    for _, name in writers:
        assert [text for text in told(pair[0]) if text.startswith(name)] == [f"{name} {n}." for n in range(4)]
    assert [record.clock for record in pair[0].store.records(SOME)] == list(range(1, 27))


def test_a_sync_that_had_already_looked_does_not_stand_for_a_later_one(team, pair, monkeypatch):
    bob, waits, late = pair[1], threading.Event(), []

    def about_to_wait(path, **how):
        waits.set()
        return locked(path, **how)

    def meanwhile(push):
        if not late:
            tell(bob, "third")
            monkeypatch.setattr(exchange, "locked", about_to_wait)
            late.append(pool.submit(sync, bob))
            waits.wait()
        push()

    on_push(monkeypatch, bob, meanwhile)
    tell(bob, "second")
    with ThreadPoolExecutor() as pool:
        sync(bob)
    assert late[0].result().sent == {PLACE}
    assert "third" in landed(team)


def test_a_write_that_git_saw_half_of_goes_whole(team, pair):
    bob = pair[1]
    bob.store.append(SOME, PERSON, Told("second"), Told("third"))
    whole = own_log(bob).read_bytes()
    with ThreadPoolExecutor() as pool, bob.store.writing(PLACE):
        own_log(bob).write_bytes(whole[:-20])
        before, syncing = bob.store.journal.head(), pool.submit(sync, bob)
        until(lambda: bob.store.journal.head() != before)
        own_log(bob).write_bytes(whole)
    syncing.result()
    assert "third" in landed(team)


@pytest.mark.parametrize("left", [None, 0, -20], ids=["removed", "emptied", "torn"])
def test_a_log_that_has_lost_its_end_gets_it_back(team, pair, left):
    alice, before = pair[0], landed(team)
    log = own_log(alice)
    shutil.rmtree(log.parent) if left is None else log.write_bytes(log.read_bytes()[:left])
    make(alice, OTHER)
    sync(alice)
    assert landed(team).startswith(before)
    assert OTHER in landed(team)
    assert told(alice) == ["first"]


def test_an_edited_log_is_never_pushed(team, pair):
    alice, before = pair[0], landed(team)
    own_log(alice).write_text(own_log(alice).read_text().replace("first", "final"))
    tell(alice, "second")
    with pytest.raises(Damaged, match="differ from the team's"):
        sync(alice)
    assert landed(team) == before
    own_log(alice).write_text(own_log(alice).read_text().replace("final", "first"))  # as the error says
    sync(alice)
    assert "second" in landed(team)


def test_records_go_whatever_the_user_has_git_ignore_and_drafts_do_not(team, pair, tmp_path):
    bob = pair[1]
    (tmp_path / "ignore").write_text("*.jsonl\n*.pem\n")
    (bob.store.journal.folder / "own.pem").write_text("a key\n")
    git(bob.store.journal.folder, "config", "core.excludesFile", tmp_path / "ignore")
    own_log(bob).with_name(".some.jsonl.0badf00d").write_text("a draft\n")
    tell(bob, "second")
    sync(bob)
    assert "second" in landed(team)
    assert "a draft" not in landed(team)
    assert "own.pem" not in git(team.remote, "ls-tree", "--name-only", "main")


def test_a_remote_with_what_is_no_record_changes_nothing_here(team, pair):
    bob, good = pair[1], git(team.remote, "rev-parse", "main")
    blob = git(team.remote, "hash-object", "-w", "--stdin", stdin="../forge.yaml")
    tree = git(team.remote, "mktree", stdin=f"100644 blob {blob}\tconfig\n")
    odd = [f"040000 tree {tree}\t{name}" for name in ("..", ".git", ".GIT", "blobs", "code")]
    for entry in (*odd, f"120000 blob {blob}\tlink", f"160000 commit {good}\tmodule"):
        listed = f"{git(team.remote, 'ls-tree', good)}\n100644 blob {blob}\t-plain\n{entry}\n"
        commit = git(team.remote, "commit-tree", "-p", good, "-m", "Odd", git(team.remote, "mktree", stdin=listed))
        git(team.remote, "update-ref", "refs/heads/main", commit)
        with pytest.raises(ForgeError, match="which is no record"):
            sync(bob)
        assert bob.store.journal.head() == good
        assert not (bob.store.journal.folder / "-plain").exists()
    git(team.remote, "update-ref", "refs/heads/main", good)
    tell(bob, "second")
    assert sync(bob).sent == {PLACE}


def test_a_clone_that_has_lost_a_race_goes_before_the_winners_next(team, pair, monkeypatch):
    alice, bob = pair
    pushes, later = count(), []

    def outrun(push):
        """Before each push, the other records something and syncs."""
        tell(alice, f"fast {(number := next(pushes))}")
        if number:
            later.append(pool.submit(sync, alice))
            until(lambda: later[-1].done() or len(tickets(team)) == 2)
        else:
            sync(alice)
        push()

    monkeypatch.setattr(remote, "STILL", 60)
    on_push(monkeypatch, bob, outrun)
    tell(bob, "slow")
    with ThreadPoolExecutor() as pool:
        sync(bob)
    later[0].result()
    assert told(alice) == ["first", "fast 0", "slow", "fast 1"]
    assert not tickets(team)


def test_the_ticket_of_a_clone_that_is_gone_holds_nobody_up_for_long(team, pair, monkeypatch):
    bob = pair[1]
    git(team.remote, "update-ref", f"{remote.TICKETS}1-gone", "main")
    tell(bob, "second")
    monkeypatch.setattr(remote, "STILL", 60)
    monkeypatch.setattr(bob.store.journal, "talk", partial(Repository.talk, Repository(bob.store.journal.folder)))
    with pytest.raises(Offline, match="other clones keep changing"):
        sync(bob, patience=0)  # for its turn: git itself is given its usual time
    assert tickets(team) == ["1-gone"]
    monkeypatch.setattr(remote, "STILL", 0)
    assert sync(bob).sent == {PLACE}
    assert not tickets(team)
