"""The `ssh` Launcher: the system's ssh, with the user's own settings. A `local` Node is the same with no host."""

import os
import shlex
from pathlib import Path

from msgspec.structs import replace

from inferforge.errors import BadInput, ForgeError
from inferforge.launch import docker, docker_run, holder
from inferforge.launch.node import Door, Lease, Node
from inferforge.progress import Progress

_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=15",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
    "ControlMaster=auto",
    "ControlPersist=60",
    # Whatever the user's settings do for their own sessions, code on a Node gets neither their keys nor their ports.
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
    "RequestTTY=no",
)
_LONGEST = 45  # bytes, of a folder in which ssh's socket still fits. Past that, each command connects by itself


def has_runtime_folder() -> bool:
    return os.access(os.environ.get("XDG_RUNTIME_DIR", ""), os.W_OK)


def control_folder() -> Path:
    """It holds open connections, so it is a key."""
    top = Path(os.environ["XDG_RUNTIME_DIR"]) if has_runtime_folder() else Path.home() / ".ssh"
    for folder in (top, top / "iforge-ssh"):
        folder.mkdir(mode=0o700, exist_ok=True)
    if (found := folder.lstat()).st_uid != os.getuid() or found.st_mode & 0o077:
        raise ForgeError(f"{folder} is open to other users.", "Remove it.", rule="G5")
    return folder


def host_door(node: Node) -> Door:
    """To the host itself, outside any container. For a scheduler, to where its commands are run."""
    if not node.host:
        return Door(node)
    folder = str(control_folder())
    path = f'"{folder.replace("%", "%%")}/%C"' if len(os.fsencode(folder)) <= _LONGEST else "none"
    options = (*_OPTIONS, f"ControlPath={path}")
    return Door(node, ("ssh", *(f"-o{option}" for option in options), "--", node.host))


def node_door(node: Node) -> Door:
    """To the Node: its container if it has one."""
    door = host_door(node)
    return replace(door, inner=("docker", "exec", "-i", node.container), contained=True) if node.container else door


def take(node: Node, lease: Lease, progress: Progress) -> list[Door]:
    if lease.machines != 1:
        raise BadInput(f"{node.name} is one machine, and {lease.machines} are asked of it.", "Add a Node for each.")
    if node.container:
        docker.check_existing(host_door(node), node.container, lease.image)
    elif image := _image_to_start(node, lease):
        return docker.take(host_door(node), lease, image, progress)
    return [node_door(node)]


def give_back(node: Node, lease: Lease) -> None:
    if _image_to_start(node, lease):
        docker.give_back(host_door(node), lease)


def preview(node: Node, lease: Lease) -> list[str]:
    if not (image := _image_to_start(node, lease)):
        return []
    folders, words = docker_run.command(node, lease, image, docker_run.Facts())
    commands = ["docker", "pull", image], ["mkdir", "-p", *folders], ["docker", *words]
    return [holder.shown(node, shlex.join(command)) for command in commands]


def _image_to_start(node: Node, lease: Lease) -> str | None:
    return None if node.container else holder.image_of(node, lease)
