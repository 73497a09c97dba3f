"""What every command does in a team: catch up before it, send what it wrote, and tell of what was overruled."""

from datetime import datetime
from math import inf
from typing import Any

import msgspec

from inferforge.errors import ForgeError
from inferforge.points.units import show_age
from inferforge.progress import Progress
from inferforge.store.store import Store, task_in
from inferforge.tasks.life import Actor
from inferforge.team import exchange, overruled
from inferforge.workspace.root import Workspace

GLANCE, SENDING = 5, 15  # seconds that a command waits for the remote


class _Timed(msgspec.Struct):
    at: datetime


def losses(store: Store, *, task: str | None = None, since: datetime | None = None) -> list[dict[str, Any]]:
    """The latest first. To have done the same as another is no loss."""
    found = []
    for record in reversed(overruled.book(store).records()):
        lost, who = record.event, Actor.of(record.actor)
        about = task_in(lost.place) or (lost.place.partition("/")[2] if lost.place.startswith("plans/") else None)
        if not lost.is_same and task in (None, about) and (not since or record.at >= since):
            name = who.name if who.role == "person" else "a clone"
            line = f"{f'Task {about}: ' * bool(about)}{name or 'a person'} {lost.what}, which is overruled: {lost.why}"
            view = {"task": about, "by": record.actor, "at": record.at, "clone": lost.clone, "line": line}
            found.append(view | {"what": lost.what, "why": lost.why, "records": lost.lines})
    return found


def tell_of_losses(store: Store, progress: Progress, since: datetime) -> list[dict[str, Any]]:
    own = [each for each in losses(store, since=since) if each["clone"] == store.clone]
    for each in reversed(own):
        progress.step(f"warning: {each['line']}")
    return own


def _cause(error: ForgeError | OSError) -> str:
    return error.message if isinstance(error, ForgeError) else f"{error.strerror}."


def catch_up(workspace: Workspace, progress: Progress) -> None:
    began = datetime.now().astimezone()
    try:
        if (synced := exchange.keep_up(workspace, progress, GLANCE)) and synced.lost:
            workspace.store.sharing.has_written = False  # it has all been sent, and is told of only once
            tell_of_losses(workspace.store, progress, began)
    except (ForgeError, OSError) as error:  # on a full or read-only disk, one can still look
        age, sharing = exchange.heard(workspace), workspace.store.sharing
        since = f"last heard from {show_age(age)} ago" if age < inf else "not yet heard from"
        if sharing.told != _cause(error):
            sharing.told = _cause(error)
            progress.step(f"the team was {since}: {sharing.told}")


def pass_on(workspace: Workspace, progress: Progress, began: datetime) -> None:
    """Raises if what a person has just decided came second."""
    store = workspace.store
    try:
        exchange.exchange(workspace, progress, patience=SENDING)
    except (ForgeError, OSError) as error:  # what it recorded stands, so the command has not failed
        cause = "" if _cause(error) == store.sharing.told else f": {_cause(error)}"
        progress.step(f"kept here until the next sync, and a colleague's decision may come first{cause}")
    store.sharing.has_written = False
    for each in reversed(losses(store, since=began)):  # the first is the cause of the others
        times = (msgspec.json.decode(line, type=_Timed).at for line in each["records"])
        if each["clone"] != store.clone:
            continue
        if each["by"].startswith("person") and any(at >= began for at in times):
            raise ForgeError(f"{each['line']}.", "See how it stands now: iforge status", rule="T7")
        progress.step(f"warning: {each['line']}")
