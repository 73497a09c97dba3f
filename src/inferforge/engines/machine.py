"""This machine's accelerators and toolchain."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from inferforge.engines.base import server_env
from inferforge.guard.secrets import resolve
from inferforge.launch.base import Confines
from inferforge.points.schema import Point
from inferforge.workspace.builds import Toolchain


def gpu_names(field: str = "name") -> list[str]:
    """The NVIDIA GPUs here; empty if there are none or we cannot tell."""
    with suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
        return subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout.splitlines()
    return []


def has_gpu() -> bool:
    """Of any make."""
    return bool(gpu_names()) or sys.platform == "darwin" or any(Path("/dev/dri").glob("renderD*"))


def interpreter(python: str | None, root: Path) -> str:
    """A `python` setting as a program: a name on the PATH, or a path that starts at the root or at ~."""
    return str((root / Path(python).expanduser()).absolute()) if python and os.sep in python else python or "python3"


def toolchain(point: Point | None, root: Path, fence: Confines | None) -> Toolchain:
    """What a build must suit, to run at this Point on this machine."""
    if not point:
        return Toolchain("python3", {}, None, "", fence)
    gpu = "" if point.accelerator.is_cpu else ",".join(sorted(set(gpu_names("compute_cap")))) or point.accelerator.model
    env = {name: resolve(value) for name, value in server_env(point).items()}
    return Toolchain(interpreter(point.runtime.python, root), env, point.runtime.image, gpu, fence)
