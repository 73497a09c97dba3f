"""Where the time goes: capturing traces from a Point, a Task or a URL, and reading them."""

import ipaddress
import os
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec
from msgspec.structs import replace

from inferforge.config import datasets
from inferforge.errors import BadInput, ForgeError
from inferforge.launch.base import Spec, wait
from inferforge.launch.local import LocalLauncher
from inferforge.load.endpoint import Endpoint, served_model
from inferforge.loop import abroad
from inferforge.loop.saving import take_snapshot
from inferforge.ops import code, executing, servers
from inferforge.ops.caller import Caller, operation
from inferforge.ops.points import is_url
from inferforge.ops.recording import at_work, recorded
from inferforge.ops.tracing import Capture, Tracing, driver_of, spool_for, spooled, tracer, traffic_of
from inferforge.points.placement import wants
from inferforge.points.schema import Point
from inferforge.tasks.state import Task
from inferforge.tools import text
from inferforge.tools.report import TOP, Comparison, Profile
from inferforge.workspace.fence import Fence
from inferforge.workspace.root import locate

POINT_SUFFIXES = (".yaml", ".yml")
TRACES = "traces"  # in the workspace's scratch folder, for those of no Task
IN_TASK = "_traces"  # no repo can have this name, so no snapshot holds a trace


@operation("person")
def capture(
    caller: Caller, target: str, how: Capture, top: int, out: Path | None, via: Path | None, api_key: str | None
) -> Profile:
    """From a Point file or a URL. The traces go to `out`, by way of a new folder in `via`."""
    from inferforge.tools.summary import summarise

    if out and out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise BadInput(f"{out} exists, and is not an empty folder.", "Give --out a new one.")

    def dataset(path: str) -> bytes:
        return datasets.read_file(caller.root / path)

    name = f"port-{Endpoint(url=target).address.port}" if is_url(target) else Path(target).stem
    with spooled(via) as spool:
        if is_url(target):
            endpoint, point = _running(target, api_key, how)
            notes = driver_of(traffic_of(point, point, how, dataset), caller.root, caller.progress)(endpoint, spool)
        else:
            _, task, ask = servers.subject(caller, target, None, ())
            assert task.baseline
            notes = tracer(caller, name, task, ask, traffic_of(task.baseline, task.baseline, how, dataset), None)(spool)
        workspace = locate(caller.cwd)
        is_ours = workspace and not caller.cwd.is_relative_to(workspace.scratch)
        out = out or _unused(workspace.scratch / TRACES if workspace and is_ours else caller.cwd / IN_TASK, name)
        out.mkdir(parents=True, exist_ok=True)
        (out / ".gitignore").write_text("*\n")
        for file in spool.glob("*.json.gz"):
            shutil.copyfile(file, out / file.name, follow_symlinks=False)
    found = summarise(out, caller.progress).top(top)
    return replace(found, notes=[*notes, *found.notes])


@operation("person", "agent", own=True)
def on_task(
    caller: Caller, task_id: str, traces: Sequence[str], how: Capture, top: int = TOP
) -> tuple[int, Profile | Comparison]:
    """Capture one arm, or else read `traces` in the Task's folder, and record it (S2). Returns the run's number too."""
    task = caller.store.load(task_id)
    if traces[2:] or any(Path(trace).suffix in POINT_SUFFIXES for trace in traces):
        raise BadInput("give one trace to read, or two to compare.", "Each is a .json or .json.gz file, or a folder.")
    tracing = None if traces else _task_traffic(caller, task, how)
    task, fence = at_work(caller, task)
    task = take_snapshot(caller.workspace, task)
    arm, trace, visit = "baseline" if how.baseline else "candidate", None, abroad.Visit()
    if tracing:
        ask = abroad.asking(caller.workspace, task, "profile", [tracing.point], [wants(tracing.point)])
        trace = tracer(caller, task.id, code.as_theirs(caller, task), ask, tracing, fence, visit)
    argv = ["iforge", "profile", *(("--task", task.id, *traces) if traces else (task.id, *how.options()))]
    traced = replace(task, commits=task.baseline_commits) if how.baseline and trace else task
    with recorded(caller, traced, [*argv, "--top", str(top)], visit) as record:
        if trace:
            with spool_for(fence) as spool:
                notes = trace(spool)
                out = _unused(caller.workspace.task_folder(task.id) / IN_TASK, arm)
                found = _read_inside(caller, task, fence, [str(out)], top, spool)
            found = replace(found, notes=[*notes, *found.notes])
        else:
            found = _read_inside(caller, task, fence, traces, top, None)
        record.status, record.lines = 0, list(text.lines(found))
    return record.number, found


def _task_traffic(caller: Caller, task: Task, how: Capture) -> Tracing:
    """The tokenizer and the datasets are the Contract's, so no change to the candidate has a file read."""
    point = task.baseline if how.baseline else task.candidate
    if not (point and task.baseline):
        raise BadInput(f"Task {task.id} has no Point.", "Give a Point file, a URL or a trace.")

    def dataset(path: str) -> bytes:
        if path not in task.contract.files or not any(path == grid.dataset for grid in frozen.scenario.grids):
            raise BadInput(f"{path} is not in the traffic of Task {task.id}.", "Profile a Point file with it.")
        return caller.store.journal.blobs.get(task.contract.files[path])

    frozen = task.baseline
    return traffic_of(point, frozen, how, dataset)


def _running(url: str, api_key: str | None, how: Capture) -> tuple[Endpoint, Point]:
    """The server, and as much of a Point as its traffic needs."""
    endpoint, is_here = Endpoint(url=url, api_key=api_key), False
    with suppress(ValueError):
        is_here = endpoint.address.host == "localhost" or ipaddress.ip_address(endpoint.address.host).is_loopback
    if not is_here:
        hint = "Run this on the server's machine, with 127.0.0.1; or fetch its traces, and give those."
        raise BadInput(f"{endpoint.address} is not a loopback address, and a server keeps its traces to itself.", hint)
    model = served_model(endpoint)
    data = {"model": {"id": model}, "runtime": {"engine": "sglang"}, "accelerator": {"model": "cpu"}}
    return replace(endpoint, model=model), how.traffic.onto(data)


def _unused(folder: Path, name: str) -> Path:
    return next(path for number in count(1) if not os.path.lexists(path := folder / f"{name}-{number}"))


def _read_inside(
    caller: Caller, task: Task, fence: Fence | None, traces: Sequence[str], top: int, spool: Path | None
) -> Profile | Comparison:
    """An agent controls these files, so only a process in its sandbox moves them from `spool`, or opens them."""
    folder = caller.workspace.task_folder(task.id)
    paths = [str(folder / trace) for trace in traces]
    argv = [sys.executable, "-P", "-m", "inferforge", "profile", "--json", "--top", str(top), *paths]
    if spool:
        script = 'mkdir -p "$2" && cp "$1"/*.json.gz "$2" && rm -r "$1" && shift 2 && exec "$@"'
        argv = ["sh", "-c", script, "sh", str(spool), paths[0], *argv]
    spec = Spec(argv=argv, cwd=str(folder), patience=0, home=servers.HOME)
    run = LocalLauncher(caller.workspace.exec_runs(task.id), fence).start(os.urandom(4).hex(), spec)
    ending = wait(run, caller.progress)
    printed = re.sub(r"(?m)^ *\d+:\d\d  reading .*\n", "", run.tail(executing.MAX_OUTPUT))
    with suppress(ValueError, KeyError, TypeError):
        if ending and ending.code == 0:
            report: Profile | Comparison = msgspec.json.decode(printed, type=Profile | Comparison)
            return report
        error = msgspec.json.decode(printed)["error"]
        raise BadInput(error["message"], error["hint"])
    raise ForgeError(f"reading the traces {ending}: {printed[-1000:].strip()}", f"Check {folder}, and the free space.")
