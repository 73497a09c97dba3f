"""One run of the load generator against a URL. It stores nothing, so it needs no Point and no role."""

import os
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from inferforge.config import datasets
from inferforge.load import bench as load
from inferforge.load.endpoint import Endpoint, served_model
from inferforge.load.tokenizer import open_tokenizer
from inferforge.load.workload import Workload
from inferforge.points.traffic import default_requests, with_defaults
from inferforge.progress import Progress


def bench(
    url: str,
    dataset: Path | None,
    progress: Progress,
    *,
    model: str = "",
    api: Literal["chat", "completions"] = "chat",
    api_key: str | None = None,
    timeout: float = 600,
    tokenizer: str = "",
    **traffic: Any,
) -> tuple[Workload, load.Report]:
    """`traffic` holds fields of a Workload."""
    endpoint = Endpoint(url=url, api=api, api_key=api_key, timeout=timeout)
    prompts = datasets.read_prompts(datasets.read_file(dataset), str(dataset)) if dataset else ()
    traffic = with_defaults(traffic, has_dataset=bool(dataset))
    traffic.setdefault("requests", default_requests(traffic.get("concurrency"), traffic.get("rate")))
    traffic.setdefault("seed", int.from_bytes(os.urandom(4)))  # a fixed one would meet a warm cache next time
    workload = Workload(prompts=prompts, **traffic)
    exact = open_tokenizer(tokenizer) if tokenizer else None
    return workload, load.bench(replace(endpoint, model=model or served_model(endpoint)), workload, exact, progress)
