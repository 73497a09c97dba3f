"""Reading what a Task's processes print, a stretch at a time, whatever the size."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from inferforge.agents import base
from inferforge.agents.command import reader_of
from inferforge.errors import BadInput
from inferforge.launch.group import PART
from inferforge.launch.local import LocalLauncher
from inferforge.lines import flat
from inferforge.ops import processes, servers
from inferforge.ops.caller import Caller, operation
from inferforge.tasks.state import Task

STRETCH = 64 << 10
STEPS_STRETCH = 1 << 20  # most of what an agent prints is the results of its steps, which are not shown
_SEARCH_STEP = 4 << 20
Data = bytes | mmap.mmap


class Log(NamedTuple):
    name: str
    group: str
    title: str
    place: Path | str | None  # a file, a blob, or on the Node that the Task is away on
    is_live: bool = False
    runtime: str | None = None  # of the agent that printed it


class Stretch(NamedTuple):
    text: str
    start: int
    end: int
    size: int
    found: int | None = None
    is_steps: bool = False


def _logs(caller: Caller, task: Task) -> Iterator[Log]:
    workspace = caller.workspace
    if trip := caller.store.trips.away(task.id):
        yield Log("away", "Loop", f"its end, on {trip.node.name}", None, trip.is_driven)
    worked = [("review", review.run) for review in task.reviews]
    worked += [(f"block {block.number}", run) for block in task.blocks for run in block.runs]
    launches = [("now", task.launched, "")] if task.launched else []
    for what, launch, blob in launches + [(what, run.launch, run.transcript) for what, run in reversed(worked)]:
        path = workspace.agent_runs(task.id) / launch.run / "output.log"
        if place := path if path.exists() else blob:
            yield Log(launch.run, "Agents", f"{what}: {launch.agent}", place, not blob, launch.runtime)
    own = LocalLauncher(workspace.own_runs).runs((f"loop-{task.id}", servers.HOME))
    for group, folder, runs in (
        ("Loop", workspace.own_runs, [run for run in own if not run.id.startswith(servers.HOME)]),
        ("Commands", (commands := workspace.exec_runs(task.id)), LocalLauncher(commands).runs()),
        ("Deployments", workspace.own_runs, [run for run in own if run.labels.get("name") == task.id]),
        ("Servers and checks", (checks := workspace.task_runs(task.id)), LocalLauncher(checks).runs()),
    ):
        for run in reversed(runs):
            title, is_live = f"{run.id} {run.labels.get(PART, '')}".strip(), not run.ending()
            if is_live or group != "Commands":  # one that has ended has a record
                yield Log(run.id, group, title, folder / run.id / "output.log", is_live)
            if (earlier := folder / run.id / "output.log.1").exists():
                yield Log(f"{run.id}.1", group, f"{title}, earlier", earlier)
    for number, record in reversed(list(enumerate(task.executions, 1))):
        yield Log(f"command-{number}", "Commands", f"#{number} {flat(record.command, 60)}", record.output)


@operation("person")
def logs(caller: Caller, task_id: str) -> list[Log]:
    """The likeliest to be wanted first."""
    return sorted(_logs(caller, caller.read(task_id)), key=lambda log: not log.is_live)


@contextmanager
def _opened(caller: Caller, task_id: str, log: Log) -> Iterator[Data]:
    if log.place is None:
        yield processes.log_source(caller, task_id, None).tail(STRETCH).encode()
    elif isinstance(log.place, str):
        yield caller.store.journal.blobs.get(log.place)
    elif not log.place.stat().st_size:
        yield b""
    else:  # a log only grows, or is renamed
        with log.place.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data


def _last(data: Data, words: bytes, before: int) -> int | None:
    for end in range(before, 0, -_SEARCH_STEP):
        start = max(0, end - _SEARCH_STEP)
        with suppress(ValueError):
            return start + data[start : end + len(words) - 1].lower().rindex(words.lower())
    return None


def stretch_of(data: Data, size: int, before: int | None, after: int | None, find: str = "") -> Stretch:
    """About `size` bytes, in whole lines where they are shorter: up to `before`, from `after`, or else the last.

    With `find`, those around its last occurrence that starts before `before`, in any letter case.
    """
    total = len(data)
    end = total if before is None else min(before, total)
    if (found := _last(data, find.encode(), end) if find else None) is not None:
        end = min(total, found + size // 2)
        end = max(data.rfind(b"\n", found + len(find.encode()), end) + 1, 0) or end
    if after is None:
        start = max(0, end - size)
        start = start and (data.find(b"\n", start - 1, end - 1 if found is None else found) + 1 or start)
    else:
        start, end = min(after, total), min(after + size, total)
        end = end if end == total else data.rfind(b"\n", start, end) + 1 or end
    return Stretch(data[start:end].decode(errors="replace"), start, end, total, found)


@operation("person")
def read(
    caller: Caller, task_id: str, log: Log, before: int | None, after: int | None, find: str, *, raw: bool
) -> Stretch:
    """An agent's is given as its steps, unless it is wanted `raw` or searched."""
    if len(find) > 1000:
        raise BadInput("that is too long to search for.", "Give at most 1,000 characters.")
    runtime = reader_of(log.runtime) if log.runtime and not raw and not find else None
    with _opened(caller, task_id, log) as data:
        found = stretch_of(data, STEPS_STRETCH if runtime else STRETCH, before, after, find)
    if not runtime:
        return found._replace(text=found.text.replace("\r\n", "\n").replace("\r", "\n"))
    report = base.Report()
    steps = (step for line in found.text.split("\n") for step in base.steps(runtime, line, report))
    return found._replace(text="\n".join(steps), is_steps=True)
