"""Who is asking, and whether they may."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from inferforge.errors import ForgeError
from inferforge.progress import Progress
from inferforge.records.files import locked
from inferforge.store.index import Row
from inferforge.store.replays import REPLAY
from inferforge.store.store import Store
from inferforge.tasks.events import Joined
from inferforge.tasks.life import Actor, Role, check_granted
from inferforge.tasks.state import UNFINISHED, Task
from inferforge.workspace import root
from inferforge.workspace.root import Workspace

P = ParamSpec("P")
T = TypeVar("T")
# What a replay's agent may not ask for, by the start of its name: it would leave a trace, or might find the answer.
_OUTWARD = tuple(f"inferforge.ops.{name}" for name in ("journal_", "monitoring.", "proposals.propose", "repos.push"))


class Caller:
    """The channel that a request came by decides its actor."""

    def __init__(self, actor: Actor, cwd: Path, progress: Progress, task: str | None = None, mode: str = "") -> None:
        """An agent that the harness started is bound to one `task`, in the `mode` loop, shell or review."""
        self.actor, self.cwd, self.progress, self.task = actor, cwd, progress, task
        self.in_loop, self._reviews = mode == "loop", mode == "review"
        self._seen: set[str] = set()
        self.is_asking = False  # within an operation
        self.syncs_itself = False  # so no command of its needs to catch up with the team
        self.vet: Callable[[Task], None] = lambda task: None  # it may refuse a Task that is about to be steered

    def owns(self, task_id: str) -> bool:
        return not self._reviews and self.task in (None, self.store.resolve(task_id))

    def own(self, task_id: str) -> str:
        if not self.owns(task_id):
            hint = "A reviewer only reads." if self._reviews else f"Yours is {self.task}."
            raise ForgeError(f"Task {task_id} is not this agent's to work on.", hint, rule="G3")
        self.look(task_id := self.store.resolve(task_id))
        self.store.trips.check_here(task_id)
        if self.task and self.store.sharing.team:  # its successor may be at work
            self.store.check_ours(self.store.load(task_id))
        return task_id

    def look(self, *ids: str) -> None:
        """Catch up, once, with those of these Tasks that are away. An agent sees what was last fetched."""
        self._keep_up(self.workspace)
        wanted = [each for each in ids if each not in self._seen and self.store.trips.get(each)]
        if wanted and self.actor.role == "person":
            from inferforge.ops import away

            self._seen.update(wanted)
            away.look(self, wanted)

    def look_at_all(self) -> None:
        self.look(*self.store.trips.ids())

    def _keep_up(self, workspace: Workspace) -> None:
        if not (self.task or self.syncs_itself) and workspace.store.sharing.team:
            from inferforge.ops import sharing

            sharing.catch_up(workspace, self.progress)

    def pass_on(self, began: datetime) -> None:
        """Send the team what was recorded for this caller."""
        if "workspace" in vars(self) and self.store.sharing.has_written and not self.task:
            from inferforge.ops import sharing

            sharing.pass_on(self.workspace, self.progress, began)

    def join(self, task: Task) -> Task:
        """Note that an agent which the harness did not start has a hand in the Task."""
        is_new = self.actor.role == "agent" and not self.task and not task.unsandboxed
        return self.store.append(task.id, self.actor, Joined()) if is_new and task.state in UNFINISHED else task

    def gate(self, task_id: str, kind: str, action: str, *, always: bool = False) -> None:
        """Hold an agent's action for a person, if the workspace or the Task has a Human Gate on its kind."""
        from inferforge.loop.human_gate import go_through

        if self.actor.role == "agent":
            gated = (*self.workspace.settings().guard.human_gates, *self.store.load(task_id).contract.human_gates)
            if always or kind in gated:
                go_through(self.workspace, task_id, action)

    def read(self, task_id: str) -> Task:
        """A Task to look at, which for a bound agent must have no grant of data that its own lacks."""
        self.look(task_id := self.store.resolve(task_id))
        task = self.store.load(task_id)
        if self.task:
            check_granted(self.store.load(self.task), task)
        return task

    def screened(self, rows: list[Row]) -> list[Row]:
        """Without the reason of a Task that it may not read: that is another agent's words, or a check's."""
        if not self.task:
            return rows
        own = self.store.load(self.task)

        def screen(row: Row) -> Row:
            try:
                check_granted(own, self.store.load(row.id))
            except ForgeError:
                return row._replace(reason="")
            return row

        return [screen(row) if row.reason else row for row in rows]

    @contextmanager
    def driving(self, task_id: str) -> Iterator[None]:
        """In a loop the driver holds the Task for its agent, whose calls then only take turns."""
        from inferforge.loop.driver import driving

        if self.in_loop:
            with locked(self.workspace.driver_lock(f"{task_id}.agent")):
                yield
            return
        with driving(self.workspace, task_id):
            self.store.check_ours(task := self.store.load(task_id))
            if task.launched:
                hint = f"Take it up: iforge run {task_id}. To stop it, pause the Task first."
                raise ForgeError(
                    f"Task {task_id} has an agent whose driver died, and which may be at work.", hint, rule="L2"
                )
            yield

    @cached_property
    def workspace(self) -> Workspace:
        found = root.find(self.cwd)
        found.store.progress = self.progress
        self._keep_up(found)
        return found

    @property
    def store(self) -> Store:
        return self.workspace.store

    @property
    def root(self) -> Path:
        """Where paths in files start: the workspace's root, or this folder if there is no workspace."""
        workspace = root.locate(self.cwd)
        return workspace.root if workspace else self.cwd


def operation(
    *roles: Role, own: bool = False
) -> Callable[[Callable[Concatenate[Caller, P], T]], Callable[Concatenate[Caller, P], T]]:
    """With `own`, the first argument is a Task's id, which is made whole; a bound agent may give only its own."""

    def declare(function: Callable[Concatenate[Caller, P], T]) -> Callable[Concatenate[Caller, P], T]:
        name = f"{function.__module__}.{function.__name__}"

        @wraps(function)
        def checked(caller: Caller, /, *args: Any, **kwargs: Any) -> T:
            if caller.actor.role not in roles:
                raise ForgeError(f"{function.__name__} is a person's decision.", "Ask for it.", rule="T7")
            if (caller.task or "").startswith(REPLAY) and name.startswith(_OUTWARD):
                raise ForgeError(f"this is a replay, which cannot {function.__name__}.", "Go on without.", rule="S4")
            if own:
                args = (caller.own(args[0]), *args[1:])
            if caller.is_asking:
                return function(caller, *args, **kwargs)
            began, caller.is_asking = datetime.now(UTC), True
            try:
                result = function(caller, *args, **kwargs)
            except ForgeError:  # what it recorded first counts too, such as a request that now waits for a person
                caller.pass_on(began)
                raise
            finally:
                caller.is_asking = False
            caller.pass_on(began)
            return result

        return checked

    return declare
