"""Runs `iforge bench`, SGLang's client and vLLM's client on the same traffic, each as a whole process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil

# The peers' names for the figures that are compared.
PEER_KEYS = {
    "output_throughput": "output_throughput",
    "output_tokens": "total_output_tokens",
    "ttft.mean": "mean_ttft_ms",
    "ttft.p50": "median_ttft_ms",
    "tpot.mean": "mean_tpot_ms",
    "tpot.p50": "median_tpot_ms",
    "itl.p99": "p99_itl_ms",
}
OFFLINE = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
MOST_FOREIGN_CORES = 0.05
ATTEMPTS = 20


@dataclass(frozen=True)
class Traffic:
    url: str
    model: str
    tokenizer: str
    input_len: int
    output_len: int
    concurrency: int
    requests: int
    seed: int = 0


@dataclass(frozen=True)
class Result:
    figures: dict[str, float]
    cpu_seconds: float
    peak_mb: float
    problems: list[str]


def iforge(program: str, traffic: Traffic, core: int | None = None) -> Result:
    options = {
        "--model": traffic.model,
        "--tokenizer": traffic.tokenizer,
        "--input-len": traffic.input_len,
        "--output-len": traffic.output_len,
        "--concurrency": traffic.concurrency,
        "--requests": traffic.requests,
        "--seed": traffic.seed,
    }
    output, cpu, memory = _run([program, "bench", traffic.url, "--json"], options, core)
    report = json.loads(output)
    return Result(report["metrics"], cpu, memory, report["problems"] + list(report["errors"]))


def sglang(python: str, traffic: Traffic, core: int | None = None, dataset: Path | None = None) -> Result:
    """`dataset` is a file of conversations in ShareGPT's format."""
    generated = {
        "--dataset-name": "random-ids",
        "--random-range-ratio": 1,
        "--random-input-len": traffic.input_len,
        "--random-output-len": traffic.output_len,
    }
    given = {"--dataset-name": "sharegpt", "--dataset-path": dataset, "--sharegpt-output-len": traffic.output_len}
    options = {
        "--backend": "sglang-oai-chat",
        "--model": traffic.tokenizer,
        "--served-model-name": traffic.model,
        **(given if dataset else generated),
    }
    # Its warm-up sends the first measured prompt, which the server would then have cached.
    command = [python, "-m", "sglang.benchmark.serving", *(["--flush-cache"] if dataset else [])]
    return _peer(command, options, "--output-file", traffic, core)


def vllm(program: str, traffic: Traffic, core: int | None = None) -> Result:
    options = {
        "--backend": "openai-chat",
        "--endpoint": "/v1/chat/completions",
        "--model": traffic.model,
        "--tokenizer": traffic.tokenizer,
        "--dataset-name": "random",
        "--random-input-len": traffic.input_len,
        "--random-output-len": traffic.output_len,
    }
    command = [program, "bench", "serve", "--ignore-eos", "--save-result"]
    return _peer(command, options, "--result-filename", traffic, core)


def undisturbed(client: Callable[[Traffic], Result], traffic: Traffic) -> Result:
    """Run a client, and again if anything but it and the local server used the CPU. Its figures play no part."""
    port = urlsplit(traffic.url).port
    listeners = (c.pid for c in psutil.net_connections() if c.status == "LISTEN" and c.laddr.port == port)
    server = psutil.Process(next(listeners))

    def others_cpu() -> float:
        machine = psutil.cpu_times()
        served = sum(sum(process.cpu_times()[:2]) for process in (server, *server.children(recursive=True)))
        return sum(machine) - machine.idle - machine.iowait - served

    for _ in range(ATTEMPTS):
        began, before = time.monotonic(), others_cpu()
        result = client(traffic)
        foreign = (others_cpu() - before - result.cpu_seconds) / (time.monotonic() - began)
        if foreign <= MOST_FOREIGN_CORES:
            return result
        print(f"Repeating a run in which other work took {foreign:.2f} cores.", file=sys.stderr)
    sys.exit("This machine is too busy to measure on.")


def installed_iforge() -> str:
    return str(Path(sys.executable).with_name("iforge"))


def pinned(core: int | None) -> Callable[[], None] | None:
    """A `preexec_fn` that keeps a process on one core."""
    return None if core is None else lambda: os.sched_setaffinity(0, {core})


def _peer(command: list[str], options: dict, file_option: str, traffic: Traffic, core: int | None) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "result.json")
        shared = {
            "--base-url": traffic.url,
            "--num-prompts": traffic.requests,
            "--max-concurrency": traffic.concurrency,
            "--seed": traffic.seed,
            file_option: file,
        }
        _, cpu, memory = _run([*command, "--disable-tqdm"], options | shared, core)
        saved = json.loads(file.read_text())
    failed = traffic.requests - saved["completed"]
    figures = {ours: saved[theirs] for ours, theirs in PEER_KEYS.items()}
    return Result(figures, cpu, memory, [f"{failed} requests failed"] if failed else [])


def _run(command: list[str], options: dict, core: int | None) -> tuple[str, float, float]:
    """A process's output, its CPU seconds from start to exit, and its peak resident MB."""
    command = command + [str(word) for pair in options.items() for word in pair]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        process = subprocess.Popen(command, stdout=out, stderr=err, env=os.environ | OFFLINE, preexec_fn=pinned(core))
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        output = out.read()
        # iforge may exit with an error and still report, when it finds that it cannot trust the run.
        if process.returncode and '"metrics"' not in output:
            sys.exit(f"{' '.join(command)} failed:\n{output[-2000:]}{err.read()[-2000:]}")
    return output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
