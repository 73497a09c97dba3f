"""A scripted OpenAI-style server on loopback, and builders for what it sends."""

import json
import socket
import ssl
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from operator import eq
from typing import Any

from inferforge.load.endpoint import Endpoint
from inferforge.load.workload import Workload

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
DONE = b"data: [DONE]\n\n"
HANG_UP = b""  # in a script, closes the connection


def event(**fields: Any) -> bytes:
    return b"data: " + json.dumps(fields, ensure_ascii=False).encode() + b"\n\n"


def delta(finish: str | None = None, **fields: Any) -> bytes:
    return event(choices=[{"index": 0, "delta": fields, "finish_reason": finish}])


def usage(prompt: int, output: int, cached: int | None = None) -> bytes:
    details = None if cached is None else {"cached_tokens": cached}
    counts = {"prompt_tokens": prompt, "completion_tokens": output, "prompt_tokens_details": details}
    return event(choices=[], usage=counts)


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


def streamed(events: Iterable[bytes]) -> Iterator[bytes]:
    yield HEAD
    yield from map(chunk, events)
    yield chunk(b"")


def whole(status: int, body: object) -> list[bytes]:
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return [b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(data), data)]


@dataclass
class Request:
    path: str
    headers: dict[str, str]
    body: dict[str, Any]
    connection: int

    @property
    def prompt(self) -> str:
        return self.body["prompt"] if "prompt" in self.body else self.body["messages"][0]["content"]


def tokens(request: Request, count: int | None = None, cached: int | None = None) -> Iterator[bytes]:
    """The events of a healthy reply, from a model whose tokens are words."""
    count = count or request.body["max_tokens"]
    for _ in range(count):
        yield event(choices=[{"text": " a"}]) if "prompt" in request.body else delta(content=" a")
    yield delta("length" if count == request.body["max_tokens"] else "stop")
    yield usage(len(request.prompt.split()), count, cached)
    yield DONE


def shared_words(a: str, b: str) -> int:
    """How many words two prompts begin with in common."""
    return len(list(takewhile(bool, map(eq, a.split(), b.split()))))


def healthy(request: Request) -> Iterable[bytes]:
    return streamed(tokens(request))


Script = Callable[[Request], Iterable[bytes]]


@dataclass
class Server:
    url: str
    requests: list[Request] = field(default_factory=list)
    sockets: list[socket.socket] = field(default_factory=list)
    closed: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))

    def endpoint(self, **settings: Any) -> Endpoint:
        return Endpoint(**{"url": self.url, "model": "m", "timeout": 60} | settings)


def workload(**settings: Any) -> Workload:
    return Workload(**{"input_len": 16, "output_len": 4, "requests": 4, "concurrency": 1, "warmup": 0} | settings)


@contextmanager
def serve(
    script: Script = healthy, tls: ssl.SSLContext | None = None, greet: Callable[[], object] = lambda: None
) -> Iterator[Server]:
    """Answer each request with one write for each item of `script`. `greet` runs before each handshake."""

    def converse(sock: socket.socket, number: int) -> None:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        greet()
        with (
            suppress(OSError),
            tls.wrap_socket(sock, server_side=True) if tls else sock as peer,
            peer.makefile("rb") as lines,
        ):
            while (first := lines.readline()).endswith(b"HTTP/1.1\r\n"):
                headers = dict(line.decode().strip().split(": ", 1) for line in iter(lines.readline, b"\r\n"))
                body = json.loads(lines.read(int(headers.get("Content-Length", 0))) or "{}")
                request = Request(first.split()[1].decode(), headers, body, number)
                server.requests.append(request)
                for data in script(request):
                    if data == HANG_UP:
                        peer.shutdown(socket.SHUT_RDWR)
                    peer.sendall(data)
        server.closed.release()

    def accept() -> None:
        with suppress(OSError):
            while True:
                server.sockets.append(sock := listener.accept()[0])
                threading.Thread(target=converse, args=(sock, len(server.sockets)), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
        server = Server(f"{'https' if tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}")
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield server
        finally:
            for sock in (listener, *server.sockets):
                with suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)


@contextmanager
def refusing() -> Iterator[str]:
    """The URL of a port that is ours, and on which nothing listens."""
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{sock.getsockname()[1]}"
