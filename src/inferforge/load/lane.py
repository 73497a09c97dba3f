"""A short cut for the reads that make up nearly all of a run: one HTTP chunk that holds one more token.

Among a thousand streams, a connection's transport, parser and reply have left the CPU's cache by its next
token, and fetching them costs more than the read. So on Linux, plain connections are read here. A read that
is only a token has its time appended, touching nothing else, and any other goes to the connection as usual.
"""

import asyncio
import select
import socket
from array import array
from contextlib import suppress
from time import perf_counter, sleep

from inferforge.load.stream import UNREADABLE, TokenCheck

AVAILABLE = hasattr(select, "epoll")
MANY_STREAMS = 256
MAX_DELAY = 0.00025
_SMALL_READ = 470  # holds a token's chunk, and is small enough for Python's fast allocator


class Lane:
    """Reads for the transports that have joined. It must be used on the event loop's thread."""

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._members: dict[int, asyncio.Transport] = {}
        # By descriptor, in lists because they stay in the cache.
        self._sockets: list[socket.socket | None] = []  # borrowed from the transports
        self._checks: list[TokenCheck | None] = []
        self._times: list[array[float]] = []
        self._polled = 0.0
        asyncio.get_running_loop().add_reader(self._epoll.fileno(), self._read)

    def join(self, transport: asyncio.Transport) -> int:
        """Take over the transport's reads, and return its descriptor. It must `leave` before it closes."""
        descriptor: int = transport.get_extra_info("socket").fileno()
        transport.pause_reading()
        self._members[descriptor] = transport
        while len(self._checks) <= descriptor:
            self._sockets.append(None)
            self._checks.append(None)
            self._times.append(array("d"))
        self._sockets[descriptor] = sock = socket.socket(fileno=descriptor)
        sock.setblocking(False)
        self._epoll.register(descriptor, select.EPOLLIN)
        return descriptor

    def leave(self, descriptor: int) -> None:
        if sock := self._sockets[descriptor]:
            sock.detach()
            del self._members[descriptor]
            self._sockets[descriptor] = self._checks[descriptor] = None
            self._epoll.unregister(descriptor)

    def expect(self, descriptor: int, check: TokenCheck, times: "array[float]") -> None:
        """Append to `times` for each chunk whose event passes `check`, until a read is anything else."""
        self._checks[descriptor], self._times[descriptor] = check, times

    def sent(self, descriptor: int) -> None:
        """A request went out, so nothing is expected of the next read."""
        self._checks[descriptor] = None
        if len(self._members) >= MANY_STREAMS and (sock := self._sockets[descriptor]):
            # Acknowledge every other segment, as Linux does by itself only on a connection that was reused.
            with suppress(OSError):
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._epoll.fileno())
        for descriptor in list(self._members):
            self.leave(descriptor)
        self._epoll.close()

    def _read(self) -> None:
        # A client that keeps up would be woken for nearly every token. Reading this many streams once takes
        # longer than the pause, so it never limits the rate.
        if len(self._members) >= MANY_STREAMS and (pause := self._polled + MAX_DELAY - perf_counter()) > 0:
            sleep(pause)
        self._polled = perf_counter()
        sockets, checks, times = self._sockets, self._checks, self._times
        # All that is ready is read in this turn. A backlog left in the kernel would not show as loop lag.
        for descriptor, _ in self._epoll.poll(0, len(checks)):
            if (sock := sockets[descriptor]) is None:
                continue
            try:
                data = sock.recv(_SMALL_READ)
            except BlockingIOError:
                continue
            except OSError:
                data = b""
            if len(data) == _SMALL_READ:
                with suppress(OSError):  # An error that lasts is met again at the next poll.
                    data += sock.recv(1 << 16)
            if check := checks[descriptor]:
                now = perf_counter()
                size, _data, event = data.partition(b"\r\ndata: ")
                try:
                    if int(size, 16) == len(event) + 4 and event.endswith(b"\n\n\r\n"):
                        check(event)
                        times[descriptor].append(now)
                        continue
                except UNREADABLE:
                    pass
                checks[descriptor] = None
            transport = self._members[descriptor]
            if data:
                transport.get_protocol().data_received(data)  # type: ignore[attr-defined]
            else:  # The transport will find the end for itself.
                self.leave(descriptor)
                transport.resume_reading()
