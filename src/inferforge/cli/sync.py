"""`iforge sync`."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import click

from inferforge.cli.common import Result, caller, command
from inferforge.cli.terminal import progress
from inferforge.errors import ForgeError
from inferforge.ops import team
from inferforge.ops.caller import Caller
from inferforge.store.store import task_in


@command()
@click.argument("task_id", required=False, metavar="[ID]")
@click.option(
    "--take-over",
    "--take-back",
    "takes",
    is_flag=True,
    help="Have it here as of its last sync: from a colleague, a worker, or a Node that is gone for good.",
)
@click.option("--resend", is_flag=True, help="Send every blob again, as after the team's store has lost some.")
def sync(task_id: str | None, takes: bool, resend: bool) -> Result:
    """Sync with the team, with the Nodes where loops run, and with a shared Registry.

    With an ID, also fetch all that it takes to read or reproduce that Task offline.
    """
    if takes and not task_id:
        raise click.UsageError("--take-over needs an ID.")
    (person := caller()).syncs_itself = True
    began, errors, synced, found = datetime.now(UTC), list[ForgeError](), None, list[dict[str, Any]]()
    try:
        synced = team.sync(person, resend=resend)
    except ForgeError as error:
        errors.append(error)
    if task_id or person.store.trips.ids() or (person.workspace.root / "registry").exists():
        found = _tasks(person, task_id, errors, takes=takes, is_synced=bool(synced))
    if synced and synced.lost:
        from inferforge.ops.sharing import tell_of_losses

        tell_of_losses(person.store, progress, began)
    if errors and not (synced or found or errors[1:]) and errors[0].rule != "N1":
        raise errors[0]
    for each in errors:
        progress.step(str(each))

    def lines() -> Iterator[str]:
        if found:
            from inferforge.cli.tasks_view import task_rows

            yield from task_rows(found, steps=True)
        if synced:
            received, sent = (sum(bool(task_in(each)) for each in places) for places in synced[:2])
            yield f"In step with the team. Tasks received: {received:,}. Sent: {sent:,}."
        elif not (found or errors):
            yield "No Task is away, and this workspace has no team."

    return Result(found, lines, int(bool(errors)))


def _tasks(
    person: Caller, task_id: str | None, errors: list[ForgeError], *, takes: bool, is_synced: bool
) -> list[dict[str, Any]]:
    from inferforge.ops import away, views

    if not (task_id and takes):
        tasks, more = away.sync(person, task_id)
        errors += more
        tasks = [team.fetch(person, task_id)] if task_id and is_synced else tasks
    elif person.store.sharing.team and not person.store.trips.away(person.store.resolve(task_id)):
        if errors:
            raise errors[0]
        tasks = [team.take_over(person, task_id)]
    else:
        tasks = [away.take_back(person, task_id)]
    return [views.located(person, views.brief(task, person.workspace), task) for task in tasks]
