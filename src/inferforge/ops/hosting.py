"""Being one of a team's workers."""

import time
from contextlib import ExitStack, suppress

import msgspec

from inferforge.delivery.scheduler import Wish
from inferforge.errors import ForgeError, Offline
from inferforge.nodes.registry import Registry
from inferforge.ops import graph_run, nodes, team
from inferforge.ops.caller import Caller, operation
from inferforge.ops.workers import server_of
from inferforge.points.units import seconds
from inferforge.records.files import locked
from inferforge.team import exchange
from inferforge.workers import serving
from inferforge.workers.loops import WorkerLoops
from inferforge.workers.schedules import Schedules
from inferforge.workers.server import Server
from inferforge.workers.workflows import Plan


@operation("person")
def serve(caller: Caller, slots: int, collect: str | None) -> None:
    """It returns when it is interrupted, and the process must then end: its threads are still at work."""
    caller.syncs_itself, interval = True, None if collect is None else seconds(collect)
    if interval:
        nodes.check_interval(Registry(caller.workspace), interval, f"--collect {collect}")
    server = server_of(caller)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(caller.store.lock("worker"), wait=False))
        except BlockingIOError:
            raise ForgeError("this clone has a worker already.", "To take more Tasks, give that one --slots.") from None
        try:
            team.sync(caller)
        except Offline as error:
            if not caller.store.sharing.team:
                raise
            caller.progress.step(f"warning: {error}")
        schedules = Schedules(caller.workspace, server, interval)
        try:
            server.call(serving.serve(caller.workspace, server, slots, schedules, caller.progress))
        except KeyboardInterrupt:
            server.call(schedules.leave())
        caller.store.sharing.has_written = False  # the next worker sends it


def _outwait_server(caller: Caller) -> Server:
    while True:
        with suppress(Offline):
            return server_of(caller)
        time.sleep(1)


@operation("person")
def coordinate(caller: Caller, text: str) -> str:
    """One person's graph run. Returns the name of a blob with its Summary, which may be too large for Temporal."""
    plan = msgspec.json.decode(text, type=Plan)
    caller.actor, caller.syncs_itself = caller.actor._replace(name=plan.by), True
    workspace, wish = caller.workspace, msgspec.json.decode(plan.wish, type=Wish)
    loops = WorkerLoops(workspace, _outwait_server(caller), plan.by, caller.progress)
    found = graph_run.run(caller, wish, wait=plan.wait, loops=loops, began=plan.began)
    name = caller.store.journal.blobs.put(msgspec.json.encode(found))
    exchange.land(workspace, caller.progress, must=True)
    return name
