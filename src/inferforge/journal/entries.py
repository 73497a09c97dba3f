"""One shape for a Task, a note and an imported result. Searching, comparing, linking and recalling all read this."""

import re
from collections.abc import Iterable
from datetime import datetime
from math import isfinite
from typing import Any, Literal

import msgspec

from inferforge.journal.books import Cells, Imported, Noted
from inferforge.lines import flat
from inferforge.points.dimensions import dimensions
from inferforge.points.metrics import KERNEL, SERVING
from inferforge.records.log import Record
from inferforge.tasks.state import Task
from inferforge.tasks.verdict import Finding, Outcome, Verdict, weakest

Kind = Literal["task", "note", "import"]
HARNESS = "iforge"  # its name as a tool
_TITLE = 100  # characters of a note
_LAYOUT = {"pp": "PP", "cp": "CP", "attn_dp": "DP", "ep": "EP", "tp": "TP"}


class Attempt(msgspec.Struct, frozen=True):
    """One Verification of one candidate."""

    block: int
    changes: dict[str, Any]  # by dimension
    paths: tuple[str, ...]  # each is REPO/PATH
    verdict: Outcome
    why: str


class Entry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    kind: Kind
    title: str
    state: str  # a Task's; else `noted` or `imported`
    type: str  # the Task Type; else its kind
    created: datetime
    updated: datetime
    goal: str = ""
    conclusion: str = ""  # why it ended, its summary and its Handoff; or a note's words
    work: str = ""  # what its Loop Blocks and reviews said
    topics: tuple[str, ...] = ()  # a note's, or a Task's workstream and key
    dimensions: dict[str, Any] = {}  # of the Point at which `cells` were measured, or else of its baseline
    cells: Cells = {}  # of its result: see `result_of`
    baseline_cells: Cells = {}  # the other arm of that Verdict
    changes: dict[str, Any] = {}  # that made the one arm from the other
    headline: Finding | None = None  # the gate of that Verdict that says most
    attempts: tuple[Attempt, ...] = ()
    tools: tuple[str, ...] = ()  # each is NAME or NAME@VERSION
    data: tuple[str, ...] = ()  # the grants that a bound agent needs to read it (G6)
    verified: bool = False
    flagged: bool = False  # it rests on something that was retracted

    @property
    def caveat(self) -> str:
        """What a reader must know before trusting it. A rejection cites the harness's own measurements."""
        return "flagged" if self.flagged else "" if self.verified or self.state == "rejected" else "unverified"


def layouts(dimensions: dict[str, Any]) -> list[str]:
    """Each role's parallelism, like PP2-CP8-TP8."""
    roles: dict[str, dict[str, int]] = {}
    for name, value in dimensions.items():
        role, _, last = name.rpartition(".")
        if last in _LAYOUT and value != 1 and not is_setting(name):
            roles.setdefault(role, {})[last] = value
    return [
        "-".join(f"{word}{sizes[each]}" for each, word in _LAYOUT.items() if each in sizes) for sizes in roles.values()
    ]


def is_setting(dimension: str) -> bool:
    return ".args." in dimension or ".env." in dimension


def of_task(task: Task) -> Entry:
    contract, result = task.contract, result_of(task)
    point = (result and result.candidate) or task.baseline
    handoff = msgspec.structs.astuple(task.handoff) if task.handoff else ()
    rejections = (block.result.reject for block in task.blocks if block.result)
    findings = (each.text for review in task.reviews for each in review.findings or ())
    steps = (text for block in task.blocks for text in (block.sub_target, block.handoff))
    return Entry(
        id=task.id,
        kind="task",
        title=contract.title,
        state=task.state,
        type=contract.type,
        created=task.created,
        updated=task.updated,
        goal=_lines([contract.goal, *contract.context.notes, *contract.constraints, *task.clarifications]),
        conclusion=_lines([task.reason, task.summary, *rejections, *handoff]),
        work=_lines([*steps, *findings, *(task.returned.findings if task.returned else ())]),
        topics=tuple(filter(None, [contract.workstream, contract.key])),
        dimensions=dimensions(point) if point else {},
        cells=cells_of(result, "candidate") if result else {},
        baseline_cells=cells_of(result, "baseline") if result else {},
        changes=result.changes if result else {},
        headline=_headline(result) if result else None,
        attempts=tuple(
            Attempt(block.number, each.changes, each.paths, each.verdict, each.why)
            for block in task.blocks
            for each in block.verdicts
        ),
        tools=tuple(dict.fromkeys(tool for verdict in task.verdicts for tool in (*tools_of(verdict), *verdict.tools))),
        data=contract.context.data,
        verified=task.is_verified,
        flagged=bool(task.flags),
    )


def of_note(record: Record[Noted], data: Iterable[str] = (), *, flagged: bool = False) -> Entry:
    """`data` are the grants of its Task."""
    note = record.event
    return Entry(
        id=note.id,
        kind="note",
        title=flat(note.text.strip().partition("\n")[0], _TITLE),
        state="noted",
        type="note",
        created=record.at,
        updated=record.at,
        conclusion=note.text,
        work=_lines(f"{citation} {what}" for citation, what in note.evidence.items()),
        topics=note.topics,
        tools=(note.tool,) if note.tool else (),
        data=tuple(sorted({*data})),
        flagged=flagged,
    )


def of_import(record: Record[Imported], *, flagged: bool = False) -> Entry:
    result = record.event
    return Entry(
        id=result.id,
        kind="import",
        title=result.title,
        state="imported",
        type="import",
        created=record.at,
        updated=record.at,
        dimensions=result.dimensions,
        cells=result.cells,
        tools=(result.tool,),
        flagged=flagged,
    )


def result_of(task: Task) -> Verdict | None:
    """The Verdict whose figures stand for a Task: the one that verified it, or else the one that came closest."""
    return task.verdicts[-1] if task.is_verified and task.verdicts else task.best


def _headline(verdict: Verdict) -> Finding | None:
    """Of the gates with a figure, the first that did not pass, or else the first; in its worst cell."""
    if not (gates := [gate for gate in verdict.gates if gate.figure is not None and isfinite(gate.figure)]):
        return None
    first = min(gates, key=lambda gate: gate.verdict == "pass")
    return weakest([gate for gate in gates if (gate.expr, gate.verdict) == (first.expr, first.verdict)])


def cells_of(verdict: Verdict, arm: Literal["baseline", "candidate"]) -> Cells:
    """One arm's figures. Scores are in the cell "". Only where two checks share a metric has the second its name."""
    cells: Cells = {}
    owners: dict[tuple[str, str], str] = {}
    for found in (*verdict.effects, *verdict.gates):
        term = re.split(r"[\[<>)]", found.expr)[0].rpartition("(")[2].strip()
        check, metric = term.split(".", 1) if "." in term and term not in SERVING else ("", term)
        value, cell = getattr(found, arm), found.cell or ""
        is_grid_mean = not cell and metric in SERVING | KERNEL
        if value is not None and isfinite(value) and not is_grid_mean:
            owner = owners.setdefault((cell, metric), check)
            cells.setdefault(cell, {}).setdefault(metric if not owner or check in (owner, "") else term, value)
    return cells


def tools_of(verdict: Verdict) -> list[str]:
    """What measured it, and the engines that it measured."""
    runtimes = [point.runtime for point in (verdict.baseline, verdict.candidate) if point]
    named = [(HARNESS, verdict.tool), *((each.engine, each.version) for each in runtimes if each.engine != "command")]
    return list(dict.fromkeys(f"{name}@{version}" if version else name for name, version in named))


def _lines(texts: Iterable[str | None]) -> str:
    return "\n".join(dict.fromkeys(filter(None, texts)))
