"""From what a person says of a Node, and what a probe finds there, to its Entry. Pure."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from inferforge.errors import BadInput
from inferforge.guard.secrets import redact
from inferforge.launch import holder
from inferforge.launch.node import Lease, Node, gateway_of
from inferforge.nodes.ledger import ANY_GPU
from inferforge.nodes.readings import Reading
from inferforge.points.convert import convert
from inferforge.points.placement import is_kind

MAX_GPUS = 1024
_TOKEN = re.compile(r"--token[= ]+['\"]?\w")  # as kubectl and `hf auth login` take one
_WORD = (r"[^\s-]\S*", "one word that does not start with -")
_FORMS = {
    "name": (r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", "up to 63 letters, digits, _, . and -"),
    "container": (r"[A-Za-z0-9][A-Za-z0-9_.-]*", "the name or id of a container"),
    "dcgm": (r"https?://\S+", "a URL, like http://localhost:9400/metrics"),
} | dict.fromkeys(("host", "address"), _WORD)


def _flag(field: str) -> str:
    return "NAME" if field == "name" else f"--{field.removesuffix('s')}"


def indices(text: str) -> tuple[str, ...] | int:
    """A number alone is a count, as for docker and sbatch."""
    spans = [
        re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", part.strip()) for part in text.removesuffix(",").split(",")
    ]
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans if span]
    if len(ranges) < len(spans) or not all(ranges) or max(each[-1] for each in ranges) > MAX_GPUS:
        raise BadInput(f'--gpus cannot be "{text}".', "Give a count, like 8; or indices, like 0,1,4-7 (3-3 for one).")
    return int(text) if text.strip().isdigit() else tuple(map(str, sorted({n for each in ranges for n in each})))


def _clashes(node: Node) -> Iterator[tuple[str, str]]:
    if node.launcher == "local":
        yield "host", "a local Node is this machine"
    if node.is_pool:
        yield from ((field, f"{node.launcher} chooses the machines") for field in ("container", "address", "dcgm"))
    if node.container:
        yield from ((field, "the container exists already") for field in ("image", "volumes", "options"))


def described(fields: dict[str, Any], gpus: str | None) -> Node:
    """The Node as it was given. Where its GPUs are left for a probe to find, it has none, and the model ANY_GPU."""
    given = {field: value for field, value in fields.items() if value not in (None, ())}
    for field, value in given.items():
        text = value if isinstance(value, str) else " ".join(value)  # a flag and its value may be two words
        if redact(text) != text or _TOKEN.search(text):
            hint = "Keep it in a file on the Node, and read that in --setup; for kubectl, in its kubeconfig."
            raise BadInput(f"{_flag(field)} holds a secret, which would be committed.", hint, rule="G5")
        if field in _FORMS and not re.fullmatch(_FORMS[field][0], text):
            raise BadInput(f'{_flag(field)} cannot be "{text}".', f"Give {_FORMS[field][1]}.")
    name = given["name"]
    if "launcher" not in given:
        if not given.keys() & {"host", "container"} and name not in ("local", "localhost"):
            raise BadInput(f"where is {name}?", "Give --host; or --launcher local, slurm or kubernetes.")
        given["launcher"] = "ssh" if "host" in given else "local"
    if given["launcher"] == "ssh":
        given.setdefault("host", name)
    node = convert(msgspec.to_builtins({"model": ANY_GPU} | given), Node)
    gateway = gateway_of(node)
    for field, why in _clashes(node):
        if field in given:
            raise BadInput(f"{_flag(field)} makes no sense here: {why}.", "Leave it out.")
    holder.volumes_of(node)
    holder.image_of(node, Lease(""))
    if node.is_pool:  # to refuse now what its first use would
        gateway.preview(node, Lease("trial", ("0",), image="any" if node.launcher == "kubernetes" else None))
    chosen = indices(gpus) if gpus is not None else None
    if chosen is None:
        if node.is_pool and node.model.lower() != "cpu":
            hint = "Give those of one machine, like --gpus 8 --model H100; or --model cpu."
            raise BadInput(f"a {node.launcher} Node is not probed for its GPUs.", hint)
    elif "model" in given and (node.model.lower() == "cpu") != (chosen == 0):
        raise BadInput(f"--gpus {gpus} and --model {node.model} contradict each other.", "Leave one out.")
    if chosen == 0 or node.model.lower() == "cpu":
        return replace(node, model="cpu")
    return replace(node, gpus=tuple(map(str, range(chosen))) if isinstance(chosen, int) else chosen or ())


def found(node: Node, reading: Reading) -> Node:
    """With the GPUs and the model that a probe shows."""
    shown = {gpu.index: gpu for gpu in reading.gpus}
    if reading.error or not shown:
        if not reading.error and node.model == ANY_GPU and not node.gpus:
            return replace(node, model="cpu")
        if node.gpus:
            return node
        hint = (
            "Put that right (--setup can extend the PATH); or say what it has: --gpus 8 --model H100, or --model cpu."
        )
        raise BadInput(f"cannot tell which GPUs {node.name} has: {reading.error or 'it shows none.'}", hint)
    if missing := [index for index in node.gpus if index not in shown]:
        raise BadInput(f"{node.name} has no GPU {missing[0]}.", f"It has: {', '.join(shown)}.")
    gpus = [shown[index] for index in node.gpus or shown]
    models = {gpu.model for gpu in gpus if gpu.model}
    if len(models) > 1:
        has = ", ".join(f"{gpu.index} is {gpu.model}" for gpu in gpus)
        raise BadInput(f"the GPUs of {node.name} differ: {has}.", "Add a Node for each model, with --gpus.")
    model = models.pop() if models else node.model
    if not is_kind(node.model, model):
        raise BadInput(f"{node.name} has {model}, and not {node.model}.", "Leave --model out, or add --no-probe.")
    return replace(node, model=model, gpus=tuple(gpu.index for gpu in gpus))
