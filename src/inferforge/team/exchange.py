"""One sync: take in what the team has, and send what it lacks.

The remote's `main` moves only by fast-forward, so it puts all clones' records in one order. Blobs and commits go
before the records that name them. Each step is safe to repeat.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from inferforge.errors import ForgeError, Offline
from inferforge.progress import Progress
from inferforge.records.files import locked, write_whole
from inferforge.records.log import REPAIR, Damaged, whole_lines
from inferforge.store.repository import PATIENCE
from inferforge.store.sharing import Team
from inferforge.store.store import task_in
from inferforge.team import arrivals
from inferforge.team.arrivals import BRANCHES, Arrived, Change
from inferforge.team.remote import Remote
from inferforge.workspace.root import Workspace

if TYPE_CHECKING:
    from inferforge.team.overruled import Overruled


class Synced(NamedTuple):
    received: set[str]  # folders of the Journal
    sent: set[str]
    lost: "list[Overruled]"


def _read(note: Path) -> str:
    with suppress(FileNotFoundError):
        return note.read_text(errors="replace")
    return ""


def _age(stamp: Path) -> float:
    with suppress(ValueError):  # there is none, or a power cut has emptied it
        if (age := time.time() - float(_read(stamp))) >= 0:
            return age
    return float("inf")


def heard(workspace: Workspace) -> float:
    """Seconds since the last sync that went through began."""
    return _age(workspace.store.sharing.folder / "synced")


def exchange(workspace: Workspace, progress: Progress, *, patience: float = PATIENCE, is_sure: bool = False) -> Synced:
    """When this returns, all that was recorded before it began has landed, or is overruled.

    Of many that ask at once, one syncs for all. Unless it `is_sure`, only what the harness wrote is looked for.
    """
    folder = workspace.store.sharing.folder
    too_early = _read(folder / "begun")  # it may have looked before our records were there
    with locked(folder / "lock"):
        if too_early != _read(folder / "begun") == _read(folder / "synced") and not is_sure:
            return Synced(set(), set(), [])
        return _exchange(workspace, progress, patience, is_sure=is_sure)


def keep_up(workspace: Workspace, progress: Progress, patience: float = PATIENCE) -> Synced | None:
    """Sync if it is time, and nobody else is at it. After a failure it is time less often."""
    sharing, failed = workspace.store.sharing, workspace.store.sharing.folder / "failed"
    if not (team := sharing.team) or heard(workspace) < team.every or _age(failed) < 6 * team.every:
        return None
    with suppress(BlockingIOError), locked(sharing.folder / "lock", wait=False):
        return _exchange(workspace, progress, patience)
    return None


def _exchange(workspace: Workspace, progress: Progress, patience: float, *, is_sure: bool = False) -> Synced:
    store, folder, synced = workspace.store, workspace.store.sharing.folder, Synced(set(), set(), [])
    if not (team := store.sharing.team):
        return synced
    write_whole(folder / "begun", began := repr(time.time()).encode(), durably=False)
    store.journal.patience = patience
    if is_sure:
        store.sharing.unsent.touch()
    try:
        store.journal.unlock()
        _commit(workspace)  # now, as a push may lose to any that lands between our fetch and it
        (remote := Remote(store.journal, team.journal, store.clone)).fetch()
        while True:
            if remote.tip:
                _receive(workspace, remote.tip, synced, progress)
            head, unsent = _prepare(workspace, team, remote.tip)
            if head == remote.tip or remote.offer(head):
                break
    except ForgeError:
        write_whole(folder / "failed", repr(time.time()).encode(), durably=False)
        raise
    synced.sent.update(unsent)
    write_whole(folder / "synced", began, durably=False)
    (folder / "failed").unlink(missing_ok=True)
    if synced.received and head.startswith("0"):  # now and then: only at a commit does git tidy up by itself
        with suppress(ForgeError):
            store.journal.git("gc", "--auto", "--quiet")
    return synced


def _receive(workspace: Workspace, theirs: str, synced: Synced, progress: Progress) -> None:
    """The note outlives a sync that dies before all that follows from the news is settled."""
    store, note = workspace.store, workspace.store.sharing.arriving
    unsettled, arrived = _read(note), Arrived({}, [])
    if theirs != store.journal.head() and (base := arrivals.base_of(store.journal, theirs)) != theirs:
        if not unsettled:
            write_whole(note, f"{time.time()} {base or ''}".encode(), durably=False)
        arrived = arrivals.merge(store, base, theirs, progress)
    if unsettled:
        arrived = _since(workspace, unsettled, theirs)
    synced.received.update(arrived.lines)
    if arrived.lines and (head := _commit(workspace)) != theirs:
        unsent = arrivals.changes(store.journal, theirs, head)[0]
        if unsent or arrived.lost:
            from inferforge.team.fallout import Fallout

            synced.lost.extend(Fallout(workspace, theirs, unsent).settle(arrived))
    for service in (place.partition("/")[2] for place in arrived.lines if place.startswith("services/")):
        from inferforge.production import revisions

        revisions.write_points(workspace, service)
    note.unlink(missing_ok=True)


def _since(workspace: Workspace, note: str, theirs: str) -> Arrived:
    from inferforge.team import overruled

    store, (began, _, base) = workspace.store, note.partition(" ")
    records = (each for each in overruled.book(store).records() if each.at.timestamp() >= float(began))
    lost = [each.event for each in records if each.event.clone == store.clone]
    return Arrived(arrivals.added(arrivals.changes(store.journal, base or None, theirs)[0]), lost)


def _commit(workspace: Workspace) -> str:
    journal = workspace.store.journal
    if not workspace.store.sharing.is_committed():
        journal.checkpoint(f"Records from {os.uname().nodename}")
    return journal.head()


def _prepare(workspace: Workspace, team: Team, theirs: str | None) -> tuple[str, list[str]]:
    """The commit to push, and the folders whose logs it adds to. All that it names is then with the team."""
    store, repos = workspace.store, workspace.repos
    for name in repos.vaults():
        with suppress(Offline):  # it is tried again when the repo is needed
            repos.catch_up(name)
    while (head := _commit(workspace)) != theirs:
        logs = arrivals.changes(store.journal, theirs, head)[0]
        is_mended = [_mend(workspace, change) for changed in logs.values() for change in changed]
        if not any([*is_mended, *(_send_commits(workspace, team, name) for name in repos.vaults())]):
            for place in logs:  # a damaged line that landed could never be mended
                store.read(store.journal.folder / place, msgspec.Raw)
            store.journal.blobs.send()
            return head, list(logs)
        store.sharing.unsent.touch()
    store.journal.blobs.send()
    return head, []


def _mend(workspace: Workspace, change: Change) -> bool:
    """Only whole writes, of new lines, go to the team. Returns whether the log must be committed again.

    One that has lost its end here, as in a power cut, gets it back.
    """
    old, new, store = whole_lines(change.old or b""), whole_lines(change.new or b""), workspace.store
    if (is_longer := new[: len(old)] == old) and (change.new or b"\n").endswith(b"\n"):
        return False
    with store.writing(place := change.path.rpartition("/")[0]):
        path = store.journal.folder / change.path
        now = whole_lines(path.read_bytes()) if path.exists() else []
        if is_longer:  # git met a writer in mid-line, who may have finished since
            return now != new
        if old[: len(now)] == now:
            if task_id := task_in(place):
                store.mark(task_id)
            write_whole(path, change.old or b"")
        elif now[: len(old)] != old:
            raise Damaged(f"{path} has lines that differ from the team's, so nothing was sent.", REPAIR)
    return True


def _send_commits(workspace: Workspace, team: Team, name: str) -> bool:
    """Whether the Journal now has more to say."""
    from inferforge.workspace import keepers

    store, repos = workspace.store, workspace.repos
    keeper = keepers.send(repos.vault(name), name, team.code, store.clone, lambda: repos.get(name).url).encode()
    note = store.journal.folder / BRANCHES / name / store.clone
    if is_new := keeper != (note.read_bytes() if note.exists() else b""):
        write_whole(note, keeper)
    return is_new


def land(workspace: Workspace, progress: Progress, *, must: bool) -> None:
    """Sync, in a team. If it `must`, go on trying; if not, the records wait here."""
    began, told = time.monotonic(), ""
    while workspace.store.sharing.team:
        try:
            exchange(workspace, progress)
        except ForgeError as error:
            if told != error.message:
                told = error.message
                progress.step(f"{'waiting, as nothing may start unheard of' if must else 'kept here for now'}: {error}")
            if must:
                progress.status("waiting for the team's remote")
                time.sleep(min(max((time.monotonic() - began) / 4, 0.5), 30))
                continue
        return
