"""The index, kept up one Task at a time, against one that is built at once."""

import sqlite3
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from math import inf
from random import Random
from typing import get_args

import pytest

from inferforge.store.index import Index, Row
from inferforge.tasks.events import Edge, State
from inferforge.tasks.state import UNFINISHED, Move

IDS = "abcdef"


def entry(random, name):
    """In any state, with edges from any others; or damaged; or gone."""
    if (luck := random.random()) < 0.15:
        return (Row(name, "", "", "damaged", "", None, None, "", ""), [], []) if luck < 0.07 else None
    states = ["open", *random.choices([*get_args(State), *["verified"] * 6], k=random.randrange(4))]
    moves = [Move(datetime.fromtimestamp(random.randrange(99), UTC), state) for state in states]
    kind, flag = random.choice(["plan", "evaluation", "release", "code"]), "r" * (luck > 0.9)
    row = Row(name, "", kind, states[-1], "", None, None, name, str(random.randrange(9)), flag)
    sources = random.sample(IDS.replace(name, ""), random.randrange(3))
    return row, [Edge(each, name, random.choice(["handoff", "handoff", "control"])) for each in sources], moves


def unaccepted(entries):
    """The gates, and what nothing imports."""
    for row, _, _ in (each for each in entries if each[0].state == "verified"):
        takers = [other for other, edges, _ in entries if Edge(row.id, other.id, "handoff") in edges]
        holds = row.type == "evaluation" and any(each.type == "release" and each.state in UNFINISHED for each in takers)
        if holds or row.type == "plan" or all(each.state in ("abandoned", "superseded") for each in takers):
            yield row


def answers(index):
    waiting = index.unaccepted(), index.count_unaccepted(), index.satisfied(), index.blocked()
    return waiting, index.lives(40, inf, 9), index.counts()


@pytest.mark.parametrize("seed", range(4))
def test_after_any_changes_it_answers_as_a_rebuilt_one_does(seed):
    random, entries = Random(seed), {}
    with closing(sqlite3.connect(":memory:")) as one, closing(sqlite3.connect(":memory:")) as other:
        kept, rebuilt = Index(one), Index(other)
        kept.reset()
        for _ in range(100):
            entries |= (changed := {name: entry(random, name) for name in random.sample(IDS, random.randint(1, 2))})
            kept.refresh(changed, entries.get)
            rebuilt.reset()
            rebuilt.refresh(IDS, entries.get)
            assert answers(kept) == answers(rebuilt)
            assert kept.counts() == Counter(each[0].state for each in entries.values() if each)
            assert {*kept.unaccepted()} == {*unaccepted(list(filter(None, entries.values())))}


@pytest.mark.parametrize("seed", range(4))
def test_a_follower_that_looks_now_and_then_misses_no_change_and_no_loss(seed):
    random, entries, known, seen, partial = Random(seed), {}, {}, "", 0
    with closing(sqlite3.connect(":memory:")) as db:
        (index := Index(db)).reset()
        for _ in range(100):
            entries |= (changed := {name: entry(random, name) for name in random.sample(IDS, random.randint(1, 2))})
            if random.random() < 0.1:
                index.reset()
                changed = IDS
            index.refresh(changed, entries.get)
            if random.random() < 0.5:
                (stamps, are_all), seen = index.stamps(seen), index.stamp()
                known, partial = stamps if are_all else known | stamps, partial + (not are_all)
                assert known == index.stamps("")[0]
    assert partial > 10
