"""Where a team keeps its blobs: a folder, or object storage through obstore."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from inferforge.errors import ForgeError, Offline
from inferforge.records.files import write_whole

SCHEMES = ("s3", "gs", "az")


class Shelf:
    def __init__(self, place: str) -> None:
        self.place, self._folder = place, None if "://" in place else Path(place)

    @cached_property
    def _bucket(self) -> Any:
        try:
            from obstore.store import from_url
        except ImportError:
            hint = "In the checkout: pip install '.[buckets]'"
            raise ForgeError(f"{self.place} needs the extra infer-forge[buckets].", hint) from None
        return from_url(self.place, retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=20)})

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            if self._folder and not self._folder.is_dir():  # to make it would hide that a disk is not mounted
                raise NotADirectoryError("there is no such folder")
            yield
        except ForgeError:
            raise
        except Exception as error:  # obstore raises its own kinds, and builtin ones
            what = f"cannot reach the team's blobs at {self.place}: {str(error).partition(chr(10))[0][:400]}"
            raise Offline(what, "Check the network or the mount, and your access to it.") from None

    def put(self, key: str, data: bytes) -> None:
        with self._reaching():
            write_whole(self._folder / key, data) if self._folder else self._bucket.put(key, data)

    def get(self, key: str) -> bytes | None:
        with self._reaching():
            try:
                return (self._folder / key).read_bytes() if self._folder else bytes(self._bucket.get(key).bytes())
            except FileNotFoundError:
                return None
