"""What a Verification has measured so far, so that one which was broken off goes on where it stopped."""

import os
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec

from inferforge.records.files import write_whole
from inferforge.records.log import UNREADABLE
from inferforge.tasks.verdict import Ran
from inferforge.verify.sample import ArmName, Sample, other

LIFE = timedelta(days=1)  # after this, the weights or the engine may have changed
STALE = timedelta(hours=1)  # after this, the machine may be in another state than when half of a pair was timed


class Head(msgspec.Struct, tag=True):
    subject: str
    seed: int  # every other seed, and the order of the arms, follow from it


class Run(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One run of one check on one arm, as the evidence has it."""

    check: str
    arm: ArmName
    seed: int
    again: bool = False  # the same work once more, on a new launch
    at: datetime
    seconds: float
    sample: Sample


class Finished(msgspec.Struct, tag=True):
    run: Run
    is_half: bool  # it is timed, and means nothing without the other arm's run
    launch: dict[str, Any] | None = None  # of its server
    ran: dict[str, Ran] | None = None  # what that had loaded


class Confirmation(msgspec.Struct, tag=True):
    checks: str
    number: int


Entry = Head | Finished | Confirmation


class Ledger:
    """A file of lines, for one subject on one machine. With no path, it keeps nothing."""

    def __init__(self, path: Path | None = None, subject: str = "", life: timedelta = LIFE) -> None:
        """It starts afresh if its last run is older than `life`."""
        self._path, subject = path, f"{subject} {os.uname().nodename}"
        head, *entries = self._read() or [Head("", 0)]
        runs = [entry for entry in entries if isinstance(entry, Finished)]
        age = datetime.now(UTC) - runs[-1].run.at - timedelta(seconds=runs[-1].run.seconds) if runs else timedelta()
        age = abs(age)  # the clock may have been set back
        if not isinstance(head, Head) or head.subject != subject or age > life:
            head, entries, runs = Head(subject, int.from_bytes(os.urandom(8)) >> 1), [], []
        self.seed = head.seed
        if age > STALE:
            made = {(each.run.check, each.run.seed, other(each.run.arm)) for each in runs}
            runs = [each for each in runs if not each.is_half or (each.run.check, each.run.seed, each.run.arm) in made]
        self.finished = {(each.run.check, each.run.arm, each.run.seed, each.run.again): each for each in runs}
        counted = [entry for entry in entries if isinstance(entry, Confirmation)]
        self.confirmations = {entry.checks: entry.number for entry in counted}
        if path:  # without a torn last line
            write_whole(path, msgspec.json.Encoder().encode_lines([head, *counted, *runs]))

    def _read(self) -> list[Entry]:
        entries: list[Entry] = []
        with suppress(FileNotFoundError, *UNREADABLE):
            for line in self._path.read_bytes().splitlines() if self._path else ():
                entries.append(msgspec.json.decode(line, type=Entry))
        return entries

    def add(self, entry: Entry) -> None:
        if self._path:
            with self._path.open("ab") as file:
                file.write(msgspec.json.encode(entry) + b"\n")

    def discard(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)
