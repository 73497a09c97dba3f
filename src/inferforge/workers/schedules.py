"""A worker's schedules: the team's for Capability Tasks, and its own for sampling the Nodes."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio.client import (
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleAlreadyRunningError,
    ScheduleIntervalSpec,
    SchedulePolicy,
    ScheduleSpec,
    ScheduleUpdate,
)
from temporalio.service import RPCError

from inferforge.points.units import seconds
from inferforge.workers.server import PATIENCE, Server, if_there
from inferforge.workers.workflows import Chore
from inferforge.workspace.root import Workspace


class Schedules:
    def __init__(self, workspace: Workspace, server: Server, collect: float | None) -> None:
        self._workspace, self._server, self._collect = workspace, server, collect
        self._own = server.queue_of(workspace.store.clone)
        self._made: tuple[str, float | None] | None = None

    async def _set(self, kind: str, queue: str, every: float | None) -> None:
        """Have it fire at that interval, or not at all."""
        server, name = self._server, f"{queue}-{kind}"
        handle = server.client.get_schedule_handle(name)
        if not every:
            await if_there(handle.delete(rpc_timeout=PATIENCE))
            return
        action = ScheduleActionStartWorkflow(
            Chore.run, args=[kind, queue, server.lost_after], id=name, task_queue=server.queue
        )
        spec = ScheduleSpec(intervals=[ScheduleIntervalSpec(timedelta(seconds=max(round(every), 1)))])
        schedule = Schedule(action, spec, SchedulePolicy(catchup_window=timedelta(seconds=10)))
        try:
            await server.client.create_schedule(name, schedule, rpc_timeout=PATIENCE)
        except ScheduleAlreadyRunningError:
            await handle.update(lambda _: ScheduleUpdate(schedule), rpc_timeout=PATIENCE)

    async def keep(self) -> None:
        """They are set only on a change, or two workers whose settings differ would undo each other's for ever."""
        team = self._workspace.settings().team
        capability = seconds(every) if team and (every := team.temporal.capability) else None
        if self._made != (wanted := (await self._server.namespace_id(), capability)):
            await self._set("collect", self._own, self._collect)
            await self._set("capability", self._server.queue, capability)
            self._made = wanted

    async def leave(self) -> None:
        """Its own would fire for nobody. This does not wait for a server that is away."""
        with suppress(RPCError, TimeoutError):
            if self._collect:
                await asyncio.wait_for(self._set("collect", self._own, None), 2)
