"""The decisions and the evidence behind a released profile, a rejected path, or any other Task (R4)."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from inferforge.errors import BadInput, ForgeError
from inferforge.graph import picture
from inferforge.graph.constraints import Constrained
from inferforge.graph.edges import edge_line, kind_of, reach
from inferforge.ops import proposals
from inferforge.ops.caller import Caller, operation
from inferforge.production import revisions
from inferforge.records.log import Record
from inferforge.store.constraints import book
from inferforge.store.index import Index, Row
from inferforge.tasks import events
from inferforge.tasks.events import AnyEvent, Edge
from inferforge.tasks.life import ANYONE


class Step(NamedTuple):
    at: datetime
    by: str
    text: str
    evidence: tuple[str, ...] = ()


def _subject(caller: Caller, name: str) -> tuple[str, revisions.Revision | None]:
    """A Task; or, for SERVICE or SERVICE@REVISION, the Task that brought that revision."""
    service, _, number = name.partition("@")
    if service not in caller.workspace.settings().services:
        return caller.store.resolve(name), None
    known = {str(each.number): each for each in revisions.book(caller.workspace, service).events()}
    revision = known.get(number or next(reversed(known), ""))
    if number and not revision:
        raise BadInput(f"{service} has no revision {number}.", f"It has: {', '.join(known) or 'none'}.")
    if not revision or not revision.task:
        raise ForgeError(f"no Release brought that revision of {service}: it is what forge.yaml declares.")
    return revision.task, revision


def steps_of(records: list[Record[AnyEvent]]) -> Iterator[Step]:
    asked, reasons = dict[str, str](), set[str]()

    def once(reason: str) -> str:
        """One decision may take several steps."""
        is_new = reason not in reasons
        reasons.add(reason)
        return f": {reason}" * bool(reason and is_new)

    for record in records:
        text, evidence = "", tuple[str, ...]()
        match event := record.event:
            case events.Created():
                text = f"froze its Contract{f', to follow {event.supersedes}' * bool(event.supersedes)}"
            case events.Linked() | events.Unlinked():
                verb, evidence = "drew" if isinstance(event, events.Linked) else "removed", event.evidence
                text = f"{verb} {edge_line(event.edge)}{once(event.reason)}"
            case events.Returned():
                text, evidence = f"made it Rework, after Task {event.by}", event.findings
            case events.Clarified() | events.Told():
                text = f"said: {event.text}"
            case events.Judged(verdict):
                text = "judged " + (verdict.line if verdict.is_of_a_change else f"it: {verdict.verdict}, {verdict.why}")
                reasons.add(verdict.line)
            case events.Voided(flag):
                text = f"voided evidence: {flag.line}"
            case events.Flagged(flags):
                text, evidence = "flagged it" if flags else "cleared its imports' flags", tuple(f.line for f in flags)
            case events.Shifting():
                text = f"began the step to {event.percent:g}%" if event.percent else "began the rollback"
            case events.Watched():
                text, evidence = event.fault or "found that step healthy", tuple(each.line for each in event.readings)
            case events.Shifted(fault) if fault:
                text = fault
            case events.Recalled():
                text = f"asked for a rollback: {event.reason}"
            case events.Requested():
                asked[event.subject] = event.action
            case events.Decided():
                action = asked.get(event.subject, "").partition("\n")[0]
                text = (
                    f"{'approved' if event.approved else 'denied'}: {action}{f' ({event.reason})' * bool(event.reason)}"
                )
            case events.Moved(to="delivered"):
                text = "accepted it"
            case events.Moved(to="rejected" | "handed_off" | "abandoned" | "superseded"):
                text = f"{event.to.replace('_', ' ')}{once(event.reason)}"
        if text:
            yield Step(record.at, record.actor, text, evidence)


@operation(*ANYONE)
def why(caller: Caller, name: str) -> dict[str, Any]:
    task_id, revision = _subject(caller, name)
    caller.look_at_all()
    causes: dict[str, list[str]] = {}

    def ask(index: Index) -> list[Row]:
        def before(node: str) -> list[str]:
            edges = (edge for edge in index.edges([node]) if edge.kind != "state" and edge.target == node)
            causes[node] = [edge.source for edge in edges if kind_of(edge.source) == "task"]
            return causes[node]

        return index.rows_of(list(reach(task_id, before)), None)

    chain = [row.id for row in sorted(caller.store.query(ask), key=lambda row: row.created)]
    behind = {*chain}
    order = picture.in_order(chain, [Edge(source, each, "handoff") for each in chain for source in causes[each]])
    tasks = [caller.read(each) for each in order]
    [subject] = (task for task in tasks if task.id == task_id)
    stream = subject.contract.workstream
    beside = caller.screened(caller.store.query(lambda index: index.rows_of(None, stream))) if stream else []
    imported = {each.task for each in subject.imports if subject.is_rollout}
    evaluated = (task for task in tasks if task.id in imported and task.contract.type == "evaluation")
    return {
        "id": task_id,
        "evaluated": next((f"Its Evaluation, {task.id}, is {task.state}: {task.reason}" for task in evaluated), None),
        "revision": revision,
        "chain": [
            {
                "id": task.id,
                "title": task.contract.title,
                "type": task.contract.type,
                "state": task.state,
                "reason": task.reason,
                "flags": task.flags,
                "goal": task.contract.goal,
                "imports": [each.task for each in task.imports],
                "steps": [step._asdict() for step in steps_of(caller.store.records(task.id))],
            }
            for task in tasks
        ],
        "constraints": [
            {"at": record.at, "by": record.actor, "constraint": each}
            for record in book(caller.store).records()
            if isinstance(each := record.event, Constrained) and any(map(each.is_known_to, tasks))
        ],
        "proposals": [each for each in proposals.history(caller) if each["decision"] and behind & {*each["tasks"]}],
        "not_taken": [
            row._asdict()
            for row in sorted(beside, key=lambda row: row.created)
            if row.state in ("rejected", "abandoned") and row.id not in behind
        ],
    }
