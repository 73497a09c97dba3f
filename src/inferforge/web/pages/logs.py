"""A Task's logs."""

import re

from starlette.responses import Response

from inferforge.errors import BadInput, ForgeError
from inferforge.ops import logs as operations
from inferforge.ops import views
from inferforge.web.visit import Visit


def logs(visit: Visit) -> Response:
    caller, name, find = visit.caller, visit.text("log"), visit.text("find")
    task = views.show(caller, visit.path["id"])
    listed = operations.logs(caller, task.id)
    if not (log := next((each for each in listed if name in ("", each.name)), None)):
        if name:
            raise BadInput(f'Task {task.id} has no log "{name}".', "It may have been cleaned away.")
        return visit.page("logs.html", task=task, logs=listed)
    before, after = (visit.number(key, 0) if visit.text(key) else None for key in ("before", "after"))
    try:
        stretch, fault = operations.read(caller, task.id, log, before, after, find, raw=bool(visit.text("raw"))), ""
    except (ForgeError, OSError) as error:  # the others can still be chosen
        stretch, fault = operations.Stretch("", 0, 0, 0), str(error)
    pieces = re.split(f"({re.escape(find)})", stretch.text, flags=re.IGNORECASE) if find else [stretch.text]
    shown = {"log": log, "stretch": stretch, "pieces": pieces, "fault": fault}
    is_following = before is None and after is None and not find
    return visit.page("logs.html", task=task, logs=listed, is_following=is_following, **shown)
