"""Three kinds of node and three of edge (R1, R2). Only a Task executes, and only a Handoff edge carries a result."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from inferforge.errors import BadInput, ForgeError
from inferforge.tasks.contract import Ending
from inferforge.tasks.events import Control, Edge, EdgeKind
from inferforge.tasks.state import Task

NodeKind = Literal["task", "repo", "external"]
REPO, EXTERNAL = "repo:", "external:"  # what the name of a node that is no Task starts with
OWN_REPOS = ("journal", "registry", "profiles", "skills")  # Shared repos that every workspace has
_JOINS = {
    "handoff": ([("task", "task")], "a Handoff edge joins two Tasks"),
    "state": ([("repo", "task"), ("task", "repo")], "a State edge joins a Task and a Shared repo"),
    "control": (
        [("task", "task"), ("external", "task"), ("task", "external")],
        "a Control edge joins a Task and another Task or an external system",
    ),
}


def kind_of(node: str) -> NodeKind:
    return "repo" if node.startswith(REPO) else "external" if node.startswith(EXTERNAL) else "task"


def edge_line(edge: Edge) -> str:
    return f"{edge.source} → {edge.target} ({', '.join(filter(None, [edge.kind, edge.does, *edge.also]))})"


def owner(edge: Edge) -> str:
    """The Task in whose records the edge is kept."""
    return edge.target if kind_of(edge.target) == "task" else edge.source


def check_ends(edge: Edge) -> None:
    allowed, words = _JOINS[edge.kind]
    if (kind_of(edge.source), kind_of(edge.target)) not in allowed:
        raise ForgeError(f"{words}.", f"Name the other nodes like {REPO}sglang and {EXTERNAL}oncall.", rule="R1")
    if edge.source == edge.target:
        raise ForgeError(f"Task {edge.source} cannot follow itself.", rule="R2")
    if edge.also and edge.kind != "handoff":
        raise ForgeError("only a Handoff edge imports anything.", "Leave out --also.", rule="R2")


def edge_between(
    source: str, target: str, kind: EdgeKind, also: Iterable[Ending] = (), does: Control | None = None
) -> Edge:
    """One that somebody asks for, checked and with its defaults."""
    if does and kind != "control":
        raise BadInput('"does" is for a Control edge.', "Leave it out.")
    edge = Edge(source, target, kind, tuple(sorted({*also})), (does or "triggers") if kind == "control" else None)
    check_ends(edge)
    return edge


def edges_of(task: Task) -> Iterator[Edge]:
    """Those that were drawn, and those that follow from its Contract and its work."""
    yield from task.edges
    yield from (Edge(REPO + name, task.id, "state") for name in task.contract.context.repos)
    yield from (Edge(task.id, REPO + name, "state") for name, at in task.commits.items() if at != task.start.get(name))
    if task.supersedes:
        yield Edge(task.supersedes, task.id, "control", does="redirects")


def reach(start: str, after: Callable[[str], Iterable[str]], most: int | None = None) -> dict[str, str | None]:
    """Each node that can be reached, or the `most` nearest, in that order, with the one before it on a shortest way."""
    came: dict[str, str | None] = {start: None}
    for node in (queue := [start]):
        for each in after(node):
            if len(came) == most:
                return came
            if each not in came:
                came[each] = node
                queue.append(each)
    return came


def route(start: str, goal: str, after: Callable[[str], Iterable[str]]) -> list[str] | None:
    """A shortest way from one node to another, with both."""
    if goal not in (came := reach(start, after)):
        return None
    way = [goal]
    while before := came[way[-1]]:
        way.append(before)
    return way[::-1]
