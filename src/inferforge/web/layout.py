"""Where things go on the Graph page, in pixels.

Each workstream is a band, and all share their columns. Graphviz arranges each band and the arrows along it. Any other
edge runs in the gutters between columns and along the foot of a band, where there is never a node.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from math import ceil, dist
from statistics import median_low
from typing import NamedTuple

from inferforge.graph.drawing import NOT_TAKEN
from inferforge.graph.picture import Node, Picture
from inferforge.lines import flat, width
from inferforge.tasks.events import Edge
from inferforge.web import dot
from inferforge.web.dot import Placing, Shape, Spot

WIDTH, GUTTER, GAP, MARGIN, HEAD, FOOT = 188, 56, 10, 32, 30, 20
PITCH = WIDTH + GUTTER
FOLD = 6  # of the like edges of a Shared repo or an external system, more than this are drawn only on demand
MAX_SPANS = 600  # Graphviz's time goes by how many columns a band's arrows cross
_LANES = (12, -12, 0, -6, 6)  # from the middle of a gutter
_PORTS = {"handoff": (0, 0), "state": (-15, -7), "control": (7, 15)}  # out and in, from the middle of a side


class Box(NamedTuple):
    node: Node
    column: int
    y: int  # of its middle
    height: int
    lines: tuple[int, int]  # of its title and its reason

    @property
    def x(self) -> int:
        return MARGIN + PITCH * self.column


class Band(NamedTuple):
    workstream: str | None
    top: int
    bottom: int
    boxes: list[Box]  # in reading order


class Line(NamedTuple):
    edge: Edge
    path: str
    label: tuple[int, int, bool]  # where, and whether it is turned
    phase: int = 0  # of its dashes, so that those of edges in one lane fall together


class Layout(NamedTuple):
    width: int
    bands: list[Band]
    lines: list[Line]
    folded: set[Edge]
    is_rough: bool  # Graphviz did not finish a band, which is only stacked


def _lines(text: str, across: int, most: int) -> int:
    """A guess, from about how many letters fit `across`. The browser cuts what is too long."""
    return min(most, ceil(width(flat(text, 100)) / across))


def _box(node: Node, column: int) -> Box:
    has_reason = node.state in (*NOT_TAKEN, "waiting", "damaged")
    title = _lines(node.title, 24 if node.kind == "task" else 20, 2) or 1
    reason = _lines(node.reason, 27, 3) if has_reason else 0
    return Box(node, column, 0, 30 + 16 * title + 14 * reason + 12 * (node.kind == "repo"), (title, reason))


def _folded(picture: Picture) -> set[Edge]:
    others, alike = {node.id for node in picture.nodes if node.kind != "task"}, defaultdict(list)
    for edge in picture.edges:
        for side, end in enumerate(edge.ends[:2]):
            if end in others:
                alike[side, end].append(edge)
    return {edge for edges in alike.values() if len(edges) > FOLD for edge in edges}


def _flows(edge: Edge) -> bool:
    """Whether it should lead to the right. A successor stands beside the Task that it follows."""
    return edge.kind == "handoff" or edge.does == "triggers"


def _seats(picture: Picture, folded: set[Edge]) -> dict[str | None, list[Box]]:
    """Each node in its band and column."""
    at, columns, streams = defaultdict(list), dict[str, int](), {node.id: node.workstream for node in picture.nodes}
    for edge in (edge for edge in picture.edges if edge not in folded):
        at[edge.source].append(edge)
        at[edge.target].append(edge)
    for node in picture.nodes:
        before = [columns[e.source] for e in at[node.id] if e.source in columns and (_flows(e) or node.kind != "task")]
        columns[node.id] = 1 + max(before, default=-1)
        if node.kind != "task" and (ends := {end for e in at[node.id] for end in e.ends[:2]} - {node.id}):
            if node.kind == "repo" or not before:
                columns[node.id] = median_low(columns[end] for end in ends) - (not before)
            if node.kind == "external" and len(near := {streams[end] for end in ends}) == 1:
                streams[node.id] = near.pop()
    first, last = min(columns.values()), max(4, *columns.values())
    bands: dict[str | None, list[Box]] = defaultdict(list)
    filled = Counter((streams[name], column) for name, column in columns.items() if at[name])
    for node in picture.nodes:
        stream, column = streams[node.id], columns[node.id]
        if not at[node.id]:  # nothing ties it to a column, so it goes where there is room
            _, column = min((filled[stream, each], each) for each in range(first, min(last, 7) + 1))
            filled[stream, column] += 1
        bands[stream].append(_box(node, column - first))
    return dict(sorted(bands.items(), key=lambda band: band[0] is not None))


def _shape(boxes: list[Box], edges: list[Edge]) -> tuple[Shape, dict[tuple[int, int], Edge]]:
    numbers, arrows = {box.node.id: number for number, box in enumerate(boxes)}, dict[tuple[int, int], Edge]()
    for edge in sorted(edges, key=lambda edge: edge.kind != "handoff"):
        if edge.target in numbers and _flows(edge):
            arrows.setdefault((numbers[edge.source], numbers[edge.target]), edge)
    spans, chosen, total = {(a, b): boxes[b].column - boxes[a].column for a, b in arrows}, [], 0
    for pair in sorted((pair for pair in spans if spans[pair] > 0), key=lambda pair: (spans[pair], pair)):
        if (total := total + spans[pair] - 1) <= MAX_SPANS:
            chosen.append(pair)
    return Shape(WIDTH, GUTTER, GAP, tuple((box.column, box.height) for box in boxes), tuple(chosen)), arrows


def _stacked(boxes: list[Box]) -> Placing:
    used, middles = Counter[int](), []
    for box in boxes:
        middles.append(used[box.column] + box.height / 2)
        used[box.column] += box.height + GAP
    return Placing(middles, {})


def _xy(*spots: Spot) -> str:
    return " ".join(f"{round(x)} {round(y)}" for x, y in spots)


def _curve(edge: Edge, spots: list[Spot]) -> Line:
    """It ends level, for the arrowhead."""
    *way, (bend, _), (x, y) = spots
    if x - way[0][0] < PITCH:  # there is nothing to go round
        way, bend = [way[0], (x - GUTTER / 2, way[0][1])], x - GUTTER / 2 - 4
    path = f"M{_xy(way[0])}C{_xy(*way[1:], (min(bend, x - 20), y), (x - 8, y))}h8"
    return Line(edge, path, (round(x - GUTTER / 2 - 2), round(y + 11), False))


def _elbows(edge: Edge, corners: list[Spot]) -> Line:
    def towards(a: Spot, b: Spot) -> Spot:
        share = min(0.5, 6 / (dist(a, b) or 1))
        return a[0] + share * (b[0] - a[0]), a[1] + share * (b[1] - a[1])

    turns = zip(corners, corners[1:], corners[2:], strict=False)
    path = "".join(f"L{_xy(towards(b, a))}Q{_xy(b, towards(b, c))}" for a, b, c in turns)
    (x, y), (to_x, to_y) = max(pairwise(corners), key=lambda leg: dist(*leg))
    label = round((x + to_x) / 2), round((y + to_y) / 2), x == to_x
    phase = round(corners[0][1]) * (1 if corners[2][1] > corners[1][1] else -1)
    return Line(edge, f"M{_xy(corners[0])}{path}L{_xy(corners[-1])}", label, phase)


def _around(edges: list[Edge], bands: list[Band]) -> Iterator[Line]:
    """By the gutters. The edges of one kind from one node share a lane."""
    seats = {box.node.id: (box, band.bottom) for band in bands for box in band.boxes}
    lanes = defaultdict[tuple[str, int], dict[tuple[str, str], int]](dict)

    def lane(way: tuple[str, int], edge: Edge) -> int:
        trunk = edge.kind, max(edge.ends[:2], key=lambda end: seats[end][0].node.kind != "task")
        return lanes[way].setdefault(trunk, _LANES[len(lanes[way]) % len(_LANES)])

    def end(edge: Edge, box: Box, *, is_right: bool) -> list[Spot]:
        y = box.y + _PORTS[edge.kind][box.node.id == edge.target] * (box.node.kind != "external")
        gutter = box.column + is_right
        x = MARGIN + PITCH * gutter - GUTTER / 2 + lane(("gutter", gutter), edge)
        return [(box.x + WIDTH * is_right, y), (x, y)]

    for edge in edges:
        (source, foot), (target, other_foot) = seats[edge.source], seats[edge.target]
        step, reads = target.column - source.column, source.node.kind == "repo"
        out = end(edge, source, is_right=step > 0 if step else not reads)
        into = end(edge, target, is_right=step < 0 if step else not reads)
        if out[1][0] != into[1][0]:
            foot = min(foot, other_foot)
            y = foot - FOOT / 2 + lane(("foot", foot), edge) / 2
            out += [(out[1][0], y), (into[1][0], y)]
        yield _elbows(edge, out + into[::-1])


def layout(picture: Picture) -> Layout:
    """Of a picture that has a node."""
    folded, leaving = _folded(picture), defaultdict(list)
    for edge in (edge for edge in picture.edges if edge not in folded):
        leaving[edge.source].append(edge)
    seats = _seats(picture, folded)
    asked = [_shape(boxes, [edge for box in boxes for edge in leaving[box.node.id]]) for boxes in seats.values()]
    placings, bands, lines = dot.place([shape for shape, _ in asked]), list[Band](), dict[Edge, Line]()
    for (workstream, boxes), (_, arrows), placing in zip(seats.items(), asked, placings, strict=True):
        middles, curves = placing or _stacked(boxes)
        reach = [y + side * box.height / 2 for box, y in zip(boxes, middles, strict=True) for side in (-1, 1)]
        reach += [y for spots in curves.values() for _, y in spots]
        top = bands[-1].bottom if bands else 0
        down = top + HEAD - min(reach)
        placed = [box._replace(y=round(y + down)) for box, y in zip(boxes, middles, strict=True)]
        bands.append(Band(workstream, top, round(max(reach) + down + FOOT), sorted(placed, key=lambda box: box[1:3])))
        for pair, spots in curves.items():
            lines[arrows[pair]] = _curve(arrows[pair], [(MARGIN + x, y + down) for x, y in spots])
    rest = sorted((edge for edge in picture.edges if edge not in lines), key=folded.__contains__)
    right = max(box.x for band in bands for box in band.boxes) + WIDTH + GUTTER
    return Layout(right, bands, [*lines.values(), *_around(rest, bands)], folded, None in placings)
