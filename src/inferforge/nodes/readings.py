"""One look at a Node's two signals, GPU activity and runtime processes, and what makes a GPU idle (N1). Pure."""

import math
import re
from typing import Literal

import msgspec

from inferforge.lines import printable

State = Literal["idle", "busy", "unknown", "faulted"]

IDLE_MIB = 128  # an idle NVIDIA card shows a few
# Less than any CUDA context takes. Such a card does no work, whatever its utilisation: without persistence mode each
# look starts the driver, whose scrubbing of ECC memory shows as work.
BARE_MIB = 32
IDLE_PERCENT = 5  # waking a card to read it shows as a little work
_GRAVITY = ("idle", "unknown", "busy", "faulted")
_SOLD_AS = (8, 12, 16, 20, 24, 32, 40, 48, 64, 80, 94, 96, 128, 141, 180, 186, 192, 256, 288)  # GB


class Gpu(msgspec.Struct, frozen=True):
    """None is what no source told."""

    index: str  # as the Node numbers it
    uuid: str  # empty if it is not known
    model: str
    state: State
    reason: str
    used_mib: float | None = None
    percent: float | None = None
    pids: tuple[int, ...] | None = None  # as the driver knows them: in a container, these may be the host's


class Process(msgspec.Struct, frozen=True):
    """A process of a serving runtime. Its command line may hold keys, and is not kept."""

    pid: int
    user: str
    name: str
    gpus: tuple[str, ...] | None = None  # the indices that it, or its server, is on


class Reading(msgspec.Struct, frozen=True):
    """A machine with no GPU tool has no `gpus` and no `error`; one whose tool failed has an `error`."""

    at: float  # by our clock
    node_clock: float | None = None  # at the same moment
    error: str | None = None  # with one, no GPU is idle
    gpus: tuple[Gpu, ...] = ()
    runtimes: tuple[Process, ...] | None = None  # None if its processes could not be listed


class Answer(msgspec.Struct, frozen=True):
    """What one command printed on the Node, on both streams."""

    text: str
    code: int | None = 0  # None if it did not end


class Unread(Exception):
    """A source failed; the argument says how."""


def brief(text: str) -> str:
    """One short line of printable text."""
    return printable(text[:2000], 200)


def amount(value: object) -> float | None:
    """None for a placeholder such as [N/A], and for whatever else is no quantity."""
    text = str(value).strip() if isinstance(value, str | int | float) else ""
    return float(text) if re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", text) else None


def model_name(name: str, total_mib: float | None) -> str:
    """With the memory size that the card is sold as, since "NVIDIA H20" alone may have 96 or 141 GB."""
    name = brief(name)
    if not name or not total_mib or re.search(r"\dGB\b", name, re.IGNORECASE):
        return name
    size = total_mib / 1024  # ECC and the driver hide up to 7%
    return f"{name} {next((sold for sold in _SOLD_AS if sold * 0.925 <= size <= sold), math.ceil(size))}GB"


def judged(gpu: Gpu, idle_mib: float = IDLE_MIB, bare_mib: float = BARE_MIB) -> Gpu:
    """A sign of use makes it busy, and it is idle only if all three can be read. `reason` is why one is missing."""
    signs = {"memory": gpu.used_mib, "utilisation": gpu.percent, "processes": gpu.pids}
    uses, is_bare = [], gpu.used_mib is not None and gpu.used_mib < bare_mib and gpu.pids == ()
    if gpu.used_mib is not None and gpu.used_mib > idle_mib:
        uses.append(f"{gpu.used_mib:.0f} MiB in use")
    if gpu.percent is not None and gpu.percent > IDLE_PERCENT and not is_bare:
        uses.append(f"{gpu.percent:.0f}% utilisation")
    if gpu.pids:
        uses.append(f"pid {', '.join(map(str, gpu.pids[:4]))}{', …' if gpu.pids[4:] else ''}")
    if uses:
        return msgspec.structs.replace(gpu, state="busy", reason=", ".join(uses))
    if missing := [name for name, sign in signs.items() if sign is None]:
        reason = f"its {' and '.join(missing)} cannot be read{f': {gpu.reason}' if gpu.reason else ''}"
        return msgspec.structs.replace(gpu, state="unknown", reason=reason)
    return msgspec.structs.replace(gpu, state="idle", reason="no process or memory")


def graver(gpu: Gpu, state: State, reason: str) -> Gpu:
    """The GPU after a second opinion, which can never make it idle."""
    if _GRAVITY.index(state) <= _GRAVITY.index(gpu.state):
        return gpu
    return msgspec.structs.replace(gpu, state=state, reason=reason)
