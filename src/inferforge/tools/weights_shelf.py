"""Where weights land, laid out as the Hugging Face cache is. These functions run there, and are safe to repeat.

A file grows in a part, becomes a blob only once its checksum is right, and is then linked into a snapshot.
"""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from io import BufferedWriter
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec

from inferforge.errors import ForgeError
from inferforge.progress import Progress
from inferforge.records.files import sync_folder, write_whole

T = TypeVar("T")
WORKERS = 8
SPARE = 64 << 20  # bytes that are left free


class File(msgspec.Struct, frozen=True):
    path: str
    size: int
    digest: str  # its SHA-256; or git's SHA-1, which is all that the hub has for a small file


class Listing(msgspec.Struct, frozen=True):
    """One version of a model."""

    revision: str  # a commit, or a hash of a folder's content
    files: list[File]
    ref: str | None = None  # the branch or tag that was asked for


class Stock(msgspec.Struct, frozen=True):
    """What a shelf had of a Listing."""

    lacking: list[tuple[File, int]]  # each with the bytes that it has so far
    damaged: list[str]

    @property
    def to_go(self) -> int:
        return sum(file.size - has for file, has in self.lacking)


class Corrupt(ForgeError):
    pass


def show_size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def checksum(path: Path, as_git: bool = False) -> str:
    with path.open("rb") as file:
        begun = hashlib.sha1(b"blob %d\0" % path.stat().st_size, usedforsecurity=False) if as_git else hashlib.sha256()
        return hashlib.file_digest(file, lambda: begun).hexdigest()


def in_parallel(work: Callable[[T], object], items: Sequence[T], show: Callable[[int], None]) -> list[object]:
    """`show` is told now and then how many are done. An interrupt does not wait for the threads."""
    with ThreadPool(WORKERS) as pool:
        results = [pool.apply_async(work, (item,)) for item in items]
        for result in results:
            while not result.ready():
                show(sum(each.ready() for each in results))
                result.wait(0.5)
        return [result.get() for result in results]


def is_mounted(shelf: Path) -> bool:
    """Whether it lies outside a container's own file system."""
    import psutil

    mounts = {each.mountpoint for each in psutil.disk_partitions(all=True)} - {"/"}
    return any(map(shelf.resolve().is_relative_to, mounts))


def blob_of(shelf: Path, file: File) -> Path:
    return shelf / "blobs" / file.digest


def _part_of(shelf: Path, file: File) -> Path:
    return shelf / "blobs" / f"{file.digest}.iforge.incomplete"


def _is_right(path: Path, file: File) -> bool:
    return path.stat().st_size == file.size and checksum(path, len(file.digest) == 40) == file.digest


def arrived(shelf: Path, file: File) -> int:
    try:
        return min(file.size, _part_of(shelf, file).stat().st_size)
    except FileNotFoundError:
        return file.size if blob_of(shelf, file).exists() else 0


def take_stock(shelf: Path, listing: Listing, progress: Progress) -> Stock:
    """Check every byte that is there, drop what is damaged, and refuse if the rest would not fit."""
    (shelf / "blobs").mkdir(parents=True, exist_ok=True)
    files = list({file.digest: file for file in listing.files}.values())
    there = [file for file in files if blob_of(shelf, file).exists()]
    rights = in_parallel(
        lambda file: _is_right(blob_of(shelf, file), file),
        there,
        lambda done: progress.status(f"checking what is there: {done} of {len(there)} files"),
    )
    damaged = [file for file, right in zip(there, rights, strict=True) if not right]
    for file in damaged:
        blob_of(shelf, file).unlink(missing_ok=True)
        progress.step(f"{file.path} is damaged, and is fetched again")
    lacking = [(file, arrived(shelf, file)) for file in files if not blob_of(shelf, file).exists()]
    stock, free = Stock(lacking, [file.path for file in damaged]), shutil.disk_usage(shelf).free
    if lacking and stock.to_go + SPARE > free:
        message = f"{shelf} needs {show_size(stock.to_go + SPARE)} more, and its disk has {show_size(free)} free."
        raise ForgeError(message, "Free some space there, or leave files out with --exclude.")
    return stock


class _Part(BufferedWriter):
    """A source that never ends must not fill the disk."""

    file: File

    def write(self, data: Any, /) -> int:
        if self.tell() + len(data) > self.file.size:
            self.truncate(0)
            raise Corrupt(f"{self.file.path} is longer than the {self.file.size:,} bytes that were listed.")
        return super().write(data)


@contextmanager
def filling(shelf: Path, file: File) -> Iterator[BinaryIO | None]:
    """The file's part, at its end and ours alone; None if it is whole. If it is full on exit, it is checked."""
    path, blob = _part_of(shelf, file), blob_of(shelf, file)
    with _Part(path.open("ab", buffering=0)) as part:
        part.file = file
        fcntl.flock(part, fcntl.LOCK_EX)
        if blob.exists():  # and what we hold may be that very blob
            path.unlink(missing_ok=True)
            yield None
            return
        part.seek(0, os.SEEK_END)
        yield part
        part.flush()
        if part.tell() >= file.size:
            if not _is_right(path, file):
                part.truncate(0)
                hint = "Run it again. If it stays so, the source is changing, or a disk or a proxy is at fault."
                raise Corrupt(f"{file.path} arrived with the wrong checksum.", hint)
            os.fsync(part.fileno())
            path.replace(blob)


def append(shelf: Path, file: File, offset: int, data: bytes) -> int | None:
    """Add `data` if it is what comes next. Returns the offset that is wanted next; None once the file is whole."""
    with filling(shelf, file) as part:
        if part and part.tell() == offset:
            part.write(data)
    return None if blob_of(shelf, file).exists() else arrived(shelf, file)


def publish(shelf: Path, listing: Listing) -> Path:
    """The snapshot's folder. A new one appears whole; in one that is there, each link is put right."""
    folder = shelf / "snapshots" / listing.revision
    folder.parent.mkdir(exist_ok=True)
    sync_folder(shelf / "blobs")
    draft = shelf / f".draft-{os.urandom(4).hex()}"
    try:
        for file in listing.files:
            (draft / file.path).parent.mkdir(parents=True, exist_ok=True)
            (draft / file.path).symlink_to(os.path.relpath(blob_of(shelf, file), (folder / file.path).parent))
        try:
            draft.rename(folder)
        except OSError:
            for file in listing.files:
                (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
                (draft / file.path).replace(folder / file.path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    if listing.ref:
        write_whole(shelf / "refs" / listing.ref, listing.revision.encode())
    return folder
