"""A folder of the user's own lm-eval tasks, frozen as one archive."""

import os
import zipfile
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any

from inferforge.config.datasets import MAX_BYTES
from inferforge.config.text import MEGABYTE, read_bytes, read_text
from inferforge.config.yamlfile import parse
from inferforge.errors import BadInput

_LOCAL_FORMATS = ("json", "csv", "parquet", "text", "arrow")


def pack(root: Path, include_path: str) -> bytes:
    """The same bytes for the same files. Their names start at the workspace, as the paths in task files do."""
    top, name = root / include_path, os.path.normpath(include_path)
    if Path(name).is_absolute() or name == "." or ".." in Path(name).parts:
        raise BadInput(f"{include_path} is not a folder inside the workspace.", "Give one of its own, like evals.")
    paths = sorted(path for path in top.rglob("*") if path.is_file() and not {"__pycache__", ".git"} & {*path.parts})
    if not any(path.suffix == ".yaml" for path in paths):
        raise BadInput(f"there is no .yaml file in {top}.", "Name the folder that holds your lm-eval tasks.")
    if sum(path.stat().st_size for path in paths) > MAX_BYTES:
        raise BadInput(
            f"{top} holds more than {MAX_BYTES // MEGABYTE} MB.", "Keep only the tasks and their data in it."
        )
    with zipfile.ZipFile(archive := BytesIO(), "w") as files:
        for path in paths:
            if not path.resolve().is_relative_to(top.resolve()):
                raise BadInput(f"{path} links to a file that an agent could read.", f"Move that file into {top}.")
            files.writestr(zipfile.ZipInfo(f"{name}/{path.relative_to(top)}"), read_bytes(path, MAX_BYTES))
            for source in _data_files(path) if path.suffix == ".yaml" else ():
                if "://" not in source and not Path(os.path.normpath(source)).is_relative_to(name):
                    hint = f"Put it in that folder, and name it from the workspace: {name}/{Path(source).name}"
                    raise BadInput(f"{path} reads {source}, which would be neither frozen nor hidden.", hint)
    return archive.getvalue()


def unpack(archive: bytes, folder: Path) -> None:
    zipfile.ZipFile(BytesIO(archive)).extractall(folder)


def _data_files(task: Path) -> Iterator[str]:
    for document in parse(read_text(task), str(task)):
        match document.data:
            case {"dataset_path": str(kind), "dataset_kwargs": {**given}} if kind in _LOCAL_FORMATS:
                yield from _texts(given.get("data_dir") or given.get("data_files"))
            case {"dataset_path": str(path)} if path.startswith(("/", ".", "~")):
                yield path


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _texts(inner)
