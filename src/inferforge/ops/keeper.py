"""A deployment on Nodes. A detached process here holds its claim, copies its log, and forwards a port to it."""

import base64
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from inferforge.engines.ports import free_port
from inferforge.engines.preview import preview
from inferforge.errors import ForgeError
from inferforge.launch import job, wire
from inferforge.launch.base import Run, Spec, nap
from inferforge.launch.local import LocalLauncher
from inferforge.loop import abroad
from inferforge.nodes.stay import Ask
from inferforge.ops import node_jobs
from inferforge.points.parts import front
from inferforge.progress import Progress
from inferforge.records.files import write_whole
from inferforge.tasks.events import Executed
from inferforge.tasks.life import HARNESS
from inferforge.tasks.state import Task
from inferforge.workspace.root import Workspace

# Through the Door itself, as ssh cannot forward into a container, a job or a pod.
_PIPE = """
import os, socket, sys, threading
server = socket.create_connection((sys.argv[1], int(sys.argv[2])))
def send():
    while data := os.read(0, 65536):
        server.sendall(data)
    server.shutdown(socket.SHUT_WR)
threading.Thread(target=send, daemon=True).start()
while data := server.recv(65536):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
"""


def start(workspace: Workspace, run_id: str, name: str, task: Task, ask: Ask, port: int | None) -> Run:
    assert task.candidate
    port, launches = port or free_port(), dict(preview(task.candidate))
    call, _ = wire.pack(keep, workspace.root, task, ask, port, folder := workspace.own_runs / run_id)
    spec = Spec(
        argv=[sys.executable, "-P", "-c", f"import {job.__name__} as job; job.main()", str(folder)],
        cwd=str(workspace.root),
        env={"PYTHONUNBUFFERED": "1"},
        stdin=base64.b64encode(wire.encode(call)).decode(),
        labels={"port": str(port), "model": launches[front(list(launches))].model, "name": name, "holder": task.id},
    )
    return LocalLauncher(workspace.own_runs).start(run_id, spec)


def wait_ready(workspace: Workspace, run: Run, progress: Progress) -> dict[str, Any]:
    """Where it runs, and what it says of itself."""
    folder, began, offset = workspace.own_runs / run.id, time.monotonic(), 0
    while True:
        ending = run.ending()
        if (folder / "outcome").exists():
            return wire.value_of(wire.decode((folder / "outcome").read_bytes(), wire.Outcome), wait_ready)
        if ending:
            raise ForgeError(f"the deployment {ending}.\n{run.output(20)}".strip())
        lines, offset = run.lines(offset)
        for line in lines:
            progress.step(line)
        progress.status((folder / "status").read_text(errors="replace") if (folder / "status").exists() else "starting")
        nap(10 * (time.monotonic() - began))


class _Logged(job.Driver):
    """Its steps go to its log, among the server's lines."""

    def step(self, text: str) -> None:
        print(text)


class _Charged(abroad.Visit):
    """A Task's deployment spends its GPU-hours. That is recorded first, as the clean-up may be cut short."""

    def __init__(self, workspace: Workspace, task: Task) -> None:
        self._store, self._task = workspace.store, task

    def left(self, gpu_hours: float) -> None:
        if self._task.clock and self.site:  # what stands in for a Point file has no records
            command, blob = f"iforge deploy {self._task.id}", self._store.journal.blobs.put(b"")
            done = Executed(command, ".", self._task.commits, None, 0, blob, self.site.name, gpu_hours)
            self._store.append(self._task.id, HARNESS, done)


def keep(root: Path, task: Task, ask: Ask, port: int, folder: Path) -> None:
    visit = _Charged(workspace := Workspace(root), task)

    def ready(listener: socket.socket, address: str, far_port: int, view: dict[str, Any]) -> None:
        assert visit.site
        argv = visit.site.door.argv(visit.stations[0].python, "-ISc", _PIPE, address, str(far_port))
        threading.Thread(target=_forward, args=(listener, argv), daemon=True).start()
        write_whole(folder / "outcome", wire.encode(wire.outcome_of(lambda: view)))

    def work() -> None:
        with socket.create_server(("127.0.0.1", port)) as listener:
            handlers: dict[str, Callable[..., object]] = {"ready": partial(ready, listener), "output": sys.stdout.write}
            abroad.work(workspace, task, ask, _Logged(folder), node_jobs.serve, handlers=handlers, visit=visit)

    write_whole(folder / "outcome", wire.encode(outcome := wire.outcome_of(work)))
    if isinstance(outcome, wire.Raised):
        print(outcome.message)
    os._exit(1)  # a deployment that ends by itself has failed


def _forward(listener: socket.socket, argv: list[str]) -> None:
    while True:
        with listener.accept()[0] as connection:
            ends = connection.fileno()
            subprocess.Popen(argv, cwd="/", stdin=ends, stdout=ends, stderr=subprocess.DEVNULL)
