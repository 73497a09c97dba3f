"""Whose turn it is to measure on this machine."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from inferforge.progress import Progress
from inferforge.records.blobs import fingerprint
from inferforge.records.files import cache_folder, locked


@contextmanager
def exclusive_use(devices: list[str] | None, progress: Progress) -> Iterator[None]:
    """Wait until no other measurement of this user's is on `devices`; None means the whole machine."""
    folder = cache_folder() / "locks" / fingerprint(os.uname().nodename)  # a home may be shared by hosts
    while True:
        with ExitStack() as held:
            try:
                held.enter_context(locked(folder / "machine", shared=devices is not None, wait=False))
                for device in devices or ():
                    held.enter_context(locked(folder / fingerprint(device), wait=False))
            except BlockingIOError:
                pass
            else:
                yield
                return
        progress.status("waiting for another measurement on this machine to end")
        time.sleep(0.5)
