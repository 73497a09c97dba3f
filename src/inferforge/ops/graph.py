"""Changing the Task Graph by hand, and asking what is ready."""

import re

from inferforge.delivery import linking, readiness
from inferforge.errors import BadInput, suggest
from inferforge.graph.edges import EXTERNAL, OWN_REPOS, REPO, edge_between, owner
from inferforge.ops.caller import Caller, operation
from inferforge.store.index import Row
from inferforge.tasks.contract import Ending
from inferforge.tasks.events import Control, Edge, EdgeKind
from inferforge.tasks.life import ANYONE


def node_named(caller: Caller, name: str) -> str:
    """A Task's id, `repo:NAME` or `external:NAME`. A Shared repo or a service may go by its name alone."""
    if name.startswith(EXTERNAL):
        if not re.fullmatch(r"\w[\w .@/-]{0,79}", name.removeprefix(EXTERNAL)):
            raise BadInput(f'"{name}" cannot name an external system.', f"Write it like {EXTERNAL}oncall.")
        return name
    repos, bare = [*caller.workspace.repos.all(), *OWN_REPOS], name.removeprefix(REPO)
    if bare in repos:
        return REPO + bare
    if bare != name:
        raise BadInput(f'there is no Shared repo "{bare}".', suggest(bare, repos))
    try:
        return caller.store.resolve(name)
    except BadInput:
        if name in caller.workspace.settings().services:
            return EXTERNAL + name
        raise


def edge_named(
    caller: Caller, source: str, target: str, kind: EdgeKind, also: tuple[Ending, ...] = (), does: Control | None = None
) -> Edge:
    return edge_between(node_named(caller, source), node_named(caller, target), kind, also, does)


@operation("person")
def link(caller: Caller, edge: Edge, reason: str, evidence: tuple[str, ...] = ()) -> None:
    linking.link(caller.store, caller.actor, edge, reason or "drawn by hand", evidence)


@operation("person")
def unlink(caller: Caller, edge: Edge, reason: str, evidence: tuple[str, ...] = ()) -> Edge:
    """Returns the edge as it was drawn."""
    had = {each.ends: each for each in caller.store.load(owner(edge)).edges}
    linking.unlink(caller.store, caller.actor, edge, reason or "removed by hand", evidence)
    return had.get(edge.ends, edge)


@operation(*ANYONE)
def ready(caller: Caller) -> list[Row]:
    caller.look_at_all()
    return readiness.ready(caller.store)
