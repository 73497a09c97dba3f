"""SGLang's workers behind NVIDIA Dynamo's frontend. They serve no HTTP API, only Dynamo's system port."""

from typing import Any

from msgspec.structs import replace

from inferforge.engines import control, sglang, sglang_parts
from inferforge.engines.base import Launch, Reported, flags
from inferforge.engines.dialect import each_flag
from inferforge.errors import BadInput, ForgeError
from inferforge.load.endpoint import Endpoint, call
from inferforge.nodes.printed import dig
from inferforge.points.parts import ROUTER, Part
from inferforge.points.schema import Point
from inferforge.records.blobs import fingerprint

_ROUTES = ["--engine-route", "server_info=get_server_info", "--engine-route", "flush_cache:tm"]
_ADDRESSES = ("DYN_TCP_RPC_HOST", "DYN_TCP_RESPONSE_STREAM_HOST", "DYN_EVENT_PLANE_HOST")
_FOLDER = 'export DYN_FILE_KV="${DYN_FILE_KV:-${XDG_CACHE_HOME:-$HOME/.cache}/inferforge/dynamo}"; '


def check(point: Point) -> None:
    sglang_parts.check_flags(point, "http-host http-port namespace")
    if point.topology.architecture == "epd":
        raise BadInput("epd cannot be deployed behind Dynamo.", "Choose the router sglang.", at=("topology", "router"))
    for flag, at in each_flag(point):
        if flag in ("api-key", "admin-api-key"):
            raise BadInput("Dynamo asks for no key, so this one would protect nothing.", "Remove it.", at=at)


def launch(point: Point, part: Part) -> Launch:
    """The parts find each other in a namespace of their own: through etcd if the Point has one, or else in files."""
    has_etcd, first = "ETCD_ENDPOINTS" in point.runtime.env, part.peers[0]
    if not has_etcd and any(peer.host for peer in (part, *part.peers)):
        hint = "Start an etcd that they all reach, and set runtime.env.ETCD_ENDPOINTS to its URL."
        raise BadInput("on several machines, Dynamo's parts find each other through etcd.", hint, at=("runtime", "env"))
    env = {"DYN_DISCOVERY_BACKEND": "etcd" if has_etcd else "file", "DYN_EVENT_PLANE": "zmq"}
    env |= dict.fromkeys(_ADDRESSES, part.address)
    ours = {"DYN_NAMESPACE": f"iforge-{fingerprint([first.address, first.spare])[:8]}"}
    if part.role == ROUTER:
        assert point.topology.router
        args = flags(point.topology.router.args | {"http-host": part.listen, "http-port": part.port})
        own = sglang_parts.router_launch(point, part, "dynamo.frontend", args)
    else:
        worker, unused = sglang_parts.worker(point, part), part.spare + sglang_parts.SIDE
        own = sglang.launch(worker, unused, part.listen, part.address, "dynamo.sglang")
        own = replace(own, args=[*own.args, *_ROUTES])
        ours |= {"DYN_SYSTEM_HOST": part.listen, "DYN_SYSTEM_PORT": str(part.port)}
    return replace(own, shell=("" if has_etcd else _FOLDER) + own.shell, env=env | own.env | ours)


def is_up(endpoint: Endpoint, point: Point, part: Part) -> bool:
    """Until the frontend has found every worker, it would answer without some, or without disaggregating."""
    status, body = call(endpoint, "/health", timeout=30)
    if part.role != ROUTER or status != 200:
        return status == 200
    listed = dig(control.parsed(body), "instances") or ()
    return sum(dig(each, "endpoint") == "generate" for each in listed) >= len(part.peers)


def report(endpoint: Endpoint, point: Point, part: Part) -> Reported:
    status, body = call(endpoint, "/engine/server_info", method="POST", json={}, timeout=60)
    if status != 200 or not isinstance(info := control.parsed(body), dict):
        said = endpoint.quotable(body.decode(errors="replace"))
        raise ForgeError(f"{endpoint.url}/engine/server_info gave HTTP {status}: {said}")
    return sglang.compared(info, sglang_parts.worker(point, part))


def flush(endpoint: Endpoint, point: Point, part: Part) -> None:
    control.flush_at(endpoint, "/engine/flush_cache", sent={})


def request_fields(point: Point) -> dict[str, Any]:
    return {}
