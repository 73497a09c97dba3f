"""The graph, or a part of it, as nodes and edges to show."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from itertools import zip_longest

import msgspec

from inferforge.graph.constraints import Constrained
from inferforge.graph.edges import NodeKind, kind_of, reach
from inferforge.tasks.events import Edge


class Node(msgspec.Struct, frozen=True):
    id: str
    kind: NodeKind
    title: str
    type: str | None = None
    state: str | None = None
    reason: str = ""
    workstream: str | None = None
    flagged: str = ""  # the retractions that it is built on


class Picture(msgspec.Struct, frozen=True):
    nodes: list[Node]  # each Task after those that it imports
    edges: list[Edge]
    constraints: list[Constrained]

    @property
    def workstreams(self) -> dict[str | None, list[Node]]:
        found: dict[str | None, list[Node]] = {None: []}
        for node in self.nodes:
            found.setdefault(node.workstream, []).append(node)
        return found


def _imports(edges: Iterable[Edge]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for edge in edges:
        if edge.kind == "handoff":
            found[edge.target].append(edge.source)
    return found


def cycle(edges: Iterable[Edge]) -> list[str] | None:
    """One cycle of Handoff edges. Two clones can make one that neither had."""
    try:
        TopologicalSorter(_imports(edges)).prepare()
    except CycleError as error:
        return list(error.args[1])
    return None


def in_order(ids: Sequence[str], edges: Iterable[Edge]) -> list[str]:
    """As they are given, but each waits for those that it imports. Those in a cycle, or behind one, come last."""
    places, ordered = {each: place for place, each in enumerate(ids)}, dict[str, None]()
    pairs = {(e.source, e.target) for e in edges if e.kind == "handoff" and e.source in places and e.target in places}
    waits, importers = Counter(target for _, target in pairs), _imports(Edge(b, a, "handoff") for a, b in pairs)
    free = [place for each, place in places.items() if not waits[each]]
    while free:
        ordered[node := ids[heappop(free)]] = None
        for each in importers[node]:
            waits[each] -= 1
            if not waits[each]:
                heappush(free, places[each])
    return list(ordered | dict.fromkeys(ids))


def around(task_id: str, edges_at: Callable[[str], Sequence[Edge]], most: int | None = None) -> list[str]:
    """The Task, all that it needs and all that needs it, and the Tasks that it touches; or the `most` nearest."""

    def imports(node: str) -> list[str]:
        return [edge.source for edge in edges_at(node) if edge.kind == "handoff" and edge.target == node]

    def importers(node: str) -> list[str]:
        return [edge.target for edge in edges_at(node) if edge.kind == "handoff" and edge.source == node]

    touching = (end for edge in edges_at(task_id) for end in edge.ends[:2] if kind_of(end) == "task")
    steps = zip_longest(reach(task_id, imports, most), reach(task_id, importers, most), touching)
    return list(dict.fromkeys(each for step in steps for each in step if each))[:most]


def picture(tasks: Sequence[Node], edges: Sequence[Edge], constraints: list[Constrained]) -> Picture:
    """Of these Tasks, with the Shared repos and external systems that they touch."""
    by_id = {node.id: node for node in tasks}
    kept = [e for e in dict.fromkeys(edges) if all(end in by_id or kind_of(end) != "task" for end in e.ends[:2])]
    others = sorted({end for edge in kept for end in edge.ends[:2]} - by_id.keys())
    nodes = [by_id[each] for each in in_order(list(by_id), kept)]
    nodes += [Node(name, kind_of(name), name.partition(":")[2]) for name in others]
    return Picture(nodes, kept, constraints)
