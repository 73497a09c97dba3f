"""Where the time goes in a trace: the operators and kernels of each stage."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from inferforge.errors import BadInput
from inferforge.progress import Progress
from inferforge.tools.compare import compare
from inferforge.tools.events import Event, read_events
from inferforge.tools.report import Comparison, Profile, Row, Stage
from inferforge.tools.stages import BETWEEN, LEFT_OUT, STEP, UNATTRIBUTED, Marks, Schedule, Step, stage_of
from inferforge.tools.timeline import Array, Columns, Process, Timeline

BLOCK = 1 << 16  # events that are worked on at once
UNTRACED = "(outside any operator)"  # a step's own time, which is mostly Python's
_STAGE_IN_NAME = re.compile(r"-(EXTEND|DECODE|prefill|decode)\.trace\.json")


def trace_files(path: Path) -> list[Path]:
    if not path.is_dir():
        if not path.exists():
            raise BadInput(f"{path} does not exist.", "Give a trace (.json or .json.gz), or a folder of them.")
        return [path]
    files = sorted(file for file in path.iterdir() if file.name.endswith((".json", ".json.gz")) and file.is_file())
    if not files:
        raise BadInput(f"{path} holds no .json or .json.gz file.", "Give the folder that the traces are in.")
    return [file for file in files if not file.name.startswith("merged-")] or files  # it repeats the others


def read(paths: Sequence[Path], top: int, progress: Progress) -> Profile | Comparison:
    """The profile of one path, or the comparison of two."""
    for path in paths:
        trace_files(path)  # a slip in the second must not wait for the first to be read
    profiles = [summarise(path, progress) for path in paths]
    return (compare(*profiles) if profiles[1:] else profiles[0]).top(top)


def summarise(path: Path, progress: Progress) -> Profile:
    """A file, or the files of a folder taken together."""
    sums, files = _Sums(), trace_files(path)
    for file in files:
        named = _STAGE_IN_NAME.search(file.name)
        sums.add(Timeline(_counted(read_events(file), file, progress)), stage_of(named[1]) if named else "all")
    if not (stages := sums.stages()):
        hint = 'Trace a server under load. Only complete events ("ph": "X") are read.'
        raise BadInput(f"{path} shows no work: no step, operator or kernel.", hint)
    return Profile([*map(str, files)], sums.events, stages, [*sums.notes(stages)])


def _counted(slices: Iterable[list[Event]], file: Path, progress: Progress) -> Iterator[list[Event]]:
    count = 0
    for events in slices:
        count += len(events)
        progress.status(f"reading {file.name}: {count:,} events")
        yield events


class _Table:
    """Nanoseconds and calls, by stage and name."""

    def __init__(self) -> None:
        self.time: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self.calls: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, stage: str, name: str, time: float, calls: int) -> None:
        name = UNTRACED if STEP.fullmatch(name) else name
        self.time[stage][name] += time
        self.calls[stage][name] += calls

    def rows(self, stage: str, steps: int) -> list[Row]:
        times = self.time[stage]
        total = sum(times.values()) or 1
        return [
            Row(name, times[name] / 1e6, times[name] / 1e6 / (steps or 1), self.calls[stage][name], times[name] / total)
            for name in sorted(times, key=lambda name: (-times[name], name))
        ]


class _Sums:
    def __init__(self) -> None:
        self.events = self._skipped = 0
        self._operators, self._kernels = _Table(), _Table()
        self._steps: dict[str, list[Step]] = defaultdict(list)
        self._busy: dict[str, float] = defaultdict(float)
        self._idle: dict[str, float] = defaultdict(float)
        self._stages = [LEFT_OUT, UNATTRIBUTED]  # a stage's number is its place here

    def add(self, timeline: Timeline, unmarked: str) -> None:
        """`unmarked` is the stage of a rank that marks no steps."""
        self.events += timeline.events
        self._skipped += timeline.skipped
        marks = Marks(timeline.names)
        for rank in timeline.ranks.values():
            schedules = [(process, Schedule(marks.spans(process))) for process in rank.values()]
            has_steps, was_idle = (any(getattr(each, mark) for _, each in schedules) for mark in ("steps", "idle"))
            other = UNATTRIBUTED if has_steps else LEFT_OUT if was_idle else unmarked
            self._add_rank(schedules, timeline.names, self._number(other))

    def _number(self, stage: str) -> int:
        if stage not in self._stages:
            self._stages.append(stage)
        return self._stages.index(stage)

    def _add_rank(self, schedules: list[tuple[Process, Schedule]], names: list[str], other: int) -> None:
        ids, stages = [np.array([-1])], [np.array([other], np.int32)]  # of the launches, after one that stands for none
        for process, schedule in schedules:
            numbers = np.array([*map(self._number, schedule.stages)] if schedule.steps else [other], np.int32)
            for step in schedule.steps:
                self._steps[step.stage].append(step)
            while process.threads:
                for key, time, calls in _self_times(process.threads.popitem()[1], schedule, numbers, len(names)):
                    self._operators.add(self._stages[key // len(names)], names[key % len(names)], time, calls)
            ids.append(process.launches["correlation"])
            stages.append(numbers[schedule.places(process.launches["start"])])
        order = np.argsort(every := np.concatenate(ids))
        launches = every[order], np.concatenate(stages)[order]
        idle = np.sort([moment for _, schedule in schedules for moment in schedule.idle])
        for process, _ in schedules:
            self._add_gpu(process.kernels, *launches, idle, names)

    def _add_gpu(self, kernels: Columns, ids: Array, stages: Array, idle: Array, names: list[str]) -> None:
        """A kernel is of the stage that launched it, and so is the GPU's wait for it, unless no request was there."""
        order, reached = np.argsort(kernels["start"], kind="stable"), None
        for rows in _blocks(order):
            start, end, name, correlation = (kernels[c][rows] for c in ("start", "end", "name", "correlation"))
            place = np.searchsorted(ids, correlation, side="right") - 1
            stage = stages[np.where(ids[place] == correlation, place, 0)]
            frontier = np.maximum.accumulate(np.append(start[0] if reached is None else reached, end))
            before, reached = frontier[:-1], frontier[-1]
            had_work = np.searchsorted(idle, before) == np.searchsorted(idle, start)
            waits, covers = np.maximum(start - before, 0) * had_work, frontier[1:] - np.maximum(start, before)
            for total, times in ((self._idle, waits), (self._busy, covers)):
                for number, time, _ in _grouped(stage, times):
                    total[self._stages[number]] += time
            for key, time, calls in _grouped(stage.astype(np.int64) * len(names) + name, end - start):
                self._kernels.add(self._stages[key // len(names)], names[key % len(names)], time, calls)

    def stages(self) -> list[Stage]:
        first = {"prefill": -2, "decode": -1, BETWEEN: 1, UNATTRIBUTED: 2}
        found = {*self._operators.time, *self._kernels.time} - {LEFT_OUT}
        return [self._stage(name) for name in sorted(found, key=lambda name: (first.get(name, 0), name))]

    def _stage(self, name: str) -> Stage:
        steps, has_gpu = self._steps[name], bool(self._busy)
        count = sum(map(len, self._steps.values())) if name in (BETWEEN, UNATTRIBUTED) else len(steps)
        return Stage(
            name=name,
            steps=count,
            batch=sum(step.batch for step in steps) / (count or 1) or None,
            tokens=sum(step.tokens for step in steps) / (count or 1) or None,
            host_ms=sum(self._operators.time[name].values()) / 1e6,
            gpu_busy_ms=self._busy.get(name, 0) / 1e6 if has_gpu else None,
            gpu_idle_ms=self._idle.get(name, 0) / 1e6 if has_gpu else None,
            operators=self._operators.rows(name, count),
            kernels=self._kernels.rows(name, count),
        )

    def notes(self, stages: list[Stage]) -> Iterator[str]:
        if not all(stage.steps for stage in stages):
            yield "Where a trace marks no steps, all of it counts as one step."
        if lost := self._kernels.calls[UNATTRIBUTED].total():
            yield f"{lost:,} kernels are unattributed: no step in the trace launched them. It may have begun too late."
        if self._skipped:
            yield f"{self._skipped:,} events were skipped: they are malformed, or begin and end separately."


def _blocks(order: Array) -> Iterator[Array]:
    return (order[first : first + BLOCK] for first in range(0, len(order), BLOCK))


def _grouped(keys: Array, times: Array) -> Iterator[tuple[int, float, int]]:
    """Each key, with its sum and its count."""
    found, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return zip(found.tolist(), np.bincount(places, times).tolist(), counts.tolist(), strict=True)


def _self_times(thread: Columns, schedule: Schedule, stages: Array, names: int) -> Iterator[tuple[int, float, int]]:
    """Each moment goes to the open event that began last. So none counts twice, even if rounding makes events cross.

    The key of an event is its stage times `names`, plus its name.
    """
    times: dict[int, float] = defaultdict(float)
    calls: Counter[int] = Counter()
    stack: list[tuple[float, int]] = []
    now, until, owner = 0.0, np.inf, -1  # at the bottom is an event that never ends, and is nobody's

    def sweep(events: Iterable[tuple[float, float, int]]) -> None:
        nonlocal now, until, owner
        for start, end, key in events:
            while until <= start:
                if until > now:
                    times[owner] += until - now
                    now = until
                until, owner = stack.pop()
            times[owner] += start - now
            stack.append((until, owner))
            now, until, owner = start, end, key

    for rows in _blocks(np.lexsort((-thread["end"], thread["start"]))):
        start, end = thread["start"][rows], thread["end"][rows]
        keys = stages[schedule.places(start)].astype(np.int64) * names + thread["name"][rows]
        calls.update({key: count for key, _, count in _grouped(keys, end)})
        sweep(zip(start.tolist(), end.tolist(), keys.tolist(), strict=True))
    sweep([(2.0**53, 2.0**53, -1)])
    return ((key, times[key], count) for key, count in calls.items())
