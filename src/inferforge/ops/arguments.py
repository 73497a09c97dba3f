"""Checking the texts and the names that an operation is given."""

from collections.abc import Collection

from inferforge.errors import BadInput, suggest


def one_line(text: str, what: str, limit: int) -> str:
    """With single spaces, and fit to be stored."""
    if not 0 < len(text := " ".join(text.split())) <= limit:
        raise BadInput(f"{what} must have 1 to {limit:,} characters.")
    return text.encode(errors="replace").decode()


def whole_id(start: str, known: Collection[str], what: str) -> str:
    """The only one that has this start."""
    if len(found := {each for each in known if start and each.startswith(start.lower())}) != 1:
        raise BadInput(f'"{start}" names no one {what}.', suggest(start, known) or "There are none.")
    return found.pop()
