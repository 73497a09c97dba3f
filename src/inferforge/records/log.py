"""Append-only JSONL logs. A line counts once its newline is on disk."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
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
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
REPAIR = "Mend it from the Journal's history: iforge doctor --repair"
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


class Gap(Damaged):
    """A folder's logs lack a record between two that they have."""


class Newer(Damaged):
    """A later release wrote it. Nothing is wrong with it, so it is never mended, skipped or added to."""

    def __init__(self, place: str, version: int, known: int = FORMAT) -> None:
        what = f"{place}: it has format {version}, which is newer, and this release reads only format {known}."
        super().__init__(what, "Upgrade Infer-forge.")


class _Version(msgspec.Struct):
    v: int


def append(path: Path, lines: Sequence[bytes]) -> None:
    """Add `lines` durably, first dropping a line that a dead writer left torn. The caller holds the lock."""
    make_folder(path.parent)
    with path.open("a+b", buffering=0) as file:
        size = file.tell()
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
            size = file.truncate(path.read_bytes().rfind(b"\n") + 1)
        try:
            rest = b"".join(line + b"\n" for line in lines)
            while rest:
                rest = rest[file.write(rest) :]
            os.fsync(file.fileno())
        except OSError as error:  # on a full disk, the first lines of a write must not count without the last
            file.truncate(size)
            error.filename = str(path)
            raise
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


def read(folder: Path, decoder: "msgspec.json.Decoder[Record[E]]", *, whole: bool = True) -> list[Record[E]]:
    """The records of every log in `folder`, in an order that is the same in every clone.

    If they must be `whole`, none may be missing but for the last.
    """
    found = []
    for path in sorted(folder.glob("*.jsonl")):
        last = 0
        for number, line in enumerate(whole_lines(path.read_bytes()), 1):
            if (record := decode(line, decoder, path, number)).clock <= last:
                raise Damaged(f"{path}:{number}: damaged record (it is repeated, or out of order).", REPAIR)
            found.append((record, path, number))
            last = record.clock
    found.sort(key=lambda each: each[0].clock)
    last = 0
    for record, path, number in found:
        if whole and record.clock > last + 1:
            raise Gap(f"{path}:{number}: record {last + 1}, which comes before this line, is missing.", REPAIR)
        last = record.clock
    return [record for record, _, _ in found]


def readable(lines: Sequence[bytes], decoder: "msgspec.json.Decoder[Record[E]]", place: Path) -> dict[bytes, Record[E]]:
    """Those that are not damaged."""
    found = {}
    for line in lines:
        check_format(line, place)
        with suppress(Damaged):
            found[line] = decode(line, decoder)
    return found


def check_format(line: bytes, *place: object) -> None:
    if not line.startswith(_PRESENT):
        with suppress(*UNREADABLE):
            if (version := msgspec.json.decode(line, type=_Version).v) > FORMAT:
                raise Newer(":".join(map(str, place)), version)


def decode(line: bytes, decoder: "msgspec.json.Decoder[Record[E]]", *place: object) -> Record[E]:
    check_format(line, *place)
    try:
        return decoder.decode(line)
    except UNREADABLE as error:
        raise Damaged(f"{':'.join(map(str, place))}: damaged record ({error}).", REPAIR) from None
