"""The `drift` check: how far the candidate's next-token probabilities are from the baseline's."""

from collections.abc import Iterator, Mapping, Sequence
from random import Random
from statistics import fmean

from msgspec.structs import replace

from inferforge.config.datasets import read_prompts
from inferforge.load.ask import ask
from inferforge.load.logprobs import Position
from inferforge.progress import Progress
from inferforge.tasks.contract import Drift
from inferforge.verify.arms import Arm
from inferforge.verify.checks.agreement import questions
from inferforge.verify.checks.base import Check, failed_requests
from inferforge.verify.sample import Pair, Sample

FAR = 0.1  # the mean distance at which a reply scores 0; docs/accuracy.md has the figures behind it


def distance(one: Mapping[str, float], another: Mapping[str, float]) -> float:
    """The least total variation between two distributions of which only the likeliest tokens are known."""

    def excess(more: Mapping[str, float], less: Mapping[str, float]) -> float:
        unlisted = max(0, min(*less.values(), 1 - sum(less.values())))
        return sum(max(0, share - less.get(token, unlisted)) for token, share in more.items())

    return min(1, max(excess(one, another), excess(another, one)))


def closeness(reply: Sequence[Position], reference: Sequence[Position]) -> float:
    """From 1 to 0, over the places that have the same context: up to the first token that differs, and that one."""
    distances = []
    for (token, shares), (theirs, expected) in zip(reply, reference, strict=False):
        # To prefer another token takes a move of half their gap, whatever the server says of its probabilities.
        distances.append(max(distance(shares, expected), (expected.get(theirs, 0) - expected.get(token, 0)) / 2))
        if token != theirs:
            break
    else:
        distances += [1.0] * (len(reply) != len(reference))
    return max(0, 1 - fmean(distances or [0]) / FAR)


class DriftCheck(Check):
    spec: Drift
    against_reference = True

    def scored(self, sample: Sample, reference: Sample) -> Sample:
        scores = []
        for item, (own, theirs) in enumerate(zip(sample.positions, reference.positions, strict=True)):
            same_tokens = [token for token, _ in own] == [token for token, _ in theirs]
            garbled = same_tokens and sample.texts[item][1] != reference.texts[item][1]
            scores.append(0.0 if garbled else closeness(own, theirs))
        return replace(sample, items={"closeness": scores})

    def controls(self, passed: Pair, progress: Progress) -> Iterator[tuple[str, Sample]]:
        def flatter(shares: dict[str, float]) -> dict[str, float]:
            return {token: (1 - 2 * FAR) * share for token, share in shares.items()}

        moved = [[(token, flatter(shares)) for token, shares in reply] for reply in passed.candidate.positions]
        yield f"replies with {2 * FAR:.0%} of each probability taken away", replace(passed.candidate, positions=moved)

    def run(self, arm: Arm, seed: int, progress: Progress) -> Sample:
        assert arm.endpoint
        spec, asked = self.spec, self._prompts(seed)
        order = Random().sample(range(len(asked)), len(asked))  # other batches each time, as in real traffic
        shuffled = ask(
            arm.endpoint,
            [asked[item] for item in order],
            max_tokens=spec.max_tokens,
            concurrency=spec.concurrency,
            progress=progress,
            logprobs=spec.top,
        )
        replies = [reply for _, reply in sorted(zip(order, shuffled, strict=True), key=lambda pair: pair[0])]
        sample = Sample(
            texts=[(prompt, reply.whole) for prompt, reply in zip(asked, replies, strict=True)],
            positions=[reply.positions for reply in replies],
            expected=[""] * len(asked) if spec.dataset else [],  # so that no verdict quotes a dataset's prompt
            failure=failed_requests(replies),
        )
        hint = "Have the server return them, or use an agreement check, which needs none."
        if sample.failure and "logprob" in sample.failure.lower():
            sample.failure += f" A drift check needs the top {spec.top} logprobs. {hint}"
        elif not sample.failure and sum(map(bool, sample.positions)) < len(asked) / 2:
            sample.failure = f"the server gave no top logprobs, which a drift check compares. {hint}"
        return sample

    def _prompts(self, seed: int) -> list[str]:
        if not (path := self.spec.dataset):
            return questions(seed, self.spec.items)
        prompts = read_prompts(self.setting.dataset(path), path)
        return Random(seed).sample(prompts, min(self.spec.items, len(prompts)))
