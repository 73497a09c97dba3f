"""Coordinates from Graphviz, which is given numbers alone.

It runs in a process of its own, because it is not thread-safe, holds the GIL, and may crash or take minutes.
"""

import subprocess
import sys
from collections.abc import Sequence
from threading import Lock
from typing import NamedTuple

SECONDS = 8
KEPT = 2000  # shapes
_END = "stop\n"
# The alarm ends it in the middle of a layout, even if the server has gone.
_PROGRAM = """import signal, sys, pygraphviz
signal.alarm(int(sys.argv[1]))
for line in sys.stdin:
    print(pygraphviz.AGraph(string=line).draw(format="plain", prog="dot").decode(), end="", flush=True)
"""
_INCH = 72
Spot = tuple[float, float]


class Shape(NamedTuple):
    """Boxes in columns, and arrows between them that lead to the right."""

    width: int
    gutter: int
    gap: int
    boxes: tuple[tuple[int, int], ...]  # column and height
    arrows: tuple[tuple[int, int], ...]


class Placing(NamedTuple):
    """The first column is at x = 0, and y has no particular origin."""

    middles: list[float]
    curves: dict[tuple[int, int], list[Spot]]  # the points of a cubic Bézier spline


_kept: dict[Shape, Placing | None] = {}
_turn = Lock()


def _source(shape: Shape) -> str:
    """From top to bottom, as dot then keeps the boxes' order. A spine of extra boxes holds the columns apart."""
    columns: list[list[int]] = [[] for _ in range(1 + max(column for column, _ in shape.boxes))]
    for number, (column, _) in enumerate(shape.boxes):
        columns[column].append(number)
    lines = [
        f"ranksep={shape.gutter / _INCH} nodesep={shape.gap / _INCH} nslimit=5 mclimit=0.5",
        f'node [shape=box fixedsize=true label="" height={shape.width / _INCH} width=0.01]',
        "edge [dir=none tailport=s headport=n]",
        *(f"{number} [width={height / _INCH}]" for number, (_, height) in enumerate(shape.boxes)),
        *(f"{source}->{target}" for source, target in shape.arrows),
        "->".join(f"s{column}" for column in range(len(columns))),
        *(f"{{rank=same s{column} {' '.join(map(str, boxes))}}}" for column, boxes in enumerate(columns)),
    ]
    return f"digraph {{{'; '.join(lines)}}}\n"


def _placing(plain: str) -> Placing:
    (_, _, _, length), *lines = (line.split() for line in plain.splitlines())
    middles, curves = {}, {}
    for kind, name, *rest in lines:
        if kind == "node" and name.isdigit():
            middles[int(name)] = _INCH * float(rest[0])
        elif name.isdigit():
            values = [_INCH * float(each) for each in rest[2 : 2 + 2 * int(rest[1])]]
            spots = zip(values[::2], values[1::2], strict=True)
            curves[int(name), int(rest[0])] = [(_INCH * float(length) - up, across) for across, up in spots]
    return Placing([middles[number] for number in range(len(middles))], curves)


def _run(shapes: list[Shape]) -> list[Placing | None]:
    command = [sys.executable, "-P", "-c", _PROGRAM, str(SECONDS)]
    output = subprocess.run(command, input="".join(map(_source, shapes)), capture_output=True, text=True).stdout
    done = output.split(_END)[:-1]
    return [*map(_placing, done), *[None] * (len(shapes) - len(done))]


def place(shapes: Sequence[Shape]) -> list[Placing | None]:
    """None for a shape that Graphviz did not finish. That is remembered too, so that a page does not wait again."""
    known = _kept.copy()
    if any(shape not in known for shape in shapes) and _turn.acquire(timeout=SECONDS):
        try:
            known = _kept.copy()
            if new := sorted({*shapes} - known.keys(), key=lambda shape: len(shape.arrows)):
                known.update(found := dict(zip(new, _run(new), strict=True)))
                _kept.update(found)
            for shape in list(_kept)[:-KEPT]:
                del _kept[shape]
        finally:
            _turn.release()
    return [known.get(shape) for shape in shapes]
