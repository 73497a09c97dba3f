"""Steering a Task, and ending it. tasks/life.py holds the rules on when each step is allowed."""

from collections.abc import Callable, Iterable
from functools import partial

from msgspec.structs import replace

from inferforge.delivery import dropping
from inferforge.delivery.following import pass_on
from inferforge.errors import BadInput
from inferforge.loop.driver import ending, let_go, wake
from inferforge.loop.saving import checkpoint, take_snapshot
from inferforge.ops.caller import Caller, operation
from inferforge.tasks.events import (
    AnyEvent,
    Clarified,
    Closed,
    Decided,
    Extended,
    Handoff,
    Moved,
    Opened,
    Routing,
    Told,
)
from inferforge.tasks.life import ANYONE
from inferforge.tasks.state import UNFINISHED, Task

MAX_MESSAGE = 2000


def _update_away(caller: Caller, task_id: str, decide: Callable[[Task], Iterable[AnyEvent]]) -> Task:
    from inferforge.ops import away

    return away.steer(caller, task_id, decide)


def _update(caller: Caller, task_id: str, decide: Callable[[Task], Iterable[AnyEvent]]) -> Task:
    def vetted(now: Task) -> Iterable[AnyEvent]:
        caller.vet(now)
        return decide(now)

    if caller.store.trips.away(task_id := caller.store.resolve(task_id)):
        return _update_away(caller, task_id, vetted)
    before, task = caller.store.load(task_id), caller.store.update(task_id, caller.actor, vetted)
    let_go(caller.workspace, before, task, caller.progress)
    if task.state not in (*UNFINISHED, "verified"):
        checkpoint(caller.workspace, task, caller.progress)
        pass_on(caller.store, caller.actor, task, caller.progress)
    return task


def _end(caller: Caller, task_id: str, move: Moved) -> Task:
    if not caller.store.trips.away((before := caller.store.load(task_id)).id):
        take_snapshot(caller.workspace, before)
    return _update(caller, task_id, partial(ending, move=move))


@operation("person")
def clarify(caller: Caller, task_id: str, text: str) -> Task:
    return _update(caller, task_id, lambda _: [Clarified(text)])


@operation("person")
def tell(caller: Caller, task_id: str, text: str) -> Task:
    """Put words in the agent's next brief. They are the answer, if it has asked a question."""
    if len(text) > MAX_MESSAGE:
        raise BadInput(f"a message has at most {MAX_MESSAGE:,} characters.", "Put the rest in the Task's folder.")
    answered = Moved("running", "answered")
    return _update(caller, task_id, lambda task: [Told(text), answered] if task.waits_for == "answer" else [Told(text)])


@operation("person")
def pause(caller: Caller, task_id: str, reason: str) -> Task:
    return _update(caller, task_id, lambda _: [Moved("waiting", reason or "paused", "resume")])


@operation("person")
def resume(caller: Caller, task_id: str) -> Task:
    return _update(caller, task_id, lambda task: [Moved("running" if task.started else "open", "resumed")])


@operation("person")
def extend(caller: Caller, task_id: str, more: dict[str, float]) -> Task:
    def add(task: Task) -> list[AnyEvent]:
        for name in more:
            if getattr(task.budget, name) is None:
                raise BadInput(
                    f"Task {task.id} has no limit on {name}.",
                    "If it has none on blocks or hours, its first agent sets both.",
                )
        return [Extended(replace(task.budget, **{name: getattr(task.budget, name) + more[name] for name in more}))]

    if not more:
        raise BadInput("no amount is given.", "Add one, like --blocks 4.")
    return _update(caller, task_id, add)


@operation("person")
def decide(caller: Caller, task_id: str, approved: bool, reason: str) -> Task:
    """Answer the Task's open request."""

    def answer(task: Task) -> list[AnyEvent]:
        decision = Decided(task.request.subject if task.request else "", approved, reason)
        if task.is_rollout and not approved:
            return [decision, Moved("rejected", f"denied: {reason}")]
        return [decision, Moved("running", "approved" if approved else f"denied: {reason}")]

    return _update(caller, task_id, answer)


@operation("person")
def accept(caller: Caller, task_id: str) -> Task:
    def deliver() -> Task:
        return _update(caller, task_id, lambda task: [Moved("delivered", task.reason)])

    if not caller.store.load(task_id).contract.decides:
        return deliver()
    from inferforge.capability import life

    return life.accept(caller.workspace, caller.actor, task_id, deliver, caller.progress)


@operation("person")
def abandon(caller: Caller, task_id: str, reason: str) -> Task:
    return _end(caller, task_id, Moved("abandoned", reason or "abandoned by a person"))


@operation("person")
def drop(caller: Caller, task_id: str, reason: str) -> list[Task]:
    task, away = caller.store.load(task_id), partial(_update_away, caller)
    return dropping.drop(caller.workspace, caller.actor, task, reason, caller.progress, away)


@operation("person", "agent", own=True)
def reject(caller: Caller, task_id: str, reason: str) -> Task:
    return _end(caller, task_id, Moved("rejected", reason))


@operation(*ANYONE, own=True)
def hand_off(caller: Caller, task_id: str, handoff: Handoff) -> Task:
    return _end(caller, task_id, Moved("handed_off", handoff.state, handoff=handoff))


@operation("person", own=True)
def open_block(caller: Caller, task_id: str, sub_target: str, exit_condition: str) -> Task:
    task = wake(caller.workspace, caller.store.load(task_id))
    return _update(
        caller,
        task.id,
        lambda _: [Opened(sub_target, exit_condition, Routing(str(caller.actor), "opened by hand"))],
    )


@operation("person", own=True)
def close_block(caller: Caller, task_id: str, handoff: str) -> Task:
    with caller.driving(task_id):
        take_snapshot(caller.workspace, caller.store.load(task_id))
        return _update(caller, task_id, lambda _: [Closed(handoff)])
