"""The `docker run` of a holder, from a lease and the facts of its host. Pure."""

import hashlib
import re
from pathlib import PurePosixPath

import msgspec

from inferforge.errors import ForgeError
from inferforge.launch import holder
from inferforge.launch.holder import Volume
from inferforge.launch.node import Lease, Node

TERMS = "inferforge.terms"
ASK_FACTS = f"""
id -u; id -g; echo "$(id -un 2>/dev/null)"; echo "$HOME"
echo "{holder.HUB}"
echo $(id -G; stat -c %g /dev/kfd /dev/dri/renderD* 2>/dev/null)
echo $(ls -d /dev/infiniband /dev/gdrdrv 2>/dev/null)
for node in /sys/class/kfd/kfd/topology/nodes/*; do echo $(cat "$node/properties" 2>/dev/null); done
"""


class Facts(msgspec.Struct, frozen=True):
    """The defaults stand for a host that has not been asked."""

    uid: str = "UID"
    gid: str = "GID"
    user: str = "USER"
    home: str = "/HOME"
    hub: str = "~/.cache/huggingface/hub"  # and not the folder above it, which holds the user's token
    groups: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()  # for RDMA
    amd: tuple[str, ...] | None = None  # the render device of each AMD GPU
    rootless: bool = False


def read_facts(text: str) -> Facts:
    uid, gid, user, home, hub, groups, devices, *nodes = text.split("\n")
    gpus = []
    for line in nodes:
        has = {name: int(value) for name, value in re.findall(r"(\w+) (\d+)", line)}
        if has.get("simd_count") and (minor := has.get("drm_render_minor")):
            gpus.append((has.get("domain", 0), has.get("location_id", 0), minor))
    amd = tuple(f"/dev/dri/renderD{minor}" for *_, minor in sorted(gpus))  # by PCI address, as amd-smi numbers them
    others = sorted({*groups.split()} - {gid, "0"})
    return Facts(uid, gid, user, home, hub, tuple(others), tuple(devices.split()), amd)


def marks(lease: Lease, facts: Facts) -> dict[str, str]:
    """The labels that make a container ours."""
    return {"inferforge.lease": lease.name, "inferforge.uid": facts.uid}


def command(node: Node, lease: Lease, image: str, facts: Facts) -> tuple[list[str], list[str]]:
    """The folders to make first, since Docker would make them as root, and the words after `docker`."""

    def at(path: str) -> str:
        return str(PurePosixPath(facts.home, holder.from_home(path)))

    folder, hub, home = at(node.folder), at(facts.hub), at("~")
    # Paths are the same inside as outside. The home there is the image's own, and shows none of the user's keys.
    own_home = f"{folder}/homes/{hashlib.sha256(image.encode()).hexdigest()[:12]}"
    mounts = {each.path: each for each in (Volume(own_home, home), Volume(folder, folder), Volume(hub, hub))}
    for volume in holder.volumes_of(node):
        mounts[at(volume.path)] = volume if volume.is_named else volume._replace(source=at(volume.source))
    nested = [PurePosixPath(path) for path in mounts if PurePosixPath(path).is_relative_to(home)]
    points = [path if str(path) in (folder, hub, home) else path.parent for path in nested]  # it may be a file
    folders = [folder, hub, *(str(own_home / path.relative_to(home)) for path in points)]

    words = ["run", "--detach", "--init", "--no-healthcheck", "--network=host", "--ipc=host", f"--workdir={home}"]
    if not facts.rootless:  # there, root is the user already, and may not raise limits
        words += [f"--user={facts.uid}:{facts.gid}", *(f"--group-add={group}" for group in facts.groups)]
        words += ["--ulimit=memlock=-1", "--ulimit=stack=67108864"]
    words += [*_gpus(node, lease, facts), *(f"--device={device}" for device in facts.devices)]
    words += [f"--env={each}" for each in (f"HOME={home}", f"USER={facts.user}", f"HF_HUB_CACHE={hub}")]
    words += [_mount(volume._replace(path=path)) for path, volume in mounts.items()]
    labels = marks(lease, facts) | {TERMS: holder.terms_of(node, lease)}
    ours = [f"--name={holder.name_of(lease)}", *(f"--label={name}={value}" for name, value in labels.items())]
    return folders, [*words, *node.options, *ours, "--rm", "--entrypoint=sh", image, "-c", holder.idle_script()]


def _gpus(node: Node, lease: Lease, facts: Facts) -> list[str]:
    if not lease.gpus:
        return ["--env=NVIDIA_VISIBLE_DEVICES=void"]  # CUDA images ask for all
    if not (holder.is_amd(node) or (facts.amd and node.model.lower() == "gpu")):
        return [f'--gpus="device={",".join(lease.gpus)}"']
    devices = {str(index): device for index, device in enumerate(facts.amd or ())}
    if facts.amd is not None and (unknown := [gpu for gpu in lease.gpus if gpu not in devices]):
        message = f"{node.name} has {len(devices)} AMD GPUs, and none is number {unknown[0]}."
        raise ForgeError(message, "Compare the Node's `gpus` with `amd-smi list`.")
    chosen = [devices.get(gpu, f"/dev/dri/RENDER_DEVICE_OF_GPU_{gpu}") for gpu in lease.gpus]
    return [f"--device={device}" for device in ("/dev/kfd", *chosen)]


def _mount(volume: Volume) -> str:
    """Unlike --volume, it refuses a source that is missing. Its value is one row of CSV."""
    fields = [f"type={'volume' if volume.is_named else 'bind'}", f"source={volume.source}", f"target={volume.path}"]
    quoted = ['"' + field.replace('"', '""') + '"' if re.search('[",\n]', field) else field for field in fields]
    return "--mount=" + ",".join(quoted + ["readonly"] * volume.read_only)
