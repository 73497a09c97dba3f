"""Turning a user's file into text."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from inferforge.errors import BadInput, suggest

if TYPE_CHECKING:
    from io import BufferedReader

MEGABYTE = 1 << 20


def open_bytes(path: Path) -> "BufferedReader":
    """A pipe may be given, as by `<(…)`. One that has no writer is refused, where `open` would wait for ever."""
    file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))  # noqa: SIM115
    os.set_blocking(file.fileno(), True)
    if not file.seekable() and not file.peek(1):
        file.close()
        raise BadInput(f"{path}: nothing is written to this pipe.", "Start its writer first, or name a file.")
    return file


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with open_bytes(path) as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe or a device
            data = b"" if size > limit else file.read(size or limit + 1)
    except FileNotFoundError:
        near = [str(other) for other in path.parent.glob(f"*{path.suffix}")] if path.suffix else []
        raise BadInput(f"{path}: no such file.", suggest(str(path), near) or "Check the path.") from None
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}.", "Name a file that you can read.") from None
    if max(size, len(data)) > limit:
        raise BadInput(f"{path}: the file is larger than {limit // MEGABYTE} MB.", "Check the path, or split it.")
    return data


def decode(data: bytes, name: object, line: int = 1) -> str:
    """UTF-8 with or without a BOM, and any line ending. `data` starts at that `line` of the file."""
    try:
        if b"\0" not in data:
            return data.decode().removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line += data.count(b"\n", 0, error.start)
    raise BadInput(f"{name}:{line}: this is not UTF-8 text.", "Save the file as UTF-8.")


def read_text(path: Path, limit: int = MEGABYTE) -> str:
    return decode(read_bytes(path, limit), path)
