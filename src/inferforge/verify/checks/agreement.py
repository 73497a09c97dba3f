"""The `agreement` check: does the candidate answer as the baseline does? It needs no dataset (P4)."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise, starmap
from os.path import commonprefix
from random import Random
from statistics import fmean

from msgspec.structs import replace

from inferforge.load.ask import Reply, ask
from inferforge.load.endpoint import Endpoint
from inferforge.progress import Progress
from inferforge.tasks.contract import Agreement
from inferforge.verify.arms import Arm
from inferforge.verify.checks.base import Check, failed_requests
from inferforge.verify.sample import ArmName, Pair, Sample

_ALL_ALIKE = 0.8
_NOUNS = (
    "apple river window garden planet market bridge coffee letter forest engine island pencil mirror castle "
    "camera dragon flower guitar hammer jacket kitten ladder monkey needle orange pillow rabbit ticket wallet"
)
# Each has one likely answer, so that rounding seldom changes it.
_QUESTIONS = (
    "Repeat these words exactly, and nothing else: {words}",
    "Continue the sequence: {n}, {n1}, {n2},",
    "The {a} costs {n} dollars and the {b} costs {m} dollars. How much does the {a} cost?",
    "Write this list with commas between the words: {words}",
    "What is {n} plus {m}?",
    "The {a} is in box {n} and the {b} is in box {m}. Where is the {b}?",
)


def questions(seed: int, count: int) -> list[str]:
    """New ones for each seed, so that no answer can be prepared."""
    random, made = Random(seed), []
    for number in range(count):
        nouns, n, m = random.sample(_NOUNS.split(), 8), random.randrange(10, 900), random.randrange(10, 900)
        values = {
            "words": " ".join(nouns),
            "a": nouns[0],
            "b": nouns[1],
            "n": n,
            "n1": n + 1,
            "n2": n + 2,
            "m": m,
        }
        made.append(_QUESTIONS[number % len(_QUESTIONS)].format(**values))
    return made


def preamble(answers: Sequence[str]) -> str:
    """What a model says before every answer, and which therefore shows nothing."""
    return commonprefix(list(answers))  # noqa: RUF071 (they are no paths)


def similarity(one: str, another: str, start: str = "") -> float:
    one, another = (text.removeprefix(start)[:1000] for text in (one, another))
    return SequenceMatcher(None, one, another, autojunk=False).ratio()


def telling_replies(
    endpoint: Endpoint, asked: Sequence[str], tokens: int, concurrency: int, progress: Progress
) -> tuple[list[Reply], int]:
    """Replies that are long enough to get past a preamble and differ from each other, and their limit in tokens."""
    for limit in (tokens, 3 * tokens, 9 * tokens):
        replies = ask(endpoint, asked, max_tokens=limit, concurrency=concurrency, progress=progress)
        texts = [reply.whole for reply in replies]
        if not texts[1:] or failed_requests(replies) or fmean(starmap(similarity, pairwise(texts))) < _ALL_ALIKE:
            break
    return replies, limit


class AgreementCheck(Check):
    spec: Agreement
    against_reference = True
    _tokens = 0  # as the first run found them to be needed

    def recall(self, arm: ArmName, sample: Sample) -> None:
        self._tokens = sample.detail["max_tokens"]

    def scored(self, sample: Sample, reference: Sample) -> Sample:
        answers = [(own, theirs) for (_, own), (_, theirs) in zip(sample.texts, reference.texts, strict=True)]
        start = preamble([theirs for _, theirs in answers])
        alike, identical = [similarity(a, b, start) for a, b in answers], [float(a == b) for a, b in answers]
        return replace(sample, items={"similarity": alike, "identical": identical})

    def controls(self, passed: Pair, progress: Progress) -> Iterator[tuple[str, Sample]]:
        texts = passed.candidate.texts
        yield "the answers to other questions", replace(passed.candidate, texts=texts[1:] + texts[:1])

    def run(self, arm: Arm, seed: int, progress: Progress) -> Sample:
        assert arm.endpoint
        asked, spec = questions(seed, self.spec.items), self.spec
        order = Random().sample(range(len(asked)), len(asked))  # other batches each time, as in real traffic
        shuffled = [asked[item] for item in order]
        if self._tokens:
            replies = ask(
                arm.endpoint, shuffled, max_tokens=self._tokens, concurrency=spec.concurrency, progress=progress
            )
        else:
            replies, self._tokens = telling_replies(arm.endpoint, shuffled, spec.max_tokens, spec.concurrency, progress)
        answers = {item: reply.whole for item, reply in zip(order, replies, strict=True)}
        sample = Sample(texts=[(text, answers[item]) for item, text in enumerate(asked)])
        sample.failure, sample.detail["max_tokens"] = failed_requests(replies), self._tokens
        if arm.name == "baseline" and not sample.failure and sum(map(bool, answers.values())) < len(asked) / 2:
            sample.failure = "most of its answers were empty, so there is nothing to agree with."
        return sample
