"""GPU use by an outsider, which voids the runs that it overlapped. This runs on the Node, inside a Verification.

An accusation must be sound. So whatever could be ours is taken to be ours, and a suspicion counts only if a second
sample bears it out: a process of ours that lived through both was there to be listed in between.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from inferforge.launch.node import Door, Node
from inferforge.nodes.amd import IDLE_MIB
from inferforge.nodes.probe import GPU_TOOLS, gpus_in
from inferforge.nodes.readings import Gpu, Unread, brief
from inferforge.nodes.survey import survey

EVERY = 3.0  # seconds between samples; more where they are slow, so that they take a twentieth of the time at most
CONFIRM = 1.0  # between a suspicion and its second sample
LINGER = 10.0  # for which the driver may still list a process that has gone, or its memory
TIMEOUT = 15.0
DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg")
_FIRST_NAMESPACE = "pid:[4026531836]"  # the kernel's constant


class _Sample(NamedTuple):
    strangers: dict[int, str]  # the pids on our GPUs that are not ours by number, each with a GPU
    unlisted: int  # how many of those could be ours under another number
    memory: dict[str, float]  # MiB on each GPU, if nothing of ours could hold it
    ours: tuple[frozenset[int], ...]  # just before, and just after


class Intrusions:
    """`gpus` are indices or UUIDs. `ours` gives the pids of all that the Verification runs, to another thread too."""

    def __init__(self, gpus: Sequence[str], ours: Callable[[], Collection[int]]) -> None:
        self.notes: list[str] = []  # what could not be seen, for the verdict
        self._gpus, self._ours, self._pause = gpus, ours, EVERY
        self._ever_ours: set[int] = set()
        self._holders: dict[int, float] = {}  # ours that have had a GPU device open, and when each last existed
        self._outsiders: set[int] = set()
        self._ended = threading.Event()
        for reason in self._look().values():  # while nothing of ours runs, even a container can tell who is who
            self._note(f"Before the first run: {reason}")

    def close(self) -> None:
        self._gpus = ()
        self._ended.set()

    @contextmanager
    def watch(self) -> Iterator[list[str]]:
        """Around one measured run. On exit the list has a sentence for each reason to distrust it."""
        reasons: list[str] = []
        found, ended = self._look(), threading.Event()

        def keep_looking() -> None:
            while not ended.wait(self._pause):
                found.update(self._look())

        self._ended, thread = ended, threading.Thread(target=keep_looking, daemon=True)
        thread.start()
        try:
            yield reasons
        finally:
            ended.set()
        thread.join()
        reasons += (found | self._look()).values()

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def _look(self) -> dict[object, str]:
        """Each reason, by what it is about."""
        if not self._gpus:
            return {}
        try:
            first = last = self._sample()
            if first.memory or len(first.strangers.keys() - self._outsiders) > first.unlisted:
                time.sleep(CONFIRM)
                last = self._sample()
        except (Unread, OSError) as error:
            self._note(f"The GPUs could not always be watched for outsiders: {error}")
            return {}
        return self._accuse(first, last)

    def _accuse(self, first: _Sample, last: _Sample) -> dict[object, str]:
        stayed = {pid: gpu for pid, gpu in first.strangers.items() if pid not in self._ever_ours}
        stayed = {pid: gpu for pid, gpu in stayed.items() if pid in last.strangers or pid in self._outsiders}
        excused = max(first.unlisted, last.unlisted)
        if not excused:
            self._outsiders.update(stayed)
        found: dict[object, str] = {
            pid: f"GPU {gpu} was used by pid {pid}, which is not part of this Verification."
            for pid, gpu in stayed.items()
            if pid in self._outsiders
        }
        if (others := len(stayed) - len(found)) > excused:
            found["count"] = f"The GPUs had {others} processes, and at most {excused} can be this Verification's."
        if not found and len({*first.ours, *last.ours}) == 1:  # or else one of ours may have come and gone
            for gpu, used in first.memory.items():
                if last.memory.get(gpu, 0) >= used:  # memory that falls is being given back
                    found[gpu] = f"GPU {gpu} had {used:.0f} MiB in use while this Verification had no GPU open."
        return found

    def _sample(self) -> _Sample:
        began, before = time.monotonic(), self._our_processes()
        gpus, after = self._read(), self._our_processes()
        self._pause = max(EVERY, 20 * (time.monotonic() - began))
        listed = {pid: gpu.index for gpu in gpus for pid in gpu.pids or ()}
        strangers = {pid: gpu for pid, gpu in listed.items() if pid not in self._ever_ours and not _is_mps(pid)}
        unlisted = 0 if _has_host_pids() else len(self._holders.keys() - listed.keys())
        if unlisted and listed:
            self._note("The driver's pids are not this container's, so outsiders were only looked for by counting.")
        elif self._holders and not listed and any(gpu.state == "busy" for gpu in gpus):
            self._note("The driver lists no processes here, so an outsider beside a running server cannot be seen.")
        used = {gpu.index: gpu.used_mib for gpu in gpus if gpu.used_mib and gpu.used_mib > IDLE_MIB and not gpu.pids}
        return _Sample(strangers, unlisted, {} if self._holders else used, (before, after))

    def _read(self) -> list[Gpu]:
        shown = gpus_in(survey(Door(Node(name="this Node", launcher="local")), GPU_TOOLS, TIMEOUT).answers) or []
        gpus = [gpu for gpu in shown if gpu.index in self._gpus or gpu.uuid in self._gpus]
        if len(gpus) < len({*self._gpus}):
            self._note(f"Only {len(gpus)} of the {len({*self._gpus})} GPUs could be watched for outsiders.")
        for gpu in gpus:
            if gpu.state in ("unknown", "faulted"):
                self._note(brief(f"GPU {gpu.index} could not always be watched for outsiders: {gpu.reason}"))
        return gpus

    def _our_processes(self) -> frozenset[int]:
        ours, now = frozenset(self._ours()), time.monotonic()
        self._ever_ours |= ours
        # One that is dying has closed its devices, and may have left `ours`, before the driver lets go of it.
        alive = [pid for pid in self._holders if Path(f"/proc/{pid}").exists()]
        alive += [pid for pid in ours - self._holders.keys() if _may_hold_a_gpu(pid)]
        self._holders = {pid: at for pid, at in self._holders.items() if now - at < LINGER} | dict.fromkeys(alive, now)
        return ours


def _may_hold_a_gpu(pid: int) -> bool:
    """One with nothing open is dying, and the driver may take seconds to let go of it."""
    try:
        if not (descriptors := list(Path(f"/proc/{pid}/fd").iterdir())):
            return True
        for descriptor in descriptors:
            with suppress(FileNotFoundError):
                if str(descriptor.readlink()).startswith(DEVICES):
                    return True
    except (FileNotFoundError, ProcessLookupError):
        pass
    except PermissionError:
        return True
    return False


def _has_host_pids() -> bool:
    with suppress(OSError):
        return str(Path("/proc/self/ns/pid").readlink()) == _FIRST_NAMESPACE
    return False


def _is_mps(pid: int) -> bool:
    """NVIDIA's MPS server is listed on behalf of its clients, who may be us."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_bytes().startswith(b"nvidia-cuda-mps")
    return False
