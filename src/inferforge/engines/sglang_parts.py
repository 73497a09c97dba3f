"""SGLang as several processes: the ranks of a worker, disaggregated roles, and sglang_router in front."""

from typing import Any

from msgspec.structs import replace

from inferforge.engines import control, sglang
from inferforge.engines.base import Launch, Reported, flags, server_args
from inferforge.engines.dialect import each_flag, python_word
from inferforge.errors import BadInput
from inferforge.load.endpoint import Endpoint, call
from inferforge.nodes.printed import dig
from inferforge.points.dimensions import show_value
from inferforge.points.parts import ROUTER, Part, authority, worker_point
from inferforge.points.schema import Point, Router
from inferforge.points.traffic import cells

# Which of a part's spare ports is for what. With attn_dp, SGLang also takes those that follow the last.
BOOTSTRAP, ENCODERS, SIDE, RENDEZVOUS = range(4)
_NO_PEER = "2.2.2.2"  # SGLang's mark for a request whose KV transfer is faked. Nothing connects to it.
_OURS = "node-rank dist-init-addr nccl-init-addr disaggregation-mode disaggregation-bootstrap-port"
_OURS += " encoder-only language-only encoder-urls encoder-bootstrap-port"
_ROUTERS = "host port prometheus-port worker-urls pd-disaggregation prefill decode"


def check(point: Point) -> None:
    check_flags(point, _ROUTERS)
    only, at = point.topology.only, ("topology", "only")
    if only == "encoder":
        raise BadInput("an encoder takes no completion requests, so it cannot be measured alone.", "Remove it.", at=at)
    if only == "prefill" and point.topology.architecture == "epd":
        raise BadInput("without its encoder, prefill would encode the media itself.", "Choose pd for that.", at=at)
    if only and point.roles[only].replicas > 1:
        hint = "Measure one replica: they share nothing."
        raise BadInput("a role that is measured alone has no router to spread requests over replicas.", hint, at=at)
    if only == "prefill" and any(axes["output_len"] != 1 for axes, _ in cells(point.scenario).values()):
        raise BadInput("prefill alone gives one token for each request.", "Set output_len: 1 in the traffic.", at=at)


def check_flags(point: Point, of_router: str) -> None:
    """Refuse the flags that join the processes to each other."""
    taken = [(flag, at) for flag, at in each_flag(point) if flag in _OURS.split()]
    taken += [(flag, ("topology", "router", "args", flag)) for flag in _router(point).args if flag in of_router.split()]
    for flag, at in taken:
        raise BadInput(f"the harness sets --{flag}, from the topology.", "Remove it.", rule="P1", at=at)


def worker(point: Point, part: Part) -> Point:
    """The part as a Point of its own, with the flags that give it its role."""
    own = worker_point(point, part.role)
    args = server_args(own)
    if part.role in ("prefill", "decode"):
        args["disaggregation-mode"] = part.role
    if part.role == "prefill":
        args["disaggregation-bootstrap-port"] = part.leader.spare + BOOTSTRAP
    if part.role == "encoder":
        args["encoder-only"] = True
    if part.role == "prefill" and (encoders := [peer.url for peer in part.peers if peer.role == "encoder"]):
        args |= {"language-only": True, "encoder-urls": encoders, "encoder-bootstrap-port": part.spare + ENCODERS}
    role = own.roles["server"]
    if point.topology.only == "prefill" and role.attn_dp > 1:  # by default the room, which is always 0, picks the rank
        args.setdefault("load-balance-method", "round_robin")
    if role.nodes > 1 or role.attn_dp > 1:
        args["dist-init-addr"] = authority(part.leader.address, part.leader.spare + RENDEZVOUS)
    if role.nodes > 1:
        args["node-rank"] = part.rank
    return replace(own, topology=replace(own.topology, roles={"server": replace(role, args=args)}))


def launch(point: Point, part: Part) -> Launch:
    if part.role != ROUTER:
        return sglang.launch(worker(point, part), part.port, part.listen, part.address)
    if point.topology.architecture == "colocated":
        workers = ["--worker-urls", *(peer.url for peer in part.peers)]
    else:
        workers = ["--pd-disaggregation"]
        for peer in part.peers:
            workers += ["--prefill", peer.url, str(peer.spare + BOOTSTRAP)] if peer.role == "prefill" else []
            workers += ["--decode", peer.url] if peer.role == "decode" else []
    # It presents this key to the workers, and asks it of us. Left alone, it listens on every address.
    args = {"api-key": server_args(worker(point, part.peers[-1])).get("api-key"), "prometheus-host": part.listen}
    args |= _router(point).args | {"prometheus-port": part.spare + SIDE, "host": part.listen, "port": part.port}
    return router_launch(point, part, "sglang_router.launch_router", [*workers, *flags(args)])


def router_launch(point: Point, part: Part, module: str, args: list[str]) -> Launch:
    """A router has the Runtime Profile's Python and variables, but none of its flags."""
    router = _router(point)
    command = router.command or f"exec {python_word(point)} -m {module}"
    env = {name: show_value(value) for name, value in (point.runtime.env | router.env).items()}
    return Launch(f'{command.strip()} "$@"', args, env, sglang.launch(worker(point, part.peers[-1]), 0).model)


def _router(point: Point) -> Router:
    return point.topology.router or Router()


def is_up(endpoint: Endpoint, point: Point, part: Part) -> bool:
    """A router answers as soon as it has one worker of each role, and a measurement needs them all."""
    if part.role != ROUTER:
        return sglang.is_up(endpoint)
    status, body = call(endpoint, "/workers")
    if status != 200:  # such as with --mini-lb
        return control.is_healthy(endpoint)
    listed = dig(control.parsed(body), "workers") or ()
    healthy = {str(dig(each, "url")).partition("@")[0] for each in listed if dig(each, "is_healthy")}
    return healthy >= {peer.url for peer in part.peers if peer.role != "encoder"}


def report(endpoint: Endpoint, point: Point, part: Part) -> Reported:
    """An encoder tells no settings, and has no cache to flush."""
    return Reported() if part.role == "encoder" else sglang.report(endpoint, worker(point, part))


def flush(endpoint: Endpoint, point: Point, part: Part) -> None:
    if part.role != "encoder":
        sglang.flush(endpoint, worker(point, part))


def request_fields(point: Point) -> dict[str, Any]:
    """The `fake` backend is no substitute: prefill has none, and with it a request without these kills decode."""
    return {"bootstrap_host": _NO_PEER, "bootstrap_room": 0} if point.topology.only else {}
