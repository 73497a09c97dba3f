"""Everything that can happen to a Task. These are stored: add fields with defaults, and change none."""

from datetime import datetime
from typing import Any, Literal

import msgspec

from inferforge.points.schema import Point, Schema, Text
from inferforge.tasks.contract import Budget, Commits, Contract, Difficulty, Ending, Load, SubTarget
from inferforge.tasks.rollout import Before, Course, Reading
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
Wait = Literal["resume", "approval", "repair", "answer", "model", "gpus"]
Tier = Literal["lower", "mid", "strongest"]
Fault = Literal[
    "quota",
    "unreachable",
    "login",
    "setup",
    "overflow",
    "silent",
    "crash",
    "malformed",
    "unguarded",
    "budget",
    "interrupted",
]
Yield = Literal["gain", "work", "nothing"]  # a better verdict than any before; a recorded step; neither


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


class Routing(msgspec.Struct, frozen=True, omit_defaults=True):
    """Who executes a Loop Block, and why (L3)."""

    executor: str
    reason: str
    tier: Tier | None = None
    model: str | None = None
    topology: Literal["single", "multi"] | None = None
    fallbacks: tuple[str, ...] = ()  # each choice that the runtime lacks

    @property
    def line(self) -> str:
        choices = [f"{self.tier} tier" if self.tier else "", self.model, "multi-agent" * (self.topology == "multi")]
        return ", ".join(filter(None, [self.executor, *choices]))


class BlockResult(Schema, frozen=True):
    """How an agent ends a Loop Block: with its handoff, and exactly one of the other four."""

    handoff: Text
    next: SubTarget | None = None
    candidate: Text | None = None  # a summary of what is to be verified
    reject: Text | None = None
    question: Text | None = None


class Usage(msgspec.Struct, frozen=True, omit_defaults=True):
    input_tokens: int = 0  # with the cached ones
    cached_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = None  # None if it is not known


EdgeKind = Literal["handoff", "state", "control"]
Control = Literal["triggers", "returns", "redirects"]


class Edge(msgspec.Struct, frozen=True, omit_defaults=True):
    """One edge of the Task Graph (R2). Its source is upstream."""

    source: str
    target: str
    kind: EdgeKind
    also: tuple[Ending, ...] = ()  # for a Handoff edge, the other endings that it imports
    does: Control | None = None  # for a Control edge

    @property
    def ends(self) -> tuple[str, str, str]:
        """No two edges have the same."""
        return self.source, self.target, self.kind


class Flag(msgspec.Struct, frozen=True, omit_defaults=True):
    """Something is built on evidence that was retracted (V5)."""

    retraction: str
    reason: str  # a person's words
    how: str  # what it has to do with that evidence
    via: str | None = None  # the import by which it came; with none, the evidence is its own
    verdict: int = 0  # which of its own, from 1

    @property
    def line(self) -> str:
        return f"{self.how} (retraction {self.retraction}: {self.reason})"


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
    coders: tuple[str, ...] = ()  # the models that had a hand in those
    is_sandboxed: bool = False  # as one of the Tasks that it starts from is
    contract: Contract | None = None  # if the checks that it takes over are no longer those that it froze with
    hash: str = ""
    skills: str = ""  # the version of the baseline of Skills and Tools that it uses (S3)
    chosen: tuple[str, ...] = ()  # the Skills of that version that its agents get


class Moved(Event, frozen=True):
    to: State
    reason: str
    waits_for: Wait | None = None
    successor: str | None = None
    handoff: Handoff | None = None
    until: datetime | None = None  # when the model is tried again


class Linked(Event, frozen=True):
    edge: Edge
    reason: str = ""
    evidence: tuple[str, ...] = ()


class Unlinked(Event, frozen=True):
    edge: Edge
    reason: str = ""
    evidence: tuple[str, ...] = ()


class Returned(Event, frozen=True):
    """It is Rework: a later Task found its predecessor's candidate wanting, so that candidate is no result (R5)."""

    by: str
    findings: tuple[str, ...]
    changes: dict[str, Any] = {}  # that candidate
    commits: Commits = {}
    round: int = 1
    content: str = ""  # by which that candidate is known again; with none, nothing is barred


class Clarified(Event, frozen=True):
    text: str


class Told(Event, frozen=True):
    """A person's words for the agent. They change nothing that is judged."""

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
    node: str | None = None
    gpu_hours: float = 0.0  # of its claim


class Reproduced(Event, frozen=True):
    verdict: Verdict  # with the subject of the one that it tests


class Replayed(Event, frozen=True):
    """All that one of a Capability Task's replays has spent so far. That Task pays for it (S4)."""

    task: str
    spent: dict[str, float]


class Opened(Event, frozen=True):
    sub_target: str
    exit_condition: str
    routing: Routing
    changes: dict[str, Any] | None = None  # the candidate, where the block is about one
    difficulty: Difficulty = "medium"
    context_load: Load = "low"


class Launched(Event, frozen=True):
    """An agent is about to start under this run id. Any driver starts it or attaches to it, so it runs once."""

    run: str
    agent: str
    runtime: str
    resumes: str | None = None  # the agent's own id of a conversation that was broken off
    model: str | None = None  # the one that was asked for
    sandbox: str = ""
    reviews: bool = False


class Joined(Event, frozen=True):
    """An agent that a person runs takes part."""

    agent: str = ""
    sandbox: str = "none"


class Reported(Event, frozen=True):
    result: BlockResult


class Worked(Event, frozen=True):
    """The Execution Record of an agent's run."""

    launch: Launched
    seconds: float
    transcript: str  # a blob
    trail: str | None = None  # a blob: each call that the hook saw
    usage: Usage = Usage()
    steps: int = 0
    refusals: int = 0
    session: str | None = None
    models: tuple[str, ...] = ()  # those that answered, where the runtime says
    fallbacks: tuple[str, ...] = ()
    fault: Fault | None = None
    text: str = ""  # what went wrong, or else its last words
    is_lost: bool = False  # with its host: `models` says whether anything of it had landed


class Checked(Event, frozen=True):
    """The cheap checks alone, or a quick look. It is no attempt, and never a pass."""

    verdict: Verdict


class Measured(Event, frozen=True):
    """Every gate but the review holds; or a merge has failed, and its subsets are yet to be measured."""

    verdict: Verdict


class Objection(msgspec.Struct, frozen=True):
    severity: Literal["blocking", "minor"]
    text: Text
    where: str = ""

    @property
    def line(self) -> str:
        return f"{self.severity}: {self.where}{': ' * bool(self.where)}{self.text}"


class Reviewed(Event, frozen=True):
    subject: str
    run: Worked
    findings: tuple[Objection, ...] | None  # None if it gave none that could be read


class Used(Event, frozen=True):
    """An approved action is carried out."""

    subject: str


class Closed(Event, frozen=True):
    handoff: str
    yielded: Yield = "work"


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


class Embarked(Event, frozen=True):
    """An approved Course begins. From here on it alone counts, whatever forge.yaml says."""

    subject: str
    course: Course
    before: Before = Before()


class Shifting(Event, frozen=True):
    """A step's command is about to start under this run id. Any driver starts it or attaches to it, so it runs once."""

    run: str
    percent: float


class Shifted(Event, frozen=True):
    fault: str = ""


class Watched(Event, frozen=True):
    """A step is judged. With no fault, it has passed."""

    readings: tuple[Reading, ...]
    seconds: float
    fault: str = ""


class Recalled(Event, frozen=True):
    """A person wants the service rolled back: from this Release, or, on a Task that is made for it, from the last."""

    reason: str


class Voided(Event, frozen=True):
    """A verdict, or else a numbered run, is evidence no more. If the Task's result rests on it, the Task is flagged."""

    flag: Flag
    run: int = 0


class Flagged(Event, frozen=True):
    """All the flags that its imports now pass on. With none, those are cleared."""

    flags: tuple[Flag, ...]


class Taken(Event, frozen=True):
    """In a team, only this clone may work on it from now on. With none, it is left to any worker."""

    clone: str
    host: str = ""
    after: str = ""  # the clone that had it: of two that take it from the same, only the first has
    is_worker: bool = False
    node: str = ""  # where that clone has left its loop


class Kept(Event, frozen=True):
    """The files of its folder, beside the worktrees, for other clones."""

    files: dict[str, str]  # each a blob
    programs: tuple[str, ...] = ()


AnyEvent = (
    Created
    | Started
    | Moved
    | Linked
    | Unlinked
    | Returned
    | Clarified
    | Extended
    | Proposed
    | Snapshotted
    | Executed
    | Reproduced
    | Replayed
    | Opened
    | Told
    | Launched
    | Reported
    | Worked
    | Checked
    | Joined
    | Measured
    | Reviewed
    | Used
    | Closed
    | Confirming
    | Judged
    | Requested
    | Decided
    | Embarked
    | Shifting
    | Shifted
    | Watched
    | Recalled
    | Voided
    | Flagged
    | Taken
    | Kept
)
