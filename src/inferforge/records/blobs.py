"""Large outputs, compressed and named by the SHA-256 of their content."""

import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import msgspec

from inferforge.records.files import write_whole
from inferforge.records.log import Damaged
from inferforge.records.shelf import Shelf

AT_ONCE = 64 << 20  # bytes that are unpacked before they are known to be the right ones


def digest(data: bytes) -> str:
    import hashlib  # it loads OpenSSL

    return hashlib.sha256(data).hexdigest()


def fingerprint(value: object) -> str:
    """A short hash of a value's content, whatever the order of its keys."""
    return digest(msgspec.json.encode(value, order="sorted"))[:16]


class Blobs:
    """With a team's shelf, each new one is noted until `send`, and one that is not here is fetched when it is read."""

    def __init__(self, folder: Path, shelf: Callable[[], Shelf | None] = lambda: None) -> None:
        self.folder, self._shelf, self._unsent = folder, shelf, folder / "unsent"

    def path(self, name: str) -> Path:
        return self.folder / _key(name)

    def names(self) -> list[str]:
        return [path.stem for path in self.folder.glob("??/[!.]*.gz")]

    def put(self, data: bytes) -> str:
        if self._own(name := digest(data)) is None:
            self.note([name] if self._shelf() else [])
            write_whole(self.path(name), zlib.compress(data, 3, wbits=31))
        return name

    def get(self, name: str) -> bytes:
        if (data := self._own(name)) is not None:
            return data
        if (shelf := self._shelf()) and name.isalnum():
            if (packed := shelf.get(_key(name))) and (data := _unpacked(name, packed)) is not None:
                write_whole(self.path(name), packed)
                return data
            hint = "Have the clone that made it send it again: iforge sync --resend"
            raise Damaged(f"the blob {name} is missing or damaged, here and in {shelf.place}.", hint)
        raise Damaged(f"{self.path(name)} is missing or damaged.", "Copy it from a backup of journal/blobs.")

    def _own(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return _unpacked(name, self.path(name).read_bytes())
        return None

    def note(self, names: Iterable[str]) -> None:
        for name in names:
            write_whole(self._unsent / name, b"")

    def send(self) -> int:
        """Returns how many were sent. One that is noted and not yet written stays noted."""
        names = [path.name for path in self._unsent.glob("[!.]*") if self.path(path.name).exists()]
        if not (names and (shelf := self._shelf())):
            return 0
        from concurrent.futures import ThreadPoolExecutor

        def one(name: str) -> None:
            if _unpacked(name, packed := self.path(name).read_bytes()) is not None:  # or it would spoil a good copy
                shelf.put(_key(name), packed)
            (self._unsent / name).unlink(missing_ok=True)

        with ThreadPoolExecutor(8) as pool:
            return len(list(pool.map(one, names)))


def _key(name: str) -> str:
    return f"{name[:2]}/{name}.gz"


def _unpacked(name: str, packed: bytes) -> bytes | None:
    with suppress(zlib.error, OSError, EOFError):
        if len(data := zlib.decompressobj(wbits=31).decompress(packed, AT_ONCE)) < AT_ONCE:
            return data if digest(data) == name else None
        import gzip
        import hashlib

        if hashlib.file_digest(gzip.GzipFile(fileobj=BytesIO(packed)), "sha256").hexdigest() == name:
            return zlib.decompress(packed, wbits=31)
    return None
