"""`iforge graph link`, `unlink`, `drop`, `constrain` and `lift`."""

from typing import get_args

import click

from inferforge.cli.common import ID, Result, caller, command, not_blank, options
from inferforge.cli.terminal import clean
from inferforge.graph.edges import edge_line
from inferforge.ops import graph
from inferforge.tasks.contract import Ending
from inferforge.tasks.events import Control, EdgeKind

EDGE_OPTIONS = options(
    click.option("--also", multiple=True, type=click.Choice(get_args(Ending)), help="Import FROM if it ends so, too."),
    click.option("--does", type=click.Choice(get_args(Control)), help="What a Control edge does.  [default: triggers]"),
)
_ENDS = options(
    click.argument("source", metavar="FROM"),
    click.argument("target", metavar="TO"),
    click.option("--kind", type=click.Choice(get_args(EdgeKind), False), default="handoff", show_default=True),
    click.option("--reason", default="", help="It is recorded."),
)


@command()
@_ENDS
@EDGE_OPTIONS
def link(source: str, target: str, kind: EdgeKind, reason: str, also: tuple[Ending, ...], does: Control) -> Result:
    """Draw an edge. FROM is upstream. A node is a Task's id, repo:NAME or external:NAME."""
    graph.link(person := caller(), edge := graph.edge_named(person, source, target, kind, also, does), reason)
    return Result(edge, lambda: [f"Linked {clean(edge_line(edge))}"])


@command()
@_ENDS
def unlink(source: str, target: str, kind: EdgeKind, reason: str) -> Result:
    """Remove an edge. A Task that has started keeps its imports."""
    edge = graph.unlink(person := caller(), graph.edge_named(person, source, target, kind), reason)
    return Result(edge, lambda: [f"Removed {clean(edge_line(edge))}"])


@command()
@ID
@click.option("--reason", required=True, callback=not_blank)
def drop(task_id: str, reason: str) -> Result:
    """Give up a Task and what cannot do without it. An Integration of others goes on without it."""
    from inferforge.cli.tasks_view import task_rows
    from inferforge.ops import steer, views

    briefs = [views.brief(task) for task in steer.drop(caller(), task_id, reason)]
    return Result(briefs, lambda: task_rows(briefs) if briefs else ["It is closed, and nothing waits for it."])


@command()
@click.argument("text", callback=not_blank)
@click.option("--reason", required=True, callback=not_blank)
@click.option("--gate", metavar="EXPR", help="What every Evaluation must pass, like 'ttft.p99 <= 800ms'.")
@click.option("--workstream", "workstreams", multiple=True, metavar="NAME", help="[default: every Task]")
def constrain(text: str, reason: str, gate: str | None, workstreams: tuple[str, ...]) -> Result:
    """Add a constraint that Tasks share. Only its --gate is judged."""
    from inferforge.cli.graph_show import constraint_line
    from inferforge.ops import constraints

    made = constraints.constrain(caller(), text, reason, gate, workstreams)
    return Result(made, lambda: [constraint_line(made)])


@command()
@click.argument("constraint")
@click.option("--reason", required=True, callback=not_blank)
def lift(constraint: str, reason: str) -> Result:
    """End a shared constraint. Contracts that froze with it keep it."""
    from inferforge.ops import constraints

    lifted = constraints.lift(caller(), constraint, reason)
    return Result(lifted, lambda: [f"Lifted {lifted.id}."])
