"""The workflows. They hold no rule and no record, so a history that is lost costs only a `run --temporal`.

Running ones are replayed by newer code: change what they await only under `workflow.patched`.
"""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Literal, NamedTuple, TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, TimeoutError, TimeoutType

T = TypeVar("T")
FREE = "free"  # the queue of Tasks that no host has
MISSES = 2  # waits for a host, of half of `lost_after` each: the server's own outage may use up one
FIRST_RETRY, LONGEST_WAIT = 60, 3600
OWN_CODES = (0, 1, 2, 5)  # with any other, a process was killed or interrupted


def heartbeat(lost_after: float) -> timedelta:
    return timedelta(seconds=min(30, lost_after / 2))


@dataclass(frozen=True)
class Order:
    task: str
    lost_after: float
    agent: str | None = None
    usd: float | None = None  # that the Task may have spent in all, so that a second try gets only what is left
    is_turn: bool = False  # of a graph run: it ends as soon as the Task stops
    mends: bool = True  # whether to try once more what waits for a repair
    off: str = ""  # the clone to take it from


@dataclass(frozen=True)
class Sight:
    stage: Literal["due", "waits", "ended", "trouble"]
    holder: str = ""
    line: str = ""
    code: int = 1  # of its trouble
    takes_slot: bool = True


@dataclass(frozen=True)
class Outcome:
    code: int | None = 0
    line: str = ""
    stopped: bool = False
    is_elsewhere: bool = False  # the turn is another host's to take
    by: str = ""  # the clone that answered


@dataclass(frozen=True)
class Plan:
    wish: str  # as JSON
    by: str
    wait: bool
    began: str
    lost_after: float


class Silence(NamedTuple):
    by: str = ""  # the clone that had been heard at the work
    is_missed: bool = False  # no worker came for it


async def _ask(name: str, given: Any, kind: type[T], queue: str, lost_after: float, **more: Any) -> T | Silence:
    """Once: who is to try again is for the workflow to say. A worker's own fault counts as silence."""
    try:
        answer: T | ActivityError = await workflow.execute_activity(
            name,
            given,
            result_type=kind,
            task_queue=queue,
            start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=heartbeat(lost_after),
            retry_policy=RetryPolicy(maximum_attempts=1),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            **more,
        )
    except ActivityError as error:
        answer = error
    if workflow.cancellation_reason() is not None:  # an activity may end in any way before it hears of that
        raise asyncio.CancelledError
    if not isinstance(answer, ActivityError):
        return answer
    if isinstance(cause := answer.cause, TimeoutError):
        return Silence("".join(cause.last_heartbeat_details), cause.type == TimeoutType.SCHEDULE_TO_START)
    await workflow.sleep(heartbeat(lost_after))
    return Silence()


@workflow.defn
class TaskLoop:
    """Look at the records; if the Task is due, have its host take a turn; if it waits, sleep until woken."""

    @workflow.init
    def __init__(self, order: Order) -> None:
        self._order, self._is_woken, self._sight = order, False, Sight("due")
        self._missed = Counter[str]()  # by clone, since it was last heard

    @workflow.signal
    def wake(self) -> None:
        """It says only that the records have changed."""
        self._is_woken = True

    @workflow.signal
    def again(self, agent: str | None) -> None:
        self._order = replace(self._order, agent=agent or self._order.agent, mends=True)
        self._is_woken, self._sight = True, Sight("due")

    @workflow.query
    def sight(self) -> Sight:
        return self._sight

    async def _sleep(self, first: float, times: int) -> None:
        with suppress(asyncio.TimeoutError):
            await workflow.wait_condition(
                lambda: self._is_woken, timeout=min(first * 2 ** min(times, 20), LONGEST_WAIT)
            )

    async def _turn(self, sight: Sight) -> Outcome | Silence:
        """On its holder's host; or on any, if it has none or that is lost."""
        main, order, patience = workflow.info().task_queue, self._order, None
        if sight.holder and self._missed[sight.holder] < MISSES:
            queue, patience = f"{main}-{sight.holder}", timedelta(seconds=order.lost_after / MISSES)
        else:
            queue, order = f"{main}-{FREE}" if sight.takes_slot else main, replace(order, off=sight.holder)
        self._order = replace(self._order, mends=False)  # first, so that an `again` during the turn counts
        answer = await _ask("turn", order, Outcome, queue, order.lost_after, schedule_to_start_timeout=patience)
        self._missed.pop(answer.by, None)
        if isinstance(answer, Silence):
            self._missed[sight.holder] += answer.is_missed
        if order.mends and (isinstance(answer, Silence) or answer.is_elsewhere):
            self._order = replace(self._order, mends=True)
        return answer

    @workflow.run
    async def run(self, order: Order) -> Outcome:
        waits = faults = 0
        while not workflow.info().is_continue_as_new_suggested():
            self._is_woken = False
            sight = await _ask("look", self._order, Sight, workflow.info().task_queue, order.lost_after)
            if isinstance(sight, Silence) or self._is_woken:
                continue
            self._sight = sight
            if sight.stage in ("ended", "trouble") or (sight.stage == "waits" and order.is_turn):
                return Outcome(sight.code * (sight.stage == "trouble"), sight.line)
            if sight.stage == "waits":
                await self._sleep(order.lost_after, waits := waits + 1)
                continue
            if isinstance(outcome := await self._turn(sight), Silence):
                continue
            if not outcome.is_elsewhere and (order.is_turn or outcome.stopped):
                return outcome
            waits, faults = 0, faults + 1 if outcome.code != 0 else 0
            if faults and outcome.line and not outcome.is_elsewhere:
                self._sight = Sight("trouble", line=outcome.line, code=outcome.code or 1)
                await self._sleep(FIRST_RETRY / 2, faults)
            elif faults:  # it was killed, or came second
                await self._sleep(0.25, faults)
        return workflow.continue_as_new(self._order)


@workflow.defn
class GraphRun:
    """Keep one `graph run` going, on whichever worker lives."""

    @workflow.run
    async def run(self, plan: Plan) -> Outcome:
        while not workflow.info().is_continue_as_new_suggested():
            outcome = await _ask("coordinate", plan, Outcome, workflow.info().task_queue, plan.lost_after)
            if isinstance(outcome, Outcome):
                if outcome.stopped or outcome.code in OWN_CODES:
                    return outcome
                await workflow.sleep(heartbeat(plan.lost_after))
        return workflow.continue_as_new(plan)


@workflow.defn
class Chore:
    """One firing of a schedule. It is skipped if no worker comes for it in time."""

    @workflow.run
    async def run(self, kind: str, queue: str, lost_after: float) -> Outcome:
        outcome = await _ask("chore", kind, Outcome, queue, lost_after, schedule_to_start_timeout=heartbeat(lost_after))
        return outcome if isinstance(outcome, Outcome) else Outcome(None, "no worker did it")
