"""The control requests that engines have in common: health, settings and flushing."""

import json
import time
from contextlib import suppress
from typing import Any

from inferforge.errors import ForgeError
from inferforge.load.endpoint import Endpoint, call
from inferforge.nodes.printed import dig

FLUSH_SECONDS = 60
ABSENT = (404, 501)  # the server has no such route, or has it switched off


def is_healthy(endpoint: Endpoint) -> bool:
    return call(endpoint, "/health", timeout=30)[0] == 200  # 503 until its own warm-up is over


def parsed(value: Any) -> Any:
    """What `value` says, if it is JSON text; otherwise itself."""
    with suppress(ValueError, RecursionError):
        return json.loads(value) if isinstance(value, str | bytes) else value
    return value


def settings(endpoint: Endpoint, engine: str, *paths: str, optional: bool = False) -> dict[str, Any]:
    """The JSON object at the first of `paths` that exists. It may hold keys in clear: take only what you need."""
    for path in paths:
        status, body = call(endpoint, path, timeout=60)
        if status == 200 and isinstance(found := parsed(body), dict):
            return found
        if status not in ABSENT:
            break
    if optional and status in ABSENT:
        return {}
    hint = "Give its key with --api-key-env." if status in (401, 403) else f"Is it {engine}?"
    raise ForgeError(f"{endpoint.url}{paths[0]} gave no settings (HTTP {status}).", hint)


def flush_at(endpoint: Endpoint, path: str, *, sent: object = None, busy: int = 0, optional: bool = False) -> None:
    """POST until it succeeds: a scheduler can hold a request after our last reply. Some say so by the status `busy`."""
    deadline = time.monotonic() + FLUSH_SECONDS
    while True:
        status, body = call(endpoint, path, method="POST", json=sent, timeout=FLUSH_SECONDS + 30)
        again = status == busy or dig(parsed(body), "success") is False
        if not again and (status == 200 or (optional and status in ABSENT)):
            return
        if not again or time.monotonic() > deadline:
            raise ForgeError(f"HTTP {status}: {endpoint.quotable(body.decode(errors='replace'))}")
        time.sleep(0.2)
