"""Making a Capability Task (S4). A trigger makes one, and changes nothing else."""

from typing import Any, NamedTuple

import msgspec

from inferforge.capability import copy, rules
from inferforge.capability.scan import Finding, scan
from inferforge.capability.triggers import Survey, Trigger
from inferforge.config.yamlfile import Unwritten
from inferforge.errors import BadInput, ForgeError
from inferforge.graph.edges import EXTERNAL
from inferforge.loop.executor import named
from inferforge.ops import code, define
from inferforge.ops.caller import Caller, operation
from inferforge.ops.inputs import read_documents
from inferforge.records.files import locked, write_whole
from inferforge.skills import baseline
from inferforge.skills.read import write_item
from inferforge.tasks.contract import DECISIONS, SKILLS
from inferforge.tasks.events import Edge, Linked
from inferforge.tasks.state import Task
from inferforge.workspace.checkout import remove

BUDGET = {"blocks": 6, "hours": 12}
_GOAL = "Decide on the evidence which Skills and Tools to Add, Update, Merge or Retire, if any."


class Scanned(NamedTuple):
    tasks: int  # in the delta
    findings: list[Finding]
    due: list[Trigger]


@operation("person")
def look(caller: Caller) -> Scanned:
    survey = Survey(caller.workspace)
    return Scanned(survey.finished(survey.accepted)[1], scan(caller.workspace, survey.delta), survey.triggers())


def _make(caller: Caller, title: str, triggers: list[Trigger], **check: bool) -> Task:
    data: dict[str, Any] = {"title": title, "type": "capability", "goal": _GOAL, "budget": BUDGET}
    data["verification"] = {"decisions": {"kind": "decisions", **check}}
    [frozen] = read_documents([Unwritten(data)], caller.workspace, caller.progress)
    edges = [Linked(Edge(EXTERNAL + name, frozen.id, "control", does="triggers"), why) for name, why in triggers]
    return define.record(caller, frozen, edges)


@operation("person")
def new(caller: Caller, agent: str | None, *, if_due: bool, every_skill: bool) -> tuple[Task | None, str]:
    """The Task and why it was made; or, `if_due`, perhaps none, and why not."""
    if agent:
        named(caller.workspace, agent).check_installed()
    with locked(caller.store.lock("capability")):
        survey = Survey(caller.workspace)
        if if_due and survey.open:
            return None, f"Capability Task {survey.open[0].id} is still {survey.open[0].state}."
        if not (triggers := survey.triggers()) and if_due:
            return None, "No Capability Task is due."
        triggers += [Trigger("person", "a person asked for it")] * (not if_due)
        task = _make(caller, "Review the Skills and Tools", triggers, every_skill=every_skill)
    return task, "; ".join(trigger.reason for trigger in triggers)


@operation("person")
def adopt(caller: Caller) -> Task:
    """A Task whose candidate is all that differs on disk, with a plain decision for each."""
    drift, old = baseline.drift(caller.workspace), baseline.peek(caller.workspace).items
    if invalid := [each for each in drift if each.change == "invalid"]:
        raise BadInput(invalid[0].fault)
    if not baseline.is_taken(caller.workspace):
        raise ForgeError("there is no baseline yet.", "The first Task to start takes it from what is then on disk.")
    if not drift:
        raise ForgeError("nothing on disk differs from the baseline.", "See what it has: iforge skill list")
    task = _make(caller, "Adopt the Skills and Tools on disk", [Trigger("person", "edits on disk")], scan=False)
    folder, new = code.folder(caller, task.id), dict(old)
    for each in drift:
        remove(place := folder / SKILLS / copy.path_of(each.key))
        new.pop(each.key, None)
        if each.item:
            write_item(new.setdefault(each.key, each.item), place)
    decisions = rules.for_changes(old, new, "It was changed on disk, outside any Task.")
    entries = ("- " + "  ".join(f"{k}: {_json(v)}\n" for k, v in msgspec.to_builtins(d).items()) for d in decisions)
    write_whole(folder / DECISIONS, "".join(entries).encode())
    return caller.store.load(task.id)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
