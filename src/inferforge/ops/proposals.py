"""Changes to the graph that a Task proposes with its evidence, and that a person decides (R4, T7)."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from inferforge.errors import BadInput, ForgeError
from inferforge.graph.constraints import Shared
from inferforge.graph.edges import edge_line, kind_of, owner
from inferforge.ops import batch, citing
from inferforge.ops.arguments import one_line, whole_id
from inferforge.ops.batch import Batch
from inferforge.ops.caller import Caller, operation
from inferforge.records.files import locked
from inferforge.records.log import Damaged, Record
from inferforge.store.book import Book
from inferforge.store.store import new_id
from inferforge.tasks.contract import Ending
from inferforge.tasks.events import Control, Edge, EdgeKind, Event, Linked, Moved, Told, Unlinked
from inferforge.tasks.life import ANYONE, Actor, allow
from inferforge.tasks.state import UNFINISHED, Task

PREFIX = "p-"  # which no Task's id has
MAX_OF_A_TASK, MAX_PENDING_OF_A_TASK, MAX_PENDING = 50, 10, 100
MAX_REASON = 1000


class Change(msgspec.Struct, frozen=True, omit_defaults=True):
    """Exactly one of these. It is stored, as are the events below: add fields with defaults, and change none."""

    add: str | None = None  # the name of a drafts file; once it is proposed, the blob of its text
    drop: str | None = None
    link: Edge | None = None
    unlink: Edge | None = None
    constrain: Shared | None = None

    @property
    def touches(self) -> list[str]:
        ends = [end for edge in (self.link, self.unlink) if edge for end in (edge.source, edge.target)]
        return [node for node in (self.drop, *ends) if node and kind_of(node) == "task"]


class Raised(Event, frozen=True):
    id: str
    task: str
    change: Change
    line: str
    reason: str
    evidence: dict[str, str]  # each citation, and what it names


class Begun(Event, frozen=True):
    """Its Tasks are being made."""

    id: str
    batch: str  # a blob


class Settled(Event, frozen=True):
    id: str
    approved: bool
    reason: str = ""
    tasks: tuple[str, ...] = ()  # those that it made or changed


AnyStep = Raised | Begun | Settled


class Proposal(msgspec.Struct):
    raised: Raised
    by: str
    at: datetime
    batch: str | None = None
    settled: Settled | None = None

    @property
    def view(self) -> dict[str, Any]:
        raised, settled = self.raised, self.settled
        name = raised.id
        step = f"iforge approve {name}, or: iforge deny {name} --reason …"
        return {
            "id": name,
            "task": raised.task,
            "line": raised.line,
            "reason": raised.reason,
            "evidence": list(raised.evidence),
            "cited": raised.evidence,
            "by": self.by,
            "at": self.at,
            "decision": settled and ("approved" if settled.approved else "denied"),
            "decision_reason": settled and settled.reason,
            "tasks": list(settled.tasks) if settled and settled.approved else raised.change.touches,
            "next": "" if settled else f"iforge graph proposals {name}; then {step}" if raised.change.add else step,
        }


def _book(caller: Caller) -> Book[AnyStep]:
    return Book(caller.store, "proposals", AnyStep)


def _fold(records: list[Record[AnyStep]]) -> dict[str, Proposal]:
    found = {r.event.id: Proposal(r.event, r.actor, r.at) for r in records if isinstance(r.event, Raised)}
    for event in (record.event for record in records if record.event.id in found):
        if isinstance(event, Begun):
            found[event.id].batch = event.batch
        elif isinstance(event, Settled):
            found[event.id].settled = event
    return found


def _seen(caller: Caller) -> Iterator[Proposal]:
    """An agent sees those of the Tasks that it may read."""
    for each in _fold(_book(caller).records()).values():
        with suppress(ForgeError):
            if caller.task:
                caller.read(each.raised.task)
            yield each


def _find(caller: Caller, name: str) -> Proposal:
    known = {each.raised.id: each for each in _seen(caller)}
    return known[whole_id(name, known, "proposal")]


@operation(*ANYONE)
def history(caller: Caller) -> list[dict[str, Any]]:
    """Every proposal, the oldest first."""
    return [each.view for each in _seen(caller)]


@operation(*ANYONE)
def pending(caller: Caller) -> list[dict[str, Any]]:
    try:
        return [each.view for each in _seen(caller) if not each.settled]
    except Damaged as error:  # the Tasks beside them are still shown
        caller.progress.step(f"warning: no proposal can be read: {error}")
        return []


@operation(*ANYONE)
def show(caller: Caller, name: str) -> tuple[dict[str, Any], Batch | None]:
    """One proposal, with the Tasks that it adds."""
    found = _find(caller, name)
    if found.batch:
        return found.view, batch.kept(caller, found.batch)
    is_open = found.raised.change.add and not found.settled and caller.actor.role == "person"
    return found.view, _drafts(caller, found.raised)[0] if is_open else None


def _drafts(caller: Caller, raised: Raised) -> tuple[Batch, list[bytes]]:
    from inferforge.ops import drafts

    data = caller.store.journal.blobs.get(raised.change.add or "")
    found, files = drafts.read(caller, caller.store.load(raised.task), raised.id, data, of_plan=False)
    edges = [Edge(raised.task, each.id, "control", does="triggers") for each in found.tasks]
    links = (*(Linked(edge, _why(raised)) for edge in edges), *found.links)
    return replace(found, links=links), files


def _why(raised: Raised) -> str:
    return f"{raised.reason} (proposal {raised.id}, of Task {raised.task})"


def change_named(
    caller: Caller,
    add: str | None = None,
    drop: str | None = None,
    link: Sequence[str] | None = None,
    unlink: Sequence[str] | None = None,
    constrain: str | None = None,
    *,
    kind: EdgeKind | None = None,
    also: tuple[Ending, ...] = (),
    does: Control | None = None,
    gate: str | None = None,
    workstreams: Sequence[str] = (),
) -> Change:
    from inferforge.ops.graph import edge_named

    if (kind and not (link or unlink)) or ((also or does) and not link) or ((gate or workstreams) and not constrain):
        raise BadInput("kind, also and does go with a link, and gate and workstream with a constraint.")
    if any(ends and len(ends) != 2 for ends in (link, unlink)):
        raise BadInput("an edge has two ends.", "Give FROM and TO.")
    edges = [edge_named(caller, e[0], e[1], kind or "handoff", also, does) if e else None for e in (link, unlink)]
    shared = Shared(constrain, gate or None, tuple(workstreams)) if constrain else None
    return Change(add or None, drop or None, edges[0], edges[1], shared)


def receipt(view: dict[str, Any]) -> str:
    """What its agent is told."""
    return f"Proposal {view['id']}: {view['line']}. A person decides, and a later brief will say how. Go on without it."


def _vet(caller: Caller, task: Task, change: Change) -> tuple[Change, str]:
    """Raise if a person could not make the change now. Returns it as it is stored, and in a line."""
    from inferforge.delivery.linking import check_link
    from inferforge.ops import constraints, drafts

    store, person = caller.store, Actor("person")
    if change.add:
        data = drafts.load(caller, task, change.add)
        tasks = drafts.read(caller, task, change.add.rpartition("/")[2], data, of_plan=False).batch.tasks
        titles = "; ".join([f"{each.contract.type} {each.contract.title[:70]}" for each in tasks[:3]])
        titles += "; …" * bool(tasks[3:])
        return Change(add=store.keep(data)), f"add {len(tasks)} Task{'s' * (len(tasks) > 1)}: {titles}"
    if change.drop:
        if (dropped := store.load(change.drop)).state == "delivered":
            allow(dropped, Moved("abandoned", ""), person)
        line = f"drop Task {dropped.id} ({dropped.contract.title[:70]}), and what cannot start without it"
        return Change(drop=dropped.id), line
    if shared := change.constrain and constraints.checked(caller, change.constrain):
        gate, within = f" ({shared.gate})" * bool(shared.gate), ", ".join(shared.workstreams) or "every workstream"
        return Change(constrain=shared), f"constrain {within}: {shared.text}{gate}"
    edge = change.link or change.unlink
    assert edge
    keeper = store.load(owner(edge))
    allow(keeper, Linked(edge) if change.link else Unlinked(edge), person)
    if change.unlink and all(each.ends != edge.ends for each in keeper.edges):
        raise BadInput(f"no {edge.kind} edge was drawn from {edge.source} to {edge.target}.")
    if change.link and not any(each.raised.change.unlink and not each.settled for each in _seen(caller)):
        check_link(store, edge)  # or else the cycle may be gone by then, as when an order is reversed
    return change, f"{'link' if change.link else 'unlink'} {edge_line(edge)}"


@operation("person", "agent", own=True)
def propose(caller: Caller, task_id: str, change: Change, reason: str, evidence: list[str]) -> dict[str, Any]:
    """Record it, and change nothing else. To propose again what still waits gives that one."""
    task = caller.store.load(task_id)
    if sum(map(bool, msgspec.structs.astuple(change))) != 1:
        raise BadInput("a proposal is exactly one of add, drop, link, unlink and constrain.", "Make one for each.")
    reason = one_line(reason, "the reason", MAX_REASON)
    if change.constrain and len(change.constrain.gate or "") > MAX_REASON:
        raise BadInput(f"a gate has at most {MAX_REASON:,} characters.")
    if caller.actor.role == "agent" and task.state not in UNFINISHED:
        raise ForgeError(f"Task {task.id} is {task.state}, so its agent proposes nothing more.", rule="T7")
    if caller.store.lock("lodging").exists():
        hint = "Put it in your handoff."
        raise ForgeError("this Task is away on a Node, from where no proposal would reach a person.", hint)
    if not (cited := citing.cited(caller, task := caller.join(task), evidence, "R4")):
        raise BadInput("a proposal needs evidence.", "Cite a recorded run or a verdict: [run 3], [task ID].", rule="R4")
    raised = Raised(PREFIX + new_id()[:6], task.id, *_vet(caller, task, change), reason, cited)
    same: list[str] = []

    def decide(records: list[Record[AnyStep]]) -> list[Raised]:
        known = _fold(records).values()
        own = [each for each in known if each.raised.task == task.id]
        same.extend(each.raised.id for each in own if not each.settled and each.raised.change == raised.change)
        for among, limit, what in (
            (own, MAX_OF_A_TASK, "of a Task in all"),
            ([each for each in own if not each.settled], MAX_PENDING_OF_A_TASK, "of a Task that wait"),
            ([each for each in known if not each.settled], MAX_PENDING, "that wait"),
        ):
            if len(among) >= limit and not same:
                raise ForgeError(f"there may be {limit} proposals {what}.", "Put it in your handoff.", rule="R4")
        return [] if same else [raised]

    _book(caller).update(caller.actor, decide)
    return _find(caller, same[0] if same else raised.id).view


def _apply(caller: Caller, proposal: Proposal) -> list[str]:
    """Each of these is safe to repeat. Returns the Tasks that it made or changed."""
    from inferforge.ops import constraints, graph, steer

    raised, change = proposal.raised, proposal.raised.change
    why, evidence = _why(raised), tuple(raised.evidence)
    if change.add:
        if not (blob := proposal.batch):
            _book(caller).append(caller.actor, Begun(raised.id, blob := batch.keep(caller, *_drafts(caller, raised))))
        batch.make(caller, made := batch.kept(caller, blob), evidence)
        return [each.id for each in made.tasks]
    if change.drop:
        dropped = steer.drop(caller, change.drop, f"{why} {' '.join(evidence)}")
        return list(dict.fromkeys([change.drop, *(each.id for each in dropped)]))
    if shared := change.constrain:
        constraints.constrain(caller, shared.text, why, shared.gate, shared.workstreams, evidence)
    if change.link:
        graph.link(caller, change.link, why, evidence)
    if (edge := change.unlink) and any(each.ends == edge.ends for each in caller.store.load(owner(edge)).edges):
        graph.unlink(caller, edge, why, evidence)
    return change.touches


@operation("person")
def decide(caller: Caller, name: str, approved: bool, reason: str = "") -> dict[str, Any]:
    """If a rule refuses the change, the proposal goes on waiting."""
    from inferforge.loop.saving import checkpoint

    with locked(caller.store.lock("approvals")):
        found = _find(caller, name)
        raised, word = found.raised, "approved" if approved else "denied"
        if found.settled:
            raise ForgeError(f"proposal {raised.id} is already {found.view['decision']}.", rule="T7")
        if found.batch and not approved:
            hint = f"Finish that, and then drop what you do not want: iforge approve {raised.id}"
            raise ForgeError(f"{raised.id} was approved, and only some of its Tasks may be made.", hint, rule="T7")
        tasks = tuple(_apply(caller, found)) if approved else ()
        _book(caller).append(caller.actor, Settled(raised.id, approved, reason, tasks))
    told = Told(f"Your proposal {raised.id} is {word}. {reason[:MAX_REASON]} It was to {raised.line}")
    try:
        task = caller.store.update(raised.task, caller.actor, lambda now: [told] * (now.state in UNFINISHED))
        checkpoint(caller.workspace, task, caller.progress)
    except ForgeError as error:
        caller.progress.step(f"warning: its proposer was not told: {error}")
    return _find(caller, raised.id).view
