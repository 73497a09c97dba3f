"""Figures from finished exchanges. Pure. Only requests that succeeded contribute tokens and latencies."""

import math
from bisect import bisect_right
from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from inferforge.load.connection import Exchange
from inferforge.load.workload import Workload

PERCENTILES = (50, 90, 95, 99)
Figures = dict[str, float | None]
Values = NDArray[np.float64]


class Sample(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """A request that succeeded. Times are seconds on one clock."""

    start: float  # when it was due, or in a closed loop when it was sent
    first: float | None  # its first token, if that could be seen
    answer: float | None  # its first token that is not reasoning
    end: float
    chunks: Sequence[float]
    input_tokens: int
    output_tokens: int


def start_of(exchange: Exchange) -> float | None:
    return exchange.sent if exchange.scheduled is None else exchange.scheduled


def sample(exchange: Exchange, prompt_len: int) -> Sample | None:
    """What an exchange contributes. Where the server gave no usage, `prompt_len` and the chunks stand in."""
    start = start_of(exchange)
    if exchange.error or start is None or exchange.ended is None:
        return None
    tokens = exchange.output_tokens or len(exchange.times)
    first = exchange.times[0] if exchange.times else exchange.ended if tokens == 1 else None
    return Sample(
        start=start,
        first=first,
        answer=exchange.answered,
        end=exchange.ended,
        chunks=exchange.times,
        input_tokens=exchange.prompt_tokens or prompt_len,
        output_tokens=tokens,
    )


def whole_run(exchanges: Sequence[Exchange]) -> tuple[float, float]:
    """From the first request's start to the last one's end, failures included."""
    starts = [start for e in exchanges if (start := start_of(e)) is not None]
    ends = [end for e in exchanges if (end := e.closed if e.error else e.ended) is not None]
    return (min(starts), max(ends)) if starts and ends else (0.0, 0.0)


def steady_window(samples: Sequence[Sample], workload: Workload) -> tuple[float, float] | None:
    """The span in which the full load was in flight, if there was one. `samples` are in order of sending.

    It opens when the first request ends, or in a closed loop as soon as every place is streaming. It closes
    at the last arrival, or in a closed loop when a place first stays empty.
    """
    if not samples:
        return None
    ends = sorted(s.end for s in samples)
    opens, closes = ends[0], max(s.start for s in samples)
    if workload.rate is None:
        opens = min(opens, max(s.end if s.first is None else s.first for s in samples[: workload.width]))
        closes = ends[min(bisect_right(ends, closes), len(ends) - 1)]
    return (opens, closes) if opens < closes else None


def measure(samples: Sequence[Sample], seconds: float, window: tuple[float, float] | None = None) -> Figures:
    """Token counts, throughputs and latencies of a run of `seconds`, or of only what arrived in `window`."""
    opens, closes = window or (-math.inf, math.inf)
    seconds = closes - opens if window else seconds
    inputs = outputs = requests = 0.0
    gaps: list[Values] = [np.empty(0)]
    tpot = []
    for s in samples:
        low, high = bisect_right(s.chunks, opens), bisect_right(s.chunks, closes)
        # Usage counts a whole reply, so its tokens are spread evenly over its chunks.
        share = (high - low) / len(s.chunks) if s.chunks else float(opens < s.end <= closes)
        requests += share
        outputs += share * s.output_tokens
        inputs += s.input_tokens * (opens < (s.end if s.first is None else s.first) <= closes)
        if high - low > 1:
            gaps.append(np.diff(s.chunks[low:high]))
        if s.first is not None and opens < s.first < s.end <= closes and s.output_tokens > 1:
            tpot.append((s.end - s.first) / (s.output_tokens - 1))
        elif high - low > 1 and s.chunks[high - 1] > s.chunks[low] and s.output_tokens > 1:  # cut by an edge
            tokens = (s.output_tokens - 1) * (high - low - 1) / (len(s.chunks) - 1)
            tpot.append((s.chunks[high - 1] - s.chunks[low]) / tokens)

    def per_second(amount: float) -> float | None:
        return amount / seconds if amount and seconds > 0 else None

    figures: Figures = {
        "output_throughput": per_second(outputs),
        "input_throughput": per_second(inputs),
        "total_throughput": per_second(inputs + outputs),
        "request_throughput": per_second(requests),
        # Totals of the whole run, so that two runs can be checked for equal work whatever their windows.
        "output_tokens": sum(s.output_tokens for s in samples) or None,
        "input_tokens": sum(s.input_tokens for s in samples) or None,
    }
    waits = _waits(samples, opens, closes)
    for name, values in (
        ("ttft", waits["ttft"]),
        ("ttfa", waits["ttfa"]),
        ("tpot", np.array(tpot)),
        ("itl", np.concatenate(gaps)),
        ("e2e", waits["e2e"]),
    ):
        figures |= _summary(name, values)
    return figures


def counting_failures(samples: Sequence[Sample], failures: int) -> Figures:
    """Percentiles of the whole run in which a failed request took for ever. None stands for infinity."""
    figures: Figures = {}
    for name, values in _waits(samples, -math.inf, math.inf).items():
        ranked = np.sort(values)
        for percent in PERCENTILES:
            rank = (len(ranked) + failures - 1) * percent / 100
            finite = 0 <= rank <= len(ranked) - 1
            value = 1000 * float(np.interp(rank, np.arange(len(ranked)), ranked)) if finite else None
            figures[f"{name}.p{percent}"] = value
    return figures


def cache_hit_rate(exchanges: Sequence[Exchange]) -> float | None:
    """The share of prompt tokens served from cache. SGLang leaves the count out when it is 0."""
    counted = [e for e in exchanges if not e.error and e.prompt_tokens]
    if all(e.cached_tokens is None for e in counted):
        return None
    return min(1.0, sum(e.cached_tokens or 0 for e in counted) / sum(e.prompt_tokens or 0 for e in counted))


def _waits(samples: Sequence[Sample], opens: float, closes: float) -> dict[str, Values]:
    """Seconds from each request's start to each of its milestones that fell in the window."""
    moments = {
        "ttft": ((s.start, s.first) for s in samples),
        "ttfa": ((s.start, s.answer) for s in samples),
        "e2e": ((s.start, s.end) for s in samples),
    }
    return {
        name: np.array([at - start for start, at in pairs if at is not None and opens < at <= closes])
        for name, pairs in moments.items()
    }


def _summary(name: str, seconds: Values) -> Figures:
    keys = [f"{name}.{statistic}" for statistic in ("mean", *(f"p{p}" for p in PERCENTILES), "max")]
    if not seconds.any():  # All zero means that everything came in one read, so no gap was seen.
        return dict.fromkeys(keys)
    values = (seconds.mean(), *np.percentile(seconds, PERCENTILES), seconds.max())
    return {key: 1000 * float(value) for key, value in zip(keys, values, strict=True)}
