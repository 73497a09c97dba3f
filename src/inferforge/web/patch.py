"""A patch as files and numbered lines."""

import re
from typing import Any, NamedTuple

from inferforge.ops import code
from inferforge.ops.caller import Caller
from inferforge.tasks.verdict import Verdict

MAX_LINES, MAX_CHARACTERS, MAX_FILES = 10_000, 2_000_000, 500  # that are shown
_HUNK = re.compile(r"@@ -(\d{1,12})(?:,\d+)? \+(\d{1,12})")
_KINDS = {"+": "added", "-": "removed", " ": "kept"}


class Line(NamedTuple):
    kind: str  # added, removed, kept, or note
    old: int | None
    new: int | None
    text: str


class File(NamedTuple):
    name: str
    lines: list[Line]

    def count_of(self, kind: str) -> int:
        return sum(line.kind == kind for line in self.lines)


class Patch(NamedTuple):
    paths: list[dict[str, Any]]  # those outside the Scope first
    more_paths: int
    files: list[File]
    is_cut: bool


def parse(lines: list[str]) -> list[File]:
    files: list[File] = []
    old = new = None
    for line in lines:
        if line.startswith("diff --git "):
            sides, old, new = line.removeprefix("diff --git "), None, None
            before, after = sides[2 : len(sides) // 2], sides[len(sides) // 2 + 3 :]
            files.append(File(after if before == after else sides, []))
        elif files and (hunk := _HUNK.match(line)):
            old, new = int(hunk[1]), int(hunk[2])
            files[-1].lines.append(Line("note", None, None, line))
        elif old is not None and new is not None and (kind := _KINDS.get(line[:1])):
            files[-1].lines.append(
                Line(kind, None if kind == "added" else old, None if kind == "removed" else new, line)
            )
            old, new = old + (kind != "added"), new + (kind != "removed")
        elif files and line and not line.startswith(("index ", "--- ", "+++ ")):
            files[-1].lines.append(Line("note", None, None, line))
    return files


def patch_of(caller: Caller, task_id: str, judged: Verdict | None) -> Patch:
    _, paths, text = code.diff(caller, task_id, judged)
    lines = text[:MAX_CHARACTERS].split("\n")
    is_cut = len(text) > MAX_CHARACTERS or len(lines) > MAX_LINES
    paths.sort(key=lambda each: each["in_scope"])
    return Patch(paths[:MAX_FILES], len(paths[MAX_FILES:]), parse(lines[:MAX_LINES]), is_cut)
