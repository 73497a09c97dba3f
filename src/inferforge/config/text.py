"""Turning a user's file into text."""

from pathlib import Path

from inferforge.errors import BadInput, suggest

MEGABYTE = 1 << 20


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except FileNotFoundError:
        near = [str(other) for other in path.parent.glob(f"*{path.suffix}")] if path.suffix else []
        raise BadInput(f"{path}: no such file.", suggest(str(path), near) or "Check the path.") from None
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}.", "Name a file that you can read.") from None
    if len(data) > limit:
        raise BadInput(f"{path}: the file is larger than {limit // MEGABYTE} MB.", "Check the path, or split it.")
    return data


def decode(data: bytes, name: object) -> str:
    """UTF-8 with or without a BOM, and any line ending."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{name}:{line}: this is not UTF-8 text.", "Save the file as UTF-8.") from None
    if "\0" in text:
        raise BadInput(f"{name}:1: this is not UTF-8 text.", "Save the file as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, limit: int = MEGABYTE) -> str:
    return decode(read_bytes(path, limit), path)
