"""Who may have which devices next: first come, first served. Pure."""

from collections.abc import Collection, Iterable, Sequence
from itertools import chain

from msgspec.structs import replace

from inferforge.nodes.ledger import ANY_GPU, Claim, Entry, Ledger, Ticket
from inferforge.points.placement import Room, Want, fit, is_kind

Needs = Sequence[Sequence[Want]]
Grant = list[Room]  # a Room's `gpus` are keys here, but for a pool's


def is_wanted(entry: Entry, needs: Needs) -> bool:
    return any(is_kind(want.model, entry.node.model) for want in chain(*needs))


def _trimmed(needs: Needs, rooms: Sequence[Room]) -> Grant | None:
    """The Rooms that the alternatives use, each with as many GPUs as the greediest takes there."""
    sizes: dict[tuple[str, int], int] = {}
    for each in needs:
        if (placed := fit(each, rooms)) is None:
            return None
        for where in {(room.node, room.machine) for room in placed}:
            taken = sum(len(room.gpus) for room in placed if (room.node, room.machine) == where)
            sizes[where] = max(sizes.get(where, 0), taken)
    return [replace(r, gpus=r.gpus[: sizes[r.node, r.machine]]) for r in rooms if (r.node, r.machine) in sizes]


def _together(entry: Entry, free: Sequence[str], count: int) -> tuple[str, ...]:
    """Neighbours share a switch or a socket, most of all from a multiple of their count."""
    places = [entry.keys.index(key) for key in free]
    starts = range(len(free) - count + 1)
    start = min(starts, key=lambda at: (places[at + count - 1] - places[at], places[at] % count > 0)) if count else 0
    return tuple(free[start : start + count])


def place(needs: Needs, entries: Iterable[Entry], taken: Collection[str] = ()) -> Grant | None:
    """Devices for every alternative, on few Nodes. Hosts come before a scheduler's pool."""
    by_name = {entry.node.name: entry for entry in entries}
    hosts, pools = [], []
    for name, entry in by_name.items():
        node, free = entry.node, tuple(key for key in entry.keys if key not in taken)
        if entry.is_pool:
            pools.append([Room(name, node.model, node.gpus, machine) for machine in range(max(map(len, needs)))])
        elif free:
            hosts.append(Room(name, node.model, free if node.gpus else ()))
    hosts.sort(key=lambda room: len(room.gpus))  # the smallest that will do, which leaves whole Nodes whole
    spread, seen = [], set[str]()
    for room in sorted(hosts, key=lambda room: -len(room.gpus)):  # two containers may see one GPU
        spread.append(replace(room, gpus=tuple(key for key in room.gpus if key not in seen)))
        seen.update(room.gpus)
    for rooms in chain(([room] for room in hosts), [spread], pools, [[*spread, *chain(*pools)]]):
        if grant := _trimmed(needs, rooms):
            free_on = {room.node: room.gpus for room in rooms}
            return [
                room
                if (entry := by_name[room.node]).is_pool
                else replace(room, gpus=_together(entry, free_on[room.node], len(room.gpus)))
                for room in grant
            ]
    return None


def keys_of(ledger: Ledger, grant: Grant) -> dict[str, tuple[str, ...]]:
    entries = ledger.entries
    return {room.node: room.gpus or entries[room.node].keys for room in grant if not entries[room.node].is_pool}


def held_by(claims: Iterable[Claim]) -> set[str]:
    return {key for claim in claims for key in claim.holds}


def _is_own(claim: Claim, ticket: Ticket) -> bool:
    return claim.task == ticket.task and (claim.manual or claim.clone == ticket.clone)


def in_the_way(ledger: Ledger, ticket: Ticket) -> list[Claim]:
    """Every claim, but for the Task's manual ones."""
    return [claim for claim in ledger.claims if not (claim.manual and _is_own(claim, ticket))]


def _place(ledger: Ledger, ticket: Ticket, taken: set[str]) -> Grant | None:
    return place(ticket.needs, ledger.wanted_by(ticket), taken.union(ticket.barred))


def ahead(ledger: Ledger, ticket: Ticket) -> list[Ticket]:
    ids = [each.id for each in ledger.queue]
    return list(ledger.queue[: ids.index(ticket.id)] if ticket.id in ids else ledger.queue)


def reserved(ledger: Ledger, ticket: Ticket) -> set[str]:
    """What is kept for those ahead. One that cannot be served yet keeps all that it could use, so it is not starved.

    It keeps nothing from a Task for whose claims it waits, as neither would then move; nor if no release could help it.
    """
    kept: set[str] = set()
    own = held_by(claim for claim in ledger.claims if _is_own(claim, ticket))
    for other in ahead(ledger, ticket):
        if grant := _place(ledger, other, kept.union(other.unfit, held_by(in_the_way(ledger, other)))):
            kept.update(*keys_of(ledger, grant).values())
        elif _place(ledger, other, own_keys(ledger, other) | (own if other.task != ticket.task else set())):
            for entry in ledger.wanted_by(other):
                if any(place([[want]], [entry], other.barred) for want in set(chain(*other.needs))):
                    kept |= {*entry.keys}.difference(other.barred)
    return kept


def own_keys(ledger: Ledger, ticket: Ticket) -> set[str]:
    """What its own Task keeps from it."""
    return held_by(claim for claim in in_the_way(ledger, ticket) if _is_own(claim, ticket))


def choose(ledger: Ledger, ticket: Ticket, unfit: Collection[str] = ()) -> Grant | None:
    """What the ticket may have now. Its Task's manual claims come first, and need no queueing."""
    taken = held_by(in_the_way(ledger, ticket))
    inside = held_by(ledger.claims) - taken
    if inside and not ticket.manual:
        hosts = [entry for entry in ledger.wanted_by(ticket) if not entry.is_pool]
        outside = {key for entry in hosts for key in entry.keys} - inside
        if grant := place(ticket.needs, hosts, outside.union(unfit, ticket.barred)):
            return grant
    return _place(ledger, ticket, taken.union(unfit, reserved(ledger, ticket) - inside))


def deadlock(ledger: Ledger, ticket: Ticket) -> list[Claim]:
    """The claims that the ticket would wait behind for ever: its own Task's, and those of Tasks that wait for these."""
    if not any(_is_own(claim, ticket) for claim in ledger.claims):
        return []
    waiters = [*ahead(ledger, ticket), ticket]
    while ticket in waiters:
        stuck = [claim for claim in ledger.claims if any(_is_own(claim, each) for each in waiters)]
        frozen = replace(ledger, claims=tuple(stuck))
        left = [
            each for each in waiters if not place(each.needs, ledger.wanted_by(each), held_by(in_the_way(frozen, each)))
        ]
        if left == waiters:
            useful = {key for entry in ledger.wanted_by(ticket) for key in entry.keys}
            return [claim for claim in in_the_way(frozen, ticket) if claim.holds & useful]
        waiters = left
    return []


def describe(needs: Needs) -> str:
    """Like "2 × 8 H100"."""

    def one(wants: Sequence[Want]) -> str:
        parts = [f"{w.gpus} {'GPU' if w.model == ANY_GPU else w.model}" if w.gpus else "a CPU Node" for w in wants]
        return " + ".join(f"{parts.count(p)} × {p}".removeprefix("1 × ") for p in dict.fromkeys(parts))

    return ", and then ".join(dict.fromkeys(map(one, needs)))
