"""Mending the Journal from its own git history."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from inferforge.errors import ForgeError
from inferforge.records import log
from inferforge.records.blobs import fingerprint
from inferforge.records.files import write_whole
from inferforge.store.journal import is_log
from inferforge.store.store import Store, task_in
from inferforge.tasks.events import Created, Started

Found = dict[int, list[tuple[str, bytes, log.Record[Any]]]]  # by clock: each with its file and its line


def is_edited(event: object) -> bool:
    """Whether it has a Contract that is not the one that froze."""
    return isinstance(event, Created | Started) and bool(event.contract) and fingerprint(event.contract) != event.hash


def restore(store: Store, path: str, base: str) -> str:
    """A file that is named by its content."""
    write_whole(store.journal.folder / path, store.journal.contents([f"{base}:{path}"])[0] or b"")
    return f"{path} is as it was recorded"


def mend(store: Store, place: str, kinds: Any, base: str, aside: Path) -> str:
    """Each record is taken from the commit `base`, or else from the folder, or else from the rest of history.

    One that is nowhere is lost. A Task then goes back to before it, as what followed may rest on it.
    """
    journal, decoder, folder = store.journal, log.decoder_of(kinds), store.journal.folder / place

    def sound(files: Iterable[tuple[str, bytes | None]]) -> Found:
        found: Found = {}
        for name, data in files:
            for line, record in log.readable(log.whole_lines(data or b""), decoder, folder / name).items():
                others = found.setdefault(record.clock, [])
                if not is_edited(record.event) and all(name != each[0] for each in others):
                    others.append((name, line, record))
        return {clock: lines for clock, lines in found.items() if lines}

    def committed(commit: str) -> list[tuple[str, bytes | None]]:
        paths = list(filter(is_log, journal.git("ls-tree", "-z", "--name-only", commit, f"{place}/").split("\0")))
        contents = journal.contents([f"{commit}:{path}" for path in paths])
        return [(Path(path).name, data) for path, data in zip(paths, contents, strict=True)]

    with store.writing(place):
        landed = committed(base) if base else []
        here = [(path.name, path.read_bytes()) for path in sorted(folder.glob("*.jsonl"))]
        found = sound([*landed, *here])
        is_team = bool(store.sharing.team)  # whose history also has lines that were overruled, but none past the last
        for commit in journal.git("log", "--format=%H", "--", place).split() if journal.head() else ():
            older = sound(committed(commit)).items()
            found = {clock: lines for clock, lines in older if not is_team or clock < max(found, default=0)} | found
        files: dict[str, bytes] = {}
        lost = [number for number, clock in enumerate(sorted(found), 1) if clock != number]
        for number, clock in enumerate(sorted(found)[: lost[0] - 1 if lost and task_in(place) else None], 1):
            for name, line, record in found[clock]:
                line = line if clock == number else msgspec.json.encode(msgspec.structs.replace(record, clock=number))
                files[name] = files.get(name, b"") + line + b"\n"
        if is_team and any(not files.get(name, b"").startswith(data or b"") for name, data in landed):
            hint = "In a clone of the team's Journal, revert the commit that did it, and push. Then: iforge sync"
            raise ForgeError(f"{place} is damaged in the team's remote too.", hint)
        for name, data in here:
            write_whole(aside / place / name, data)
        store.mark(task_id) if (task_id := task_in(place)) else None
        with store.sharing.writing():
            for name, data in files.items():
                write_whole(folder / name, data)
            for name in {name for name, _ in here} - files.keys():
                (folder / name).unlink()
            shutil.rmtree(folder, ignore_errors=True) if task_id and not files else None
    count = sum(data.count(b"\n") for data in files.values())
    loss = f", as record {lost[0]} is in no commit" if lost else ""
    return f"{place} has {count:,} records now{loss}" + f". What it had is in {aside / place}" * bool(here)
