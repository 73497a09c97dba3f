"""What one Task's agent may reach, and the answers that it can get."""

import os
from typing import Literal, NamedTuple

import msgspec

Access = Literal["hide", "read", "write"]


class Decision(msgspec.Struct, frozen=True):
    decision: Literal["allow", "ask", "deny"] = "allow"
    rule: str | None = None
    reason: str = ""
    hint: str = ""  # the allowed way to do the thing

    def __str__(self) -> str:
        return f"[{self.rule}] {self.reason} {self.hint}".strip()


class Place(NamedTuple):
    """The access to a path and all below it. The longest path decides, and what has none may only be read."""

    access: Access
    rule: str = "G3"


class Policy(msgspec.Struct, frozen=True, kw_only=True):
    task: str
    folder: str
    places: dict[str, Place]  # by real path
    hosts: tuple[str, ...] = ()  # of production; patterns of HOST or HOST:PORT
    contexts: tuple[str, ...] = ()  # of production, for kubectl
    releases: tuple[str, ...] = ()  # the names of the programs that change production
    deny: tuple[str, ...] = ()  # patterns of commands
    ask: tuple[str, ...] = ()

    def place(self, path: str) -> Place:
        path = os.path.realpath(path)
        while path not in self.places and path != "/":
            path = os.path.dirname(path)  # noqa: PTH120
        return self.places.get(path, Place("read"))


def deny(rule: str, reason: str, hint: str) -> Decision:
    return Decision("deny", rule, reason, hint)


def ask(reason: str) -> Decision:
    return Decision("ask", "G7", reason, "A person must approve it.")
