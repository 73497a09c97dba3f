"""Where a server is, and small control requests to it."""

import re
from typing import Literal
from urllib.parse import quote, urlsplit

import msgspec

from inferforge.errors import BadInput, ForgeError
from inferforge.lines import flat

MAX_CONTROL_BYTES = 16 << 20
_API_SUFFIX = re.compile(r"(/v1(/models)?|(/v1)?(/chat)?/completions)$")


class Unreachable(ForgeError):
    """The server gave no usable HTTP answer."""


class Address(msgspec.Struct, frozen=True):
    """A parsed URL. `root` is the path prefix, with no trailing slash, and the API is under `api_root`."""

    tls: bool
    host: str
    port: int
    root: str
    api_root: str

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == (443 if self.tls else 80) else f"{host}:{self.port}"

    def __str__(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.authority}{self.root}"


class Endpoint(msgspec.Struct, frozen=True, kw_only=True):
    """An OpenAI-compatible server. `timeout` is the seconds of silence after which a request fails."""

    url: str
    model: str = ""
    api: Literal["chat", "completions"] = "chat"
    api_key: str | None = None
    timeout: float = 600
    fields: dict[str, object] = {}  # that every request must hold besides

    def __post_init__(self) -> None:
        parse_url(self.url)
        if self.api not in ("chat", "completions"):
            raise BadInput(f'Unknown API "{self.api}".', "Choose from: chat, completions.", at=("api",))
        if not self.timeout > 0:
            raise BadInput(f"The timeout must be above 0 seconds, not {self.timeout}.", at=("timeout",))
        if self.api_key and not (self.api_key.isascii() and self.api_key.isprintable()):
            raise BadInput(
                "The API key has a character that an HTTP header cannot carry.",
                "Look for a line break at its end.",
                at=("api_key",),
            )

    def __repr__(self) -> str:
        return f"Endpoint(url={self.url!r}, model={self.model!r}, api={self.api!r}, timeout={self.timeout})"

    def __rich_repr__(self) -> list[tuple[str, object]]:
        return [(name, getattr(self, name)) for name in self.__struct_fields__ if name != "api_key"]

    @property
    def address(self) -> Address:
        return parse_url(self.url)

    @property
    def headers(self) -> dict[str, str]:
        authorization = {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        return {"User-Agent": "infer-forge", **authorization}

    def quotable(self, text: str) -> str:
        """Text from the server as one short printable line, without the API key."""
        if self.api_key:
            text = text.replace(self.api_key, "[API key]")
        return "".join(c if c.isprintable() else "?" for c in flat(text[:2000], 400))


def parse_url(url: str) -> Address:
    """Read a URL as people type it: the scheme is optional, and it may end in a route of the API."""

    def refuse(reason: str) -> BadInput:  # The URL is not quoted, as it may hold a secret.
        return BadInput(f"The server's URL {reason}.", "Write it like http://127.0.0.1:30000.", at=("url",))

    url = url.strip()
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
    except ValueError:
        raise refuse("has an invalid host or port") from None
    if parts.scheme not in ("http", "https"):
        raise refuse("must start with http:// or https://")
    if "@" in parts.netloc or parts.query:
        raise refuse("cannot carry a user name, a password or a query")
    if not re.fullmatch(r"[\w.:%-]+", host) or port == 0:
        raise refuse("has an invalid host or port")
    path = quote(parts.path.rstrip("/"), safe="/%:@+,=~")
    root = _API_SUFFIX.sub("", path)
    # A whole route says where the API is, which for some gateways is not under /v1.
    unversioned = root != path and not path.startswith(f"{root}/v1")
    tls = parts.scheme == "https"
    return Address(tls, host, port or (443 if tls else 80), root, root if unversioned else f"{root}/v1")


def explain(error: BaseException) -> str:
    """Why a connection failed, in words that are the same for every request that it failed."""
    import os
    import ssl

    if isinstance(error, ssl.SSLCertVerificationError):
        reason = str(error.verify_message).rstrip(".")
        return f"its certificate is not trusted ({reason}); SSL_CERT_FILE can name a private authority"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason}); it may speak plain http://"
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, OSError) and error.errno:
        return (os.strerror(error.errno) if error.errno > 0 else str(error.strerror)).lower()
    return str(error) or type(error).__name__


def call(
    endpoint: Endpoint, path: str, *, method: str = "GET", timeout: float = 10, json: object = None
) -> tuple[int, bytes]:
    """The status and body of one request to `path` under the server's root, within `timeout` seconds in all.

    It uses no proxy and follows no redirect. Raises Unreachable unless a whole answer comes.
    """
    import http.client
    import socket
    import threading
    from contextlib import closing, suppress

    address = endpoint.address
    connect = http.client.HTTPSConnection if address.tls else http.client.HTTPConnection
    expired = threading.Event()

    def hang_up(sock: socket.socket) -> None:
        expired.set()
        with suppress(OSError):
            socket.socket.shutdown(sock, socket.SHUT_RDWR)

    try:
        with closing(connect(address.host, address.port, timeout=timeout)) as connection:
            connection.connect()
            # The socket's own timeout restarts with every byte, so a trickle would never trip it.
            deadline = threading.Timer(timeout, hang_up, [connection.sock])
            deadline.daemon = True
            deadline.start()
            try:
                sent = None if json is None else msgspec.json.encode(json)
                kind = {"Content-Type": "application/json"} if sent else {}
                connection.request(method, address.root + path, sent, endpoint.headers | kind)
                with connection.getresponse() as response:
                    body = response.read(MAX_CONTROL_BYTES + 1)
            finally:
                deadline.cancel()
        if len(body) > MAX_CONTROL_BYTES:
            reason = f"the answer is larger than {MAX_CONTROL_BYTES >> 20} MiB"
        elif response.length or expired.is_set():
            reason = "the answer was cut short"
        else:
            return response.status, body
    except (OSError, http.client.HTTPException) as error:
        reason = endpoint.quotable(explain(error))
    raise Unreachable(
        f"No answer from {address}{path}: {'timed out' if expired.is_set() else reason}.",
        "Check the URL, and that the server is running.",
    )


class _Model(msgspec.Struct):
    id: str


class _Models(msgspec.Struct):
    data: list[_Model]


def served_model(endpoint: Endpoint) -> str:
    """The first model that the server lists."""
    address = endpoint.address
    status, body = call(endpoint, f"{address.api_root.removeprefix(address.root)}/models")
    try:
        if status == 200:
            return msgspec.json.decode(body, type=_Models).data[0].id
    except (ValueError, msgspec.DecodeError, IndexError, RecursionError):
        pass
    check_key = "Check the API key, or pass" if status in (401, 403) else "Pass"
    raise ForgeError(f"{address} lists no model (HTTP {status}).", f"{check_key} --model with its name.")
