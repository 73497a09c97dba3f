"""Finding one implementation of a seam by its name, and importing no other."""

from importlib import import_module
from typing import Any

from inferforge.errors import BadInput, suggest


def find(package: str, kind: str, name: str, built_in: tuple[str, ...]) -> Any:
    """A module of `inferforge.<package>`, or whatever is registered under the entry point group of that name."""
    if name in built_in:
        return import_module(f"inferforge.{package}.{name}")
    from importlib.metadata import entry_points

    added = entry_points(group=f"inferforge.{package}")
    if name not in added.names:
        raise BadInput(f'unknown {kind} "{name}".', suggest(name, [*built_in, *added.names]))
    return added[name].load()
