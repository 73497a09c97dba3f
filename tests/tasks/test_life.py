from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.examples import contract

from inferforge.errors import ForgeError
from inferforge.records.log import Record
from inferforge.tasks import events as e
from inferforge.tasks.contract import Budget
from inferforge.tasks.life import HARNESS, Actor, allow
from inferforge.tasks.state import fold
from inferforge.tasks.verdict import Verdict

PERSON, AGENT = Actor("person"), Actor("agent")
CONTRACT, CHANGE = contract(), {"runtime.args.page-size": 64}
START, OPEN = e.Started(None, ()), e.Opened("try", "measured", e.Routing("sweep", ""), CHANGE)
PASS, FAIL = (e.Judged(Verdict(verdict=outcome, gates=(), changes=CHANGE)) for outcome in ("pass", "fail"))
VERIFIED = [START, OPEN, PASS, e.Closed("done"), e.Moved("verified", "")]


def after(*events):
    now = datetime.now(UTC)
    return fold("t", [Record(1, n, now, "", event) for n, event in enumerate([e.Created(CONTRACT, ""), *events])])


@pytest.mark.parametrize(
    ("history", "event", "actor", "rule"),
    [
        ([], e.Created(CONTRACT, ""), PERSON, "T4"),
        ([], OPEN, AGENT, "L2"),
        ([START, OPEN], OPEN, AGENT, "L2"),
        ([START, OPEN, PASS, e.Closed("")], OPEN, AGENT, "L2"),
        ([START, OPEN], PASS, AGENT, "L6"),
        ([START, OPEN], PASS, PERSON, "L6"),
        ([START, OPEN, PASS], e.Moved("verified", ""), AGENT, "L6"),
        ([START, OPEN, FAIL], e.Moved("verified", ""), HARNESS, "L6"),
        ([START, OPEN, PASS, e.Proposed({})], e.Moved("verified", ""), HARNESS, "L6"),
        ([START, OPEN, PASS, e.Snapshotted({"engine": "abc"})], e.Moved("verified", ""), HARNESS, "L6"),
        (VERIFIED, e.Proposed({}), AGENT, "T4"),
        ([START], e.Clarified("any gain will do"), AGENT, "T4"),
        ([START], e.Told("stop measuring"), AGENT, "T7"),
        ([START], e.Extended(Budget(blocks=9)), AGENT, "T7"),
        ([START, e.Extended(Budget(blocks=1))], e.Extended(Budget(blocks=9)), HARNESS, "T7"),
        ([START], e.Linked(e.Edge("t", "external:ops", "control")), AGENT, "R4"),
        ([START], e.Linked(e.Edge("late", "t", "handoff")), PERSON, "R4"),
        (
            [*VERIFIED, e.Flagged((e.Flag("r", "wrong", "it imports it", "up"),))],
            e.Moved("delivered", ""),
            PERSON,
            "T7",
        ),
        (VERIFIED, e.Moved("delivered", ""), AGENT, "T7"),
        (VERIFIED, e.Moved("delivered", ""), HARNESS, "T7"),
        ([START], e.Moved("delivered", ""), PERSON, "T7"),
        ([START], e.Moved("abandoned", ""), AGENT, "T7"),
        ([START], e.Moved("superseded", ""), HARNESS, "T7"),
        ([START], e.Moved("rejected", "no time"), AGENT, "T5"),
        ([START], e.Moved("handed_off", "no time"), AGENT, "T5"),
        ([START, e.Moved("waiting", "", "resume")], e.Moved("running", ""), HARNESS, "T7"),
        ([START, e.Requested("s", ""), e.Moved("waiting", "", "approval")], e.Decided("s", True), AGENT, "T7"),
    ],
)
def test_a_forbidden_step_is_refused_by_its_rule(history, event, actor, rule):
    with pytest.raises(ForgeError) as raised:
        allow(after(*history), event, actor)
    assert raised.value.rule == rule


def test_a_rejection_needs_a_changed_candidate_that_was_measured():
    rejection = e.Moved("rejected", "slower")
    allow(after(START, OPEN, FAIL), rejection, AGENT)
    for verdict in (Verdict(verdict="fail", gates=()), Verdict(verdict="invalid", gates=(), changes=CHANGE)):
        with pytest.raises(ForgeError, match="no changed candidate"):
            allow(after(START, OPEN, e.Judged(verdict)), rejection, AGENT)


def test_closing_a_block_does_not_complete_the_task():
    assert after(START, OPEN, e.Closed("done, trust me")).state == "running"


STATES = ["open", "running", "waiting", "verified", "delivered", "rejected", "abandoned", "superseded"]
EVENTS = [START, OPEN, PASS, FAIL, e.Closed(""), e.Proposed({}), e.Clarified("x"), *(e.Moved(s, "") for s in STATES)]


@given(
    st.lists(st.tuples(st.sampled_from(EVENTS), st.sampled_from([PERSON, AGENT, HARNESS])), min_size=40),
    st.integers(0, 5),
)
def test_whatever_is_tried_the_invariants_hold(attempts, head_start):
    history = VERIFIED[:head_start]
    for event, actor in attempts:
        before = after(*history)
        with suppress(ForgeError):
            allow(before, event, actor)
            history.append(event)
        task = after(*history)
        assert task.contract == CONTRACT
        assert all(block.handoff is not None for block in task.blocks[:-1])
        if before.state in STATES[4:]:
            assert task.state == before.state
        if task.state in ("verified", "delivered"):
            assert (task.verdicts[-1].verdict, task.changes) == ("pass", CHANGE)
