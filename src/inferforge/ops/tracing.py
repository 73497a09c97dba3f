"""Capturing traces: the traffic for it, and a server to send that to, here or on a Node."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from inferforge.config import datasets
from inferforge.engines.base import flags, server_args
from inferforge.errors import BadInput, ForgeError
from inferforge.guard.secrets import resolve
from inferforge.launch.job import Driver
from inferforge.load.endpoint import Endpoint
from inferforge.load.workload import Workload
from inferforge.loop import abroad
from inferforge.nodes.places import Station
from inferforge.nodes.stay import Ask
from inferforge.ops import node_jobs, servers
from inferforge.ops.caller import Caller
from inferforge.ops.points import Traffic
from inferforge.points.dimensions import plain
from inferforge.points.schema import Point
from inferforge.points.traffic import cells
from inferforge.progress import Progress
from inferforge.records.files import write_whole
from inferforge.tasks.state import Task
from inferforge.tools.report import STEPS
from inferforge.verify.sample import ArmName
from inferforge.workspace.fence import Fence, fence_of
from inferforge.workspace.root import Workspace

MAX_STEPS = 1000
MAX_FETCHED = 900 << 20  # of traces from a Node
Drive = Callable[[Endpoint, Path], list[str]]  # loads a server that writes its traces to a folder, and gives notes


class Capture(msgspec.Struct, frozen=True, kw_only=True):
    steps: int = STEPS  # of each stage
    stacks: bool = False
    baseline: bool = False
    traffic: Traffic = Traffic()

    def __post_init__(self) -> None:
        if not 0 < self.steps <= MAX_STEPS:
            raise BadInput(f"steps must be from 1 to {MAX_STEPS:,}, not {self.steps}.")

    def options(self) -> list[str]:
        """As they would be typed."""
        typed = {"steps": self.steps, "baseline": self.baseline, "stacks": self.stacks, **self.traffic.grid}
        typed |= {"api": self.traffic.scenario.get("api"), "no_ignore_eos": "ignore_eos" in self.traffic.scenario}
        typed = {name.replace("_", "-"): value for name, value in typed.items()}
        return flags(typed | {"tokenizer": self.traffic.tokenizer})


class Tracing(msgspec.Struct, frozen=True):
    point: Point
    counted: Point  # whose tokenizer counts the prompts
    workload: Workload
    api: Literal["chat", "completions"]
    how: Capture
    note: str


def traffic_of(point: Point, baseline: Point, how: Capture, dataset: Callable[[str], bytes]) -> Tracing:
    """It checks all that it can before a server is launched. The traffic is the first cell that has what was typed."""
    from inferforge.verify.traffic import workload_of

    if point.runtime.engine != "sglang":
        hint = "If it is SGLang, deploy it and give its URL. Otherwise, give the traces that it writes."
        raise BadInput(f"only the engine sglang can be traced, and this Point has {point.runtime.engine}.", hint)
    if point.has_router or any(role.nodes > 1 for role in point.roles.values()):
        hint = "Trace one role with topology.only; or deploy it, and give a worker's traces, which stay on its machine."
        raise BadInput("only one worker on one machine can be traced, and this Point has several.", hint)
    every, typed, data = [*cells(point.scenario).values()], how.traffic.grid, plain(point)
    grid = next((grid for axes, grid in every if all(axes.get(k, v) == v for k, v in typed.items())), every[0][1])
    loaded = how.traffic.onto(data | {"scenario": data["scenario"] | {"traffic": plain(grid)}})
    cell, (axes, grid) = next(iter(cells(loaded.scenario).items()))
    prompts = datasets.read_prompts(dataset(grid.dataset), grid.dataset) if grid.dataset else ()
    workload = workload_of(loaded, [loaded], axes, grid, prompts, 0, first=True)
    which = f", of {len(every)} cells in the Point. Options such as --input-len choose another" * (len(every) > 1)
    counted = loaded if how.traffic.tokenizer else baseline
    return Tracing(point, counted, workload, loaded.scenario.api, how, f"The traffic was {cell}{which}.")


def driver_of(tracing: Tracing, root: Path, progress: Progress) -> Drive:
    from inferforge.tools.capture import Profiler
    from inferforge.verify.traffic import tokenizer_of

    how, admin_key = tracing.how, resolve(str(server_args(tracing.point).get("admin-api-key") or ""))

    def drive(endpoint: Endpoint, folder: Path) -> list[str]:
        tokenizer, endpoint = tokenizer_of(tracing.counted, root), replace(endpoint, api=tracing.api)
        profiler = Profiler(endpoint, folder, how.steps, stacks=how.stacks, admin_key=admin_key)
        return [tracing.note, *profiler.capture(tracing.workload, tokenizer, progress)]

    return drive


def tracer(
    caller: Caller,
    name: str,
    task: Task,
    ask: Ask | None,
    tracing: Tracing,
    fence: Fence | None,
    visit: abroad.Visit | None = None,
) -> Callable[[Path], list[str]]:
    """What launches one arm, here or on a Node, and leaves its traces in a folder here."""
    arm: ArmName = "baseline" if tracing.how.baseline else "candidate"
    if ask:
        servers.pass_gate(caller, task, arm)
        return partial(_trace_abroad, caller, task, replace(ask, lasts=False), tracing, visit)
    point, drive = servers.task_point(caller, task, arm, fence), driver_of(tracing, caller.root, caller.progress)

    def trace(spool: Path) -> list[str]:
        with _serving(caller, name, point, fence) as endpoint:
            return drive(endpoint, spool)

    return trace


def _trace_abroad(
    caller: Caller, task: Task, ask: Ask, tracing: Tracing, visit: abroad.Visit | None, spool: Path
) -> list[str]:
    abroad.end_deployments(caller.workspace, task.id, caller.progress)
    notes, traces = abroad.work(caller.workspace, task, ask, caller.progress, _trace_there, tracing, visit=visit)
    for name, data in traces.items():
        write_whole(spool / Path(name).name, data)
    return notes


def _trace_there(
    stations: list[Station], task: Task, tracing: Tracing, patience: float | None, driver: Driver
) -> tuple[list[str], dict[str, bytes]]:
    """On the Node. A link is not followed, as an agent's server may have made it."""
    server = node_jobs.launch(stations, task, "baseline" if tracing.how.baseline else "candidate", patience, driver)
    fence = fence_of(Workspace(stations[0].root), task)
    with spool_for(fence) as spool:
        try:
            notes = driver_of(tracing, stations[0].root, driver)(server.endpoint, spool)
        except ForgeError:
            server.check_alive("while it was traced")
            raise
        server.run.stop()
        files = [path for path in spool.glob("*.json.gz") if path.is_file() and not path.is_symlink()]
        if spool.is_symlink() or sum(path.stat().st_size for path in files) > MAX_FETCHED:
            raise ForgeError(
                f"the traces are no plain files, or over {MAX_FETCHED >> 20} MB.", "Capture fewer --steps."
            )
        traces = {path.name: path.read_bytes() for path in files}
        shutil.rmtree(spool, ignore_errors=True)
    return notes, traces


@contextmanager
def _serving(caller: Caller, name: str, point: Point, fence: Fence | None) -> Iterator[Endpoint]:
    """A deployment that is up is used, and left up."""
    caller.progress.step(f"deploying {name}")
    server, attached = servers.serve(caller, name, point, fence, None, patience=0)
    try:
        yield server.endpoint
    except ForgeError:
        server.check_alive("while it was traced")
        raise
    finally:
        if not attached:
            server.run.stop()


@contextmanager
def spooled(via: Path | None) -> Iterator[Path]:
    """SGLang dies if it cannot write a trace. Any user can write here, and any container can make this path."""
    with tempfile.TemporaryDirectory(prefix="iforge-profile-", dir=via or "/tmp", ignore_cleanup_errors=True) as made:
        (top := Path(made).absolute()).chmod(0o711)
        (folder := top / os.urandom(8).hex()).mkdir()
        folder.chmod(0o777)  # only who is told its name can find it
        yield folder


def spool_for(fence: Fence | None) -> AbstractContextManager[Path]:
    """A sandboxed server has a home that its agent cannot see, and no other place to write."""
    return nullcontext(fence.home(servers.HOME) / "tmp" / os.urandom(4).hex()) if fence else spooled(None)
