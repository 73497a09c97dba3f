"""Look at a Node once (N1). It needs a shell there, and nothing of ours."""

import shlex
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from inferforge.errors import ForgeError
from inferforge.launch.node import Door, Node
from inferforge.launch.ssh import host_door, node_door
from inferforge.nodes import amd, dcgm, nvidia, runtimes
from inferforge.nodes.readings import Answer, Gpu, Process, Reading, Unread, brief, graver
from inferforge.nodes.survey import Survey, ask, survey

GPU_TOOLS = f"""
{ask("nvidia", nvidia.GPUS)}; [ -n "$code" ] && {ask("apps", nvidia.APPS)}
if {ask("metric", amd.METRIC)}; then
  {ask("process", amd.PROCESS)}; {ask("list", amd.LIST)}; {ask("static", amd.STATIC)}
else {ask("rocm", amd.ROCM)}; fi
"""
# An image may have no ps, and only that of procps gives a long user name whole.
_PROCESSES = r"""
from_proc() {
  [ -r /proc/self/stat ] || return 1
  for each in /proc/[0-9]*; do
    while read -r name value _; do
      case $name in State:) state=$value;; PPid:) parent=$value;; Uid:) break;; esac
    done <"$each/status" && echo "${each#/proc/} $parent $state $value $(tr '\0\n' '  ' <"$each/cmdline")"
  done 2>/dev/null; :
}
ask ps ps -Aww -o pid= -o ppid= -o stat= -o user:32= -o args= ||
  ask ps ps -Aww -o pid= -o ppid= -o stat= -o user= -o args= || ask ps from_proc
code=
"""


def observe(node: Node, timeout: float = 30) -> Reading:
    """It never raises, and returns within about `timeout` seconds. Every GPU that the Node should have is in it."""
    try:
        if node.is_pool:
            raise Unread(f"its GPUs are for {node.launcher} to watch")
        commands = _PROCESSES + _fetch(node.dcgm, timeout) + GPU_TOOLS
        inner = _begin(node_door(node), commands, timeout)
        host = host_door(replace(node, setup=None))  # that is the container's
        outer = _begin(host, _PROCESSES + GPU_TOOLS, timeout) if node.container else None
        reading = _reading(inner(), outer)
    except (Unread, ForgeError, OSError) as error:
        reading = Reading(time.time(), error=brief(str(error)))
    return _complete(reading, node)


def gpus_in(answers: dict[str, Answer]) -> list[Gpu] | None:
    """From the first tool of GPU_TOOLS that shows any; None if there is no tool. Raises Unread if they failed."""
    readers: dict[str, Callable[[Answer], list[Gpu]]] = {
        "nvidia": lambda answer: nvidia.read(answer, answers.get("apps")),
        "metric": lambda answer: amd.read_amd_smi(answer, *map(answers.get, ("static", "list", "process"))),
        "rocm": amd.read_rocm_smi,
    }
    failures = []
    for key in (tools := [key for key in readers if key in answers]):
        try:
            if found := readers[key](answers[key]):
                uuids = [gpu.uuid for gpu in found]  # AMD's partitions may share one, which then names none of them
                return [gpu if uuids.count(gpu.uuid) == 1 else replace(gpu, uuid="") for gpu in found]
        except Unread as error:
            failures.append(error)
    if failures:
        raise failures[0]
    return [] if tools else None


def _fetch(url: str | None, timeout: float) -> str:
    if not url:
        return ""
    wait, url = max(1, int(timeout / 6)), shlex.quote(url)
    return f"""
ask dcgm curl -fsS --noproxy '*' -m {wait} --url {url} || ask dcgm wget -q -Y off -t 1 -T {wait} -O - -- {url}
[ -n "$code" ] || {{ say ask dcgm; say failed there is no curl or wget; }}; code=
"""


def _begin(door: Door, commands: str, timeout: float) -> Callable[[], Survey]:
    """In a thread that may be left behind, since even the process that the Door starts may not die when killed."""
    outcome: list[Survey | Unread] = []

    def work() -> None:
        try:
            outcome.append(survey(door, commands, timeout))
        except Unread as error:
            outcome.append(error)

    def result(deadline: float) -> Survey:
        thread.join(max(0, deadline - time.monotonic()))
        first = outcome[0] if outcome else Unread(f"{door.node.name} did not answer within {timeout:g} s.")
        if isinstance(first, Unread):
            raise first
        return first

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return partial(result, time.monotonic() + timeout + 1)


def _reading(own: Survey, host: Callable[[], Survey] | None) -> Reading:
    """A container's own view says which GPUs it has, and how it numbers them. Its host's says who is on them."""
    error, gpus, seen, listing = None, [], [], own.answers.get("ps")
    try:
        gpus = gpus_in(own.answers) or []
        if not gpus and (stuck := next((key for key, each in own.answers.items() if each.code is None), None)):
            raise Unread(f"{stuck}: {brief(own.answers[stuck].text)}")
    except Unread as failure:
        error = str(failure)
    if page := own.answers.get("dcgm"):
        if not gpus:
            with suppress(Unread):  # it may serve old values for ever, and cannot say so
                gpus = [graver(gpu, "unknown", error or "only a DCGM exporter shows it") for gpu in dcgm.read(page)]
        gpus = _seconded(gpus, "DCGM", partial(dcgm.read, page))
    if host and not error and gpus:
        try:
            outside = host().answers
            seen = gpus_in(outside) or []
        except Unread as failure:
            gpus = [graver(gpu, "unknown", f"on the host, {failure}") for gpu in gpus]
        if {gpu.uuid for gpu in seen if gpu.uuid} & {gpu.uuid for gpu in gpus}:
            gpus, listing = _seconded(gpus, "the host", lambda: seen), outside.get("ps")
        else:
            seen = []
    at = time.time()
    found = _runtimes(listing, gpus, seen) if listing and listing.code == 0 else None
    return Reading(at, None if own.ahead is None else at + own.ahead, error, tuple(gpus), found)


def _seconded(gpus: list[Gpu], source: str, read: Callable[[], list[Gpu]]) -> list[Gpu]:
    """A second source must agree that a GPU is idle."""
    try:
        others = {other.uuid: other for other in read() if other.uuid}
    except Unread as error:
        return [graver(gpu, "unknown", str(error)) for gpu in gpus]
    return [
        graver(gpu, other.state, f"{source} says: {other.reason}")
        if (other := others.get(gpu.uuid))
        else graver(gpu, "unknown", f"{source} does not list it")
        for gpu in gpus
    ]


def _runtimes(listing: Answer, gpus: list[Gpu], hosts: list[Gpu]) -> tuple[Process, ...]:
    """Those that are known to be only on GPUs of the host that the Node does not have are left out."""
    indices = {gpu.uuid: gpu.index for gpu in gpus}
    on: dict[int, list[str]] = {}
    for gpu in hosts or gpus:
        for pid in gpu.pids or ():
            on.setdefault(pid, []).append(indices.get(gpu.uuid, "") if hosts else gpu.index)
    found = runtimes.read(listing.text, on)
    found = [replace(each, gpus=each.gpus and tuple(filter(None, each.gpus))) for each in found]
    return tuple(each for each in found if each.gpus != ())


def _complete(reading: Reading, node: Node) -> Reading:
    listed = {name for gpu in reading.gpus for name in (gpu.index, gpu.uuid)}
    missing, error = [index for index in node.gpus if index not in listed], reading.error
    if missing and not reading.gpus and not error:
        error = "no GPU is shown there by nvidia-smi, amd-smi or rocm-smi"
    absent = (Gpu(index, "", "", "unknown" if error else "faulted", error or "it is not listed") for index in missing)
    gpus = sorted((*reading.gpus, *absent), key=lambda gpu: (len(gpu.index), gpu.index))
    return replace(reading, error=error, gpus=tuple(gpus))
