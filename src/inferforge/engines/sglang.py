"""The `sglang` engine."""

from typing import Any

import msgspec

from inferforge.engines import control
from inferforge.engines.base import Launch, Reported, flags, server_args, server_env, server_role
from inferforge.engines.compare import compare
from inferforge.engines.dialect import Dialect, program
from inferforge.engines.wiring import Wiring
from inferforge.errors import BadInput
from inferforge.guard.secrets import resolve
from inferforge.load.endpoint import Endpoint
from inferforge.points.parts import LOOPBACK
from inferforge.points.schema import Point

DIALECT = Dialect(
    starts=("-m sglang.launch_server", "sglang serve"),
    model={"model-path": "id", "model": "id", "revision": "revision"},
    parallelism={
        "tp": ("tp-size", "tp", "tensor-parallel-size"),
        "pp": ("pp-size", "pp", "pipeline-parallel-size"),
        "attn_dp": ("attn-dp-size", "attention-data-parallel-size"),
        "ep": ("ep-size", "ep", "expert-parallel-size"),
        "cp": ("attn-cp-size", "attention-context-parallel-size"),
        "nodes": ("nnodes",),
        "replicas": ("dp-size", "dp", "data-parallel-size"),
    },
)
# SGLang's own arithmetic on what it is given: each value below is a faithful report of the flag.
_RESCALED = {
    "chunked_prefill_size": lambda asked, info: asked // (info.get("attn_dp_size") or 1),
    "schedule_conservativeness": lambda asked, info: asked * 0.3,
    "mem_fraction_static": lambda asked, info: asked * 0.85,
}
_ALWAYS_RECORDED = ("attention_backend", "dtype", "kv_cache_dtype", "quantization", "max_total_num_tokens")

check = DIALECT.check
is_up = control.is_healthy


def _wanted(point: Point) -> dict[str, Any]:
    """The flags that the Point asks for."""
    args: dict[str, Any] = {
        "model-path": point.model.path or point.model.id,
        "served-model-name": point.model.id,
    }
    args |= {"revision": point.model.revision, "device": "cpu" if point.accelerator.is_cpu else None}
    return args | DIALECT.splits(server_role(point)) | server_args(point)


def launch(
    point: Point, port: int, host: str = LOOPBACK, address: str = LOOPBACK, module: str = "sglang.launch_server"
) -> Launch:
    """It serves on `host`, and other processes of its deployment reach its machine at `address`."""
    # The cache report lets the load generator see a warm cache, and the metrics are for telemetry.
    args = {"enable-cache-report": True, "enable-metrics": True} | _wanted(point) | {"host": host, "port": port}
    # Without SGLANG_HOST_IP, SGLang learns its address by pointing a socket at a public one.
    env = {"SGLANG_HOST_IP": address} | ({"SGLANG_USE_CPU_ENGINE": "1"} if point.accelerator.is_cpu else {})
    shell = program(point, "{python} -m " + module)
    return Launch(shell, flags(args), env | server_env(point), str(args["served-model-name"]))


def wiring(point: Point) -> Wiring:
    from inferforge.engines import dynamo, sglang_parts

    return dynamo if point.has_dynamo else sglang_parts


def interpret(args: dict[str, Any], role: dict[str, Any], env: dict[str, str], any_gpu: bool) -> bool:
    """Move what a captured launch says of its topology from `args` to `role`. Whether it runs on the CPU."""
    if args.get("disaggregation-mode", "null") != "null":
        raise BadInput("this is one role of a disaggregated deployment.", "Write its Point by hand.")
    if args.pop("enable-dp-attention", None) and "replicas" in role:
        role["attn_dp"] = role.pop("replicas")
    return bool(args.get("device") == "cpu" and args.pop("device"))


def server_info(endpoint: Endpoint) -> dict[str, Any]:
    return control.settings(endpoint, "an SGLang server", "/server_info", "/get_server_info")


def report(endpoint: Endpoint, point: Point) -> Reported:
    return compared(server_info(endpoint), point)


def compared(info: dict[str, Any], point: Point) -> Reported:
    role = server_role(point)

    def rescaled(name: str, asked: Any, running: Any) -> bool:
        if (asked, running) == ("mooncake_tcp", "mooncake"):  # the rest of the name becomes a variable
            return True
        numbers = isinstance(asked, int | float) and isinstance(running, int | float)
        return numbers and name in _RESCALED and abs(running - _RESCALED[name](asked, info)) < 1e-9

    wanted = {"tp-size": role.tp, "pp-size": role.pp} | _wanted(point)
    versions = point.runtime.version, info.get("version")
    return compare(wanted, info, versions=versions, record=_ALWAYS_RECORDED, allow=rescaled)


def flush(endpoint: Endpoint, point: Point) -> None:
    if admin := server_args(point).get("admin-api-key"):
        endpoint = msgspec.structs.replace(endpoint, api_key=resolve(str(admin)))
    control.flush_at(endpoint, f"/flush_cache?timeout={control.FLUSH_SECONDS}", busy=400)
