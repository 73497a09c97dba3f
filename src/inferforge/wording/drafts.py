"""Drafts in words, for the person who decides. Nothing that would be run or granted is cut short."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from inferforge.graph.edges import edge_line
from inferforge.points.dimensions import changes_between, dimensions, plain, says_nothing, show_value
from inferforge.points.schema import Point
from inferforge.tasks.contract import Contract
from inferforge.tasks.events import Edge

if TYPE_CHECKING:
    from inferforge.ops.batch import Batch

_RUN = ("run", "control")
MARKED = ("runs", "granted", "waives")  # the facts to read with most care


def names_of(batch: "Batch") -> dict[str, str]:
    """A draft has no id yet."""
    return {each.id: each.contract.key or f"#{number}" for number, each in enumerate(batch.tasks, 1)}


def named_edges(batch: "Batch") -> Iterator[tuple[Edge, str]]:
    """Each with its reason."""
    names = names_of(batch)
    for link in batch.links:
        source, target = (names.get(end, end) for end in (link.edge.source, link.edge.target))
        yield replace(link.edge, source=source, target=target), link.reason


def _pairs(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={show_value(value)}" for name, value in values.items())


def facts(contract: Contract, names: dict[str, str], points: list[Point]) -> Iterator[tuple[str, str]]:
    def point(one: Point) -> str:
        if one not in points:
            points.append(one)
        return f"Point {points.index(one) + 1}"

    context = contract.context
    yield "goal", contract.goal
    yield from [("workstream", contract.workstream)] if contract.workstream else ()
    for each in context.imports:
        yield "imports", names.get(each.task, each.task) + "".join(f", also if {ending}" for ending in each.also)
    yield from [("at", point(context.point))] if context.point else ()
    yield from (("repo", f"{name} from {commit[:10]}") for name, commit in context.base.items())
    yield from (("may change", f"{name}: {show_value(values)}") for name, values in contract.scope.may_change.items())
    yield from (("may change", path) for path in contract.scope.paths)
    yield from (("candidate", point(each)) for each in contract.candidates)
    for name, check in contract.verification.items():
        rest = {key: value for key, value in plain(check).items() if key not in ("kind", "point", *_RUN)}
        parts = [f"{name}: {check.kind}", point(check.point) if check.point else "", _pairs(rest)]
        yield "check", ", ".join(filter(None, parts))
        yield from (("runs", line) for key in _RUN if (line := getattr(check, key, None)))
    yield from (("gate", expr) for expr in contract.acceptance)
    yield from [("added gates", "; ".join(contract.added))] if contract.added else ()
    yield from (("waives", f"{name}: {reason}") for name, reason in contract.waive.items())
    yield from (("granted", f"the governed dataset {name}") for name in context.data)
    yield from (("constraint", text) for text in contract.constraints)
    yield from (("note", text) for text in context.notes)
    others = {"delivers": contract.exit.artifacts, "nodes": context.nodes, "human gates": contract.human_gates}
    yield from ((label, ", ".join(values)) for label, values in others.items() if values)
    yield from ((key, text) for key in ("service", "playbook") if (text := getattr(contract, key)))
    yield from [("guard", guard)] if (guard := _pairs(plain(contract.guard))) else ()
    yield "budget", _pairs(plain(contract.budget)) or "none is set"


def total(batch: "Batch") -> str:
    parts = []
    for name, unit in (("hours", "hours"), ("gpu_hours", "GPU-hours"), ("usd", "USD")):
        limits = [getattr(each.contract.budget, name) for each in batch.tasks]
        whole, free = sum(filter(None, limits)), limits.count(None)
        parts.append(
            f"{whole:g} {unit}{f' (and {free} with no limit)' * bool(free)}" if whole else f"no limit on {unit}"
        )
    return f"Budgets together: {', '.join(parts)}."


def point_facts(points: list[Point]) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """The Points that `facts` has numbered, each with a title."""
    for number, point in enumerate(points, 1):
        found = changes_between(points[0], point) if number > 1 else dimensions(point)
        yield (
            f"Point {number}" + ", where it differs from Point 1" * (number > 1),
            [
                ("runs" * name.endswith((".command", ".python", ".image")), f"{name}: {show_value(value)}")
                for name, value in found.items()
                if number > 1 or not says_nothing(name, value)
            ],
        )


def shared_lines(batch: "Batch") -> Iterator[str]:
    """Its edges and constraints."""
    yield from (f"Edge: {edge_line(edge)}: {reason}" for edge, reason in named_edges(batch))
    for shared in batch.constraints:
        within = ", ".join(shared.workstreams) or "every workstream"
        yield f"Shared constraint on {within}: {shared.text}{f' ({shared.gate})' * bool(shared.gate)}"
