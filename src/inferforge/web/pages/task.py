"""One Task: its evidence, its diff, and its report to download."""

from starlette.responses import Response

from inferforge.ops import views
from inferforge.web import report as reports
from inferforge.web.case import case_of
from inferforge.web.dossier import chosen, dossier
from inferforge.web.patch import patch_of
from inferforge.web.visit import Visit

LOSSES = 20


def overview(visit: Visit) -> Response:
    caller, task = visit.caller, views.show(visit.caller, visit.path["id"])
    found = dossier(caller, task, visit.number("attempt", 0)) | {"overruled": views.overruled(caller, task.id)[:LOSSES]}
    return visit.page("task.html", case=case_of(caller, task), view=views.standing(caller, task), **found)


def diff(visit: Visit) -> Response:
    """Of the code as it is now; or with `attempt`, as that was judged, 0 being the latest."""
    task = views.show(visit.caller, visit.path["id"])
    judged = chosen(task, visit.number("attempt", 0)) if visit.text("attempt") else None
    return visit.page("diff.html", task=task, judged=judged, patch=patch_of(visit.caller, task.id, judged))


def report(visit: Visit) -> Response:
    task_id, is_markdown = views.show(visit.caller, visit.path["id"]).id, visit.text("format") == "markdown"
    text = reports.report(visit.caller, task_id, markdown=is_markdown).encode(errors="replace")
    headers = {"Content-Disposition": f'attachment; filename="{task_id}.{"md" if is_markdown else "html"}"'}
    return Response(text, headers=headers, media_type="text/markdown" if is_markdown else "text/html")
