"""What other benchmark tools write, in our names and units.

Only what is named here is taken from a file, so its keys, prompts and replies never are. Our `tpot` is the time per
token after the first, and `itl` the gap between two chunks. AIPerf and guidellm call the former inter-token latency.
"""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from inferforge.config.text import decode
from inferforge.errors import BadInput
from inferforge.points.dimensions import plain
from inferforge.points.metrics import SERVING, STATISTICS, THROUGHPUTS
from inferforge.points.units import SECONDS, scale

Data = dict[str, Any]
T = TypeVar("T")
TRAFFIC = "scenario.traffic."
DATASET, ARRIVALS = f"{TRAFFIC}dataset", f"{TRAFFIC}arrivals"
KNOWN = "Give a file as SGLang, vllm bench serve, AIPerf or guidellm wrote it, or a CSV with a column like input_len."
MAX_RUNS = 10_000  # in one file
_MS = {unit: 1000 * size for unit, size in SECONDS.items()} | {"sec": 1000.0}


class Run(NamedTuple):
    """One cell, as a file has it. A value that is None is not known."""

    tool: str
    axes: Data
    metrics: Data
    dimensions: Data
    version: str | None = None
    name: str | None = None
    server: Data | None = None  # what SGLang said of itself
    whole: tuple[str, ...] = (TRAFFIC,)  # see `Imported`


def read(data: bytes, name: str) -> tuple[list[Run], Any]:
    """The runs in a file, which is recognised by its content; and the file's numbers."""
    from inferforge.journal.table import read_table

    text = decode(data, name)
    if text.lstrip().startswith(("{", "[")):
        documents = _few(_documents(text, name), name)
    elif re.match(r'\s*"?Metric"?,"?(avg|Value)\b', text):
        documents = [(name, _aiperf_csv(text, name))]
    elif re.match(r'\s*"?Metric"?[;\t]"?(avg|Value)\b', text):
        message = f"{name}:1: this is AIPerf's table, saved again without commas, which may have changed its figures."
        raise BadInput(message, "Give the file as AIPerf wrote it, or its JSON.")
    else:
        runs = _few(map(_tidy, read_table(data, name)), name)
        return runs, [run.axes | run.metrics for run in runs]
    runs = []
    for place, document in documents:
        reader = next((reader for key, reader in _READERS.items() if key in document), None)
        if not reader:
            raise BadInput(f"{place}: these are no results that import knows.", KNOWN)
        try:
            runs += map(_tidy, reader(document))
        except (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else "a field has another form than expected"
            raise BadInput(f"{place}: {cause}.", "Give the file as the tool wrote it, or a CSV table.") from None
    return runs, _numbers([document for _, document in documents])


def _few(runs: Iterable[T], name: str) -> list[T]:
    if len(found := list(islice(runs, MAX_RUNS + 1))) > MAX_RUNS:
        raise BadInput(f"{name} has more than {MAX_RUNS:,} runs.", "Split it.")
    return found


def _documents(text: str, name: str) -> Iterator[tuple[str, Data]]:
    """Each object, however they are laid out. The tools write Infinity, which strict parsers refuse."""
    decoder, start, line, before, end = json.JSONDecoder(), re.compile(r"\S"), 1, 0, 0
    while found := start.search(text, end):
        line, before = line + text.count("\n", before, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, before)
        except (ValueError, RecursionError) as error:
            place = f"{name}:{getattr(error, 'lineno', line)}"
            raise BadInput(f"{place}: this is not whole JSON.", "If a run was cut short, remove its line.") from None
        for each in value if isinstance(value, list) else [value]:
            yield f"{name}:{line}", each if isinstance(each, dict) else {}


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e100


def _numbers(value: Any, depth: int = 16) -> Any:
    from inferforge.guard.secrets import is_secret_name

    if isinstance(value, dict) and depth:
        inner = {
            key: _numbers(each, depth - 1)
            for key, each in value.items()
            if key.isprintable() and not is_secret_name(key)
        }
        return {key: each for key, each in inner.items() if each is not None} or None
    if isinstance(value, list) and depth:
        return [kept for each in value if (kept := _numbers(each, depth - 1)) is not None] or None
    return value if _is_number(value) else None


def _tidy(run: Run) -> Run:
    """The tools write 0 for what they did not measure. Only a share can truly be 0."""
    metrics = {
        name: float(value)
        for name, value in run.metrics.items()
        if _is_number(value) and (value > 0 or (value == 0 and SERVING[name].unit == "share"))
    }
    axes = {axis: v for axis, v in run.axes.items() if v and (_is_number(v) or axis == "resolution")}
    plain(run)  # raises for text that cannot be stored
    dimensions = {name: value for name, value in run.dimensions.items() if value is not None}
    return run._replace(axes=axes, metrics=metrics, dimensions=dimensions, version=str(run.version or "") or None)


def _per(amount: float | None, count: float | None) -> float | None:
    return amount / count if amount is not None and count else None


def _lengths(metrics: Data, requests: float | None) -> Data:
    """The mean lengths that were measured, for a file that does not say which were asked for."""
    return {f"{side}_len": round(_per(metrics[f"{side}_tokens"], requests) or 0) for side in ("input", "output")}


def _api(word: str) -> str | None:
    return "chat" if "chat" in word else "completions" if re.search(r"completions|^(openai|vllm)$|oai$", word) else None


def _bench_serving(run: Data, e2e: str, failed: int | None) -> tuple[Data, Data]:
    """The axes and metrics that SGLang's benchmark and vLLM's have in common."""
    metrics = {name: run.get(name) for name in (*THROUGHPUTS, "accept_length")} | {
        f"{ours}.{statistic}": run.get(f"{'median' if statistic == 'p50' else statistic}_{theirs}_ms")
        for ours, theirs in {"ttft": "ttft", "tpot": "tpot", "itl": "itl", "e2e": e2e}.items()
        for statistic in STATISTICS
    }
    metrics |= {f"{side}_tokens": run.get(f"total_{side}_tokens") for side in ("input", "output")}
    sent = run["completed"] + (failed or 0)
    metrics["error_rate"] = _per(failed, sent)
    at_once = sent if str(run.get("request_rate")) == "inf" else None
    load = {"concurrency": run.get("max_concurrency") or at_once, "rate": run.get("request_rate")}
    return _lengths(metrics, run["completed"]) | load, metrics


def _sglang(run: Data) -> Iterator[Run]:
    failed = len(run["errors"]) - run["completed"] if "errors" in run else None
    axes, metrics = _bench_serving(run, "e2e_latency", failed)
    metrics["cache_hit_rate"] = _per(run.get("cache_report", {}).get("cache_hit_rate_pct"), 100)
    dataset = run["dataset_name"]
    if dataset.startswith("random") and run["random_range_ratio"] == 1:
        axes, dataset = axes | {"input_len": run["random_input_len"], "output_len": run["random_output_len"]}, None
    elif dataset.startswith("random"):  # the lengths that it names are only the greatest
        dataset = f"random, range ratio {run['random_range_ratio']:g}"
    dimensions = {DATASET: dataset, "scenario.api": "generate" if run["backend"] == "sglang" else _api(run["backend"])}
    dimensions[ARRIVALS] = "trace" if run.get("request_rate") == "trace" else None
    yield Run("sglang-bench", axes, metrics, dimensions, name=run.get("tag"), server=dict(run.get("server_info") or {}))


def _vllm(run: Data) -> Iterator[Run]:
    axes, metrics = _bench_serving(run, "e2el", run["num_prompts"] - run["completed"])
    metrics["input_throughput"] = _per(metrics["input_tokens"], run["duration"])
    metrics["total_throughput"] = run.get("total_token_throughput")
    burstiness = run.get("burstiness", 1) if _is_number(axes["rate"]) else 1
    arrivals = run.get("ramp_up_strategy") or (None if burstiness == 1 else f"burstiness {burstiness}")
    dimensions = {"model.id": run["model_id"], "scenario.api": _api(run.get("backend", "")), ARRIVALS: arrivals}
    yield Run("vllm-bench", axes, metrics, dimensions, name=run.get("label"), whole=(ARRIVALS,))


_AIPERF_LATENCIES = {
    "ttft": "time_to_first_token",
    "ttfa": "time_to_first_output_token",
    "tpot": "inter_token_latency",
    "itl": "inter_chunk_latency",
    "e2e": "request_latency",
}


def _aiperf(run: Data) -> Iterator[Run]:
    def mean(key: str, field: str = "avg") -> Any:
        return (run.get(key) or {}).get(field)

    done, failed = mean("request_count") or 0, mean("error_request_count") or 0  # it leaves out a count of none
    metrics = {f"{side}_throughput": mean(f"{side}_token_throughput") for side in ("input", "output", "total")}
    metrics |= {f"{side}_tokens": mean(f"{side}_sequence_length", "sum") for side in ("input", "output")}
    metrics["request_throughput"] = _per(done, mean("benchmark_duration")) or mean("request_throughput")
    metrics["error_rate"] = _per(failed, done + failed)
    for ours, theirs in _AIPERF_LATENCIES.items():
        for statistic in STATISTICS:
            if value := mean(theirs, "avg" if statistic == "mean" else statistic):
                metrics[f"{ours}.{statistic}"] = value * scale(run[theirs]["unit"], _MS)
    config = run.get("input_config") or {}
    phase: Data = next((each for each in config.get("phases", ()) if each.get("kind") != "warmup"), {})
    dataset: Data = next(iter(config.get("datasets", ())), {})
    axes = {"concurrency": phase.get("concurrency"), "rate": phase.get("rate")}
    for side, short in (("input", "isl"), ("output", "osl")):
        asked = dataset.get("prompts", {}).get(short, {}).get("mean")
        axes[f"{side}_len"] = round(asked or mean(f"{side}_sequence_length") or 0)
    dimensions = {
        "model.id": ", ".join(each["name"] for each in config.get("models", {}).get("items", ())) or None,
        "scenario.api": _api(config.get("endpoint", {}).get("type", "")),
        DATASET: None if dataset.get("type") == "synthetic" else dataset.get("type"),
        ARRIVALS: None if phase.get("type") in ("concurrency", "poisson") else phase.get("type"),
    }
    yield Run("aiperf", axes, metrics, dimensions, run.get("aiperf_version"), whole=(TRAFFIC,) * bool(config))


def _aiperf_csv(text: str, name: str) -> Data:
    """Its tables, in the form of its JSON."""
    found: Data = {"aiperf_version": None}
    header: list[str] = []
    rows = csv.reader(text.split("\n"))
    try:
        for first, *rest in filter(any, rows):
            if first == "Metric" or "Metric" in rest:
                header = ["avg" if each == "Value" else each for each in rest] if first == "Metric" else []
            elif header:  # and not a table of GPU telemetry
                title, _, unit = first.removesuffix(")").partition(" (")
                values = {key: float(each) for key, each in zip(header, rest, strict=False) if each not in ("", "N/A")}
                found[title.lower().replace(" ", "_")] = values | {"unit": unit}
    except (ValueError, csv.Error):
        raise BadInput(f"{name}:{rows.line_num}: a figure is no number.", "Give the file as AIPerf wrote it.") from None
    return found


def _guidellm(report: Data) -> Iterator[Run]:
    asked: Data = next(iter(report.get("config", {}).get("spec", {}).get("data", ())), {})
    for run in report["benchmarks"]:
        tables = {key: each for key, each in run["metrics"].items() if isinstance(each, dict)}
        of = {key: each["successful"] for key, each in tables.items() if "successful" in each}
        done, failed = of["request_totals"], run["metrics"]["request_totals"]["errored"]
        metrics = {
            "output_throughput": of["output_tokens_per_second"]["mean"],
            "input_throughput": of.get("prompt_tokens_per_second", {}).get("mean"),
            "total_throughput": of["tokens_per_second"]["mean"],
            "request_throughput": _per(done, run["duration"]),  # its own mean loses requests that end together
            "input_tokens": of["prompt_token_count"]["total_sum"],
            "output_tokens": of["output_token_count"]["total_sum"],
            "error_rate": _per(failed, done + failed),
        }
        # Its time_per_output_token_ms has the first token in it, and so is none of ours.
        for ours, theirs in (_AIPERF_LATENCIES | {"itl": ""}).items():
            if summary := of.get(theirs) or of.get(f"{theirs}_ms"):
                values, size = summary | summary["percentiles"], 1000 if theirs in of else 1
                metrics |= {f"{ours}.{statistic}": size * values.get(statistic, 0) for statistic in STATISTICS}
        strategy, backend = run["config"]["strategy"], run["config"]["backend"]
        axes = _lengths(metrics, done) | {"rate": strategy.get("rate")}
        axes |= {"concurrency": None if axes["rate"] else strategy.get("max_concurrency")}
        if is_synthetic := asked.get("kind") == "synthetic_text":
            axes |= {"input_len": asked["prompt_tokens"], "output_len": asked["output_tokens"] or axes["output_len"]}
        dimensions = {
            "model.id": backend.get("model") or None,
            "scenario.api": _api(backend.get("request_format") or ""),
            DATASET: None if is_synthetic else asked.get("kind"),
            ARRIVALS: strategy["type_"] if strategy["type_"] in ("constant", "trace") else None,
        }
        yield Run("guidellm", axes, metrics, dimensions, report["metadata"].get("guidellm_version"))


_READERS: dict[str, Callable[[Data], Iterator[Run]]] = {  # by a key that only that tool writes
    "aiperf_version": _aiperf,
    "benchmarks": _guidellm,
    "tokenizer_id": _vllm,
    "random_range_ratio": _sglang,
}
