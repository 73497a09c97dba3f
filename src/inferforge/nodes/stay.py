"""One piece of work on Nodes, from claiming to releasing, through the death of its driver or the loss of a Node.

A note on this machine says what has been taken, before it is. So whoever comes next can go on, or clean up.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from math import inf
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from inferforge.errors import BadInput, ForgeError, Offline
from inferforge.launch import ssh
from inferforge.launch.job import Died
from inferforge.launch.node import Node, Unreached
from inferforge.launch.site import Site
from inferforge.nodes import claims, places
from inferforge.nodes.ledger import Claim
from inferforge.nodes.places import Leases, Station
from inferforge.points.placement import Want, fit
from inferforge.points.units import seconds
from inferforge.progress import Progress
from inferforge.records.blobs import fingerprint
from inferforge.records.files import locked, write_whole
from inferforge.records.notes import read_note
from inferforge.workspace.root import Workspace

T = TypeVar("T")
MAX_RESTARTS = 3
LOOK_SECONDS = 10  # between two looks at a Node that is lost


class Ask(msgspec.Struct, frozen=True, kw_only=True):
    task: str
    purpose: str
    needs: Sequence[Sequence[Want]]  # alternatives, which run one at a time
    images: Sequence[str | None] = (None,)
    only: Sequence[str] = ()
    env: Mapping[str, str] = {}
    lasts: bool = True  # it goes on when its driver dies, and the next one takes it up
    moves: bool = True  # it may be started again, there or on another Node


class Note(msgspec.Struct, frozen=True):
    purpose: str
    claim: Claim
    leases: Leases
    lasts: bool
    worked: bool = False  # something of it may be on its machines
    is_over: bool = False  # only the cleaning is left


class _Back(Exception):
    """The Node that was lost answers again."""


class _Slot:
    """The right to one of a Task's claims for a purpose, and the note on it."""

    def __init__(self, workspace: Workspace, path: Path) -> None:
        self._workspace, self._path = workspace, path

    @contextmanager
    def taken(self) -> Iterator[None]:
        with locked(self._path.with_suffix(".lock"), wait=False):
            yield

    def read(self) -> Note | None:
        with suppress(FileNotFoundError):
            return read_note(self._path, Note)
        return None

    def write(self, note: Note) -> Note:
        write_whole(self._path, msgspec.json.encode(note))
        return note

    def close(self, progress: Progress) -> bool:
        """A claim is released only once nothing of ours can be running on it."""
        if note := self.read():
            self.write(replace(note, is_over=True))
            try:
                places.vacate(self._workspace, note.claim, note.leases, worked=note.worked)
            except ForgeError as error:
                if note.worked:
                    progress.step(f"warning: claim {note.claim.id} stays until it can be cleaned: {error.message}")
                    return False
            claims.release(self._workspace, note.claim.id)
            self._path.unlink()
        return True


def leave(workspace: Workspace, progress: Progress, which: Callable[[Note], bool]) -> list[Note]:
    """End each such piece of work that has no live driver, and release its claim. Returns those that it ended."""
    ended = []
    for slot in (_Slot(workspace, path) for path in sorted(workspace.stays.glob("*.json"))):
        with suppress(BlockingIOError), slot.taken():
            if (note := slot.read()) and which(note) and slot.close(progress):
                ended.append(note)
    return ended


class Stay:
    def __init__(
        self, workspace: Workspace, ask: Ask, progress: Progress, queued: Callable[[str | None], None]
    ) -> None:
        """`queued` is told again and again why it waits for devices, and then None."""
        self._workspace, self._ask, self._progress, self._queued = workspace, ask, progress, queued
        self._held = ExitStack()

    def do(self, work: Callable[[list[Site], list[Station]], T]) -> T:
        """`work` is called again after each restart, and attaches to what it finds."""
        leave(self._workspace, Progress(), lambda note: note.is_over or not note.lasts)
        with self._held:
            self._slot = self._claim(self._ask.only, lambda: None)
            try:
                return self._persist(work)
            finally:
                self._slot.close(self._progress)

    def _persist(self, work: Callable[[list[Site], list[Station]], T]) -> T:
        restarts = 0
        while True:
            try:
                return self._attempt(work)
            except (Died, Unreached) as error:
                note = self._slot.read()
                if not (note and self._ask.moves and (note.worked or isinstance(error, Died))):
                    raise
                self._progress.step(error.message)
                nodes = {node.name: node for node, _ in note.leases}
                if note.worked and (lost := [node for node in nodes.values() if not _answers(node)]):
                    self._replace(note, lost)
                    continue
                if (restarts := restarts + 1) > MAX_RESTARTS:
                    raise
                if note.is_over or restarts > 1:  # at first, it may be only the connection
                    self._progress.step("starting again")
                    self._slot.close(self._progress)
                    self._slot = self._claim(self._ask.only, lambda: None)

    def _claim(self, only: Sequence[str], look: Callable[[], None], avoid: Sequence[str] = ()) -> _Slot:
        workspace, ask, slot = self._workspace, self._ask, None
        names = [f"{ask.purpose} {number}" if number > 1 else ask.purpose for number in range(1, 65)]
        slots = {name: _Slot(workspace, workspace.stays / f"{fingerprint([ask.task, name])}.json") for name in names}
        for name in sorted(names, key=lambda name: not slots[name].read()):  # first, one that a dead driver left
            with suppress(BlockingIOError):
                if not ((old := slots[name].read()) and old.is_over):
                    self._held.enter_context(slots[name].taken())
                    slot = slots[name]
                    break
        if not slot:
            raise ForgeError(f"{ask.task} has {len(names)} claims to {ask.purpose}.", "See them: iforge node status")

        def waiting(reason: str) -> None:
            self._queued(reason)
            self._progress.status(reason)
            look()

        if (old := slot.read()) and not self._serves(old, only) and not slot.close(self._progress):
            return self._claim(only, look, avoid)
        try:
            claim = claims.acquire(workspace, ask.task, name, ask.needs, waiting, only, avoid)
        finally:
            self._queued(None)
        if (old := slot.read()) and old.claim.id != claim.id:  # somebody has released it
            with suppress(ForgeError):
                places.vacate(workspace, old.claim, old.leases, worked=old.worked)
        if not old or old.claim.id != claim.id:
            slot.write(Note(ask.purpose, claim, self._leases(claim), ask.lasts))
        self._progress.step(f"on {', '.join(map(str, claim.rooms))}")
        return slot

    def _leases(self, claim: Claim) -> Leases:
        return places.leases_of(claim, claims.nodes(self._workspace), self._ask.images)

    def _serves(self, old: Note, only: Sequence[str]) -> bool:
        same = {lease.image for _, lease in old.leases} == {*self._ask.images}
        fits = all(fit(each, old.claim.rooms) is not None for each in self._ask.needs)
        return same and fits and {*old.claim.nodes} <= {*(only or old.claim.nodes)}

    def _attempt(self, work: Callable[[list[Site], list[Station]], T]) -> T:
        note, limit = self._slot.read(), seconds(self._workspace.settings().registry.lost_after)
        patience = inf if self._ask.lasts and not self._ask.moves else limit
        assert note
        with places.opened(self._workspace, note.claim, note.leases, self._ask.env, patience, self._progress) as place:
            self._slot.write(replace(note, worked=True))
            try:
                return work(*place)
            except Unreached:
                place = [], []
                raise
            finally:
                self._clear(note, *place)

    def _clear(self, note: Note, sites: list[Site], stations: list[Station]) -> None:
        """While we are connected anyway. What fails here is tried again on closing."""
        with suppress(ForgeError):
            if sites:
                self._slot.write(replace(note, worked=True, is_over=True))
                for site, station in zip(sites, stations, strict=True):
                    site.lost_after = 0
                    site.call(places.clear, station.root, station.claim)
                self._slot.write(replace(note, worked=False, is_over=True))

    def _replace(self, note: Note, lost: list[Node]) -> None:
        """Go on with the same claim if its Nodes answer again, or with another: whichever comes first."""
        names, due = [node.name for node in lost], time.monotonic() + LOOK_SECONDS
        moved = f"{', '.join(names)} is lost, so the measurements start again"
        if len(names) < len(note.claim.nodes):  # the others are of no use without it, and may be needed again
            self._slot.close(Progress())
            claims.release(self._workspace, note.claim.id)
            self._progress.step(moved)
            self._slot = self._claim(self._ask.only, lambda: None, names)
            return

        def look() -> None:
            nonlocal due
            if time.monotonic() > due:
                if all(map(_answers, lost)):
                    raise _Back
                due = time.monotonic() + LOOK_SECONDS

        suitable = claims.suitable(self._workspace, self._ask.needs, self._ask.only)
        others = [node.name for node in suitable if node.name not in names]
        with suppress(_Back):
            while True:
                with suppress(BadInput, Offline):
                    if others:
                        spare = self._claim(others, look)
                        if all(map(_answers, lost)):  # it was we who were offline
                            spare.close(self._progress)
                            break
                        self._slot, left = spare, self._slot
                        left.write(replace(note, is_over=True))
                        self._progress.step(moved)
                        return
                self._progress.status(f"waiting for {', '.join(names)} to answer again")
                time.sleep(1)
                look()
        self._progress.step(f"{', '.join(names)} answers again")


def _answers(node: Node) -> bool:
    with suppress(Unreached):
        door = ssh.host_door(node) if node.is_pool else ssh.node_door(node)
        return door.run("true", timeout=20).returncode == 0
    return False
