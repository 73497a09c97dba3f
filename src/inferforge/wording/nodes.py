"""A Node in words."""

from collections.abc import Iterable

from inferforge.launch.node import HOSTS
from inferforge.nodes.states import NodeState
from inferforge.points.placement import Room


def devices(count: int, model: str) -> str:
    return f"{count} × {model}" if count else model


def kind(node: NodeState) -> str:
    return devices(len(node.gpus), node.model) if node.launcher in HOSTS else f"{node.launcher} {node.model}"


def lacks_samples(node: NodeState) -> bool:
    return " observed" in node.reason


def where(rooms: Iterable[Room]) -> str:
    return ", ".join(f"{room.node}{' GPU ' * bool(room.gpus)}{','.join(room.gpus)}" for room in rooms)
