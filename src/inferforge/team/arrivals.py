"""Taking the team's commits into this clone's Journal.

git does not touch the checkout here: it would hold no lock of ours, and a reader could find a log half written.
"""

import os
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from inferforge.errors import ForgeError
from inferforge.git import GitError
from inferforge.progress import Progress
from inferforge.records.files import locked, write_whole
from inferforge.records.log import clock, whole_lines
from inferforge.store.journal import Journal
from inferforge.store.store import Store

if TYPE_CHECKING:
    from inferforge.team.overruled import Overruled

BRANCHES = "branches"  # REPO/CLONE in it names that clone's keeper, so that others know when to fetch
_NOT_SHARED = ("blobs", "code")


class Change(NamedTuple):
    path: str
    old: bytes | None
    new: bytes | None
    entry: str  # for git's index

    @property
    def added(self) -> list[bytes]:
        """The lines at the end of a log."""
        return whole_lines(self.new or b"")[(self.old or b"").count(b"\n") :]


class Arrived(NamedTuple):
    lines: dict[str, list[bytes]]  # the new ones, by folder
    lost: "list[Overruled]"


def changes(journal: Journal, old: str | None, new: str) -> tuple[dict[str, list[Change]], list[Change]]:
    """The logs that differ, by their folder; and the other files."""
    words = journal.git("diff-tree", "-r", "-z", "--no-renames", old or journal.git("mktree"), new).split("\0")
    rows = [(about.split(), path) for about, path in zip(words[::2], words[1::2], strict=False)]
    contents = iter(journal.contents([each for about, _ in rows for each in about[2:4]]))
    logs, others = defaultdict[str, list[Change]](list), list[Change]()
    for (_, mode, _, blob, _), path in rows:
        parts = path.lower().split("/")
        if mode not in ("100644", "100755", "000000") or {"", ".", "..", ".git"} & {*parts} or parts[0] in _NOT_SHARED:
            raise ForgeError(f"the Journal has {path}, which is no record.", "Remove it with git, and push that.")
        change = Change(path, next(contents), next(contents), f"{mode} {blob}\t{path}\0")
        (logs[path.rpartition("/")[0]] if path.endswith(".jsonl") and parts[1:] else others).append(change)
    return logs, others


def read_logs(folder: Path) -> dict[str, list[bytes]]:
    names = os.listdir(folder) if folder.exists() else ()  # noqa: PTH208
    return {name: whole_lines((folder / name).read_bytes()) for name in names if name.endswith(".jsonl")}


def _put(path: Path, data: bytes | None) -> None:
    """git has it, and so it need not be made durable again."""
    path.unlink(missing_ok=True) if data is None else write_whole(path, data, durably=False)


def _take_in(store: Store, place: str, arriving: list[Change], fresh: list[bytes]) -> "list[Overruled]":
    folder = store.journal.folder / place
    if not (here := read_logs(folder)):  # a Task's folder appears whole or not at all
        draft = store.sharing.folder / "new" / os.urandom(6).hex() if not folder.exists() else folder
        for change in arriving:
            _put(draft / Path(change.path).name, change.new)
        if draft.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            draft.rename(folder)
        return []
    # History is one line, so a line here that is as late as the first of theirs is one that they have not seen.
    first = min(map(clock, fresh), default=float("inf"))
    new = {Path(change.path).name: change for change in arriving}
    ours, landed = list[bytes](), {name: whole_lines(change.new or b"") for name, change in new.items()}
    for name, lines in here.items():
        if name in new:
            known = set(landed[name])
            ours += [line for line in lines[(new[name].old or b"").count(b"\n") :] if line not in known]
        else:
            is_late = bool(lines) and clock(lines[-1]) >= first
            landed[name] = [line for line in lines if clock(line) < first] if is_late else lines
    is_displaced, ours = bool(ours), ours + [e for name in here.keys() - new for e in here[name][len(landed[name]) :]]
    if is_displaced or (ours and min(map(clock, ours)) <= max(map(clock, fresh))):
        from inferforge.team.rewriting import rewrite

        return rewrite(store, place, landed, fresh, ours)
    for name, change in new.items():
        _put(folder / name, change.new)
    if not os.listdir(folder):  # noqa: PTH208
        folder.rmdir()
    return []


def _has_a_twin(store: Store, logs: dict[str, list[Change]]) -> bool:
    """Whether somebody else writes under this clone's name, as after `cp -r` of a workspace."""
    ending = f"/{store.clone}.jsonl"
    for change in (each for changed in logs.values() for each in changed if each.path.endswith(ending)):
        here = read_logs((path := store.journal.folder / change.path).parent).get(path.name, [])
        if not {*change.added} <= {*here}:
            return True
    return False


def merge(store: Store, theirs: str, progress: Progress) -> Arrived:
    """Have `theirs` in HEAD. If this is broken off, HEAD has not moved, and it is made again."""
    journal, arrived = store.journal, Arrived({}, [])
    with locked(journal.lock) as lock:
        try:
            base = journal.git("merge-base", head := journal.head(), theirs)
        except GitError:
            base = None
            if journal.contents([f"{theirs}:.gitignore"]) != journal.contents(["HEAD:.gitignore"]):
                hint = "Give team.journal an empty repository, or the team's."
                raise ForgeError("the remote holds something that is not a Journal.", hint) from None
        if base == theirs:
            return arrived
        logs, others = changes(journal, base, theirs)
        if _has_a_twin(store, logs):
            store.rename_clone()
            progress.step("warning: this workspace is a copy of another, which keeps the Tasks that both of them had")
        for change in others:  # first, as records name them. Of two wiki pages theirs holds, until the next is made
            _put(journal.folder / change.path, change.new)
            if change.path.startswith(f"{BRANCHES}/") and change.new:  # its repo's vault is now behind
                write_whole(store.sharing.behind / change.path.split("/")[1], change.new)
        for place, arriving in logs.items():
            arrived.lines[place] = fresh = [line for change in arriving for line in change.added]
            with store.writing(place):
                arrived.lost.extend(_take_in(store, place, arriving, fresh))
        entries = (change.entry for changed in (others, *logs.values()) for change in changed)
        journal.git("update-index", "-z", "--index-info", stdin="".join(entries), hold=lock)
        if base != head:
            parents = ("-p", theirs, "-p", head)
            theirs = journal.git("commit-tree", "--no-gpg-sign", *parents, "-m", "Sync", journal.git("write-tree"))
        journal.git("update-ref", "HEAD", theirs, head, hold=lock)
    return arrived
