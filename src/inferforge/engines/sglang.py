"""The `sglang` engine."""

import json
import shlex
import time
from contextlib import suppress
from typing import Any

import msgspec

from inferforge.engines.base import Launch, Reported, flags, server_args, server_env
from inferforge.errors import BadInput, ForgeError
from inferforge.guard.secrets import REFERENCE, is_secret_name, resolve
from inferforge.load.endpoint import Endpoint, call
from inferforge.points.dimensions import show_value
from inferforge.points.schema import Point

FLUSH_SECONDS = 60
# Each Role field and the flags that set it; the first is the one that we write.
PARALLELISM = {
    "tp": ("tp-size", "tp", "tensor-parallel-size"),
    "pp": ("pp-size", "pp", "pipeline-parallel-size"),
    "attn_dp": ("attn-dp-size", "attention-data-parallel-size"),
    "ep": ("ep-size", "ep", "expert-parallel-size"),
    "cp": ("attn-cp-size", "attention-context-parallel-size"),
    "nodes": ("nnodes",),
    "replicas": ("dp-size", "dp", "data-parallel-size"),
}
MODEL_FLAGS = {"model-path": "id", "model": "id", "revision": "revision"}
# SGLang's own arithmetic on what it is given: each value below is a faithful report of the flag.
_RESCALED = {
    "chunked_prefill_size": lambda asked, info: asked // (info.get("attn_dp_size") or 1),
    "schedule_conservativeness": lambda asked, info: asked * 0.3,
    "mem_fraction_static": lambda asked, info: asked * 0.85,
}
_ALWAYS_RECORDED = ("attention_backend", "dtype", "kv_cache_dtype", "quantization", "max_total_num_tokens")


def check(point: Point) -> None:
    owned = {flag: f"model.{field}" for flag, field in MODEL_FLAGS.items()}
    owned |= {flag: f"topology.roles.ROLE.{field}" for field, names in PARALLELISM.items() for flag in names}
    holders = {("runtime",): point.runtime.args} | {("topology", "roles", n): r.args for n, r in point.roles.items()}
    for at, args in holders.items():
        for flag in args.keys() & {"host", "port"}:
            raise BadInput(f"the harness chooses the {flag}.", "Remove it.", at=(*at, "args", flag))
        for flag in args.keys() & owned.keys():
            hint = f"Set {owned[flag].replace('ROLE', next(iter(point.roles)))} instead."
            raise BadInput(f"--{flag} belongs to another layer of the Point.", hint, rule="P1", at=(*at, "args", flag))


def _wanted(point: Point) -> dict[str, Any]:
    """The flags that the Point asks for."""
    role = next(iter(point.roles.values()))
    args: dict[str, Any] = {
        "model-path": point.model.path or point.model.id,
        "served-model-name": point.model.id,
    }
    args |= {"revision": point.model.revision, "device": "cpu" if point.accelerator.is_cpu else None}
    args |= {names[0]: getattr(role, field) for field, names in PARALLELISM.items() if getattr(role, field) > 1}
    return args | server_args(point)


def launch(point: Point, port: int) -> Launch:
    program = point.runtime.command or f"exec {shlex.quote(point.runtime.python or 'python3')} -m sglang.launch_server"
    # The cache report lets the load generator see a warm cache.
    args = {"enable-cache-report": True} | _wanted(point) | {"host": "127.0.0.1", "port": port}
    # Without SGLANG_HOST_IP, SGLang learns its address by pointing a socket at a public one.
    env = {"SGLANG_HOST_IP": "127.0.0.1"} | ({"SGLANG_USE_CPU_ENGINE": "1"} if point.accelerator.is_cpu else {})
    return Launch(f'{program.strip()} "$@"', flags(args), env | server_env(point), str(args["served-model-name"]))


def is_up(endpoint: Endpoint) -> bool:
    return call(endpoint, "/health", timeout=30)[0] == 200  # 503 until its own warm-up is over


def server_info(endpoint: Endpoint) -> dict[str, Any]:
    """The server's settings. They hold its keys in clear: take only what you need."""
    status, body = call(endpoint, "/server_info", timeout=60)
    if status == 404:
        status, body = call(endpoint, "/get_server_info", timeout=60)
    with suppress(ValueError):
        if status == 200 and isinstance(info := json.loads(body), dict):
            return info
    hint = "Give its key with --api-key-env." if status in (401, 403) else "Is it an SGLang server?"
    raise ForgeError(f"{endpoint.url}/server_info gave no settings (HTTP {status}).", hint)


def report(endpoint: Endpoint, point: Point) -> Reported:
    info = server_info(endpoint)
    settings = {name: info[name] for name in _ALWAYS_RECORDED if name in info}
    mismatches = []
    role = next(iter(point.roles.values()))
    for flag, asked in ({"tp-size": role.tp, "pp-size": role.pp} | _wanted(point)).items():
        name = flag.replace("-", "_")
        if (
            name in info
            and asked not in (None, "auto")
            and not is_secret_name(flag)
            and not REFERENCE.search(str(asked))
        ):
            settings[name] = info[name]
            if not _is_running(name, _parsed(asked), _parsed(info[name]), info):
                mismatches.append(
                    f"the Point has {flag}={show_value(asked)}, but it runs with {show_value(info[name])}"
                )
    if point.runtime.version and point.runtime.version != info.get("version"):
        mismatches.append(f"the Point has version {point.runtime.version}, but it is {info.get('version')}")
    return Reported(info.get("version"), settings, mismatches)


def _parsed(value: Any) -> Any:
    with suppress(ValueError):
        return json.loads(value) if isinstance(value, str) else value
    return value


def _is_running(name: str, asked: Any, running: Any, info: dict[str, Any]) -> bool:
    if isinstance(running, list) and not isinstance(asked, list | dict):
        asked = [asked]
    if isinstance(asked, dict) and isinstance(running, dict):  # SGLang fills in the other keys
        return all(_is_running("", value, running.get(key), info) for key, value in asked.items())
    if isinstance(asked, list) and isinstance(running, list):  # some it sorts, and some it turns into objects
        return any(isinstance(item, dict) for item in running) or {*map(str, asked)} == {*map(str, running)}
    if isinstance(asked, str) and isinstance(running, int | float) and asked[:1].isdigit():
        return True  # a size such as 32k, which SGLang reads its own way
    if isinstance(asked, int | float) and isinstance(running, int | float):
        return running == asked or (name in _RESCALED and abs(running - _RESCALED[name](asked, info)) < 1e-9)
    return bool(running) == asked if isinstance(asked, bool) else str(asked).lower() == str(running).lower()


def flush(endpoint: Endpoint, point: Point) -> None:
    if admin := server_args(point).get("admin-api-key"):
        endpoint = msgspec.structs.replace(endpoint, api_key=resolve(str(admin)))
    deadline = time.monotonic() + FLUSH_SECONDS
    while True:  # it answers 400 until the scheduler is idle, which can be after our last reply
        status, body = call(
            endpoint, f"/flush_cache?timeout={FLUSH_SECONDS}", method="POST", timeout=FLUSH_SECONDS + 30
        )
        if status == 200:
            return
        if status != 400 or time.monotonic() > deadline:
            raise ForgeError(f"HTTP {status}: {endpoint.quotable(body.decode(errors='replace'))}")
        time.sleep(0.2)
