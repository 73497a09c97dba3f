"""Writing to a terminal or a pipe. Results go to stdout, and progress to stderr."""

import os
import sys
import time
from collections.abc import Iterable, Sequence
from functools import lru_cache

import click
import msgspec

from inferforge.lines import clean as clean
from inferforge.lines import flat, width
from inferforge.progress import Progress

_COLOURS = {
    "green": ("pass", "verified", "delivered", "ok", "better"),
    "red": ("fail", "rejected", "damaged", "fault", "error", "worse", "flagged"),
    "yellow": ("inconclusive", "waiting", "handed_off", "note", "stopped"),
    "magenta": ("invalid",),
    "cyan": ("running", "command"),
}
_COLOUR_OF = {word: colour for colour, words in _COLOURS.items() for word in words}
QUIET_SECONDS = 10  # between two status lines in a pipe


def one_line(text: object, limit: int = 200) -> str:
    return flat(clean(text), limit)


def style(text: str, kind: str = "") -> str:
    """`text` in the manner of `kind`: bold, dim, or the colour of a state or verdict (by default, itself)."""
    return text if os.environ.get("NO_COLOR") or not text else _styled(text, kind or text)


@lru_cache(256)
def _styled(text: str, kind: str) -> str:
    return click.style(text, fg=_COLOUR_OF.get(kind), bold=kind == "bold" or None, dim=kind == "dim" or None)


def to_type(words: str, command: str) -> str:
    return f"{words}: {style(clean(command), 'command')}"


def _width(text: str) -> int:
    return width(click.unstyle(text) if "\x1b" in text else text)


def table(rows: Sequence[Sequence[str]], right: Iterable[int] = (), indent: str = "") -> list[str]:
    """Lines of aligned columns, those numbered in `right` flush right."""
    columns, right = [], set(right)
    for number, cells in enumerate(zip(*rows, strict=True)):
        widths, pad = {cell: _width(cell) for cell in {*cells}}, str.rjust if number in right else str.ljust
        if most := max(widths.values()):
            columns.append([pad(cell, most + len(cell) - widths[cell]) for cell in cells])
    return [(indent + "  ".join(cells)).rstrip() for cells in zip(*columns, strict=True)] or [""] * len(rows)


def indented(text: object, indent: str) -> list[str]:
    return [indent + line for line in clean(text).splitlines()]


def emit(lines: Iterable[str]) -> None:
    progress.clear()
    click.echo("".join(f"{line}\n" for line in lines), nl=False)


def emit_json(value: object) -> None:
    progress.clear()
    click.echo(msgspec.json.format(msgspec.json.encode(value, enc_hook=str)))


class TerminalProgress(Progress):
    """On a terminal the status is one line that is rewritten; in a pipe it is printed now and then."""

    def __init__(self) -> None:
        self._began = self._last = time.monotonic()
        self._showing = False

    def _stamp(self) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        return f"{minutes:3d}:{seconds:02d}"

    def step(self, text: str) -> None:
        self.clear()
        click.echo(f"{style(self._stamp(), 'dim')}  {one_line(text, 400)}", err=True)
        self._last = time.monotonic()

    def status(self, text: str) -> None:
        live = sys.stderr.isatty()
        if time.monotonic() - self._last < (0.1 if live else QUIET_SECONDS):
            return
        if not live:
            self.step(one_line(text, 120))
            return
        line = one_line(text, max(20, (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 10))
        click.echo(f"\r\x1b[K{style(f'{self._stamp()}  {line}', 'dim')}", err=True, nl=False)
        self._showing, self._last = True, time.monotonic()

    def clear(self) -> None:
        if self._showing:
            click.echo("\r\x1b[K", err=True, nl=False)
            self._showing = False


progress = TerminalProgress()
