"""The `plugin` check: another package measures, and the one judge rules on its figures."""

import json
from collections.abc import Mapping, Sequence
from math import isfinite
from pathlib import Path
from typing import Any, Protocol

import msgspec
from msgspec.structs import fields, replace

from inferforge import plugins
from inferforge.errors import BadInput, ForgeError, KeyPath, placed
from inferforge.points.convert import convert
from inferforge.points.gates import NO_CELL
from inferforge.points.metrics import Metric
from inferforge.points.schema import Point, Schema
from inferforge.progress import Progress
from inferforge.tasks.contract import Plugin
from inferforge.verify.arms import Arm
from inferforge.verify.checks.base import Check, Setting
from inferforge.verify.sample import ArmName, Sample, Stop


class Measurer(Protocol):
    """A module in the entry point group `inferforge.checks`."""

    Settings: type[Schema]
    METRICS: Mapping[str, Metric]
    NEEDS_SERVER: bool

    def measure(self, settings: Any, arm: Arm, seed: int, folder: Path) -> Mapping[str, float | Sequence[float]]:
        """Each metric's figure; or its scores from 0 to 1, if it is `by_item`. A ForgeError is the arm's failure."""


def pinned(spec: Plugin, at: KeyPath) -> Plugin:
    """With the version that is installed, what that offers to gates, and every default of its settings."""
    with placed(*at, "name"):
        measurer: Measurer = plugins.load(point := plugins.entry("checks", "check", spec.name))
        if missing := [name for name in (*Measurer.__annotations__, "measure") if not hasattr(measurer, name)]:
            raise BadInput(f"the check {spec.name} has no {missing[0]}.", f"Add it to {point.value}.")
        for name, metric in measurer.METRICS.items():
            if metric.by_item and metric.better != 1:  # the judge takes a higher score for a better one
                hint = f"In {point.value}, score 1 for the best, and give it better=+1."
                raise BadInput(f"the check {spec.name} scores {name} by item, so higher must be better.", hint)
    given = convert(spec.settings, measurer.Settings, (*at, "settings"))
    settings = {field.encode_name: getattr(given, field.name) for field in fields(given)}
    return replace(
        spec,
        settings=json.loads(msgspec.json.encode(settings)),
        tool=plugins.tool_of(point),
        metrics=dict(measurer.METRICS),
        server=measurer.NEEDS_SERVER,
    )


class PluginCheck(Check):
    spec: Plugin

    def __init__(self, spec: Plugin, points: Sequence[Point], setting: Setting) -> None:
        super().__init__(spec, points, setting)
        self._items: dict[str, int] = {}  # how many each metric has
        try:
            point = plugins.entry("checks", "check", spec.name)
            if (found := plugins.tool_of(point)) != spec.tool:
                raise BadInput(f"{found} is installed.", "Install the former, or supersede the Task.")
            self._measurer: Measurer = plugins.load(point)
        except BadInput as error:
            raise Stop("invalid", f"The Contract needs {spec.tool}: {error}", by="baseline") from None

    def recall(self, arm: ArmName, sample: Sample) -> None:
        self._items |= {name: len(scores) for name, scores in sample.items.items()}

    def run(self, arm: Arm, seed: int, progress: Progress) -> Sample:
        try:
            settings = msgspec.convert(self.spec.settings, self._measurer.Settings)
            return self._sample(self._measurer.measure(settings, arm, seed, self.setting.folder))
        except ForgeError as error:
            return Sample(failure=str(error) or "It failed.")
        except (Exception, SystemExit) as error:  # its fault, and no candidate's
            if isinstance(error, SystemExit) and isinstance(error.code, int) and error.code > 128:
                raise  # a signal has ended our job
            raise Stop("invalid", f"{self.spec.tool} broke: {type(error).__name__}: {error}", by="baseline") from None

    def _sample(self, figures: Mapping[str, Any]) -> Sample:
        sample = Sample(cells={NO_CELL: {}}, detail={"plugin": self.spec.tool})
        for name, metric in self.spec.metrics.items():
            if metric.by_item:
                sample.items[name] = scores = list(map(float, figures[name]))
                is_sound = bool(scores) and all(0 <= score <= 1 for score in scores)
            else:
                sample.cells[NO_CELL][name] = figure = float(figures[name])
                is_sound = isfinite(figure)
            if not is_sound:
                raise ValueError(f"{name} must be {'scores from 0 to 1' if metric.by_item else 'a finite number'}.")
        for name, scores in sample.items.items():
            if self._items.setdefault(name, len(scores)) != len(scores):
                raise ValueError(f"{name} must score the same items in both arms.")
        return sample
