"""Noticing, in the middle of long work, what others have added to its Task."""

import time
from contextlib import suppress

from inferforge.errors import ForgeError, Waiting
from inferforge.loop.hints import next_step
from inferforge.progress import Progress
from inferforge.tasks.state import Task
from inferforge.workspace.root import Workspace


class Follower:
    """Notices what others add to a Task, at little cost. If it `drives` it, it raises once another clone has it."""

    def __init__(self, workspace: Workspace, task_id: str, *, drives: bool = True) -> None:
        self._store, self._id, self._drives = workspace.store, task_id, drives
        self._seen: list[int] = []
        self._next = 0.0

    def look(self) -> Task | None:
        """The Task, if it has changed since the last look."""
        if time.monotonic() < self._next:
            return None
        self._next = time.monotonic() + 0.5
        before = self._seen
        with suppress(FileNotFoundError):  # a sync is rewriting them
            self._seen = [path.stat().st_size for path in self._store.journal.logs(self._id).glob("*.jsonl")]
        if self._seen == before:
            return None
        task = self._store.load(self._id)
        if self._drives:
            self._store.check_ours(task)
        return task


class Watching(Progress):
    """Passes progress on, and breaks off the work once a person has paused or closed the Task."""

    def __init__(self, workspace: Workspace, task_id: str, inner: Progress) -> None:
        self._follower, self._inner = Follower(workspace, task_id), inner

    def step(self, text: str) -> None:
        self._inner.step(text)

    def status(self, text: str) -> None:
        self._inner.status(text)
        if (task := self._follower.look()) and task.state != "running" and task.waits_for != "gpus":
            kind = Waiting if task.state == "waiting" else ForgeError
            raise kind(f"Task {task.id} is now {task.state}: {task.reason}", next_step(task), rule="T7")
