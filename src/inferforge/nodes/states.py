"""The state of each claim, GPU and Node, with its reason (N2). Whatever is in doubt is not free or eligible. Pure."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Literal, NamedTuple

import msgspec

from inferforge.nodes.ledger import Claim, Entry, Ledger
from inferforge.nodes.runs import BUSY, FAULTED, HALF, LOADED, MAX_SKEW, NEAR, QUIET, UNKNOWN, USABLE, Run
from inferforge.points.units import show_duration

State = Literal["needs_review", "cleanup_eligible", "held", "within_window", "foreign", "unknown", "free"]
URGENCY: tuple[State, ...] = (
    "needs_review",
    "cleanup_eligible",
    "held",
    "within_window",
    "unknown",
    "foreign",
    "free",
)
Collectors = Sequence[Sequence[Run]]


class Finding(NamedTuple):
    state: State
    reason: str


class GpuState(msgspec.Struct, frozen=True, gc=False):
    index: str
    state: State
    reason: str
    task: str | None = None


class ClaimState(msgspec.Struct, frozen=True):
    id: str
    task: str
    purpose: str
    owner: str
    rooms: dict[str, tuple[str, ...]]  # the GPUs on each Node
    state: State
    reason: str


class NodeState(msgspec.Struct, frozen=True):
    name: str
    state: State
    reason: str
    launcher: str
    model: str
    gpus: list[GpuState]
    claims: list[ClaimState]
    waiting: list[str]  # Tasks, in their order


class _Present(NamedTuple):
    """What is known of a Node now."""

    signs: str
    note: str
    at: float = 0  # 0 if nothing is
    skewed: bool = False


class Evidence:
    """Each collector's open Runs; and its closed ones, which are read only if some claim is idle."""

    def __init__(
        self,
        latest: Collectors,
        earlier: Callable[[], Collectors],
        now: float,
        window: float,
        max_gap: float,
        lack: str = "never observed",
    ) -> None:
        self._latest, self._earlier, self._lack = latest, earlier, lack
        self.now, self.window, self.max_gap = now, window, max_gap
        self._open: dict[str, list[Run]] = defaultdict(list)
        for runs in latest:
            for run in runs:
                self._open[run.node].append(run)

    @cached_property
    def histories(self) -> list[dict[str, list[Run]]]:
        """Each collector's Runs, by Entry."""
        histories: list[dict[str, list[Run]]] = [defaultdict(list) for _ in self._latest]
        for history, closed, latest in zip(histories, self._earlier(), self._latest, strict=True):
            for run in (*closed, *latest):
                history[run.node].append(run)
        return histories

    def present(self, entry: Entry) -> _Present:
        runs, blank = self._open.get(entry.id), UNKNOWN * len(entry.keys)
        if not runs:
            return _Present(blank, self._lack)
        newest = max(runs, key=lambda run: run.last)
        if newest.last > self.now + MAX_SKEW:
            return _Present(blank, f"an observation is dated {show_duration(newest.last - self.now)} ahead")
        if newest.last < self.now - self.max_gap:
            return _Present(blank, f"last observed {show_duration(self.now - newest.last)} ago")
        signs, note = newest.signs, newest.note
        for run in runs:
            if len(run.signs) != len(blank):
                return _Present(blank, "an observation does not match its GPUs")
            if run.signs != signs and run.last >= max(newest.first, self.now - self.max_gap):
                signs = "".join(map(_reconciled, signs, run.signs))
                note = "; ".join(filter(None, ("collectors disagree", run.note or newest.note)))
        return _Present(signs, note, newest.last, newest.skewed)

    def quiet_since(self, entry: Entry, places: Sequence[int]) -> tuple[float, str]:
        """From when on, up to now, samples show these GPUs idle with no gap; and what came before."""
        quiet, spoilt, cause, width = [], 0.0, "", len(entry.keys)
        for history in self.histories:
            ends = {run.last for run in history[entry.id]}
            for run in history[entry.id]:
                if run.previous is not None and run.previous not in ends and min(run.previous, run.first) > spoilt:
                    spoilt, cause = min(run.previous, run.first), "missing observations"
                signs = {run.signs[place] for place in places} if len(run.signs) == width else {UNKNOWN}
                if signs == {QUIET} and not run.skewed and run.first <= run.last:
                    quiet.append(run)
                elif (end := max(run.first, run.last)) > spoilt:
                    active = signs & {BUSY, LOADED, NEAR}
                    spoilt, cause = end, "activity" if active else "clock skew" if run.skewed else "a failed probe"
        since = self.now
        for run in sorted(quiet, key=lambda run: -run.last):
            if run.last <= spoilt or run.last < since - self.max_gap:
                break
            # Of a Run that spans the last fault, or has gaps by our policy, we count only what is sure.
            first = run.first if run.first > spoilt else min(run.last, spoilt + run.step)
            since = min(since, first if run.step <= self.max_gap else run.last)
        return since, cause if spoilt >= since - self.max_gap else "a gap in the observations"


def _reconciled(one: str, other: str) -> str:
    if one == other or {one, other} == {BUSY, LOADED}:
        return one
    return max(one, other) if one in USABLE and other in USABLE else UNKNOWN


def judge(claim: Claim, ledger: Ledger, evidence: Evidence, begun: float) -> Finding:
    """`begun` is when the claim, or one inside it, was last taken up."""
    now, entries = evidence.now, [ledger.entries[name] for name in claim.nodes]
    if pool := next((entry.node.launcher for entry in entries if entry.is_pool), None):
        return Finding("held", f"{pool} has the allocation")
    places = [[entry.keys.index(key) for key in claim.keys[entry.node.name]] for entry in entries]
    seen = [evidence.present(entry) for entry in entries]
    signs = [{each.signs[place] for place in where} for each, where in zip(seen, places, strict=True)]
    if any(BUSY in found or (NEAR in found and not e.node.gpus) for e, found in zip(entries, signs, strict=True)):
        return Finding("held", "at work")
    latest = min(each.at for each in seen)
    if latest <= begun and abs(now - begun) <= evidence.max_gap:
        return Finding("held", "just claimed")
    if any(LOADED in found for found in signs):
        return Finding("needs_review", "a runtime is up, but the GPUs do no work")
    if any(NEAR in found for found in signs):
        return Finding("needs_review", "the GPUs are idle, but a runtime on the Node may be this Task's")
    for entry, each, found in zip(entries, seen, signs, strict=True):
        if found != {QUIET} or each.skewed:
            why = "the clocks disagree" if found == {QUIET} else each.note or "its processes could not be listed"
            why = f"quarantined: {why}" if FAULTED in found else why
            return Finding("unknown", f"{entry.node.name}: {why}" if entries[1:] else why)
    since, cause = max(*map(evidence.quiet_since, entries, places), (begun, "it was claimed"))
    idle = min(latest, now) - since
    if idle >= evidence.window:
        return Finding("cleanup_eligible", f"idle for at least {show_duration(evidence.window)}, with no gap")
    lasted = f"{show_duration(max(0, idle))} of {show_duration(evidence.window)}"
    return Finding("within_window", f"idle for {lasted}, since {cause}")


def judge_all(ledger: Ledger, evidence: Evidence) -> dict[str, ClaimState]:
    begun = {key: at for at, keys in sorted((max(c.at, c.renewed), [*c.holds]) for c in ledger.claims) for key in keys}
    return {
        claim.id: ClaimState(
            claim.id,
            claim.task,
            claim.purpose,
            claim.owner,
            {room.node: room.gpus for room in claim.rooms},
            *judge(claim, ledger, evidence, max((begun[key] for key in claim.holds), default=0)),
        )
        for claim in ledger.claims
    }


@cache
def _unclaimed(sign: str, note: str, doubt: str) -> Finding:
    if sign in (BUSY, LOADED):
        return Finding("foreign", "in use with no claim")
    if sign in (QUIET, NEAR, HALF):
        reason = "idle, though a runtime is up on the Node" if sign == NEAR else "idle"
        return Finding("unknown", doubt) if doubt else Finding("free", reason)
    return Finding("unknown", f"quarantined: {note}" if sign == FAULTED else note or "unreadable")


def _summed(gpus: list[GpuState], claims: list[ClaimState]) -> Finding:
    groups: dict[str, list[str]] = defaultdict(list)
    for gpu in gpus:
        groups[f"Task {gpu.task}: {gpu.reason}" if gpu.task else gpu.reason].append(gpu.index)
    state = min([gpu.state for gpu in gpus] + [claim.state for claim in claims], key=URGENCY.index)
    if len(groups) == 1:
        return Finding(state, next(iter(groups)))
    return Finding(state, "; ".join(f"GPU {','.join(indices)} {reason}" for reason, indices in groups.items()))


def survey(ledger: Ledger, evidence: Evidence, doubt: str = "") -> list[NodeState]:
    """With a `doubt` about the ledger itself, nothing is free."""
    judged, found = judge_all(ledger, evidence), []
    holders = {key: judged[claim.id] for claim in ledger.claims for key in claim.holds}
    claimed, waiting = defaultdict(list), defaultdict(list)
    for claim in ledger.claims:
        for name in claim.nodes:
            claimed[name].append(judged[claim.id])
    for ticket in ledger.queue:
        for name in ticket.nodes:
            waiting[name].append(ticket.task)
    for name, entry in ledger.entries.items():
        node, claims, gpus = entry.node, claimed[name], []
        if entry.is_pool:
            tasks = ", ".join(f"Task {task}" for task in dict.fromkeys(claim.task for claim in claims))
            reason = f"{node.launcher} allocates it{f'; used by {tasks}' if tasks else ''}"
            whole = Finding("held" if claims else "free", reason)
        else:
            present = evidence.present(entry)
            for index, key, sign in zip(node.gpus or ("",), entry.keys, present.signs, strict=True):
                if holder := holders.get(key):
                    gpus.append(GpuState(index, holder.state, holder.reason, holder.task))
                else:
                    gpus.append(GpuState(index, *_unclaimed(sign, present.note, doubt)))
            whole = _summed(gpus, claims)
        found.append(
            NodeState(name, *whole, node.launcher, node.model, gpus if node.gpus else [], claims, waiting[name])
        )
    return found
