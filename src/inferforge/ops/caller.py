"""Who is asking, and whether they may."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from inferforge.errors import ForgeError
from inferforge.loop.driver import driving
from inferforge.progress import Progress
from inferforge.records.files import locked
from inferforge.store.store import Store
from inferforge.tasks.life import Actor, Role
from inferforge.workspace import root
from inferforge.workspace.root import Workspace

P = ParamSpec("P")
T = TypeVar("T")


class Caller:
    """The channel that a request came by decides its actor."""

    def __init__(
        self, actor: Actor, cwd: Path, progress: Progress, task: str | None = None, *, in_loop: bool = False
    ) -> None:
        """An agent may be bound to one `task`. `in_loop` says that a driver started it, and waits for its end."""
        self.actor, self.cwd, self.progress, self.task, self.in_loop = actor, cwd, progress, task, in_loop

    def owns(self, task_id: str) -> bool:
        return self.task in (None, self.store.resolve(task_id))

    def own(self, task_id: str) -> str:
        if not self.owns(task_id):
            raise ForgeError(f"Task {task_id} is not this agent's.", f"Yours is {self.task}.", rule="G3")
        return self.store.resolve(task_id)

    @contextmanager
    def driving(self, task_id: str) -> Iterator[None]:
        """In a loop the driver holds the Task for its agent, whose calls then only take turns."""
        with (
            locked(self.workspace.driver_lock(f"{task_id}.agent")) if self.in_loop else driving(self.workspace, task_id)
        ):
            yield

    @cached_property
    def workspace(self) -> Workspace:
        return root.find(self.cwd)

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
        @wraps(function)
        def checked(caller: Caller, /, *args: Any, **kwargs: Any) -> T:
            if caller.actor.role not in roles:
                raise ForgeError(f"{function.__name__} is a person's decision.", "Ask for it.", rule="T7")
            if own:
                args = (caller.own(args[0]), *args[1:])
            return function(caller, *args, **kwargs)

        return checked

    return declare
