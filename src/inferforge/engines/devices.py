"""The variables that decide which GPUs a process sees (G3)."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from inferforge.engines.machine import gpu_names
from inferforge.errors import BadInput, KeyPath
from inferforge.guard.secrets import resolve
from inferforge.points.placement import wants
from inferforge.points.schema import Point
from inferforge.workspace.root import Workspace

# ROCR_VISIBLE_DEVICES is never set: AMD's runtime applies it first, and these two would count in what it leaves.
_SET = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_NAMES = re.compile(r"\b(?:(?:CUDA|HIP|ROCR|NVIDIA)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL)\b")


def only(gpus: Sequence[str]) -> dict[str, str]:
    """The variables that show a process just these GPUs, numbered as nvidia-smi numbers them."""
    order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if gpus else {}
    return dict.fromkeys(_SET, ",".join(gpus)) | order


def _listed(env: Mapping[str, object]) -> tuple[str, ...] | None:
    text = next((resolve(str(env[name])) for name in _SET if name in env), None)
    return None if text is None else tuple(re.findall(r"[^\s,\[\]]+", text))


def visible(point: Point) -> tuple[str, ...]:
    """The GPUs of this machine that the Point's roles may share out."""
    for env in (point.runtime.env, os.environ):
        if (listed := _listed(env)) is not None:
            return listed
    return tuple(map(str, range(len(gpu_names()) or _amd_gpus())))


def _amd_gpus() -> int:
    if listed := os.environ.get("ROCR_VISIBLE_DEVICES"):
        return len(listed.split(","))
    nodes = Path("/sys/class/kfd/kfd/topology/nodes").glob("*/gpu_id")
    return sum(node.read_text().strip() != "0" for node in nodes)  # a CPU's is 0


def confined_to(point: Point) -> set[str] | None:
    """The GPUs that the Point is confined to where nothing is claimed; None if it may use any."""
    lists = [_listed(role.env) or _listed(point.runtime.env) or _listed(os.environ) for role in point.roles.values()]
    return {gpu for each in lists for gpu in each or ()} if point.gpus and all(lists) else None


def _named(point: Point) -> Iterator[tuple[str, KeyPath]]:
    """Where it chooses GPUs. An empty list, as a CPU's Point often has, chooses none."""
    envs: dict[KeyPath, Mapping[str, object]] = {("runtime",): point.runtime.env}
    envs |= {("topology", "roles", name): role.env for name, role in point.roles.items()}
    envs |= {("topology", "router"): point.topology.router.env} if point.topology.router else {}
    for at, env in envs.items():
        yield from ((name, (*at, "env", name)) for name, value in env.items() if _NAMES.fullmatch(name) and value != "")
    if found := re.search(f"({_NAMES.pattern})=", point.runtime.command or ""):
        yield found[1], ("runtime", "command")


def goes_to_nodes(point: Point, workspace: Workspace) -> bool:
    from inferforge.nodes import claims

    return bool(claims.suitable(workspace, [wants(point)]))


def unconfined(point: Point) -> Point:
    """Without the variables by which it chooses GPUs."""
    env = {name: value for name, value in point.runtime.env.items() if not _NAMES.fullmatch(name) or value == ""}
    return replace(point, runtime=replace(point.runtime, env=env))


def refuse_named(point: Point) -> None:
    for name, at in _named(point):
        message = f"the Point sets {name}, but on a Node it gets the GPUs that were claimed for it."
        hint = "Remove it. A Task that is made already keeps its Point, until: iforge task supersede ID FILE"
        raise BadInput(message, hint, rule="G3", at=at)


def are_named_by_role(point: Point) -> bool:
    """Whether each role chooses its own GPUs. Raises BadInput if only some can."""
    named = [(name, at) for name, at in _named(point) if at[:2] not in (("runtime", "env"), ("topology", "router"))]
    needs = [need for need in wants(point) if need.gpus]
    roles = {at[2] for _, at in named if at[2:]}
    if named and any(need.role not in roles or need.replica for need in needs):
        hint = "List them all in runtime.env, and they are shared out. Or list each role's, if none has replicas."
        raise BadInput(f"{named[0][0]} does not give each process GPUs of its own.", hint, rule="G3", at=named[0][1])
    return bool(named)
