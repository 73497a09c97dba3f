"""A person's word on whatever waits for it: a Task's request or Deliverable, a Plan's drafts, or a proposal (T7)."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from inferforge.delivery.linking import followers
from inferforge.errors import ForgeError
from inferforge.loop.driver import is_driven
from inferforge.loop.hints import next_step
from inferforge.ops import steer
from inferforge.ops.caller import Caller, operation
from inferforge.records.blobs import fingerprint
from inferforge.tasks.contract import DRAFTS
from inferforge.tasks.events import AnyEvent, Moved, Told
from inferforge.tasks.life import allow
from inferforge.tasks.state import NO_PERSON, Task

if TYPE_CHECKING:
    from inferforge.ops.batch import Batch
    from inferforge.ops.plans import Outcome


class Offer(NamedTuple):
    """The Tasks that an approval would make, if any; or why they cannot be made."""

    batch: "Batch | None" = None
    edited: bool = False  # since they passed their checks
    fault: str = ""

    @property
    def gist(self) -> str:
        """A name for what the drafts take from other files, which may be edited while they wait."""
        contracts = [each.contract for each in self.batch.tasks] if self.batch else []
        taken = [[each.context.point, each.candidates, each.verification] for each in contracts]
        return fingerprint(taken) if taken else ""


@operation("person")
def decide(caller: Caller, request: str, approved: bool, reason: str = "") -> "Task | Outcome | dict[str, Any]":
    """Returns the Task, the Plan with the Tasks that it has made, or the proposal."""
    from inferforge.ops import proposals

    if request.lower().startswith(proposals.PREFIX):
        return proposals.decide(caller, request, approved, reason)
    task = caller.read(request)
    if task.contract.delivers_drafts:
        from inferforge.ops import plans

        if plans.is_offered(task) or task.waits_for != "approval":  # or else its agent is at a Human Gate
            return plans.approve(caller, task.id, reason) if approved else plans.deny(caller, task.id, reason)
    task = steer.decide(caller, task.id, approved, reason)
    if task.is_rollout and approved:
        from inferforge.ops import rollout

        rollout.set_going(caller, task.id)
    return task


@operation("person")
def accept(caller: Caller, task_id: str) -> "Task | Outcome":
    """To accept a Plan is to make the Tasks that it drafted."""
    if not caller.read(task_id).contract.delivers_drafts:
        return steer.accept(caller, task_id)
    from inferforge.ops import plans

    return plans.approve(caller, task_id)


@operation("person")
def go_on(caller: Caller, task_id: str, *, detach: bool) -> tuple[Task, str]:
    """The Task that continues one that was handed off, and the next step. It has the same agent."""
    from inferforge.ops import define, running

    task, agent = define.continue_from(caller, task_id), caller.read(task_id).agent
    if detach and not is_driven(caller.workspace, task.id):
        running.run_detached(caller, [task], agent)
    step = f"iforge run {task.id} --agent {agent} --detach" if agent else next_step(task)
    return task, f"iforge logs -f {task.id}" if detach else step


def choices(caller: Caller, task: Task) -> list[str]:
    """What the caller can do to the Task now, the likeliest first."""
    from inferforge.delivery.detached import has_loop
    from inferforge.ops import plans

    def may(event: AnyEvent) -> bool:
        with suppress(ForgeError):
            allow(task, event, caller.actor)
            return True
        return False

    asks = plans.is_offered(task) or (task.waits_for == "approval" and bool(task.request))
    is_due = task.state == "running" or task.waits_for in ("repair", *NO_PERSON)
    is_driver = is_due and (is_driven(caller.workspace, task.id) or has_loop(caller.workspace, task.id))
    is_ours = next_step(task).startswith("iforge run") and not caller.store.trips.away(task.id)
    is_ours &= not caller.store.is_elsewhere(task)
    found = {
        "approve": asks,
        "deny": asks,
        "accept": not asks and may(Moved("delivered", "")),
        "resume": task.waits_for == "resume",
        "run": is_due and is_ours and not is_driver,
        "rollback": task.rollout.can_go_back,
        "continue": task.state == "handed_off" and not followers(caller.store, task.id),
        "tell": may(Told("")) and not task.is_rollout,
        "pause": is_driver and may(Moved("waiting", "", "resume")),
        "abandon": may(Moved("abandoned", "")),
    }
    return [name for name, is_possible in found.items() if is_possible]


def question(caller: Caller, task: Task) -> str:
    """A name for what a person would now be deciding on. It changes when that does, and not with work in progress."""
    about: list[object] = [task.state, task.flags]
    if task.state != "running":
        about += [task.waits_for, task.reason, task.request, len(task.verdicts)]
    if task.contract.delivers_drafts and task.state in ("waiting", "verified"):
        from inferforge.ops import drafts

        with suppress(ForgeError):
            about.append(drafts.load(caller, task, DRAFTS))
    return fingerprint(about)


def offer(caller: Caller, subject: Task | str) -> Offer:
    """Of a Task, or of the proposal with this id."""
    from inferforge.ops import plans, proposals

    try:
        if isinstance(subject, str):
            return Offer(proposals.show(caller, subject)[1])
        found = plans.preview(caller, subject.id) if plans.is_offered(subject) else None
    except ForgeError as error:
        return Offer(fault=str(error))
    return Offer(found.batch, found.edited) if found else Offer()


def hold_to(caller: Caller, name: str, seen: str) -> None:
    """A page may be hours old, and what the caller decides must be what it showed: a `question` and a `gist`."""
    from inferforge.ops import plans, proposals

    def check(now: str) -> None:
        if now != seen:
            raise ForgeError("this has changed since it was shown, so nothing was done.", "Look again.", rule="T7")

    if name.lower().startswith(proposals.PREFIX):
        return check(offer(caller, name).gist)
    check(question(caller, task := caller.read(name)) + offer(caller, task).gist)
    if not plans.is_offered(task):  # again as it is recorded: a Node that has just failed to answer may have gone on
        caller.vet = lambda now: check(question(caller, now))
    return None
