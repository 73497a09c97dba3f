"""The demo's engine and model, kept in the user's cache. Every step can be broken off and taken up again."""

import os
import sys
import sysconfig
from pathlib import Path

from inferforge.errors import ForgeError
from inferforge.launch.base import Spec, wait
from inferforge.launch.local import LocalLauncher
from inferforge.progress import Labelled, Progress
from inferforge.records.blobs import digest
from inferforge.records.files import cache_folder, locked, write_whole

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = Path(__file__).with_name("files")
_DOWNLOAD = """
import sys, huggingface_hub
wanted = ["*.json", "*.txt", "*.safetensors"]
huggingface_hub.snapshot_download(sys.argv[1], local_dir=sys.argv[2], allow_patterns=wanted)
"""


def engine_python(engine: str, progress: Progress) -> Path:
    """The interpreter of an environment that has `engine`."""
    requirements = FILES / f"{engine}-requirements.txt"
    version = f"{sysconfig.get_python_version()}-{digest(requirements.read_bytes())[:8]}"
    folder = cache_folder() / "demo" / f"{engine}-{version}"
    python = folder / "bin" / "python"
    packages = sysconfig.get_path("purelib", "venv", {"base": str(folder), "platbase": str(folder)})
    # Most of the files are never imported, and the first launch compiles the others.
    pip = [str(python), "-m", "pip", "install", "--disable-pip-version-check", "--progress-bar=off", "--no-compile"]
    steps = {
        "making an environment": [sys.executable, "-m", "venv", "--clear", str(folder)],
        "installing PyTorch and the engine's dependencies": [*pip, "-r", str(requirements)],
    }
    if engine == "sglang":
        # SGLang's own dependencies are CUDA builds. It imports torchvision, of which no later release loads
        # beside a CPU build of torch; this one has wheels up to Python 3.11, and only its Python is used.
        any_python = ["--python-version=3.11", "--only-binary=:all:", "--upgrade", f"--target={packages}"]
        steps["installing SGLang"] = [*pip, "--no-deps", "sglang==0.5.23"]
        steps["installing torchvision"] = [*pip, "--no-deps", *any_python, "torchvision==0.16.2"]
        steps["standing in for SGLang's CPU kernels"] = ["cp", str(FILES / "sgl_kernel.py"), packages]
    _make(folder, steps, progress)
    if engine == "sglang":
        _add_quick_start(Path(packages))
    return python


def _add_quick_start(packages: Path) -> None:
    files = {
        "quick_models/llama.py": b"from sglang.srt.models.llama import EntryClass\n",
        "quick_start.py": (FILES / "quick_start.py").read_bytes(),
        "quick_start.pth": b'import os; "DEMO_QUICK_START" in os.environ and __import__("quick_start")\n',
    }
    for name, data in files.items():
        if not (packages / name).exists() or (packages / name).read_bytes() != data:
            write_whole(packages / name, data)


def model_folder(progress: Progress) -> Path:
    folder = cache_folder() / "demo" / MODEL.rpartition("/")[2]
    _make(
        folder,
        {f"downloading {MODEL} (270 MB)": [sys.executable, "-c", _DOWNLOAD, MODEL, str(folder)]},
        progress,
    )
    return folder


def _make(folder: Path, steps: dict[str, list[str]], progress: Progress) -> None:
    """Run the steps, unless they have all been run. pip's cache and the hub's make a second go short."""
    with locked(folder.with_name(f"{folder.name}.lock")):
        if (folder / "complete").exists():
            return
        for what, argv in steps.items():
            progress.step(what)
            _run(argv, what, Labelled(progress, what))
        (folder / "complete").touch()


def _run(argv: list[str], what: str, progress: Progress) -> None:
    runs = cache_folder() / "demo" / "runs"
    run = LocalLauncher(runs).start(os.urandom(4).hex(), Spec(argv=argv, cwd=str(runs), patience=0))
    ending = wait(run, progress)
    if not ending or ending.code != 0:
        hint = "Run the demo again to retry. Where SGLang cannot be installed, add: --engine transformers"
        raise ForgeError(f"{what} failed. The end of its log:\n{run.output(15).rstrip()}", hint)
