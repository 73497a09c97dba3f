"""`iforge sync` against plain git, and how many syncs one remote can take.

git works on the same commits, in a clone and with a remote of its own, and its index is fresh. The two take turns to go
first. Each remote is a folder on this machine, which is the least favourable: a network adds the same time to both.
"""

import argparse
import json
import multiprocessing
import os
import resource
import shutil
import tempfile
import time
from pathlib import Path
from random import Random
from statistics import median, quantiles

from journal_corpus import fill
from timing import IFORGE, print_table, run, seconds
from worktrees import GIT

from inferforge.errors import Offline
from inferforge.journal import wiki
from inferforge.progress import Progress
from inferforge.records import log
from inferforge.store.index import Index
from inferforge.team.exchange import exchange
from inferforge.workspace import root

SYNC, LIST = (IFORGE, "sync"), (IFORGE, "task", "list")
FETCH, PUSH = (*GIT, "fetch", "--quiet"), (*GIT, "push", "--quiet")
MERGE = (*GIT, "merge", "--quiet", "--no-edit", "origin/main")
COMMIT = (*GIT, "add", "--all"), (*GIT, "commit", "--quiet", "--message=Records")
# git runs this in place of ssh.
FAR = '#!/bin/sh\necho "$2" >> "$0.log"\nsleep {delay}\nexec sh -c "$2"\n'


def timed(folder, *commands):
    """Wall and CPU seconds."""
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    return seconds(folder, *commands), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu


def member(top, name, remote):
    """A workspace that has not synced yet."""
    store = root.create(top / name).store
    (top / name / "forge.yaml").write_text(
        json.dumps({"team": {"journal": remote, "blobs": "../blobs", "every": "1h"}})
    )
    return store


def founder(top, count, *, with_wiki):
    run(top, *GIT, "init", "--bare", "--initial-branch=main", "team.git")
    store = member(top, "founder", str(top / "team.git"))
    fill(store.journal, count)
    if with_wiki:
        wiki.update(store)
    run(top / "founder", *SYNC)
    run(top / "team.git", *GIT, "gc")
    return store


def change(store, ids):
    """Each gets its last record once more, in this clone's log. Returns those logs."""
    paths = [store.journal.logs(task_id) / f"{store.clone}.jsonl" for task_id in ids]
    for path in paths:
        last = max((each.read_bytes().splitlines()[-1] for each in path.parent.glob("*.jsonl")), key=log.clock)
        record = json.loads(last) | {"clock": log.clock(last) + 1}
        with path.open("a") as file:
            print(json.dumps(record, separators=",:"), file=file)
    store.sharing.wrote()
    return paths


class Race:
    """`ours` is a workspace, and `plain` a git clone of its Journal."""

    def __init__(self, top, count, *, with_wiki):
        self.top, self.ours, self.plain, self.with_wiki = top, top / "ours", top / "plain", with_wiki
        self.colleague, self.random, self.turn = founder(top, count, with_wiki=with_wiki), Random(0), 0
        self.ids = self.colleague.journal.ids()[:count]
        shutil.copytree(top / "team.git", top / "plain.git")

    def _both(self, *commands):
        """Ours, git's, and then the next two lists: only the first has the index to bring up to date."""
        self.turn += 1
        os.sync()
        order = [(self.ours, SYNC), (self.plain, *commands)][:: (-1) ** self.turn]
        times = {folder: timed(folder, *argvs) for folder, *argvs in order}
        ours, plain = (run(each, *GIT, "ls-tree", "HEAD", "tasks") for each in (self.store.journal.folder, self.plain))
        assert ours == plain
        return *times[self.ours], *times[self.plain], seconds(self.ours, LIST), seconds(self.ours, LIST)

    def first(self):
        for folder in (self.ours, self.plain):
            shutil.rmtree(folder, ignore_errors=True)
        self.store = member(self.top, "ours", str(self.top / "team.git"))
        run(self.top, *GIT, "init", "--initial-branch=main", self.plain)
        run(self.plain, *GIT, "remote", "add", "origin", self.top / "plain.git")
        run(self.plain, *GIT, "config", "push.default", "current")
        run(self.plain, *GIT, "config", "gc.autoDetach", "false")
        return self._both(FETCH, MERGE)

    def _level(self):
        """Give `plain` the commit that `ours` is at, and both a fresh index."""
        run(self.plain, *FETCH, self.store.journal.folder, "main")
        run(self.plain, *GIT, "reset", "--hard", "FETCH_HEAD")
        for folder in (self.plain, self.store.journal.folder):
            run(folder, *GIT, "status")

    def _publish(self, store):
        run(store.journal.folder, *PUSH, "--force", self.top / "plain.git", "main")

    def round(self, received, committed, sent):
        """Of so many Tasks, a colleague has sent news; we have committed news; we have only recorded news."""
        ids, commands = self.random.sample(self.ids, received + committed + sent), [FETCH, MERGE]
        self._publish(self.store)
        run(self.plain, *FETCH)
        if received:
            run(self.top / "founder", *SYNC)
            change(self.colleague, ids[:received])
            if self.with_wiki:
                self.colleague.journal.checkpoint("Records")
                wiki.commit(self.colleague, "Pages", Progress())
            run(self.top / "founder", *SYNC)
            self._publish(self.colleague)
        if committed:
            change(self.store, ids[-committed:])
            self.store.journal.checkpoint("Records")
            commands = [FETCH, MERGE, PUSH]
        self._level()
        self.store.query(Index.counts)
        if sent:
            for path in change(self.store, ids[-sent:]):
                shutil.copy(path, self.plain / path.relative_to(self.store.journal.folder))
            commands = [*COMMIT, FETCH, MERGE, PUSH]
        return self._both(*commands)


def against_git(top, count, rounds, *, with_wiki):
    race, some = Race(top, count, with_wiki=with_wiki), min(100, count // 2)
    found = {"the first, of them all": [race.first() for _ in range(max(1, rounds // 5))]}
    run(race.ours, *SYNC)
    for name, counts in {
        f"receive {some}": (some, 0, 0),
        f"receive {some}, and send a commit": (some, 1, 0),
        f"commit and send {some}": (0, 0, some),
        "nothing to do": (0, 0, 0),
    }.items():
        found[name] = [race.round(*counts) for _ in range(rounds)]
    rows = []
    for name, times in found.items():
        wall, cpu, git_wall, git_cpu, first, second = (1e3 * median(each) for each in zip(*times, strict=True))
        pairs = (f"{a:,.0f} | {b:,.0f} | {a / b:.1f}×" for a, b in ((wall, git_wall), (cpu, git_cpu)))
        rows.append([name, *" | ".join(pairs).split(" | "), f"{first:,.0f}", f"{second:,.0f}"])
    header = ["`iforge sync`, ms", "git, ms", "Ratio", "CPU ms", "git's", "Ratio", "Next `task list`, ms", "And again"]
    print_table([f"{count:,} Tasks{', with the wiki' * with_wiki}", *header], rows)


def _write(folder, task_id, start, duration, results):
    """Record and sync with no pause, as a process that has already started. None stands for a sync that gave up."""
    workspace, waits = root.find(folder), []
    start.wait()
    end = time.monotonic() + duration
    while (began := time.monotonic()) < end:
        change(workspace.store, [task_id])
        try:
            exchange(workspace, Progress())
            waits.append(time.monotonic() - began)
        except Offline:
            waits.append(None)
    results.put(waits)


def crowd(top, sizes, duration):
    ids, far, rows = founder(top, 100, with_wiki=False).journal.ids(), top / "far", []
    os.environ |= {"GIT_SSH": str(far), "GIT_SSH_VARIANT": "simple"}
    for delay, size in ((delay, size) for delay in (0, 0.05) for size in sizes):
        far.write_text(FAR.format(delay=delay))
        far.chmod(0o755)
        folders = [top / f"clone-{number}" for number in range(size)]
        for folder in folders:
            folder.exists() or member(top, folder.name, f"localhost:{top}/team.git")
            run(folder, *SYNC)
        far.with_suffix(".log").unlink()
        start, results = multiprocessing.Barrier(size + 1), multiprocessing.Queue()
        writers = [
            multiprocessing.Process(target=_write, args=(folder, task_id, start, duration, results))
            for folder, task_id in zip(folders, ids, strict=False)
        ]
        for writer in writers:
            writer.start()
        start.wait()
        began = time.monotonic()
        syncs = [each for _ in writers for each in results.get()]
        took = time.monotonic() - began
        for writer in writers:
            writer.join()
        waits = list(filter(None, syncs))
        pushes = far.with_suffix(".log").read_text().count("receive-pack")
        spread = (median(waits), quantiles(waits, n=20, method="inclusive")[-1], max(waits))
        rates = (f"{len(waits) / took:.1f}", *(f"{each:.2f}" for each in spread), f"{pushes / len(waits):.1f}")
        rows.append([str(size), f"{delay * 1e3:.0f}", *rates, str(syncs.count(None))])
    header = ["Landed a second", "Median, s", "p95, s", "Longest, s", "Pushes for each", "Gave up"]
    print_table(["Clones that never pause", "ms added to a connection", *header], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, nargs="*", default=[100, 10_000], help="in the Journal; at least 100")
    parser.add_argument("--wiki", action="store_true", help="with a page for each Task, which changes with it")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--clones", type=int, nargs="*", default=[2, 8, 32], help="that write at once")
    parser.add_argument("--seconds", type=float, default=15, help="for which they write")
    options = parser.parse_args()
    for count in options.tasks:
        with tempfile.TemporaryDirectory() as top:
            against_git(Path(top).resolve(), count, options.rounds, with_wiki=options.wiki)
    if options.clones:
        with tempfile.TemporaryDirectory() as top:
            crowd(Path(top).resolve(), options.clones, options.seconds)


if __name__ == "__main__":
    main()
