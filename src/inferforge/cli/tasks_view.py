"""Tasks, for people to read."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import asdict

from inferforge.cli.terminal import indented, one_line, style, table
from inferforge.cli.verdicts import change_lines, describe_point, verdict_lines
from inferforge.loop.driver import next_step
from inferforge.points.dimensions import show_value
from inferforge.tasks.state import Task


def task_rows(views: Sequence[dict[str, Any]], *, steps: bool = False) -> Iterator[str]:
    rows = [[view["id"], style(view["state"]), view["type"], one_line(view["title"], 70)] for view in views]
    for view, line in zip(views, table(rows), strict=True):
        yield line
        if steps:
            yield from (f"{'':10}{style(one_line(view['reason'], 300), 'dim')}",) if view["reason"] else ()
            yield from (f"{'':10}{style(view['next'], 'command')}",) if view["next"] else ()


def _section(title: str, lines: list[str]) -> list[str]:
    return ["", style(title, "bold"), *(out for line in lines for out in indented(line, "  "))] if lines else []


def gate_lines(task: Task) -> list[str]:
    added = [f"{expr}  ({origin})" for expr, origin in task.contract.added.items()]
    waived = [f"{name} is waived: {reason}" for name, reason in task.contract.waive.items()]
    return [*task.contract.acceptance, *added, *waived]


def task_lines(task: Task) -> Iterator[str]:
    contract = task.contract
    yield f"{style(one_line(contract.title), 'bold')}"
    links = [f"{word} {other}" for word, other in (("supersedes", task.supersedes), ("see", task.successor)) if other]
    yield "  ".join([task.id, contract.type, style(task.state), *links])
    yield from indented(task.reason, "")
    yield from _section("Goal", [contract.goal, *(f"Clarified: {text}" for text in task.clarifications)])
    yield from _section("Point", [describe_point(task.baseline)] if task.baseline else [])
    yield from _section("Starting Context", [f"{item.text}  ({item.status}, {item.source})" for item in task.context])
    scope = [f"{name}: {show_value(values)}" for name, values in contract.scope.may_change.items()]
    scope += [f"{len(contract.candidates)} listed candidate Points"] if contract.candidates else []
    yield from _section("Scope", [*scope, *contract.constraints])
    yield from _section("Acceptance", gate_lines(task))
    limits = {name: limit for name, limit in asdict(task.budget).items() if limit}
    yield from _section(
        "Budget", [f"{task.spent.get(name, 0):.3g} of {limit:g} {name}" for name, limit in limits.items()]
    )
    blocks = [f"{block.number}. {block.sub_target}\n   {block.handoff or 'still open'}" for block in task.blocks]
    yield from _section("Loop Blocks", blocks)
    yield from _section("Summary", [task.summary] if task.summary else [])
    verdicts = task.verdicts
    if task.baseline and not (verdicts and verdicts[-1].changes == task.changes):
        yield from _section("Candidate", change_lines(task.baseline, task.changes))
    if task.handoff:
        yield from _section("Follow-up Handoff", [f"{name}: {text}" for name, text in asdict(task.handoff).items()])
    if verdicts:
        yield from verdict_lines(verdicts[-1])
    if step := next_step(task):
        yield from ("", f"Next: {style(step, 'command')}")
