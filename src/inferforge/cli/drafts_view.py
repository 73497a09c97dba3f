"""Drafts and proposals, for people to read."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from inferforge.cli.terminal import clean, indented, one_line, style
from inferforge.lines import spelt_out
from inferforge.points.dimensions import plain
from inferforge.points.schema import Point
from inferforge.wording import drafts as words

if TYPE_CHECKING:
    from inferforge.ops.batch import Batch


def batch_value(batch: "Batch") -> dict[str, Any]:
    names = words.names_of(batch)
    tasks = [{"name": names[each.id], **plain(each.contract)} for each in batch.tasks]
    for wanted in (wanted for task in tasks for wanted in task.get("context", {}).get("imports", ())):
        wanted["task"] = names.get(wanted["task"], wanted["task"])
    edges = [plain(edge) | {"reason": reason} for edge, reason in words.named_edges(batch)]
    return {"tasks": tasks, "edges": edges, "constraints": batch.constraints}


def _fact(label: str, text: str) -> Iterator[str]:
    """Control characters are spelt out and further lines marked, so that no text hides or passes for another fact."""
    lines = [spelt_out(line) for line in text.rstrip("\n").split("\n")]
    yield f"  {style(f'{label:12}', 'note' if label in words.MARKED else 'dim')}{lines[0]}"
    yield from (f"{'|':>13} {line}" for line in lines[1:])


def batch_summary(batch: "Batch") -> Iterator[str]:
    """For the agent that wrote them."""
    names = words.names_of(batch)
    yield from (one_line(f"{names[each.id]} ({each.contract.type}): {each.contract.title}") for each in batch.tasks)
    yield f"These drafts hold. {words.total(batch)}"


def batch_lines(batch: "Batch") -> Iterator[str]:
    names, points = words.names_of(batch), list[Point]()
    for each in batch.tasks:
        yield f"{style(one_line(names[each.id]), 'bold')}  {each.contract.type}  {one_line(each.contract.title)}"
        yield from (line for fact in words.facts(each.contract, names, points) for line in _fact(*fact))
        yield ""
    for title, facts in words.point_facts(points):
        yield from (style(title, "bold"), *(line for fact in facts for line in _fact(*fact)), "")
    yield from (one_line(line, 2000) for line in words.shared_lines(batch))
    yield f"{len(batch.tasks)} Task{'s' * (len(batch.tasks) > 1)}. {words.total(batch)}"


def proposal_lines(view: dict[str, Any]) -> Iterator[str]:
    state = style(view["decision"] or "waiting")
    yield f"{view['id']}  {state}  from Task {view['task']}: {one_line(view['line'], 2000)}"
    lines = [view["reason"], *(f"{citation} is {what}" for citation, what in view["cited"].items())]
    lines += [f"{view['decision']}: {view['decision_reason']}"] if view["decision_reason"] else []
    lines += [f"Tasks: {' '.join(view['tasks'])}"] if view["decision"] == "approved" and view["tasks"] else []
    yield from (out for line in lines for out in indented(one_line(line, 1000), " " * 10))
    yield from [f"{'':10}{style(clean(view['next']), 'command')}"] if view["next"] else ()
