"""What a Release of a service is to do, and how far it has got. All but `Rollout` are stored."""

from typing import Literal

import msgspec

from inferforge.points.schema import Point
from inferforge.tasks.contract import Commits

EXECUTOR = "rollout"  # of its Loop Blocks
BACK = 0.0  # in place of a percent: the rollback


class Step(msgspec.Struct, frozen=True):
    percent: float
    command: str


class Watch(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How each step is judged. Times are in seconds."""

    limits: tuple[str, ...]
    requests: int
    warm_up: float
    hold: float
    patience: float
    max_gap: float
    added: tuple[str, ...] = ()  # the limits that nobody asked for, which count only where they are reported
    urls: tuple[str, ...] = ()
    canary: tuple[str, ...] = ()
    prometheus: str | None = None
    selector: str | None = None
    key_env: str | None = None


class Course(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that an approval covers. A rollback by hand has no steps and no watch, and `restores` a revision."""

    service: str
    replaces: int  # the revision that runs now
    point: Point | None
    commits: Commits
    rollback: str
    timeout: float
    steps: tuple[Step, ...] = ()
    watch: Watch | None = None
    restores: int | None = None
    scripts: dict[str, str] = {}  # the files that its commands name, each with its SHA-256


class Moments(msgspec.Struct, frozen=True):
    """Of one figure, request by request."""

    count: float
    mean: float
    variance: float


class Before(msgspec.Struct, frozen=True, omit_defaults=True):
    """The service just before the first step."""

    values: dict[str, float | None] = {}
    buckets: dict[str, tuple[float, float | None]] = {}
    moments: dict[str, Moments] = {}  # by limit


class Reading(msgspec.Struct, frozen=True):
    expr: str
    of: Literal["canary", "service"]
    state: Literal["holds", "broken", "unknown"]
    why: str
    value: float | None
    requests: int

    @property
    def line(self) -> str:
        state = {"holds": "holds", "broken": "is broken", "unknown": "cannot be judged"}[self.state]
        return f"{self.expr} {state} on the {self.of}: {self.why} ({self.requests:,} requests)"


class Rollout(msgspec.Struct):
    course: Course | None = None  # once it is approved and under way
    before: Before = Before()
    percent: float | None = None  # of the last command
    run: str | None = None  # of that command, until it has a record
    has_failed: bool = False  # whether that command did
    passed: int = 0  # steps
    back: str = ""  # why it must go back

    @property
    def is_held(self) -> bool:
        """Whether a step's command has succeeded, and the step is not yet judged."""
        steps = self.course.steps[self.passed :] if self.course else ()
        return bool(steps) and self.percent == steps[0].percent and not self.run and not self.has_failed

    @property
    def next_percent(self) -> float | None:
        """That of the command which is to run now, if one is."""
        if not self.course or self.run or self.is_done or self.is_back:
            return None
        return BACK if self.back else None if self.is_held else self.course.steps[self.passed].percent

    @property
    def is_back(self) -> bool:
        return self.percent == BACK and not self.run and not self.has_failed

    @property
    def is_stuck(self) -> bool:
        return self.percent == BACK and self.has_failed

    @property
    def is_done(self) -> bool:
        """Whether the service runs what the Course has."""
        if not self.course:
            return False
        return self.is_back if self.course.restores else self.passed == len(self.course.steps) and not self.back

    @property
    def can_go_back(self) -> bool:
        """Whether it is under way, and not yet on its way back."""
        return bool(self.course) and not (self.back or self.is_done)

    @property
    def exposure(self) -> str:
        """What production is like, while it is under way."""
        assert self.course
        service, number = self.course.service, self.course.replaces + 1
        if self.percent == BACK or self.course.restores:
            return f"{service} is not yet rolled back"
        return f"revision {number} may be on {self.percent or self.course.steps[0].percent:g}% of {service}"
