"""The `serving` check: the Point's traffic, cell by cell, through our load generator."""

from collections.abc import Sequence

from inferforge.engines import telemetry
from inferforge.load.bench import Report
from inferforge.load.connection import Exchange
from inferforge.load.workload import Workload
from inferforge.points.metrics import SERVING, THROUGHPUTS
from inferforge.points.schema import Point
from inferforge.progress import Labelled, Progress
from inferforge.tasks.contract import CheckSpec
from inferforge.verify.arms import Arm
from inferforge.verify.checks import replies
from inferforge.verify.checks.base import Check, Setting
from inferforge.verify.sample import Pair, Said, Sample
from inferforge.verify.traffic import Traffic

WORK_TOLERANCE = 0.02  # of the tokens in a run
BROKEN_BASELINE = 0.02  # the error rate above which a baseline is no yardstick
_HEADLINE = "output_throughput ttft.p50 ttft.p99 tpot.mean itl.p99 e2e.mean kv_capacity accept_length"


class ServingCheck(Check):
    headline = {name: SERVING[name] for name in _HEADLINE.split()}

    def __init__(self, spec: CheckSpec, points: Sequence[Point], setting: Setting) -> None:
        super().__init__(spec, points, setting)
        self._traffic = Traffic(points, setting)

    def run(self, arm: Arm, seed: int, progress: Progress) -> Sample:
        assert arm.endpoint and arm.point
        sample, workloads = Sample(), self._traffic.workloads(arm, seed)
        for name, workload in workloads.items():
            where = f" in {name}" if len(workloads) > 1 else ""
            arm.flush()
            before = arm.read()
            report, said = self._audited(arm, workload, Labelled(progress, name) if where else progress)
            sample.said[name] = said
            errors = [f"{count} × {message}{where}" for message, count in report.errors.items()]
            if report.unsupported:
                sample.unsupported[name] = next(iter(report.errors))
                continue
            metrics = sample.cells[name] = report.metrics | telemetry.between(before, arm.read())
            asked = workload.output_len if workload.ignore_eos else 0
            metrics["short_replies"] = sum(count < asked for count in report.requests.output_tokens if count)
            for throughput in THROUGHPUTS:
                value = metrics[throughput]
                metrics[f"{throughput}_per_gpu"] = value and value / (arm.point.gpus or 1)
            sample.errors += errors
            sample.problems += [problem.removesuffix(".") + f"{where}." for problem in report.problems]
            sample.notes += report.notes
            sample.detail[name] = {
                "workload": workload.without_prompts(),
                "report": report,
            }
            error_rate = metrics["error_rate"] or 0
            if error_rate == 1 or (arm.name == "baseline" and error_rate > BROKEN_BASELINE):
                sample.failure = f"{error_rate:.0%} of the requests failed: {errors[0]}"
                break
            if error_rate:  # a percentile must not gain from the requests that never finished
                metrics |= report.with_failures
        return sample

    def _audited(self, arm: Arm, workload: Workload, progress: Progress) -> tuple[Report, list[Said | None]]:
        read: list[Exchange] = []
        report = self._traffic.send(
            arm, workload, progress, lambda sent: read.extend(replies.audit(sent, workload.seed))
        )
        size = tokenizer.count if (tokenizer := self._traffic.tokenizer) else len
        return report, [replies.said(exchange, size) for exchange in read]

    def discrepancy(self, pairs: Sequence[Pair], *, repeatable: bool) -> str | None:
        """Another model or engine says other things in other tokens, so then there is nothing to go by."""
        if len({(point.model, point.runtime.engine) for point in self.points}) > 1 or self.setting.unrelated_servers:
            return None
        both = [(baseline, candidate) for baseline, candidate in pairs if baseline]
        for cell in both[0][0].cells if both else ():
            before, after = ([said for pair in both for said in pair[arm].said.get(cell, ())] for arm in (0, 1))
            if found := replies.discrepancy(before, after, alike=repeatable and self.setting.checks_answers):
                return found
        return None

    def unequal_work(self, baseline: Sample, candidate: Sample) -> list[str]:
        found = []
        for name in baseline.cells.keys() & candidate.cells.keys():
            for tokens in ("input_tokens", "output_tokens"):
                before, after = (sample.cells[name][tokens] or 0 for sample in (baseline, candidate))
                if abs(after - before) > WORK_TOLERANCE * before:
                    counts = f"{after:,.0f} {tokens.replace('_', ' ')} and the baseline {before:,.0f}"
                    found.append(f"The arms did unequal work in {name}: the candidate had {counts}.")
            if (cut := candidate.cells[name]["short_replies"]) and not baseline.cells[name]["short_replies"]:
                found.append(f"The arms did unequal work in {name}: the candidate cut {cut:g} of its replies short.")
        return found
