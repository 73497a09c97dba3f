"""Reaching the team's Temporal server, and saying what to do when that fails."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from datetime import timedelta
from typing import Any, TypeVar

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from inferforge.config.forge import Temporal
from inferforge.errors import BadInput, ForgeError, Offline
from inferforge.guard.secrets import redact, secret_values
from inferforge.points.units import seconds

T = TypeVar("T")
PATIENCE = timedelta(seconds=10)
_KEYS = "Check TEMPORAL_API_KEY, or the certificates in TEMPORAL_TLS_*: see docs/teams.md."


class Server:
    """A client for code that is not asynchronous. Its event loop has a thread of its own."""

    def __init__(self, settings: Temporal) -> None:
        self.queue, self.lost_after = settings.queue, seconds(settings.lost_after)
        try:
            self._config: dict[str, Any] = {"target_host": settings.address, "namespace": settings.namespace}
            self._config |= ClientConfig.load_client_connect_config()
        except (RuntimeError, ValueError, OSError) as error:
            raise BadInput(f"Temporal's settings cannot be read: {error}", _KEYS) from None
        self.address, self._loop = self._config["target_host"], asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.client: Client = self.call(self._connect())

    async def _connect(self) -> Client:
        try:
            client = await asyncio.wait_for(Client.connect(**self._config), PATIENCE.seconds)
        except (RuntimeError, ValueError, TimeoutError) as error:
            raise self._unreached(str(error) or "it does not answer") from None
        asked = DescribeNamespaceRequest(namespace=client.namespace)
        try:
            await client.workflow_service.describe_namespace(asked, timeout=PATIENCE)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            hint = f"Make it: temporal operator namespace create --namespace {client.namespace}"
            raise BadInput(f'Temporal at {self.address} has no namespace "{client.namespace}".', hint) from None
        return client

    def _unreached(self, cause: str) -> ForgeError:
        cause = redact(" ".join(cause.split()), secret_values(os.environ))
        if any(
            word in cause.lower() for word in ("certificate", "unauthenticated", "permission", "tls", "unauthorized")
        ):
            return ForgeError(
                f"Temporal at {self.address} and this machine do not trust each other: {cause[:400]}", _KEYS
            )
        hint = "Start it (temporal server start-dev --db-filename temporal.db), or correct team.temporal.address. "
        cause = "the connection is refused" if "refused" in cause.lower() else cause[:400]
        return Offline(
            f"cannot reach Temporal at {self.address}: {cause}", hint + "Without --temporal, Tasks run here."
        )

    def begin(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return self.begin(work).result()
        except RPCError as error:
            raise self._unreached(f"{error.status.name}: {error.message}") from None

    def loop_id(self, task_id: str) -> str:
        return f"{self.queue}-task-{task_id}"

    async def running(self, kind: str) -> list[tuple[str, dict[str, Any]]]:
        """The id and memo of each of this team's workflows of a kind."""
        found = self.client.list_workflows(f"WorkflowType='{kind}' AND ExecutionStatus='Running'", rpc_timeout=PATIENCE)
        return [(each.id, dict(await each.memo())) async for each in found if each.task_queue == self.queue]


async def outlast(work: Callable[[], Awaitable[T]]) -> T:
    """Await `work()`, through any outage of the server."""
    while True:
        try:
            return await work()
        except RPCError as error:
            if error.status in (
                RPCStatusCode.NOT_FOUND,
                RPCStatusCode.UNAUTHENTICATED,
                RPCStatusCode.PERMISSION_DENIED,
            ):
                raise
        await asyncio.sleep(1)


async def if_there(work: Coroutine[Any, Any, object]) -> bool:
    """False if the workflow or schedule has ended, or never was."""
    try:
        await work
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return False
    return True
