"""A Check: how long the server's replies are. It only measures; the Task's gates say what is good enough."""

from statistics import fmean

from inferforge.errors import ForgeError
from inferforge.load.ask import ask
from inferforge.points.metrics import Metric
from inferforge.points.schema import Count, Schema

NEEDS_SERVER = True
METRICS = {"words": Metric("words", better=-1), "short": Metric("share", better=+1, by_item=True)}


class Settings(Schema, frozen=True):
    limit: Count  # the most words in a short reply
    prompts: Count = 8


def measure(settings, arm, seed, folder):
    prompts = [f"In a few words, what is {seed % 1000} plus {number}?" for number in range(settings.prompts)]
    replies = ask(arm.endpoint, prompts, max_tokens=256, concurrency=4)
    for error in filter(None, (reply.error for reply in replies)):
        raise ForgeError(f"A request failed: {error}")
    lengths = [len(reply.text.split()) for reply in replies]
    return {"words": fmean(lengths), "short": [length <= settings.limit for length in lengths]}
