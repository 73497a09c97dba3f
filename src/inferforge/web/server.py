"""The dashboard's routes, and serving them on loopback."""

import errno
import signal
import socket
from collections.abc import Awaitable, Callable
from importlib import import_module
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from inferforge.errors import BadInput, ForgeError
from inferforge.ops.caller import Caller
from inferforge.web.access import Access
from inferforge.web.render import environment
from inferforge.web.visit import Notes, Visit

PORT = 8470
MAX_FORM = 64 << 10
PAGES = {
    "/": "inbox.inbox",
    "/pulse": "inbox.pulse",
    "/tasks": "tasks.tasks",
    "/task/{id}": "task.overview",
    "/task/{id}/diff": "task.diff",
    "/task/{id}/report": "task.report",
    "/task/{id}/logs": "logs.logs",
    "/graph": "graph.graph",
    "/lanes": "lanes.lanes",
    "/nodes": "nodes.nodes",
    "/journal": "journal.search",
    "/journal/compare": "journal.compare",
    "/journal/{id}": "journal.record",
    "/skills": "skills.skills",
    "/skills/{name:path}": "skills.skill",
    "/{rest:path}": "inbox.missing",
}


def app(person: Caller, access: Access) -> Starlette:
    templates, root = environment(access.root), person.workspace.root

    def endpoint(name: str) -> Callable[[Request], Awaitable[Response]]:
        module, _, function = name.partition(".")

        def answer(visit: Visit, *, is_form: bool) -> Response:
            try:
                response: Response = getattr(import_module(f"inferforge.web.pages.{module}"), function)(visit)
            except (ForgeError, OSError) as cause:
                error = cause if isinstance(cause, ForgeError) else ForgeError(f"{cause}.", "Try: iforge doctor")
                response = JSONResponse(error.as_json()) if is_form else visit.page("error.html", error=error)
                response.status_code = 400 if isinstance(error, BadInput) else 409
            return response

        async def handle(request: Request) -> Response:
            is_form, body = request.method == "POST", b""
            async for chunk in request.stream():
                if len(body := body + chunk) > MAX_FORM:
                    return JSONResponse(BadInput(f"a form has at most {MAX_FORM:,} bytes.").as_json(), 413)
            given = QueryParams(body) if is_form else request.query_params
            visit = Visit(Caller(person.actor, root, Notes()), request.path_params, given, templates)
            return await run_in_threadpool(answer, visit, is_form=is_form)

        return handle

    routes = [
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        Route("/act/{action}/{id}", endpoint("actions.act"), methods=["POST"]),
        *(Route(path, endpoint(name)) for path, name in PAGES.items()),
    ]
    return Starlette(routes=[Mount(access.root, routes=routes)], middleware=[Middleware(BaseHTTPMiddleware, access)])


def _listen(port: int | None) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", PORT if port is None else port))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        if port is None:
            return _listen(0)
        raise BadInput(f"port {port} is in use.", "Give another, or none.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Server(uvicorn.Server):
    """A decision that is under way is finished and answered. A second Ctrl-C ends it as a crash would."""

    def handle_exit(self, sig: int, frame: object) -> None:
        self.should_exit = True
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def serve(person: Caller, port: int | None, announce: Callable[[str], object]) -> None:
    """Until it is interrupted. `announce` gets the link, which has the token."""
    access = Access()
    # With no proxy's headers trusted, the client is the socket's own; and a log of requests would have the token.
    config = uvicorn.Config(
        app(person, access),
        log_level="error",
        proxy_headers=False,
        ws="none",
        http="h11",  # httptools takes headers of any size
        h11_max_incomplete_event_size=MAX_FORM,
        timeout_graceful_shutdown=120,
    )
    server = _Server(config)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, server.handle_exit)
    with _listen(port) as listener:
        announce(f"http://127.0.0.1:{listener.getsockname()[1]}{access.root}/?token={access.token}")
        server.run([listener])
