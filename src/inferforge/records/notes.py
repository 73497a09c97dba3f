"""Small JSON files by which one process tells the next where things stand."""

from pathlib import Path
from typing import TypeVar

import msgspec

from inferforge.records.log import UNREADABLE, Damaged

T = TypeVar("T")


def read_note(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except UNREADABLE as error:
        raise Damaged(f"{path}: damaged note ({error}).", "Delete it: it holds no record.") from None
