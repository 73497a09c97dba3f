"""A profile or a comparison as plain lines: the same for a terminal, an agent and an Execution Record."""

import os
import re
from collections.abc import Iterator

from inferforge.lines import spelt_out
from inferforge.tools.report import Change, Comparison, Profile, Row, Stage, StageChanges

NAME_WIDTH = 100
_NOISE = re.compile(r"^void |\(anonymous namespace\)::|at::native::")


def lines(report: Profile | Comparison) -> Iterator[str]:
    if isinstance(report, Profile):
        for stage in report.stages:
            yield from _stage(stage)
        yield f"{report.events:,} events in {_place(report.traces)}"
    else:
        for changes in report.stages:
            yield from _stage_changes(changes)
        yield from (f"before: {_place(report.before)}", f"after:  {_place(report.after)}")
    yield from (f"note: {spelt_out(note)}" for note in report.notes)


def _name(name: str) -> str:
    """Templates that differ only at their end must still look different."""
    short = spelt_out(_NOISE.sub("", name))
    return short if len(short) <= NAME_WIDTH else f"{short[: NAME_WIDTH - 26]}…{short[-25:]}"


def _place(traces: list[str]) -> str:
    return spelt_out(f"{os.path.commonpath(traces) or '.'} ({len(traces)} traces)" if traces[1:] else traces[0])


def _figures(stage: Stage) -> dict[str, str]:
    """For each step."""
    times = {"host": stage.host_ms, "GPU busy": stage.gpu_busy_ms, "GPU idle": stage.gpu_idle_ms}
    sizes = {"batch": stage.batch, "tokens": stage.tokens}
    shown = {name: f"{size:,.1f}".removesuffix(".0") for name, size in sizes.items() if size}
    return shown | {name: f"{ms / (stage.steps or 1):,.3f} ms" for name, ms in times.items() if ms is not None}


def _heading(name: str, *steps: int) -> str:
    counted = " → ".join(f"{count:,}" for count in steps)
    return f"{name}: mean of {counted} step{'s' * (steps != (1,))}: " if all(steps) else f"{name}: in all: "


def _stage(stage: Stage) -> Iterator[str]:
    idle, busy = stage.gpu_idle_ms or 0, stage.gpu_busy_ms or 0
    figures = ", ".join(f"{name} {value}" for name, value in _figures(stage).items())
    yield _heading(stage.name, stage.steps) + figures + (f" ({idle / (idle + busy):.0%})" if busy else "")
    for title, rows in (("GPU kernel", stage.kernels), ("operator", stage.operators)):
        yield from [f"  self ms/step  calls/step   share  {title}"] if rows else ()
        yield from (_row(row, stage.steps or 1) for row in rows)
    yield ""


def _row(row: Row, steps: int) -> str:
    return f"  {row.ms_per_step:12,.3f}  {row.calls / steps:10,.1f}  {row.share:6.1%}  {_name(row.name)}"


def _stage_changes(stage: StageChanges) -> Iterator[str]:
    old, new = _figures(stage.before), _figures(stage.after)
    figures = (f"{name} {old.get(name, '-')} → {new.get(name, '-')}" for name in old | new)
    yield _heading(stage.name, stage.before.steps, stage.after.steps) + ", ".join(figures)
    for title, changes in (("GPU kernel", stage.kernels), ("operator", stage.operators)):
        yield from [f"{'ms/step':>19}{'before':>11}{'after':>11}{'calls/step':>22}  {title}"] if changes else ()
        yield from map(_change, changes)
    yield ""


def _change(row: Change) -> str:
    times = f"{row.after_ms - row.before_ms:+10,.3f} {row.before_ms:10,.3f} {row.after_ms:10,.3f}"
    return f"  {row.change:6} {times} {f'{row.before_calls:,.1f} → {row.after_calls:,.1f}':>21}  {_name(row.name)}"
