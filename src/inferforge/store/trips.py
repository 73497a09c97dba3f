"""Which Tasks are driven on another machine. While one is, this clone adds nothing to it."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from inferforge.errors import ForgeError
from inferforge.launch.node import Node
from inferforge.records.files import sync_folder, write_whole
from inferforge.records.notes import read_note


class Trip(msgspec.Struct, frozen=True):
    """One stay of a Task on a Node. It is stored: add fields with defaults."""

    task: str
    id: str  # also that of the clone over there, whose log is the only one that is taken from it
    node: Node
    root: str  # of the workspace there
    # While it is leaving, it is still ours, and no loop was started. `stale` is written there, as it goes home.
    phase: Literal["leaving", "away", "stale"] = "leaving"
    claim: str | None = None  # that this clone holds for it
    left: dict[str, str] = {}  # the worktrees, as they were sent
    present: dict[str, str] = {}  # and as they were last seen
    heard: float = 0
    is_driven: bool = True


class Trips:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def get(self, task_id: str) -> Trip | None:
        with suppress(FileNotFoundError):
            return read_note(self.folder / f"{task_id}.json", Trip)
        return None

    def away(self, task_id: str) -> Trip | None:
        return trip if (trip := self.get(task_id)) and trip.phase == "away" else None

    def ids(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob("[!.]*.json"))

    def write(self, trip: Trip) -> Trip:
        write_whole(self.folder / f"{trip.task}.json", msgspec.json.encode(trip))
        return trip

    def forget(self, task_id: str) -> None:
        (self.folder / f"{task_id}.json").unlink()
        sync_folder(self.folder)

    def check_here(self, task_id: str) -> None:
        if not (trip := self.get(task_id)) or trip.phase == "leaving":
            return
        if trip.phase == "stale":
            raise ForgeError(f"Task {task_id} has gone home from this copy.", "Use the workspace that sent it.")
        there = f"iforge run {task_id} --detach --on {trip.node.name}"
        hint = f"Bring it home: iforge stop {task_id}. Or have it go on there: {there}"
        raise ForgeError(f"Task {task_id} is away on {trip.node.name}.", hint)
