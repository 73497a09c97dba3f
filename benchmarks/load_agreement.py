"""Checks that `iforge bench` and SGLang's own benchmark agree about an SGLang server on this machine.

In each repeat both clients send the same prompts to an empty cache, and they take turns to go first. They
agree on a figure if the 95% interval of the paired differences includes 0, and is narrow enough to mean
something. The exit status is 1 otherwise.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean, stdev

import peers
from scipy.stats import t as student

from inferforge.load.endpoint import Endpoint, call, served_model
from inferforge.load.prompts import Prompts
from inferforge.load.tokenizer import open_tokenizer
from inferforge.load.workload import Workload
from inferforge.progress import Progress

FIGURES = {"output_throughput": "Output tok/s", "ttft.mean": "Mean TTFT, ms", "tpot.mean": "Mean TPOT, ms"}
WIDEST_MARGIN = 0.15


def parse_options() -> argparse.Namespace:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("url")
    cli.add_argument("--tokenizer", required=True, help="the model's folder, or its name if it is cached")
    cli.add_argument("--sglang", metavar="PYTHON", required=True, help="a Python that has SGLang")
    cli.add_argument("--iforge", metavar="PROGRAM", default=peers.installed_iforge())
    cli.add_argument("--input-len", type=int, default=64)
    cli.add_argument("--output-len", type=int, default=32)
    cli.add_argument("--concurrency", type=int, default=4)
    cli.add_argument("--requests", type=int, default=16)
    cli.add_argument("--repeats", type=int, default=6)
    return cli.parse_args()


def write_prompts(traffic: peers.Traffic, file: Path) -> None:
    """Save the prompts that iforge will send, in ShareGPT's format."""
    workload = Workload(
        input_len=traffic.input_len,
        output_len=traffic.output_len,
        requests=traffic.requests,
        concurrency=traffic.concurrency,
        seed=traffic.seed,
    )
    prompts = Prompts(workload, open_tokenizer(traffic.tokenizer), Progress())
    talks = [{"conversations": [{"value": prompts[i]}, {"value": "-"}]} for i in range(traffic.requests)]
    file.write_text(json.dumps(talks))


def from_cold(client: Callable[[peers.Traffic], peers.Result], traffic: peers.Traffic) -> peers.Result:
    if call(Endpoint(url=traffic.url), "/flush_cache?timeout=60", method="POST", timeout=70)[0] != 200:
        sys.exit("The server did not flush its cache.")
    return client(traffic)


def compare(label: str, ours: list[float], theirs: list[float]) -> bool:
    changes = [a / b - 1 for a, b in zip(ours, theirs, strict=True)]
    margin = student.ppf(0.975, len(changes) - 1) * stdev(changes) / len(changes) ** 0.5
    spreads = " | ".join(f"{mean(values):.1f} ± {stdev(values):.1f}" for values in (ours, theirs))
    print(f"| {label} | {spreads} | {mean(changes):+.1%} ± {margin:.1%} |")
    return bool(abs(mean(changes)) <= margin <= WIDEST_MARGIN)


def main() -> int:
    options = parse_options()
    endpoint = Endpoint(url=options.url)
    traffic = peers.Traffic(
        url=str(endpoint.address),
        model=served_model(endpoint),
        tokenizer=options.tokenizer,
        input_len=options.input_len,
        output_len=options.output_len,
        concurrency=options.concurrency,
        requests=options.requests,
    )
    runs: dict[str, list[dict[str, float]]] = {"iforge": [], "SGLang": []}
    with tempfile.TemporaryDirectory() as folder:
        dataset = Path(folder, "prompts.json")
        clients = [
            ("iforge", partial(peers.iforge, options.iforge)),
            ("SGLang", partial(peers.sglang, options.sglang, dataset=dataset)),
        ]
        for seed in range(options.repeats):
            traffic = replace(traffic, seed=seed)
            write_prompts(traffic, dataset)
            for name, client in clients[:: -1 if seed % 2 else 1]:
                result = peers.undisturbed(partial(from_cold, client), traffic)
                if result.problems or result.figures["output_tokens"] != traffic.requests * traffic.output_len:
                    sys.exit(f"{name} did not do the work that was asked: {result}")
                runs[name].append(result.figures)
                print(name, *(f"{key} {result.figures[key]:.1f}" for key in FIGURES), file=sys.stderr)

    print("| Figure | iforge, mean ± SD | SGLang, mean ± SD | Difference, 95% interval |\n|---|---|---|---|")
    agreed = [
        compare(label, [run[key] for run in runs["iforge"]], [run[key] for run in runs["SGLang"]])
        for key, label in FIGURES.items()
    ]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
