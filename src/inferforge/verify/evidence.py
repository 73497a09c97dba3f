"""What a verdict rests on: the tool, the machine, and every launch and run."""

import os
import platform
from functools import cache
from pathlib import Path
from typing import Any

from inferforge import __version__
from inferforge.engines.machine import gpu_names
from inferforge.guard.secrets import is_secret_name, redact
from inferforge.points.schema import Point
from inferforge.records.blobs import digest
from inferforge.tasks.contract import Contract
from inferforge.verify.checks.base import Setting
from inferforge.verify.sample import ARMS
from inferforge.verify.trial import Trial

_RELEVANT_ENV = ("SGLANG_", "SGL_", "VLLM_", "CUDA_", "NCCL_", "OMP_", "TORCH", "PYTORCH_", "TRITON_")


@cache
def tool_version() -> str:
    """The release, and a hash of the code that measures and judges (V3)."""
    package = Path(__file__).parent.parent
    files = sorted(path for part in ("engines", "load", "verify") for path in (package / part).rglob("*.py"))
    return f"{__version__}+{digest(b''.join(path.read_bytes() for path in files))[:8]}"


def evidence(contract: Contract, setting: Setting, trials: list[tuple[list[Point], Trial]]) -> dict[str, Any]:
    inherited = {k: redact(v) for k, v in os.environ.items() if k.startswith(_RELEVANT_ENV) and not is_secret_name(k)}
    return {
        "tool": tool_version(),
        "machine": {
            "platform": platform.platform(),
            "cpus": os.cpu_count(),
            "gpus": gpu_names(),
            "env": inherited,
        },
        "datasets": contract.files,
        "builds": setting.code.builds if setting.code else {},
        "trials": [
            {
                "points": dict(zip(ARMS, points, strict=False)),
                "launches": trial.runs.launches,
                "runs": list(trial.runs.made.values()),
                "controls": trial.controls,
            }
            for points, trial in trials
        ],
    }
