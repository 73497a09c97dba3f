"""What a `graph run` has to tell the person who comes back to it."""

from collections import defaultdict
from typing import Literal

import msgspec

from inferforge.delivery import readiness
from inferforge.delivery.schedule import Limits
from inferforge.delivery.scheduler import Scheduler
from inferforge.errors import ForgeError
from inferforge.graph.ready import accepted
from inferforge.loop.hints import next_step
from inferforge.store.index import Row
from inferforge.tasks.state import UNFINISHED

Group = Literal["verified", "rejected", "handed_off", "needs_you", "unpaid", "blocked"]
_ENDED: dict[str, tuple[Group, int]] = {
    "verified": ("verified", 0),
    "delivered": ("verified", 0),
    "rejected": ("rejected", 1),
    "handed_off": ("handed_off", 3),
}


class Item(msgspec.Struct, frozen=True):
    id: str
    title: str
    type: str
    state: str
    reason: str
    next: str = ""
    by: tuple[str, ...] = ()  # the imports that block it


class Summary(msgspec.Struct):
    limits: Limits
    usd: float
    code: int = 0
    verified: list[Item] = []
    rejected: list[Item] = []
    handed_off: list[Item] = []
    needs_you: list[Item] = []
    unpaid: list[Item] = []  # they need an agent, and the money is spent
    blocked: list[Item] = []

    @property
    def counts(self) -> list[str]:
        words = {"handed_off": "handed off", "needs_you": "waiting for you", "unpaid": "waiting for money"}
        counts = {name: len(getattr(self, name)) for name in ("verified", "rejected", *words, "blocked")}
        return [f"{count:,} {words.get(name, name)}" for name, count in counts.items() if count]

    @property
    def line(self) -> str:
        return ", ".join(self.counts) or "nothing to run"

    def add(self, group: Group, row: Row, code: int, reason: str, step: str = "", by: tuple[str, ...] = ()) -> None:
        getattr(self, group).append(Item(row.id, row.title, row.type, row.state, reason, step, by))
        self.code = max(self.code, code)


def summarise(run: Scheduler) -> Summary:
    """The Tasks that ended during the run, were named, or block another; and all that are unfinished."""
    rows, found = run.sight.rows, Summary(run.wish.limits, run.spent)
    blockers, successors = defaultdict[str, list[str]](list), {}
    for edge in run.workspace.store.query(lambda index: dict.fromkeys(e for row in rows for e in index.edges_at(row))):
        if edge.does == "redirects":
            successors[edge.source] = edge.target
        elif edge.kind == "handoff" and (row := rows.get(edge.target)) and row.state == "open":
            is_there = (source := rows.get(edge.source)) and source.state in accepted(edge.also)
            blockers[row.id] += [] if is_there else [edge.source]
    unaccepted = {row.id for row in run.workspace.store.query(lambda index: index.unaccepted())}
    matter = {*run.wish.ids, *(each for sources in blockers.values() for each in sources)}
    for row in sorted(rows.values(), key=lambda row: row.created):
        try:
            if row.state in (*UNFINISHED, "damaged"):
                _add_unfinished(found, run, row, tuple(blockers[row.id]))
            elif row.state in _ENDED and row.id in successors and row.updated >= run.began:
                found.add(_ENDED[row.state][0], row, 0, f"Task {successors[row.id]} follows it: {row.reason}")
            elif row.state in _ENDED and row.id not in successors and (row.updated >= run.began or row.id in matter):
                group, code = _ENDED[row.state]
                is_done = group == "verified" and row.id not in unaccepted
                found.add(group, row, code, row.reason, "" if is_done else next_step(run.workspace.store.load(row.id)))
        except ForgeError as error:
            found.add("needs_you", row, 1, error.message, error.hint)
    return found


def _add_unfinished(found: Summary, run: Scheduler, row: Row, by: tuple[str, ...]) -> None:
    store, rows, lack = run.workspace.store, run.sight.rows, run.lacks.get(row.id)
    if row.state == "damaged":
        found.add("needs_you", row, 1, row.reason, "iforge doctor")
    elif trip := store.trips.away(row.id):
        found.add("needs_you", row, 5, f"it is away on {trip.node.name}", f"iforge sync {row.id}")
    elif error := run.held.get(row.id):
        found.add("needs_you", row, error.exit_code, error.message, error.hint)
    elif lack in ("gpus", "agents", "sweeps"):
        reason = f"it needs more than --{lack} {getattr(run.wish.limits, lack)} allows"
        found.add("needs_you", row, 1, reason, f"iforge graph run {row.id}")
    elif lack:
        found.add("unpaid", row, 5, "the money of this run is spent")
    elif by:
        states = {each: rows[each].state if each in rows else "missing" for each in by}
        is_lost = any(state not in UNFINISHED for state in states.values())
        step = error.hint if is_lost and (error := readiness.obstacle(store, store.load(row.id))) else ""
        reason = "by " + ", ".join(f"{each} ({state})" for each, state in states.items())
        found.add("blocked", row, int(is_lost), reason, step, by)
    else:
        found.add("needs_you", row, 5, row.reason, next_step(store.load(row.id)))
