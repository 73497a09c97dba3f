"""Claimed machines, ready for work: reaching them, and leaving nothing on them."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from inferforge.errors import ForgeError
from inferforge.launch import sandbox, ssh
from inferforge.launch.local import LocalRun
from inferforge.launch.node import Door, Lease, Node, gateway_of
from inferforge.launch.site import Site
from inferforge.nodes import claims, grants
from inferforge.nodes.grants import Needs
from inferforge.nodes.ledger import Claim
from inferforge.nodes.registry import Registry
from inferforge.points.parts import machine_name
from inferforge.points.placement import Room
from inferforge.progress import Progress
from inferforge.workspace.checkout import remove
from inferforge.workspace.root import Workspace

Leases = list[tuple[Node, Lease]]


class Station(msgspec.Struct, frozen=True):
    """One machine of a claim, or one container on it, as the work there sees it."""

    root: Path  # of the workspace there
    claim: str
    claimed: Room
    room: Room  # the same, as a container or a job numbers its GPUs
    address: str
    python: str
    image: str | None
    is_sandbox: bool  # it is a container in which no other sandbox can start
    job: str = ""

    @property
    def runs(self) -> Path:
        return _runs(self.root, self.claim) / self.job

    @property
    def label(self) -> str:
        """Checkouts whose folder's name ends with this are deleted with the job."""
        return f"-{self.claim}-{self.job}"


def leases_of(claim: Claim, nodes: Mapping[str, Node], images: Sequence[str | None]) -> Leases:
    """Those of the first image come first. A lease for another shares the first one's devices."""
    found: Leases = []
    for image in images:
        for name in claim.nodes:
            rooms = [room for room in claim.rooms if room.node == name]
            gpus = max((room.gpus for room in rooms), key=len)
            found.append((nodes[name], Lease(f"iforge-{claim.id}-{len(found)}", gpus, len(rooms), image)))
    return found


def rehearse(
    workspace: Workspace, needs: Needs, only: Sequence[str], images: Sequence[str | None]
) -> tuple[list[Room], list[str], list[dict[str, Any]]]:
    """Where it would go if all were free, each machine's address, and how each container, job or pod would start."""
    registry = Registry(workspace)
    ticket, ledger = claims.ticket_for(registry, "", "", needs, only), registry.read()
    rooms, nodes = [], claims.nodes(workspace)
    for room in grants.place(needs, map(ledger.entry, ticket.nodes)) or ():
        index = dict(zip(ledger.entry(room.node).keys, nodes[room.node].gpus, strict=False))
        rooms.append(replace(room, gpus=tuple(index.get(key, key) for key in room.gpus)))
    leases = leases_of(Claim("preview", "", "", tuple(rooms)), nodes, images)
    steps = [
        {"name": node.launcher, "machine": node.name, "env": {}, "command": "\n".join(lines)}
        for node, lease in leases
        if (lines := gateway_of(node).preview(node, lease))
    ]
    return rooms, [nodes[room.node].address or machine_name(room) for room in rooms], steps


@contextmanager
def opened(
    workspace: Workspace, claim: Claim, leases: Leases, env: Mapping[str, str], lost_after: float, progress: Progress
) -> Iterator[tuple[list[Site], list[Station]]]:
    """The first is the head, where checks and load run."""
    with ExitStack() as stack:
        sites, stations = list[Site](), list[Station]()
        for node, lease in leases:
            rooms = [room for room in claim.rooms if room.node == node.name]
            for room, door in zip(rooms, gateway_of(node).take(node, lease, progress), strict=True):
                sites.append(site := stack.enter_context(Site(door, progress, env, lost_after)))
                # A root of its own for each, as they may share a disk but not their processes.
                root = root_on(workspace, site, sum(each.room.node == node.name for each in stations))
                far = any(other.host or other.launcher != "local" for other, _ in leases) and claim.rooms[1:]
                address = (door.address or node.address or "") if far else "127.0.0.1"
                station = Station(root, claim.id, room, room, address, "", lease.image, door.contained)
                stations.append(site.call(_settle, station, door.confined))
        yield sites, stations


def root_on(workspace: Workspace, site: Site, number: int = 0) -> Path:
    if site.is_here:
        return workspace.root
    return site.folder / "workspaces" / f"{workspace.store.clone}-{site.name}{f'+{number}' * bool(number)}"


def _runs(root: Path, claim_id: str) -> Path:
    return Workspace(root).scratch / "claimed" / claim_id


def _settle(station: Station, confined: bool) -> Station:
    """Fill in what only the machine itself knows."""
    station.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    room, count = station.room, len(station.room.gpus)
    if confined and count:
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        room = replace(room, gpus=tuple(listed.split(",") if listed else map(str, range(count)))[:count])
    # The address by which ssh reached it, where nobody has named a better one.
    address = station.address or next(iter(os.environ.get("SSH_CONNECTION", "").split()[2:]), "")
    if not address:
        raise ForgeError(f"the other Nodes have no address for {room.node}.", "Add it again, with --address.")
    is_sandbox = station.is_sandbox and not sandbox.can_start()
    return replace(station, room=room, address=address, python=sys.executable, is_sandbox=is_sandbox)


def clear(root: Path, claim_id: str, but: str | None = None) -> None:
    """On the Node: stop what a claim has running, and delete what it left; `but` for one job."""
    runs, checkouts = _runs(root, claim_id), Workspace(root).staging.glob(f"*-{claim_id}-*")
    others = [path for path in runs.glob("*") if path.name != but]
    for started in [started for path in others for started in sorted(path.glob("*/started.json"))]:
        LocalRun(started.parent).stop()
    for path in [*(others if but else [runs]), *(path for path in checkouts if not path.name.endswith(f"-{but}"))]:
        remove(path)


def vacate(workspace: Workspace, claim: Claim, leases: Leases, *, worked: bool) -> None:
    """End all that the claim has running. Every Node is tried, and then the first error is raised."""
    errors = []
    for node, lease in leases:
        try:
            if worked and (door := _lasting_door(node, lease)):
                with Site(door, lost_after=0) as site:
                    site.call(clear, root_on(workspace, site), claim.id)
            gateway_of(node).give_back(node, lease)
        except ForgeError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def _lasting_door(node: Node, lease: Lease) -> Door | None:
    """None where `give_back` ends the place itself, with all that is in it."""
    is_ours = node.is_pool or (not node.container and (lease.image or node.image))
    return None if is_ours else ssh.node_door(node)
