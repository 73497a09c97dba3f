"""How a service is doing: figures from scrapes of its metrics, named as `bench` names them.

before = scrape(source(service)); …; figures = between(before, scrape(source(service)))
verdict(judge(service.watch, figures))      # both in production.watch
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

import msgspec

from inferforge.config.forge import Service
from inferforge.nodes.printed import Sample
from inferforge.points.metrics import STATISTICS
from inferforge.points.watch import METRICS
from inferforge.production import series
from inferforge.production.scraping import Page, Scrape, Source, scrape
from inferforge.production.series import Histogram, Tally

__all__ = ["Figures", "Scrape", "Source", "between", "by_server", "scrape", "source"]


class Figures(msgspec.Struct, frozen=True):
    values: dict[str, float | None]  # all of METRICS. None is what was not seen
    # A percentile is an estimate. What is certain is its bucket: above the first, and at most the second, if any.
    buckets: dict[str, tuple[float, float | None]] = {}
    gaps: list[str] = []  # what the figures miss: a server that was silent, or that restarted
    unhealthy: list[str] = []  # the workers that a router has given up on
    seconds: float = 0


def source(service: Service) -> Source:
    """Its own metrics if it names them, else its Prometheus, else those at its URL."""
    urls = [*([service.metrics] if isinstance(service.metrics, str) else service.metrics or ()), *service.replicas]
    if not urls and not service.prometheus and service.url:
        urls = [service.url]
    return Source(urls, service.prometheus, service.selector, service.key_env)


def between(*scrapes: Scrape) -> Figures:
    """All the servers together, from the first scrape to the last. Levels, such as `queue`, are the highest seen."""
    steps: list[list[Tally]] = []
    gaps: dict[str, str] = {}
    seconds, restarts = 0.0, 0
    for before, after in pairwise(scrapes):
        tallies, spans = [], []
        for name in before | after:
            old, new = before.get(name), after.get(name)
            if not old or not new or old.problem or new.problem:
                problem = (new and new.problem) or (old and old.problem)
                gaps[name] = problem or "it was there for only part of the time"
                continue
            counted, restarted = _rise(old, new)
            if restarted:
                restarts, gaps[name] = restarts + 1, "it restarted, and lost some of its counts"
            tallies.append(series.tally(series.role(new.samples) or "", counted, new.samples))
            spans.append(new.at - old.at)
        steps.append(tallies)
        seconds += sum(spans) / len(spans) if spans else 0
    for name, last in scrapes[-1].items():
        if name not in gaps and last.at <= scrapes[0].get(name, last).at:
            gaps[name] = "it has no new sample"
    tallies = [each for step in steps for each in step]
    values, buckets = _counted(tallies, seconds)
    for name in series.LEVELS:
        parts = [[each.levels[name] for each in step if name in each.levels] for step in steps]
        values[name] = max((series.level(name, each) for each in parts if each), default=None)
    values["restarts"] = restarts if tallies else None
    unhealthy = sorted({worker for each in tallies for worker in each.unhealthy})
    return Figures(values, buckets, [f"{name}: {gap}" for name, gap in gaps.items()], unhealthy, seconds)


def by_server(*scrapes: Scrape) -> dict[str, Figures]:
    names = dict.fromkeys(name for each in scrapes for name in each)
    return {name: between(*({name: each[name]} if name in each else {} for each in scrapes)) for name in names}


def _rise(old: Page, new: Page) -> tuple[list[Sample], bool]:
    """What each counter gained, and whether the server restarted: then all that it has counted is new."""

    def key(sample: Sample) -> object:
        return sample.name, frozenset(sample.labels.items())

    was, now = ({key(each): each.value for each in page.samples} for page in (old, new))
    restarted = any(
        now.get(key(each), -1 if each.value else 0) < each.value
        if series.is_counter(each.name)
        else re.fullmatch(series.BIRTHMARKS, each.name) and now.get(key(each), each.value) != each.value
        for each in old.samples
    )
    start = {} if restarted else was
    return [
        each._replace(value=each.value - start.get(key(each), 0) if series.is_counter(each.name) else 0)
        for each in new.samples
    ], restarted


def _counted(
    tallies: Sequence[Tally], seconds: float
) -> tuple[dict[str, float | None], dict[str, tuple[float, float | None]]]:
    """A router, a prefill worker and a decode worker all count the same request, so only one kind is believed."""
    roles: dict[str, list[Tally]] = defaultdict(list)
    for each in tallies:
        roles[each.role].append(each)
    whole = roles["server"] + roles["decode"] or roles["prefill"]
    caching, engines = roles["server"] + roles["prefill"], roles["server"] + roles["prefill"] + roles["decode"]

    def total(name: str, among: Iterable[Tally]) -> float | None:
        known = [each.counts[name] for each in among if name in each.counts]
        return sum(known) if known else None

    def share(part: str, of: str, among: list[Tally]) -> float | None:
        among = [each for each in among if part in each.counts]
        below = total(of, among)
        return min(1, (total(part, among) or 0) / below) if below else None

    values: dict[str, float | None] = dict.fromkeys(METRICS)
    values |= {name: total(name, whole) for name in ("requests", "input_tokens", "output_tokens")}
    values |= {name: total(name, engines) for name in ("retractions", "transfer_failures")}
    if (routed := total("requests", roles["router"])) is not None:
        values["requests"] = routed
    # A router's retries hide a failing worker, and a worker never hears of what the router refused.
    rates = [share("failed", "requests", among) for among in (roles["router"], whole, roles["prefill"])]
    values["error_rate"] = max((rate for rate in rates if rate is not None), default=None)
    values["server_cache_hit_rate"] = share("cached", "cacheable", caching)
    asked, given, requests = values["input_tokens"], values["output_tokens"], values["requests"]
    served = requests and requests - (total("failed", whole if routed is None else roles["router"]) or 0)
    both = None if asked is None or given is None else asked + given
    for name, count in {"input": asked, "output": given, "total": both, "request": served}.items():
        values[f"{name}_throughput"] = count / seconds if count is not None and seconds > 0 else None
    buckets: dict[str, tuple[float, float | None]] = {}
    for name in series.HISTOGRAMS:
        among = engines if name == "queue_time" else whole or roles["router"]
        if found := series.merged(each.histograms[name] for each in among if name in each.histograms):
            values[f"{name}.mean"] = None if math.isnan(found.total) else found.total / found.within[math.inf]
            for statistic in STATISTICS[1:]:
                figure = f"{name}.{statistic}"
                values[figure], buckets[figure] = _percentile(found, 100 if statistic == "max" else int(statistic[1:]))
    return values, buckets


def _percentile(histogram: Histogram, percent: int) -> tuple[float, tuple[float, float | None]]:
    """Interpolated as Prometheus does it, with its bucket. Beyond the last edge, the estimate is that edge."""
    rank, low, below = percent * histogram.within[math.inf] / 100, 0.0, 0.0
    for edge, within in histogram.within.items():
        if within >= rank and edge < math.inf:
            return low + (edge - low) * (rank - below) / (within - below), (low, edge)
        if edge < math.inf:
            low, below = edge, within
    return low, (low, None)
