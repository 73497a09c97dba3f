"""`iforge release`, `rollback` and `service`."""

import sys
from collections.abc import Iterator
from typing import Any

import click

from inferforge.cli.common import Result, caller, command
from inferforge.cli.tasks_view import task_rows
from inferforge.cli.terminal import clean, one_line, progress, style, table
from inferforge.ops import views
from inferforge.points.dimensions import show_changes
from inferforge.tasks.state import Task

YES = click.option("--yes", is_flag=True, help="Approve what it shows, and carry it out.")


def _decided(task: Task, yes: bool, *, back: bool = False) -> Result:
    """On a terminal, or with --yes, the approval is given here."""
    from inferforge.ops.release import approve

    if task.request and task.waits_for == "approval" and (yes or (sys.stdin.isatty() and sys.stderr.isatty())):
        progress.clear()
        click.echo(clean(f"Task {task.id} is to {task.request.action}"), err=True)
        if yes or click.confirm("Approve?", err=True):
            task = approve(caller(), task)
    code = 0 if task.is_verified or (back and task.state == "rejected") else 5 if task.state == "waiting" else 1
    return Result(views.full(task), lambda: task_rows([views.brief(task)], steps=True), code)


@command()
@click.argument("task_id", metavar="EVALUATION")
@click.option("--service", metavar="NAME", help="One in forge.yaml.  [default: its planned Release's, or the only one]")
@YES
def release(task_id: str, service: str | None, yes: bool) -> Result:
    """Release what an Evaluation passed: one approval, a canary, then step by step.

    It also takes the id of a Release, and goes on with that. Exits 0 if it is released, 1 if it was refused or rolled
    back, and 5 if it waits for you.
    """
    from inferforge.ops import release as releasing

    return _decided(releasing.release(caller(), task_id, service), yes)


@command()
@click.argument("service")
@click.option("--reason", default="")
@YES
def rollback(service: str, reason: str, yes: bool) -> Result:
    """Take back the Release that is under way; or else, with one approval, restore the revision before."""
    from inferforge.ops.release import roll_back

    return _decided(roll_back(caller(), service, reason.strip()), yes, back=True)


def _service_lines(found: dict[str, Any]) -> Iterator[str]:
    yield style(clean(f"{found['name']}, revision {found['revision']}"), "bold")
    rows, before = [], dict[str, str]()
    for each in found["revisions"]:
        what = [f"{repo} at {at[:10]}" for repo, at in each["commits"].items() if at != before.get(repo)]
        if each["restores"]:
            what = [f"restores {each['restores']}"]
        elif each["changes"]:
            what.append(show_changes(each["changes"]))
        before = each["commits"]
        when = f"{each['at']:%Y-%m-%d %H:%M} UTC" if each["at"] else "as declared"
        rows.append(
            [str(each["number"]), when, each["task"] or "", str(each["point"] or ""), one_line(", ".join(what))]
        )
    yield from table(rows, right=(0,), indent="  ")
    if base := ", ".join(f"{repo}: {at}" for repo, at in before.items()):
        yield clean(f"  base: {{{base}}}")
    for each in (each for each in found["revisions"] if each["flagged"]):
        why = style(clean(f"iforge graph why {found['name']}@{each['number']}"), "command")
        yield f"  revision {each['number']} is {style('flagged')} by {clean(each['flagged'])}: {why}"
    if task := found["under_way"]:
        yield clean(f"  Task {task['id']} is {task['state']}{', and flagged' * bool(task['flagged'])}: {task['now']}")


@command()
@click.argument("name", required=False)
def service(name: str | None) -> Result:
    """A service's revisions, and the Release that is under way; with no name, those of each."""
    from inferforge.ops.release import services

    found = services(caller(), name)
    lines = [line for each in found for line in _service_lines(each)]
    return Result(found, lambda: lines or ["No service is declared in forge.yaml."])
