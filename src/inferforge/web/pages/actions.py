"""What the buttons do."""

from collections.abc import Callable

from starlette.responses import JSONResponse, Response

from inferforge.errors import BadInput, suggest
from inferforge.ops import decisions, release, running, steer
from inferforge.ops.caller import Caller
from inferforge.ops.plans import Outcome
from inferforge.tasks.state import Task
from inferforge.web.visit import Notes, Visit

# Each takes the caller, an id and the words that were typed; and has a word for when it is done.
_ACTIONS: dict[str, tuple[Callable[[Caller, str, str], object], str]] = {
    "approve": (lambda caller, name, text: decisions.decide(caller, name, True, text), "Approved"),
    "deny": (lambda caller, name, text: decisions.decide(caller, name, False, text), "Denied"),
    "accept": (lambda caller, name, _: decisions.accept(caller, name), "Accepted"),
    "abandon": (steer.abandon, "Abandoned"),
    "tell": (steer.tell, "Told"),
    "pause": (steer.pause, "Paused"),
    "resume": (lambda caller, name, _: steer.resume(caller, name), "Resumed"),
    "run": (lambda caller, name, _: running.run_detached(caller, [caller.read(name)], None), "Started"),
    "continue": (lambda caller, name, _: decisions.go_on(caller, name, detach=True)[0], "Continued"),
    "rollback": (release.recall, "Taking back"),
}


def act(visit: Visit) -> Response:
    caller, action, name = visit.caller, visit.path["action"], visit.path["id"]
    if action not in _ACTIONS:
        raise BadInput(f'there is no action "{action}".', suggest(action, _ACTIONS))
    if not (text := visit.text("text").replace("\r\n", "\n")) and action in ("deny", "tell"):
        raise BadInput("the text is empty.", "Write what the agent should know.")
    decisions.hold_to(caller, name, visit.text("seen"))
    do, word = _ACTIONS[action]
    lines = [f"{word} {name}."]
    if isinstance(result := do(caller, name, text), Outcome):
        lines.append(f"Its {len(result.tasks)} Tasks are made. To run them: iforge graph run --detach")
    elif isinstance(result, Task) and result.id != name:
        lines.append(f"Task {result.id} takes its place, and is running.")
    elif isinstance(caller.progress, Notes):
        lines += caller.progress.lines
    return JSONResponse({"message": " ".join(lines)})
