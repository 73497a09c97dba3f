"""One sync: take in what the team has, and send what it lacks.

The remote's `main` moves only by fast-forward, so it puts all clones' records in one order. Blobs and commits go
before the records that name them. Each step is safe to repeat.
"""

import os
import random
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from inferforge.errors import ForgeError, Offline
from inferforge.progress import Progress
from inferforge.records.files import locked, write_whole
from inferforge.records.log import Damaged, whole_lines
from inferforge.store.repository import PATIENCE
from inferforge.store.sharing import Team
from inferforge.team import arrivals
from inferforge.team.arrivals import BRANCHES, Change
from inferforge.workspace.root import Workspace

if TYPE_CHECKING:
    from inferforge.team.overruled import Overruled

THEIRS = "refs/remotes/team/main"
MAX_RACES = 100  # lost in a row
REFUSALS = 3  # of a push, with nobody else first


class Synced(NamedTuple):
    received: set[str]  # folders of the Journal
    sent: set[str]
    lost: "list[Overruled]"


def _age(stamp: Path) -> float:
    with suppress(FileNotFoundError):
        if (age := time.time() - float(stamp.read_text())) >= 0:
            return age
    return float("inf")


def heard(workspace: Workspace) -> float:
    """Seconds since the last sync that went through began."""
    return _age(workspace.store.sharing.folder / "synced")


def exchange(workspace: Workspace, progress: Progress, *, patience: float = PATIENCE, is_sure: bool = False) -> Synced:
    """When this returns, all that was recorded before it began has landed, or is overruled.

    Of many that ask at once, one syncs for all. Unless it `is_sure`, only what the harness wrote is looked for.
    """
    sharing, asked = workspace.store.sharing, time.monotonic()
    with locked(sharing.folder / "lock"):
        if heard(workspace) < time.monotonic() - asked and not is_sure:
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
    store, began, synced = workspace.store, repr(time.time()).encode(), Synced(set(), set(), [])
    if not (team := store.sharing.team):
        return synced
    store.journal.patience, refused, last = patience, 0, None
    store.sharing.unsent.touch() if is_sure else None
    try:
        for race in range(MAX_RACES):
            theirs = _receive(workspace, team, synced, progress)
            head, unsent = _prepare(workspace, team, theirs)
            if head == theirs:
                break
            try:
                store.journal.talk("push", team.journal, f"{head}:refs/heads/main")
            except Offline:
                if (refused := refused + 1 if theirs == last else 1) == REFUSALS:
                    raise
                last = theirs
                time.sleep(random.uniform(0, 0.05 * min(race, 20)))
            else:
                store.journal.git("update-ref", THEIRS, head)
                synced.sent.update(unsent)
                break
        else:
            raise Offline("other clones keep changing the Journal first.", "Try again.")
    except ForgeError:
        write_whole(store.sharing.folder / "failed", repr(time.time()).encode(), durably=False)
        raise
    write_whole(store.sharing.folder / "synced", began, durably=False)
    (store.sharing.folder / "failed").unlink(missing_ok=True)
    if random.random() < 0.02:  # a clone that only reads makes no commit, at which git would tidy up
        store.journal.git("gc", "--auto", "--quiet")
    return synced


def _receive(workspace: Workspace, team: Team, synced: Synced, progress: Progress) -> str | None:
    store, journal = workspace.store, workspace.store.journal
    journal.talk("fetch", team.journal, f"+refs/heads/main*:{THEIRS}*")  # a pattern, as there may be none yet
    if not (theirs := journal.tip(THEIRS)) or theirs == journal.head():
        return theirs or None
    arrived = arrivals.merge(store, theirs, progress)
    synced.received.update(arrived.lines)
    if arrived.lines and (head := _commit(workspace)) != theirs:
        from inferforge.team.fallout import Fallout

        synced.lost.extend(Fallout(workspace, theirs, arrivals.changes(journal, theirs, head)[0]).settle(arrived))
    for service in (place.partition("/")[2] for place in arrived.lines if place.startswith("services/")):
        from inferforge.production import revisions

        revisions.write_points(workspace, service)
    return theirs


def _commit(workspace: Workspace) -> str:
    """The note is moved first, so that a write which comes meanwhile leaves a new one."""
    sharing, journal = workspace.store.sharing, workspace.store.journal
    with suppress(FileNotFoundError):
        sharing.unsent.replace(sharing.folder / "sending")
    if (sharing.folder / "sending").exists():
        journal.checkpoint(f"Records from {os.uname().nodename}")
        (sharing.folder / "sending").unlink()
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
            store.journal.blobs.send()
            return head, list(logs)
        store.sharing.unsent.touch()
    store.journal.blobs.send()
    return head, []


def _mend(workspace: Workspace, change: Change) -> bool:
    """Only new lines go to the team. A log that has lost its end here, as in a power cut, gets it back."""
    old, new, store = whole_lines(change.old or b""), whole_lines(change.new or b""), workspace.store
    if new[: len(old)] == old:
        return False
    with store.writing(change.path.rpartition("/")[0]):
        path = store.journal.folder / change.path
        now = whole_lines(path.read_bytes()) if path.exists() else []
        if old[: len(now)] == now:
            write_whole(path, change.old or b"")
        elif now[: len(old)] != old:
            hint = (
                f"Compare, and put the team's lines back: git -C {store.journal.folder} diff {THEIRS} -- {change.path}"
            )
            raise Damaged(f"{path} has lines that differ from the team's, so nothing was sent.", hint)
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
            if told != (told := error.message):
                progress.step(f"{'waiting, as nothing may start unheard of' if must else 'kept here for now'}: {error}")
            if must:
                progress.status("waiting for the team's remote")
                time.sleep(min(max((time.monotonic() - began) / 4, 0.5), 30))
                continue
        return
