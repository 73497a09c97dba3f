"""One claimant's way through the queue: plan, probe the Nodes in the plan, and commit if they are as hoped (N3)."""

import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from msgspec.structs import replace

from inferforge.errors import ForgeError, Offline
from inferforge.nodes import grants
from inferforge.nodes.grants import Grant
from inferforge.nodes.ledger import Claim, Entry, Ledger, Ticket
from inferforge.nodes.readings import Reading
from inferforge.nodes.registry import EXPIRY, Registry
from inferforge.nodes.runs import FAULTED, UNKNOWN, USABLE, Run, sample, shown
from inferforge.nodes.watching import Watcher, learn
from inferforge.records.files import locked

AT_A_TIME = 16  # Nodes that one who waits probes in a tick
# In seconds:
TICK = 1.0
POLL = 5.0  # between two fetches
FRESH = 15.0  # how long a probe vouches for a GPU
RETRY = 15.0  # at most, until a Node that was of no use is probed again
SLOW = 3.0  # after which the plan no longer waits for a probe
GRACE = 60.0  # for a released GPU to fall idle, before the queue stops counting on it
BEAT = EXPIRY / 3  # between two renewals of a place
OUTAGE = 600.0  # of the remote, which someone who is in the queue sits out


class _Look(NamedTuple):
    reading: Reading
    run: Run
    held: set[str]  # when it began: it says nothing about these once they are let go


class Waiter:
    def __init__(self, registry: Registry, ticket: Ticket, avoid: Collection[str] = ()) -> None:
        self._registry, self._ticket, self._avoid = registry, ticket, avoid
        self._watcher = Watcher(registry)
        self._looks: dict[str, _Look] = {}
        self._asked: dict[str, tuple[float, set[str]]] = {}
        self._unfit_since: dict[str, float] = {}
        self._began, self._queued = time.time(), False

    def wait(self, waiting: Callable[[str], None], *, queue: bool = True) -> Claim:
        """Without `queue`, it raises the reason for which it would have to wait."""
        sign, online = self._registry.waiter_lock(self._ticket), time.time()
        try:
            with locked(sign):
                while True:
                    tick = time.monotonic() + TICK
                    try:
                        outcome, online = self._step(queue), time.time()
                    except Offline as error:
                        if not self._queued or time.time() - online > OUTAGE:
                            raise
                        outcome, tick = error.message, tick + POLL
                    if isinstance(outcome, Claim):
                        return outcome
                    if outcome:
                        waiting(outcome)
                        time.sleep(max(0, tick - time.monotonic()))
        except BaseException as error:
            if self._queued or isinstance(error, KeyboardInterrupt):  # which may have come in mid-claim
                self._registry.give_up([self._ticket.id])
            raise
        finally:
            sign.unlink(missing_ok=True)

    def _step(self, queue: bool) -> Claim | str | None:
        """The claim, or why there is none yet; None to go on at once."""
        self._registry.refresh(POLL)
        ledger = self._registry.alive(self._registry.read())
        if made := self._made(ledger):
            return made
        grant = self._plan(ledger)
        if grant and not self._unseen(ledger, grant):
            return self._made(self._registry.change(self._take))
        if grant:
            self._ask(ledger, self._unseen(ledger, grant))
        else:
            self._check(ledger)
            if queue:
                due = [entry for entry in ledger.wanted_by(self._ticket) if self._is_due(ledger, entry)]
                self._ask(ledger, due[:AT_A_TIME])
                self._line_up(ledger)
            elif not self._watcher.out:
                raise ForgeError(f"{self._reason(ledger)}.", "To queue for it, add --wait.", rule="N1")
        learn(self._registry, answers := self._watcher.answers(TICK))
        for entry, reading in answers:
            self._looks[entry.id] = _Look(reading, sample(entry, reading), self._asked[entry.node.name][1])
        if grant and not self._watcher.out:
            return None
        return f"checking {', '.join(sorted(self._watcher.out))}" if grant else self._reason(ledger)

    def _made(self, ledger: Ledger) -> Claim | None:
        """Ours; or that of another process here which asked for the same."""
        ours = self._ticket
        same = (c for c in ledger.claims if (c.task, c.purpose, c.clone) == (ours.task, ours.purpose, ours.clone))
        return next((claim for claim in same if claim.id == ours.id or not (claim.manual or ours.manual)), None)

    def _is_due(self, ledger: Ledger, entry: Entry) -> bool:
        """Even a Node that is merely held is looked at now and then, to know whether waiting for it is any use."""
        soon = min(RETRY, max(2 * TICK, (time.time() - self._began) / 4))
        asked, _ = self._asked.get(entry.node.name, (0, None))
        return not entry.is_pool and time.time() - asked > (soon if self._unfit(ledger, entry) else BEAT)

    def _ask(self, ledger: Ledger, entries: list[Entry]) -> None:
        held = grants.held_by(grants.in_the_way(ledger, self._ticket))
        for entry in entries:
            if entry.node.name not in self._watcher.out:
                self._asked[entry.node.name] = time.time(), held
        self._watcher.ask(entries)

    def _unfit(self, ledger: Ledger, entry: Entry) -> dict[str, str]:
        """The keys that are known to be of no use, each with its sign."""
        name, look = entry.node.name, self._looks.get(entry.id)
        if name in self._watcher.out and time.time() - self._asked[name][0] > SLOW:
            return dict.fromkeys(entry.keys, UNKNOWN)
        if not look:
            return {}
        signs = zip(entry.keys, look.run.signs, strict=True)
        return {key: sign for key, sign in signs if sign not in USABLE and key not in look.held}

    def _plan(self, ledger: Ledger) -> Grant | None:
        """What is not known to be unfit is hoped to be fit."""
        entries = ledger.wanted_by(self._ticket)
        if barred := {*self._ticket.barred}:  # a probe may have renamed them
            barred |= {key for e in entries for old, key in zip(e.first_keys, e.keys, strict=True) if old in barred}
            self._ticket = replace(self._ticket, barred=tuple(sorted(barred)))
        unfit = {entry.node.name: self._unfit(ledger, entry) for entry in entries}
        # A Node that does not answer says nothing about the GPUs that it shares with another.
        silent = {e.node.name for e in entries if list(unfit[e.node.name].values()) == [UNKNOWN] * len(e.keys)}
        keys = {key for name, found in unfit.items() if name not in silent for key in found}
        usable = [name for name in unfit if name not in silent]
        others = [name for name in usable if name not in self._avoid]
        hopeless = keys | grants.own_keys(ledger, self._ticket)
        if others != usable and grants.place(self._ticket.needs, map(ledger.entry, others), hopeless):
            usable = others
        return grants.choose(ledger, replace(self._ticket, nodes=tuple(usable)), keys)

    def _unseen(self, ledger: Ledger, grant: Grant) -> list[Entry]:
        def is_seen(name: str, keys: tuple[str, ...]) -> bool:
            look = self._looks.get(ledger.entries[name].id)
            return look is not None and 0 <= time.time() - look.reading.at < FRESH and look.held.isdisjoint(keys)

        return [ledger.entries[name] for name, keys in grants.keys_of(ledger, grant).items() if not is_seen(name, keys)]

    def _take(self, ledger: Ledger) -> tuple[Ledger, str] | None:
        ledger, ticket = self._registry.alive(ledger), self._ticket
        if self._made(ledger) or not (grant := self._plan(ledger)) or self._unseen(ledger, grant):
            return None
        rooms, clocks = [], [time.time()]
        for room in grant:
            if look := self._looks.get((entry := ledger.entries[room.node]).id):
                clocks.append(look.reading.node_clock or 0)  # so that a slow clock here cannot make it look old
                room = replace(room, gpus=_devices(entry, look.reading, room.gpus))
            rooms.append(room)
        keys, who = grants.keys_of(ledger, grant), (ticket.clone, ticket.owner)
        at = round(clocks[0], 3)
        ahead = round(max(clocks), 3) if max(clocks) - at > 1 else 0
        claim = Claim(ticket.id, ticket.task, ticket.purpose, tuple(rooms), keys, *who, at, ahead, ticket.manual)
        earlier = [c for c in ledger.claims if c.manual and claim.manual and c.task == claim.task]
        ledger = ledger.without([ticket.id, *(c.id for c in earlier if {*c.nodes} <= {*claim.nodes})])
        message = f"Claim {', '.join(claim.nodes)} for {claim.task} ({claim.id})"
        return replace(ledger, claims=(*ledger.claims, claim)), message

    def _check(self, ledger: Ledger) -> None:
        """Raise if no waiting could help."""
        needs, task = grants.describe(self._ticket.needs), self._ticket.task
        if not grants.place(self._ticket.needs, ledger.wanted_by(self._ticket), self._ticket.barred):
            raise ForgeError(f"the Nodes can no longer give {needs}.", "See: iforge node status", rule="N1")
        if stuck := grants.deadlock(ledger, self._ticket):
            whose = ", ".join(
                f"its own {c.purpose} on {', '.join(c.nodes)}" if c.task == task else f"Task {c.task}, which waits too"
                for c in stuck
            )
            hint = f"Stop what it runs there (iforge stop), or give that up: iforge node release --task {task}"
            raise ForgeError(f"Task {task} would wait for ever for {needs}, behind {whose}.", hint, rule="N1")

    def _line_up(self, ledger: Ledger) -> None:
        now, mine = time.time(), next((each for each in ledger.queue if each.id == self._ticket.id), None)
        unfit = [key for entry in ledger.wanted_by(self._ticket) for key in self._unfit(ledger, entry)]
        self._unfit_since = {key: self._unfit_since.get(key, now) for key in unfit}
        lasting = [key for key, since in self._unfit_since.items() if now - since >= GRACE]
        barred = tuple(sorted({*self._ticket.barred, *lasting}))
        ticket = replace(self._ticket, barred=barred, unfit=tuple(sorted({*unfit})), at=round(now, 3))

        def decide(ledger: Ledger) -> tuple[Ledger, str]:
            ledger = self._registry.alive(ledger)
            places = {each.id: each for each in ledger.queue} | {ticket.id: ticket}
            return replace(ledger, queue=tuple(places.values())), f"Queue for {ticket.task} ({ticket.id})"

        if not mine or replace(mine, at=ticket.at) != ticket or abs(now - mine.at) > BEAT:
            self._registry.change(decide)
            self._queued = True

    def _reason(self, ledger: Ledger) -> str:
        entries, parts = ledger.wanted_by(self._ticket), []
        for entry in entries[:4]:
            claims = [claim for claim in grants.in_the_way(ledger, self._ticket) if claim.holds & {*entry.keys}]
            signs, look = [*self._unfit(ledger, entry).values()], self._looks.get(entry.id)
            note = f" ({look.run.note})" if look and look.run.note else ""
            counts = {"unknown": signs.count(UNKNOWN), "quarantined": signs.count(FAULTED)}
            counts = {"in use with no claim": len(signs) - sum(counts.values())} | counts
            facts = [f"held by Task {task}" for task in dict.fromkeys(claim.task for claim in claims)]
            facts += [f"{count} of {len(entry.keys)} {word}" for word, count in counts.items() if count]
            parts += [f"{entry.node.name}: {', '.join(facts)}{note}"] if facts else []
        before = sum(bool({*each.nodes} & {*self._ticket.nodes}) for each in grants.ahead(ledger, self._ticket))
        parts += [f"{before} ahead in the queue"] if before else []
        return f"no room for {grants.describe(self._ticket.needs)}{': ' * bool(parts)}{'; '.join(parts)}"


def _devices(entry: Entry, reading: Reading, keys: tuple[str, ...]) -> tuple[str, ...]:
    """CUDA skips a faulted card when it numbers them, and counts differently under MIG."""
    gpus = {key: gpu for key, gpu in zip(entry.keys, shown(entry, reading), strict=False) if gpu}
    odd = len(gpus) < len(entry.node.gpus) or any(gpu.state in ("faulted", "unknown") for gpu in reading.gpus)
    return tuple(gpu.uuid if odd and gpu.uuid.startswith("GPU-") else gpu.index for gpu in map(gpus.__getitem__, keys))
