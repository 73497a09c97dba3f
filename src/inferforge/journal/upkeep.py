"""Committing the Journal, with the wiki's pages. The records are safe without either.

Both take time that grows with the Journal. So in a large one they go on in a process of their own, and whatever is
recorded meanwhile is left to the one process that waits for its turn.
"""

import fcntl
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from inferforge.errors import ForgeError
from inferforge.progress import Progress
from inferforge.records.files import is_locked, locked, write_whole
from inferforge.store.store import Store

LARGE = 200_000  # bytes of git's index, at about 1,000 Tasks
_PAGES = "pages-due"  # most commits need none, and they take longer than the commit does
_SAID = "upkeep.txt"  # nobody hears that process, so the next command tells what it said


class _Kept(Progress):
    said = ""

    def step(self, text: str) -> None:
        self.said += f"{text}\n"


def commit(store: Store, message: str, progress: Progress, *, with_pages: bool = True) -> None:
    with suppress(OSError):  # doing it here will say what is wrong
        if (store.journal.folder / ".git" / "index").stat().st_size > LARGE:
            if with_pages:
                (store.scratch / _PAGES).touch()
            return _detach(store, message, progress)
    return _commit(store, message, progress, with_pages=with_pages)


def _commit(store: Store, message: str, progress: Progress, *, with_pages: bool) -> None:
    from inferforge.journal.wiki import update

    try:
        # A whole update may take long, and what it misses is written the next time.
        if with_pages and not is_locked(store.lock("whole-wiki")) and not update(store, in_passing=True):
            progress.step("The wiki is far behind. Bring it up to date: iforge journal wiki")
    except Exception as error:  # no Task may fail for the sake of a page
        progress.step(f"warning: the wiki was not updated: {error}")
    try:
        store.journal.checkpoint(message)
    except ForgeError as error:
        progress.step(f"warning: the Journal was not committed: {error}")


def _detach(store: Store, message: str, progress: Progress) -> None:
    from inferforge.launch.session import is_supervised

    with suppress(FileNotFoundError):
        for line in (store.scratch / _SAID).read_text().splitlines():
            progress.step(f"The Journal's last upkeep said: {line}")
    with suppress(BlockingIOError), locked(store.lock("upkeep-next"), wait=False) as place:
        argv = [sys.executable, "-P", "-m", __name__, *map(str, (store.journal.folder, store.scratch, message, place))]
        null = subprocess.DEVNULL
        process = subprocess.Popen(argv, stdin=null, stdout=null, stderr=null, pass_fds=[place], start_new_session=True)
        # A supervisor ends all that its run leaves behind, so such a run does not end before this does.
        threading.Thread(target=process.wait, daemon=not is_supervised()).start()


def _main(journal: str, scratch: str, message: str, place: str) -> None:
    os.nice(19)
    store = Store(Path(journal), Path(scratch))
    with locked(store.lock("upkeep")):
        fcntl.flock(int(place), fcntl.LOCK_UN)  # closing it would not do while our parent has it open
        if with_pages := (store.scratch / _PAGES).exists():
            (store.scratch / _PAGES).unlink()
        _commit(store, message, kept := _Kept(), with_pages=with_pages)
        write_whole(store.scratch / _SAID, kept.said.encode(errors="replace"), durably=False)


if __name__ == "__main__":
    _main(*sys.argv[1:])
