"""Who is asking, and whether they may."""

from collections.abc import Callable
from functools import cached_property, wraps
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from inferforge.errors import ForgeError
from inferforge.progress import Progress
from inferforge.store.store import Store
from inferforge.tasks.life import Actor, Role
from inferforge.workspace import root
from inferforge.workspace.root import Workspace

P = ParamSpec("P")
T = TypeVar("T")


class Caller:
    """The channel that a request came by decides its actor."""

    def __init__(self, actor: Actor, cwd: Path, progress: Progress) -> None:
        self.actor, self.cwd, self.progress = actor, cwd, progress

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
    *roles: Role,
) -> Callable[[Callable[Concatenate[Caller, P], T]], Callable[Concatenate[Caller, P], T]]:
    def declare(function: Callable[Concatenate[Caller, P], T]) -> Callable[Concatenate[Caller, P], T]:
        @wraps(function)
        def checked(caller: Caller, /, *args: P.args, **kwargs: P.kwargs) -> T:
            if caller.actor.role not in roles:
                raise ForgeError(f"{function.__name__} is a person's decision.", "Ask for it.", rule="T7")
            return function(caller, *args, **kwargs)

        return checked

    return declare
