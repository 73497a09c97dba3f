"""What each engine calls the things that production is judged by, and what one server's series add up to."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from inferforge.engines import telemetry
from inferforge.nodes.printed import Sample

HISTOGRAMS = {
    "ttft": "(?:sglang|vllm):time_to_first_token_seconds|smg_router_ttft_seconds",
    "tpot": "(?:sglang|vllm):request_time_per_output_token_seconds|smg_router_tpot_seconds",
    "itl": "(?:sglang|vllm):inter_token_latency_seconds",
    "e2e": "(?:sglang|vllm):e2e_request_latency_seconds|smg_router_request_duration_seconds",
    "queue_time": "sglang:queue_time_seconds|vllm:request_queue_time_seconds",
}
_COUNTERS = {
    "input_tokens": "(?:sglang|vllm|llamacpp):prompt_tokens_total|llamacpp:prompt_tokens_cached_total",
    "output_tokens": "(?:sglang|vllm):generation_tokens_total|llamacpp:tokens_predicted_total",
    # SGLang's counter appears with its first count; its gauge, which counts as 0 here, says that it would.
    "retractions": "sglang:num_retracted_(?:requests_total|reqs)|vllm:num_preemptions_total",
    "transfer_failures": "sglang:num_(?:transfer|bootstrap)_failed_reqs_total",
    "finished": "sglang:num_requests_total|vllm:request_success_total",
}
LEVELS = {
    "queue": "sglang:num_queue_reqs|vllm:num_requests_waiting|llamacpp:requests_deferred",
    "running": "sglang:num_running_reqs|vllm:num_requests_running|llamacpp:requests_processing",
    "kv_usage": "sglang:token_usage|vllm:(?:kv|gpu)_cache_usage_perc|llamacpp:kv_cache_usage_ratio",
}
_RESPONSES = "sglang:http_responses_total|http_requests_total"  # the second is vLLM's
BIRTHMARKS = "process_start_time_seconds|sglang:startup_time_seconds"  # they change only with a restart
NAMES = "|".join(
    [
        *(f"(?:{names})_(?:bucket|sum|count)" for names in HISTOGRAMS.values()),
        *_COUNTERS.values(),
        *LEVELS.values(),
        _RESPONSES,
        BIRTHMARKS,
        telemetry.NAMES,
        "smg_(?:http_responses_total|http_request_duration_seconds_count|router_requests_total|worker_health)",
    ]
)
_INFERENCE = re.compile(r"/(?:generate|completions|responses|messages|embeddings|rerank|score|classify|invocations)$")


class Histogram(NamedTuple):
    """In ms. `within` counts the observations up to each edge, and the last edge is infinite."""

    within: dict[float, float]
    total: float


class Tally(NamedTuple):
    """One server over one span. What it does not tell is left out."""

    role: str  # router, prefill, decode or server
    counts: dict[str, float]
    histograms: dict[str, Histogram]
    levels: dict[str, float]
    unhealthy: list[str]  # a router's workers


def is_counter(name: str) -> bool:
    return name.endswith(("_total", "_bucket", "_sum", "_count"))


def role(samples: list[Sample]) -> str | None:
    """None if it is no server that is known here."""
    if any(each.name.startswith("smg_") for each in samples):
        return "router"
    kinds = {each.labels.get("engine_type") for each in samples if ":" in each.name}
    return next((kind for kind in ("prefill", "decode") if kind in kinds), "server") if kinds else None


def merged(histograms: Iterable[Histogram]) -> Histogram | None:
    """At the edges that all of them have, since a count between two edges cannot be split."""
    seen = [each for each in histograms if each.within.get(math.inf)]
    if not seen:
        return None
    edges = sorted(set.intersection(*(set(each.within) for each in seen)))
    return Histogram({edge: sum(each.within[edge] for each in seen) for edge in edges}, sum(h.total for h in seen))


def tally(kind: str, counted: list[Sample], last: list[Sample]) -> Tally:
    """`counted` has each counter's rise, with 0 for the other series. `last` is the page at the span's end."""
    counts = {name: _sum(found) for name, names in _COUNTERS.items() if (found := _named(counted, names))}
    counts |= _routed(counted) if kind == "router" else _answered(counted, counts.pop("finished", None))
    if hits := telemetry.from_samples(_named(counted, telemetry.NAMES)).hits:
        counts |= {"cached": hits.above, "cacheable": hits.below}
    histograms = {name: seen for name, names in HISTOGRAMS.items() if (seen := _histogram(counted, names))}
    if kind != "router" and "requests" not in counts and histograms.keys() & {"e2e", "ttft"}:  # a small exporter
        counts["requests"] = (histograms.get("e2e") or histograms["ttft"]).within[math.inf]
    if any(each.labels.get("streaming") == "true" for each in _named(counted, "smg_router_requests_total")):
        histograms.pop("e2e", None)  # a router times a stream only until its headers
    levels = {}
    for name, names in LEVELS.items():
        ranks: dict[str | None, float] = {}
        for each in _named(last, names):  # the tp and pp ranks of a dp rank repeat its figure
            rank = each.labels.get("dp_rank", each.labels.get("engine"))
            ranks[rank] = max(each.value, ranks.get(rank, 0))
        if ranks:
            levels[name] = level(name, ranks.values())
    unhealthy = [each.labels.get("worker", "") for each in _named(last, "smg_worker_health") if not each.value]
    return Tally(kind, counts, histograms, levels, unhealthy)


def level(name: str, parts: Iterable[float]) -> float:
    """Queues add up, and the fullest KV pool is the one that matters."""
    return max(parts) if name == "kv_usage" else sum(parts)


def _named(samples: list[Sample], names: str) -> list[Sample]:
    wanted = re.compile(names).fullmatch
    return [each for each in samples if wanted(each.name)]


def _sum(samples: Iterable[Sample]) -> float:
    return sum(each.value for each in samples)


def _infers(sample: Sample) -> bool:
    labels = sample.labels
    path = labels.get("path") or labels.get("handler") or labels.get("endpoint", "")
    return labels.get("method") == "POST" and bool(_INFERENCE.search(path))


def _failed(sample: Sample) -> bool:
    """A client's own mistake is not the service's failure."""
    status = sample.labels.get("status_code") or sample.labels.get("status", "")
    return status.startswith("5") or status in ("408", "429")


def _answered(counted: list[Sample], finished: float | None) -> dict[str, float]:
    if not (responses := _named(counted, _RESPONSES)):
        return {} if finished is None else {"requests": finished}
    answers = [each for each in responses if _infers(each)]
    # A stream that fails has already been given its 200. Only vLLM counts those.
    broken = _sum(each for each in counted if each.labels.get("finished_reason") == "error")
    failed = max(_sum(filter(_failed, answers)), broken)
    return {"requests": max(_sum(answers), failed), "failed": failed}


def _routed(counted: list[Sample]) -> dict[str, float]:
    """A router's statuses include those of health probes, so they count only for requests that did not succeed."""
    if not (answers := _named(counted, "smg_http_request_duration_seconds_count")):
        return {}
    requests = _sum(filter(_infers, answers))
    lost = max(0, requests - _sum(_named(counted, "smg_router_request_duration_seconds_count")))
    failed = _sum(filter(_failed, _named(counted, "smg_http_responses_total")))
    return {"requests": requests, "failed": min(lost, failed)}


def _histogram(counted: list[Sample], names: str) -> Histogram | None:
    within: dict[float, float] = defaultdict(float)
    for each in _named(counted, f"(?:{names})_bucket"):
        within[round(float(each.labels["le"]) * 1000, 6)] += each.value
    sums = _named(counted, f"(?:{names})_sum")
    return merged([Histogram(dict(within), _sum(sums) * 1000 if sums else math.nan)])
