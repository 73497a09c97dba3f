"""Running the Task Graph: every ready Task at once, within limits, with no person but at the gates."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf

import msgspec

from inferforge.delivery.detached import launch
from inferforge.delivery.scheduler import LOOK_ANYWAY, Scheduler, Wish
from inferforge.delivery.scheduler_loops import Drivers, Loops
from inferforge.delivery.scheduler_summary import Summary, summarise
from inferforge.errors import ForgeError
from inferforge.launch.local import LocalLauncher
from inferforge.loop.executor import named
from inferforge.loop.holding import keeping_up
from inferforge.ops import plans, proposals, running
from inferforge.ops.caller import Caller, operation
from inferforge.ops.processes import GRAPH
from inferforge.records.files import is_locked, locked

SYNC_SECONDS = 60  # between two looks at the Tasks that are away
NOTIFIED = 20  # Tasks that a notification names


def checked(caller: Caller, wish: Wish, *, is_here: bool = True) -> Wish:
    caller.workspace.settings()
    if wish.agent and wish.agent != "sweep" and (executor := named(caller.workspace, wish.agent)) and is_here:
        executor.check_installed()
    if wish.ids or wish.workstream is not None or not caller.store.sharing.team:
        wish = msgspec.structs.replace(wish, author=None)
    if wish.workstream is not None:
        caller.store.query(lambda index: index.check_workstream(wish.workstream or ""))
    return msgspec.structs.replace(wish, ids=tuple(map(caller.store.resolve, wish.ids)))


def words(wish: Wish) -> list[str]:
    """The command that asks for it."""
    given = {"workstream": wish.workstream, "agent": wish.agent} | msgspec.to_builtins(wish.limits)
    options = [f"--{name}={value}" for name, value in given.items() if value is not None]
    return ["graph", "run", *wish.ids, *options]


@operation("person")
def run(caller: Caller, wish: Wish, *, wait: bool = False, loops: Drivers | None = None, began: str = "") -> Summary:
    """Until nothing can go on without a person. With `wait`, until nothing could go on even with one.

    A worker gives the `loops` of its team, and when the run `began`.
    """
    wish, told, synced = checked(caller, wish), None, -inf
    caller.progress.step(f"Limits: {wish.limits.line}")
    actor = caller.actor._replace(name=f"{caller.actor.name} (graph run)".strip())  # nobody decided its Rework by hand
    proposers = [each["task"] for each in proposals.pending(caller)]
    scheduler = Scheduler(
        caller.workspace, actor, wish, loops or Loops(caller.workspace), caller.progress, also=proposers
    )
    if began:
        scheduler.resume(began)
    with _stoppable(caller, scheduler.loops), keeping_up(caller.workspace):
        while True:
            if (trips := caller.store.trips.ids()) and time.monotonic() - synced >= SYNC_SECONDS:
                from inferforge.ops import away

                away.look(caller, trips)
                synced = time.monotonic()
            scheduler.look()
            if not scheduler.active:
                found = _summary(caller, scheduler)
                is_over = not (wait and (found.needs_you or (found.blocked and not found.unpaid)))
                news = {(each.id, each.reason) for each in found.needs_you} | {each.id for each in found.blocked}
                if found.counts and (is_over or told is None or news - told):
                    _notify(caller, found, is_over=is_over)
                if is_over:
                    return found
                told = news
            scheduler.sleep(SYNC_SECONDS if trips else LOOK_ANYWAY)


@contextmanager
def _stoppable(caller: Caller, loops: Drivers) -> Iterator[None]:
    """`stop` finds this process by a lock that is named for it."""
    with locked(mark := caller.store.lock("graph-runs") / str(os.getpid())):
        try:
            yield
        finally:
            loops.stop()
            mark.unlink(missing_ok=True)
            tell_of_releases(caller)


@operation("person")
def stop(caller: Caller) -> bool:
    """Stop every graph run, here or detached, and what a killed one left. False if there was none."""
    import psutil

    found = False
    for mark in caller.store.lock("graph-runs").glob("[0-9]*"):
        with suppress(psutil.Error, FileNotFoundError):
            process = psutil.Process(int(mark.name))
            if any(each.path == str(mark.resolve()) for each in process.open_files()):  # or else the id is another's
                found = True
                process.terminate()
                process.send_signal(signal.SIGCONT)
                while is_locked(mark):
                    time.sleep(0.02)
    for detached in LocalLauncher(caller.workspace.own_runs).runs(f"{GRAPH}-"):
        found |= not detached.ending()
        detached.stop()
    return Loops(caller.workspace).stop(anyones=True) or found


def tell_of_releases(caller: Caller) -> None:
    for row in caller.store.query(lambda index: index.rows(("running",))):
        if row.type == "release" and is_locked(caller.workspace.driver_lock(row.id)):
            caller.progress.step(f"Release {row.id} is under way, and goes on. To stop that too: iforge stop {row.id}")


def _summary(caller: Caller, scheduler: Scheduler) -> Summary:
    """With the drafts and the proposals that wait for a person, from which more Tasks may come."""
    found, rows = summarise(scheduler), scheduler.sight.rows
    for row in (row for row in rows.values() if (row.type, row.state) == ("plan", "verified")):
        with suppress(ForgeError):
            if plans.is_offered(caller.store.load(row.id)):
                found.verified = [each for each in found.verified if each.id != row.id]
                reason = f"its drafts wait for you. Read them: iforge graph drafts {row.id}"
                found.add("needs_you", row, 5, reason, f"iforge approve {row.id}")
    for each in proposals.pending(caller):
        if proposer := rows.get(each["task"]):
            row = proposer._replace(id=each["id"], title=each["line"], type="proposal", state="waiting")
            found.add("needs_you", row, 5, f"Task {proposer.id}: {each['reason']}", each["next"])
    return found


def _notify(caller: Caller, found: Summary, *, is_over: bool) -> None:
    steps = [
        f"{each.id} ({each.title}): {each.reason[:300]}\n  Next: {each.next}" for each in found.needs_you[:NOTIFIED]
    ]
    about = {"TASK": "", "TITLE": "graph run", "STATE": "ended" if is_over else "waiting", "REASON": found.line}
    step = found.needs_you[0].next if found.needs_you else "iforge status"
    if not is_over:
        for line in (f"Nothing can go on without you: {found.line}", *steps):
            caller.progress.step(line)
    message = f"The graph run {'has ended' if is_over else 'waits'}: {found.line}"
    running.notify(caller, about | {"NEXT": step}, "\n".join([message, *steps, ""]))


@operation("person")
def run_detached(caller: Caller, wish: Wish) -> bool:
    """Leave it running, as with `wait`. False if the very same is running already."""
    argv = [*words(checked(caller, wish)), *["--all"] * (wish.author is None), "--wait"]
    labels = {"name": GRAPH, "words": " ".join(argv)}
    with locked(caller.store.lock(GRAPH + "-run")):
        runs = LocalLauncher(caller.workspace.own_runs).runs(f"{GRAPH}-")
        if is_new := not any(each.labels == labels and not each.is_ending() for each in runs):
            launch(caller.workspace, GRAPH, argv, labels, keeps_daemons=False)  # its Releases must outlive it
    return is_new
