"""Looking at the Task Graph, and finding what is wrong with it."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from inferforge.delivery.readiness import hindrance
from inferforge.errors import Waiting
from inferforge.graph import picture as pictures
from inferforge.graph.edges import kind_of
from inferforge.graph.picture import Node, Picture
from inferforge.graph.ready import NotYet, is_withdrawn
from inferforge.ops.caller import Caller, operation
from inferforge.store.constraints import constraints
from inferforge.store.index import Index, Row
from inferforge.tasks.contract import JUDGES
from inferforge.tasks.events import Edge
from inferforge.tasks.life import ANYONE
from inferforge.tasks.state import UNFINISHED


class Trouble(NamedTuple):
    task: str
    rule: str | None
    message: str
    hint: str = ""
    is_fault: bool = True


class Window(NamedTuple):
    picture: Picture
    centre: Node | None
    latest: str | None  # the Task that changed last
    sizes: dict[str | None, int]  # of every workstream, the most recently changed first
    is_cut: bool
    beyond: Counter[str]  # how many of each Task's imports are not in the picture


def _whole(caller: Caller) -> tuple[list[Row], list[Edge]]:
    """Every Task, oldest first, and every edge."""
    caller.look_at_all()
    rows, edges = caller.store.query(lambda index: (index.rows(), index.edges()))
    return sorted(caller.screened(rows), key=lambda row: row.created), edges


@operation(*ANYONE)
def show(caller: Caller, task_id: str | None = None, workstream: str | None = None) -> Picture:
    return window(caller, task_id, workstream).picture


@operation(*ANYONE)
def window(caller: Caller, task_id: str | None, workstream: str | None, most: int | None = None) -> Window:
    """The `most` recently changed Tasks; or with `task_id`, the nearest to it. It reads no other's row or edges."""
    caller.look_at_all()
    centre, limit = caller.store.resolve(task_id) if task_id else None, most or -1

    def ask(index: Index) -> tuple[dict[str | None, int], list[Row], list[Edge], bool]:
        if workstream:
            index.check_workstream(workstream)
        sizes = index.workstreams()
        if centre:
            near = pictures.around(centre, lambda node: index.edges_at(node, limit), most and most + 1)
            rows, is_cut = index.rows_of(near[:most], workstream), near[:most] != near
        else:
            rows = index.rows_of(None, workstream, limit)
            is_cut = len(rows) < (sizes.get(workstream, 0) if workstream else sum(sizes.values()))
        return sizes, rows, index.edges([row.id for row in rows]), is_cut

    sizes, rows, edges, is_cut = caller.store.query(ask)
    nodes = [
        Node(row.id, "task", row.title, row.type, row.state, row.reason, row.workstream, row.flagged)
        for row in sorted(caller.screened(rows), key=lambda row: row.created)
    ]
    streams = {node.workstream for node in nodes} or {None}
    drawn = pictures.picture(
        nodes, edges, [each for each in constraints(caller.store) if any(map(each.binds, streams))]
    )
    beyond = Counter(edge.target for edge in {*edges} - {*drawn.edges} if edge.kind == "handoff")
    marked = next((node for node in nodes if node.id == centre), None)
    return Window(drawn, marked, rows[0].id if rows else None, sizes, is_cut, beyond)


@operation(*ANYONE)
def check(caller: Caller) -> list[Trouble]:
    """What breaks a rule, or can never start as things stand; and what started on work that was since withdrawn."""
    listed, edges = _whole(caller)
    rows = {row.id: row for row in listed}
    found = [Trouble(row.id, None, row.reason, "iforge doctor") for row in listed if row.state == "damaged"]
    for row in (each for each in listed if each.flagged):
        message = f"it is {row.state}, and flagged by the retraction {row.flagged}."
        found.append(Trouble(row.id, "V5", message, f"iforge task show {row.id}", is_fault=False))
    if circle := pictures.cycle(edges):
        hint = f"iforge graph unlink {circle[0]} {circle[1]}"
        found.append(Trouble(circle[0], "R2", f"Handoff edges go in a circle: {' → '.join(circle[:20])}.", hint))
    for edge in edges:
        for end, other in ((edge.source, edge.target), (edge.target, edge.source)):
            if kind_of(end) == "task" and end not in rows:
                found.append(Trouble(other, "R1", f"it has an edge with Task {end}, which is not in this Journal."))
    return [*found, *_unstartable(caller, rows, [edge for edge in edges if edge.kind == "handoff"])]


def _unstartable(caller: Caller, rows: dict[str, Row], handoffs: list[Edge]) -> Iterator[Trouble]:
    load = cache(caller.store.load)
    known = [(rows[edge.source], rows[edge.target]) for edge in handoffs if edge.source in rows]
    suspects = {target.id for source, target in known if source.state not in (*UNFINISHED, "verified", "delivered")}
    suspects |= {target.id for source, target in known if source.flagged}
    for row in rows.values():
        if row.state in UNFINISHED and (row.id in suspects or row.type in (*JUDGES, "release")):
            error = None if load(row.id).started else hindrance(caller.workspace, load(row.id))
            if error and not isinstance(error, NotYet | Waiting):
                yield Trouble(row.id, error.rule, error.message, error.hint)
    for source, target in known:
        if is_withdrawn(source.state, target.state) and load(target.id).started:
            yield Trouble(target.id, "R4", f"it started on Task {source.id}, now {source.state}.", is_fault=False)
