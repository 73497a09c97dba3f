"""A shell script's syntax tree, in bounded time and memory. On some faults, tree-sitter needs the square of both."""

import re
import time

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from inferforge.errors import BadInput

MAX_MARKS = {"|": 5000, "(": 100_000}
MAX_SECONDS = 2  # of CPU; a sound script of 1 MB takes less than one
_CHUNK = 1024
_COMPARISON = re.compile(rb"(?<!\S)=[=~](?![^\s;&|)])")


def tree_of(source: str, name: str) -> Node:
    for mark, most in MAX_MARKS.items():
        if source.count(mark) > most:
            raise BadInput(f'{name}:1: it has "{mark}" more than {most:,} times.', "Put its data in a file.")
    data, deadline = source.encode(errors="replace") + b"\n", time.thread_time() + MAX_SECONDS

    def read(offset: int, _: object) -> bytes:
        return data[offset : offset + _CHUNK] if time.thread_time() < deadline else b""

    parser = Parser(Language(tree_sitter_bash.language()))
    if len(data) > 4 * _CHUNK:
        parser.parse(read)  # a trial, as the nodes of this tree would fetch their text through `read`
    if time.thread_time() >= deadline:
        raise BadInput(f"{name}:1: cannot read this as a shell script within {MAX_SECONDS} s.", "Check its quotes.")
    tree = parser.parse(data).root_node
    escaped = _COMPARISON.sub(lambda sign: b"\\" + sign[0] if _is_argument(tree, sign) else sign[0], data)
    return tree if escaped == data else parser.parse(escaped).root_node


def _is_argument(tree: Node, sign: re.Match[bytes]) -> bool:
    """In `echo == a ==`, tree-sitter sees a comparison, and takes the next line for its other side."""
    node = tree.descendant_for_byte_range(*sign.span())
    return bool(node and not node.is_named and node.parent and node.parent.type in ("command", "ERROR"))
