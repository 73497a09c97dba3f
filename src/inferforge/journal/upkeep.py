"""Committing the Journal, with the wiki's pages. The records are safe without either.

Both take time that grows with the Journal. So in a large one they go on in a process of their own, and whatever is
recorded meanwhile is left to the one process that waits for its turn.
"""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from inferforge.errors import ForgeError
from inferforge.progress import Progress
from inferforge.records.files import is_locked, locked
from inferforge.store.store import Store

LARGE = 200_000  # bytes of git's index, at about 1,000 Tasks


def commit(store: Store, message: str, progress: Progress, *, with_pages: bool = True) -> None:
    try:
        if (store.journal.folder / ".git" / "index").stat().st_size > LARGE:
            return _detach(store, message)
    except OSError:  # doing it here will say what is wrong
        pass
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


def _detach(store: Store, message: str) -> None:
    from inferforge.launch.session import is_supervised

    with suppress(BlockingIOError), locked(store.lock("upkeep-next"), wait=False) as place:
        argv = [
            sys.executable,
            "-P",
            "-m",
            __name__,
            *map(str, (store.journal.folder, store.search_index.parent, message, place)),
        ]
        null = subprocess.DEVNULL
        process = subprocess.Popen(argv, stdin=null, stdout=null, stderr=null, pass_fds=[place], start_new_session=True)
        # A supervisor ends all that its run leaves behind, so such a run does not end before this does.
        threading.Thread(target=process.wait, daemon=not is_supervised()).start()


def _main(journal: str, scratch: str, message: str, place: str) -> None:
    os.nice(19)
    store = Store(Path(journal), Path(scratch))
    with locked(store.lock("upkeep")):
        os.close(int(place))
        _commit(store, message, Progress(), with_pages=True)


if __name__ == "__main__":
    _main(*sys.argv[1:])
