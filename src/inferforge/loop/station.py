"""The Node's side of a Task's work: these functions run there, in the workspace's likeness."""

import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import psutil
from msgspec.structs import replace

from inferforge.engines import devices
from inferforge.engines.hosts import Here, Host
from inferforge.engines.ports import free_ports
from inferforge.errors import ForgeError
from inferforge.launch import remote
from inferforge.launch.base import Ending, Launcher, Run
from inferforge.launch.job import Driver
from inferforge.launch.local import LocalLauncher
from inferforge.launch.remote import Handle, RemoteLauncher, RemoteRun
from inferforge.launch.wire import Calls
from inferforge.loop.driver import PATIENCE
from inferforge.loop.order import Order, carry_out, code_of
from inferforge.nodes.intrusion import Intrusions
from inferforge.nodes.places import Station
from inferforge.points.parts import Part
from inferforge.points.schema import Point
from inferforge.progress import Progress
from inferforge.records.files import write_whole
from inferforge.tasks.state import Task
from inferforge.tasks.verdict import Verdict
from inferforge.verify import provenance
from inferforge.verify.code import Code
from inferforge.verify.sample import ArmName, Stop
from inferforge.workspace.fence import fence_of
from inferforge.workspace.root import Workspace

KEPT_LOGS, KEPT_BYTES = 16, 1 << 20
Log = tuple[str, dict[str, str], Ending | None, str]  # a run's id, labels, ending and output


def enter(station: Station) -> Workspace:
    """From here on, whatever this process starts sees only the claimed GPUs (G3)."""
    os.chdir(station.root)
    os.environ.update(devices.only(station.room.gpus))
    return Workspace(station.root)


def staged(station: Station, task: Task) -> Code | None:
    """Checkouts that last as long as the claim."""
    return code_of(Workspace(station.root), task, task.commits, station.label)


def hosts_of(
    stations: list[Station], task: Task, launcher: Launcher, driver: Driver, patience: float | None
) -> Callable[[ArmName, Point], list[Host]]:
    head = stations[0]

    def hosts(arm: ArmName, point: Point) -> list[Host]:
        return [
            _Peer(driver.machine(number), station, head.root, task, arm, point, patience)
            if number
            else Here(launcher, head.root, PATIENCE, head.room, head.address)
            for number, station in enumerate(stations)
            if station.image == point.runtime.image
        ]

    return hosts


def verify(
    stations: list[Station], task: Task, order: Order, patience: float | None, driver: Driver
) -> tuple[Verdict, dict[str, Any], list[Log]]:
    """Also the ends of the logs on this machine, which go with the claim."""
    workspace, rooms = enter(stations[0]), [station.claimed for station in stations]
    launcher, blobs = LocalLauncher(stations[0].runs / "own", fence_of(workspace, task)), workspace.store.journal.blobs
    if order.is_attempt:
        (folder := workspace.task_folder(task.id)).mkdir(parents=True, exist_ok=True)
        for path, data in ((folder / name, blobs.get(blob)) for name, blob in order.files.items()):
            if not path.is_file() or path.read_bytes() != data:
                write_whole(path, data)
    # A candidate in another image is on the same GPUs, and out of our sight.
    watched = stations[0].room.gpus if len({station.image for station in stations}) == 1 else ()
    with closing(Intrusions(watched, _family)) as intrusions:
        verdict, evidence = carry_out(
            workspace,
            task,
            order,
            driver,
            lambda number: driver.tell("confirming", number),
            rooms,
            recorded=lambda other, number: tuple(driver.ask("recorded", other, number)),
            launcher=launcher,
            hosts=hosts_of(stations, task, launcher, driver, patience),
            watch=intrusions.watch,
        )
    verdict = replace(verdict, notes=(*verdict.notes, *intrusions.notes), rooms=tuple(dict.fromkeys(rooms)))
    runs = launcher.runs()[-KEPT_LOGS:]
    return verdict, evidence, [(run.id, dict(run.labels), run.ending(), run.tail(KEPT_BYTES)) for run in runs]


def _family() -> list[int]:
    """All that a job starts stays under its supervisor."""
    return [process.pid for process in psutil.Process(os.getppid()).children(recursive=True)]


class _Peer:
    """Another machine of the deployment, as a Host. It stages and audits the arm's code for itself."""

    def __init__(
        self, far: Calls, station: Station, home: Path, task: Task, arm: ArmName, point: Point, patience: float | None
    ) -> None:
        self.room, self.address = station.room, station.address
        self._far, self._station, self._home, self._patience = far, station, home, patience
        self._task, self._arm, self._point = task, arm, point

    def free_ports(self, count: int) -> list[int]:
        return self._far.call(free_ports, count, self.address)

    def runs(self, prefix: str = "") -> list[Run]:
        return RemoteLauncher(self._far, self._station.runs).runs(prefix)

    def start(self, run_id: str, point: Point, part: Part, labels: dict[str, str]) -> Run:
        peer, about = self, (self._station, self._task, self._arm, self._point)

        class Audited(RemoteRun):
            def files(self) -> set[Path]:
                """Those of its checkout, by their names on the head."""
                fault, paths = peer._far.call(_audit, *about, self.handle, Progress())
                if fault:
                    raise Stop("invalid", f"On {peer.room.node}: {fault}", by="baseline")
                return {Workspace(peer._home).staging / peer._task.id / peer._arm / path for path in paths}

        return Audited(self._far, self._far.call(_start, *about, run_id, part, labels, self._patience, Progress()))


def _start(
    station: Station,
    task: Task,
    arm: ArmName,
    point: Point,
    run_id: str,
    part: Part,
    labels: dict[str, str],
    patience: float | None,
    progress: Progress,
) -> Handle:
    workspace, code = enter(station), staged(station, task)
    try:
        point = code.server_point(arm, point, progress) if code else point
    except Stop as error:
        raise ForgeError(f"on {station.room.node}: {error.reason}") from None
    launcher = LocalLauncher(station.runs, fence_of(workspace, task))
    run = Here(launcher, station.root, patience, station.room, station.address).start(run_id, point, part, labels)
    return remote.handle(station.runs, run, driven=True)


def _audit(
    station: Station, task: Task, arm: ArmName, point: Point, run: Handle, progress: Progress
) -> tuple[str, list[str]]:
    """Why it was not running the arm's code, if so; and the files of the checkout that it has loaded."""
    if not (code := staged(station, task)):
        return "", []
    own = code.stage(arm, point, progress)
    loaded = provenance.read(own.folder / ".loaded", remote.attached(run).files())
    try:
        code.audit(arm, own, loaded, "server")
    except Stop as error:
        return error.reason, []
    return "", [str(path.relative_to(own.folder)) for path in loaded if path.is_relative_to(own.folder)]
