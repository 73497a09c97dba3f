"""The Inbox: what needs a decision, with the evidence beside the button."""

from starlette.responses import PlainTextResponse, Response

from inferforge.errors import ForgeError
from inferforge.ops import decisions, proposals, servers, views
from inferforge.ops.caller import Caller
from inferforge.web.case import Case, case_of
from inferforge.web.visit import Visit

ROWS, MAX_ROWS = 12, 500  # of cards, and of each list


def _card(caller: Caller, item: views.View) -> tuple[views.View, Case | None]:
    """One that cannot be read hides no other."""
    try:
        return item, None if item["state"] == "damaged" else case_of(caller, caller.read(item["id"]))
    except ForgeError as error:
        return item | {"state": "damaged", "reason": str(error), "next": "iforge doctor"}, None


def _buttons(caller: Caller, status: views.View) -> dict[str, tuple[list[str], str]]:
    """For rows that ask for nothing, but have one decision that is often wanted."""
    rows = [each for each in status["running"] if each["type"] == "release"]
    rows += [each for each in status["ended"] if each["next"].startswith("iforge task continue")]
    found = {}
    for task in (caller.read(each["id"]) for each in rows):
        if choices := ["continue"] * (task.state == "handed_off") + ["rollback"] * task.rollout.can_go_back:
            found[task.id] = choices, decisions.question(caller, task)
    return found


def inbox(visit: Visit) -> Response:
    caller, rows = visit.caller, visit.number("rows", ROWS, MAX_ROWS) or ROWS
    status, pending = views.status(caller, rows), proposals.pending(caller)
    return visit.page(
        "inbox.html",
        status=status,
        buttons=_buttons(caller, status),
        deployments=servers.deployments(caller),
        overruled=views.overruled(caller)[:rows],
        cases=[_card(caller, item) for item in status["needs_you"][:rows]],
        proposals=[(each, decisions.offer(caller, each["id"])) for each in pending[:rows]],
        not_shown=status["not_shown"] + len(pending[rows:]) + len(status["needs_you"][rows:]),
        count=len(status["needs_you"]) + len(pending),
        is_partial=status["not_shown"] > max(0, status["counts"].get("open", 0) - rows),
        more_rows=min(4 * rows, MAX_ROWS) if rows < MAX_ROWS else None,
    )


def pulse(visit: Visit) -> Response:
    return PlainTextResponse(views.stamp(visit.caller))


def missing(visit: Visit) -> Response:
    response = visit.page("error.html", error=ForgeError("there is no such page.", "Choose one above."))
    response.status_code = 404
    return response
