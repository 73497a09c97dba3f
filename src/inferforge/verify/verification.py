"""One Verification, from a Contract and a candidate to a Verdict and its evidence."""

import errno
import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, nullcontext
from random import Random
from shutil import disk_usage
from tempfile import gettempdir
from typing import Any

import msgspec

from inferforge.engines.devices import confined_to
from inferforge.engines.server import Server
from inferforge.engines.turns import exclusive_use
from inferforge.load.endpoint import Endpoint
from inferforge.points.dimensions import Changes, apply_changes
from inferforge.points.gates import Gate
from inferforge.points.schema import Point
from inferforge.progress import Progress
from inferforge.records.blobs import fingerprint
from inferforge.records.files import locked
from inferforge.tasks import acceptance
from inferforge.tasks.contract import Contract, Kernel
from inferforge.tasks.verdict import Finding, Outcome, Verdict, worst
from inferforge.verify.admission import check_launches, check_scope
from inferforge.verify.arms import Arms, GivenArms, LaunchedArms
from inferforge.verify.checks.base import Setting, make_check
from inferforge.verify.evidence import evidence, tool_version
from inferforge.verify.groups import groups_of, less
from inferforge.verify.judge import Ruling, unjudged
from inferforge.verify.ledger import Confirmation, Ledger
from inferforge.verify.runs import Runs
from inferforge.verify.sample import ARMS, ArmName, Depth, Stop
from inferforge.verify.trial import Settled, Trial
from inferforge.workspace.root import Workspace

_SHALLOW = {
    "cheap": "Only the Scope, the builds and the cheap checks were tried, which never makes a pass.",
    "quick": "This was a quick look, which is no attempt and never makes a pass.",
}
MAX_PATHS = 200
LEAST_ROOM = 1 << 20  # bytes


class Verification(msgspec.Struct, kw_only=True):
    contract: Contract
    baseline: Point | None
    changes: Changes
    setting: Setting
    begin_confirmation: Callable[[], int]
    progress: Progress
    imported: Changes = {}  # the changes that it started with, which are not the Scope's concern
    given: tuple[Endpoint, Endpoint] | None = None  # servers that are already running
    depth: Depth = "full"
    without: tuple[str, ...] = ()  # these three are an Order's
    screens: bool = False
    refusal: str = ""
    ledger: Ledger = msgspec.field(default_factory=Ledger)
    deployed: Server | None = None  # the candidate's, for a quick look
    _trials: list[tuple[list[Point], Trial]] = []
    _notes: list[str] = []
    _worked: float = 0.0
    _gpu_seconds: float = 0.0

    def run(self) -> tuple[Verdict, dict[str, Any]]:
        """Whatever happens, no server that it started outlives it. A review is not its business."""
        wanted, stop = less(self.contract, self.without), None
        checks, groups = wanted.verification, groups_of(wanted, self.baseline, self.changes, self.depth)
        gates = [g for g in acceptance.gates(self.contract) if g.check in checks and checks[g.check].kind != "review"]
        if self.depth == "cheap":  # nothing is compared, but each check must still succeed
            gates = [g for g in gates if not g.relative] + [Gate(n, n) for n in checks if _only_compared(n, gates)]
        try:
            if self.refusal:
                raise Stop("fail", self.refusal)
            check_scope(self.contract, self.baseline, self.imported, self.changes, self.setting)
            for points, names in groups:
                if self._needs_servers(names) and not self.given:
                    self._notes += check_launches(points, self.changes, self.setting)
            if self.depth != "full" and (code := self.setting.code):
                try:
                    code.build("candidate", self._candidate, self.progress)
                finally:
                    code.release()
            for points, names in groups:
                self._try(points, names, [gate for gate in gates if gate.check in names])
        except Stop as error:
            stop = error
        except Settled:
            pass
        stop = self._full_disk(stop) or stop
        return self._verdict(gates, stop), evidence(self.contract, self.setting, self._trials)

    @property
    def _candidate(self) -> Point | None:
        return self.baseline and apply_changes(self.baseline, self.changes)

    def _full_disk(self, stop: Stop | None) -> Stop | None:
        """What breaks for want of room says nothing of the candidate."""
        failures = [run.sample.failure for _, trial in self._trials for run in trial.runs.made.values()]
        if said := "".join(filter(None, [stop.reason if stop else "", *failures])):
            places = (self.setting.root, gettempdir())
            if os.strerror(errno.ENOSPC) in said or any(disk_usage(each).free < LEAST_ROOM for each in places):
                return Stop("invalid", f"A disk is full: make room, and verify again. {said}", by="baseline")
        return None

    def _needs_servers(self, names: list[str]) -> bool:
        return any(self.contract.verification[name].needs_server for name in names)

    def _try(self, points: list[Point], names: list[str], gates: list[Gate]) -> None:
        setting = msgspec.structs.replace(
            self.setting,
            version=fingerprint([tool_version(), self.contract.files]),
            checks_answers="correctness" not in self.contract.waive,
            unrelated_servers=bool(self.given and self.given[0].model != self.given[1].model),
        )
        code, specs, servers = setting.code, self.contract.verification, self._needs_servers(names)
        # With no change to the Point, a gain on a server can only come from the code.
        rests_on_code = not self.changes and any(
            gate.claims_gain and self._needs_servers([gate.check]) for gate in gates
        )

        def check_effect() -> None:
            if code and servers:
                if "candidate" in code.ran:  # perhaps only before the Verification was broken off
                    code.stage("candidate", points[1], self.progress)
                code.check_effect(needed=rests_on_code)

        def begin_confirmation() -> int:
            if self.screens:
                raise Settled
            if not (number := self.ledger.confirmations.get(" ".join(names))):
                self.ledger.add(Confirmation(" ".join(names), number := self.begin_confirmation()))
            return number

        def keeps(name: str, arm: ArmName) -> bool:
            return self.depth == "full" or (arm == "baseline" and self._needs_servers([name]))

        with ExitStack() as stack:
            is_timed = servers or any(gate.relative or isinstance(specs[gate.check], Kernel) for gate in gates)
            if is_timed and not self.given and not setting.hosts:  # on Nodes, the claim is the lock
                with locked(Workspace(setting.root).queue_lock(setting.task)) if setting.task else nullcontext():
                    stack.enter_context(exclusive_use(_devices(points), self.progress))
            if code:
                stack.callback(code.release)
            arms = GivenArms(points[0], self.given) if self.given else self._launched(points, stack, servers=servers)
            checks = {name: stack.enter_context(closing(make_check(specs[name], points, setting))) for name in names}
            runs = Runs(checks, arms, code, self.ledger, keeps, self.progress, setting.watch if is_timed else None)
            random = Random(f"{self.ledger.seed} {names}")
            trial = Trial(runs, gates, random, begin_confirmation, check_effect, self.progress, depth=self.depth)
            began = time.monotonic()
            self._trials.append((points, trial))
            try:
                trial.run()
            finally:
                earlier = sum(each.run.seconds for each in runs.recalled) if self.depth == "full" else 0
                self._worked += (took := earlier + time.monotonic() - began)
                self._gpu_seconds += took * max((point.gpus for point in points), default=0)
        if any(ruling.outcome in ("fail", "invalid") for ruling in trial.rulings.values()):
            raise Settled

    def _launched(self, points: list[Point], stack: ExitStack, *, servers: bool) -> Arms:
        setting, by_arm = self.setting, dict(zip(ARMS, points or (None, None), strict=True))
        arms = LaunchedArms(
            by_arm,
            setting.launcher,
            setting.root,
            setting.patience,
            self.progress,
            servers=servers,
            code=setting.code,
            hosts=setting.hosts,
        )
        stack.callback(arms.close)
        arms.adopt()
        if self.deployed and servers and points[0] == self.baseline:
            arms.borrow(self.deployed)
        return arms

    def _verdict(self, gates: list[Gate], stop: Stop | None) -> Verdict:
        trials = [trial for _, trial in self._trials]
        rulings = {gate: ruling for trial in trials for gate, ruling in trial.rulings.items()}
        findings: list[Finding] = []
        for gate in gates:
            ruling = rulings.get(gate) or Ruling([unjudged(gate, "skipped")])
            origin = self.contract.added.get(gate.expr, "")
            findings += [msgspec.structs.replace(finding, origin=origin) for finding in ruling.findings]
        judged = worst(finding.verdict for finding in findings) if gates else "pass"
        at_best: Outcome = "pass" if self.depth == "full" and not self.screens else "inconclusive"
        outcome = worst([judged, stop.outcome if stop else "pass", at_best])
        code = self.setting.code
        notes = [note for trial in trials for run in trial.runs.made.values() for note in run.sample.notes]
        notes += [note for trial in trials for note in trial.notes] + (code.notes if code else []) + self._notes
        if self.contract.is_for_a_change and not (self.changes or (code and code.changed_paths)):
            notes.append("Nothing has been changed: the candidate is the baseline itself.")
        if self.depth != "full":
            notes.append(_SHALLOW[self.depth])
        if recalled := [each.run.at for trial in trials for each in trial.runs.recalled]:
            whose = "before it was broken off" if self.depth == "full" else "of the baseline, by an earlier look"
            notes.append(f"{len(recalled)} of its runs were made {whose}, from {min(recalled):%H:%M} UTC on.")
        if self.given:
            notes.append("Each arm had one launch, not made by us: a small difference may belong to the launch.")
        launches = Counter(launch["arm"] for trial in trials for launch in trial.runs.launches)
        return Verdict(
            verdict=outcome,
            gates=tuple(findings),
            effects=tuple(found for trial in trials for found in trial.effects()) if outcome != "invalid" else (),
            reasons=(stop.reason,) if stop else (),
            notes=tuple(dict.fromkeys(notes)),
            needs_repair=stop.by == "baseline" if stop else outcome == "invalid",
            waived=self.contract.waive,
            changes=self.changes,
            baseline=None if self.given else self.baseline,
            candidate=None if self.given else self._candidate,
            commits=code.nested_commits() if code else {},
            paths=tuple(code.changed_paths[:MAX_PATHS]) if code else (),
            ran=code.ran if code else {},
            tool=tool_version(),
            launches=dict.fromkeys(ARMS, 1) if self.given else dict(launches),
            pairs=sum(trial.pairs for trial in trials),
            seconds=round(self._worked, 3),
            gpu_hours=self._gpu_seconds / 3600,
        )


def _only_compared(check: str, gates: list[Gate]) -> bool:
    own = [gate for gate in gates if gate.check == check]
    return bool(own) and all(gate.relative for gate in own)


def _devices(points: list[Point]) -> list[str] | None:
    """The GPUs that the Points are confined to; None if they may use anything on the machine."""
    lists = [confined_to(point) for point in points]
    return sorted({gpu for each in lists for gpu in each or ()}) if lists and all(lists) else None
