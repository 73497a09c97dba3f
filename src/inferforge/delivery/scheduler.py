"""One `graph run`: look at the records and the runs, start what may start, and sleep until either changes.

What it remembers, such as who has just failed, only spares work. Another that starts afresh is as right.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from math import inf
from typing import NamedTuple

import msgspec

from inferforge.delivery import readiness, rework, schedule
from inferforge.delivery.schedule import Job, Lack, Limits
from inferforge.delivery.scheduler_loops import Drivers, Loop
from inferforge.delivery.scheduler_needs import Need, need_of
from inferforge.errors import ForgeError, Waiting
from inferforge.graph.edges import reach
from inferforge.launch.base import Ending, nap
from inferforge.progress import Progress
from inferforge.records.files import locked
from inferforge.store.index import Index, Row
from inferforge.tasks.contract import JUDGES
from inferforge.tasks.life import Actor
from inferforge.tasks.state import ENDINGS, NO_PERSON, fold
from inferforge.workspace.root import CONFIG, Workspace

CRASHES = 3  # in a row, after which a Task is left alone like one that stopped with an error
FIRST_RETRY, LAST_RETRY = 60, 3600  # seconds for which it is left alone, doubling
LOOK_ANYWAY = 300  # seconds
STALL = timedelta(minutes=15)  # with no new record, after which nothing counts on a Task's ending
_RETURNING = (*JUDGES, "release")


class Wish(msgspec.Struct, frozen=True, kw_only=True):
    """With no ids and no workstream, it is for every Task; or, in a team, for those of one `author`."""

    ids: tuple[str, ...] = ()
    workstream: str | None = None
    agent: str | None = None
    limits: Limits = Limits()
    author: str | None = None

    def rows(self, index: Index, in_play: list[Row]) -> dict[str, Row]:
        """Those that it is for, with all that they need."""
        if not (self.ids or self.workstream or self.author is not None):
            return {row.id: row for row in in_play}

        def leads_to(task_id: str) -> list[str]:
            """What it imports and what takes its place, unless it is done."""
            if any(row.state in ("verified", "delivered") for row in index.rows_of([task_id], None)):
                return []
            return [*(e.source for e in index.edges([task_id]) if e.kind == "handoff"), *index.followers(task_id)]

        own = [row.id for row in in_play if row.author == self.author]
        own += [row.id for row in in_play if row.workstream and row.workstream == self.workstream]
        found = reach("", lambda each: leads_to(each) if each else [*self.ids, *own])
        return {row.id: row for row in index.rows_of(list(found), None)}


class Trouble(NamedTuple):
    """It stands until somebody adds to the Task's records; or else until its time is up, or the settings change."""

    error: ForgeError
    version: tuple[str, int]
    tries: int
    until: float


class Sight(NamedTuple):
    """The Tasks that a run is for, at one look."""

    rows: dict[str, Row]
    satisfied: set[str]  # open, with every import
    failed: list[Row]  # those that may be due for Rework
    stalled: set[str]  # of any run


class Scheduler:
    def __init__(
        self,
        workspace: Workspace,
        actor: Actor,
        wish: Wish,
        loops: Drivers,
        progress: Progress,
        also: Iterable[str] = (),
    ) -> None:
        """The Tasks in `also` are in play however long ago they ended."""
        self._named = {*wish.ids, *also}
        self.workspace, self.wish, self._actor, self._progress = workspace, wish, actor, progress
        self.began, self.spent = datetime.now(UTC).isoformat(timespec="microseconds"), 0.0
        self.sight, self.loops = Sight({}, set(), [], set()), loops
        self.held: dict[str, ForgeError] = {}  # what the last look could not start, and why
        self.lacks: dict[str, Lack] = {}
        self.active = set[str]()  # of its Tasks, those that are being driven here, or are about to be
        self._troubles: dict[str, Trouble] = {}
        self._known: dict[str, tuple[object, Need | ForgeError | None]] = {}
        self._weighed = set[Row]()  # for Rework
        self._foreign = set[str]()  # driven by another command
        self._stamp: object = None
        self._settled = 0  # when the settings last changed
        self._looked = self._took = 0.0

    def resume(self, began: str) -> None:
        """Go on for a run that began then, on another machine: what it has spent is in the records."""
        store, self.began, then = self.workspace.store, began, datetime.fromisoformat(began)
        paid = {loop.task: loop.turn.usd for loop in self.loops.live.values() if loop.turn}
        for row in (row for row in store.query(self._see).rows.values() if row.updated >= began):
            records = store.records(row.id)
            before = fold(row.id, [records[0], *takewhile(lambda record: record.at < then, records[1:])])
            self.spent += max(0, paid.get(row.id, fold(row.id, records).spent["usd"]) - before.spent["usd"])
            self.loops.ever.add(row.id)

    def look(self) -> None:
        """Take in what has ended, and start what may start. Two runs take turns at this."""
        began = time.process_time()
        with locked(self.workspace.store.lock("scheduler")):
            self._stamp, ended = self._stamps(), list(self.loops.ended())
            with suppress(FileNotFoundError):  # an editor may be replacing it
                self._settled = (self.workspace.root / CONFIG).stat().st_mtime_ns
            self.sight = self.workspace.store.query(self._see)
            for loop, ending in ended:
                self._take_in(loop, ending)
            if self._start_rework():
                self.sight = self.workspace.store.query(self._see)
            self._adopt()
            self._start()
        self._looked, self._took = time.monotonic(), time.process_time() - began

    def sleep(self, limit: float = LOOK_ANYWAY) -> None:
        """Until there may be something to do. However large the graph, looking takes a small part of the time."""
        time.sleep(min(self._took * 10, 5))
        retries = (each.until for each in self._troubles.values() if each.until > self._looked)
        until = min([self._looked + limit, *retries])
        while time.monotonic() < until and self._stamps() == self._stamp and not self.loops.any_ended():
            if not all(map(self.loops.is_foreign, self._foreign)):
                return
            nap(10 + 10 * (time.monotonic() - self._looked))

    def _stamps(self) -> list[object]:
        """Every event changes the index, or else leaves a marker. Every commit and merge changes git's folder."""
        scratch, stamps = self.workspace.scratch, list[object]()
        for path in (scratch / "dirty", self.workspace.store.journal.folder / ".git", self.workspace.root / CONFIG):
            with suppress(OSError):
                stamps.append(path.stat().st_mtime_ns)
        with suppress(OSError), (scratch / "index.sqlite").open("rb") as index:
            stamps.append(index.read(100))  # its header counts its transactions
        return stamps

    def _see(self, index: Index) -> Sight:
        every = index.in_play(self.began, {*self._named, *self.loops.ever, *self.sight.rows})
        rows, unstarted = self.wish.rows(index, every), {row.id for row in every if row.state == "open"}

        def matters(task_id: str) -> bool:
            """A failure from outside any `graph run`, which nothing waits for, may have been left on purpose."""
            is_ours = task_id in self.loops.ever or task_id in self.wish.ids
            return is_ours or not unstarted.isdisjoint(index.importers(task_id))

        ended = (row for row in rows.values() if row.type in _RETURNING and row.state in ENDINGS)
        failed = [row for row in ended if row not in self._weighed and matters(row.id)]
        since = (datetime.now(UTC) - STALL).isoformat()
        stalled = {row.id for row in every if row.state != "open" and row.updated < since}
        return Sight(rows, {row.id for row in index.satisfied()}, failed, stalled)

    def _version(self, task_id: str) -> tuple[str, int]:
        return row.updated if (row := self.sight.rows.get(task_id)) else "", self._settled

    def _trouble(self, task_id: str, error: ForgeError, *, crashed: bool = False, lasts: bool = False) -> None:
        count = before.tries + 1 if (before := self._troubles.get(task_id)) else 1
        delay = 0 if crashed and count < CRASHES else min(FIRST_RETRY * 2 ** min(count - 1, 10), LAST_RETRY)
        until = inf if lasts else time.monotonic() + delay
        self._troubles[task_id] = Trouble(error, self._version(task_id), count, until)
        if task_id in self.sight.rows:
            self._progress.step(f"Task {task_id}: {error}")

    def _standing(self, task_id: str) -> ForgeError | None:
        if not (trouble := self._troubles.get(task_id)) or trouble.version[0] != self._version(task_id)[0]:
            return None
        is_due = trouble.until < inf and (time.monotonic() >= trouble.until or trouble.version[1] != self._settled)
        return None if is_due else trouble.error

    def _take_in(self, loop: Loop, ending: Ending) -> None:
        try:
            task = self.workspace.store.load(loop.task)
        except ForgeError as error:
            return self._trouble(loop.task, error)
        self.spent += task.spent["usd"] - loop.turn.usd if loop.turn else 0
        has_moved = not loop.turn or task.clock != loop.turn.clock
        if has_moved and task.state not in ("open", "running") and task.waits_for not in NO_PERSON:
            self._troubles.pop(task.id, None)
            if task.id in self.sight.rows:
                self._progress.step(f"Task {task.id} ({task.contract.title}) is {task.state}: {task.reason}")
        elif ending.stopped:
            self._trouble(task.id, Waiting("it was stopped.", f"iforge run {task.id} --detach"), lasts=True)
        elif not loop.turn or (ending.code == 0 and has_moved):
            self._troubles.pop(task.id, None)
        elif ending.last_line:
            self._trouble(task.id, ForgeError(ending.last_line, f"iforge run {task.id}"))
        else:
            self._trouble(task.id, ForgeError(f"its loop {ending}.", f"iforge logs {task.id}"), crashed=True)
        return None

    def _start_rework(self) -> bool:
        unstarted = (row for each in self._troubles if (row := self.sight.rows.get(each)) and row.state == "open")
        rows = {*self.sight.failed, *(row for row in unstarted if row.type in JUDGES)} - self._weighed
        self._weighed |= rows
        for row in sorted(rows):
            try:
                number = rework.due(self.workspace, task := self.workspace.store.load(row.id))
                if number and number <= self.wish.limits.reworks:
                    made = rework.rework(self.workspace, self._actor, task, self._progress)
                    self._progress.step(f"Rework {number} after Task {row.id}: {' '.join(each.id for each in made)}")
            except ForgeError as error:
                self._progress.step(f"warning: Task {row.id} gets no Rework: {error}")
        return bool(rows)

    def _need(self, row: Row) -> Need | ForgeError | None:
        """None if it waits for a person. A repair may have been made, so each run tries that once."""
        version = self._version(row.id)
        seen, need = self._known.get(row.id, (None, None))
        if seen == version and not (row.type == "release" and row.state == "open"):
            return need
        try:
            task, need = self.workspace.store.load(row.id), None
            is_mended = task.waits_for == "repair" and row.updated < self.began
            if task.state == "open" and row.type == "release":
                need = readiness.obstacle(self.workspace.store, task)
            if not need and (task.state != "waiting" or task.waits_for in NO_PERSON or task.launched or is_mended):
                self.loops.check(task)
                need = need_of(self.workspace, task, self.wish.agent, self.wish.limits)
        except ForgeError as error:
            need = error
        self._known[row.id] = version, need
        return need

    def _adopt(self) -> None:
        """Take over what a dead run left. What it allowed more money than we have starts afresh."""
        cap = self.wish.limits.usd
        for loop in list(self.loops.live.values()):
            if loop.turn and loop.task in self.sight.rows and self.loops.adopt(loop):
                job = loop.turn.job
                if job.slot == "agents" and cap is not None and (job.usd or inf) > cap:
                    self.loops.drop(loop)

    def _start(self) -> None:
        workspace, sight, limits = self.workspace, self.sight, self.wish.limits
        busy = {loop.task: loop.turn.job for loop in self.loops.live.values() if loop.turn}
        others = {loop.task for loop in self.loops.live.values()} - busy.keys()
        away, ready = {each for each in workspace.store.trips.ids() if workspace.store.trips.away(each)}, {}
        self.held, self._foreign, self.active = {}, set(), set()
        for row in sight.rows.values():
            is_due = row.id in sight.satisfied or row.state in ("running", "waiting")
            if not is_due or row.id in busy or row.id in away:
                continue
            need = self._need(row)
            if row.state != "open" and self.loops.is_foreign(row.id):
                self._foreign.add(row.id)
                if isinstance(need, Need):
                    busy[row.id] = need.job
            elif row.id in others:  # that loop outwaits people by itself
                if row.state != "waiting":
                    self.active.add(row.id)
            elif error := self._standing(row.id) or (isinstance(need, ForgeError) and need):
                self.held[row.id] = error
            elif isinstance(need, Need):
                ready[row.id] = need
        jobs = (need.job for need in ready.values())
        start, self.lacks = schedule.choose(jobs, busy.values(), limits, self.spent, sight.stalled)
        self.active |= (busy.keys() | self._foreign) & sight.rows.keys()
        for job in start:
            self._launch(job, ready[job.task].agent)
        queued = {each for each, lack in self.lacks.items() if lack == "turn"}
        self._progress.status(f"{len(self.active)} running, {len(queued):,} queued, ${self.spent:,.2f} spent")
        self.active |= queued

    def _launch(self, job: Job, agent: str | None) -> None:
        try:
            is_ours = self.loops.start(task := self.workspace.store.load(job.task), job, agent)
        except ForgeError as error:
            self._trouble(job.task, error)
            self.held[job.task] = error
        else:
            self.active.add(job.task)
            if is_ours:
                self._progress.step(f"Task {task.id} ({task.contract.title}) {'goes on' if task.started else 'starts'}")
