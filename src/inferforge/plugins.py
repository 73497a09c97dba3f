"""Finding one implementation of a seam by its name, and importing no other. Another package's are entry points."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from inferforge.errors import BadInput, suggest

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_GROUPS = {"engines": "engines", "agents": "agents", "launch": "launchers", "checks": "checks"}  # by our package


def added(*packages: str) -> "list[EntryPoint]":
    """What other packages add to these seams, or to any."""
    from importlib.metadata import entry_points

    groups = {f"inferforge.{_GROUPS[package]}" for package in packages or _GROUPS}
    return [each for group in sorted(groups) for each in entry_points(group=group)]


def check(package: str, kind: str, name: str, built_in: tuple[str, ...]) -> "EntryPoint | None":
    """The entry point of that name, or None if it is built in."""
    return None if name in built_in else entry(package, kind, name, built_in)


def entry(package: str, kind: str, name: str, built_in: tuple[str, ...] = ()) -> "EntryPoint":
    found = {each.name: each for each in added(package)}
    if name not in found:
        hint = suggest(name, [*built_in, *found])
        more = "" if hint.startswith("Did") else " If it is a plug-in's, install that beside iforge."
        raise BadInput(f'unknown {kind} "{name}".', (hint + more).strip())
    return found[name]


def tool_of(point: "EntryPoint") -> str:
    """Its package, as NAME@VERSION."""
    assert point.dist
    return f"{point.dist.name}@{point.dist.version}"


def load(point: "EntryPoint") -> Any:
    try:
        return point.load()
    except Exception as error:
        message = f"the plug-in {tool_of(point)} cannot be loaded: {type(error).__name__}: {error}."
        raise BadInput(message, "Install what it needs beside iforge. A Node is sent only its own code.") from None


def find(package: str, kind: str, name: str, built_in: tuple[str, ...]) -> Any:
    point = check(package, kind, name, built_in)
    return load(point) if point else import_module(f"inferforge.{package}.{name}")
