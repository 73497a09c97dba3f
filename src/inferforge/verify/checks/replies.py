"""What the timed replies said. A server cannot tell which of them are read, so it cannot be idle only while timed."""

from collections.abc import Callable, Sequence
from random import Random

from inferforge.load.ask import reply_of
from inferforge.load.connection import Exchange
from inferforge.verify.checks.agreement import preamble
from inferforge.verify.sample import Said

AUDITED = 16  # in each run of a cell
ENOUGH = 16
_OPENING = 6  # characters. Healthy arms part ways sooner or later, but seldom at once.
_KEPT = 400
_FULL = 0.97


def audit(exchanges: Sequence[Exchange], seed: int) -> list[Exchange]:
    """Have the text of some replies kept. A pair's are the same."""
    chosen = Random(f"audit {seed}").sample(exchanges, min(AUDITED, len(exchanges)))
    for exchange in chosen:
        exchange.answer, exchange.reasoning = [], []
    return chosen


def said(exchange: Exchange, size: Callable[[str], int]) -> Said | None:
    reply = reply_of(exchange)
    return None if reply.error else Said(reply.whole[:_KEPT], exchange.output_tokens or 0, size(reply.whole))


def discrepancy(before: Sequence[Said | None], after: Sequence[Said | None], *, alike: bool) -> str | None:
    """How the candidate's replies show that it did not do the work, if they do. `alike` ones should also agree."""
    # Many prompts may get one reply, and that is one piece of evidence.
    pairs = {
        (old.opening, old.size): (old, new) for old, new in zip(before, after, strict=False) if old and new
    }.values()
    if len(pairs) < ENOUGH:
        return None
    counted = [(old, new) for old, new in pairs if old.counted]  # a server need not report usage
    short = [(old, new) for old, new in counted if new.size * old.counted < _FULL * old.size * new.counted]
    if len(short) >= 0.9 * len(pairs):
        old_rate, new_rate = (
            sum(s.size for s in arm) / sum(s.counted for s in arm) for arm in zip(*short, strict=True)
        )
        return (
            f"The candidate counts tokens that it does not send: {len(short)} of {len(pairs)} timed replies have less "
            f"text for each counted token than the baseline's, {1 - new_rate / old_rate:.0%} less in all."
        )
    start = len(preamble([old.opening for old, _ in pairs]))
    agreed = sum(old.opening[: start + _OPENING] == new.opening[: start + _OPENING] for old, new in pairs)
    kinds = len({(new.opening, new.size) for _, new in pairs})
    if not alike or min(agreed, kinds) > len(pairs) / 8:
        return None
    old, new = next((old, new) for old, new in pairs if old != new)
    return (
        f"The candidate does not answer the timed requests as the baseline does: of {len(pairs)} replies, {agreed} "
        f'begin alike, and {kinds} are distinct. To one, the baseline said "{old.opening[: start + 40]}", and the '
        f'candidate "{new.opening[: start + 40]}". If it is meant to answer differently, check its accuracy and waive '
        "correctness."
    )
