"""Path patterns, as Scope, `files` and `inputs` use them."""

import re
from collections.abc import Callable, Iterable

_PARTS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_PART = re.compile(r"\*\*/([^*]+/)(?=\*\*)|\*\*/?|\*([^*/]+)(?=\*(?!\*))|.", re.DOTALL)


def tidy(glob: str) -> str:
    return re.sub(r"^(\./)+", "", glob.strip()).rstrip("/")


def top(glob: str) -> str:
    """The folders before its first wildcard; all of it, if it has none."""
    return re.sub(r"[^/]*[*?].*", "", tidy(glob))


def _pattern(part: re.Match[str]) -> str:
    """What stands between two like wildcards is taken where it first fits, or each would multiply the time."""
    if between := part[1] or part[2]:
        return f"(?>{'(?:[^/]*/)*?' if part[1] else '[^/]*?'}{_PART.sub(_pattern, between)})"
    return _PARTS.get(part[0]) or re.escape(part[0])


def matcher(globs: Iterable[str]) -> Callable[[str], bool]:
    """`*` stays within a name, `**` crosses folders, and a pattern that matches a folder matches all in it."""

    def translate(glob: str) -> str:
        glob = re.sub(r"(\*\*/)+", "**/", re.sub(r"\*{3,}", "**", tidy(glob)))
        return _PART.sub(_pattern, glob)

    # A last `*` names what is in one folder, and not what is in the folders below it.
    patterns = [translate(glob) + ("" if glob.endswith("*") else "(?:/.*)?") for glob in globs]
    compiled = re.compile("|".join(patterns) or "(?!)", re.DOTALL)
    return lambda path: bool(compiled.fullmatch(path))
