"""The harness reads an agent's drafts outside the sandbox, so they may name only what that agent can read (G5, G6)."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from inferforge.config.points import read_document
from inferforge.config.yamlfile import Document
from inferforge.errors import BadInput, ForgeError, KeyPath
from inferforge.guard.secrets import REFERENCE
from inferforge.points.dimensions import plain
from inferforge.tasks import globs
from inferforge.tasks.life import check_granted
from inferforge.tasks.state import Task
from inferforge.workspace.fence import Fence
from inferforge.workspace.root import Workspace

_FILES = ("point", "dataset", "tokenizer", "inputs", "held_out", "include_path", "files")
_FREE = {"args", "env", "model_args", "may_change"}  # their keys are not ours
_PROSE = ("title", "goal", "notes", "constraints", "reason", "text")
_BY_A_PERSON = "A person may add it before they approve: say so in your notes."


class Naming(NamedTuple):
    """One text of a Task, or one key."""

    section: str
    key: str
    value: str
    is_path: bool = False


def _texts(document: Any, data: Any, at: KeyPath = ()) -> Iterator[tuple[KeyPath, Naming]]:
    if isinstance(data, dict | list):
        for key, inner in data.items() if isinstance(data, dict) else enumerate(data):
            yield from [((*at, key), Naming("", "", key))] if isinstance(key, str) else ()
            yield from _texts(document, inner, (*at, key))
    elif isinstance(data, str) and (keys := [part for part in at if isinstance(part, str)]):
        if keys[0] == "candidates" and not at[2:]:
            yield at, Naming(keys[0], "point", data, is_path=True)
        else:
            yield at, Naming(keys[0], keys[-1], data, keys[-1] in _FILES and not _is_elsewhere(document, at))


def _is_elsewhere(document: Any, at: KeyPath) -> bool:
    """Whether the value is no path in the workspace, though its key is spelt like one. A check may have any name."""
    if at[0] == "verification" and at[2:3] == ("files",):
        return bool(document["verification"][at[1]].get("repo"))
    return bool(_FREE.intersection(at[2:] if at[0] == "verification" else at))


def namings(documents: Iterable[Any]) -> set[Naming]:
    return {naming for data in documents for _, naming in _texts(data, data)}


class DraftFence:
    def __init__(self, workspace: Workspace, author: Task, added: Iterable[Naming] = ()) -> None:
        """What a person wrote is let through: in the author's own Contract, or `added` to its drafts."""
        self._workspace, self._author, self._policy = workspace, author, Fence(workspace, author).policy()
        self._given = {*namings([plain(author.contract)]), *added}
        self.has_unseen = False  # whether they name a file that the agent may not read, and so no error may quote

    def check(self, document: Document) -> None:
        for at, naming in _texts(document.data, document.data):
            key, value, is_given = naming.key, naming.value, naming in self._given
            with document.blame(*at):
                if REFERENCE.search(value) and not is_given and (key not in _PROSE or _FREE.intersection(at)):
                    hint = f"In a shell command, write $NAME. {_BY_A_PERSON}"
                    raise BadInput("${NAME} would take a value from the harness's environment.", hint, rule="G5")
                if at[:2] == ("context", "base") and key and not re.fullmatch(r"\w[\w./+@-]*", value):
                    raise BadInput("a base is a branch, a tag or a commit.", "Give its plain name.", rule="G3")
                if naming.is_path:
                    self._check_file(key, value, is_given=is_given)

    def check_import(self, source: Task) -> None:
        try:
            check_granted(self._author, source)
        except ForgeError as error:
            raise BadInput(error.message, _BY_A_PERSON, rule=error.rule) from None

    def _check_file(self, key: str, name: str, *, is_given: bool) -> None:
        top = globs.top(name) if key == "files" else name
        if self._is_seen(top, as_folder=key in ("files", "include_path")):
            self.has_unseen |= key == "point" and not self._are_datasets_seen(name)
        elif is_given:
            self.has_unseen = True
        else:
            message = f"{name[:200]} is outside the workspace, hidden from this Task's agent, or its own to change."
            hint = "Write the Point out here." if key == "point" else "Name files that it can read, from the root."
            raise BadInput(message, f"{hint} {_BY_A_PERSON}", rule="G3")

    def _is_seen(self, name: str, *, as_folder: bool = False) -> bool:
        """The agent must not be able to write any part of the path, or it could put a link there afterwards."""
        root, path = self._workspace.root, Path(name)
        if path.is_absolute() or ".." in path.parts or str(path).startswith("~"):
            return False
        with suppress(OSError, RuntimeError, ValueError):  # too long, a loop of links, or no text
            top = (root / path).resolve()
            inner = [Path(each) for each in self._policy.places if as_folder and Path(each).is_relative_to(top)]
            links = (each for each in top.rglob("*") if each.is_symlink()) if as_folder else ()
            return all(
                each.resolve().is_relative_to(root) and self._policy.place(str(each)).access == "read"
                for group in ([root / step for step in (path, *path.parents)], inner, links)
                for each in group
            )
        return False

    def _are_datasets_seen(self, point: str) -> bool:
        with suppress(BadInput):  # the reader will say what is wrong
            named = namings([read_document(self._workspace.root / point).data])
            return all(self._is_seen(each.value) for each in named if each.key == "dataset")
        return True
