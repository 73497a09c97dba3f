"""`iforge graph rework` and `compare`."""

from collections.abc import Iterator

import click

from inferforge.cli.common import ID, Number, Result, caller, command
from inferforge.cli.terminal import clean, one_line, style, table, to_type
from inferforge.delivery.compare import MARGIN, Figure, Group
from inferforge.ops import delivery
from inferforge.points.traffic import short_labels
from inferforge.points.units import show_figure
from inferforge.wording.verdicts import describe_point, show_change, show_interval


@command()
@ID
@click.option("--task", "tasks", multiple=True, metavar="ID", help="A Code Task at fault.  [default: by the evidence]")
@click.option("--drop", multiple=True, metavar="ID", help="An import to go on without.")
@click.option("--reason", default="", help="It is recorded.")
def rework(task_id: str, tasks: tuple[str, ...], drop: tuple[str, ...], reason: str) -> Result:
    """Return what an Integration, Evaluation or Release found wanting, to successors of the Tasks at fault."""
    from inferforge.ops.views import brief

    made = delivery.rework(caller(), task_id, tasks, drop, reason)

    def lines() -> Iterator[str]:
        rows = [[t.id, t.contract.type, f"follows {t.supersedes}", one_line(t.contract.title, 60)] for t in made]
        yield from table(rows)
        yield to_type("Next", "iforge graph run")

    return Result([brief(task) | {"supersedes": task.supersedes, "returned": task.returned} for task in made], lines)


@command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--workstream", metavar="NAME", help="Its verified Tasks.")
@click.option(
    "--margin",
    type=Number(0, 50),
    default=MARGIN,
    show_default=True,
    metavar="PERCENT",
    help="A smaller difference is a tie.",
)
def compare(ids: tuple[str, ...], workstream: str | None, margin: float) -> Result:
    """Set candidates side by side by their measured effects. By default, every verified Task's."""
    groups = delivery.compare(caller(), ids, workstream, margin)

    def lines() -> list[str]:
        found = [line for group in groups for line in _group_lines(group)]
        return found[1:] or ["No verified Task has a measured figure to compare."]

    return Result(groups, lines)


def _group_lines(group: Group) -> Iterator[str]:
    code = [f"{name} at {commit[:10]}" for name, commit in group.commits.items()]
    about = ", ".join([*([describe_point(group.baseline)] if group.baseline else []), *code])
    yield from ("", style(clean(f"Against {about or 'a baseline with no Point'}"), "bold"))
    if group.differs:
        yield "  These are not ranked against the first table's, as the baseline differs in:"
        yield from (f"    {one_line(f'{name}: {a} → {b}')}" for name, (a, b) in group.differs.items())
    rows = []
    for place, each in enumerate(group.candidates):
        mark = "dominated by " + ", ".join(f"#{n + 1}" for n in each.dominated_by) if each.dominated_by else ""
        same = f" (as in {', '.join(each.same_as)})" * bool(each.same_as)
        what = f"{one_line(each.title, 40)}: {one_line(each.what, 80)}{same}"
        rows.append([f"#{place + 1}", each.id, style(each.verdict), "winner" if place == group.winner else mark, what])
    yield from table(rows, indent="  ")
    figures = {key: figure for each in group.candidates for key, figure in each.figures.items()}
    rows = [[style(word, "dim") for word in ("", "better", *(row[0] for row in rows))]]
    labels = short_labels(cell for figure in figures.values() for cell in figure.cells)
    for key, figure in figures.items():
        where = [f"mean of {len(figure.cells)} cells"] if figure.cells[1:] else map(labels.__getitem__, figure.cells)
        name = figure.name + "".join(f"[{each}]" for each in where if each and len(labels) > 1)
        cells = (_cell(each.figures.get(key)) for each in group.candidates)
        rows.append([clean(name), "higher" if figure.better > 0 else "lower", *cells])
    yield from ("", *table(rows, indent="  "), "")
    if len({(figure.name, figure.cells) for figure in figures.values()}) < len(figures):
        yield f"{style('note')}: Rows of one name are checks that differ in their settings, data or Point."
    if len({each.tool for each in group.candidates}) > 1:
        yield f"{style('note')}: They were measured by different versions of the tool."
    if group.winner is not None:
        yield f"#{group.winner + 1} wins: it is shown better in some figure, and no worse in any."
    elif any(each.figures.keys() != figures.keys() for each in group.candidates):
        yield "No single winner: they were not all measured in the same figures. Name those that were, by their ids."
    elif group.candidates[1:]:
        yield "No single winner: none is shown better in some figure and no worse in all."


def _cell(figure: Figure | None) -> str:
    if not figure:
        return "not measured"
    found, bounds = figure.found, show_interval(figure.found)
    return (show_change(found) or show_figure(found.candidate, found.unit)) + f" ({bounds})" * bool(bounds)
