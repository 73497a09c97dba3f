"""Whether this clone shares its records, and with whom. `iforge sync` writes that down, so it is cheap to ask."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import msgspec

from inferforge.records.files import locked, write_whole
from inferforge.records.notes import read_note
from inferforge.records.shelf import Shelf


class Team(msgspec.Struct, frozen=True):
    """`team` of forge.yaml, as of the last `iforge sync`."""

    journal: str
    code: str
    blobs: str
    every: float
    stamp: str = ""  # of the forge.yaml that it was read from


class Sharing:
    def __init__(self, folder: Path) -> None:
        self.folder, self._note, self.unsent = folder, folder / "team.json", folder / "unsent"
        self.behind = folder / "behind"  # a note for each repo of which the team has new commits
        self.arriving = folder / "arriving"  # until all that a sync has fetched is in place
        self._committing = folder / "committing"
        self.has_written = False  # in this process
        self.told = ""  # why the team cannot be reached, once that has been said
        self._shelves: dict[str, Shelf] = {}

    @property
    def team(self) -> Team | None:
        with suppress(FileNotFoundError):
            return read_note(self._note, Team)
        return None

    def join(self, team: Team | None) -> None:
        if team:
            write_whole(self._note, msgspec.json.encode(team))
        else:
            self._note.unlink(missing_ok=True)

    def shelf(self) -> Shelf | None:
        return self._shelves.setdefault(team.blobs, Shelf(team.blobs)) if (team := self.team) else None

    def wrote(self) -> None:
        """A log has changed. Until one does, a sync need not look through them all."""
        if self._note.exists():
            self.has_written = True
            self.unsent.touch()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """No commit takes the note away until the write is over, however that ends."""
        with locked(self.folder / "writing", shared=True) if self._note.exists() else nullcontext():
            self.wrote()
            yield
        self.wrote()  # there may be a team by now

    @contextmanager
    def committing(self) -> Iterator[None]:
        """The note is moved first, so that a write which comes meanwhile leaves a new one."""
        if self.unsent.exists():
            with locked(self.folder / "writing"):
                self.unsent.replace(self._committing)
        yield
        self._committing.unlink(missing_ok=True)

    def is_committed(self) -> bool:
        return not (self.unsent.exists() or self._committing.exists())  # in the order in which the note moves
