"""A Task's state: a pure fold over its records."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from math import inf
from typing import Any, NamedTuple

import msgspec

from inferforge.points.dimensions import apply_changes
from inferforge.points.schema import Point
from inferforge.records.log import REPAIR, Damaged, Record
from inferforge.tasks import events
from inferforge.tasks.contract import JUDGES, Budget, Commits, Contract, Difficulty, Import, Load, SubTarget
from inferforge.tasks.events import AnyEvent, ContextItem, Edge, Flag, Handoff, Routing, State, Wait
from inferforge.tasks.rollout import Reading, Rollout
from inferforge.tasks.verdict import Outcome, Verdict

UNKNOWN = "unknown"  # in place of a model
UNFINISHED = ("open", "running", "waiting")
ENDINGS = ("rejected", "handed_off")  # results that are no pass
NO_PERSON = ("model", "gpus")  # what a driver waits for by itself


class Block(msgspec.Struct):
    """A Loop Block (L2). Its Execution Records are the commands and Verifications that ran in it."""

    number: int
    sub_target: str
    exit_condition: str
    routing: Routing
    opened: datetime
    difficulty: Difficulty = "medium"
    context_load: Load = "low"
    runs: list[events.Worked] = []  # of its agent; more than one if it was broken off
    result: events.BlockResult | None = None
    checked: Verdict | None = None  # the last look that was no attempt
    looks: list[Verdict] = []  # all of those
    changed: bool = False  # whether its candidate changed in it
    verdicts: list[Verdict] = []
    executions: list[events.Executed] = []
    readings: tuple[Reading, ...] = ()  # of a Release's step
    handoff: str | None = None  # set when it closes

    @property
    def target(self) -> SubTarget:
        return SubTarget(self.sub_target, self.exit_condition, self.difficulty, self.context_load)

    @property
    def spent(self) -> dict[str, float]:
        """An agent's hours include those of its commands."""
        return _spent(self.runs, [*self.verdicts, *self.looks], self.executions, timed=not self.runs)


def _spent(
    runs: list[events.Worked], verdicts: list[Verdict], commands: list[events.Executed], *, timed: bool = True
) -> dict[str, float]:
    return {
        "hours": sum(each.seconds for kind in (runs, verdicts, commands * timed) for each in kind) / 3600,
        "gpu_hours": sum(each.gpu_hours for kind in (verdicts, commands) for each in kind),
        "usd": sum(run.usage.usd or 0 for run in runs),
        "tokens": sum(run.usage.input_tokens + run.usage.output_tokens for run in runs),
    }


class Raised(NamedTuple):
    at: datetime
    flag: Flag
    result: object  # the Task's, until then


class Move(NamedTuple):
    at: datetime  # UTC
    state: State
    waits_for: Wait | None = None


def archived_at(moves: Sequence[Move]) -> datetime | None:
    """When a Task last ceased to be unfinished (J4); being accepted later does not move it."""
    last = max(place for place, move in enumerate(moves) if move.state in UNFINISHED)
    return moves[last + 1].at if moves[last + 1 :] else None


class Task(msgspec.Struct, kw_only=True):
    id: str
    contract: Contract
    contract_hash: str
    created: datetime
    updated: datetime
    budget: Budget
    clock: int = 0
    state: State = "open"
    reason: str = ""
    waits_for: Wait | None = None
    until: datetime | None = None
    started: bool = False
    skills: str = ""
    chosen: tuple[str, ...] = ()
    baseline: Point | None = None
    context: tuple[ContextItem, ...] = ()
    changes: dict[str, Any] = {}
    imported: dict[str, Any] = {}  # the part of `changes` that it started with
    origin: Commits = {}
    start: Commits = {}
    commits: Commits = {}  # the last snapshot
    reproductions: list[Verdict] = []
    replays: dict[str, dict[str, float]] = {}  # what each has spent
    early_gpu_hours: float = 0.0  # of deployments that ended before its first block
    summary: str = ""
    blocks: list[Block] = []
    confirmations: int = 0
    clarifications: list[str] = []
    told: list[tuple[int, str]] = []  # each message, and the block in or after which it came
    launched: events.Launched | None = None  # the agent's run that has no record yet
    agent: str | None = None  # the last that was launched
    models: set[str] = set()  # those that its agents' runs have named
    earlier_coders: tuple[str, ...] = ()  # of those, the ones that came with what it starts from
    starts_sandboxed: bool = False
    unsandboxed: bool = False  # whether an agent has worked on it outside any sandbox
    measured: Verdict | None = None  # the last that passed all but its review
    reviews: list[events.Reviewed] = []
    stalled: int = 0  # blocks that yielded nothing, since the last gain or word from a person
    request: events.Requested | None = None
    decisions: dict[str, events.Decided] = {}
    handoff: Handoff | None = None
    supersedes: str | None = None
    successor: str | None = None
    edges: list[Edge] = []  # the imports in its Contract, and those drawn since
    returned: events.Returned | None = None
    rollout: Rollout = msgspec.field(default_factory=Rollout)
    started_at: datetime | None = None
    judged_at: list[datetime] = []  # for each of its verdicts
    flags: list[Flag] = []  # those in force (V5)
    raised: list[Raised] = []  # all that it has had
    voided: list[events.Voided] = []
    doubted: dict[int, Outcome] = {}  # by number, what each voided verdict said that a reproduction may yet restore
    reopened: int = 0  # times that it was verified and is no longer
    moves: list[Move] = []  # from its creation on
    author: str = ""  # the person who made it
    holder: events.Taken | None = None
    kept: events.Kept | None = None

    @property
    def held_by(self) -> str:
        return self.holder.clone if self.holder else ""

    @property
    def result(self) -> object:
        """What another Task takes from it."""
        return self.state if self.state in ENDINGS else "pass", self.changes, self.commits

    @property
    def in_doubt(self) -> list[int]:
        """The verdicts that a reproduction may restore. An unfinished Task is verified again instead."""
        return [] if self.state in UNFINISHED else list(self.doubted)

    @property
    def is_rollout(self) -> bool:
        """Whether it changes a service, and so is the harness's alone to carry out (G4)."""
        return bool(self.contract.service and (self.contract.type == "release" or self.rollout.back))

    @property
    def imports(self) -> list[Import]:
        return [Import(edge.source, edge.also) for edge in self.edges if edge.kind == "handoff"]

    @property
    def is_to_start(self) -> bool:
        return not self.started and self.state in UNFINISHED

    @property
    def judges_its_imports(self) -> bool:
        """Whether what it imports is its candidate, to be compared with the original baseline."""
        return self.contract.type in JUDGES and bool(self.imports)

    @property
    def block(self) -> Block | None:
        """The Loop Block that is open now."""
        return self.blocks[-1] if self.blocks and self.blocks[-1].handoff is None else None

    @property
    def verdicts(self) -> list[Verdict]:
        return [verdict for block in self.blocks for verdict in block.verdicts]

    @property
    def candidate(self) -> Point | None:
        return self.baseline and apply_changes(self.baseline, self.changes)

    @property
    def start_point(self) -> Point | None:
        return self.baseline and apply_changes(self.baseline, self.imported)

    @property
    def baseline_commits(self) -> Commits:
        return self.origin if self.judges_its_imports else self.start

    @property
    def is_verified(self) -> bool:
        return self.state in ("verified", "delivered")

    @property
    def is_in_review(self) -> bool:
        """Whether it waits for a person to review what was `measured`."""
        return bool(self.waits_for == "approval" and self.request and self.request.action.startswith("review"))

    @property
    def coders(self) -> set[str]:
        """Each model that may have had a hand in it. None has only if no agent was ever started."""
        return self.models or ({UNKNOWN} if self.agent else set())

    @property
    def is_sandboxed(self) -> bool:
        """Whether an agent may have written anything that it runs: code, a Point, or a check's command (G3)."""
        return bool(self.coders) or self.contract.by_an_agent or self.starts_sandboxed

    @property
    def executions(self) -> list[events.Executed]:
        return [record for block in self.blocks for record in block.executions]

    @property
    def blobs(self) -> list[str]:
        """Those that its records name."""
        verdicts = [*self.verdicts, *self.reproductions, *filter(None, [self.measured])]
        verdicts += [look for block in self.blocks for look in block.looks]
        runs = [*(run for block in self.blocks for run in block.runs), *(review.run for review in self.reviews)]
        names = [name for verdict in verdicts for name in (verdict.evidence, *verdict.artifacts.values())]
        names += [*(record.output for record in self.executions), *self.contract.files.values()]
        names += [name for run in runs for name in (run.transcript, run.trail)]
        names += [self.contract.guide.text if self.contract.guide else None]
        return list(dict.fromkeys(filter(None, [*names, *(self.kept.files.values() if self.kept else ())])))

    @property
    def best(self) -> Verdict | None:
        """The first of the verdicts that came closest to the goal."""
        return max((v for v in self.verdicts if v.verdict != "invalid"), key=lambda v: v.standing, default=None)

    @property
    def spent(self) -> dict[str, float]:
        """How much of each budget is used. Hours are those of work, so waiting costs nothing."""
        parts = [block.spent for block in self.blocks] + [_spent([review.run for review in self.reviews], [], [])]
        parts += [each | {"hours": 0} for each in self.replays.values()]  # a replay's hours are within a verdict's
        whole = {name: sum(each[name] for each in parts) for name in ("hours", "gpu_hours", "usd", "tokens")}
        return {"blocks": len(self.blocks), **whole, "gpu_hours": whole["gpu_hours"] + self.early_gpu_hours}

    def left(self, name: str) -> float:
        """How much of one budget is left."""
        return (getattr(self.budget, name) or inf) - self.spent[name]

    @property
    def exhausted(self) -> str | None:
        """Which budget is spent, if one is. The open block has been paid for."""
        for name, used in self.spent.items():
            if (limit := getattr(self.budget, name, None)) and used - bool(name == "blocks" and self.block) >= limit:
                unit = name.replace("gpu_", "GPU-").replace("usd", "USD").removesuffix("s" * (limit == 1))
                return f"the budget of {limit:g} {unit} is spent"
        return None


def frozen_edges(task_id: str, contract: Contract) -> list[Edge]:
    return list(
        {each.task: Edge(each.task, task_id, "handoff", each.also) for each in contract.context.imports}.values()
    )


def fold(task_id: str, records: Iterable[Record[AnyEvent]], task: Task | None = None) -> Task:
    """Apply `records` to `task`, or to nothing. No rule is checked here: what was recorded, happened."""
    for record in records:
        if task:
            _apply(task, record.event, record.at)
            task.clock, task.updated = record.clock, record.at
        elif isinstance(first := record.event, events.Created):
            task = Task(
                id=task_id,
                contract=first.contract,
                contract_hash=first.hash,
                created=record.at,
                updated=record.at,
                clock=record.clock,
                budget=first.contract.budget,
                baseline=first.contract.context.point,
                supersedes=first.supersedes,
                confirmations=first.confirmations,
                edges=frozen_edges(task_id, first.contract),
                author=record.actor.partition(":")[2].partition(" (")[0],
            )
        if task and isinstance(record.event, events.Created | events.Started | events.Moved):
            at = record.at.replace(tzinfo=record.at.tzinfo or UTC).astimezone(UTC)
            task.moves.append(Move(at, task.state, task.waits_for))
    if task is None:
        raise Damaged(f"the records of Task {task_id} do not begin with its creation.", REPAIR)
    return task


def _put(task: Task, number: int, verdict: Verdict) -> None:
    block, place = [(block, place) for block in task.blocks for place in range(len(block.verdicts))][number - 1]
    block.verdicts[place] = verdict


def _void(task: Task, event: events.Voided, at: datetime) -> None:
    """A pass rests on its last verdict, and a rejection or a Handoff on all of them."""
    task.voided.append(event)
    flag, verdicts = event.flag, task.verdicts
    if not 0 < flag.verdict <= len(verdicts) or (was := verdicts[flag.verdict - 1]).verdict == "invalid":
        return
    _put(task, flag.verdict, was.voided(flag.retraction, flag.line))
    if task.measured and task.measured.subject == was.subject:
        task.measured = None
    if task.state in ENDINGS or (was.verdict == "pass" and flag.verdict == len(verdicts)):
        task.flags.append(flag)
        task.raised.append(Raised(at, flag, task.result))
        task.doubted[flag.verdict] = was.verdict


def _restore(task: Task, again: Verdict, at: datetime) -> None:
    """Only the first reproduction that is valid counts, so noise cannot be retried until it agrees."""
    number = next((each for each in task.in_doubt if task.verdicts[each - 1].subject == again.subject), None)
    if number and again.verdict != "invalid" and task.doubted.pop(number) == again.verdict:
        _put(task, number, again)
        task.judged_at[number - 1] = at
        task.flags = [flag for flag in task.flags if flag.verdict != number]


def _apply(task: Task, event: AnyEvent, at: datetime) -> None:
    if task.blocks and (
        isinstance(event, events.Snapshotted) or (isinstance(event, events.Proposed) and event.changes != task.changes)
    ):
        task.blocks[-1].changed = True
    match event:
        case events.Started():
            task.state, task.reason, task.started = "running", "", True
            task.baseline, task.context, task.started_at = event.point, event.context, at
            task.imported, task.changes = event.changes, event.changes | task.changes
            task.origin, task.start, task.commits = event.origin, event.start, event.commits
            task.earlier_coders, task.starts_sandboxed = event.coders, event.is_sandboxed
            task.models.update(event.coders)
            task.skills, task.chosen = event.skills, event.chosen
            if event.contract:
                task.contract, task.contract_hash = event.contract, event.hash
        case events.Snapshotted():
            task.commits = event.commits
        case events.Executed() if task.blocks:
            task.blocks[-1].executions.append(event)
        case events.Executed():
            task.early_gpu_hours += event.gpu_hours
        case events.Reproduced():
            task.reproductions.append(event.verdict)
            _restore(task, event.verdict, at)
        case events.Replayed():
            task.replays[event.task] = event.spent
        case events.Voided():
            _void(task, event, at)
        case events.Flagged():
            task.raised += [Raised(at, flag, task.result) for flag in event.flags if flag not in task.flags]
            task.flags = [*(flag for flag in task.flags if not flag.via), *event.flags]
        case events.Moved():
            task.reopened += (task.state, event.to) == ("verified", "running")
            task.state, task.reason, task.waits_for = event.to, event.reason, event.waits_for
            task.successor, task.handoff, task.until = event.successor, event.handoff, event.until
        case events.Linked() | events.Unlinked():
            task.edges = [edge for edge in task.edges if edge.ends != event.edge.ends]
            task.edges += [event.edge] * isinstance(event, events.Linked)
        case events.Returned():
            task.returned = event
        case events.Clarified():
            task.clarifications.append(event.text)
        case events.Extended():
            task.budget = event.budget
        case events.Proposed():
            task.changes, task.summary, task.request = event.changes, event.summary, None
        case events.Opened():
            about = event.sub_target, event.exit_condition, event.routing, at, event.difficulty, event.context_load
            task.blocks.append(Block(len(task.blocks) + 1, *about))
            if event.changes is not None:
                task.changes = event.changes
        case events.Closed() if task.blocks:
            task.blocks[-1].handoff = event.handoff
            task.stalled = 0 if event.yielded == "gain" else task.stalled + (event.yielded == "nothing")
        case events.Told():
            task.told.append((len(task.blocks), event.text))
            task.stalled = 0
        case events.Launched():
            task.launched, task.agent = event, event.agent
            task.unsandboxed |= event.sandbox == "none"
        case events.Joined():
            task.models.add(UNKNOWN)
            task.unsandboxed |= event.sandbox == "none"
        case events.Measured():
            task.measured = event.verdict
        case events.Reviewed():
            task.reviews.append(event)
        case events.Used():
            task.decisions.pop(event.subject, None)
        case events.Worked() if task.blocks:
            task.launched = None
            task.blocks[-1].runs.append(event)
            worked = event.fault != "setup" and not event.is_lost and (event.steps or event.launch.runtime == "command")
            task.models.update(event.models or [UNKNOWN] * bool(worked))
        case events.Reported() if task.blocks:
            task.blocks[-1].result = event.result
            task.summary = event.result.candidate or task.summary
        case events.Checked() if task.blocks:
            task.blocks[-1].checked = event.verdict
            task.blocks[-1].looks.append(event.verdict)
        case events.Confirming():
            task.confirmations += 1
        case events.Judged() if task.blocks:
            task.blocks[-1].verdicts.append(event.verdict)
            task.judged_at.append(at)
            if event.verdict.verdict != "invalid":
                task.flags, task.doubted = [flag for flag in task.flags if flag.via], {}
        case events.Embarked():
            task.rollout.course, task.rollout.before = event.course, event.before
        case events.Shifting():
            task.rollout.run, task.rollout.percent, task.rollout.has_failed = event.run, event.percent, False
        case events.Shifted():
            task.rollout.run, task.rollout.has_failed = None, bool(event.fault)
            task.rollout.back = task.rollout.back or event.fault
        case events.Watched() if task.blocks:
            task.blocks[-1].readings = event.readings
            task.rollout.passed += not event.fault
            task.rollout.back = task.rollout.back or event.fault
        case events.Recalled():
            task.rollout.back = task.rollout.back or event.reason
        case events.Taken():
            if task.launched and task.blocks and event.clone != task.held_by:  # it speaks of files that stay behind
                task.blocks[-1].result = None
            task.holder = event
        case events.Kept():
            task.kept = event
        case events.Requested():
            task.request = event
        case events.Decided():
            if task.request:
                word = "Approved" if event.approved else "Denied"
                task.told.append((len(task.blocks), f"{word}: {task.request.action[:1000]}. {event.reason}".strip()))
            task.decisions[event.subject], task.request = event, None
