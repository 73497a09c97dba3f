"""Damage stays in the clone where it happened, and a newer format stays out of one that cannot read it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.clones import clones
from support.drafting import draft
from support.forge import until

from inferforge.ops.integrity import Inspection
from inferforge.records import log
from inferforge.tasks.events import Told


@pytest.fixture
def pair(team):
    alice, bob = clones(team, "alice", "bob")
    task_id = alice.new(draft("a"))["a"]
    alice.tell = lambda *texts: alice.store.append(task_id, alice.person.actor, *map(Told, texts))
    alice.log = alice.store.journal.logs(task_id) / f"{alice.store.clone}.jsonl"
    bob.hears = lambda: bob.sync() and [text for _, text in bob.load(task_id).told]
    alice.tell("first")
    alice.sync()
    return alice, bob


def test_a_damaged_line_is_never_sent_and_what_had_landed_is_mended(pair):
    alice, bob = pair
    alice.tell("second", "third")
    alice.log.write_bytes(alice.log.read_bytes().replace(b"third", b"\0\0"))
    with pytest.raises(log.Damaged, match="doctor --repair"):
        alice.sync()
    assert bob.hears() == ["first"]
    alice.log.write_bytes(alice.log.read_bytes().replace(b"first", b"final"))
    assert list(Inspection(alice.workspace).repair()) and not Inspection(alice.workspace).faults
    alice.sync()
    assert bob.hears() == ["first", "second"]


def test_a_newer_format_in_the_remote_is_neither_taken_nor_added_to(pair):
    alice, bob = pair
    bob.sync()
    log.append(alice.log, [b'{"v":2,"clock":3}'])
    alice.store.journal.checkpoint("From a later release")
    alice.store.journal.git("push", alice.store.sharing.team.journal, "main")
    bob.new(draft("b"))
    with pytest.raises(log.Newer, match="Upgrade"):
        bob.sync()
    assert alice.store.journal.head() in alice.store.journal.git("ls-remote", alice.store.sharing.team.journal, "main")
    assert bob.keys() == ["a", "b"]


def test_a_record_is_sent_though_a_sync_began_during_its_write_and_its_writer_died(pair, monkeypatch):
    (alice, bob), append, syncs = pair, log.append, []
    folder = alice.store.sharing.folder

    def is_waiting():
        inode = f":{(folder / 'writing').stat().st_ino} "
        return any("->" in line and inode in line for line in Path("/proc/locks").read_text().splitlines())

    def dying(*arguments):
        syncs.append(pool.submit(alice.sync))
        until(lambda: syncs[0].done() or is_waiting())
        append(*arguments)
        raise KeyboardInterrupt

    with ThreadPoolExecutor() as pool, monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(log, "append", dying)
        alice.tell("second")
    alice.sync()
    assert bob.hears() == ["first", "second"]
