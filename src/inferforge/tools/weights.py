"""Pull weights (S2): from the hub or a folder, to this machine or onto Nodes."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import msgspec

from inferforge.errors import BadInput, ForgeError
from inferforge.launch import wire
from inferforge.launch.job import Job
from inferforge.launch.local import LocalLauncher
from inferforge.launch.node import Lease, Node, Unreached, gateway_of
from inferforge.launch.site import Site
from inferforge.progress import Labelled, Progress
from inferforge.records.blobs import fingerprint
from inferforge.records.files import cache_folder
from inferforge.tools import weights_hub as hub
from inferforge.tools import weights_shelf as shelves
from inferforge.tools.weights_shelf import File, Listing, Stock, show_size

CHUNK = 16 << 20
HERE = "here"


class Source(msgspec.Struct, frozen=True):
    model: str  # its id on the hub; or the absolute path of a folder, or of one file
    revision: str | None = None
    cache: str | None = None  # in place of the hub's usual one

    @property
    def is_path(self) -> bool:
        return self.model.startswith("/")


class Choice(msgspec.Struct, frozen=True):
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    via_here: bool = False

    def among(self, paths: Sequence[str], model: str) -> set[str]:
        def matches(path: str, globs: tuple[str, ...]) -> bool:
            return any(fnmatchcase(path, glob + "*" * glob.endswith("/")) for glob in globs)

        chosen = {path for path in paths if matches(path, self.include or ("*",)) and not matches(path, self.exclude)}
        if not chosen:
            hint = f"See --include and --exclude. It has: {', '.join(paths[:8])}" if paths else "Check the path."
            raise BadInput(f"{model} has no files to bring.", hint)
        return chosen


class Landing(msgspec.Struct, frozen=True):
    """How it went in one place."""

    place: str
    path: str | None = None
    fetched: int = 0  # bytes
    repaired: list[str] = []
    error: str | None = None


class Pulled(msgspec.Struct, frozen=True):
    model: str
    revision: str
    files: int
    size: int
    places: list[Landing]

    def lines(self) -> Iterator[str]:
        yield f"{self.model} at {self.revision}: {self.files} file{'s' * (self.files != 1)}, {show_size(self.size)}"
        for each in self.places:
            done = f"fetched {show_size(each.fetched)}" if each.fetched else "was already there"
            done += f"; repaired {', '.join(each.repaired)}" * bool(each.repaired)
            yield f"{each.place}: {f'failed: {each.error}' if each.error else f'{done}; every checksum is right'}"
        paths = list(dict.fromkeys(each.path for each in self.places if each.path))
        if self.model.startswith("/"):
            for path in paths:
                on = ", ".join(each.place for each in self.places if each.path == path)
                yield f"In a Point{f', on {on}' * (len(paths) > 1)}: model.path: {path}"
        elif paths:
            yield f"In a Point: model: {{id: {self.model}, revision: {self.revision}}}"


class _Here(wire.Calls):
    def send(self, call: wire.Call, progress: Progress | None) -> wire.Outcome:
        return wire.carry_out(call, progress or Progress())


class _Place(msgspec.Struct, frozen=True):
    name: str
    far: wire.Calls
    folder: Path
    progress: Progress
    is_passing: bool = False  # it is a container that is started just for this


def pull(source: Source, nodes: Sequence[Node], choice: Choice, progress: Progress) -> Pulled:
    """Every place gets the same version. One that fails is told of in its Landing, and holds up no other."""
    here, failed = _Place(HERE, _Here(), cache_folder(), progress), []
    listing, origin, lost = None, None, set[str]()
    if source.is_path:
        listing, origin = _list_folder(Path(source.model), choice, progress)
    elif choice.via_here and nodes:
        listing = _list_hub(here, source, choice)
        origin, _ = hub.download(source.model, listing, hub.shelf_of(source.model, None), hub.login(), progress)
    with ExitStack() as held:
        started: list[tuple[_Place, Callable[[], tuple[Path, Stock]]]] = []

        @contextmanager
        def noting(name: str) -> Iterator[None]:
            try:
                yield
            except ForgeError as error:
                if isinstance(error, Unreached):
                    lost.add(name)
                if len(nodes) < 2 or isinstance(error, BadInput):
                    raise
                failed.append(Landing(name, error=str(error)))

        for node in (*nodes,) or (None,):
            with noting(node.name if node else HERE):
                for place in held.enter_context(_places(node, source, lost, progress)) if node else [here]:
                    listing = listing or _list_hub(place, source, choice)
                    begin = partial(_begin_copy, origin) if origin else partial(_begin_download, held)
                    started.append((place, begin(place, source, listing)))
        landed = []
        for place, finish in started:
            with noting(place.name):
                path, stock = finish()
                path = path / Path(source.model).name if source.is_path and Path(source.model).is_file() else path
                landed.append(Landing(place.name, str(path), stock.to_go, stock.damaged))
    if not listing:
        raise ForgeError(" ".join(f"{each.place}: {each.error}" for each in failed))
    size = sum(file.size for file in listing.files)
    return Pulled(source.model, listing.revision, len(listing.files), size, landed + failed)


@contextmanager
def _places(node: Node, source: Source, lost: set[str], progress: Progress) -> Iterator[list[_Place]]:
    """A `lost` Node keeps its lease, since its download goes on. The next try attaches to it."""
    lease = Lease(f"weights-{fingerprint([source, node.name, os.uname().nodename, os.getuid()])}")
    gateway = gateway_of(node)
    try:
        with ExitStack() as held:
            sites = [held.enter_context(Site(door, progress)) for door in gateway.take(node, lease, progress)]
            passing = sites[0].door.contained and not node.container
            yield [_Place(node.name, site, site.folder, Labelled(progress, node.name), passing) for site in sites]
    finally:
        if node.name not in lost:
            with suppress(Unreached):
                gateway.give_back(node, lease)


def _list_hub(place: _Place, source: Source, choice: Choice) -> Listing:
    place.progress.status(f"asking the hub for {source.model}")
    listing = place.far.call(hub.list_files, source.model, source.revision, hub.login())
    chosen = choice.among([file.path for file in listing.files], source.model)
    if listing.ref:
        place.progress.step(f"{listing.ref} of {source.model} is {listing.revision}")
    return msgspec.structs.replace(listing, files=[file for file in listing.files if file.path in chosen])


def _list_folder(top: Path, choice: Choice, progress: Progress) -> tuple[Listing, Path]:
    """Links are followed, as a snapshot of the hub's is made of them. Hidden names, such as .git, are left out."""

    def walk(path: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        if path.is_file():
            yield path
        elif not path.is_dir() or path.resolve() in above:
            hint = "Check the path: it must be on this machine. Repair or remove a link that is broken or loops."
            raise BadInput(f"{path} is not a file or a folder that can be copied.", hint)
        else:
            for each in (each for each in path.iterdir() if not each.name.startswith(".")):
                yield from walk(each, (*above, path.resolve()))

    origin = top.parent if top.is_file() else top
    names = sorted(choice.among([str(path.relative_to(origin)) for path in walk(top, ())], str(top)))
    digests = shelves.in_parallel(
        lambda name: shelves.checksum(origin / name),
        names,
        lambda done: progress.status(f"reading {top}: {done} of {len(names)} files"),
    )
    files = [File(name, (origin / name).stat().st_size, str(each)) for name, each in zip(names, digests, strict=True)]
    return Listing(fingerprint(files), files), origin


def _shelf(place: _Place, source: Source) -> Path:
    if source.is_path:
        shelf = place.folder / "weights" / re.sub(r"[^\w.-]+", "-", Path(source.model).name)
    else:
        shelf = place.far.call(hub.shelf_of, source.model, source.cache)
    if place.is_passing and not place.far.call(shelves.is_mounted, shelf):
        message = f"{shelf} on {place.name} is on no volume, so the weights would end with the container."
        raise ForgeError(message, "Add the Node again with a --volume that holds it.")
    return shelf


def _begin_copy(origin: Path, place: _Place, source: Source, listing: Listing) -> Callable[[], tuple[Path, Stock]]:
    return partial(copy, origin, listing, place.far, _shelf(place, source), place.progress)


def copy(origin: Path, listing: Listing, far: wire.Calls, shelf: Path, progress: Progress) -> tuple[Path, Stock]:
    """Send what the shelf lacks, from where each file was cut."""
    stock = far.call(shelves.take_stock, shelf, listing, progress)

    def send(file: File, offset: int | None, sent: int) -> None:
        with (origin / file.path).open("rb") as opened:
            while offset is not None:
                opened.seek(offset)
                if not (data := opened.read(min(CHUNK, file.size - offset))) and offset < file.size:
                    raise ForgeError(f"{origin / file.path} has shrunk.", "Run it again once nothing writes to it.")
                progress.status(f"copying: {show_size(sent + offset)} of {show_size(stock.to_go)}")
                offset = far.call(shelves.append, shelf, file, offset, data)

    sent = 0
    for file, has in stock.lacking:
        try:
            send(file, has, sent - has)
        except shelves.Corrupt:  # the part that was there may have been at fault
            send(file, 0, sent - has)
        sent += file.size - has
    return far.call(shelves.publish, shelf, listing), stock


def _job_name(folder: Path, prefix: str) -> str:
    """Of the download that is under way, or else of a new one."""
    live = (run.id for run in LocalLauncher(folder).runs(prefix) if run.ending() is None and not run.is_ending())
    return next(live, prefix + os.urandom(4).hex())


def _begin_download(
    held: ExitStack, place: _Place, source: Source, listing: Listing
) -> Callable[[], tuple[Path, Stock]]:
    """On a Node it is a job, which goes on without us unless we are interrupted."""
    arguments = source.model, listing, _shelf(place, source), hub.login(), place.progress
    if not isinstance(place.far, Site):
        return partial(hub.download, *arguments)
    folder = place.folder / "downloads"
    name = place.far.call(_job_name, folder, f"{fingerprint([source, listing])}-")
    job, site = Job(place.far, folder, name, None, hub.download, *arguments), place.far

    @held.push
    def stop_if_interrupted(kind: type[BaseException] | None, *_: object) -> None:
        if kind is KeyboardInterrupt:
            site.lost_after = 0
            with suppress(ForgeError):
                job.run.stop()

    return job.follow
