"""`iforge graph show`, `check` and `why`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import click
import msgspec

from inferforge.cli.common import Result, caller, command
from inferforge.cli.terminal import clean, one_line, style, table, to_type
from inferforge.graph import drawing
from inferforge.graph.constraints import Constrained
from inferforge.graph.edges import kind_of
from inferforge.graph.picture import Picture
from inferforge.ops import graph_views

_MARGIN = " " * 12
_SHOWN = 6  # of one Task's imports


def constraint_line(each: Constrained) -> str:
    return one_line(f"{each.id}  {each.line}, for {', '.join(each.workstreams) or 'every workstream'}", 600)


def _text(picture: Picture) -> Iterator[str]:
    imports, notes = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for edge in picture.edges:
        if edge.kind == "handoff":
            imports[edge.target].append(edge.source)
        elif kind_of(edge.target) != "task":
            notes[edge.source].append(f"{edge.does or 'writes'} {edge.target}")
        else:
            passive = {"triggers": "triggered by", "returns": "returned by", "redirects": "follows", None: "reads"}
            notes[edge.target].append(f"{passive[edge.does]} {edge.source}")
    every = [set(notes[node.id]) for node in picture.nodes if node.kind == "task"]
    common = set.intersection(*every) if every[2:] else set()
    for workstream, nodes in picture.workstreams.items():
        if tasks := [node for node in nodes if node.kind == "task"]:
            yield style(one_line(workstream or "No workstream"), "bold")
            rows = [[node.id, style(node.state or ""), node.type or "", one_line(node.title, 60)] for node in tasks]
            for node, line in zip(tasks, table(rows, indent="  "), strict=True):
                sources = imports[node.id]
                arrows = [f"⇐ {' '.join(sources[:_SHOWN])}{' …' * bool(sources[_SHOWN:])}"] * bool(sources)
                why = [node.reason] * (node.state in (*drawing.NOT_TAKEN, "waiting", "damaged"))
                yield line
                yield from [f"{_MARGIN}{style('flagged')} by {clean(node.flagged)}"] if node.flagged else ()
                own = [note for note in notes[node.id] if note not in common]
                for text in filter(None, ["; ".join([*arrows, *own]), *why]):
                    yield _MARGIN + style(one_line(text, 200), "dim")
            yield ""
    if picture.constraints:
        yield from (style("Constraints", "bold"), *(f"  {constraint_line(each)}" for each in picture.constraints), "")
    yield from [one_line(f"Each of these: {'; '.join(sorted(common))}.", 400)] * bool(common)
    count = len(every)
    yield (
        f"{count:,} Task{'s' * (count != 1)}. ⇐ marks what one imports."
        if count
        else "No Tasks. iforge graph plan GOAL"
    )


@command()
@click.argument("task_id", metavar="[ID]", required=False)
@click.option("--workstream", metavar="NAME")
@click.option("--format", "form", type=click.Choice(["text", "mermaid", "dot", "json"], False), default="text")
def show(task_id: str | None, workstream: str | None, form: str) -> Result:
    """Show the graph; with ID, what that Task needs and what needs it."""
    picture = graph_views.show(caller(), task_id, workstream)
    if form == "json":
        return Result(picture, lambda: [msgspec.json.format(msgspec.json.encode(picture)).decode()])
    return Result(picture, lambda: {"text": _text, "mermaid": drawing.mermaid, "dot": drawing.dot}[form](picture))


@command()
def check() -> Result:
    """Find what breaks the graph's rules, or can never start. Exits 1 if anything does."""
    found = graph_views.check(caller())

    def lines() -> Iterator[str]:
        for each in found:
            rule = f" [{each.rule}]" * bool(each.rule)
            yield f"{each.task}  {style('fault' if each.is_fault else 'note')}{rule}  {one_line(each.message, 600)}"
            yield from (f"{'':10}{style(clean(each.hint), 'command')}",) if each.hint else ()
        yield from () if found else ["The graph keeps its rules, and nothing is blocked."]

    return Result([each._asdict() for each in found], lines, int(any(each.is_fault for each in found)))


def _why(found: dict[str, Any]) -> Iterator[str]:
    if revision := found["revision"]:
        yield style(f"Revision {revision.number} came from Task {found['id']}.", "bold")
    subject = next(task for task in found["chain"] if task["id"] == found["id"])
    yield style(one_line(f"Task {found['id']} ({subject['title']}) is {subject['state']}.", 300), "bold")
    yield from (one_line(text, 400) for text in (subject["reason"], found["evaluated"]) if text)
    yield from ("", "How it came to that:", "")
    for task in found["chain"]:
        yield f"{task['id']}  {style(task['state'])}  {task['type']}  {style(one_line(task['title']), 'bold')}"
        yield f"  {one_line(task['goal'], 300)}"
        yield from (f"  {style('flagged')}: {one_line(flag.line, 600)}" for flag in task["flags"])
        yield from [f"  ⇐ {' '.join(task['imports'])}"] if task["imports"] else ()
        for step in task["steps"]:
            when = style(f"{step['at']:%Y-%m-%d %H:%M}", "dim")
            yield f"  {when}  {one_line(step['by'], 40)}  {one_line(step['text'], 400)}"
            yield from (f"{'':20}{style(one_line(text, 300), 'dim')}" for text in step["evidence"])
        yield ""
    for entry in found["constraints"]:
        each = entry["constraint"]
        yield from (style("Constraint", "bold") + f" {constraint_line(each)}", f"  {one_line(each.reason, 400)}")
        yield from (*(f"  {one_line(text, 300)}" for text in each.evidence), "")
    for each in found["proposals"]:
        about = f"{each['id']} of Task {each['task']}, {each['decision']}: {one_line(each['line'])}"
        yield f"{style('Proposal', 'bold')} {about}"
        yield from (f"  {one_line(text, 400)}" for text in (each["reason"], *each["evidence"]))
        yield ""
    if found["not_taken"]:
        yield style("Paths that its workstream did not take", "bold")
        for row in found["not_taken"]:
            yield f"  {row['id']}  {style(row['state'])}  {one_line(row['title'])}"
            yield _MARGIN + style(one_line(row["reason"], 300), "dim")
        yield ""
    yield to_type("Times are UTC. Every run behind a verdict", "iforge task evidence ID")


@command()
@click.argument("name", metavar="ID|SERVICE[@REVISION]")
def why(name: str) -> Result:
    """Show the decisions and evidence behind a Task, or a service's revision."""
    from inferforge.ops.why import why as explain

    found = explain(caller(), name)
    return Result(found, lambda: _why(found))
