"""Plan Tasks that deliver drafts (R4). No draft is a Task until a person approves it (T7)."""

from typing import Any, NamedTuple

from inferforge.config.yamlfile import Unwritten
from inferforge.delivery.successors import succeed
from inferforge.errors import ForgeError
from inferforge.lines import flat
from inferforge.loop.executor import named
from inferforge.loop.hints import next_step
from inferforge.ops import batch, define, drafts, steer
from inferforge.ops.batch import Batch
from inferforge.ops.caller import Caller, operation
from inferforge.ops.inputs import read_documents
from inferforge.playbooks.read import playbook
from inferforge.records.files import locked
from inferforge.store.book import Book
from inferforge.tasks import reviews
from inferforge.tasks.contract import DRAFTS
from inferforge.tasks.events import AnyEvent, Closed, Decided, Event, Joined, Judged, Moved, Told
from inferforge.tasks.life import CLERK
from inferforge.tasks.state import Task

MAX_TITLE = 70
BUDGET = {"blocks": 6, "hours": 4}


class Approved(Event, frozen=True):
    """It is stored: add fields with defaults, and change none."""

    text: str  # a blob: the drafts as the person left them
    edited: bool
    batch: str  # a blob
    reason: str = ""


class Outcome(NamedTuple):
    plan: Task
    approval: Approved
    tasks: list[Task]


class Preview(NamedTuple):
    task: Task
    batch: Batch
    edited: bool = False  # since it passed its checks
    text: str | None = None  # as it was approved, if it has been


def _book(caller: Caller, plan: Task) -> Book[Approved]:
    return Book(caller.store, f"plans/{plan.id}", Approved)


def approval_of(caller: Caller, plan: Task) -> Approved | None:
    return next(iter(_book(caller, plan).events()), None)


@operation("person")
def new(caller: Caller, goal: str, agent: str | None, keys: dict[str, Any]) -> tuple[Task, str | None]:
    """The Plan, with the other `keys` of a Task file; and the agent that is to run it, if there is one."""
    if agent := agent or next(iter(caller.workspace.settings().agents), None):
        named(caller.workspace, agent).check_installed()
    files = dict.fromkeys((*(playbook(caller.root, "plan").artifacts or ()), DRAFTS))
    data = keys | {"title": flat(f"Plan: {goal}", MAX_TITLE), "type": "plan", "goal": goal}
    data |= {"exit": {"artifacts": list(files)}, "budget": BUDGET | keys.get("budget", {})}
    [frozen] = read_documents([Unwritten(data)], caller.workspace, caller.progress)
    return define.record(caller, frozen), agent


def _review(plan: Task) -> str | None:
    """What a person's review would be of, if the Plan waits for that and for no other Human Gate."""
    if plan.waits_for != "approval" or not plan.measured:
        return None
    subject = reviews.subject(plan, plan.measured.subject)
    return subject if (plan.request.subject == subject if plan.request else subject in plan.decisions) else None


def is_offered(plan: Task) -> bool:
    """Whether its drafts have passed their checks, and wait for a person."""
    return plan.contract.delivers_drafts and (plan.state == "verified" or bool(_review(plan)))


def _read(caller: Caller, plan: Task, name: str = DRAFTS) -> tuple[drafts.Read, bytes, bool]:
    """The drafts, their text, and whether that was edited after it had passed."""
    data, of_plan = drafts.load(caller, plan, name), plan.contract.delivers_drafts
    passed = plan.verdicts[-1] if plan.is_verified else plan.measured if is_offered(plan) else None
    blob = passed.artifacts[DRAFTS] if of_plan and passed and caller.actor.role == "person" else None
    # An agent in a person's terminal outlives the check, so there a later edit need not be the person's.
    is_theirs = blob and not any(isinstance(record.event, Joined) for record in caller.store.records(plan.id))
    before = caller.store.journal.blobs.get(blob) if blob and is_theirs else None
    found = drafts.read(caller, plan, name.rpartition("/")[2], data, of_plan=of_plan, before=before)
    return found, data, bool(blob) and caller.store.keep(data) != blob


@operation("person", "agent")
def preview(caller: Caller, task_id: str, name: str | None = None) -> Preview:
    """Check a drafts file in a Task's folder, and say what it would make. A reviewer may, for its own Task."""
    task = caller.read(task_id)
    if not name and (approval := approval_of(caller, task)):
        text = caller.store.journal.blobs.get(approval.text).decode()
        return Preview(task, batch.kept(caller, approval.batch), approval.edited, text)
    if caller.task != task.id:
        caller.own(task.id)
    found, _, edited = _read(caller, task, name or DRAFTS)
    return Preview(task, found.batch, edited)


def _rule(caller: Caller, plan: Task, approved: bool, reason: str) -> Task:
    """End the review on what was measured. The Plan never runs in between, or a driver would take the edited file."""
    if not (subject := _review(plan)):
        return plan

    def judge(now: Task) -> list[AnyEvent]:
        assert now.measured
        verdict = reviews.with_review(now, now.measured, reviews.outcome(now, subject))
        passed = [Moved("verified", "a person approved its drafts")] * (verdict.verdict == "pass")
        running = Moved("running", "approved" if passed else f"denied: {reason}")
        return [Judged(verdict), running, Closed(f"{verdict.verdict}: {verdict.why}"), *passed]

    if plan.request:
        caller.store.append(plan.id, caller.actor, Decided(subject, approved, reason))
    return caller.store.update(plan.id, CLERK, judge)


def _offered(caller: Caller, task_id: str) -> Task:
    if not is_offered(plan := caller.store.load(task_id)):
        hint = f"By hand: iforge verify {plan.id}" if plan.state in ("open", "running") else next_step(plan)
        raise ForgeError(f"Plan {plan.id} is {plan.state}, and has no drafts that wait for you.", hint, rule="T7")
    return plan


@operation("person", own=True)
def approve(caller: Caller, task_id: str, reason: str = "") -> Outcome:
    """Freeze the drafts as they are now, make them, and accept the Plan. After a crash, it goes on from its record."""
    with locked(caller.store.lock("approvals")):
        if not (approval := approval_of(caller, plan := caller.store.load(task_id))):
            plan = _offered(caller, task_id)
            if not plan.request and (subject := _review(plan)) and not plan.decisions[subject].approved:
                raise ForgeError(f"Plan {plan.id} was being denied.", f"Finish that: iforge deny {plan.id} --reason …")
            found, data, edited = _read(caller, plan)
            approval = Approved(caller.store.keep(data), edited, batch.keep(caller, *found), reason)
            _book(caller, plan).append(caller.actor, approval)
        made = batch.kept(caller, approval.batch)
        if plan.state != "delivered":
            plan = _offered(caller, task_id)
            batch.make(caller, made)
            plan = steer.accept(caller, _rule(caller, plan, True, reason).id)
        return Outcome(plan, approval, [caller.store.load(each.id) for each in made.tasks])


@operation("person", own=True)
def deny(caller: Caller, task_id: str, reason: str) -> Task:
    """Send it back. One that a model has reviewed is verified, and so frozen: a successor takes its files."""
    with locked(caller.store.lock("approvals")):
        if approval_of(caller, plan := _offered(caller, task_id)):
            hint = f"Finish that, and then drop what you do not want: iforge approve {plan.id}"
            raise ForgeError(f"Plan {plan.id} was approved, and only some of its Tasks may be made.", hint, rule="T7")
        if plan.state != "verified":
            return _rule(caller, plan, False, reason)
        told = Told(f"The drafts, which are in your folder, were denied: {reason}")
        return succeed(caller.workspace, caller.actor, plan, f"denied: {reason}", caller.progress, events=[told])
