"""What recurs in the Journal's delta. It is a reason to look, and proves nothing (J3, S4)."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from inferforge.errors import ForgeError
from inferforge.lines import flat
from inferforge.skills import baseline, given
from inferforge.tasks.state import Task
from inferforge.workspace.root import Workspace

Kind = Literal["command", "failure", "unused"]
SHOWN, CITED = 5, 3  # findings of each kind, and citations of each
WIDTH = 200
_WORDS = {
    "command": "Run in {count} Tasks: {what}",
    "failure": "Failed alike in {count} Tasks: {what}",
    "unused": "Given to {count} Tasks, and opened by none: the Skill {what}",
}


class Finding(NamedTuple):
    kind: Kind
    what: str
    tasks: int
    citations: list[str]

    @property
    def line(self) -> str:
        return f"{_WORDS[self.kind].format(count=self.tasks, what=self.what)} {' '.join(self.citations)}"


def scan(workspace: Workspace, tasks: Sequence[Task]) -> list[Finding]:
    """What two Tasks or more have in common. One with governed data is left out, as its records may show that."""
    seen: dict[tuple[Kind, str], dict[str, tuple[str, str]]] = defaultdict(dict)
    opened, current = set[str](), baseline.peek(workspace).items
    for task in (task for task in tasks if not task.contract.context.data):
        use = given.used(workspace, task)
        opened.update(use.opened)
        for kind, what, citation in _signs(workspace, task):
            shape = re.sub(r"\b[0-9a-f]{7,}\b|\d+(\.\d+)?", "N", what.replace(task.id, "ID"))
            seen[kind, shape].setdefault(task.id, (what, citation))
        for key in use.given if use.is_known else ():
            seen["unused", key][task.id] = key, _cite(task)
    found = [
        Finding(kind, next(iter(each.values()))[0], len(each), [citation for _, citation in each.values()][:CITED])
        for (kind, key), each in sorted(seen.items(), key=lambda pair: -len(pair[1]))
        if len(each) > 1 and (kind != "unused" or key in current.keys() - opened)
    ]
    return [each for kind in _WORDS for each in [one for one in found if one.kind == kind][:SHOWN]]


def _signs(workspace: Workspace, task: Task) -> Iterator[tuple[Kind, str, str]]:
    retracted = {each.run for each in task.voided}
    for number, run in enumerate(task.executions, 1):
        if number not in retracted:
            citation = f"[run {task.id}/{number}]"
            if f"{task.id}/skills/tools/" not in run.command:  # that is a Tool already
                yield "command", flat(run.command, WIDTH), citation
            if run.code:
                said = ""
                with suppress(ForgeError):  # blobs are not in every clone
                    said = workspace.store.journal.blobs.get(run.output)[-2000:].decode(errors="replace")
                last = said.strip().rpartition("\n")[2] or f"{run.command}: exit {run.code}"
                yield "failure", flat(last, WIDTH), citation
    for verdict in task.verdicts if not task.voided else ():
        if verdict.falls_short:
            yield "failure", flat(verdict.why, WIDTH), _cite(task)


def _cite(task: Task) -> str:
    return f"[task {task.id}]" if task.best else f"(Task {task.id}, which has no verdict to cite)"
