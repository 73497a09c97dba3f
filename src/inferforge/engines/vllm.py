"""The `vllm` engine."""

from typing import Any

from msgspec.structs import replace

from inferforge.engines import control
from inferforge.engines.base import Launch, Reported, flags, server_args, server_env, server_role
from inferforge.engines.compare import compare
from inferforge.engines.dialect import Dialect, each_flag, lacks, program
from inferforge.errors import BadInput
from inferforge.load.endpoint import Endpoint
from inferforge.nodes.printed import dig
from inferforge.points.schema import Point

DIALECT = Dialect(
    starts=("vllm serve", "-m vllm.entrypoints.cli.main serve"),
    model={"model": "id", "revision": "revision"},
    parallelism={
        "tp": ("tensor-parallel-size",),
        "pp": ("pipeline-parallel-size",),
        "ep": ("enable-expert-parallel",),
        "cp": ("prefill-context-parallel-size",),
        "nodes": ("nnodes",),
        "replicas": ("data-parallel-size",),
    },
    short={
        "tp": "tensor-parallel-size",
        "pp": "pipeline-parallel-size",
        "dp": "data-parallel-size",
        "ep": "enable-expert-parallel",
        "pcp": "prefill-context-parallel-size",
        "dcp": "decode-context-parallel-size",
        "n": "nnodes",
        "q": "quantization",
        "O": "optimization-level",
        "ac": "attention-config",
        "asc": "api-server-count",
        "cc": "compilation-config",
        "sc": "speculative-config",
    },
    unreachable=("uds", "grpc", "ssl-certfile"),
)
# The settings that vLLM's configuration holds as the flag of that name gave them, by section.
_COMPARED = {
    "model": "dtype max_model_len enforce_eager",
    "cache": "block_size enable_prefix_caching gpu_memory_utilization",
    "scheduler": "max_num_seqs max_num_batched_tokens enable_chunked_prefill async_scheduling",
    "load": "load_format",
    "parallel": "tensor_parallel_size pipeline_parallel_size data_parallel_size enable_expert_parallel "
    "prefill_context_parallel_size decode_context_parallel_size",
}
# These it renames as it chooses kernels, so they are only recorded.
_RECORDED = {"model": "quantization", "cache": "cache_dtype", "speculative": "method num_speculative_tokens"}
_DTYPES = {"half": "float16", "float": "float32"}

is_up = control.is_healthy


def check(point: Point) -> None:
    DIALECT.check(point)
    for flag, at in each_flag(point):
        if flag == "config":
            raise BadInput(
                "the settings in a --config file would be missing from the Point.", "Write them here.", at=at
            )
    for name, role in point.roles.items():
        if role.ep not in (1, role.tp):
            message = f"vLLM spreads experts over the whole tp group, not {role.ep} ways."
            raise lacks(name, "ep", message, f"Set ep to {role.tp}, or remove it.")
        if role.replicas > 1 and max(role.attn_dp, role.ep) > 1:
            hint = "Fold them into one: multiply tp, attn_dp and any ep by replicas, and remove replicas."
            raise lacks(name, "replicas", "one vLLM server has no replicas of an attn_dp or ep group.", hint)


def _splits(point: Point) -> dict[str, Any]:
    """A Point's attn_dp and cp divide its tp group. vLLM's multiply it."""
    role = server_role(point)
    own = replace(role, tp=role.tp // (role.attn_dp * role.cp), replicas=role.replicas * role.attn_dp)
    return DIALECT.splits(own) | {"enable-expert-parallel": role.ep > 1}


def _args(point: Point) -> dict[str, Any]:
    """A Point spells every flag with dashes, but what follows a dot is a key of vLLM's, with underscores."""
    parts = {flag.partition("."): value for flag, value in server_args(point).items()}
    return {name + dot + key.replace("-", "_"): value for (name, dot, key), value in parts.items()}


def launch(point: Point, port: int) -> Launch:
    args: dict[str, Any] = {"served-model-name": point.model.id, "revision": point.model.revision}
    args |= {"enable-prompt-tokens-details": True}  # lets the load generator see a warm cache
    args |= _splits(point) | _args(point) | {"host": "127.0.0.1", "port": port}
    # Dev mode has /server_info and /reset_prefix_cache. Without its address, vLLM points a socket at a public one.
    env = {"VLLM_SERVER_DEV_MODE": "1", "VLLM_HOST_IP": "127.0.0.1"}
    env |= {"VLLM_TARGET_DEVICE": "cpu"} if point.accelerator.is_cpu else {}
    names = args["served-model-name"]
    return Launch(
        program(point, "{python} -m vllm.entrypoints.cli.main serve"),
        [point.model.path or point.model.id, *flags(args)],
        env | server_env(point),
        str(names[0] if names and isinstance(names, list) else names),
    )


def interpret(args: dict[str, Any], role: dict[str, Any], env: dict[str, str], any_gpu: bool) -> bool:
    """Put a captured launch's sizes in a Point's terms. Whether it runs on the CPU."""
    if "ep" in role and "replicas" in role:
        role["attn_dp"] = role.pop("replicas")
    if role.keys() & {"attn_dp", "cp", "ep"}:
        role["tp"] = role.get("tp", 1) * role.get("attn_dp", 1) * role.get("cp", 1)
    if "ep" in role:
        role["ep"] = role["tp"]
    return env.get("VLLM_TARGET_DEVICE") == "cpu" or not any_gpu


def report(endpoint: Endpoint, point: Point) -> Reported:
    version = control.settings(endpoint, "a vLLM server", "/version").get("version")
    info = control.settings(endpoint, "a vLLM server", "/server_info?config_format=json", optional=True)

    def taken(table: dict[str, str]) -> dict[str, Any]:
        sections = {section: dig(info, "vllm_config", f"{section}_config") or {} for section in table}
        return {name: found[name] for key, found in sections.items() for name in table[key].split() if name in found}

    running = taken(_COMPARED)
    wanted: dict[str, Any] = {}
    for flag, value in _args(point).items():
        wanted |= {flag.removeprefix("no-"): False} if flag.startswith("no-") and value else {flag: value}
    wanted |= {names[0]: 1 for names in DIALECT.parallelism.values()} | _splits(point)
    reported = compare(wanted, running, versions=(point.runtime.version, version), record=running, allow=_allowed)
    return replace(reported, settings=reported.settings | taken(_RECORDED))


def _allowed(name: str, asked: Any, running: Any) -> bool:
    if name == "version":  # 0.33.0+cu130 is a build of 0.33.0
        return bool(asked == str(running).partition("+")[0])
    if name == "dtype":
        return bool(running == f"torch.{_DTYPES.get(str(asked), asked)}")
    return name == "max_model_len" and asked == -1  # as long as fits


def flush(endpoint: Endpoint, point: Point) -> None:
    control.flush_at(endpoint, "/reset_prefix_cache?reset_external=true", optional=True)
