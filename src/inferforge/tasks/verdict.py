"""What a Verification concludes."""

from collections.abc import Iterable, Sequence
from math import inf
from typing import Any, Literal

import msgspec

from inferforge.points.dimensions import show_changes
from inferforge.points.placement import Room
from inferforge.points.schema import Point

Outcome = Literal["invalid", "fail", "inconclusive", "pass"]
PRECEDENCE: tuple[Outcome, ...] = ("invalid", "fail", "inconclusive", "pass")
GateOutcome = Literal["invalid", "fail", "inconclusive", "pass", "skipped", "unsupported"]
EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3, "invalid": 4}


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """A figure with its interval, and its verdict if `expr` is a gate.

    `change`, `low` and `high` are in `change_unit`: percent or points against the baseline. For an
    absolute gate that is empty, and they bound the candidate's own value, in `unit`.
    """

    expr: str
    cell: str | None = None
    verdict: GateOutcome | None = None
    baseline: float | None = None
    candidate: float | None = None
    unit: str = ""
    change: float | None = None
    low: float | None = None
    high: float | None = None
    change_unit: str = ""
    confidence: float | None = None
    origin: str = ""  # why a gate that nobody wrote is there
    notes: tuple[str, ...] = ()

    @property
    def figure(self) -> float | None:
        """What `low` and `high` bound."""
        return self.candidate if self.change is None else self.change

    @property
    def shown(self) -> str:
        if self.change is not None:
            return f"{self.change:+.1f}{self.change_unit}"
        return "" if self.candidate is None else f"{self.candidate:.4g}"


class Ran(msgspec.Struct, frozen=True):
    """What an arm's server really loaded of one repo. Files are given with the id that git gives their content."""

    commit: str
    build: str | None
    from_checkout: int
    from_build: int
    changed: dict[str, str]  # those in which the arms differ
    binaries: dict[str, str]


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    """One Verification of one candidate, with the Points that it was measured at (P3) and the tool (V3)."""

    verdict: Outcome
    gates: tuple[Finding, ...]
    effects: tuple[Finding, ...] = ()
    reasons: tuple[str, ...] = ()  # what stopped it, beyond the gates
    notes: tuple[str, ...] = ()
    waived: dict[str, str] = {}
    changes: dict[str, Any] = {}
    baseline: Point | None = None
    candidate: Point | None = None
    commits: dict[str, dict[str, str]] = {}  # by arm, then by repo or submodule
    paths: tuple[str, ...] = ()  # the first of those in which the arms differ
    ran: dict[str, dict[str, Ran]] = {}  # by arm, then by repo
    needs_repair: bool = False  # the fault is in the baseline or the set-up, so no other candidate would do better
    subject: str = ""  # the hash of the Contract, the candidate and the tool, to which it is bound
    tool: str = ""
    launches: dict[str, int] = {}
    pairs: int = 0
    seconds: float = 0.0
    gpu_hours: float = 0.0
    artifacts: dict[str, str] = {}
    evidence: str | None = None  # the blob with every run
    rooms: tuple[Room, ...] = ()  # the Nodes and GPUs that it was measured on; none is the driver's own machine
    carried: dict[str, str] = {}  # the checks that were not measured again, each with the import that passed it
    subset: tuple[str, ...] | None = None  # it is a look at only these of the imports
    shortfall: str = ""  # how the imports fare alone and together, where their merge failed
    at_fault: tuple[str, ...] = ()  # the fewest of them that were shown to fall short
    tools: tuple[str, ...] = ()  # each NAME@VERSION that its engines and checks reported
    retracted: str = ""  # the retraction that made it invalid (V5)

    def voided(self, retraction: str, why: str, *, needs_repair: bool = True) -> "Verdict":
        """Its figures stay, and say nothing. As after any repair, its candidate is measured again."""
        return msgspec.structs.replace(
            self, verdict="invalid", reasons=(why, *self.reasons), needs_repair=needs_repair, retracted=retraction
        )

    @property
    def what(self) -> str:
        """One line on the candidate."""
        before, after = (self.commits.get(arm, {}) for arm in ("baseline", "candidate"))
        code = [
            f"{name} at {commit[:10]}" for name, commit in after.items() if "/" not in name and commit != before[name]
        ]
        return ", ".join([*code, show_changes(self.changes)] if self.changes or not code else code)

    def is_of(self, commits: dict[str, str]) -> bool:
        return commits.items() <= self.commits.get("candidate", {}).items()

    @property
    def is_of_a_change(self) -> bool:
        return bool(self.changes or self.paths)

    @property
    def line(self) -> str:
        return f"{self.what}: {self.verdict}, {self.why}"

    @property
    def falls_short(self) -> bool:
        return self.verdict in ("fail", "invalid")

    @property
    def standing(self) -> tuple[int, int, float]:
        """How close it came, for telling progress from a stall: by outcome, gates passed, and the first effect."""
        first = next((gate for gate in self.gates if gate.change is not None or gate.candidate is not None), None)
        figure = first.figure if first else None
        sign = -1 if first and "<" in first.expr else 1
        passed = sum(gate.verdict == "pass" for gate in self.gates)
        return PRECEDENCE.index(self.verdict), passed, -inf if figure is None else sign * figure

    @property
    def why(self) -> str:
        """One line on what decided it."""
        return "; ".join(filter(None, [self._cause, self.shortfall]))

    @property
    def _cause(self) -> str:
        if self.reasons:
            return self.reasons[0].splitlines()[0]
        deciding = [gate for gate in self.gates if gate.verdict == self.verdict]
        if self.verdict == "pass" and deciding and not deciding[0].shown:
            return "every gate holds: " + ", ".join(f"{gate.expr}{_figure(gate)}" for gate in deciding)
        why = "; ".join(f"{gate.expr}{_figure(gate)}" for gate in deciding[: 1 if self.verdict == "pass" else 2])
        return why or "no gate that was measured failed"


def _figure(gate: Finding) -> str:
    return f" (measured {gate.shown})" if gate.shown else ""


def weakest(cells: Sequence[Finding]) -> Finding:
    """Of the cells of one gate, that whose figure is furthest to the failing side."""
    return (min if ">" in cells[0].expr else max)(cells, key=lambda cell: cell.figure or 0)


def worst(outcomes: Iterable[str | None]) -> Outcome:
    """The outcome that takes precedence. Nothing judged is never a pass."""
    seen = set(outcomes)
    if "skipped" in seen:
        seen.add("inconclusive")
    return next((outcome for outcome in PRECEDENCE if outcome in seen), "invalid")
