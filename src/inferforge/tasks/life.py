"""The rules of a Task's life. The store asks `allow` before it records anything."""

from typing import Literal, NamedTuple, get_args

from inferforge.errors import ForgeError
from inferforge.tasks import events
from inferforge.tasks.events import AnyEvent, State
from inferforge.tasks.rollout import EXECUTOR
from inferforge.tasks.state import UNFINISHED, Task

Role = Literal["person", "agent", "harness"]
ANYONE: tuple[Role, ...] = ("person", "agent", "harness")


class Actor(NamedTuple):
    role: Role
    name: str = ""

    def __str__(self) -> str:
        return f"{self.role}:{self.name}" if self.name else self.role

    @classmethod
    def of(cls, text: str) -> "Actor":
        """The one that a record names."""
        role, _, name = text.partition(":")
        return cls(next((each for each in ANYONE if each == role), "agent"), name)


HARNESS = Actor("harness")
CLERK = Actor("harness", "clerk")  # it only records what follows from a person's word, so it may in any clone


class Step(NamedTuple):
    """Who may take a step, from which states, and the rule that says so."""

    what: str
    by: tuple[Role, ...]
    states: tuple[str, ...]
    rule: str


_ALIVE = (*UNFINISHED, "verified")
MOVES = {
    "open": Step("be resumed", ("person",), ("waiting",), "T7"),
    "running": Step("be resumed", ("person", "harness"), ("waiting",), "T7"),
    "waiting": Step("be paused", ("person", "harness"), UNFINISHED, "T7"),
    "verified": Step("be verified", ("harness",), ("running",), "L6"),
    "delivered": Step("be accepted", ("person",), ("verified",), "T7"),
    "rejected": Step("be rejected", ("person", "agent"), UNFINISHED, "T5"),
    "handed_off": Step("be handed off", ANYONE, UNFINISHED, "T5"),
    "abandoned": Step("be abandoned", ("person",), _ALIVE, "T7"),
    "superseded": Step("be superseded", ("person",), _ALIVE, "T7"),
}
_STEPS: dict[type, Step] = {
    events.Created: Step("get another Contract", (), (), "T4"),
    events.Started: Step("start", ("harness",), ("open",), "T1"),
    events.Linked: Step("get that edge", ("person", "harness"), get_args(State), "R4"),
    events.Unlinked: Step("lose that edge", ("person", "harness"), get_args(State), "R4"),
    events.Returned: Step("be Rework", ("person", "harness"), ("open",), "R5"),
    events.Clarified: Step("be clarified", ("person",), _ALIVE, "T4"),
    events.Told: Step("be told anything", ("person",), UNFINISHED, "T7"),
    events.Extended: Step("get more budget", ("person", "harness"), UNFINISHED, "T7"),
    events.Launched: Step("start an agent", ("harness",), ("running",), "L2"),
    events.Reported: Step("take a block's result", ("person", "agent"), ("running",), "L2"),
    events.Worked: Step("get an Execution Record", ("harness",), get_args(State), "L2"),
    events.Joined: Step("be worked on", ("person", "agent"), UNFINISHED, "L2"),
    events.Measured: Step("be measured", ("harness",), ("running", "waiting"), "L6"),
    events.Reviewed: Step("be reviewed", ("harness",), get_args(State), "G8"),
    events.Used: Step("act on an approval", ("harness",), (*UNFINISHED, "verified", "delivered"), "G7"),
    events.Checked: Step("be checked", ("harness",), ("running", "waiting"), "L6"),
    events.Proposed: Step("change its candidate", ANYONE, UNFINISHED, "T4"),
    events.Snapshotted: Step("change its candidate", ("harness",), UNFINISHED, "T4"),
    events.Executed: Step("get an Execution Record", ("harness",), get_args(State), "L2"),
    events.Reproduced: Step("be reproduced", ("harness",), get_args(State), "T6"),
    events.Replayed: Step("pay for a replay", ("harness",), get_args(State), "S4"),
    events.Opened: Step("open a Loop Block", ANYONE, ("running",), "L2"),
    events.Closed: Step("close a Loop Block", ANYONE, UNFINISHED, "L2"),
    events.Confirming: Step("be measured", ("harness",), ("running",), "L6"),
    events.Judged: Step("get a verdict", ("harness",), ("running", "waiting"), "L6"),
    events.Requested: Step("ask a person", ("harness",), ("running",), "T7"),
    events.Decided: Step("be approved or denied", ("person",), ("waiting",), "T7"),
    events.Embarked: Step("begin to change a service", ("harness",), ("running",), "G4"),
    events.Shifting: Step("change a service", ("harness",), ("running",), "G4"),
    events.Shifted: Step("record a step", ("harness",), ("running",), "G4"),
    events.Watched: Step("judge a step", ("harness",), ("running",), "G4"),
    events.Recalled: Step("be rolled back", ("person",), UNFINISHED, "G4"),
    events.Voided: Step("lose evidence", ("harness",), get_args(State), "V5"),
    events.Flagged: Step("be flagged", ("harness",), get_args(State), "V5"),
    events.Taken: Step("be taken", ("harness",), get_args(State), "G3"),
    events.Kept: Step("keep its files", ("harness",), get_args(State), "T6"),
}
_REOPEN = Step("be taken up again", ("harness",), ("verified",), "V5")
# No agent works on a rollout, its candidate is fixed, and only production's own metrics judge it.
_NOT_IN_A_ROLLOUT = (
    events.Launched,
    events.Joined,
    events.Reported,
    events.Proposed,
    events.Snapshotted,
    events.Confirming,
    events.Measured,
    events.Checked,
    events.Judged,
)
_NEXT = {
    "open": "It has not been run yet: iforge run {id}",
    "running": "See where it stands: iforge task show {id}",
    "waiting": "See what it waits for: iforge task show {id}",
    "verified": "Its candidate is frozen. Take it with: iforge task accept {id}; or not: iforge task abandon {id}",
    "handed_off": "Go on from its Handoff: iforge task continue {id}",
}


def allow(task: Task, event: AnyEvent, actor: Actor) -> None:
    """Raise unless `actor` may add `event` to `task` now."""
    step = MOVES[event.to] if isinstance(event, events.Moved) else _STEPS[type(event)]
    if isinstance(event, events.Moved) and event.to == "running" and has_lost_its_pass(task):
        step = _REOPEN
    if task.state not in step.states:
        hint = _NEXT.get(task.state, "A closed Task never reopens: make a new one.").format(id=task.id)
        raise ForgeError(f"Task {task.id} is {task.state}, so it cannot {step.what}.", hint, rule=step.rule)
    if fault := _rollout_fault(task, event, actor):
        raise ForgeError(f"Task {task.id} cannot {step.what}: {fault[0]}.", fault[1], rule="G4")
    if task.is_rollout and isinstance(event, events.Moved) and event.to == "rejected":
        return  # its evidence is a denial, or what was seen in production
    if actor.role not in step.by:
        message = f"Task {task.id} can {step.what} only at the word of the {' or '.join(step.by)}."
        raise ForgeError(message, rule=step.rule)
    if fault := _fault(task, event, actor):
        raise ForgeError(f"Task {task.id} cannot {step.what}: {fault[0]}.", fault[1], rule=step.rule)


def _fault(task: Task, event: AnyEvent, actor: Actor) -> tuple[str, str] | None:
    match event:
        case events.Linked(events.Edge(kind="handoff")) | events.Unlinked(events.Edge(kind="handoff")) if (
            task.started or task.state not in UNFINISHED
        ):
            return "its imports were settled when it started or closed", "Draw it to a Task that has not started."
        case events.Opened() if task.block:
            return (
                f"block {task.block.number} is still open",
                f"Close it: iforge block close {task.id} HANDOFF",
            )
        case events.Opened() if goal_met(task):
            return "its goal is already met", f"Finish it: iforge verify {task.id}"
        case events.Launched() if task.launched:
            return "one is at work already", f"Attach to it: iforge run {task.id}"
        case events.Extended() if actor.role != "person" and (task.budget.blocks or task.budget.hours):
            return "only a person can add to a budget", f"iforge task extend {task.id}"
        case events.Closed() | events.Judged() | events.Checked() | events.Launched() | events.Reported() if (
            not task.block
        ):
            return (
                "no Loop Block is open",
                f"Open one: iforge block open {task.id} SUB_TARGET --exit CONDITION",
            )
        case events.Moved(to="verified") if not goal_met(task):
            return "its candidate has not passed Verification", f"Measure it: iforge verify {task.id}"
        case events.Moved(to="delivered") | events.Embarked() if task.flags and not task.rollout.is_done:
            return f"it is flagged, as {task.flags[0].line}", f"See how that clears: iforge task show {task.id}"
        case events.Moved(to="running" | "waiting") if task.waits_for == "resume" and actor.role != "person":
            return "a person paused it", f"Resume it: iforge task resume {task.id}"
        case events.Moved() if task.waits_for == "resume" and actor.role == "agent":
            return "a person paused it", "Leave it until they resume it."
        case events.Moved(to="handed_off", handoff=None):
            return "it has no Follow-up Handoff", "Give all five fields."
        case events.Moved(to="rejected") | events.Reported(events.BlockResult(reject=str())) if not rejection_evidence(
            task
        ):
            hint = f"Have one measured (`iforge verify {task.id}`, or a block's candidate), or hand the Task off."
            return "no changed candidate has been measured and fallen short", hint
        case events.Decided() if task.waits_for == "resume":
            return "a person paused it", f"Resume it, and it asks again: iforge task resume {task.id}"
        case events.Decided() if not task.request or task.request.subject != event.subject:
            return "it has no open request", "See what needs you: iforge status"
    return None


def _rollout_fault(task: Task, event: AnyEvent, actor: Actor) -> tuple[str, str] | None:
    rollout, service = task.rollout, task.contract.service
    course, run = rollout.course, f"iforge run {task.id}"
    if not task.is_rollout:
        is_new = task.clock == 1 and service and isinstance(event, events.Recalled)
        is_its = isinstance(
            event, events.Embarked | events.Shifting | events.Shifted | events.Watched | events.Recalled
        )
        return ("it is no Release of a service", "") if is_its and not is_new else None
    if actor.role == "agent":
        return f"it changes {service}, so no agent may have a hand in it", "Ask a person."
    is_live = course and task.state in UNFINISHED and actor.role == "person"
    match event:
        case events.Embarked(subject) if course or not (subject in task.decisions and task.decisions[subject].approved):
            return "no person has approved that", run
        case events.Recalled() if not course or rollout.is_done:
            return "it is not under way", run
        case events.Shifting(_, percent) if percent != rollout.next_percent:
            return "that is not its next step", run
        case events.Shifted() if not rollout.run:
            return "no command is running", run
        case events.Watched() if not rollout.is_held:
            return "no step is waiting to be judged", run
        case events.Moved(to="abandoned") if rollout.is_stuck:
            return None
        case events.Moved(to="rejected") if course and (not rollout.is_back or rollout.is_done):
            return rollout.exposure, f"Take it back: iforge rollback {service}"
        case events.Closed() | events.Moved(to="waiting" | "abandoned" | "superseded" | "handed_off") if is_live:
            return f"{rollout.exposure}, and would go unwatched", f"Take it back: iforge rollback {service}"
    if isinstance(event, _NOT_IN_A_ROLLOUT) or (
        isinstance(event, events.Opened) and event.routing.executor != EXECUTOR
    ):
        return f"the harness carries it out on {service}, step by step", run
    return None


def check_granted(reader: Task, task: Task) -> None:
    """A Task's records may show the data that it was granted, so another Task's agent needs those grants too."""
    if not {*task.contract.context.data} <= {*reader.contract.context.data}:
        raise ForgeError(f"Task {task.id} worked on data that this Task is not granted.", rule="G6")
    if reader.contract.replays and task.id != reader.id:
        raise ForgeError("a replay sees no other Task, whose records may hold its answer.", rule="S4")


def goal_met(task: Task) -> bool:
    """ "Task Goal Met?" (L1). Only the harness's last verdict, on the present candidate, answers it (L6)."""
    if task.is_rollout:
        return task.rollout.is_done
    last = task.verdicts[-1:]
    return any(v.verdict == "pass" and v.changes == task.changes and v.is_of(task.commits) for v in last)


def has_lost_its_pass(task: Task) -> bool:
    return task.state == "verified" and any(not flag.via for flag in task.flags)


def rejection_evidence(task: Task) -> list[str]:
    """The subjects of the verdicts that a rejection can cite."""
    short = [verdict for verdict in task.verdicts if verdict.verdict in ("fail", "inconclusive")]
    return [verdict.subject for verdict in short if verdict.is_of_a_change or verdict.artifacts]
