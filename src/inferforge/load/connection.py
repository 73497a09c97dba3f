"""One keep-alive HTTP/1.1 connection, which carries one request at a time."""

import asyncio
from time import perf_counter
from typing import Protocol, cast

import httptools

from inferforge.load.lane import Lane
from inferforge.load.stream import Stream, error_text

MAX_HEAD_BYTES = 256 << 10
MAX_ERROR_BYTES = 64 << 10
MAX_REPLY_BYTES = 4 << 20
MAX_BYTES_PER_TOKEN = 2 << 10
# How long after "[DONE]" a server may take to end the response before its connection is dropped.
_LINGER = 0.25
# A close that crosses a request on the wire shows up within about this long.
_CROSSING = 1.0


class Exchange(Stream):
    """A request's history beside its reply. Times are `perf_counter` seconds."""

    __slots__ = ("closed", "index", "max_tokens", "scheduled", "sent", "silent", "status")

    def __init__(self, index: int, max_tokens: int, *, keep_text: bool = False) -> None:
        super().__init__(max_tokens, keep_text=keep_text)
        self.index, self.max_tokens = index, max_tokens
        self.scheduled: float | None = None  # when it was due, if there is a schedule
        self.sent: float | None = None
        self.closed: float | None = None  # when it stopped taking up a place
        self.status: int | None = None
        self.silent = False  # the server could not be reached, or stopped talking


class Owner(Protocol):
    def finished(self, connection: "Connection", exchange: Exchange) -> None:
        """The exchange is over, and the connection is free if it is still `open`."""

    def bounced(self, exchange: Exchange) -> None:
        """The server closed an idle connection just as the request went out."""

    def dropped(self, connection: "Connection") -> None:
        """The connection is gone."""


class Connection(asyncio.Protocol):
    def __init__(self, owner: Owner) -> None:
        self.open = False
        self._owner = owner
        self._parser = httptools.HttpResponseParser(self)
        self._exchange: Exchange | None = None
        self._lane: Lane | None = None
        self._descriptor = -1
        self._now = 0.0
        self._received = self._allowed = 0
        self._complete = self._framed = self._keep_alive = self._was_idle = self._between_chunks = False
        self._refusal: bytearray | None = None  # the body, when the status is not 200

    def join(self, lane: Lane) -> None:
        self._lane, self._descriptor = lane, lane.join(self._transport)

    def send(self, exchange: Exchange, request: bytes, *, was_idle: bool) -> None:
        self._exchange, self._was_idle = exchange, was_idle
        self._received, self._allowed = 0, MAX_HEAD_BYTES
        self._complete = self._framed = self._keep_alive = self._between_chunks = False
        self._refusal = None
        exchange.sent = exchange.heard = perf_counter()
        if not self._transport.is_closing():  # Otherwise connection_lost is on its way.
            self._transport.write(request)
        if self._lane:
            self._lane.sent(self._descriptor)

    def expire(self, now: float, timeout: float) -> None:
        """End the exchange if the server has gone quiet. Comments are not a sign of life."""
        exchange = self._exchange
        if exchange is None:
            return
        exchange.limit()
        if exchange.error or (exchange.done and now - exchange.latest > _LINGER):
            self._finish(now)
        elif now - exchange.latest > timeout:
            if self._refusal is None:
                exchange.fail(f"timed out: no output for {timeout:g} s")
            exchange.silent = True
            self._finish(now)

    def abort(self) -> None:
        """Close at once, and say nothing more about the exchange."""
        self._exchange = None
        self._shut()
        self._transport.abort()

    def _shut(self) -> None:
        if self._lane:
            self._lane.leave(self._descriptor)
        self.open, self._lane = False, None

    def _finish(self, now: float) -> None:
        exchange, self._exchange = self._exchange, None
        assert exchange is not None
        if self._refusal is not None:
            exchange.fail(f"HTTP {exchange.status}: {error_text(bytes(self._refusal))}".rstrip(": "))
        exchange.close(now)
        exchange.closed = now
        if not (self._complete and self._keep_alive):
            self.abort()
        self._owner.finished(self, exchange)

    # What the event loop calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self.open = cast(asyncio.Transport, transport), True
        if transport.get_extra_info("sslcontext") is None:
            # Under its high-water mark uvloop holds a write until the turn's end, long after `sent`.
            self._transport.set_write_buffer_limits(0)

    def data_received(self, data: bytes) -> None:
        self._now = now = perf_counter()
        exchange = self._exchange
        if exchange is None:  # such as a 408 before an idle connection is closed
            self.abort()
            return
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError:
            raise
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if not self._complete:
                exchange.fail(f"the reply is not valid HTTP: {error}")
            self._keep_alive = False
        self._received += len(data)
        if self._complete:
            self._finish(now)
        elif self._received > self._allowed:
            if self._refusal is None:
                exchange.overflow(f"the reply is larger than {self._allowed >> 10:,} KiB")
            exchange.endless = True
            self._finish(now)
        elif exchange.done and (exchange.error or not self._keep_alive):
            self._finish(now)
        elif self._lane and self._between_chunks and data[-1:] == b"\n" and (check := exchange.next_token()):
            self._lane.expect(self._descriptor, check, exchange.times)

    def connection_lost(self, error: Exception | None) -> None:
        self._shut()
        self._owner.dropped(self)
        exchange, now = self._exchange, perf_counter()
        if exchange is None:
            return
        if not self._received and self._was_idle and now - exchange.heard < _CROSSING:
            self._exchange = None
            self._owner.bounced(exchange)
            return
        if exchange.status is None:
            exchange.fail("the server closed the connection without answering")
        elif self._framed and not exchange.done and self._refusal is None:
            exchange.fail("the connection was cut in the middle of the reply")
        self._finish(now)

    # What the HTTP parser calls.

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() in (b"content-length", b"transfer-encoding"):
            self._framed = True

    def on_headers_complete(self) -> None:
        exchange, status = self._exchange, self._parser.get_status_code()
        if exchange is None or status < 200 or self._complete:
            return
        exchange.status = status
        self._keep_alive = self._parser.should_keep_alive()
        if status == 200:
            self._allowed = MAX_REPLY_BYTES + MAX_BYTES_PER_TOKEN * exchange.max_tokens
        else:
            self._allowed, self._refusal = MAX_ERROR_BYTES, bytearray()

    def on_chunk_header(self) -> None:
        self._between_chunks = False

    def on_chunk_complete(self) -> None:
        self._between_chunks = True

    def on_body(self, body: bytes) -> None:
        if self._complete:
            self._keep_alive = False  # a second response, which nobody asked for
        elif self._refusal is not None:
            self._refusal += body
        elif self._exchange is not None:
            self._exchange.feed(body, self._now)

    def on_message_complete(self) -> None:
        self._complete = self._exchange is not None and self._exchange.status is not None
