"""Every Task, the most recently changed first."""

from starlette.responses import Response

from inferforge.ops import views
from inferforge.web.visit import Visit

ROWS = 50


def tasks(visit: Visit) -> Response:
    state, skip = visit.text("state"), visit.number("skip", 0)
    rows, counts = views.list_tasks(visit.caller, (state,) if state else (), ROWS, skip), views.counts(visit.caller)
    total = counts.get(state, 0) if state else sum(counts.values())
    return visit.page("tasks.html", rows=rows, counts=counts, state=state, skip=skip, total=total, size=ROWS)
