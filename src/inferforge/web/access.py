"""Who may use the dashboard: whoever has the token, from this machine, by no other site's doing, and no agent (T7)."""

import os
import re
import secrets
from contextlib import suppress

import psutil
from starlette.concurrency import run_in_threadpool
from starlette.middleware.base import RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response

_COOKIE = "iforge"
_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)  # any port, as `ssh -L` may change it
POLICY = "default-src 'none'; img-src data:; base-uri 'none'"
_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline'; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Access:
    """Its secrets are in memory alone, and end with the process.

    A browser sends a cookie to every port of a host, and an agent may serve on one. So the pages are under a random
    `root`, and the cookie is for that path.
    """

    def __init__(self) -> None:
        self.root = f"/{secrets.token_hex(5)}"
        self.token, self._session = secrets.token_urlsafe(24), secrets.token_urlsafe(24)

    async def __call__(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        if not (response := await self._refusal(request)):
            at_home = RedirectResponse(f"{self.root}/") if request.url.path in ("/", self.root) else None
            response = at_home or await call_next(request)
            if "token" in request.query_params:
                response.set_cookie(_COOKIE, self._session, path=self.root, httponly=True)
        response.headers.update({name: value for name, value in _HEADERS.items() if name not in response.headers})
        return response

    async def _refusal(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if not _HOST.fullmatch(host):
            return PlainTextResponse("The dashboard answers only to 127.0.0.1 and localhost.\n", 403)
        if (origin or request.method not in ("GET", "HEAD")) and origin != f"http://{host}":
            return PlainTextResponse("The Origin of this request is not the dashboard.\n", 403)
        if _is(request.cookies.get(_COOKIE), self._session):
            return None
        if not _is(request.query_params.get("token"), self.token):
            return PlainTextResponse("Open the link that `iforge ui` printed. Each start has a new one.\n", 401)
        if await run_in_threadpool(_is_an_agents, request.scope["client"][1]):
            return PlainTextResponse("The dashboard is a person's, and this comes from a Task's process.\n", 403)
        return None


def _is(given: str | None, secret: str) -> bool:
    return secrets.compare_digest((given or "").encode(errors="replace"), secret.encode())


def _is_an_agents(port: int) -> bool:
    """Whether the connection from this port is a run's. The token may have been saved where one reads, as by nohup."""
    with suppress(psutil.AccessDenied):  # on macOS, which has no sandbox either
        ours = {psutil.Process(), *psutil.Process().parents()}
        for pid in {each.pid for each in psutil.net_connections("tcp") if each.pid and each.laddr[1:] == (port,)}:
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                family = {(peer := psutil.Process(pid)), *peer.parents()}
                with suppress(psutil.NoSuchProcess, ValueError):
                    family.add(psutil.Process(os.getsid(pid)))
                if any(map(_heads_a_run, family - ours)):
                    return True
    return False


def _heads_a_run(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return "inferforge.launch.supervisor" in process.cmdline() or "IFORGE_SOCKET" in process.environ()
    return False
