"""Errors meant for users: what happened, where, and what to do next."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

KeyPath = tuple[str | int, ...]


class ForgeError(Exception):
    """Something failed, or the rule named in `rule` refused it."""

    exit_code = 1

    def __init__(self, message: str, hint: str = "", *, rule: str | None = None) -> None:
        super().__init__(message)
        self.message, self.hint, self.rule = message, hint, rule

    def __str__(self) -> str:
        return f"{self.message} {self.hint}".strip()

    def as_json(self) -> dict[str, object]:
        return {"error": {"rule": self.rule, "message": self.message, "hint": self.hint}}


class BadInput(ForgeError):
    """The input is wrong. `at` is the path to the value; whoever read the file turns it into a line."""

    exit_code = 2

    def __init__(self, message: str, hint: str = "", *, rule: str | None = None, at: KeyPath = ()) -> None:
        super().__init__(message, hint, rule=rule)
        self.at = at


class Waiting(ForgeError):
    """Nothing more can happen until a person acts."""

    exit_code = 5


class Offline(ForgeError):
    """A remote cannot be reached, or takes nothing."""


@contextmanager
def placed(*at: str | int) -> Iterator[None]:
    """Give any BadInput from inside this path."""
    try:
        yield
    except BadInput as error:
        error.at = at
        raise


def suggest(word: str, choices: Iterable[str]) -> str:
    """A hint that names the choice closest to `word`, or lists the choices if none is close."""
    from difflib import get_close_matches

    by_lower = {choice.lower(): choice for choice in choices}
    if close := get_close_matches(word.lower(), by_lower, n=1):
        return f'Did you mean "{by_lower[close[0]]}"?'
    names = list(by_lower.values())
    return f"Choose from: {', '.join(names[:16])}{', …' if len(names) > 16 else '.'}" if names else ""
