"""`iforge journal note` and `retract`."""

from collections.abc import Iterator
from typing import Any

import click

from inferforge.cli.common import COUNT, Result, caller, command
from inferforge.cli.tasks_view import task_rows
from inferforge.cli.terminal import clean, one_line, style, to_type
from inferforge.ops import journal_notes


@command()
@click.argument("text")
@click.option(
    "--evidence",
    multiple=True,
    metavar="CITATION",
    help="[run 3], [run ID/3], [task ID] or [import ID]; from a person, a link too. At least one.",
)
@click.option("--task", "task_id", metavar="ID", help="The Task in which it was learnt.")
@click.option("--topic", "topics", multiple=True, metavar="WORD")
@click.option(
    "--tool", metavar="NAME[@VERSION]", help="It tells of a fault of this tool, and reaches all who use that."
)
def note(
    text: str, evidence: tuple[str, ...], task_id: str | None, topics: tuple[str, ...], tool: str | None
) -> Result:
    """Add a lesson, with its evidence. Later Tasks that it bears on are told of it."""
    made = journal_notes.note(caller(), text, evidence, task_id, topics, tool)
    cited = [one_line(f"{citation} is {what}", 400) for citation, what in made.evidence.items()]
    return Result(made, lambda: [f"Note {made.id} is recorded.", *(f"  {line}" for line in cited)])


def _retracted(found: dict[str, Any]) -> Iterator[str]:
    what = clean(found["what"])
    yield (
        f"Nothing is changed. To retract {what} would reach:" if found["preview"] else f"{found['id']} retracts {what}."
    )
    for task, row in zip(found["tasks"], task_rows(found["tasks"]), strict=True):
        yield row
        yield from (f"{'':10}{style('flagged')}: {one_line(how)}" for how in task["flags"])
        yield from (f"{'':10}void: {one_line(how)}" for how in task["voided"] if how not in task["flags"])
    yield from (f"{each['id']}  {style('flagged')}: {one_line(each['how'])}" for each in found["records"])
    for each in found["services"]:
        name = clean(each["name"])
        part = f"revision {each['revision']}" if each["revision"] else f"Release {each['task']}, which goes on,"
        way_back = to_type(" Production is untouched. To take it back", f"iforge rollback {name}")
        yield f"{name}: {part} is flagged.{way_back * each['is_live']}"
    if not (found["tasks"] or found["records"]):
        yield "Nothing is known to be built on it."
    if unsure := found["unsure"]:
        yield f"Not flagged, as they name it with no version on record: {' '.join(unsure)}"
        yield to_type("  If one used it", "iforge journal retract ID [--run N] --reason …")
    for task_id, why in found["missed"].items():
        yield f"{style('note')}: {task_id} was not reached, so repeat this later: {one_line(why)}"


@command()
@click.argument("name", metavar="[ID]", required=False)
@click.option("--verdict", type=COUNT, metavar="N", help="The Task's Nth verdict.  [default: its last]")
@click.option("--run", type=COUNT, metavar="N", help="One of the Task's numbered runs.")
@click.option("--tool", metavar="NAME@VERSION", help="All that this version measured or ran, now and later.")
@click.option("--reason", required=True)
@click.option("--dry-run", is_flag=True, help="Show what would be flagged, and change nothing.")
def retract(
    name: str | None, verdict: int | None, run: int | None, tool: str | None, reason: str, dry_run: bool
) -> Result:
    """Retract evidence, and flag all that is built on it. It cannot be undone, and never touches production.

    ID is a Task, an imported result or a note.
    """
    found = journal_notes.retract(caller(), reason, name, tool, verdict=verdict or 0, run=run or 0, preview=dry_run)
    return Result(found, lambda: _retracted(found))
