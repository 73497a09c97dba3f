"""The `llamacpp` engine: llama.cpp's llama-server."""

import os
import re
from typing import Any

from inferforge.engines import control
from inferforge.engines.base import Launch, Reported, flags, server_args, server_env, server_role
from inferforge.engines.compare import compare
from inferforge.engines.dialect import Dialect, each_flag, lacks, program
from inferforge.engines.machine import gpu_names
from inferforge.errors import BadInput
from inferforge.load.endpoint import Endpoint, call
from inferforge.nodes.printed import dig
from inferforge.points.schema import Point, Role

_SHORT = """
    a:alias b:batch-size c:ctx-size cb:cont-batching cmoe:cpu-moe cram:cache-ram ctk:cache-type-k ctv:cache-type-v
    ctkd:cache-type-k-draft ctvd:cache-type-v-draft dev:device devd:device-draft fa:flash-attn hf:hf-repo hfr:hf-repo
    hfd:hf-repo-draft hff:hf-file hft:hf-token kvu:kv-unified lv:verbosity m:model md:model-draft mg:main-gpu mm:mmproj
    n:n-predict ncmoe:n-cpu-moe ngl:n-gpu-layers ngld:n-gpu-layers-draft nkvo:no-kv-offload no-kvu:no-kv-unified
    nocb:no-cont-batching np:parallel ot:override-tensor rea:reasoning s:seed sm:split-mode sps:slot-prompt-similarity
    t:threads tb:threads-batch to:timeout ts:tensor-split ub:ubatch-size v:verbose
"""
DIALECT = Dialect(
    starts=("llama-server",),
    model={"model": "id", "hf-repo": "id"},
    short=dict(re.findall(r"(\S+):(\S+)", _SHORT)),
    unreachable=("api-prefix", "ssl-cert-file"),
)
_PAGE = 256  # each slot's context is rounded up to this many tokens

is_up = control.is_healthy


def check(point: Point) -> None:
    DIALECT.check(point)
    if point.model.revision and not _file(point):
        hint = "Download that revision's file, and name it in model.path."
        raise BadInput("llama-server cannot fetch a revision.", hint, at=("model", "revision"))
    for name, role in point.roles.items():
        for field in ("attn_dp", "ep", "cp", "nodes", "replicas"):
            if getattr(role, field) > 1:
                raise lacks(name, field, f"llama-server has no {field}.", "Remove it. It splits by tp or by pp.")
        if role.gpus > 1 and (point.accelerator.is_cpu or min(role.tp, role.pp) > 1):
            hint = "Keep one of them, and only on GPUs. On a CPU, set runtime.args.threads."
            raise lacks(name, "tp" if role.tp > 1 else "pp", "llama-server splits over GPUs by tp or by pp.", hint)
    args, role = server_args(point), server_role(point)
    fits = {
        "split-mode": args.get("split-mode") in (None, *_modes(role)),
        "tensor-split": _count(args.get("tensor-split")) in (0, role.gpus),
    }
    for flag, at in each_flag(point):
        if not fits.get(flag, True):
            hint = "In the server's role, set pp to the number of GPUs to split by layer, or tp to split by row."
            raise BadInput(f"--{flag} {args[flag]} contradicts tp={role.tp}, pp={role.pp}.", hint, rule="P1", at=at)


def _file(point: Point) -> str | None:
    """None for a model on the hub."""
    name = point.model.id
    return point.model.path or (name if name.lower().endswith(".gguf") or name.startswith(("/", ".")) else None)


def _modes(role: Role) -> tuple[str, ...]:
    """The split modes that `role` describes; the first is the one that we write."""
    return ("row", "tensor") if role.tp > 1 else ("layer",) if role.pp > 1 else ("none",)


def _count(devices: Any) -> int:
    """How many devices a list of shares or of names uses."""
    return sum(bool(part.strip("0. ")) for part in re.split("[,/]", str(devices or "")))


def _wanted(point: Point) -> dict[str, Any]:
    role, file = server_role(point), _file(point)
    args: dict[str, Any] = {"model": file} if file else {"hf-repo": point.model.id}
    args["alias"] = point.model.id
    if point.accelerator.is_cpu:
        args["device"] = "none"
    else:  # left alone, it would spread over every GPU that it sees
        args |= {"split-mode": _modes(role)[0], "tensor-split": ",".join("1" * role.gpus) if role.gpus > 1 else None}
    return args | server_args(point)


def launch(point: Point, port: int) -> Launch:
    args = {"metrics": True} | _wanted(point) | {"host": "127.0.0.1", "port": port}
    # It erases slots only if it has a folder to save them in. Any client may write there, so it is a new one.
    slots = "" if "slot-save-path" in args else ' --slot-save-path "$(mktemp -d)"'
    name = str(args["alias"]).partition(",")[0]
    return Launch(program(point, "llama-server") + slots, flags(args), server_env(point), name)


def interpret(args: dict[str, Any], role: dict[str, Any], env: dict[str, str], any_gpu: bool) -> bool:
    """Count the GPUs that a captured launch would use. Whether it runs on the CPU."""
    if args.get("device") == "none":
        return bool(args.pop("device"))
    visible = env.get("CUDA_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES"))
    seen = len(gpu_names()) if visible is None else len(visible.replace(",", " ").split())
    gpus = _count(args.get("tensor-split")) or _count(args.get("device")) or seen
    mode = args.pop("split-mode", "layer")
    if gpus > 1 and mode != "none":
        role["pp" if mode == "layer" else "tp"] = gpus
        args |= {"split-mode": mode} if mode not in ("layer", "row") else {}
    elif "tensor-split" in args:
        raise BadInput("--tensor-split gives the whole model to one GPU.", "Choose it with --main-gpu.")
    return not gpus and (visible == "" or not any_gpu)


def capacity(props: Any, point: Point | None) -> int | None:
    """The tokens that all slots can hold at once. /props has one slot's, but only flags say whether slots share."""
    each, slots = dig(props, "default_generation_settings", "n_ctx"), dig(props, "total_slots")
    if not (isinstance(each, int) and isinstance(slots, int)) or min(each, slots) < 1:
        return None
    if not point or point.runtime.engine != "llamacpp":
        return each if slots == 1 else None
    args, env = server_args(point), os.environ | server_env(point)

    def given(flag: str, variable: str) -> str:
        return str(args.get(flag) or env.get(f"LLAMA_ARG_{variable}", "")).lower()

    unified = given("kv-unified", "KV_UNIFIED") in ("true", "1", "on", "enabled") and not args.get("no-kv-unified")
    if given("parallel", "N_PARALLEL") not in ("", "-1") and not unified:
        return each * slots
    pool = given("ctx-size", "CTX_SIZE")  # more than a slot's, where the model's own limit caps that
    return min(max(each, int(pool) if pool.isdigit() else 0), each * slots)


def report(endpoint: Endpoint, point: Point) -> Reported:
    props, wanted = control.settings(endpoint, "a llama-server", "/props"), _wanted(point)
    running = {
        "model": props.get("model_path"),
        "parallel": props.get("total_slots"),
        "ctx_size": capacity(props, point),
        "slot_ctx_size": dig(props, "default_generation_settings", "n_ctx"),
    }
    if isinstance(slots := control.parsed(call(endpoint, "/slots")[1]), list):
        # Where the model cannot speculate, it only warns.
        running["speculative"] = any(dig(slot, "speculative") for slot in slots)
        wanted["speculative"] = bool(wanted.get("spec-type", "none") not in ("none", None, False)) or None
    running = {name: value for name, value in running.items() if value is not None}

    def allowed(name: str, asked: Any, found: Any) -> bool:
        if name == "version":  # b9222-3c585b3 is a build and a commit
            return asked in str(found).split("-")
        if name == "ctx_size" and isinstance(asked, int):
            return asked == 0 or bool(0 <= found - asked < _PAGE * running["parallel"])
        return name == "parallel" and asked == -1

    versions = point.runtime.version, props.get("build_info")
    return compare(wanted, running, versions=versions, record=running, allow=allowed)


def flush(endpoint: Endpoint, point: Point) -> None:
    for slot in range(control.settings(endpoint, "a llama-server", "/props").get("total_slots", 0)):
        control.flush_at(endpoint, f"/slots/{slot}?action=erase", optional=True)  # it waits until the slot is idle
