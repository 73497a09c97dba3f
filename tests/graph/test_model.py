"""Random operations on the real store and rules, against a model that knows nothing of them.

A candidate is a set of marks, each a flag of its Point or a word in its "commit". Git and the disk's flushes are left
out for speed: tests/delivery has real merges.
"""

import os
import sqlite3
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random

import pytest
from msgspec.structs import replace
from support.examples import contract

from inferforge.delivery import linking, readiness
from inferforge.delivery.successors import succeed
from inferforge.errors import ForgeError
from inferforge.loop import driver, start
from inferforge.ops import journal_notes
from inferforge.ops.caller import Caller
from inferforge.progress import Progress
from inferforge.store.journal import Journal
from inferforge.store.store import new_id
from inferforge.tasks import events as e
from inferforge.tasks.contract import Import
from inferforge.tasks.life import HARNESS, Actor
from inferforge.tasks.verdict import Verdict
from inferforge.workspace import code
from inferforge.workspace.root import Workspace

PERSON, AGENT = Actor("person"), Actor("agent")
CHAIN = ["code", "integration", "evaluation", "release"]
ALIVE = ("open", "running", "verified")
ENDINGS = ("handed_off", "rejected")
BASE = contract("acceptance: [output_throughput >= +3%]")


def marks(point, commits):
    return {name for name in point.runtime.args if name.startswith("m-")} | set(commits["engine"].split()[1:])


def commit(words):
    return {"engine": " ".join(["base", *sorted(set(words) - {"base"})])}


@pytest.fixture(autouse=True)
def no_git(monkeypatch):
    def combine(workspace, first, others):
        return commit(word for each in (first, *others.values()) for word in each.get("engine", "").split()), []

    def connect(*args, real=sqlite3.connect, **options):
        (db := real(*args, **options)).executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")
        return db

    monkeypatch.setattr(sqlite3, "connect", connect)
    monkeypatch.setattr(start, "combine", combine)
    monkeypatch.setattr(code, "snapshot", lambda workspace, task: task.commits)
    for owner, name in ((code, "publish"), (os, "fsync"), (Journal, "checkpoint")):
        monkeypatch.setattr(owner, name, lambda *_: None)
    monkeypatch.setattr(Journal, "head", lambda _: "")


@dataclass
class Known:
    type: str
    imports: dict = field(default_factory=dict)
    state: str = "open"
    follows: str | None = None
    has_started: bool = False
    passed: set | None = None  # the marks of the candidate that passed


class World:
    def __init__(self, folder, seed, seen):
        self.workspace, self.random, self.seen = Workspace(folder), Random(seed), seen
        self.store, self.model, self.proved = self.workspace.store, {}, set()

    def some(self, *kinds, states=()):
        """Mostly one of the latest that suit, and now and then any at all."""
        ids = list(self.model)
        suited = [i for i in ids if self.model[i].type in (kinds or CHAIN) and self.model[i].state in (states or ALIVE)]
        return self.random.choice(suited[-3:] if suited and self.random.random() < 0.85 else ids)

    def also(self):
        return self.random.choice([(), (), (), ("rejected",), ("handed_off",)])

    def needs(self, task, other):
        return task == other or any(self.needs(source, other) for source in self.model[task].imports)

    def contract(self, kind, more=()):
        usual = CHAIN[max(0, CHAIN.index(kind) - self.random.choice([1, 1, 1, 1, 2]))]
        states = self.random.choice([ALIVE, ("verified", "delivered"), ("verified", "delivered")])
        count = self.random.choice([0, 0, 1] if kind == "code" else [0, 1, 1, 1, 1, 2]) * bool(self.model)
        imports = {self.some(usual, states=states): self.also() for _ in range(count)} | dict.fromkeys(more, ())
        if self.model and self.random.random() < 0.2:
            imports[self.some("code", states=ENDINGS)] = self.random.choice([ENDINGS, self.also()])
        given = {"imports": tuple(Import(*each) for each in imports.items()), "repos": ("engine",), "base": commit([])}
        return replace(BASE, type=kind, context=replace(BASE.context, **given)), imports

    def new(self):
        passed = {CHAIN.index(each.type) for each in self.model.values() if each.passed is not None}
        reached = CHAIN[: max(passed, default=-1) + 2]
        kind = self.random.choice([*reached, *reached[-1:] * 3] * 4 + CHAIN) if self.model else "code"
        frozen, imports = self.contract(kind)
        self.model[self.store.create(new_id(), frozen, PERSON).id] = Known(kind, imports)

    def link(self):
        source, target, also = self.some(), self.some(states=("open",)), self.also()
        if self.model[target].imports and self.random.random() < 0.3:
            source, target = target, next(iter(self.model[target].imports))
        is_legal = self.model[target].state == "open" and not self.needs(source, target)
        try:
            linking.link(self.store, PERSON, e.Edge(source, target, "handoff", also), "")
            assert is_legal or self.model[target].imports[source] == also
            self.model[target].imports[source] = also
        except ForgeError as error:
            assert not is_legal
            self.seen["cycle"] += "cycle" in error.message

    def unlink(self):
        known = self.model[target := self.some()]
        for source in list(known.imports)[:1]:
            try:
                linking.unlink(self.store, PERSON, e.Edge(source, target, "handoff"), "")
                assert known.state == "open"
                del known.imports[source]
            except ForgeError:
                assert known.state != "open"

    def link_another_kind(self):
        """From a Task that has passed, so that it would count if anything of this kind did."""
        source, target = self.some(states=("verified", "delivered")), self.some(states=("open",))
        if source != target:
            linking.link(self.store, PERSON, e.Edge(source, target, "control", does="triggers"), "")
        for ends in ((source, "repo:journal"), ("repo:journal", target)):
            linking.link(self.store, PERSON, e.Edge(*ends, "state"), "")
        for edge in (e.Edge(source, target, "state"), e.Edge("repo:journal", target, "handoff")):
            with pytest.raises(ForgeError):
                linking.link(self.store, PERSON, edge, "")

    def is_ready(self, known):
        return known.state == "open" and all(
            self.model[source].state in ("verified", "delivered", *also) for source, also in known.imports.items()
        )

    def start(self):
        listed = {row.id for row in readiness.ready(self.store)}
        due = {name for name, each in self.model.items() if self.is_ready(each)}
        likely = [name for name in self.model if name in self.random.choice([listed, listed, listed, due])]
        task_id = self.random.choice([*likely[-2:] * 2, self.some(states=("open",))])
        if (known := self.model[task_id]).state != "open":
            return
        assert listed <= due
        assert {self.model[name].type for name in due - listed} <= {"release"}
        try:
            task = driver.wake(self.workspace, self.store.load(task_id))
        except ForgeError as error:
            assert task_id not in listed
            self.seen[f"refused by {error.rule}"] += 1
            return
        assert task_id in listed
        known.state, known.has_started = "running", True
        assert marks(task.start_point, task.start) <= self.proved
        followed = [task.supersedes]
        while followed[-1] and not self.model[followed[-1]].has_started:
            followed.append(self.store.load(followed[-1]).supersedes)
        assert {item.source for item in task.context} <= {f"Task {i}" for i in (*known.imports, *followed)}
        for source in (self.model[name] for name in known.imports if known.type != "release"):
            assert source.state not in ("verified", "delivered") or source.passed <= marks(task.start_point, task.start)
        if known.type == "release":
            self.check_release(known, marks(task.candidate, task.commits))

    def check_release(self, known, released):
        def vouching(known, kind, states):
            sources = map(self.model.get, known.imports)
            return [each for each in sources if (each.type, each.passed) == (kind, released) and each.state in states]

        [evaluation] = vouching(known, "evaluation", ("delivered",))
        assert vouching(evaluation, "integration", ("verified", "delivered"))
        self.seen["released"] += bool(released)

    def work(self):
        """Any Task may change its candidate and be passed: the graph's rules must not lean on the Scope's."""
        known = self.model[task_id := self.some(states=("running",))]
        if known.state != "running":
            return
        task, mark = self.store.load(task_id), f"m-{self.random.getrandbits(32)}"
        changes, commits = task.changes, task.commits
        if known.type == "code" or self.random.random() < 0.25:
            if self.random.random() < 0.5:
                changes = changes | {f"runtime.args.{mark}": 1}
            else:
                commits = commit([*commits["engine"].split(), mark])
        outcome = self.random.choice(["pass"] * 6 + ["fail", "inconclusive"])
        verdict = Verdict(verdict=outcome, gates=(), changes=changes, paths=("a",))
        verdict = replace(verdict, commits={"baseline": task.baseline_commits, "candidate": commits})
        block = e.Opened("", "", e.Routing("", ""), changes), e.Snapshotted(commits), e.Judged(verdict), e.Closed("")
        task = self.store.append(task_id, HARNESS, *block)
        try:
            self.store.append(task_id, HARNESS, e.Moved("verified", ""))
            assert outcome == "pass"
            known.state, known.passed = "verified", marks(task.candidate, commits)
            self.proved |= known.passed
        except ForgeError:
            assert outcome != "pass"
            known.state = "rejected" if outcome == "fail" else "handed_off"
            self.store.append(task_id, AGENT, e.Moved(known.state, "", handoff=e.Handoff(*"abcde")))

    def move(self, to, task_id):
        known, actor = self.model[task_id], self.random.choice([PERSON] * 6 + [AGENT, HARNESS])
        is_legal = actor == PERSON and known.state in (("verified",) if to == "delivered" else ALIVE)
        try:
            self.store.append(task_id, actor, e.Moved(to, ""))
            assert is_legal
            known.state = to
        except ForgeError:
            assert not is_legal

    def accept(self):
        if any(each.state == "verified" and each.type == "evaluation" for each in self.model.values()):
            self.move("delivered", self.some("evaluation", states=("verified",)))

    def abandon(self):
        self.move("abandoned", self.some())

    def succeed(self):
        """With the same Contract, or with one whose imports may lead back to those that wait for it."""
        known = self.model[old := self.some()]
        waiting = [name for name, each in self.model.items() if old in each.imports]
        before, (frozen, written) = self.store.load(old), self.contract(known.type, waiting[: self.random.randrange(2)])
        is_new = self.random.random() < 0.5 and old not in written
        later = [n for n, each in self.model.items() if each.follows == old and each.state in ("open", "running")]
        if later or known.state == "superseded":  # no second one is made
            with suppress(ForgeError):
                assert succeed(self.workspace, PERSON, before, "", Progress()).id in later
            assert len(self.store.journal.ids()) == len(self.model)
            return self.redirect(old, later[0]) if later else None
        made = succeed(self.workspace, PERSON, before, "", Progress(), contract=frozen if is_new else None)
        drawn = {
            name: also
            for name, also in known.imports.items()
            if Import(name, also) not in before.contract.context.imports
        }
        self.model[made.id] = Known(known.type, drawn | written if is_new else dict(known.imports))
        self.model[made.id].follows = old
        known.state = "superseded" if known.state in ALIVE else known.state
        return self.redirect(old, made.id)

    def redirect(self, old, successor):
        known = self.model[old]
        for name, each in self.model.items():
            waits = each.state == "open" and known.state not in each.imports.get(old, [known.state])
            if waits and not self.needs(successor, name):
                each.imports[successor] = each.imports.pop(old)
                self.seen["redirected"] += 1

    def check_retraction(self):
        """It flags the Task and what started on it, by Handoff edges, and nothing more can start on those.

        An Integration or Evaluation has none of the work of a Task that ended short, and so does not rest on that.
        """
        (caller := Caller(PERSON, self.workspace.root, Progress())).workspace = self.workspace
        judged = [name for name, each in self.model.items() if each.passed is not None or each.state in ENDINGS]
        journal_notes.retract(caller, "wrong", first := self.random.choice(judged[:3]))
        for name in (built := [first]):
            spared = ("integration", "evaluation") if name == first and self.model[first].state in ENDINGS else ()
            started = (n for n, each in self.model.items() if each.has_started and each.type not in spared)
            built += [n for n in started if name in self.model[n].imports and n not in built]
        self.model[first].state = self.model[first].state.replace("verified", "running")
        found = {row.id: (row.state, bool(row.flagged)) for row in self.store.query(lambda index: index.rows())}
        assert found == {name: (each.state, name in built) for name, each in self.model.items()}
        assert all(self.model[row.id].imports.keys().isdisjoint(built) for row in readiness.ready(self.store))
        self.seen["flagged far"] += len(built) > 2

    def check_edges(self):
        stored = {(i, wanted.task, wanted.also) for i in self.model for wanted in self.store.load(i).imports}
        assert stored == {(i, *each) for i, known in self.model.items() for each in known.imports.items()}
        indexed = self.store.query(lambda index: index.edges())
        assert stored == {(each.target, each.source, each.also) for each in indexed if each.kind == "handoff"}
        assert not any(self.needs(source, task) for task, source, _ in stored)


WEIGHTS = {"new": 5, "link": 1.5, "unlink": 0.5, "link_another_kind": 1, "start": 8, "work": 9, "accept": 1.5}
WEIGHTS |= {"abandon": 0.3, "succeed": 1}


def test_no_order_of_operations_imports_the_unverified_closes_a_cycle_or_releases_the_unevaluated(tmp_path):
    seen = Counter()
    for seed in range(int(os.environ.get("IFORGE_TEST_HISTORIES", "20"))):
        world = World(tmp_path / str(seed), seed, seen)
        world.new()
        for name in world.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=160):
            getattr(world, name)()
        world.check_edges()
        world.check_retraction()
    hard_cases = ("released", "cycle", "redirected", "flagged far", "refused by R5", "refused by R3", "refused by T7")
    assert all(seen[case] >= 3 for case in hard_cases), seen
