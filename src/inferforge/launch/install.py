"""What a Node is sent, so that it needs neither pip nor the internet: this very package, its libraries and plug-ins."""

import io
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from functools import cache
from importlib.metadata import Distribution, distribution
from importlib.util import find_spec
from pathlib import Path

from inferforge import plugins
from inferforge.errors import ForgeError
from inferforge.launch import wire
from inferforge.progress import Progress
from inferforge.records.blobs import digest, fingerprint
from inferforge.records.files import cache_folder, locked

_NAME = "infer-forge"
_METADATA = ("METADATA", "entry_points.txt")


@cache
def _requirements() -> list[str]:
    """With the video extra, if it is installed here."""
    listed = (line.partition(";") for line in distribution(_NAME).requires or ())
    return [name for name, _, marker in listed if not marker or ("video" in marker and find_spec("av"))]


@cache
def _files() -> dict[str, bytes]:
    found = _package("inferforge", distribution(_NAME))
    for point in plugins.added():
        assert point.dist
        found |= _package(point.module.partition(".")[0], point.dist)
    return found


def _package(name: str, dist: Distribution) -> dict[str, bytes]:
    """A top-level package or module, wherever it is imported from, with its version and entry points."""
    found, spec = dict[str, bytes](), find_spec(name)
    for top in map(Path, (spec.submodule_search_locations or [str(spec.origin)]) if spec else ()):
        paths = sorted(path for path in (top, *top.rglob("*")) if path.is_file() and "__pycache__" not in path.parts)
        found |= {str(path.relative_to(top.parent)): path.read_bytes() for path in paths}
    folder = f"{dist.name.replace('-', '_')}-0.dist-info"
    return found | {f"{folder}/{file}": (dist.read_text(file) or "").encode() for file in _METADATA}


def keys() -> tuple[str, str]:
    """The names of the libraries and of the source. Another version is installed beside an older one."""
    return f"libraries-{fingerprint(_requirements())[:8]}", f"iforge-{digest(wire.encode(_files()))[:12]}"


def source() -> Iterator[bytes]:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in _files().items():
            archive.writestr(name, data)
    yield buffer.getvalue()


def wheels(system: dict[str, str], progress: Progress) -> Iterator[bytes]:
    """Those for the Node's Python and system. They are downloaded here, once."""
    folder = cache_folder() / "wheels" / fingerprint([_requirements(), system])
    with locked(folder / "lock"):
        if not (folder / "complete").exists():
            progress.step(f"downloading libraries for Python {system['python']} on {system['platform']}")
            _download(folder, system)
            (folder / "complete").touch()
    for path in sorted(folder.glob("*.whl")):
        progress.status(f"sending {path.name}")
        yield path.read_bytes()


def _download(folder: Path, system: dict[str, str]) -> None:
    own, minor = system["platform"].replace("-", "_").replace(".", "_"), int(system["libc"].partition(".")[2] or 0)
    glibc = [*(f"manylinux_2_{number}" for number in range(minor, 4, -1)), "manylinux2014"] if minor else []
    platforms = [f"--platform={name}" for name in (*(own.replace("linux", name) for name in glibc), own)]
    for stale in folder.glob("*.whl"):
        stale.unlink()
    options = ["--quiet", "--disable-pip-version-check", "--only-binary=:all:", f"--dest={folder}", *platforms]
    argv = [sys.executable, "-m", "pip", "download", *options, f"--python-version={system['python']}"]
    done = subprocess.run([*argv, *_requirements()], capture_output=True, text=True)
    if done.returncode:
        hint = "They are downloaded on this machine, with pip's own settings. Check its network."
        raise ForgeError(f"the libraries for a Node cannot be downloaded: {done.stderr.strip()[-1000:]}", hint)
