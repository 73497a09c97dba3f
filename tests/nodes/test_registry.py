"""Several clones, and one remote."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.fleet import Clone, WouldWait, bare, machine
from support.forge import until
from support.sshd import open_hosts

from inferforge.errors import BadInput, ForgeError, Offline
from inferforge.git import AS_HARNESS, git
from inferforge.nodes import claims, registry, waiter
from inferforge.nodes.observations import REFS, Observations
from inferforge.ops import nodes
from inferforge.records.log import Damaged


@pytest.fixture
def remote(tmp_path, monkeypatch):
    monkeypatch.setattr(waiter, "TICK", 0.1)
    monkeypatch.setattr(waiter, "POLL", 0.2)
    monkeypatch.setattr(waiter, "SLOW", 60)
    return bare(tmp_path / "remote.git")


@pytest.fixture
def mine(tmp_path, remote):
    made = Clone(tmp_path / "mine")
    made.gpus = made.add("a")
    nodes.share(made.person, str(remote))
    return made


@pytest.fixture
def theirs(tmp_path, remote, mine):
    return Clone(tmp_path / "theirs", remote)


def hook(remote, name, script):
    (path := remote / "hooks" / name).parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


# Each claimant makes a folder for each GPU that it is given, which fails if another has it.
RACE = """
import os, sys, time, traceback
from pathlib import Path
from inferforge.nodes import claims, waiter
from inferforge.points.placement import Want
from inferforge.workspace import root

def claimant(number, top):
    workspace = root.find(top / f"clone{number % 4}")
    wants = [Want("H20", 2, rank=0), Want("H20", 1, rank=1)] if number % 5 == 0 else [Want("H20", 1 + number % 3)]
    claim = claims.acquire(workspace, f"t{number}", "verify", [wants], len)
    marks = [top / "in-use" / f"{room.node}{gpu}" for room in claim.rooms for gpu in room.gpus]
    for mark in marks:
        mark.mkdir()
    time.sleep(0.3)
    for mark in marks:
        mark.rmdir()
    claims.release(workspace, claim.id)

waiter.POLL = 1
for number in range(32):
    if not os.fork():
        claimant(number, Path(sys.argv[1]))
        sys.exit()
sys.exit(any([os.wait()[1] for _ in range(32)]))
"""


def test_32_claimants_in_four_clones_never_hold_a_gpu_twice(tmp_path, remote):
    first = Clone(tmp_path / "clone0", remote)
    first.add("a", 8), first.add("b", 4)
    for number in (1, 2, 3):
        Clone(tmp_path / f"clone{number}", remote)
    (tmp_path / "in-use").mkdir()
    subprocess.run([sys.executable, "-c", RACE, tmp_path], check=True)
    assert first.holders() == []
    commits = git(remote, "log", "--format=%H:claims.jsonl", "main").split()
    history = [list(map(json.loads, data.splitlines())) for data in first.registry.contents(commits)]
    for claims_then in history:
        keys = [key for claim in claims_then for each in claim["keys"].values() for key in each]
        assert len(keys) == len(set(keys))
    assert len({claim["task"] for claims_then in history for claim in claims_then}) == 32
    assert "Queue for" in git(remote, "log", "--format=%s", "main")


def test_a_clone_that_loses_the_race_decides_again(mine, theirs, monkeypatch):
    commit, rivals = registry.Registry.commit, [lambda: theirs.take("theirs")]

    def overtaken(self, *args):
        commit(self, *args)
        while rivals:
            rivals.pop()()

    monkeypatch.setattr(registry.Registry, "commit", overtaken)
    assert mine.take("mine").rooms[0].gpus == ("1",) and theirs.holders() == ["theirs", "mine"]


def test_with_the_remote_unreachable_a_claim_is_refused_and_a_release_lands_later(mine, theirs, remote):
    claim = mine.take("t")
    away = remote.rename(remote.with_name("away"))
    with pytest.raises(Offline, match="cannot fetch from the Registry's remote"):
        mine.take("u")
    assert mine.take("t") == claim
    mine.release(claim)
    assert claims.held(mine.workspace) == [] and mine.states()["a"].state == "unknown"
    away.rename(remote)
    assert theirs.holders() == ["t"]
    assert mine.states()["a"].state == "free" and theirs.holders() == []


def test_a_remote_that_refuses_the_push_gives_no_claim(mine, remote):
    hook(remote, "pre-receive", "echo read-only >&2; exit 1")
    with pytest.raises(Offline, match="read-only"):
        mine.take("t")
    assert claims.held(mine.workspace) == []


def test_a_remote_that_goes_silent_gives_no_claim(mine, remote, monkeypatch):
    monkeypatch.setattr("inferforge.store.repository.PATIENCE", 0.3)
    mine.registry.git("config", "core.sshCommand", "sleep 60; :")
    mine.registry.git("config", "remote.origin.url", "scripted.invalid:registry")
    with pytest.raises(Offline, match="no answer within"):
        mine.take("t")


def test_a_push_whose_answer_is_lost_holds_if_that_can_be_seen_and_is_undone_if_not(mine, theirs, remote):
    die = '[ "$1" = committed ] || exit 0; {}; kill -9 $PPID'  # the hook's parent is this push's receive-pack
    hook(remote, "reference-transaction", die.format(":"))
    assert [mine.take("t")] == claims.held(mine.workspace) and theirs.holders() == ["t"]
    path = hook(remote, "reference-transaction", die.format(f"mv '{remote}' '{remote}.away'"))
    with pytest.raises(Offline):
        mine.take("u")
    Path(f"{remote}.away").rename(remote)
    path.unlink()
    assert theirs.holders() == ["t", "u"]
    assert mine.holders() == theirs.holders() == ["t"]


def test_the_queue_spans_clones_and_a_dead_waiters_place_expires(mine, theirs):
    first = mine.take("first")
    big = theirs.queue("big", 2)
    with pytest.raises(WouldWait, match="1 ahead in the queue"):
        mine.take("small")
    (ticket,) = mine.registry.read().queue
    big.cancel()
    until(lambda: not theirs.waiting() and not theirs.registry.pending())
    for dead in (
        replace(ticket, at=time.time() - registry.EXPIRY - 1),
        replace(ticket, at=time.time() + 86400),
        replace(ticket, at=time.time(), clone=first.clone),  # here, no process holds its lock
    ):
        theirs.registry.change(lambda ledger, dead=dead: (replace(ledger, queue=(dead,)), "Die"))
        mine.release(mine.take("small"))
        assert mine.waiting() == []


def test_joining_keeps_what_both_sides_have_and_refuses_what_clashes(mine, remote, tmp_path):
    late = Clone(tmp_path / "late")
    late.describe("a", "8", launcher="slurm", model="H100")
    late.add("b", uuids=mine.gpus.uuids)
    with pytest.raises(ForgeError, match='a different Node named "a"'):
        nodes.share(late.person, str(remote))
    nodes.remove(late.person, "a")
    ours, _ = mine.take("ours"), late.take("late")
    with pytest.raises(ForgeError, match="that Task ours holds on the remote"):
        nodes.share(late.person, str(remote))
    assert late.registry.remote is None
    mine.release(ours)
    assert nodes.share(late.person, os.path.relpath(remote)) == ["a", "b"] and mine.holders() == ["late"]
    for url, said in (
        (mine.workspace.root / "journal", "not a Registry"),
        ("https://me:pw123456@x.invalid", "password"),
    ):
        with pytest.raises(BadInput, match=said):
            nodes.share(late.person, str(url))
    assert "registry" not in git(late.workspace.root, "status", "--porcelain")


@pytest.mark.parametrize(
    ("name", "damage", "said"),
    [
        ("claims.jsonl", lambda text: text[:-9], r"claims\.jsonl:1: damaged"),
        ("claims.jsonl", lambda text: text.replace("GPU-", "GPU-x"), "does not list"),
        ("claims.jsonl", None, "is missing"),
        ("format", lambda _: "2\n", "only format 1"),
    ],
)
def test_a_damaged_ledger_is_an_error_until_it_is_repaired(mine, theirs, name, damage, said):
    claim, folder = mine.take("t"), theirs.registry.folder
    theirs.registry.refresh()
    (folder / name).write_text(damage((folder / name).read_text())) if damage else (folder / name).unlink()
    with pytest.raises(ForgeError, match="uncommitted edits"):
        theirs.take("u")
    git(folder, "commit", "--no-gpg-sign", "-qam", "Damage", env=AS_HARNESS)
    git(folder, "push", "-q", "origin", "main")
    for attempt in (lambda: mine.take("u"), mine.states):
        with pytest.raises(Damaged, match=said):
            attempt()
    mine.release(claim)
    git(folder, "revert", "--no-gpg-sign", "--no-edit", "HEAD", env=AS_HARNESS)
    git(folder, "push", "-q", "origin", "main")
    assert mine.take("u", 2) and theirs.holders() == ["u"]


def test_observations_reach_other_clones_and_make_no_history(mine, theirs, remote, monkeypatch):
    monkeypatch.setattr(nodes, "RECENT", 0)
    head = git(remote, "rev-parse", "main")
    assert theirs.states()["a"].reason == "never observed"
    nodes.collect(theirs.person, (), None)
    mine.gpus.use(1)
    for _ in range(2):
        nodes.collect(mine.person, (), None)
    assert [gpu.state for gpu in theirs.states()["a"].gpus] == ["free", "foreign"]
    assert git(remote, "rev-parse", "main") == head and git(remote, "rev-list", "--count", f"--glob={REFS}") == "2"
    (Observations(mine.registry).folder / "now.json").write_text('[["x", 1]]')
    Observations(mine.registry).exchange(publish=True)
    for clone in (mine, theirs):
        assert clone.states()["a"].state == "unknown" and "damaged" in clone.states()["a"].reason
    nodes.collect(mine.person, (), None)
    assert theirs.states()["a"].state == "foreign"


def test_a_node_and_the_remote_are_reached_over_a_real_sshd(tmp_path, remote, monkeypatch):
    with closing(open_hosts(tmp_path)) as hosts:
        for name, value in hosts.env.items():
            monkeypatch.setenv(name, value)
        host, mine = hosts("box"), Clone(tmp_path / "mine")
        gpus = machine(host.bin)
        assert mine.describe("a", host="box").uuids == tuple(gpus.uuids)
        nodes.share(mine.person, f"box:{remote}")
        gpus.use(0)
        assert mine.take("t").rooms[0].gpus == ("1",)
        host.down()
        assert "cannot be reached" in nodes.collect(mine.person, (), None)[0].reason
        with pytest.raises(Offline, match="refused"):
            mine.take("u")


def test_releasing_a_colleagues_claim_takes_force(mine, theirs):
    theirs.take("t")
    with pytest.raises(ForgeError, match="was made by"):
        nodes.release(mine.person, ["a"], None, force=False)
    assert claims.held(mine.workspace) == []
    assert nodes.release(mine.person, ["a"], None, force=True) and theirs.holders() == []
