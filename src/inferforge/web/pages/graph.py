"""The Task Graph: its most recently changed Tasks, or those around one."""

from collections import Counter

from starlette.responses import Response

from inferforge.graph.drawing import NOT_TAKEN
from inferforge.ops import graph_views
from inferforge.web import layout
from inferforge.web.visit import Visit

SIZES = (100, 500, 2000)


def graph(visit: Visit) -> Response:
    most, workstream = visit.number("most", 0, SIZES[-1]) or SIZES[0], visit.text("workstream") or None
    window = graph_views.window(visit.caller, visit.text("task"), workstream, most)
    nodes, edges = window.picture.nodes, window.picture.edges
    return visit.page(
        "graph.html",
        window=window,
        drawn=layout.layout(window.picture) if nodes else None,
        count=sum(node.kind == "task" for node in nodes),
        not_taken={node.id for node in nodes if node.state in NOT_TAKEN},
        leaving=Counter(edge.source for edge in edges),
        entering=Counter(edge.target for edge in edges),
        node_width=layout.WIDTH,
        workstream=workstream,
        most=most,
        sizes=sorted({*SIZES, most}),
    )
