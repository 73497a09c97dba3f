"""Reaching the team's Temporal server, and saying what to do when that fails."""

import asyncio
import re
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, wait
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode

from inferforge.config.forge import Temporal
from inferforge.errors import BadInput, ForgeError, Offline
from inferforge.guard.secrets import redact
from inferforge.lines import flat
from inferforge.points.units import seconds

T = TypeVar("T")
PATIENCE = timedelta(seconds=10)
REFUSALS = (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED)
_KEYS = "See TEMPORAL_API_KEY and TEMPORAL_TLS_* in docs/teams.md."
_CLIENT_CERT = "TEMPORAL_TLS_CLIENT_CERT_PATH and TEMPORAL_TLS_CLIENT_KEY_PATH"
# The SDK says why it cannot connect only in the words of its Rust libraries.
_CAUSES = {
    "UnknownIssuer|BadSignature": (
        "has a certificate that this machine does not trust",
        "Give its CA in TEMPORAL_TLS_SERVER_CA_CERT_PATH.",
    ),
    "NotValidForName": (
        "has a certificate for another name",
        "Correct the address, or give that name in TEMPORAL_TLS_SERVER_NAME.",
    ),
    "AlertReceived": ("refuses this machine's certificate, or wants one", f"Check {_CLIENT_CERT}."),
    "ParseError": ("cannot be asked with a certificate or key that is not PEM", f"Check {_CLIENT_CERT}."),
    "Unauthenticated|PermissionDenied|UNAUTHENTICATED|PERMISSION_DENIED": (
        "refuses this machine's key, or wants one",
        "Check TEMPORAL_API_KEY, and that it is for this namespace.",
    ),
    "InvalidMessage": ("does not speak TLS", "Unset TEMPORAL_API_KEY and TEMPORAL_TLS*, or set TEMPORAL_TLS=false."),
}
_OUTAGES = {
    "(?i)connection ?refused": "the connection is refused",
    "tcp connect error": "no connection can be made",
    "dns error": "its name cannot be resolved",
    "^$|(?i:timeout|timed out|deadline)": "it does not answer",
}


class Server:
    """A client for code that is not asynchronous. Its event loop has a thread of its own."""

    def __init__(self, settings: Temporal) -> None:
        self.queue, self.lost_after = settings.queue, seconds(settings.lost_after)
        try:
            own = ClientConfig.load_client_connect_config()
        except (RuntimeError, ValueError, OSError) as error:
            cause = str(error).partition("\n")[0]  # the rest quotes the profile, which may hold a key
            raise BadInput(f"Temporal's variables or profile cannot be read: {cause}", _KEYS) from None
        self._config: dict[str, Any] = {"target_host": settings.address, "namespace": settings.namespace, **own}
        if key := own.get("api_key"):  # the SDK would silently drop one that ends in a newline, as a file's does
            self._config["api_key"] = key.strip()
        self._named_by = "TEMPORAL_ADDRESS or your profile" if "target_host" in own else "team.temporal.address"
        self.address, self._loop = self._config["target_host"], asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        try:
            self.client: Client = self.call(self._connect())
            self.call(self.namespace_id())
        except BaseException:
            self._loop.call_soon_threadsafe(self._loop.stop)
            raise

    async def _connect(self) -> Client:
        try:
            return await asyncio.wait_for(Client.connect(**self._config, runtime=_quiet()), PATIENCE.seconds)
        except ValueError as error:
            hint = f"The address is HOST:PORT, from {self._named_by}. {_KEYS}"
            raise BadInput(f"the settings for Temporal at {self.address} are wrong: {error}.", hint) from None
        except (RuntimeError, TimeoutError) as error:
            raise self.explain(error) from None

    async def namespace_id(self) -> str:
        """It changes if the server loses its database."""
        asked = DescribeNamespaceRequest(namespace=(name := self.client.namespace))
        try:
            return (await self.client.workflow_service.describe_namespace(asked, timeout=PATIENCE)).namespace_info.id
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise self.explain(error) from None
            hint = f"Make it: temporal operator namespace create --namespace {name} --address {self.address}"
            raise BadInput(f'Temporal at {self.address} has no namespace "{name}".', hint) from None

    def explain(self, error: BaseException) -> ForgeError:
        text = f"{error.status.name}: {error.message}" if isinstance(error, RPCError) else str(error)
        for pattern, (what, hint) in _CAUSES.items():
            if re.search(pattern, text):
                return ForgeError(f"Temporal at {self.address} {what}.", hint)
        if re.search("after connection.*transport::Error|handshake eof|ConnectionReset", text):
            hint = f"If it wants TLS, set TEMPORAL_TLS=true. If it wants a certificate too, check {_CLIENT_CERT}."
            return Offline(f"Temporal at {self.address} hangs up.", hint)
        text = flat(redact(text, [self._config.get("api_key", "")]), 300).rstrip(".")
        cause = next((words for sign, words in _OUTAGES.items() if re.search(sign, text)), text)
        hint = f"Start it (temporal server start-dev --db-filename temporal.db), or correct {self._named_by}."
        return Offline(f"cannot reach Temporal at {self.address}: {cause}.", hint)

    def begin(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        return self.result(self.begin(work))

    def result(self, begun: Future[T]) -> T:
        while not wait([begun], 0.5).done:  # a signal that comes just as a wait begins does not end it
            pass
        try:
            return begun.result()
        except RPCError as error:
            raise self.explain(error) from None

    def queue_of(self, clone: str) -> str:
        return f"{self.queue}-{clone}"

    def loop_id(self, task_id: str) -> str:
        return f"{self.queue}-task-{task_id}"

    async def running(self, kind: str) -> list[tuple[str, dict[str, Any]]]:
        """The id and memo of each of this team's workflows of a kind."""
        found = self.client.list_workflows(f"WorkflowType='{kind}' AND ExecutionStatus='Running'", rpc_timeout=PATIENCE)
        return [(each.id, dict(await each.memo())) async for each in found if each.task_queue == self.queue]


@cache
def _quiet() -> Runtime:
    """Its core would log each retry of each call, for as long as the server is away."""
    return Runtime(telemetry=TelemetryConfig(logging=None))


async def outlast(work: Callable[[], Awaitable[T]]) -> T:
    """Await `work()`, through any outage of the server."""
    while True:
        try:
            return await work()
        except RPCError as error:
            if error.status in (RPCStatusCode.NOT_FOUND, *REFUSALS):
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
