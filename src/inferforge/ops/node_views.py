"""Looking at Nodes over time. It reads what this clone has: it probes, fetches and changes nothing."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from inferforge.nodes.history import History, history
from inferforge.nodes.ledger import Claim, Ledger
from inferforge.nodes.observations import Observations
from inferforge.nodes.registry import Registry
from inferforge.nodes.states import NodeState
from inferforge.ops.caller import Caller, operation
from inferforge.ops.nodes import survey
from inferforge.records.log import Damaged

_UNHEARD = "idle, but colleagues' claims and samples were not fetched lately"


class Fleet(NamedTuple):
    nodes: list[NodeState]
    ledger: Ledger
    window: float  # the policy, in seconds
    max_gap: float
    is_shared: bool
    fetched: float  # when both claims and samples had last come from the remote; 0 if never
    is_behind: bool  # that is too long ago for anything to be shown free


class Past(NamedTuple):
    histories: dict[str, History]  # by Node; a pool has none
    ended: dict[str, list[tuple[Claim, float]]]  # by Node: claims, and when each was given up
    titles: dict[str, str]  # of the Tasks that are this workspace's
    damage: Damaged | None


@operation("person")
def fleet(caller: Caller) -> Fleet:
    observations = Observations(registry := Registry(caller.workspace))
    ledger, is_shared = registry.read(), bool(registry.remote)
    fetched = min(registry.fetched or 0, observations.fetched or 0)
    is_behind = is_shared and abs(time.time() - fetched) > observations.max_gap
    nodes = survey(registry, ledger, (), _UNHEARD * is_behind)
    return Fleet(nodes, ledger, observations.window, observations.max_gap, is_shared, fetched, is_behind)


@operation("person")
def past(caller: Caller, of: Fleet, nodes: Sequence[NodeState], since: float) -> Past:
    if not nodes:
        return Past({}, {}, {}, None)
    registry, entries, damage = Registry(caller.workspace), [of.ledger.entries[node.name] for node in nodes], None
    try:
        runs = Observations(registry).since(since, {entry.id for entry in entries})
    except Damaged as error:
        runs, damage = [], error
    histories = {
        entry.node.name: history([each[entry.id] for each in runs], len(entry.keys), since, time.time(), of.max_gap)
        for entry in entries
        if not entry.is_pool
    }
    names, held = {node.name for node in nodes}, {claim.id for claim in of.ledger.claims}
    ended, tasks = defaultdict(list), {task for n in nodes for task in (*n.waiting, *(c.task for c in n.claims))}
    for claim, at in registry.dropped(since):
        for name in names.intersection(claim.nodes) if claim.id not in held else ():
            ended[name].append((claim, at))
            tasks.add(claim.task)
    return Past(histories, ended, caller.store.query(lambda index: index.titles(tasks)), damage)
