"""The machines of a deployment: the seam by which each is reached, and giving each its parts."""

import socket
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from inferforge.engines import devices
from inferforge.engines.base import Launch
from inferforge.engines.ports import free_ports
from inferforge.engines.wiring import wiring_of
from inferforge.errors import ForgeError
from inferforge.guard.secrets import is_secret_name, resolve
from inferforge.launch.base import Launcher, Run, Spec
from inferforge.launch.group import GROUP, grouped
from inferforge.points.parts import LOOPBACK, PORTS, Part, front, is_plain, lay_out
from inferforge.points.placement import Room
from inferforge.points.schema import Point, Router

UNCLAIMED = Room("this machine", "")


class Host(Protocol):
    room: Room  # its GPUs as CUDA_VISIBLE_DEVICES takes them
    address: str  # by which the other machines reach it

    def free_ports(self, count: int) -> list[int]:
        """So many in a row."""

    def start(self, run_id: str, point: Point, part: Part, labels: dict[str, str]) -> Run:
        """Start the part, or attach to it if this id was ever started."""

    def runs(self, prefix: str = "") -> list[Run]: ...


class Here:
    """This machine. Without a `room`, nothing on it is claimed, and a Point may use any GPU that we see."""

    def __init__(
        self, launcher: Launcher, cwd: Path, patience: float | None, room: Room | None = None, address: str = LOOPBACK
    ) -> None:
        self._launcher, self._cwd, self._patience = launcher, cwd, patience
        self.room, self.address = room or UNCLAIMED, address

    def free_ports(self, count: int) -> list[int]:
        return free_ports(count, self.address)

    def start(self, run_id: str, point: Point, part: Part, labels: dict[str, str]) -> Run:
        if self.room.model:
            devices.refuse_named(point)
        launch = launch_of(point, part)
        router = point.topology.router or Router()
        args = [point.runtime.args, router.args, *(role.args for role in point.roles.values())]
        spec = Spec(
            argv=["sh", "-c", launch.shell, "sh", *map(resolve, launch.args)],
            cwd=str(self._cwd),
            env={"PYTHONUNBUFFERED": "1"} | {name: resolve(value) for name, value in launch.env.items()},
            secrets=[resolve(str(key)) for each in args for flag, key in each.items() if is_secret_name(flag)],
            labels=labels,
            patience=self._patience,
            home=run_id.partition("-")[0],
            fellows=f"{labels[GROUP]}." if GROUP in labels else "",
        )
        return self._launcher.start(run_id, spec)

    def runs(self, prefix: str = "") -> list[Run]:
        return self._launcher.runs(prefix)


def launch_of(point: Point, part: Part) -> Launch:
    """How the part is started, on its own GPUs."""
    launch = wiring_of(point).launch(point, part)
    return launch if part.gpus is None else replace(launch, env=launch.env | devices.only(part.gpus))


def place(point: Point, rooms: Sequence[Room], addresses: Sequence[str] = ()) -> list[Part]:
    """As `lay_out`, but on a machine that nobody has claimed, the parts share out the GPUs that we see."""
    if rooms[0].model:
        return lay_out(point, rooms, addresses)
    if is_plain(point):
        return [Part(machine=rooms[0].node)]
    if point.gpus and not devices.are_named_by_role(point):
        return lay_out(point, [replace(room, gpus=devices.visible(point)) for room in rooms], addresses)
    parts = lay_out(point, [replace(room, gpus=("",) * point.gpus) for room in rooms], addresses)
    return [replace(part, gpus=None) for part in parts]


def assign(point: Point, hosts: Sequence[Host], port: int | None) -> list[Part]:
    """The parts with their machines and ports. `port` is for the one that takes the requests."""
    addresses = _numeric([host.address for host in hosts]) if hosts[1:] and not is_plain(point) else []
    parts = place(point, [host.room for host in hosts], addresses)
    step = 1 if is_plain(point) else PORTS
    used = [part.host for part in parts]
    ports = {number: iter(hosts[number].free_ports(step * used.count(number))[::step]) for number in set(used)}
    return with_ports(parts, (next(ports[part.host]) for part in parts), port)


def _numeric(names: list[str]) -> list[str]:
    """ZeroMQ, which joins an engine's processes, cannot listen on a name."""
    found, hint = [], "Give the Node the address by which the others reach it: iforge node add … --address IP"
    for name in names:
        try:
            found.append(name if ":" in name else socket.gethostbyname(name))
        except (OSError, UnicodeError):
            raise ForgeError(f'the first Node cannot resolve "{name}".', hint) from None
    local = [name for name, address in zip(names, found, strict=True) if address.startswith("127.") or address == "::1"]
    if local and local != names:
        raise ForgeError(f'"{local[0]}" is a loopback address, which the other machines cannot reach.', hint)
    return found


def with_ports(parts: Sequence[Part], ports: Iterable[int], port: int | None) -> list[Part]:
    pairs = zip(parts, ports, strict=False)
    return [replace(part, port=port if port and part is front(parts) else own, spare=own + 1) for part, own in pairs]


def runs_on(hosts: Iterable[Host], prefix: str = "") -> list[Run]:
    """What runs or ran on these machines, with the parts of each deployment as one Run."""
    return grouped(run for host in hosts for run in host.runs(prefix))
