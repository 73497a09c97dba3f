"""A Picture as Mermaid or DOT. Titles and reasons stay text in both."""

import re
from collections.abc import Iterator

from inferforge.graph.picture import Node, Picture
from inferforge.lines import printable

NOT_TAKEN = ("rejected", "abandoned", "superseded", "handed_off")
_FILLS = {"verified": "#d9f2dd", "delivered": "#b5e3bd", "running": "#d6ebff", "waiting": "#fff3c4"}
_FILLS |= dict.fromkeys(NOT_TAKEN, "#f2f2f2") | {"rejected": "#fde3e1"}


def _short(text: str, limit: int = 60) -> str:
    return printable(text, limit)


def _label(node: Node) -> list[str]:
    if node.kind != "task":
        return [_short(node.title)]
    why = [_short(node.reason, 90)] if node.state in NOT_TAKEN and node.reason else []
    return [_short(node.title), f"{node.id} · {node.type} · {node.state}{' · flagged' * bool(node.flagged)}", *why]


def mermaid(picture: Picture) -> Iterator[str]:
    names = {node.id: f"n{number}" for number, node in enumerate(picture.nodes)}
    shapes = {"task": "[{}]", "repo": "[({})]", "external": "{{{{{}}}}}"}

    def quoted(*lines: str) -> str:
        return '"' + "<br>".join(re.sub(r"[^\w .,·…+-]", lambda c: f"#{ord(c[0])};", line) for line in lines) + ' "'

    yield "flowchart LR"
    for number, (workstream, nodes) in enumerate(picture.workstreams.items()):
        yield from [f"  subgraph w{number}[{quoted(_short(workstream))}]"] if workstream else ()
        for node in nodes:
            kind = f":::{node.state}" if node.state in _FILLS else ""
            yield f"  {'  ' * bool(workstream)}{names[node.id]}{shapes[node.kind].format(quoted(*_label(node)))}{kind}"
        yield from ["  end"] if workstream else ()
    for edge in picture.edges:
        arrow = {"handoff": "==>", "state": "-.->", "control": f"-->|{edge.does}|"}[edge.kind]
        yield f"  {names[edge.source]} {arrow} {names[edge.target]}"
    for state, fill in _FILLS.items():
        yield f"  classDef {state} fill:{fill},color:#111{',stroke-dasharray:5 5' * (state in NOT_TAKEN)}"


def dot(picture: Picture) -> Iterator[str]:
    shapes = {"task": "box", "repo": "cylinder", "external": "hexagon"}

    def quoted(*lines: str) -> str:
        return '"' + r"\n".join(re.sub(r'["\\]', r"\\\g<0>", line).replace("&", "&amp;") for line in lines) + '"'

    yield from (
        "digraph tasks {",
        "  rankdir=LR",
        *(f'  {part} [fontname="sans-serif"]' for part in ("graph", "node", "edge")),
    )
    for number, (workstream, nodes) in enumerate(picture.workstreams.items()):
        yield from [f"  subgraph cluster_{number} {{", f"    label={quoted(_short(workstream))}"] if workstream else ()
        for node in nodes:
            fill, dashed = _FILLS.get(node.state or "", "white"), ",dashed" * (node.state in NOT_TAKEN)
            about = f'label={quoted(*_label(node))} shape={shapes[node.kind]} style="filled{dashed}" fillcolor="{fill}"'
            yield f"  {'  ' * bool(workstream)}{quoted(node.id)} [{about}]"
        yield from ["  }"] if workstream else ()
    for edge in picture.edges:
        look = {"handoff": "penwidth=2", "state": "style=dotted", "control": f"style=dashed label={edge.does}"}
        yield f"  {quoted(edge.source)} -> {quoted(edge.target)} [{look[edge.kind]}]"
    yield "}"
