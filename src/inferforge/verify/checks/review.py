"""The `review` check: a person reads the result, and approves or denies it."""

from inferforge.progress import Progress
from inferforge.verify.arms import Arm
from inferforge.verify.checks.base import Check
from inferforge.verify.sample import Sample


class ReviewCheck(Check):
    def run(self, arm: Arm, seed: int, progress: Progress) -> Sample:
        decision = self.setting.review()
        return Sample(failure=None if decision.approved else f"The reviewer denied it: {decision.reason}")
