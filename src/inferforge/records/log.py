"""Append-only JSONL logs. A line counts once its newline is on disk."""

import os
import re
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from inferforge.errors import ForgeError
from inferforge.records.files import make_folder, sync_folder

FORMAT = 1
_PRESENT = b'{"v":%d,' % FORMAT
_CLOCK = re.compile(rb'"clock": ?(\d+)')
E = TypeVar("E")


class Record(msgspec.Struct, Generic[E], frozen=True):
    """An event with its format version, its logical clock, and who wrote it when (UTC)."""

    v: int
    clock: int
    at: datetime
    actor: str
    event: E


class Damaged(ForgeError):
    """A stored record cannot be read."""


class _Version(msgspec.Struct):
    v: int


def append(path: Path, lines: Sequence[bytes]) -> None:
    """Add `lines` durably, first dropping a line that a dead writer left torn. The caller holds the lock."""
    make_folder(path.parent)
    with path.open("a+b") as file:
        size = file.tell()
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
            file.truncate(path.read_bytes().rfind(b"\n") + 1)
        file.write(b"".join(line + b"\n" for line in lines))
        file.flush()
        os.fsync(file.fileno())
    if not size:
        sync_folder(path.parent)


@cache
def decoder_of(kinds: Any) -> "msgspec.json.Decoder[Record[Any]]":
    """For records of a union of events. It takes milliseconds to make, which a reader of the index can save."""
    return msgspec.json.Decoder(Record[kinds])


def clock(line: bytes) -> int:
    """Without decoding its event."""
    return int(found[1]) if (found := _CLOCK.search(line)) else 0


def whole_lines(data: bytes) -> list[bytes]:
    return data.split(b"\n")[:-1]


def read(folder: Path, decoder: "msgspec.json.Decoder[Record[E]]") -> list[Record[E]]:
    """The records of every log in `folder`, in an order that is the same in every clone."""
    records = [
        decode(line, decoder, path, number)
        for path in sorted(folder.glob("*.jsonl"))
        for number, line in enumerate(whole_lines(path.read_bytes()), 1)
    ]
    return sorted(records, key=lambda record: record.clock)


def decode(line: bytes, decoder: "msgspec.json.Decoder[Record[E]]", *place: object) -> Record[E]:
    try:
        if line.startswith(_PRESENT) or (version := msgspec.json.decode(line, type=_Version).v) <= FORMAT:
            return decoder.decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        hint = "Restore the line from the Journal's git history."
        raise Damaged(f"{':'.join(map(str, place))}: damaged record ({error}).", hint) from None
    raise Damaged(
        f"{':'.join(map(str, place))}: this record has format {version}, which is newer.", "Upgrade Infer-forge."
    )
