"""`iforge graph plan`, `drafts`, `propose` and `proposals`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import click

from inferforge.cli.common import AMOUNT, CHANNEL, COUNT, FILE, ID, Result, caller, command, not_blank, options
from inferforge.cli.drafts_view import batch_lines, batch_summary, batch_value, proposal_lines
from inferforge.cli.graph_edit import EDGE_OPTIONS
from inferforge.cli.outcomes import with_steps, worked_on
from inferforge.cli.terminal import clean, to_type
from inferforge.tasks.contract import DRAFTS
from inferforge.tasks.events import EdgeKind


@command()
@click.argument("goal", callback=not_blank)
@click.option("--point", type=FILE, help="The baseline, which the drafts take where they name none.")
@click.option("--repo", "repos", multiple=True, metavar="NAME", help="A repo of the Plan and its drafts.")
@click.option("--import", "imports", multiple=True, metavar="ID", help="A Task to start from.")
@click.option("--note", "notes", multiple=True, metavar="TEXT", help="What you know already.")
@click.option("--workstream", metavar="NAME")
@click.option("--agent", metavar="NAME", help="claude, codex, or one in forge.yaml.  [default: the first there]")
@click.option("--detach", is_flag=True, help="Leave it running, and return.")
@click.option("--blocks", type=COUNT, metavar="N", help="The Plan's own budget.  [default: 6]")
@click.option("--hours", type=AMOUNT, metavar="N", help="[default: 4]")
@options(*(click.option(f"--{name}", type=AMOUNT, metavar="N") for name in ("gpu-hours", "usd")))
def plan(goal: str, point: Path | None, workstream: str | None, agent: str | None, detach: bool, **more: Any) -> Result:
    """Make a Plan Task, and have an agent draft the Tasks that reach GOAL. You approve them before they exist.

    Exits as `iforge run` does: 5 if the drafts wait for your review.
    """
    from inferforge.ops import plans

    person = caller()
    context = {key: list(more.pop(key)) for key in ("repos", "imports", "notes")}
    where = {"point": os.path.relpath(point, person.workspace.root)} if point else {}
    keys = {"context": context | where, "workstream": workstream, "budget": {k: v for k, v in more.items() if v}}
    task, agent = plans.new(person, goal, agent, keys)
    if agent and not detach:
        person.progress.step(f"Plan {task.id} is made. If this is broken off: iforge run {task.id} --agent {agent}")
    if agent:
        return worked_on(person, task, agent, detach=detach)
    steps = {
        "No agent is named or configured. Have one draft it": f"iforge run {task.id} --agent claude",
        f"Or write plan.md and {DRAFTS} by hand": f'cd "$(iforge task path {task.id})"',
        "and then": f"iforge verify {task.id}; iforge approve {task.id}",
    }
    return with_steps(task, steps)


@command()
@ID
@click.argument("file", required=False)
def drafts(task_id: str, file: str | None) -> Result:
    """Check the drafts in a Task's folder, and show all that they would make. FILE is tasks.yaml unless named."""
    from inferforge.ops import plans

    found = plans.preview(caller(), task_id, file)

    def lines() -> Iterator[str]:
        yield from (batch_summary if CHANNEL else batch_lines)(found.batch)
        yield from ["It was edited after it had passed its checks."] * found.edited
        if found.text is not None:
            yield "This is what was approved."
        elif plans.is_offered(found.task) and not CHANNEL:
            yield to_type("Make them", f"iforge approve {found.task.id}")

    return Result(batch_value(found.batch) | {"edited": found.edited, "approved": found.text}, lines)


@command()
@ID
@click.option("--add", metavar="FILE", help="Add the Tasks in this drafts file, in the Task's folder.")
@click.option("--drop", metavar="ID", help="Abandon a Task, as `graph drop` does.")
@click.option("--link", nargs=2, metavar="FROM TO", help="Draw an edge. FROM is upstream.")
@click.option("--unlink", nargs=2, metavar="FROM TO", help="Remove one.")
@click.option("--kind", type=click.Choice(get_args(EdgeKind), False), help="Of the edge.  [default: handoff]")
@EDGE_OPTIONS
@click.option("--constrain", metavar="TEXT", help="Add a shared constraint.")
@click.option("--gate", metavar="EXPR", help="What each Evaluation must pass under it.")
@click.option("--workstream", "workstreams", multiple=True, metavar="NAME", help="One that it binds.  [default: all]")
@click.option("--reason", required=True, callback=not_blank)
@click.option("--evidence", multiple=True, metavar="CITATION", help="'[run 3]' or '[task ID]'. At least one.")
def propose(task_id: str, reason: str, evidence: tuple[str, ...], **words: Any) -> Result:
    """Propose one change to the graph, from the Task ID. It goes on working, and a person decides."""
    from inferforge.ops import proposals

    asker = caller()
    view = proposals.propose(asker, task_id, proposals.change_named(asker, **words), reason, list(evidence))
    return Result(view, lambda: [clean(proposals.receipt(view))] if CHANNEL else proposal_lines(view))


@command()
@click.argument("proposal", required=False)
@click.option("--all", "everything", is_flag=True, help="With those that are decided.")
def proposals(proposal: str | None, everything: bool) -> Result:
    """List the proposals that wait for you; or show one, with all that it would make."""
    from inferforge.ops.proposals import history, pending, show

    if proposal:
        view, batch = show(caller(), proposal)
        value = view | {"drafts": batch and batch_value(batch)}
        return Result(value, lambda: [*([*batch_lines(batch), ""] if batch else []), *proposal_lines(view)])
    found = (history if everything else pending)(caller())
    return Result(found, lambda: [line for view in found for line in proposal_lines(view)] or ["No proposal waits."])
