"""A service's commands, with their placeholders filled in. Each value stays one word to the shell."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path

from inferforge.errors import BadInput, suggest

_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w[\w.-]*)\}")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*+"|(?P<stray>['"\\])""", re.DOTALL)


def placeholders(command: str) -> set[str]:
    return set(_PLACEHOLDER.findall(command))


def fill(command: str, values: Mapping[str, str | None]) -> str:
    """Other braces within quotes are left, as awk's or jq's. A value of None is one that is not known."""
    quoted: set[int] = set()
    for span in _QUOTED.finditer(command):
        if span["stray"]:
            raise BadInput("the command has a quote that is never closed.", "Close it.")
        quoted.update(range(*span.span()))

    def value(found: re.Match[str]) -> str:
        is_quoted = found.start() in quoted
        if found[1] not in values:
            if is_quoted:
                return found[0]
            raise BadInput(f"unknown placeholder {found[0]}.", suggest(found[0], (f"{{{name}}}" for name in values)))
        if (text := values[found[1]]) is None:
            raise BadInput(f"{found[0]} has no value for that revision.", "Give the service its point and base.")
        if shlex.quote(text) != text and is_quoted:
            raise BadInput(f"{found[0]} is within quotes.", "Leave them out: its value is quoted for you.")
        return shlex.quote(text)

    return _PLACEHOLDER.sub(value, command)


def files_in(command: str, root: Path) -> Iterator[tuple[str, Path]]:
    """The scripts and manifests that it names: its first two words, and any file of the workspace but its output."""
    words = shlex.shlex(command, posix=True, punctuation_chars=True)
    words.whitespace_split, words.commenters = True, ""
    for number, (before, word) in enumerate(pairwise(["", *words])):
        path = Path(os.path.normpath(root / word))
        is_named = number < 2 or path.is_relative_to(root)
        if is_named and ">" not in before and not word.startswith(".forge/") and os.path.isfile(path):  # noqa: PTH113
            yield word, path
