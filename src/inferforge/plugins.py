"""Finding one implementation of a seam by its name, and importing no other."""

from importlib import import_module
from typing import Any

from inferforge.errors import BadInput, suggest


def check(package: str, kind: str, name: str, built_in: tuple[str, ...]) -> Any:
    """The entry point of that name in the group `inferforge.<package>`, or None if it is built in."""
    if name in built_in:
        return None
    from importlib.metadata import entry_points

    added = entry_points(group=f"inferforge.{package}")
    if name not in added.names:
        raise BadInput(f'unknown {kind} "{name}".', suggest(name, [*built_in, *added.names]))
    return added[name]


def find(package: str, kind: str, name: str, built_in: tuple[str, ...]) -> Any:
    added = check(package, kind, name, built_in)
    return added.load() if added else import_module(f"inferforge.{package}.{name}")
