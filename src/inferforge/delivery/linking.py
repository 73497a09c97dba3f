"""Drawing and removing edges, each with its reason (R2, R4)."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from inferforge.errors import BadInput, ForgeError
from inferforge.graph import edges
from inferforge.graph.ready import check_fit
from inferforge.records.files import locked
from inferforge.store.store import Store
from inferforge.tasks.events import Edge, Linked, Unlinked
from inferforge.tasks.life import Actor
from inferforge.tasks.state import Task


@contextmanager
def changing(store: Store) -> Iterator[None]:
    """Two edges that are each harmless may close a cycle together, so one process changes the graph at a time."""
    with locked(store.lock("graph")):
        yield


def check_link(store: Store, edge: Edge, pending: Iterable[Edge] = ()) -> None:
    """Raise unless the edge keeps the graph's rules, together with those that are about to be drawn."""
    edges.check_ends(edge)
    if edge.kind == "handoff":
        check_fit(store.load(edge.source), store.load(edge.target))
        more = [each for each in pending if each.kind == "handoff"]
        way = store.query(
            lambda index: edges.route(
                edge.target,
                edge.source,
                lambda node: [*index.importers(node), *(each.target for each in more if each.source == node)],
            )
        )
        if way:
            circle = " → ".join([*way[:4], "…", *way[-4:], edge.target] if way[9:] else [*way, edge.target])
            raise ForgeError(f"that Handoff edge would close a cycle: {circle}.", "Remove one of those.", rule="R2")


def link(store: Store, actor: Actor, edge: Edge, reason: str, evidence: tuple[str, ...] = ()) -> Task:
    """Returns the Task that keeps it. It takes the place of an edge of its kind between the same nodes."""
    with changing(store):
        check_link(store, edge)
        linked = Linked(edge, reason, evidence)
        return store.update(edges.owner(edge), actor, lambda task: [linked] * (edge not in task.edges))


def unlink(store: Store, actor: Actor, edge: Edge, reason: str, evidence: tuple[str, ...] = ()) -> Task:
    def remove(task: Task) -> list[Unlinked]:
        if not (found := [each for each in task.edges if each.ends == edge.ends]):
            message = f"no {edge.kind} edge was drawn from {edge.source} to {edge.target}."
            raise BadInput(message, f"See its edges: iforge graph show {task.id}")
        return [Unlinked(found[0], reason, evidence)]

    edges.check_ends(edge)
    return store.update(edges.owner(edge), actor, remove)


def importers(store: Store, task_id: str) -> list[Task]:
    return [store.load(each) for each in store.query(lambda index: index.importers(task_id))]


def waiting_in_vain(store: Store, source: Task) -> Iterator[tuple[Task, Edge]]:
    """Each importer of a closed Task that has not started and did not ask for just this ending, with its edge."""
    for task in importers(store, source.id):
        edge = next(each for each in task.edges if each.kind == "handoff" and each.source == source.id)
        if task.is_to_start and source.state not in edge.also:
            yield task, edge


def followers(store: Store, task_id: str) -> list[Task]:
    """The Tasks that were made to take its place. A Control edge that was drawn by hand makes none."""
    named = (each for each in store.query(lambda index: index.followers(task_id)) if edges.kind_of(each) == "task")
    return [task for task in map(store.load, named) if task.supersedes == task_id]
