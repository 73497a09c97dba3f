"""Which Tasks can start now, and what holds up the others."""

from functools import cache

from inferforge.errors import ForgeError
from inferforge.graph.ready import check_ready
from inferforge.store.constraints import constraints
from inferforge.store.index import Row
from inferforge.store.store import Store
from inferforge.tasks.state import Task
from inferforge.workspace.root import Workspace


def obstacle(store: Store, task: Task) -> ForgeError | None:
    """Why an open Task cannot start. NotYet needs only time; anything else needs a person."""
    try:
        check_ready(task, cache(store.load), constraints(store))
    except ForgeError as error:
        return error
    return None


def hindrance(workspace: Workspace, task: Task) -> ForgeError | None:
    """Its obstacle, or else that its imports conflict."""
    if (error := obstacle(workspace.store, task)) or not (task.imports[1:] or task.contract.type == "integration"):
        return error
    from inferforge.delivery.faults import clash

    try:
        return clash(workspace, task)
    except ForgeError as cause:  # they cannot even be merged
        return cause


def ready(store: Store) -> list[Row]:
    rows = store.query(lambda index: index.satisfied())
    return [row for row in rows if row.type != "release" or not obstacle(store, store.load(row.id))]
