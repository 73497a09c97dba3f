"""Adding a shared constraint on the way, and lifting it (R4)."""

from collections.abc import Sequence
from functools import partial

from inferforge.delivery.linking import importers
from inferforge.delivery.successors import succeed
from inferforge.errors import BadInput, ForgeError
from inferforge.graph.constraints import Constrained, Lifted, Shared, constrained, in_force
from inferforge.ops import steer
from inferforge.ops.arguments import one_line, whole_id
from inferforge.ops.caller import Caller, operation
from inferforge.points.gates import spelt
from inferforge.store.constraints import book, constraints
from inferforge.store.index import Index, Row
from inferforge.store.store import new_id
from inferforge.tasks.contract import Contract
from inferforge.tasks.state import UNFINISHED, Task

MAX_TEXT = 400


def _bound(caller: Caller, constraint: Constrained) -> list[Task]:
    """The Tasks that it concerns: those that are unfinished, and each Evaluation whose Release has not started."""

    def ask(index: Index) -> list[Row]:
        rows = index.rows(UNFINISHED)
        waiting = [row.id for row in rows if row.type == "release"]
        judged = index.rows_of([edge.source for edge in index.edges(waiting) if edge.kind == "handoff"], None)
        return rows + [row for row in judged if row.type == "evaluation" and row.state in ("verified", "delivered")]

    def is_awaited(evaluation: str) -> bool:
        return any(each.contract.type == "release" and each.is_to_start for each in importers(caller.store, evaluation))

    rows = sorted((row for row in caller.store.query(ask) if constraint.binds(row.workstream)), key=lambda r: r.updated)
    return [caller.store.load(row.id) for row in rows if row.state in UNFINISHED or is_awaited(row.id)]


def checked(caller: Caller, shared: Shared, drafted: Sequence[Contract] = ()) -> Shared:
    """The constraint as it will be recorded. `drafted` are the Contracts that come with it."""
    text = one_line(shared.text, "a constraint", MAX_TEXT)
    for name in (workstreams := tuple(sorted({*shared.workstreams}))):
        caller.store.query(partial(Index.check_workstream, name=name, drafted={each.workstream for each in drafted}))
    if gate := shared.gate and spelt(shared.gate):
        new = Constrained(f'"{text}"', text, "", gate, workstreams)
        if drafted and not any(each.type == "evaluation" and new.binds(each.workstream) for each in drafted):
            raise BadInput("no drafted Evaluation would judge this gate.", "Draft one, or leave it out.")
        _check_gate(new, [] if drafted else _bound(caller, new))
    return Shared(text, gate or None, workstreams, shared.reason)


def _check_gate(constraint: Constrained, tasks: list[Task]) -> None:
    """A gate that no Evaluation can judge is a slip of the pen."""
    faults = []
    for task in (task for task in tasks if task.contract.type == "evaluation"):
        try:
            constrained(task.contract, [constraint])
            return
        except BadInput as error:
            faults.append(error)
    if faults:
        raise faults[0]


@operation("person")
def constrain(
    caller: Caller,
    text: str,
    reason: str,
    gate: str | None = None,
    workstreams: tuple[str, ...] = (),
    evidence: tuple[str, ...] = (),
) -> Constrained:
    """Tell the Tasks that exist. A gate is a material change, so an Evaluation that lacks it gets a successor (T4)."""
    shared = checked(caller, Shared(text, gate, workstreams))
    new = Constrained(new_id(), shared.text, reason, shared.gate, shared.workstreams, evidence)

    def same(known: list[Constrained]) -> list[Constrained]:
        return [each for each in known if (each.line, each.workstreams) == (new.line, new.workstreams)]

    book(caller.store).update(caller.actor, lambda had: [] if same(in_force(r.event for r in had)) else [new])
    [new, *_] = same(constraints(caller.store)) or [new]
    for task in _bound(caller, new):
        try:
            _impose(caller, new, caller.store.load(task.id))
        except ForgeError as error:
            caller.progress.step(f"warning: Task {task.id} is left as it is: {error}")
    return new


def _impose(caller: Caller, constraint: Constrained, task: Task) -> None:
    if task.contract.type == "evaluation" and not constraint.is_judged_by(task.contract):
        reason = f"constraint {constraint.id} was added: {constraint.line}"
        successor = succeed(caller.workspace, caller.actor, task, reason, caller.progress)
        caller.progress.step(f"Task {successor.id} takes the place of Evaluation {task.id}")
        if not constraint.is_judged_by(successor.contract) and constraint in constraints(caller.store):
            _impose(caller, constraint, successor)  # it was made just before, for something else
    elif task.state in UNFINISHED and not constraint.is_known_to(task):
        steer.clarify(caller, task.id, constraint.notice)


@operation("person")
def lift(caller: Caller, name: str, reason: str) -> Constrained:
    """Contracts that froze with it keep it."""
    known = {each.id: each for each in constraints(caller.store)}
    found = known[whole_id(name, known, "constraint in force")]
    book(caller.store).append(caller.actor, Lifted(found.id, reason))
    return found
