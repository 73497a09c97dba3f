"""Probing Nodes side by side, so that one which hangs delays no other, and recording what they show."""

import threading
import time
from collections.abc import Iterable
from queue import Empty, SimpleQueue

from inferforge.nodes import probe
from inferforge.nodes.ledger import Entry, Ledger
from inferforge.nodes.observations import Observations
from inferforge.nodes.readings import Reading
from inferforge.nodes.registry import Registry
from inferforge.nodes.runs import learnt, sample

AT_ONCE = 64  # probes that have begun in the last second or so; slower ones no longer count
PATIENCE = 1


class Watcher:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._answers: SimpleQueue[tuple[Entry, Reading]] = SimpleQueue()
        self._due: dict[str, Entry] = {}
        self._began: dict[str, float] = {}

    @property
    def out(self) -> set[str]:
        """The Nodes that have yet to answer."""
        return {*self._due, *self._began}

    def ask(self, entries: Iterable[Entry]) -> None:
        """Probe each, unless its last probe is still out."""
        self._due |= {entry.node.name: entry for entry in entries if entry.node.name not in self._began}
        young = sum(time.monotonic() - began < PATIENCE for began in self._began.values())
        for name in list(self._due)[: max(0, AT_ONCE - young)]:
            self._began[name] = time.monotonic()
            threading.Thread(target=self._probe, args=(self._due.pop(name),), daemon=True).start()

    def _probe(self, entry: Entry) -> None:
        self._answers.put((entry, probe.observe(entry.node)))

    def answers(self, wait: float) -> list[tuple[Entry, Reading]]:
        """Those that come within `wait` seconds, or sooner if none is left out. They are recorded."""
        found, deadline = [], time.monotonic() + wait
        while self.out:
            try:
                found.append(self._answers.get(timeout=max(0, deadline - time.monotonic())))
            except Empty:
                break
            del self._began[found[-1][0].node.name]
            self.ask(())
        self.ask(())
        if found:
            Observations(self._registry).record(sample(*each) for each in found)
        return found


def learn(registry: Registry, answers: list[tuple[Entry, Reading]]) -> None:
    """Complete the Nodes that were added unseen. The keys of one that is claimed must stay as they are."""
    news = {old.id: new for old, reading in answers if (new := learnt(old, reading)) != old}

    def decide(ledger: Ledger) -> tuple[Ledger, str] | None:
        claimed = {name for claim in ledger.claims for name in claim.nodes}
        entries = [
            news[old.id] for name, old in ledger.entries.items() if news.get(old.id, old) != old and name not in claimed
        ]
        return (ledger.with_entries(entries), "Learn the GPUs of Nodes") if entries else None

    if news:
        registry.change(decide)
