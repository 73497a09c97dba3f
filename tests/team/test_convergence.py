"""Three clones write at random, offline, and sync in any order. For more stories: IFORGE_TEST_SEEDS=200."""

import json
import os
from collections import Counter, defaultdict
from contextlib import suppress
from graphlib import TopologicalSorter
from random import Random

import pytest
from msgspec.structs import replace
from support.clones import agree, clones
from support.drafting import draft

from inferforge.delivery.linking import followers
from inferforge.errors import ForgeError
from inferforge.journal.retraction import Ground
from inferforge.loop import holding
from inferforge.ops import constraints, define, graph, journal_notes, steer
from inferforge.progress import Progress
from inferforge.store.index import Index
from inferforge.tasks import events
from inferforge.tasks.events import Edge
from inferforge.tasks.holding import check_holder, is_work
from inferforge.tasks.life import HARNESS, Actor, allow
from inferforge.tasks.state import UNFINISHED, fold
from inferforge.team import overruled
from inferforge.team.remote import THEIRS

STEPS, ALIVE = 150, (*UNFINISHED, "verified")
HANDOFF = events.Handoff("done", "state", "judgments", "questions", "start")


class Story:
    def __init__(self, team, seed):
        self.dice, self.clones = Random(seed), clones(team, "alice", "bob", "carol")
        self.count, self.written, self.landed = 0, set(), {}
        self.clones[0].new(*map(draft, "abcde"))
        self.ring = list(self.clones[0].new(*map(draft, "xyz")).values())  # where edges soon close a cycle
        self.result = self.clones[0].judge(self.clones[0].new(draft("result"))["result"]).id
        agree(*self.clones)

    def word(self):
        self.count += 1
        return f"word {self.count}"

    def pick(self, clone, states=ALIVE):
        """In the order in which they were made, as ids are not seeded. The first few are fought over."""
        rows = sorted(clone.store.query(Index.rows), key=lambda row: row.created)
        return self.dice.choice([row for row in rows if row.state in states][:5] or rows).id

    def step(self):
        clone, dice = self.dice.choice(self.clones), self.dice
        if dice.random() < 0.14:
            return self.sync(clone)
        person, store, task, word = clone.person, clone.store, clone.load(self.pick(clone)), self.word()
        new, other = self.pick(clone, ("open",)), self.pick(clone)

        def launch():
            if (launched := clone.begin(task.id).launched) is None:
                return store.append(task.id, HARNESS, events.Launched(word, "mine", "command"))
            return store.append(task.id, HARNESS, events.Worked(launched, 1, store.keep(word)))

        def supersede():
            define.supersede(person, task.id, person.cwd / clone.forge.write("next.yaml", draft("next")), word)

        def go_on():
            old = self.pick(clone, ("handed_off",))
            if all(each.state == "abandoned" for each in followers(store, old)):
                define.continue_from(person, old)

        def take_over():
            """It needs the remote, but another clone may yet be first."""
            store.append(task.id, HARNESS, replace(store.taking(task), host=word)) if task.holder else None

        due = {
            "resume": lambda: steer.resume(person, task.id),
            "approval": lambda: steer.decide(person, task.id, dice.random() < 0.6, word),
            "answer": lambda: steer.tell(person, task.id, word),
            "verified": lambda: steer.accept(person, task.id),
        }.get(task.waits_for or task.state)
        deeds = [
            (25 * bool(due), due),
            (2, lambda: clone.new(draft("new", imports=[other] * (dice.random() < 0.6)))),
            (4, launch),
            (6, lambda: clone.judge(task.id, dice.choice(["pass", "fail"]))),
            (5, lambda: clone.ask(task.id, dice.choice("xy"))),
            (
                1,
                lambda: (
                    clone.begin(task.id) and store.append(task.id, HARNESS, events.Moved("waiting", word, "answer"))
                ),
            ),
            (3, take_over),
            (1, lambda: holding.hand_over(clone.workspace, task.id, Progress())),
            (2, lambda: steer.tell(person, task.id, word)),
            (1, lambda: steer.clarify(person, task.id, word)),
            (3, lambda: steer.pause(person, task.id, word)),
            (2, lambda: store.append(task.id, person.actor, events.Extended(replace(task.budget, usd=self.count)))),
            (1, lambda: steer.abandon(person, task.id, word)),
            (0.5, lambda: steer.drop(person, task.id, word)),
            (2, supersede),
            (1, lambda: steer.hand_off(person, task.id, HANDOFF)),
            (3, go_on),
            (5, lambda: graph.link(person, Edge(other, new, "handoff"), word)),
            (
                2,
                lambda: graph.unlink(person, dice.choice(clone.load(new).edges or [Edge(other, new, "handoff")]), word),
            ),
            (5, lambda: graph.link(person, Edge(*dice.sample(self.ring, 2), "handoff"), word)),
            (3, lambda: clone.judge(clone.new(draft("user", imports=[self.result]))["user"])),
            (0.5, lambda: constraints.constrain(person, f"No FP{dice.choice('48')}.", word)),
            (1, lambda: journal_notes.note(person, word, ["https://example.com/a"])),
            (2, lambda: journal_notes.retract(person, word, dice.choice([task.id, self.result]))),
        ]
        with suppress(ForgeError):
            dice.choices([deed for _, deed in deeds], [weight for weight, _ in deeds])[0]()
        return None

    def sync(self, clone):
        self.written |= {*writes(lines_of(clone))}
        clone.sync()
        assert clone.store.journal.head() == clone.store.journal.tip(THEIRS)
        logs = clone.logs()
        for name, data in self.landed.items():
            assert logs[name].startswith(data), f"a landed line of {name} has changed"
        self.landed = logs
        check_graph(clone)


def lines_of(clone):
    return [(name.rpartition("/")[0], line) for name, data in clone.logs().items() for line in data.splitlines()]


def writes(lines):
    """Each record, less what may be put right in it: its clock, and the block that an ending closes."""
    for place, record in ((place, json.loads(line)) for place, line in lines):
        if record["event"]["type"] != "closed":
            yield place, record["at"], record["actor"], record["event"]["type"]


def check_graph(clone):
    rows, edges = clone.graph()
    imports, states = defaultdict(list), {row.id: row.state for row in rows}
    for edge in (edge for edge in edges if edge.kind == "handoff"):
        imports[edge.target].append(edge.source)
    TopologicalSorter(imports).prepare()  # it raises at a cycle
    tasks, living = {each: clone.load(each) for each in states}, Counter()
    for task in (task for task in tasks.values() if task.state in ALIVE):
        while task.supersedes:
            task = tasks[task.supersedes]
            assert task.state not in ALIVE, "a Task lives beside its successor"
        living[task.id] += 1
    assert max(living.values(), default=1) == 1, "a Task has two living successors"


def check_history(clone, task_id):
    files = clone.store.journal.logs(task_id).glob("*.jsonl")
    writer = {json.loads(line)["clock"]: path.stem for path in files for line in path.read_bytes().splitlines()}
    first, *rest = records = clone.store.records(task_id)
    assert [each.clock for each in records] == list(range(1, len(records) + 1))
    task = fold(task_id, [first])
    for record in rest:
        event, actor = record.event, Actor.of(record.actor)
        allow(task, event, actor)
        check_holder(task, event, actor, writer[record.clock])
        assert task.holder or record.at == first.at or not is_work(task, event, actor)
        fold(task_id, [record], task)
        assert task.state != ("open" if task.started else "running")
        assert not task.block or task.state in UNFINISHED
    assert not list(Ground(clone.store).due(task)), "a retraction has not reached it"


@pytest.mark.parametrize("seed", range(int(os.environ.get("IFORGE_TEST_SEEDS", 3))))
def test_whatever_three_clones_write_they_end_with_one_lawful_history_and_lose_nothing(team, seed):
    story = Story(team, seed)
    for _ in range(STEPS):
        story.step()
    for clone in story.dice.sample(story.clones, 3):
        story.sync(clone)
    agree(*story.clones)
    clone = story.clones[0]
    for task_id in clone.store.journal.ids():
        check_history(clone, task_id)
    lost = overruled.book(clone.store).events()
    assert story.written <= {*writes([*lines_of(clone), *((e.place, line) for e in lost for line in e.lines)])}
    assert clone.losses(), "the story has no rivals"
    assert all(each.losses() == clone.losses() for each in story.clones)
