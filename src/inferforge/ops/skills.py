"""Looking at the Skills and Tools, and running a Tool (S1 to S3)."""

import shlex
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from inferforge.errors import BadInput, ForgeError, suggest
from inferforge.ops.caller import Caller, operation
from inferforge.records.log import Record
from inferforge.skills import baseline, given, versions
from inferforge.skills.baseline import Adopted, Baseline, Drift
from inferforge.skills.read import Item, Items
from inferforge.tasks.contract import DECISIONS
from inferforge.tasks.events import Executed
from inferforge.tasks.life import ANYONE
from inferforge.tasks.state import Task

if TYPE_CHECKING:
    from inferforge.capability.rules import Decision


class Checked(NamedTuple):
    version: str
    drift: list[Drift]  # in `skills/`, the repos and this package
    strays: list[Drift]


@operation(*ANYONE)
def listed(caller: Caller, task_id: str | None = None, version: str | None = None) -> Baseline:
    """What a Task was given, or a version, or the baseline. A bound agent sees only what its own Task was given."""
    workspace = caller.workspace
    if version and (task_id or caller.task):
        raise BadInput("a Task has the version that it recorded.", "Leave out --version.")
    if task_id := caller.task or task_id:
        if not (task := caller.read(task_id)).started:
            raise BadInput(f"Task {task.id} has not started, and gets its Skills when it does.", "Leave out --task.")
        return Baseline(task.skills, given.given(workspace, task))
    if version:
        return Baseline(version := versions.resolve(workspace, version), versions.load(workspace, version))
    return baseline.peek(workspace)


@operation(*ANYONE)
def show(caller: Caller, name: str, task_id: str | None = None, version: str | None = None) -> tuple[str, Item]:
    version, items = listed(caller, task_id, version)
    return version, _named(items, name, "Skill or Tool")


def _named(items: Items, name: str, what: str) -> Item:
    """By its key, or by a name that only one has."""
    key = name.replace(".", "/")
    found = [items[key]] if key in items else [item for item in items.values() if item.name == name]
    if len(found) != 1:
        message = f'{"more than one" if found else "no"} {what} here is called "{name}".'
        raise BadInput(message, suggest("", [item.key for item in found]) or suggest(name, items))
    return found[0]


@operation("person")
def history(caller: Caller) -> list[Record[Adopted]]:
    return baseline.history(caller.workspace) if baseline.is_taken(caller.workspace) else []


@operation("person")
def decided(caller: Caller, task_id: str) -> tuple[Task | None, list["Decision"]]:
    """A Task of the history, and its decisions. Either may be damaged, and a clone has no blobs."""
    from inferforge.capability.decisions import decisions_of

    task = None
    with suppress(ForgeError):
        task = caller.store.load(task_id)
        if task.verdicts and DECISIONS in task.verdicts[-1].artifacts:
            return task, decisions_of(caller.workspace, task)
    return task, []


@operation("person")
def drift(caller: Caller) -> list[Drift]:
    return baseline.drift(caller.workspace)


@operation("person")
def check(caller: Caller) -> Checked:
    from inferforge.skills.strays import strays

    version, items = baseline.peek(caller.workspace)
    return Checked(version, drift(caller), list(strays(caller.workspace, items)))


@operation(*ANYONE, own=True)
def run_tool(
    caller: Caller, task_id: str, name: str, args: list[str], repo: str | None, show: Callable[[str], None]
) -> tuple[int, Executed]:
    """As `exec` would, from the version that the Task recorded. No shell reads the arguments."""
    from inferforge.ops import executing, recording

    workspace, task = caller.workspace, caller.store.load(task_id)
    items = versions.load(workspace, task.skills) if task.started else baseline.peek(workspace).items
    tool = _named({key: item for key, item in items.items() if item.kind == "tool"}, name, "Tool")
    if tool.is_own:
        raise BadInput(f"{name} is a command of its own.", f"See: {tool.command} --help")
    task, _ = recording.at_work(caller, task)
    given.place(workspace, task)
    folder = given.folders(workspace, task, given.given(workspace, task))[tool.key]
    words = [str(folder / w) if w.startswith("./") and w[2:] in tool.files else w for w in shlex.split(tool.command)]
    return executing.execute(caller, task.id, [*words, *args], repo, show)
