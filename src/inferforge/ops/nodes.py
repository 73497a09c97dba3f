"""The Node Registry: Nodes, claims by hand, and their states."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from inferforge.errors import BadInput, ForgeError, Offline
from inferforge.nodes import claims, states
from inferforge.nodes.ledger import ANY_GPU, Claim, Entry, Ledger
from inferforge.nodes.observations import Observations
from inferforge.nodes.registry import Registry
from inferforge.nodes.runs import learnt, sample
from inferforge.nodes.states import ClaimState, NodeState
from inferforge.ops.caller import Caller, operation
from inferforge.points.placement import Want
from inferforge.points.units import seconds, show_duration
from inferforge.records.files import locked
from inferforge.records.log import Damaged
from inferforge.tasks.life import ANYONE

RECENT = 5  # seconds for which a fetch will do, to look
_CUT_OFF = "idle, but the remote cannot say who has claimed it"


def _check_unclaimed(ledger: Ledger, name: str) -> None:
    if tasks := [claim.task for claim in ledger.claims if name in claim.nodes]:
        raise ForgeError(f"Task {tasks[0]} holds {name}.", f"First: iforge node release {name}", rule="N1")


def check_interval(registry: Registry, interval: float, option: str) -> None:
    if interval >= (limit := Observations(registry).max_gap):
        hint = f"Go below registry.max_gap, which is {show_duration(limit)}."
        raise BadInput(f"with {option}, each sample would be followed by a gap.", hint)


def _is_used(registry: Registry, claim: Claim) -> bool:
    """By a loop of this workspace. Of a colleague's loops we know nothing."""
    from inferforge.loop.driver import is_driven

    return not claim.manual and claim.clone == registry.clone and is_driven(registry.workspace, claim.task)


@operation("person")
def add(caller: Caller, fields: dict[str, Any], gpus: str | None, *, probing: bool, again: bool) -> Entry:
    from inferforge.nodes import enrolling, probe

    registry, node, reading = Registry(caller.workspace), enrolling.described(fields, gpus), None
    observations = Observations(registry)
    entry = Entry(node, os.urandom(5).hex(), machine=os.uname().nodename if node.launcher == "local" else None)
    if probing and not entry.is_pool:
        caller.progress.status(f"probing {node.name}")
        reading = probe.observe(replace(node, gpus=()))
        if node.model != "cpu":
            node = enrolling.found(node, reading)
        elif reading.gpus and not fields["model"]:
            raise BadInput(f"{node.name} has GPUs, and --gpus 0 is a count.", "Give --gpus 0-0, or --model cpu.")
        entry = learnt(replace(entry, node=node), reading)
    elif not node.gpus and node.model != "cpu":
        raise BadInput("with --no-probe, nothing says which GPUs it has.", "Give --gpus and --model; or --model cpu.")

    def decide(ledger: Ledger) -> tuple[Ledger, str] | None:
        if old := ledger.entries.get(node.name):
            if replace(old, id=entry.id) == entry:
                return None
            if not again:
                raise BadInput(f'there is already a Node "{node.name}".', "Choose another name, or add --replace.")
            _check_unclaimed(ledger, node.name)
        return ledger.with_entries([entry]), f"Add {node.name}"

    registry.create()
    registry.refresh()
    entry = registry.change(decide).entries[node.name]
    if reading:
        error = reading.error or ("it shows no GPU" if node.gpus and not reading.gpus else None)
        observations.record([sample(entry, replace(reading, error=error))])
        if error:
            caller.progress.step(f"{node.name} is added as you gave it, unseen: {error}")
        elif node.model == "cpu" and not (fields["model"] or gpus):
            caller.progress.step(f"no GPU is shown on {node.name} by nvidia-smi, amd-smi or rocm-smi: it is a CPU Node")
    if entry.node.model == ANY_GPU:
        caller.progress.step("with no --model, only a Point that takes any `gpu` goes there, until a probe shows one")
    return entry


@operation("person")
def remove(caller: Caller, name: str) -> None:
    def decide(ledger: Ledger) -> tuple[Ledger, str]:
        _check_unclaimed(ledger, ledger.entry(name).node.name)
        others = {key: each for key, each in ledger.entries.items() if key != name}
        return replace(ledger, entries=others), f"Remove {name}"

    (registry := Registry(caller.workspace)).refresh()
    registry.read().entry(name)
    registry.change(decide)


@operation("person")
def share(caller: Caller, url: str) -> list[str]:
    """The names of the Nodes that there now are."""
    from inferforge.nodes import sharing

    sharing.share(registry := Registry(caller.workspace), url)
    return list(registry.read().entries)


@operation("person", "agent", own=True)
def claim(caller: Caller, task_id: str, names: Sequence[str], gpus: str | None, *, wait: bool) -> Claim:
    """All the GPUs of each Node, or `gpus` of them: everything or nothing."""
    claims.check_allowed(task_id, caller.store.load(task_id).contract.context.nodes, names)
    return _claim(caller, task_id, names, gpus, wait=wait)


def _claim(caller: Caller, task_id: str, names: Sequence[str], gpus: str | None, *, wait: bool) -> Claim:
    from inferforge.nodes.enrolling import indices
    from inferforge.nodes.waiter import Waiter

    (registry := Registry(caller.workspace)).refresh()
    ledger, chosen, wants, barred = registry.read(), None if gpus is None else indices(gpus), [], set[str]()
    for rank, entry in enumerate(entries := claims.named(ledger, names)):
        node = entry.node
        count = len(node.gpus) if chosen is None else chosen if isinstance(chosen, int) else len(chosen)
        listed = chosen if isinstance(chosen, tuple) else node.gpus
        if not {*listed} <= {*node.gpus} or count > len(node.gpus) or (node.gpus and not count):
            hint = f"Give a count, or some of: {', '.join(node.gpus)} (0-0 for one)." if node.gpus else "Leave it out."
            raise BadInput(f"{node.name} cannot give --gpus {gpus}.", hint)
        barred |= {key for index, key in zip(node.gpus, entry.keys, strict=False) if index not in listed}
        wants.append(Want(node.model, count, rank=rank))
    sizes = {entry.node.name: want.gpus for entry, want in zip(entries, wants, strict=True)}
    for old in ledger.claims:
        same = {room.node: len(room.gpus) for room in old.rooms} == sizes and barred.isdisjoint(old.holds)
        if old.manual and old.task == task_id and same:
            return old
    ticket = claims.ticket_for(registry, task_id, "manual claim", [wants], names)
    ticket = replace(ticket, manual=True, barred=tuple(sorted(barred)))
    return Waiter(registry, ticket).wait(caller.progress.status, queue=wait)


@operation("person", "agent")
def release(caller: Caller, names: Sequence[str], task: str | None, *, force: bool) -> list[Claim]:
    """`names` are Nodes or claims. An agent may end only its own Task's manual claims."""
    registry, is_agent = Registry(caller.workspace), caller.actor.role == "agent"
    if not (names or task or caller.task):
        raise BadInput("nothing says which claim to release.", "Give a Node, a claim's id, or --task.")
    with suppress(Offline):
        registry.refresh()
    ledger = registry.read()
    if is_agent:
        task = caller.own(task or caller.task or "")
    elif task and all(each.task != task for each in ledger.claims):
        task = caller.store.resolve(task)
    for name in set(names) - {each.id for each in ledger.claims}:
        ledger.entry(name)
    there = [each for each in ledger.claims if not names or {each.id, *each.nodes} & {*names}]
    found = [each for each in there if task in (None, each.task) and (each.manual or not is_agent)]
    if names and there and not found:
        whose = f"Task {there[0].task} holds that, for its {there[0].purpose}."
        raise ForgeError(whose, "See: iforge node status", rule="G3" if is_agent else "N1")
    if len(tasks := {each.task for each in found}) > 1 and not {each.id for each in found} <= {*names}:
        raise BadInput(f"several Tasks have claims there: {', '.join(sorted(tasks))}.", "Choose one with --task.")
    for each in () if force or is_agent else found:
        hint = "Releasing it stops nothing that runs there. If you are sure, add --force."
        if each.clone != registry.clone:
            raise ForgeError(
                f"claim {each.id} of Task {each.task} was made by {each.owner}, elsewhere.", hint, rule="N3"
            )
        if _is_used(registry, each):
            raise ForgeError(f"Task {each.task} is running, and uses claim {each.id}.", hint, rule="N3")
    if found and (error := registry.give_up(each.id for each in found)):
        caller.progress.step(f"the release lands with the next claim or `iforge node` command: {error.message}")
    return found


def survey(registry: Registry, ledger: Ledger, names: Sequence[str], doubt: str = "") -> list[NodeState]:
    for name in names:
        ledger.entry(name)
    if not ledger.entries:
        return []
    ledger, observations = registry.alive(ledger), Observations(registry)
    try:
        found = states.survey(ledger, observations.evidence(), doubt)
    except Damaged as error:
        found = states.survey(ledger, observations.no_evidence(str(error)))
    return [each for each in found if not names or each.name in names]


@operation(*ANYONE)
def status(caller: Caller, names: Sequence[str]) -> list[NodeState]:
    """From what has been observed; it probes nothing."""
    registry = Registry(caller.workspace)
    try:
        has_fetched = registry.refresh(RECENT)  # a claim's fetch brings no observations
        if has_fetched or (registry.remote and time.time() - (Observations(registry).fetched or 0) > RECENT):
            Observations(registry).exchange(publish=False)
    except Offline as error:
        caller.progress.step(error.message)
        return survey(registry, registry.read(), names, _CUT_OFF)
    return survey(registry, registry.read(), names)


@operation("person")
def collect(caller: Caller, names: Sequence[str], every: str | None) -> list[NodeState]:
    from inferforge.nodes import collecting

    registry, interval, doubt = Registry(caller.workspace), None if every is None else seconds(every), ""
    try:
        registry.refresh()
    except Offline:
        doubt = _CUT_OFF
    entries = claims.named(registry.read(), names)
    if interval:
        if not entries:
            raise BadInput("there is no Node to observe.", "Add one: iforge node add NAME --host HOST")
        check_interval(registry, interval, f"--every {every}")
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(registry.private / "collecting", wait=False))
            except BlockingIOError:
                raise ForgeError("this workspace already has a collector.", "One is enough.") from None
            caller.progress.step(f"observing {len(entries)} Nodes every {every}; Ctrl-C ends it")
            collecting.keep_going(registry, names, interval, caller.progress)
    if entries:
        collecting.once(registry, entries, caller.progress)
        collecting.publish(registry, caller.progress)
    return survey(registry, registry.read(), names, doubt)


@operation("person")
def cleanup(caller: Caller, names: Sequence[str], *, dry_run: bool) -> list[ClaimState]:
    from inferforge.nodes import collecting

    registry = Registry(caller.workspace)
    if not registry.exists:
        claims.named(Ledger(), names)
        return []
    return collecting.clean_up(registry, names, caller.progress, partial(_is_used, registry), remove=not dry_run)
