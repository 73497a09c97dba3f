"""The connections to one server, opened ahead of need so that handshakes stay out of latencies."""

import asyncio
import resource
import ssl
from collections import OrderedDict
from contextlib import suppress
from time import perf_counter

from inferforge.errors import ForgeError
from inferforge.load.connection import Connection, Owner
from inferforge.load.endpoint import Endpoint
from inferforge.load.lane import AVAILABLE, Lane

CONNECT_TIMEOUT = 10
_HANDSHAKES_AT_ONCE = 64
_OTHER_FILES = 128


class Pool:
    def __init__(self, endpoint: Endpoint, owner: Owner) -> None:
        self.live: set[Connection] = set()
        self.opened = 0
        self.handshake = 0.0  # seconds that the latest one took
        self._owner, self._address = owner, endpoint.address
        self._host = self._address.host
        self._timeout = min(max(endpoint.timeout, 2), CONNECT_TIMEOUT)
        self._tls = ssl.create_default_context() if self._address.tls else None
        self._lane: Lane | None = None
        self._idle: OrderedDict[Connection, None] = OrderedDict()
        self._spares: set[asyncio.Task[None]] = set()
        self._turn = asyncio.Semaphore(_HANDSHAKES_AT_ONCE)

    async def connect(self) -> Connection:
        """A new connection, which is the caller's until it is given back. Raises OSError."""
        if AVAILABLE and not self._tls and not self._lane:
            self._lane = Lane()
        async with self._turn, asyncio.timeout(self._timeout):
            began = perf_counter()
            transport, connection = await asyncio.get_running_loop().create_connection(
                lambda: Connection(self._owner),
                self._host,
                self._address.port,
                ssl=self._tls,
                server_hostname=self._address.host if self._tls else None,
            )
        self.handshake = perf_counter() - began
        self.opened += 1
        if transport.is_closing():
            raise ConnectionResetError("it closed the connection at once")
        if peer := transport.get_extra_info("peername"):
            self._host = peer[0]  # Resolve the name once, not for each of thousands of connections.
        if self._lane:
            connection.join(self._lane)
        self.live.add(connection)
        return connection

    def take(self) -> Connection | None:
        """The connection that has been idle longest, which is the next that the server would close."""
        while self._idle:
            connection, _ = self._idle.popitem(last=False)
            if connection.open:
                return connection
        return None

    def give_back(self, connection: Connection) -> None:
        if connection.open:
            self._idle[connection] = None

    def forget(self, connection: Connection) -> None:
        self.live.discard(connection)
        self._idle.pop(connection, None)

    def stock(self, count: int) -> None:
        """Start opening connections, so that `count` will be idle."""
        for _ in range(count - len(self._idle) - len(self._spares)):
            task = asyncio.create_task(self._add_spare())
            self._spares.add(task)
            task.add_done_callback(self._spares.discard)

    async def stocked(self) -> None:
        await asyncio.gather(*self._spares, return_exceptions=True)

    def close(self) -> None:
        for task in self._spares:
            task.cancel()
        for connection in list(self.live):
            connection.abort()
        if self._lane:
            self._lane.close()

    async def _add_spare(self) -> None:
        try:
            self.give_back(await self.connect())
        except OSError:  # The rest would fail too. A request that needs a connection will report why.
            for task in self._spares:
                task.cancel()


def allow_connections(wanted: int, *, needed: bool) -> None:
    """Raise this process's limit on open files to fit. If it cannot and all are `needed`, refuse."""
    files = wanted + _OTHER_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= 2 * files:
        return
    for target in (2 * files, files):  # Closed connections hold their descriptors for a moment.
        target = target if hard == resource.RLIM_INFINITY else min(target, hard)
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, target), hard))
            soft = max(soft, target)
    if needed and soft < wanted + _OTHER_FILES // 4:
        raise ForgeError(
            f"{wanted:,} connections do not fit in this process's limit of {soft:,} open files.",
            f"Raise the hard limit (ulimit -Hn) to {files:,}, or lower the concurrency.",
        )
