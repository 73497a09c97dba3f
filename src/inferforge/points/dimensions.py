"""A Point as named dimensions, such as `runtime.args.page-size`: listing, comparing and changing them (P3)."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from inferforge.errors import BadInput, suggest
from inferforge.points.chain import ROLES, check_point
from inferforge.points.convert import convert
from inferforge.points.schema import Accelerator, Model, Point, Role, Router, Runtime, Topology

Changes = dict[str, Any]
_FREE_FORM = ("args", "env")
_EVERY_ROLE = {role for roles in ROLES.values() for role in roles}


def plain(value: object) -> Any:
    """`value` as the dicts, lists and scalars that its JSON would give."""
    return msgspec.json.decode(msgspec.json.encode(value))


def flag_name(key: str, engine: str) -> str:
    """One spelling for `--page-size`, `page-size` and `page_size`. Only a `command` may need underscores."""
    return key.removeprefix("--") if engine == "command" else key.lstrip("-").replace("_", "-")


def dimensions(point: Point) -> dict[str, Any]:
    """Every dimension that has a value, defaults included."""
    router = point.topology.router or (Router() if point.topology.architecture != "colocated" else None)
    topology = msgspec.structs.replace(point.topology, roles=point.topology.roles or point.roles, router=router)
    found = dict(_walk(msgspec.structs.replace(point, topology=topology), ""))
    written = (f"topology.roles.{name}.args.{flag}" for name, role in topology.roles.items() for flag in role.args)
    return found | {name: False for name in written if name not in found and _overrides(name, point.runtime.args)}


def _walk(value: object, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if not isinstance(value, dict):
        if value not in (None, ()):
            yield path, plain(value)
    elif path.endswith(_FREE_FORM):
        for key, setting in value.items():
            if not is_unset(name := f"{path}.{key}", setting):
                yield name, setting
    else:
        for key, inner in value.items():
            yield from _walk(inner, f"{path}.{key}" if path else key)


def is_unset(dimension: str, value: object, runtime_args: Mapping[str, Any] = {}) -> bool:
    """A switch that is off gives no flag, the same as one that is not there; but a role's hides the runtime's."""
    return value is None or (value is False and ".args." in dimension and not _overrides(dimension, runtime_args))


def _overrides(dimension: str, runtime_args: Mapping[str, Any]) -> bool:
    shared = runtime_args.get(dimension.partition(".args.")[2])
    return dimension.startswith("topology.roles.") and shared is not None and shared is not False


def differences(a: Point, b: Point) -> dict[str, tuple[Any, Any]]:
    """The dimensions in which two Points differ, with the value in each."""
    first, second = dimensions(a), dimensions(b)
    pairs = {name: (first.get(name), second.get(name)) for name in first | second}
    return {name: (x, y) for name, (x, y) in pairs.items() if show_value(x) != show_value(y)}


def changes_between(a: Point, b: Point) -> Changes:
    return {name: new for name, (_, new) in differences(a, b).items()}


def says_nothing(name: str, value: object) -> bool:
    """Whether it is a role's degree of 1, which is not worth showing."""
    return name.startswith("topology.roles") and value == 1


def show_value(value: object) -> str:
    if value is None:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def show_changes(changes: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={show_value(value)}" for name, value in changes.items()) or "no change"


def variable_dimension(name: str, point: Point) -> str:
    """The standard spelling of a dimension in which a candidate may differ from its baseline."""
    if name.startswith("scenario"):
        hint = "Both arms get the same traffic. To cover more, list the values in the Point's traffic."
        raise BadInput(f"{name} is the workload, so a change to it is never a result.", hint, rule="T4")
    groups: dict[str, type[msgspec.Struct]] = {"model": Model, "runtime": Runtime, "accelerator": Accelerator}
    groups |= {"topology": Topology, "topology.router": Router}
    for role in dict.fromkeys([*point.roles, *({*name.split(".")[2:3]} & _EVERY_ROLE)]):  # the architecture may change
        groups |= {f"topology.roles.{role}": Role, f"topology.roles.{role}.accelerator": Accelerator}
    known = [f"{group}.{field}" for group, schema in groups.items() for field in schema.__struct_fields__]
    for prefix in (group for group in known if group.endswith(_FREE_FORM)):
        if name.startswith(f"{prefix}.") and (key := name.removeprefix(f"{prefix}.")):
            return f"{prefix}.{flag_name(key, point.runtime.engine) if prefix.endswith('args') else key}"
    leaves = [leaf for leaf in known if leaf not in groups and not leaf.endswith((*_FREE_FORM, "roles"))]
    if name not in leaves:
        last = name.rpartition(".")[2]
        alike = [leaf for leaf in leaves if leaf.endswith(f".{last}")]
        free = f"runtime.env.{last}" if last.isupper() else f"runtime.args.{flag_name(last, point.runtime.engine)}"
        hint = suggest(name, [*leaves, free]) if "." in name else f'Did you mean "{[*alike, free][0]}"?'
        raise BadInput(f'unknown dimension "{name}".', hint)
    return name


def apply_changes(point: Point, changes: Mapping[str, Any]) -> Point:
    """The Point with each dimension set, or unset by None. The result must keep the chain."""
    data = plain(point)
    for name, value in sorted(changes.items(), key=lambda change: change[0].startswith("topology.")):
        *parents, key = name.split(".")
        if depth := next((i + 1 for i, part in enumerate(parents) if part in _FREE_FORM), 0):
            parents, key = parents[:depth], ".".join([*parents[depth:], key])
        holder = data
        for parent in parents:
            holder = holder.setdefault(parent, {})
        if is_unset(name, value, data.get("runtime", {}).get("args", {})):
            holder.pop(key, None)
        else:
            holder[key] = value
    _drop_emptied(data.get("topology", {}), changes)
    changed = convert(data, Point)
    check_point(changed)
    return changed


def _drop_emptied(topology: dict[str, Any], changes: Mapping[str, Any]) -> None:
    """Remove what another architecture has left behind, and a role's accelerator or a router that has been unset."""
    roles, needed = topology.get("roles", {}), ROLES.get(str(topology.get("architecture", "colocated")), ())
    for name, role in list(roles.items()):
        if role.get("accelerator") == {}:
            del role["accelerator"]
        if "topology.architecture" in changes and name not in needed and not any(role.values()):
            del roles[name]
    if changes.get("topology.router.kind", "") is None and not any(topology["router"].values()):
        del topology["router"]
