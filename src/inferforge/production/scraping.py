"""One moment of a service's metrics, from its servers or from a Prometheus that scrapes them. It sends only GETs."""

import math
import os
import re
import time
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlencode

import msgspec

from inferforge.errors import BadInput
from inferforge.load.endpoint import Endpoint, Unreachable, call
from inferforge.nodes.printed import Sample, parse
from inferforge.points.units import NUMBER
from inferforge.production import series

TIMEOUT = 10
NO_TARGET = "none of its targets matches the selector"
DOWN = "Prometheus cannot scrape it"


class Source(NamedTuple):
    """`urls` are read directly. With none, `selector` picks targets of the `prometheus`."""

    urls: Sequence[str] = ()
    prometheus: str | None = None
    selector: str | None = None
    key_env: str | None = None  # the variable that holds a bearer token


class Page(NamedTuple):
    """One server at one time. With a `problem`, it has no samples."""

    at: float
    samples: list[Sample]
    problem: str = ""


Scrape = dict[str, Page]  # by server


def scrape(source: Source, ago: float = 0) -> Scrape:
    """A server that cannot be read is a Page with a problem. Only a Prometheus can tell of some seconds `ago`."""
    from concurrent.futures import ThreadPoolExecutor

    key = os.environ.get(source.key_env, "").strip() if source.key_env else None
    if key == "":
        raise BadInput(f"the variable {source.key_env} is not set.", "Set it to the key of the service's metrics.")
    if source.prometheus and not source.urls:
        return _targets(Endpoint(url=source.prometheus, api_key=key), source.selector or "", time.time() - ago)
    endpoints = [Endpoint(url=url, api_key=key) for url in source.urls]
    named = {str(each.address).removesuffix("/metrics"): each for each in endpoints}
    with ThreadPoolExecutor(32) as pool:
        return dict(zip(named, pool.map(_server, named.values()), strict=True))


def _server(endpoint: Endpoint) -> Page:
    try:
        status, body = call(endpoint, "" if endpoint.address.root.endswith("/metrics") else "/metrics", timeout=TIMEOUT)
    except Unreachable as error:
        return Page(time.monotonic(), [], _silence(error))
    if status != 200:
        hint = "; SGLang needs --enable-metrics, and llama-server --metrics" if status in (404, 501) else ""
        return Page(time.monotonic(), [], f"its metrics answer HTTP {status}{hint}")
    return _page(time.monotonic(), parse(body, series.NAMES))


def _silence(error: Unreachable) -> str:
    return "no answer: " + error.message.partition(": ")[2].rstrip(".")


def _page(at: float, samples: list[Sample] | None) -> Page:
    def sound(sample: Sample) -> bool:
        edge = not sample.name.endswith("_bucket") or re.fullmatch(rf"\+Inf|{NUMBER}", sample.labels.get("le", ""))
        return bool(edge) and 0 <= sample.value < 1e30

    if samples is None or not all(sound(each) for each in samples if series.is_counter(each.name)):
        return Page(at, [], "its metrics cannot be read")
    samples = list(filter(sound, samples))
    if not series.role(samples):
        return Page(at, [], "it has no metrics of SGLang, vLLM, llama.cpp or sglang-router")
    return Page(at, samples)


class _Series(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, float]

    @property
    def target(self) -> str:
        return f"{self.metric.get('job', '')}/{self.metric.get('instance', '')}"


class _Vector(msgspec.Struct):
    result: list[_Series]


class _Answer(msgspec.Struct):
    data: _Vector | None = None
    error: str = ""
    warnings: list[str] = []  # the answer may be partial


def _query(endpoint: Endpoint, query: str, at: float) -> list[_Series]:
    asked = urlencode({"query": query, "time": f"{at:.3f}", "timeout": f"{TIMEOUT}s"})
    try:
        status, body = call(endpoint, f"/api/v1/query?{asked}", timeout=TIMEOUT)
    except Unreachable as error:
        raise Unreachable(_silence(error)) from None
    try:
        answer = msgspec.json.decode(body, type=_Answer, strict=False)
    except (ValueError, RecursionError, msgspec.DecodeError):
        answer = _Answer()
    if status != 200 or not answer.data or answer.warnings:
        said = endpoint.quotable(" ".join([answer.error, *answer.warnings]))
        raise Unreachable(f"its query API answers HTTP {status}: {said or 'not as Prometheus does'}")
    return answer.data.result


def _targets(endpoint: Endpoint, selector: str, at: float) -> Scrape:
    """Raw counters, and not `rate()`, so that the same arithmetic gives the figures either way."""
    matchers, name = selector.strip().removeprefix("{").removesuffix("}"), str(endpoint.address)
    try:
        scraped = {each.target: each.value[1] for each in _query(endpoint, f"timestamp(up{{{matchers}}})", at)}
        found = _query(endpoint, f'{{__name__=~"up|{series.NAMES}",{matchers}}}', at) if scraped else []
    except Unreachable as error:
        return {name: Page(at, [], error.message)}
    pages: dict[str, list[Sample]] = {target: [] for target in scraped}
    for each in found:
        # Where a target's label has the name of a series' own, Prometheus renames the latter.
        own = {key.removeprefix("exported_"): text for key, text in each.metric.items() if key.startswith("exported_")}
        pages.get(each.target, []).append(Sample(each.metric.get("__name__", ""), each.metric | own, each.value[1]))
    return {
        endpoint.quotable(target): _page(scraped[target], samples)
        if math.isfinite(scraped[target]) and any(each.name == "up" and each.value for each in samples)
        else Page(at, [], DOWN)
        for target, samples in pages.items()
    } or {name: Page(at, [], NO_TARGET)}
