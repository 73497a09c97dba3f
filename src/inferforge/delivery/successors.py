"""Closed Tasks never reopen. A successor takes their place, and what was waiting for them waits for it (R4)."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from inferforge.delivery.following import pass_on
from inferforge.delivery.linking import changing, check_link, followers, waiting_in_vain
from inferforge.errors import ForgeError
from inferforge.graph.constraints import constrained
from inferforge.loop.driver import let_go
from inferforge.loop.saving import checkpoint, take_snapshot
from inferforge.progress import Progress
from inferforge.store.constraints import constraints
from inferforge.store.store import Store, new_id
from inferforge.tasks.contract import Contract
from inferforge.tasks.events import AnyEvent, Closed, Linked, Moved, Unlinked
from inferforge.tasks.life import MOVES, Actor, allow
from inferforge.tasks.state import UNFINISHED, Task, frozen_edges
from inferforge.workspace.root import Workspace


def succeed(
    workspace: Workspace,
    actor: Actor,
    before: Task,
    reason: str,
    progress: Progress,
    *,
    contract: Contract | None = None,
    task_id: str = "",
    swap: Mapping[str, str | None] = {},
    events: Sequence[AnyEvent] = (),
) -> Task:
    """Make the Task that follows `before`, which is superseded unless it is closed.

    With no `contract` it has the same one, with the constraints that came since, and the same imports. `swap` replaces
    some of those, or drops them. It appears whole, with its edges and `events`, or not at all. If an unfinished Task
    follows it already, as after a crash or a race, that one takes its place and no second is made.
    """
    store, frozen = workspace.store, contract or constrained(before.contract, constraints(workspace.store))

    def make(old: Task) -> Iterator[Closed | Moved]:
        move = Moved("superseded", reason or f"by Task {task_id}", successor=task_id)
        is_alive = old.state in MOVES["superseded"].states
        if is_alive or (old.state == "superseded" and not made):
            allow(old, move, actor)
        if not made:
            links = _links(old, task_id, frozen, swap, reason, same=not contract)
            store.create(task_id, frozen, actor, old, [*links, *events])
        if is_alive:
            if old.block and old.state in UNFINISHED:
                yield Closed(move.reason)
            yield move

    take_snapshot(workspace, before)
    with changing(store):
        made = next((each for each in followers(store, before.id) if each.state in UNFINISHED), None)
        task_id = made.id if made else task_id or new_id()
        closed = store.update(before.id, actor, make)
        redirect(store, actor, closed, task_id, reason, progress)
    let_go(workspace, before, closed, progress)
    pass_on(store, actor, closed, progress)
    checkpoint(workspace, closed, progress)
    if made and contract and made.contract != contract:
        message = f"Task {made.id} already follows {before.id}, with another Contract."
        raise ForgeError(message, f"iforge task supersede {made.id} FILE", rule="T4")
    if made:
        progress.step(f"Task {made.id} already follows {before.id}, so nothing was made")
    elif contract and closed.commits != closed.start:
        progress.step(f"Task {task_id} starts with the work of {before.id}: cd $(iforge task path {task_id})")
    return store.load(task_id)


def _links(
    old: Task, task_id: str, contract: Contract, swap: Mapping[str, str | None], reason: str, *, same: bool
) -> Iterator[Linked | Unlinked]:
    """What turns the imports in its Contract into those that it is to have."""
    written = {edge.source: edge for edge in frozen_edges(task_id, contract)}
    had = [edge for edge in old.edges if edge.kind == "handoff"]
    had = had if same else [edge for edge in had if edge not in frozen_edges(old.id, old.contract)]
    kept = {edge.source: replace(edge, target=task_id) for edge in had} | ({} if same else written)
    wanted = [replace(edge, source=source) for name, edge in kept.items() if (source := swap.get(name, name))]
    yield from (Unlinked(edge, reason) for edge in written.values() if edge not in wanted)
    yield from (Linked(edge, reason) for edge in wanted if edge not in written.values())


def redirect(store: Store, actor: Actor, old: Task, successor: str, reason: str, progress: Progress) -> None:
    """Each Task that has not started imports the successor instead, unless it asked for just this ending."""
    for task, edge in waiting_in_vain(store, old):
        why = f"Task {successor} follows {old.id}{': ' * bool(reason)}{reason}"
        try:
            check_link(store, new := replace(edge, source=successor))
            store.append(task.id, actor, Unlinked(edge, why), Linked(new, why))
            progress.step(f"Task {task.id} now imports {successor}")
        except ForgeError as error:
            progress.step(f"warning: Task {task.id} still imports {old.id}: {error}")
