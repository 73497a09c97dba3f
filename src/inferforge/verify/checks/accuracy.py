"""The `accuracy` check: greedy answers to a dataset's questions, scored item by item."""

import re
import unicodedata
from functools import cached_property

from inferforge.config.datasets import read_questions
from inferforge.load.ask import ask
from inferforge.progress import Progress
from inferforge.tasks.contract import Accuracy
from inferforge.verify.arms import Arm
from inferforge.verify.checks.base import Check, failed_requests
from inferforge.verify.sample import Sample

_NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.)])\.\d+)")
_CHOICE = re.compile(r"\b(?![AI] [a-z]{3}|I')[A-J]\b", re.ASCII)  # but not the words A and I
_STATED = re.compile(r"(?:(?i:answer(?: is|:)) [(*]*|^(?=. *\n))([A-J])\b(?!')", re.ASCII)
_SIGNS = str.maketrans({"−": "-"} | dict.fromkeys("$€£¥"))


def is_right(reply: str, answer: str) -> bool:
    """A number must be the reply's last number, and a choice from A to J its stated answer or last such capital.

    Other text must be in the reply as whole words, in any case. Text after `####` is the final answer.
    """
    reply, answer = (_plain(text).rpartition("</think>")[2].rpartition("####")[2].strip() for text in (reply, answer))
    if _NUMBER.fullmatch(figure := answer.translate(_SIGNS).rstrip(".% ")):
        numbers = [float(number.replace(",", "")) for number in (figure, *_NUMBER.findall(reply.translate(_SIGNS)))]
        return len(numbers) > 1 and numbers[-1] == numbers[0]
    stated, reply, answer = _STATED.findall(reply), " ".join(reply.split()), " ".join(answer.split())
    if _CHOICE.fullmatch(answer.upper()):
        return (stated or _CHOICE.findall(reply))[-1:] == [answer.upper()]
    words = re.escape((answer.rstrip(".") or answer).casefold())
    return bool(answer and re.search(rf"(?<![a-z0-9]){words}(?![a-z0-9])", reply.casefold()))


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


class AccuracyCheck(Check):
    spec: Accuracy

    @cached_property
    def _items(self) -> list[tuple[str, str]]:
        spec = self.spec
        return read_questions(self.setting.dataset(spec.dataset), spec.dataset, spec.question, spec.answer)[
            : spec.limit
        ]

    def run(self, arm: Arm, seed: int, progress: Progress) -> Sample:
        assert arm.endpoint
        questions, spec = [question for question, _ in self._items], self.spec
        replies = ask(
            arm.endpoint,
            questions,
            max_tokens=spec.max_tokens,
            concurrency=spec.concurrency,
            progress=progress,
        )
        scores = [float(is_right(reply.text, answer)) for reply, (_, answer) in zip(replies, self._items, strict=True)]
        texts = [(question, reply.text) for question, reply in zip(questions, replies, strict=True)]
        sample = Sample(items={"accuracy": scores}, texts=texts, failure=failed_requests(replies))
        sample.expected = [answer.rpartition("####")[2] for _, answer in self._items]
        if cut := sum(reply.finish == "length" and not score for reply, score in zip(replies, scores, strict=True)):
            sample.notes.append(f"{cut} of the {arm.name}'s wrong answers ran into max_tokens ({spec.max_tokens}).")
        return sample
