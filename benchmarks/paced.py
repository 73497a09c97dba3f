"""A stand-in for a serving engine whose timing is known, so that a load generator's own error shows.

Like a batching engine it works in steps, and each step gives every running request one token. The true
gap between tokens is therefore --step-ms, and a new request waits at most a step for its first. It listens
on loopback and prints its port. GET /gaps gives the gaps that it really left since it was last asked.
"""

import argparse
import os
import selectors
import socket
import time
from contextlib import suppress

import httptools
import msgspec


class Ask(msgspec.Struct):
    max_tokens: int | None = None
    max_completion_tokens: int | None = None


def sse(payload: object) -> bytes:
    """One event as one HTTP chunk."""
    event = b"data: %s\n\n" % (payload if isinstance(payload, bytes) else msgspec.json.encode(payload))
    return b"%X\r\n%s\r\n" % (len(event), event)


def chunk(choices: list[dict], **more: object) -> bytes:
    return sse({"id": "c" * 32, "object": "chat.completion.chunk", "model": "paced", "choices": choices} | more)


def token(finish: str | None) -> bytes:
    return chunk([{"index": 0, "delta": {"content": " word"}, "logprobs": None, "finish_reason": finish}])


TOKEN, LAST_TOKEN = token(None), token("length")


class Peer:
    """A client's connection. The methods named on_* are the HTTP parser's callbacks."""

    def __init__(self, sock: socket.socket, engine: "Engine") -> None:
        self.sock, self.engine = sock, engine
        self.parser = httptools.HttpRequestParser(self)

    def on_message_begin(self) -> None:
        self.url, self.body = b"", bytearray()

    def on_url(self, part: bytes) -> None:
        self.url += part

    def on_body(self, part: bytes) -> None:
        self.body += part

    def on_message_complete(self) -> None:
        if self.url.endswith(b"/chat/completions"):
            ask = msgspec.json.decode(self.body, type=Ask)
            wanted = ask.max_completion_tokens or ask.max_tokens or 1
            self.sock.sendall(
                b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
            )
            self.engine.admit(self.sock, wanted, self.body.count(b" ") + 1)
            return
        answer = self.engine.pace() if self.url == b"/gaps" else {"data": [{"id": "paced"}]}
        body = msgspec.json.encode(answer)
        self.sock.sendall(
            b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
        )


class Engine:
    def __init__(self, step: float) -> None:
        self.step = step
        self.count = 0
        self.running: dict[int, tuple[int, bytes]] = {}  # by descriptor: the last step, and what it sends
        self.gaps: list[float] = []  # between the writes to a sample of the streams
        self.written: dict[int, float] = {}
        self.selector = selectors.DefaultSelector()

    def admit(self, sock: socket.socket, wanted: int, words: int) -> None:
        usage = {"prompt_tokens": words, "completion_tokens": wanted, "total_tokens": words + wanted}
        closing = LAST_TOKEN + chunk([], usage=usage) + sse(b"[DONE]") + b"0\r\n\r\n"
        self.running[sock.fileno()] = (self.count + wanted, closing)
        self.written.pop(sock.fileno(), None)

    def pace(self) -> dict[str, float | None]:
        gaps, self.gaps = sorted(self.gaps), []
        return {f"p{p}": 1000 * gaps[len(gaps) * p // 100] if gaps else None for p in (50, 99)}

    def decode(self) -> None:
        self.count += 1
        ended = []
        for descriptor, (last, closing) in self.running.items():
            try:
                os.write(descriptor, TOKEN if self.count < last else closing)
            except OSError:
                last = 0
            if descriptor % 16 == 0:
                now = time.perf_counter()
                if descriptor in self.written:
                    self.gaps.append(now - self.written[descriptor])
                self.written[descriptor] = now
            if self.count >= last:
                ended.append(descriptor)
        for descriptor in ended:
            del self.running[descriptor]

    def receive(self, peer: Peer) -> None:
        with suppress(OSError, httptools.HttpParserError):
            if data := peer.sock.recv(1 << 18):
                peer.parser.feed_data(data)
                return
        self.running.pop(peer.sock.fileno(), None)
        self.selector.unregister(peer.sock)
        peer.sock.close()

    def serve(self, listener: socket.socket) -> None:
        self.selector.register(listener, selectors.EVENT_READ)
        due = None
        while True:
            # The selector rounds a wait up to whole milliseconds, so the last one is slept instead.
            wait = None if due is None else max(0, due - time.perf_counter() - 0.001)
            for key, _ in self.selector.select(wait):
                if key.data:
                    self.receive(key.data)
                    continue
                sock, _ = listener.accept()
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.selector.register(sock, selectors.EVENT_READ, Peer(sock, self))
            now = time.perf_counter()
            if not self.running:
                due = None
            elif due is None:
                due = now + self.step
            elif now >= due - 0.001:
                time.sleep(max(0, due - now))
                due = max(due, now - self.step / 2) + self.step
                self.decode()


if __name__ == "__main__":
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("--step-ms", type=float, default=10)
    engine = Engine(cli.parse_args().step_ms / 1000)
    with socket.create_server(("127.0.0.1", 0), backlog=65_535) as server:
        print(server.getsockname()[1], flush=True)
        engine.serve(server)
