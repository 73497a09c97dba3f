"""YAML 1.2 documents that remember the line of every key."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from io import StringIO
from typing import Any

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from inferforge.errors import BadInput, KeyPath

FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?\n)??---[ \t]*(\n|$)", re.DOTALL)
MAX_DEPTH = 32
MAX_VALUES = 100_000  # in one document, with its aliases expanded
MAX_SIZE, _VALUE_SIZE = 4 << 20, 16  # of a whole file, likewise; and what a value adds to it beside its text
_TOO_MUCH = f"the document has more than {MAX_DEPTH} levels or {MAX_VALUES:,} values."
_TYPED = ("int", "float", "bool", "null")


class _Loader(YAML):
    """Of one file."""

    size = 0


class _Composer(Composer):
    """It stops at what is too large before all of it has been parsed, which is slow."""

    values = levels = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.values = self.values + (index is not None) if parent else 0  # a key has no index
        if self.values > MAX_VALUES or self.levels > 2 * MAX_DEPTH:
            raise RecursionError
        self.warn_double_anchors = False  # YAML lets an anchor be used again
        self.levels += 1
        node = super().compose_node(parent, index)
        self.levels -= 1
        return node


class Document:
    def __init__(self, name: str, node: Node, yaml: _Loader) -> None:
        self.name, self._yaml = name, yaml
        self._lines: dict[KeyPath, int] = {(): node.start_mark.line + 1}
        self._values = 0
        with self.blame():
            self.data = self._build(node, ())

    @contextmanager
    def blame(self, *prefix: str | int) -> Iterator[None]:
        """Put the file and line in front of any BadInput about this document, or its part at `prefix`."""
        try:
            yield
        except Located:
            raise
        except BadInput as error:
            raise Located(self._place((*prefix, *error.at)) + error.message, error.hint, rule=error.rule) from None

    def _place(self, at: KeyPath) -> str:
        """Where that value is written, or else the nearest that holds it."""
        while at not in self._lines:
            at = at[:-1]
        return f"{self.name}:{self._lines[at]}: "

    def _build(self, node: Node, at: KeyPath) -> Any:
        self._values += 1
        self._yaml.size += _VALUE_SIZE
        self._lines.setdefault(at, node.start_mark.line + 1)
        if len(at) > MAX_DEPTH or self._values > MAX_VALUES:
            raise BadInput(_TOO_MUCH, "Check its aliases.", at=at)
        if self._yaml.size > MAX_SIZE:
            raise BadInput(f"the file expands to more than {MAX_SIZE >> 20} MB.", "Check its aliases.", at=at)
        if isinstance(node, ScalarNode):
            return self._scalar(node, at)
        if isinstance(node, MappingNode):
            return self._mapping(node, at)
        return [self._build(item, (*at, number)) for number, item in enumerate(node.value)]

    def _text(self, node: ScalarNode, at: KeyPath) -> str:
        self._yaml.size += len(node.value)
        if "\0" in node.value:
            raise BadInput("the text has a NUL in it.", "For a backslash, use single quotes.", at=at)
        return str(node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))  # JSON escapes in halves

    def _scalar(self, node: ScalarNode, at: KeyPath) -> Any:
        text = self._text(node, at)
        if str(node.tag).rpartition(":")[2] not in _TYPED or re.match(r"0\d", text):
            return text  # dates too: a revision such as 2026-08-01 or 0123456 is text
        try:
            value = self._yaml.constructor.construct_object(node)
        except (ValueError, KeyError, IndexError):
            raise BadInput(f"cannot read {node.value[:40]!r}.", "Put it in quotes.", at=at) from None
        unfit = isinstance(value, int | float) and not (abs(value) < 2**63 and math.isfinite(value))
        return text if unfit else value  # such as a commit hash that is all digits

    def _mapping(self, node: MappingNode, at: KeyPath) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, ScalarNode):
                raise BadInput("a key must be plain text.", "If the value starts with {, put it in quotes.", at=at)
            first = self._lines.get((*at, key := self._text(key_node, at)))
            self._lines[*at, key] = key_node.start_mark.line + 1
            if key in own:
                raise BadInput(f'duplicate key "{key}".', f"It is also on line {first}: keep one.", at=(*at, key))
            value = self._build(value_node, (*at, key))
            parts = value if isinstance(value, list) else [value]
            if key == "<<" and all(isinstance(part, dict) for part in parts):
                merged = {k: v for part in reversed(parts) for k, v in part.items()} | merged
            else:
                own[key] = value
        return merged | own


class Unwritten(Document):
    """Data that is in no file, such as a command's options. Its errors have no line."""

    def __init__(self, data: object) -> None:
        self.name, self.data = "", msgspec.json.decode(msgspec.json.encode(data))

    def _place(self, at: KeyPath) -> str:
        return ""


class Located(BadInput):
    """Bad input whose message already begins with its file and line."""


def parse(text: str, name: str) -> list[Document]:
    """The documents in `text` that are not empty."""
    yaml = _Loader(typ="safe", pure=True)
    yaml.Composer = _Composer
    try:
        documents = [Document(name, node, yaml) for node in yaml.compose_all(text)]
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else text.count("\n", 0, getattr(error, "position", 0)) + 1
        problem = getattr(error, "problem", None) or getattr(error, "reason", "")
        hint = "Indent with spaces, and put quotes around text that has any of : { } [ ] # in it."
        hint = "It has no-break spaces: replace them with plain ones." if "\xa0" in text else hint
        raise Located(f"{name}:{line}: not valid YAML: {problem}.", hint) from None
    except (ValueError, OverflowError, AssertionError):
        raise Located(f"{name}: not valid YAML.", "Check its %YAML line, and its \\U escapes.") from None
    except RecursionError:
        raise Located(f"{name}:1: {_TOO_MUCH}", "Flatten it, or split it.") from None
    return [document for document in documents if document.data is not None]


@lru_cache(1024)
def parse_shared(text: str, name: str) -> tuple[Document, ...]:
    """For what one process reads again and again: parsing is slow. Nobody may change their data."""
    return tuple(parse(text, name))


def front_matter(text: str, name: str) -> tuple[Document | None, str]:
    """The YAML between two lines of --- at the top of a Markdown file, and the text under it."""
    if head := FRONT_MATTER.match(text):
        return next(iter(parse_shared(head[0].rstrip().removesuffix("---"), name)), None), text[head.end() :]
    if text.lstrip().startswith("---"):
        raise Located(f"{name}:1: the front matter never ends.", "Put a line of --- after it.")
    return None, text


def parse_value(text: str) -> Any:
    """A value typed on the command line. Numbers, true, false, null and [lists] are read as in a file."""
    if not text.strip() or re.search(r"^\s*\{|#", text):
        return text  # JSON for an engine's flag, and what YAML would drop part of
    try:
        value = parse(f"- {text}", "value")[0].data[0]
    except BadInput:
        return text
    return text if isinstance(value, str | dict) else value


def dump(data: object) -> str:
    yaml, out = YAML(), StringIO()
    yaml.width = 1000
    yaml.dump(data, out)
    return out.getvalue()
