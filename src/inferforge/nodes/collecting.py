"""Taking samples, once or on and on, and judging by them (N1 to N3)."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NoReturn

from msgspec.structs import replace

from inferforge.errors import ForgeError, Offline
from inferforge.nodes.claims import named
from inferforge.nodes.ledger import Claim, Entry, Ledger
from inferforge.nodes.observations import Observations
from inferforge.nodes.registry import Registry
from inferforge.nodes.states import ClaimState, judge_all
from inferforge.nodes.watching import Watcher, learn
from inferforge.progress import Progress


def _hosts(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.is_here and not entry.is_pool]


def _listen(registry: Registry, watcher: Watcher, wait: float) -> bool:
    """Whether any Node has answered."""
    answers = watcher.answers(wait)
    with suppress(Offline):
        learn(registry, answers)
    return bool(answers)


def once(registry: Registry, entries: Iterable[Entry], progress: Progress) -> None:
    """Each answer is recorded as it comes."""
    (watcher := Watcher(registry)).ask(_hosts(entries))
    while watcher.out:
        _listen(registry, watcher, 1)
        if watcher.out:
            progress.status(f"waiting for {', '.join(sorted(watcher.out)[:8])}")


def publish(registry: Registry, progress: Progress) -> None:
    try:
        registry.refresh()
        Observations(registry).exchange(publish=True)
    except ForgeError as error:
        progress.step(f"kept here for now: {error.message}")


def keep_going(registry: Registry, names: Sequence[str], every: float, progress: Progress) -> NoReturn:
    """Neither a Node nor the remote can hold up a round."""
    watcher, publisher, news = Watcher(registry), threading.Thread(), False
    next_round = next_publication = time.monotonic()
    while True:
        try:
            if time.monotonic() >= next_round:
                next_round = time.monotonic() + every
                watcher.ask(_hosts(e for name, e in registry.read().entries.items() if not names or name in names))
            pause = min(1, max(0, next_round - time.monotonic()))
            if watcher.out:
                news |= _listen(registry, watcher, pause)
            else:
                time.sleep(pause)
            if news and time.monotonic() >= next_publication and not publisher.is_alive():
                news, next_publication = False, time.monotonic() + Observations(registry).max_gap / 10
                (publisher := threading.Thread(target=publish, args=(registry, progress), daemon=True)).start()
        except ForgeError as error:  # such as a damaged file, which someone will repair
            progress.step(str(error))
            time.sleep(every)
            publish(registry, Progress())


def clean_up(
    registry: Registry, names: Sequence[str], progress: Progress, is_used: Callable[[Claim], bool], *, remove: bool
) -> list[ClaimState]:
    """Judge the claims on these Nodes after a probe of our own, and remove those that are eligible and not used."""
    registry.refresh()
    ledger = registry.read()
    chosen = {entry.node.name for entry in named(ledger, names)}
    claims = [claim for claim in ledger.claims if chosen & {*claim.nodes}]
    ids = [claim.id for claim in claims if all(ledger.entries[name].is_here for name in claim.nodes)]
    once(registry, [ledger.entries[name] for claim in claims for name in claim.nodes], progress)
    Observations(registry).exchange(publish=True)
    judged: list[ClaimState] = []

    def decide(ledger: Ledger) -> tuple[Ledger, str] | None:
        states = judge_all(ledger, Observations(registry).evidence())
        for claim in ledger.claims:
            if states[claim.id].state == "cleanup_eligible" and is_used(claim):  # as in a long build
                states[claim.id] = replace(states[claim.id], state="held", reason="idle, but its loop is running")
        judged[:] = (each for each in states.values() if each.id in ids)
        gone = [each for each in judged if each.state == "cleanup_eligible" and remove]
        grounds = "".join(f"\n{each.id} of Task {each.task} ({each.owner}): {each.reason}" for each in gone)
        return (ledger.without(each.id for each in gone), f"Clean up idle claims\n{grounds}") if gone else None

    if ids:
        registry.change(decide)
    return judged
