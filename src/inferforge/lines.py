"""Anybody's text, made fit to show."""

import re
from unicodedata import east_asian_width

_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def clean(text: object) -> str:
    """Somebody's text, with nothing left in it that a terminal would obey."""
    return _CONTROL.sub("", str(text))


def spelt_out(line: str) -> str:
    """With each character that cannot be seen written as its escape, so that none can hide or reorder another."""
    return line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def flat(text: str, limit: int) -> str:
    """With single spaces, in at most `limit` characters."""
    words = " ".join(text.split())
    return words if len(words) <= limit else words[: limit - 1] + "…"


def printable(text: str, limit: int) -> str:
    """As `flat`, with a space for each character that cannot be seen."""
    return flat(text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text), limit)


def width(text: str) -> int:
    """In columns."""
    return len(text) if text.isascii() else sum(1 + (east_asian_width(c) in "WF") for c in text)
