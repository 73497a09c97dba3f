"""Trouble in engines' logs. A log may hold prompts and keys, so only the phrases known here ever leave it."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from inferforge.config.text import MEGABYTE
from inferforge.errors import BadInput

MAX_BYTES = 32 * MEGABYTE  # of each log, from its end
MAX_FILES = 64
_NEAR = 16_384  # bytes in which a line's time, or the end of a traceback, is looked for
# Each starts with plain words, which makes it quick to find. A line counts for the first kind that it matches.
_ERRORS = {
    "kv_exhausted": ("Prefill out of memory", "Decode out of memory", r"Out of memory(?=\. Try| even after)"),
    "oom": ("CUDA out of memory", "HIP out of memory", "CUDA error: out of memory", "OutOfMemoryError",
            "Not enough memory"),
    "killed": (r"exit code:? -9\b", "OOMKilled", "Out of memory: Killed process"),
    "nccl": ("NCCL error", "ncclSystemError", "ncclInternalError", "ncclRemoteError", "ncclUnhandledCudaError",
             "Watchdog caught collective operation timeout"),
    "cuda": ("an illegal memory access", "device-side assert triggered", "uncorrectable ECC error", "CUDA error",
             "CUBLAS_STATUS_[A-Z_]{1,24}", "NVRM: Xid", "Capture cuda graph failed"),
    "watchdog": ("watchdog timeout",),
    "transfer": ("Prefill transfer failed", "Decode transfer failed", "Prefill bootstrap failed"),
    "leak": ("memory leak detected",),
    "unhealthy": ("Health check failed",),
    "crash": ("hit an exception", "EngineCore encountered a fatal error", "Received sigquit from a child process",
              "SIGQUIT received", "Fatal Python error"),
}  # fmt: skip
_STRAINS = {
    "retractions": ("KV cache pool is full",),
    "kv_pressure": (r"token usage: (?:0\.9[5-9]|1\.00)", r"KV cache usage: (?:9[5-9]|100)\.\d%"),
    "queueing": (r"#queue-req: [1-9]\d{1,6}\b", r"Waiting: [1-9]\d{1,6} reqs"),
}
_OF_A_REQUEST = re.compile(rb'(?:Receive(?: OpenAI)?|Finish): obj=|"event": ?"request\.|Received request |prompt[:=]')
_TIME = re.compile(rb"(?:\d{4}-)?\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:\.\d{3})?")
_YEAR = re.compile(r"\d{4}-")
_RANK = re.compile(rb"\b(?:(?:DP|PP|TP|EP)\d{1,4} ?){1,4}(?=\])|(?<=\[)rank\d{1,4}(?=\])")
_RAISED = re.compile(rb"^(?:\w+\.)*([A-Z]\w{0,40}(?:Error|Exception))\b", re.MULTILINE)


class Sighting(NamedTuple):
    """The first line of one kind in one log."""

    kind: str
    phrase: str
    lines: int
    place: str
    time: str | None
    offset: int

    @property
    def is_error(self) -> bool:
        return self.kind in _ERRORS


def tail(path: Path) -> tuple[bytes, bool]:
    """The end of a log, and whether that is all of it."""
    try:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if not stat.S_ISREG((about := os.fstat(file.fileno())).st_mode):
                raise BadInput(f"{path} is not a plain file.", "To read a pipe, give - and pipe it in.")
            file.seek(max(0, about.st_size - MAX_BYTES))
            data = file.read(MAX_BYTES)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}.", "Name a log file that you can read.") from None
    is_whole = about.st_size <= MAX_BYTES
    return data if is_whole else _with_newlines(data).partition(b"\n")[2], is_whole


def _with_newlines(data: bytes) -> bytes:
    """Among lines that end in LF, a lone CR is a progress bar's, and must not shift their numbers."""
    return data if b"\n" in data.rstrip() else data.replace(b"\r", b"\n")


def sightings(data: bytes, name: str, *, is_whole: bool = True) -> list[Sighting]:
    if data.startswith((b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xff\xfe", b"\xfe\xff")):
        raise BadInput(f"{name} is compressed, or UTF-16.", "Pipe in its text: zcat FILE | iforge diagnose --logs -")
    data, found, taken = _with_newlines(data), [], set[int]()
    for kind, phrases in (_ERRORS | _STRAINS).items():
        hits: dict[int, str] = {}
        for phrase in phrases:
            raised, searched = None, False
            for start, words in _lines(data, phrase):
                if kind == "crash" and (not searched or (raised and raised.start() < start)):
                    raised, searched = _RAISED.search(data, start), True  # once for all the lines before it
                if raised and raised.end() <= start + _NEAR:
                    if raised.start() in taken:  # its cause has a kind of its own
                        continue
                    words += f" ({raised[1].decode()})"
                if kind in _STRAINS or start not in taken:
                    hits.setdefault(start, words)
        taken.update(hits)
        if hits:
            first = min(hits)
            time, rank = _stamp(data, first)
            line = data.count(b"\n", 0, first) + 1
            place = (f"{name}:{line}" if is_whole else name) + (f", {rank}" if rank else "")
            found.append(Sighting(kind, hits[first], len(hits), place, time, first))
    return sorted(found, key=lambda each: each.offset)


def in_order(logs: list[list[Sighting]]) -> list[Sighting]:
    """Errors before strain, each by time. Where one has no time, they stay in the order of their logs."""
    found = [each for log in logs for each in log]
    if all(each.time for each in found):
        has_years = all(_YEAR.match(each.time or "") for each in found)

        def moment(each: Sighting) -> str:
            time = (each.time or "").replace("T", " ")
            return time if has_years else _YEAR.sub("", time)

        found.sort(key=moment)
    return sorted(found, key=lambda each: not each.is_error)


def _lines(data: bytes, phrase: str) -> Iterator[tuple[int, str]]:
    """Where each line with the phrase starts. A logged request is a user's words, and says nothing of the engine."""
    search, at = re.compile(phrase.encode()).search, 0
    while match := search(data, at):
        start = data.rfind(b"\n", 0, match.start()) + 1
        if not _OF_A_REQUEST.search(data, start, min(match.start(), start + 400)):
            yield start, match[0].decode()
        at = data.find(b"\n", match.end()) + 1 or len(data)


def _stamp(data: bytes, start: int) -> tuple[str | None, str]:
    """The time and rank of a line; in a traceback, those of the line that began it."""
    for line in reversed(data[max(0, start - _NEAR) : start].split(b"\n") + data[start : start + 100].split(b"\n")[:1]):
        if time := _TIME.search(line, 0, 80):
            rank = _RANK.search(line, 0, 100)
            return time[0].decode(), rank[0].decode() if rank else ""
    return None, ""
