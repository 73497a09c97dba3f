"""What a server measures of itself: its KV capacity, its cache hits and its speculative acceptance."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from inferforge.engines import llamacpp
from inferforge.engines.control import parsed
from inferforge.load.endpoint import Endpoint, Unreachable, call
from inferforge.nodes.printed import Sample, dig, parse
from inferforge.points.schema import Point

TIMEOUT = 2
# A server has thousands of series, and parsing only these keeps a reading cheap.
NAMES = (
    r"(?:sglang|vllm|llamacpp):(?:max_total_num_tokens|cache_config_info|(?:prompt_tokens(?:_cached)?|cached_tokens"
    r"|generation_tokens|num_requests|spec_verify_calls|prefix_cache_(?:hits|queries)"
    r"|spec_decode_num_(?:drafts|accepted_tokens))_total)"
)


class Ratio(NamedTuple):
    """Two totals since the server started."""

    above: float
    below: float


class Reading(msgspec.Struct, frozen=True):
    """One moment of a server. None is what it does not tell."""

    kv_capacity: float | None = None
    hits: Ratio | None = None  # cached prompt tokens, of all prompt tokens
    accepted: Ratio | None = None  # tokens that speculative steps gave, over those steps


def read(endpoint: Endpoint, point: Point | None = None, spread: int = 0) -> Reading:
    """It never fails. Only a llama-server with several slots needs its `point`, for its capacity.

    `spread` counts SGLang's dp ranks if they are on several machines: its metrics then have only the first machine's.
    """

    def get(path: str) -> bytes:
        status, body = call(endpoint, path, timeout=TIMEOUT)
        return body if status == 200 else b""

    reading = Reading()
    with suppress(Unreachable):
        reading = from_samples(parse(get("/metrics"), NAMES) or [])
        if spread or not reading.kv_capacity:
            reading = msgspec.structs.replace(reading, kv_capacity=None)
            capacity = llamacpp.capacity(parsed(get("/props")), point) or _from_loads(parsed(get("/v1/loads")), spread)
            reading = msgspec.structs.replace(reading, kv_capacity=capacity)
    return reading


def combined(readings: Mapping[str, Sequence[Reading]]) -> Reading:
    """A deployment's, from those of each role's workers. Prefill has the prefix cache, and decode the rest."""
    caching = readings.get("prefill") or next(iter(readings.values()))
    decoding = readings.get("decode") or caching

    def total(ratios: list[Ratio | None]) -> Ratio | None:
        known = [ratio for ratio in ratios if ratio is not None]
        return Ratio(*map(sum, zip(*known, strict=True))) if known == ratios else None

    sizes = [each.kv_capacity or 0 for each in decoding]
    hits, accepted = total([each.hits for each in caching]), total([each.accepted for each in decoding])
    return Reading(sum(sizes) if all(sizes) else None, hits, accepted)


def between(before: Reading, after: Reading) -> dict[str, float | None]:
    """The metrics of the span between two readings of one server."""
    return {
        "kv_capacity": after.kv_capacity or before.kv_capacity,
        "server_cache_hit_rate": _over(before.hits, after.hits, 0, 1),
        "accept_length": _over(before.accepted, after.accepted, 1, math.inf),
    }


def _over(before: Ratio | None, after: Ratio | None, low: float, high: float) -> float | None:
    """None if nothing was counted, or if the counts cannot be right, as after a restart."""
    if before is None or after is None or after.below <= before.below:
        return None
    value = (after.above - before.above) / (after.below - before.below)
    return value if low <= value <= high else None


def from_samples(samples: list[Sample]) -> Reading:
    totals: dict[str, float] = {}
    for sample in samples:  # each request is counted in one series
        name = sample.name.partition(":")[2].removesuffix("_total")
        totals[name] = totals.get(name, 0) + sample.value
    engines = {sample.name.partition(":")[0] for sample in samples}
    if len(engines) != 1 or not all(0 <= total < math.inf for total in totals.values()):
        return Reading()
    if engines == {"sglang"}:
        return _sglang(totals, samples)
    steps, drafted = totals.get("spec_decode_num_drafts"), totals.get("spec_decode_num_accepted_tokens")
    accepted = None if steps is None or drafted is None else Ratio(steps + drafted, steps)  # each step adds its own
    cached, prompt = totals.get("prompt_tokens_cached"), totals.get("prompt_tokens")
    if cached is None or prompt is None:  # an older release
        cached, prompt = totals.get("prefix_cache_hits"), totals.get("prefix_cache_queries")
    elif engines == {"llamacpp"}:  # whose prompt tokens are only those that it computed
        prompt += cached
    hits = None if cached is None or prompt is None else Ratio(cached, prompt)
    return Reading(_vllm_capacity(samples), hits, accepted)


def _sglang(totals: dict[str, float], samples: list[Sample]) -> Reading:
    """A counter of SGLang's appears with its first count."""
    pools: dict[str | None, float] = {}
    for sample in samples:  # the tp and pp ranks of a dp rank hold parts of the same tokens
        if sample.name.endswith(":max_total_num_tokens"):
            rank = sample.labels.get("dp_rank")
            pools[rank] = min(sample.value, pools.get(rank, math.inf))
    decoded = totals.get("generation_tokens", 0) - totals.get("num_requests", 0)  # prefill gives each its first
    return Reading(
        sum(pools.values()) or None,
        Ratio(totals.get("cached_tokens", 0), totals.get("prompt_tokens", 0)),
        Ratio(decoded, totals.get("spec_verify_calls", 0)),
    )


def _vllm_capacity(samples: list[Sample]) -> float | None:
    configs = {each.labels.get("engine"): each.labels for each in samples if each.name.endswith(":cache_config_info")}

    def sizes(label: str) -> list[int]:
        texts = [labels.get(label, "") for labels in configs.values()]
        return [int(text) if re.fullmatch("[0-9]{1,18}", text) else 0 for text in texts] or [0]

    # An older release has only its blocks, which are already summed over its engines.
    return sum(sizes("kv_cache_size_tokens")) or max(sizes("num_gpu_blocks")) * max(sizes("block_size")) or None


def _from_loads(answer: Any, ranks: int) -> float | None:
    """SGLang lists its dp ranks here even without --enable-metrics."""
    loads = dig(answer, "loads")
    sizes = [dig(load, "max_total_num_tokens") for load in loads] if isinstance(loads, list) else []
    return sum(sizes) if len(sizes) >= (ranks or 1) and all(isinstance(n, int) and n > 0 for n in sizes) else None
