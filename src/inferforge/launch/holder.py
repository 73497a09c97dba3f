"""What Gateways share. A holder is the container, job or pod that keeps a lease's devices and runs its commands."""

import re
import shlex
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from inferforge.errors import BadInput, ForgeError
from inferforge.launch.node import Door, Lease, Node, Unreached
from inferforge.progress import Progress

IDLE_SECONDS = 1800  # with nothing running in it for so long, a holder ends itself
LONGEST_PAUSE = 30  # between two questions to a scheduler
HUB = "${HF_HUB_CACHE:-${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}/hub}"  # the host's, for its shell
_BEGINS = "iforge-answer"  # a login shell may print a greeting first
_NO_ANSWER = re.compile(
    r"cannot connect|failed to connect|unable to (connect|contact)|connection (to .* was )?(refused|reset)|timed out"
    r"|i/o timeout|zero bytes|dial tcp|unexpected EOF|\((ServiceUnavailable|Timeout|InternalError|TooManyRequests)\)",
    re.IGNORECASE,
)

T = TypeVar("T")


class Refused(ForgeError):
    """Docker or a scheduler has answered, and the answer is no."""


class Volume(NamedTuple):
    source: str
    path: str
    read_only: bool = False

    @property
    def is_named(self) -> bool:
        """A Docker volume or a PersistentVolumeClaim, and not a path on the host."""
        return not self.source.startswith(("/", "~"))


def volumes_of(node: Node) -> list[Volume]:
    found = []
    for text in node.volumes:
        if not (parts := re.fullmatch(r"(~|~?/[^:]*|\w[\w.-]*):(~|~?/[^:]*)(?::(ro|rw))?", text)):
            hint = "Write SOURCE:PATH or SOURCE:PATH:ro, such as /data/models:/models. SOURCE may be a volume's name."
            raise BadInput(f'{node.name} has the volume "{text}", which cannot be mounted.', hint)
        found.append(Volume(parts[1], parts[2], parts[3] == "ro"))
    return found


def from_home(path: str) -> str:
    """Without its ~, as a relative path is in the user's home."""
    return re.sub("^~(/+|$)", "", path) or "."


def name_of(lease: Lease) -> str:
    if not re.fullmatch(r"[a-z0-9-]{0,49}[a-z0-9]", lease.name):
        raise BadInput(f'"{lease.name}" cannot name a lease.', "Use at most 50 lower-case letters, digits and inner -.")
    return f"iforge-{lease.name.removeprefix('iforge-')}"


def image_of(node: Node, lease: Lease) -> str | None:
    image = lease.image or node.image
    if image and not re.fullmatch(r"\w[\w.:/@-]*", image):
        raise BadInput(f'"{image}" is not the name of an image.', "Write NAME@sha256:…, as `docker images` shows it.")
    return image


def is_amd(node: Node) -> bool:
    return bool(re.search(r"\b(amd|instinct|radeon|mi\d+)", node.model, re.IGNORECASE))


def terms_of(node: Node, lease: Lease) -> str:
    """What a holder was made for. It keeps this, and is attached to only on the same terms."""
    gpus = len(lease.gpus) if node.is_pool else ",".join(lease.gpus)
    return f"machines={lease.machines} gpus={gpus} image={image_of(node, lease) or ''}"


def check_terms(node: Node, lease: Lease, found: str, removal: str) -> None:
    if found != (wanted := terms_of(node, lease)):
        message = f"{name_of(lease)} on {node.name} was started with {found}, but {wanted} is needed."
        raise ForgeError(message, f"If nothing in it is needed, end it with `{removal}`.", rule="P3")


def beat() -> int:
    """Seconds between a holder's looks at what runs in it."""
    return max(1, IDLE_SECONDS // 360)


def idle_script() -> str:
    """For the sh of a container, where every process but itself and an init is ours."""
    return (
        f"trap exit TERM; idle=0; while [ $idle -lt {IDLE_SECONDS} ]; do sleep {beat()} & wait $! || exit; "
        f"set -- /proc/[0-9]*; idle=$(($# > ($$ == 1 ? 1 : 2) ? 0 : idle + {beat()})); done"
    )


def ask(door: Door, *words: str, stdin: str = "", before: str = "", hint: str = "") -> str:
    """What a program prints. Its failure is Unreached or Refused, and never an empty answer."""
    done = door.run("sh", "-c", f'echo {_BEGINS}; {before}exec "$@"', "sh", *words, stdin=stdin.encode())
    printed = done.stdout.decode(errors="replace").split(f"{_BEGINS}\n", 1)[-1]
    if done.returncode == 0:
        return printed
    program, node = words[0], door.node
    if done.returncode == 127 and not re.search(rb"daemon|OCI", done.stderr):
        where = f"`ssh {node.host} {program}` must find it" if node.host else "it must be on your PATH"
        raise ForgeError(f"{node.name} has no `{program}`.", f"Install it: {where}.")
    said = " ".join((done.stderr.decode(errors="replace") or printed).split())[-800:]
    if _NO_ANSWER.search(said) and "permission denied" not in said:
        raise Unreached(f"{program} on {node.name} gets no answer: {said}", "What runs there is left as it is.")
    raise Refused(f"{program} on {node.name} failed: {said or f'exit code {done.returncode}'}", hint)


def wait_for(look: Callable[[], list[T] | str], progress: Progress) -> list[T]:
    """Until `look` gives something other than a reason to wait. The longer that takes, the less often it is asked."""
    began = time.monotonic()
    while isinstance(found := look(), str):
        due = time.monotonic() + min(max((time.monotonic() - began) / 5, 0.25), LONGEST_PAUSE)
        while (left := due - time.monotonic()) > 0:
            progress.status(found)
            time.sleep(min(left, 1))
    return found


def shown(node: Node, line: str) -> str:
    """A line of shell as a person would type it on this machine."""
    return shlex.join(["ssh", node.host, line]) if node.host else line
