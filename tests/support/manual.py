"""Reading the manual: its pages, their code, and the `iforge` commands in that."""

import re
import shlex
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    str(path.relative_to(ROOT)) for glob in ("README.md", "docs/*.md", "examples/*/*.md") for path in ROOT.glob(glob)
)
_QUOTED = r"""'[^']*'|"[^"]*\""""
# To the end of the line, a comment, an operator of the shell's, or the end of a $( that it is in.
_COMMAND = re.compile(rf"(?:^|(?<=[\s(]))iforge((?: +(?![#|&<>])(?:{_QUOTED}|[^\s;()'\"])+)*)")


class Block(NamedTuple):
    language: str
    text: str
    line: int


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


def blocks(page):
    """An indented one is shell."""
    found = [each for each in tokens(page) if each.type in ("fence", "code_block")]
    return [Block(each.info if each.markup else "sh", each.content, each.map[0] + 1) for each in found]


def inline(page, kind):
    return [child for token in tokens(page) for child in token.children or () if child.type == kind]


def commands(shell):
    """Each as it is written, less the word `iforge`."""
    return [" ".join(found.split()) for found in _COMMAND.findall(re.sub(r"\\\n", " ", shell))]


def typed(page):
    """The commands that its blocks tell a reader to type, in order."""
    found = []
    for block in blocks(page):
        if block.language in ("sh", "console"):
            lines = block.text if block.language == "sh" else "\n".join(re.findall(r"^\$ (.*)", block.text, re.M))
            found += commands(re.sub(r"(^|\s)# .*", "", lines))
    return found


def readings(command):
    """The words of each command that it stands for: one for each side of `a|b`, with all `[optional]` parts."""
    bare = re.sub(rf"({_QUOTED})|[\[\]]", lambda found: found[1] or "", command)
    return list(product(*(word.split("|") if re.fullmatch(r"[\w|-]+", word) else [word] for word in shlex.split(bare))))
