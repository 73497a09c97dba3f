"""The events of a Chrome trace file, a slice at a time, so that the file is never in memory."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from io import BufferedReader
from pathlib import Path

import msgspec

from inferforge.config.text import open_bytes
from inferforge.errors import BadInput

CHUNK = 1 << 18  # small enough that a slice and its events stay in the CPU's cache
MAX_PIECE = 16 << 20  # one event, or all that comes before the first
MAX_BYTES, MAX_RATIO = 8 << 30, 100  # unpacked, and to its packed size
_OPENING = re.compile(rb'"traceEvents"\s*:\s*\[')
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|["{}\[\]]', re.DOTALL)
_LAST_JOINT = re.compile(rb".*\}(?=\s*,\s*\{)", re.DOTALL)
_WHAT_IS_READ = "Give a Chrome trace in JSON, as PyTorch's profiler writes it."
_CUT_SHORT = "Its writer may still be at work, or have died. A part would mislead, as the kernels come last."


class Args(msgspec.Struct, frozen=True, gc=False):
    correlation: int = -1  # the same on a launch and on all that it ran on the GPU


class Event(msgspec.Struct, gc=False):
    """Times are in microseconds."""

    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = ""
    tid: int | str = ""
    ts: float = 0
    dur: float = 0
    args: Args = Args()


UNREADABLE = Event(ph="unreadable")
_DECODER = msgspec.json.Decoder(list[Event])


def read_events(path: Path, chunk: int = CHUNK) -> Iterator[list[Event]]:
    """In the file's order, which is not that of time."""
    raw = open_bytes(path)
    try:
        with raw:
            read = partial(next, _chunks(raw, chunk), b"")
            yield from _slices(read, *_skip_header(read))
            while read():  # gzip's checksum is at the end
                pass
    except EOFError:
        raise BadInput(f"{path} is cut short.", _CUT_SHORT) from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise BadInput(f"{path} is damaged: {error}.", "Copy it again, or capture another.") from None
    except BadInput as error:
        raise BadInput(f"{path} {error.message}", _WHAT_IS_READ) from None


def _chunks(raw: BufferedReader, chunk: int) -> Iterator[bytes]:
    file, size = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw, 0
    on_disk = os.fstat(raw.fileno()).st_size
    while data := file.read(chunk):
        if max(size := size + len(data), on_disk) > MAX_BYTES:
            raise BadInput(f"is larger than {MAX_BYTES >> 30} GiB.")
        if on_disk and size > MAX_PIECE + MAX_RATIO * raw.tell():
            raise BadInput(f"unpacks to more than {MAX_RATIO} times its size, which no trace does.")
        yield data


def _skip_header(read: Callable[[], bytes]) -> tuple[bytes, bool]:
    """What has been read of the array of events, and whether that array is the whole file."""
    data, start, refused = b"", b"", 0
    while len(data) <= MAX_PIECE and start[:1] in (b"", b"{") and (more := read()):
        data += more
        start = data.removeprefix(b"\xef\xbb\xbf"[: len(data)]).lstrip()
        if start[:1] == b"[":
            return start[1:], True
        for found in _OPENING.finditer(start, refused):
            refused = found.end()
            with suppress(ValueError, RecursionError):  # it parses only if the key is the outermost object's
                _loads(start[: found.end()] + b"]}")
                return start[found.end() :], False
    raise BadInput('is no trace: it has no list of "traceEvents".' if start else "is empty.")


def _slices(read: Callable[[], bytes], data: bytes, is_bare: bool) -> Iterator[list[Event]]:
    """`data` always starts between two events. So if it parses up to a guessed cut, that is between two as well."""
    count, is_closed = 0, False
    while not is_closed:
        more = read()
        data = (data + more).lstrip(b", \t\r\n")
        guess = _LAST_JOINT.match(data)
        cut = guess.end() if guess else 0
        events = _strictly(data[:cut])
        if not events:
            cut, is_closed = _last_whole(data)
            events = _strictly(data[:cut]) or _leniently(data[:cut], count)
        data, count = data[cut:], count + len(events)
        yield events
        if len(data) > MAX_PIECE:
            raise BadInput(f"has more than {MAX_PIECE >> 20} MiB in one event, after the first {count:,}.")
        if not (more or events or is_closed):
            if data or not is_bare:  # the format lets a bare array go without its last bracket
                raise EOFError
            return


def _last_whole(data: bytes) -> tuple[int, bool]:
    """Where the last whole event ends, and whether the array ends after it. Slow, and exact."""
    depth = cut = 0
    for found in _TOKEN.finditer(data):
        token = found[0]
        if token == b'"':  # a string that goes on in the next chunk
            break
        if token in (b"{", b"["):
            depth += 1
        elif token in (b"}", b"]"):
            depth -= 1
            if depth < 0:
                return cut, True
            cut = cut if depth else found.end()
    return cut, False


def _strictly(events: bytes) -> list[Event]:
    try:
        return _DECODER.decode(b"[%b]" % events)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return []


def _leniently(events: bytes, before: int) -> list[Event]:
    """Profilers write names that are not UTF-8, raw control characters, NaN, and numbers in quotes."""
    try:
        return [_convert(item) for item in _loads(b"[%b]" % events)]
    except (ValueError, RecursionError):
        raise BadInput(f"is not valid JSON, somewhere after its first {before:,} events.") from None


def _loads(data: bytes) -> list[object]:
    loaded: list[object] = json.loads(data.decode(errors="replace"), strict=False)
    return loaded


def _convert(item: object) -> Event:
    if isinstance(item, dict):
        item = {key: value for key, value in item.items() if value is not None and key in Event.__struct_fields__}
        item |= {key: value.encode(errors="replace").decode() for key, value in item.items() if isinstance(value, str)}
    try:
        return msgspec.convert(item, Event, strict=False)
    except ValueError:
        return UNREADABLE
