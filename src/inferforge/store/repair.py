"""Mending the Journal from its own git history."""

import shutil
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import msgspec

from inferforge.errors import ForgeError
from inferforge.records import log
from inferforge.records.blobs import fingerprint
from inferforge.records.files import write_whole
from inferforge.store.journal import Journal, is_log
from inferforge.store.store import Store, task_in
from inferforge.tasks.events import Created, Started

Files = list[tuple[str, bytes]]  # the logs of one folder, by name
Found = dict[int, list[tuple[str, bytes, log.Record[Any]]]]  # by clock: each with its file and its line


def is_edited(event: object) -> bool:
    """Whether it has a Contract that is not the one that froze."""
    return isinstance(event, Created | Started) and bool(event.contract) and fingerprint(event.contract) != event.hash


def restore(store: Store, path: str, base: str) -> str:
    """A file that is named by its content."""
    write_whole(store.journal.folder / path, store.journal.contents([f"{base}:{path}"])[0] or b"")
    return f"{path} is as it was recorded"


def mend(store: Store, place: str, kinds: Any, base: str, aside: Path) -> str:
    """A record that is found nowhere is lost. A Task then goes back to before it, as what followed may rest on it."""
    folder, task_id = store.journal.folder / place, task_in(place)
    with store.writing(place):
        landed = _committed(store.journal, base, place) if base else []
        here = [(path.name, path.read_bytes()) for path in sorted(folder.glob("*.jsonl"))]
        found = _gather(store, place, kinds, landed, here)
        lost = next((number for number, clock in enumerate(sorted(found), 1) if clock != number), None)
        files: dict[str, bytes] = {}
        for number, clock in enumerate(sorted(found)[: lost - 1 if lost and task_id else None], 1):
            for name, line, record in found[clock]:
                if record.clock != number:
                    line = msgspec.json.encode(msgspec.structs.replace(record, clock=number))
                files[name] = files.get(name, b"") + line + b"\n"
        if store.sharing.team and any(not files.get(name, b"").startswith(data) for name, data in landed):
            hint = "In a clone of the team's Journal, revert the commit that did it, and push. Then: iforge sync"
            raise ForgeError(f"{place} is damaged in the team's remote too.", hint)
        for name, data in here:
            write_whole(aside / place / name, data)
        if task_id:
            store.mark(task_id)
        with store.sharing.writing():
            for name, data in files.items():
                write_whole(folder / name, data)
            for name in {name for name, _ in here} - files.keys():
                (folder / name).unlink()
            if task_id and not files:
                shutil.rmtree(folder, ignore_errors=True)
    count = sum(data.count(b"\n") for data in files.values())
    loss = f", as record {lost} is in no commit" if lost else ""
    return f"{place} has {count:,} records now{loss}" + (f". What it had is in {aside / place}" if here else "")


def _gather(store: Store, place: str, kinds: Any, landed: Files, here: Files) -> Found:
    """Each record is taken from those that have `landed`, or else from those `here`, or else from history."""
    journal = store.journal
    sound = partial(_sound, journal.folder / place, kinds)
    recorded, own = sound(landed), sound(here)
    if not (parted := _parting(recorded, own)):
        found = sound([*landed, *here])
    elif task_in(place):
        found = recorded
    else:
        found = recorded | {max(recorded) + 1 + clock - parted: own[clock] for clock in own if clock >= parted}
    is_team = bool(store.sharing.team)  # whose history also has lines that were overruled, but none past the last
    for commit in journal.git("log", "--format=%H", "--", place).split() if journal.head() else ():
        older, last = sound(files := _committed(journal, commit, place)), max(found, default=0)
        found = {clock: lines for clock, lines in older.items() if not is_team or clock < last} | found
        if _is_whole(older, files):  # anything more that older commits have, an earlier repair took out
            break
    return found


def _committed(journal: Journal, commit: str, place: str) -> Files:
    paths = list(filter(is_log, journal.git("ls-tree", "-z", "--name-only", commit, f"{place}/").split("\0")))
    contents = journal.contents([f"{commit}:{path}" for path in paths])
    return [(Path(path).name, data or b"") for path, data in zip(paths, contents, strict=True)]


def _sound(folder: Path, kinds: Any, files: Files) -> Found:
    """Of two lines that one log has with the same clock, the first counts."""
    found: Found = {}
    for name, data in files:
        for line, record in log.readable(log.whole_lines(data), log.decoder_of(kinds), folder / name).items():
            if not is_edited(record.event) and all(name != each[0] for each in found.get(record.clock, ())):
                found.setdefault(record.clock, []).append((name, line, record))
    return found


def _is_whole(found: Found, files: Files) -> bool:
    size = sum(len(line) + 1 for lines in found.values() for _, line, _ in lines)
    return size == sum(len(data) for _, data in files) and len(found) == max(found, default=0)


def _parting(recorded: Found, own: Found) -> int | None:
    """The clock from which a log that had lost its end was written anew. An edit leaves the time or the event."""
    for clock in sorted(recorded.keys() & own.keys()):
        for (name, _, was), (other, _, now) in product(recorded[clock], own[clock]):
            if name == other and was.at != now.at and was.event != now.event:
                return clock
    return None
