"""Taking the team's commits into this clone's Journal.

git does not touch the checkout here: it would hold no lock of ours, and a reader could find a log half written.
"""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from inferforge.errors import BadInput, ForgeError
from inferforge.git import GitError
from inferforge.progress import Progress
from inferforge.records.files import locked, write_whole
from inferforge.records.log import check_format, clock, whole_lines
from inferforge.store.journal import Journal, is_log
from inferforge.store.store import Store, task_in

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
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def before(self) -> int:
        """How many lines a log had."""
        return (self.old or b"").count(b"\n")

    @property
    def added(self) -> list[bytes]:
        """The lines at the end of a log."""
        return whole_lines(self.new or b"")[self.before :]


Logs = dict[str, list[Change]]  # by their folder


class Arrived(NamedTuple):
    lines: dict[str, list[bytes]]  # the new ones, by folder
    lost: "list[Overruled]"


def _check(path: str, mode: str) -> None:
    parts = path.lower().split("/")
    if mode not in ("100644", "100755", "000000") or {"", ".", "..", ".git"} & {*parts} or parts[0] in _NOT_SHARED:
        raise ForgeError(f"the Journal has {path}, which is no record.", "Remove it with git, and push that.")


def changes(journal: Journal, old: str | None, new: str, *, files: bool = False) -> tuple[Logs, list[Change]]:
    """The logs that differ; and, if asked for, the other `files`, without what they were before."""
    words = journal.git("diff-tree", "-r", "-z", "--no-renames", old or journal.git("mktree"), new).split("\0")
    rows = []
    for about, path in zip(words[::2], words[1::2], strict=False):
        _, mode, before, after, _ = about.split()
        _check(path, mode)
        if is_log(path) or files:
            rows.append((path, before if is_log(path) else "", after, f"{mode} {after}\t{path}\0"))
    blobs = [blob for row in rows for blob in row[1:3] if blob.strip("0")]
    contents = dict(zip(blobs, journal.contents(blobs), strict=True))
    logs, others = defaultdict[str, list[Change]](list), list[Change]()
    for path, before, after, entry in rows:
        change = Change(path, contents.get(before), contents.get(after), entry)
        (logs[path.rpartition("/")[0]] if is_log(path) else others).append(change)
    return dict(logs), others


def added(logs: Logs) -> dict[str, list[bytes]]:
    return {place: [line for change in changed for line in change.added] for place, changed in logs.items()}


def read_logs(folder: Path) -> dict[str, list[bytes]]:
    with suppress(FileNotFoundError):
        names = [name for name in os.listdir(folder) if name.endswith(".jsonl")]  # noqa: PTH208
        return {name: whole_lines((folder / name).read_bytes()) for name in names}
    return {}


def _put(path: Path, data: bytes | None) -> None:
    """git has it, and so it need not be made durable again."""
    if data is None:
        path.unlink(missing_ok=True)
    else:
        write_whole(path, data, durably=False)


def _is_made(folder: str, draft: str, arriving: list[Change]) -> bool:
    """A new Task's folder appears whole or not at all, and so it needs no lock. A first sync makes thousands."""
    if os.path.exists(folder) or any(change.new is None for change in arriving):  # noqa: PTH110
        return False
    os.mkdir(draft)  # noqa: PTH102
    for change in arriving:
        with open(f"{draft}/{change.name}", "wb") as file:  # noqa: PTH123
            file.write(change.new or b"")
    try:
        os.rename(draft, folder)  # noqa: PTH104
    except FileNotFoundError:
        Path(folder).parent.mkdir(parents=True, exist_ok=True)
        Path(draft).rename(folder)
    return True


def _clear(draft: Path) -> None:
    """Of what a sync that died left there."""
    if draft.exists():
        for path in draft.iterdir():
            path.unlink()
        draft.rmdir()


def _latest(lines: Iterable[bytes]) -> int:
    return max(map(clock, lines), default=0)


def _take_in(store: Store, place: str, arriving: list[Change], fresh: list[bytes]) -> "list[Overruled]":
    """Put the `fresh` lines before any here that are unsent. The caller is the folder's only writer."""
    folder = store.journal.folder / place
    here = read_logs(folder)
    landed = {change.name: whole_lines(change.new or b"") for change in arriving}
    displaced = list[bytes]()  # ours, in a log that they have changed too
    for change in arriving:
        known = set(landed[change.name])
        displaced += [line for line in here.pop(change.name, [])[change.before :] if line not in known]
    # History is one line, so they have not seen a line of another log that is as late as their first.
    first, unseen = min(map(clock, fresh), default=float("inf")), list[bytes]()
    for name, lines in here.items():
        landed[name] = lines if _latest(lines[-1:]) < first else [line for line in lines if clock(line) < first]
        unseen += lines[len(landed[name]) :]
    # One that is later than all of theirs was written after a sync that died had put them here.
    if displaced or (unseen and min(map(clock, unseen)) <= _latest(fresh)):
        from inferforge.team.rewriting import rewrite

        return rewrite(store, place, landed, fresh, displaced + unseen)
    for change in sorted(arriving, key=lambda each: _latest(landed[each.name][-1:])):  # so that the above holds
        _put(folder / change.name, change.new)
    if not any(change.new is not None for change in arriving):
        with suppress(OSError):  # it has other files
            folder.rmdir()
    return []


def _has_a_twin(store: Store, logs: Logs) -> bool:
    """Whether somebody else writes under this clone's name, as after `cp -r` of a workspace."""
    own = f"{store.clone}.jsonl"
    for place, change in ((place, each) for place, changed in logs.items() for each in changed if each.name == own):
        if not {*change.added} <= {*read_logs(store.journal.folder / place).get(own, [])}:
            return True
    return False


def check_is_journal(journal: Journal, commit: str, remote: str) -> None:
    theirs, ours = journal.contents([f"{commit}:.gitignore", "HEAD:.gitignore"])
    if theirs != ours:
        hint = "Give team.journal an empty repository, or the team's."
        raise BadInput(f"{remote} holds something that is not a Journal.", hint)


def base_of(journal: Journal, theirs: str) -> str | None:
    """The last commit that we have in common. A clone that has never synced has none."""
    with suppress(GitError):
        return journal.git("merge-base", "HEAD", theirs)
    check_is_journal(journal, theirs, "the remote")
    return None


def merge(store: Store, base: str | None, theirs: str, progress: Progress) -> Arrived:
    """Have `theirs` in HEAD. If this is broken off, HEAD has not moved, and it is made again."""
    journal, draft = store.journal, store.sharing.folder / "draft"
    logs, others = changes(journal, base, theirs, files=True)
    arrived = Arrived(added(logs), [])
    for place, lines in arrived.lines.items():  # so this clone goes on with what it can read, and sends nothing
        for line in lines:
            check_format(line, f"the team's {place}")
    with locked(journal.lock) as lock:
        if _has_a_twin(store, logs):
            store.rename_clone()
            progress.step("warning: this workspace is a copy of another, which keeps the Tasks that both of them had")
        for change in others:  # first, as records name them. Of two wiki pages theirs holds, until the next is made
            _put(journal.folder / change.path, change.new)
            if change.path.startswith(f"{BRANCHES}/") and change.new:  # its repo's vault is now behind
                write_whole(store.sharing.behind / change.path.split("/")[1], change.new)
        _clear(draft)
        for place, arriving in logs.items():
            if not (task_in(place) and _is_made(f"{journal.folder}/{place}", str(draft), arriving)):
                with store.writing(place):
                    arrived.lost.extend(_take_in(store, place, arriving, arrived.lines[place]))
        entries = (change.entry for changed in (others, *logs.values()) for change in changed)
        journal.git("update-index", "-z", "--index-info", stdin="".join(entries), hold=lock)
        if base != (head := journal.head()):
            parents, tree = ("-p", theirs, "-p", head), journal.git("write-tree", hold=lock)
            if base or tree != journal.git("rev-parse", f"{theirs}^{{tree}}"):  # a newcomer may only be able to read
                theirs = journal.git("commit-tree", "--no-gpg-sign", *parents, "-m", "Sync", tree)
        journal.git("update-ref", "HEAD", theirs, head, hold=lock)
    return arrived
