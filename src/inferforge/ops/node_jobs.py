"""What `exec`, `build` and `deploy` do on a Node. Each of these runs there, as a job."""

import time
from contextlib import ExitStack
from typing import Any

from inferforge.engines.machine import toolchain
from inferforge.engines.preview import check_deployable
from inferforge.engines.server import Server
from inferforge.errors import ForgeError
from inferforge.launch.base import Ending
from inferforge.launch.job import Driver
from inferforge.launch.local import LocalLauncher
from inferforge.loop import station
from inferforge.nodes.places import Station
from inferforge.ops.code import build_arms
from inferforge.ops.executing import command_spec, show_output
from inferforge.tasks.state import Task
from inferforge.verify.sample import ArmName, Stop
from inferforge.workspace.fence import fence_of
from inferforge.workspace.staging import Staged


def execute(
    stations: list[Station], task: Task, argv: list[str], repo: str | None, patience: float | None, driver: Driver
) -> Ending:
    """In a clean checkout of the Task's commits, with their builds."""
    head = stations[0]
    workspace = station.enter(head)
    fence, folder = fence_of(workspace, task), workspace.staging / (task.id + head.label)
    with ExitStack() as held:
        tools = toolchain(task.candidate, workspace.root, fence)
        staged = Staged.at(workspace, folder, task.commits, task.contract.recipes)
        staged = staged.built(task.contract.context.base, tools, held, driver)
        folder.mkdir(parents=True, exist_ok=True)
        if task.commits:
            staged.check_out(held)
        run = LocalLauncher(head.runs / "own", fence).start("exec", command_spec(staged, tools, argv, repo))
        held.callback(run.stop)
        return show_output(run, lambda text: driver.tell("output", text))


def build(stations: list[Station], task: Task, patience: float | None, driver: Driver) -> list[dict[str, Any]]:
    workspace = station.enter(stations[0])
    return build_arms(workspace, task, fence_of(workspace, task), driver)


def launch(stations: list[Station], task: Task, arm: ArmName, patience: float | None, driver: Driver) -> Server:
    """Once it is ready. It ends with the job."""
    head, point = stations[0], task.candidate if arm == "candidate" else task.baseline
    workspace, code = station.enter(head), station.staged(head, task)
    assert point
    launcher = LocalLauncher(head.runs / "own", fence_of(workspace, task))
    hosts = station.hosts_of(stations, task, launcher, driver, patience)(arm, point)
    check_deployable(point, [host.room for host in hosts], in_image=True)
    try:
        server = Server.start(hosts, "deploy", code.server_point(arm, point, driver) if code else point)
    except Stop as error:
        raise ForgeError(error.reason) from None
    server.wait_ready(driver)
    return server


def serve(stations: list[Station], task: Task, patience: float | None, driver: Driver) -> None:
    """Keep the candidate up until the job is stopped."""
    server, offset = launch(stations, task, "candidate", patience, driver), 0
    reported = server.reported
    assert reported
    parts = [{"name": part.name, "machine": part.machine, "gpus": part.gpus, "url": part.url} for part in server.parts]
    if not parts[1:]:
        parts[0] |= {"machine": stations[0].claimed.node, "gpus": stations[0].claimed.gpus}
    address, view = server.endpoint.address, {"version": reported.version, "settings": reported.settings}
    driver.tell("ready", address.host, address.port, view | {"parts": parts})
    while True:
        text, offset = server.run.output_from(offset)
        if text:
            driver.tell("output", text)
        server.check_alive("while it was deployed")
        time.sleep(len(stations))
