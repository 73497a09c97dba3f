"""Everything that can happen to a Task. These are stored: add fields with defaults, and change none."""

from typing import Any, Literal

import msgspec

from inferforge.points.schema import Point, Schema, Text
from inferforge.tasks.contract import Budget, Commits, Contract
from inferforge.tasks.verdict import Verdict

State = Literal[
    "open",
    "running",
    "waiting",
    "verified",
    "delivered",
    "rejected",
    "handed_off",
    "abandoned",
    "superseded",
]


class ContextItem(msgspec.Struct, frozen=True):
    """One piece of Starting Context (T3)."""

    text: str
    source: str
    status: Literal["verified", "assumed"]


class Handoff(Schema, frozen=True):
    """A Follow-up Handoff (T5)."""

    done: Text
    state: Text
    judgments: Text
    questions: Text
    start: Text


class Routing(msgspec.Struct, frozen=True):
    """Who executes a Loop Block, and why."""

    executor: str
    reason: str


class Event(msgspec.Struct, frozen=True, omit_defaults=True, tag=str.lower):
    pass


class Created(Event, frozen=True):
    contract: Contract
    hash: str
    supersedes: str | None = None
    confirmations: int = 0  # those that its predecessors used


class Started(Event, frozen=True):
    point: Point | None
    context: tuple[ContextItem, ...]
    changes: dict[str, Any] = {}  # those of its imports, where they are its candidate
    origin: Commits = {}  # before any Task changed them
    start: Commits = {}  # with its verified imports; Scope is checked against these
    commits: Commits = {}  # with any work that was handed on to it


class Moved(Event, frozen=True):
    to: State
    reason: str
    waits_for: Literal["resume", "approval", "repair"] | None = None
    successor: str | None = None
    handoff: Handoff | None = None


class Clarified(Event, frozen=True):
    text: str


class Extended(Event, frozen=True):
    budget: Budget


class Proposed(Event, frozen=True):
    """The candidate: how its Point differs from the baseline, and what its author says of it."""

    changes: dict[str, Any]
    summary: str = ""


class Snapshotted(Event, frozen=True):
    commits: Commits


class Executed(Event, frozen=True):
    """An Execution Record."""

    command: str  # as a shell would take it
    folder: str  # within the Task's
    commits: Commits
    code: int | None  # None if it was broken off
    seconds: float
    output: str  # a blob


class Reproduced(Event, frozen=True):
    verdict: Verdict  # with the subject of the one that it tests


class Opened(Event, frozen=True):
    sub_target: str
    exit_condition: str
    routing: Routing
    changes: dict[str, Any] | None = None  # the candidate, where the block is about one


class Closed(Event, frozen=True):
    handoff: str


class Confirming(Event, frozen=True):
    """A confirmation begins. It is counted before it is measured, so abandoning one gains nothing."""


class Judged(Event, frozen=True):
    verdict: Verdict


class Requested(Event, frozen=True):
    subject: str
    action: str


class Decided(Event, frozen=True):
    subject: str
    approved: bool
    reason: str = ""


AnyEvent = (
    Created
    | Started
    | Moved
    | Clarified
    | Extended
    | Proposed
    | Snapshotted
    | Executed
    | Reproduced
    | Opened
    | Closed
    | Confirming
    | Judged
    | Requested
    | Decided
)
