"""Constraints that Tasks share. A Contract takes in those in force when it freezes."""

from collections.abc import Iterable

from msgspec.structs import replace

from inferforge.errors import BadInput
from inferforge.points.gates import parse_gate
from inferforge.points.schema import Schema, Text
from inferforge.tasks.acceptance import measures
from inferforge.tasks.contract import Contract
from inferforge.tasks.events import Event
from inferforge.tasks.state import Task


class Shared(Schema, frozen=True):
    """A shared constraint, as it is drafted or proposed."""

    text: Text
    gate: Text | None = None
    workstreams: tuple[Text, ...] = ()
    reason: str = ""


class Constrained(Event, frozen=True):
    """It is stored: add fields with defaults, and change none."""

    id: str
    text: str
    reason: str
    gate: str | None = None  # what each Evaluation must pass
    workstreams: tuple[str, ...] = ()  # none is all
    evidence: tuple[str, ...] = ()

    def binds(self, workstream: str | None) -> bool:
        return not self.workstreams or workstream in self.workstreams

    def is_judged_by(self, contract: Contract) -> bool:
        return not self.gate or self.gate in (*contract.acceptance, *contract.added)

    def is_known_to(self, task: Task) -> bool:
        return self.line in task.contract.constraints or self.notice in task.clarifications

    @property
    def line(self) -> str:
        return f"{self.text} ({self.gate})" if self.gate else self.text

    @property
    def notice(self) -> str:
        """What a Task whose Contract froze earlier is told."""
        return f"Constraint: {self.line}"


class Lifted(Event, frozen=True):
    id: str
    reason: str


def in_force(events: Iterable[Constrained | Lifted]) -> list[Constrained]:
    found: dict[str, Constrained] = {}
    for event in events:
        if isinstance(event, Constrained):
            found[event.id] = event
        else:
            found.pop(event.id, None)
    return list(found.values())


def constrained(contract: Contract, constraints: Iterable[Constrained]) -> Contract:
    """The Contract with the words of each constraint that binds it; an Evaluation's, with its gate too."""
    for each in (each for each in constraints if each.binds(contract.workstream)):
        contract = replace(contract, constraints=tuple(dict.fromkeys((*contract.constraints, each.line))))
        if contract.type == "evaluation" and each.gate and not each.is_judged_by(contract):
            try:
                parse_gate(each.gate, measures(contract))
            except BadInput as error:
                message = f"constraint {each.id} asks for {each.gate}, which this Evaluation cannot judge: "
                raise BadInput(message + error.message, error.hint, rule="R4", at=("verification",)) from None
            contract = replace(contract, added=contract.added | {each.gate: f"constraint {each.id}"})
    return contract
