"""Taking devices and giving them back (N1, N3). The Registry starts and stops nothing (N4)."""

import os
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import chain

from msgspec.structs import replace

from inferforge.errors import BadInput, ForgeError, Offline
from inferforge.launch.node import Node, gateway_of
from inferforge.nodes import grants
from inferforge.nodes.grants import Needs
from inferforge.nodes.ledger import ANY_GPU, Claim, Entry, Ledger, Ticket
from inferforge.nodes.registry import Registry
from inferforge.points.placement import fit
from inferforge.records.log import Damaged
from inferforge.records.user import user_at_host
from inferforge.workspace.root import Workspace

RENEW = 300  # seconds after which a driver that comes back for a claim says so


def nodes(workspace: Workspace) -> dict[str, Node]:
    """Those that can be used from this machine."""
    return {name: entry.node for name, entry in Registry(workspace).read().entries.items() if entry.is_here}


def named(ledger: Ledger, names: Sequence[str]) -> list[Entry]:
    """With no names, every Node that can be used from this machine."""
    for entry in (entries := [ledger.entry(name) for name in dict.fromkeys(names)]):
        if not entry.is_here:
            hint = "Use it there; or add that machine as a Node with --host."
            raise BadInput(f'the Node "{entry.node.name}" is local to {entry.machine}.', hint)
    return entries or [entry for entry in ledger.entries.values() if entry.is_here]


def check_allowed(task: str, allowed: Sequence[str], names: Sequence[str]) -> None:
    """`allowed` is the Contract's `context.nodes`."""
    if barred := [name for name in names if allowed and name not in allowed]:
        raise ForgeError(f"Task {task} may not use {barred[0]}.", f"Its Nodes are: {', '.join(allowed)}.", rule="G3")


def suitable(workspace: Workspace, needs: Needs, only: Sequence[str] = ()) -> list[Node]:
    return [entry.node for entry in named(Registry(workspace).read(), only) if grants.is_wanted(entry, needs)]


def held(workspace: Workspace, task: str | None = None) -> list[Claim]:
    """This clone's claims, the manual ones included."""
    registry = Registry(workspace)
    return [claim for claim in registry.read().claims if claim.clone == registry.clone and task in (None, claim.task)]


def release(workspace: Workspace, claim_id: str) -> None:
    """It reaches an unreachable remote later. A manual claim stays: only `node release` ends that."""
    registry = Registry(workspace)
    with suppress(Damaged):  # then too, it must not be lost
        if not any(claim.id == claim_id and not claim.manual for claim in registry.read().claims):
            return
    if claim_id.isalnum():
        registry.give_up([claim_id])


def acquire(
    workspace: Workspace,
    task: str,
    purpose: str,
    needs: Needs,
    waiting: Callable[[str], None],
    only: Sequence[str] = (),
    avoid: Collection[str] = (),
) -> Claim:
    """Devices into which each of `needs` fits, one at a time; or the claim that this purpose has, if that will do.

    It waits its turn, and tells `waiting` why about once a second. The Nodes to `avoid` are a last resort.
    """
    from inferforge.nodes.waiter import Waiter

    registry, offline = Registry(workspace), None
    try:
        registry.refresh()
    except Offline as error:
        offline = error
    if old := next((each for each in held(workspace, task) if each.purpose == purpose and not each.manual), None):
        allowed = all(name not in avoid and name in (only or [name]) for name in old.nodes)
        if allowed and all(fit(each, old.rooms) is not None for each in needs):
            return old if offline else _renewed(registry, old)
        registry.give_up([old.id])
    if offline:
        raise offline
    return Waiter(registry, ticket_for(registry, task, purpose, needs, only), avoid).wait(waiting)


def _renewed(registry: Registry, claim: Claim) -> Claim:
    """The idle window starts again, so that nobody cleans up what is about to be used."""

    def decide(ledger: Ledger) -> tuple[Ledger, str]:
        if claim.id not in {each.id for each in ledger.claims}:
            raise ForgeError(f"claim {claim.id} has just been removed.", "Run it again.", rule="N1")
        claims = tuple(replace(each, renewed=time.time()) if each.id == claim.id else each for each in ledger.claims)
        return replace(ledger, claims=claims), f"Renew {claim.id}"

    if time.time() - max(claim.at, claim.renewed) > RENEW:
        with suppress(Offline):
            registry.change(decide)
    return claim


def ticket_for(registry: Registry, task: str, purpose: str, needs: Needs, only: Sequence[str]) -> Ticket:
    """Raises if the Nodes could never fit."""
    entries = named(registry.read(), only)
    wanted = [entry for entry in entries if grants.is_wanted(entry, needs)]
    if not any(chain(*needs)) or not grants.place(needs, wanted):
        known = (entry.node for entry in wanted or entries)
        have = [f"{n.name} ({len(n.gpus)} {n.model})" if n.gpus else f"{n.name} ({n.model})" for n in known]
        unseen = any(entry.node.model == ANY_GPU for entry in entries)
        raise BadInput(
            f"the Nodes could never give {grants.describe(needs) or 'nothing'}: there "
            f"{'are' if have[1:] else 'is'} {', '.join(have[:8]) or 'none'}{', …' if have[8:] else ''}.",
            "Learn their models: iforge node collect" if unseen else "Ask for less, or add one: iforge node add",
            rule="N1",
        )
    for entry in wanted:  # without its Launcher, a claim could be neither used nor given back
        gateway_of(entry.node)
    names, owner = tuple(entry.node.name for entry in wanted), user_at_host()
    return Ticket(f"c{os.urandom(6).hex()}", task, purpose, tuple(map(tuple, needs)), names, (), registry.clone, owner)
