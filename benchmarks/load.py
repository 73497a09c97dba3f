"""Compares `iforge bench` with SGLang's and vLLM's clients on a server whose timing is known. Linux only.

The server and the client get a core each. The clients take turns, and each figure is the median of the
repeats. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from urllib.request import ProxyHandler, build_opener

import peers

COLUMNS = ("TTFT p50 ms", "TPOT p50 ms", "ITL p99 ms", "tok/s", "CPU s", "peak MB")
# The most that iforge may show, as a share of the better peer's figure.
TARGETS = {"TTFT p50 ms": 1 / 10, "CPU s": 1 / 5, "peak MB": 1 / 4}
ITL_TOLERANCE = 0.25


def parse_options() -> argparse.Namespace:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("--tokenizer", required=True, help="a model's folder, or its name if it is cached")
    cli.add_argument("--sglang", metavar="PYTHON", help="a Python that has SGLang")
    cli.add_argument("--vllm", metavar="PROGRAM", help="the vllm command")
    cli.add_argument("--iforge", metavar="PROGRAM", default=peers.installed_iforge())
    cli.add_argument("--url", help="another paced server on this machine, in place of paced.py")
    cli.add_argument("--streams", type=int, default=1024)
    cli.add_argument("--rounds", type=int, default=2, help="requests for each stream")
    cli.add_argument("--input-len", type=int, default=32)
    cli.add_argument("--output-len", type=int, default=256)
    cli.add_argument("--step-ms", type=float, default=10)
    cli.add_argument("--repeats", type=int, default=3)
    options = cli.parse_args()
    if options.step_ms <= 0:
        cli.error("--step-ms must be above 0")
    return options


def start_server(stack: ExitStack, step_ms: float, core: int) -> str:
    command = [sys.executable, str(Path(__file__).with_name("paced.py")), "--step-ms", str(step_ms)]
    server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=peers.pinned(core)))
    stack.callback(server.terminate)
    return f"http://127.0.0.1:{int(server.stdout.readline())}"


def server_pace(url: str) -> str:
    with build_opener(ProxyHandler({})).open(f"{url}/gaps") as answer:
        pace = json.load(answer)
    return f"; as written: p50 {pace['p50']:.2f}, p99 {pace['p99']:.2f} ms" if pace.get("p50") else ""


def row(result: peers.Result) -> dict[str, float]:
    figures = [result.figures[key] for key in ("ttft.p50", "tpot.p50", "itl.p99", "output_throughput")]
    return dict(zip(COLUMNS, [*figures, result.cpu_seconds, result.peak_mb], strict=True))


def judge(table: dict[str, dict[str, float]], step_ms: float) -> bool:
    ours = table["iforge"]
    checks = [("ITL p99, off the truth by", abs(ours["ITL p99 ms"] / step_ms - 1), ITL_TOLERANCE)]
    if others := [figures for name, figures in table.items() if name != "iforge"]:
        for column, limit in TARGETS.items():
            best = min(figures[column] for figures in others)
            checks.append((f"{column}, of the better peer's", ours[column] / best, limit))
    for name, share, limit in checks:
        print(f"{name}: {share:.1%} (target {limit:.0%}) {'met' if share <= limit else 'MISSED'}")
    return all(share <= limit for _, share, limit in checks)


def main() -> int:
    options = parse_options()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    cores = sorted(os.sched_getaffinity(0))
    clients = {"iforge": partial(peers.iforge, options.iforge)}
    if options.sglang:
        clients["SGLang"] = partial(peers.sglang, options.sglang)
    if options.vllm:
        clients["vLLM"] = partial(peers.vllm, options.vllm)

    rows: dict[str, list[dict[str, float]]] = {name: [] for name in clients}
    sound = True
    with ExitStack() as stack:
        url = options.url or start_server(stack, options.step_ms, cores[0])
        traffic = peers.Traffic(
            url=url,
            model="paced",
            tokenizer=options.tokenizer,
            input_len=options.input_len,
            output_len=options.output_len,
            concurrency=options.streams,
            requests=options.streams * options.rounds,
        )
        for _ in range(options.repeats):
            for name, client in clients.items():
                result = peers.undisturbed(partial(client, core=cores[-1]), traffic)
                rows[name].append(row(result))
                shown = ", ".join(f"{column} {value:.1f}" for column, value in rows[name][-1].items())
                print(f"{name}: {shown}{server_pace(url)}", *result.problems, sep="\n  ", file=sys.stderr)
                sound = sound and not result.problems

    table = {name: {c: median(run[c] for run in runs) for c in COLUMNS} for name, runs in rows.items()}
    print("| Client | " + " | ".join(COLUMNS) + " |\n" + "|---" * (len(COLUMNS) + 1) + "|")
    for name, figures in table.items():
        print(f"| {name} | " + " | ".join(f"{value:,.1f}" for value in figures.values()) + " |")
    return 0 if judge(table, options.step_ms) and sound else 1


if __name__ == "__main__":
    sys.exit(main())
