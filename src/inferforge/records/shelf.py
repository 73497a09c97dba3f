"""Where a team keeps its blobs: a folder, or object storage through obstore."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from inferforge.errors import ForgeError, Offline
from inferforge.records.files import write_whole

SCHEMES = ("s3", "gs", "az")
_KEYS = "obstore reads them from variables such as AWS_ACCESS_KEY_ID, and from no profile"
_MARK = "infer-forge"  # a file without which the place is a wrong one, or the folder under a disk that is not mounted


class Shelf:
    def __init__(self, place: str) -> None:
        self.place, self._folder = place, None if "://" in place else Path(place)

    @cached_property
    def _bucket(self) -> Any:
        try:
            from obstore.store import from_url
        except ImportError:
            hint = "In the checkout: pip install '.[buckets]'"
            raise Offline(f"{self.place} needs the extra infer-forge[buckets].", hint) from None
        # No client_options: they would replace all of the user's, such as AWS_ALLOW_HTTP and a proxy.
        return from_url(self.place, retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=20)})

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except ForgeError:
            raise
        except Exception as error:  # obstore raises its own kinds, and builtin ones
            cause = str(error).partition("\n")[0].partition(": <?xml")[0]
            what = f"cannot reach the team's blobs at {self.place}: {cause[:400]}"
            hint = "the mount, and your access to it" if self._folder else "the network, and your keys: " + _KEYS
            raise Offline(what, f"Check {hint}.") from None

    def set_up(self) -> None:
        with self._reaching():
            if self._folder:
                self._folder.mkdir(exist_ok=True)
            self._write(_MARK, b"A team's blobs are here, each named by its SHA-256.\n")

    def check(self) -> None:
        with self._reaching():
            if self._read(_MARK) is None:
                hint = "Check the address, or the mount. If the place is new, or has lost them: iforge sync --resend"
                raise Offline(f"the team's blobs are not at {self.place}.", hint)

    def put(self, key: str, data: bytes) -> None:
        if self._folder:
            self.check()
        with self._reaching():
            self._write(key, data)

    def get(self, key: str) -> bytes | None:
        with self._reaching():
            found = self._read(key)
        if found is None:
            self.check()
        return found

    def _read(self, key: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self._folder / key).read_bytes() if self._folder else bytes(self._bucket.get(key).bytes())
        return None

    def _write(self, key: str, data: bytes) -> None:
        if not self._folder:
            self._bucket.put(key, data)
        elif self._read(key) != data:
            # Whoever may use the folder may use what is made in it, whatever each colleague's umask.
            path, mode = self._folder / key, self._folder.stat().st_mode
            with suppress(FileExistsError, PermissionError):  # some file systems have no modes
                path.parent.mkdir()
                path.parent.chmod(mode & 0o2777)
            write_whole(path, data)
            with suppress(PermissionError):
                path.chmod(mode & 0o666)
