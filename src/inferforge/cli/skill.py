"""`iforge skill …` and `iforge tool`."""

from collections.abc import Iterator

import click
from msgspec.structs import asdict

from inferforge.cli.common import ID, Result, caller, command, options
from inferforge.cli.terminal import clean, one_line, table
from inferforge.ops import skills
from inferforge.skills.baseline import Drift
from inferforge.skills.read import Item
from inferforge.wording.skills import UNTAKEN, advice

_WHICH = options(
    click.option("--task", "task_id", metavar="ID", help="As this Task was given them."),
    click.option("--version", metavar="VERSION", help="As they are in this version.  [default: the baseline]"),
)


@click.group()
def skill() -> None:
    """See the baseline of Skills and Tools, and what differs from it."""


def _about(item: Item, version: str) -> dict[str, object]:
    return asdict(item) | {"key": item.key, "files": sorted(item.files), "version": version or None}


@command(skill, "list")
@_WHICH
def list_(task_id: str | None, version: str | None) -> Result:
    """List the Skills and Tools."""
    version, items = skills.listed(caller(), task_id, version)
    rows = [
        [item.key, item.scope or "tool", "protected" * item.protected, one_line(item.description, 70)]
        for item in sorted(items.values(), key=lambda item: (item.kind, item.repo, item.name))
    ]
    foot = f"Version {version[:12]}" if version else UNTAKEN if items else "It started before there were Skills."
    return Result([_about(item, version) for item in items.values()], lambda: [*table(rows), foot])


@command(skill)
@click.argument("name")
@_WHICH
def show(name: str, task_id: str | None, version: str | None) -> Result:
    """Print a Skill or a Tool, as an agent gets it."""
    version, item = skills.show(caller(), name, task_id, version)
    foot = f"Files: {', '.join(sorted(item.files))}. {f'Version {version[:12]}' if version else UNTAKEN}"
    return Result(_about(item, version) | {"text": item.text}, lambda: map(clean, [*item.text.splitlines(), "", foot]))


@command(skill)
def history() -> Result:
    """List the versions of the baseline, latest first."""
    records = skills.history(caller())[::-1]
    rows = [
        [
            (event := record.event).version[:12],
            f"{record.at:%Y-%m-%d}",
            f"Task {event.task}" if event.task else "the first",
            one_line(", ".join(f"{change} {key}" for key, change in event.changes.items())),
        ]
        for record in records
    ]
    value = [asdict(record.event) | {"at": record.at, "actor": record.actor} for record in records]
    return Result(value, lambda: table(rows) or [UNTAKEN])


def _drift(each: Drift) -> dict[str, object]:
    return {"key": each.key, "change": each.change, "path": each.place and str(each.place), "fault": each.fault or None}


@command(skill)
def check() -> Result:
    """Say what was changed outside a Capability Task, or cannot be read. It exits 1 if anything is."""
    version, drift, strays = skills.check(caller())

    def lines() -> Iterator[str]:
        for each in (*drift, *strays):
            yield clean(f"{each.change:8} {each.key}  {each.fault or each.place or ''}".rstrip())
        yield from advice(drift, strays)
        if not version or not (drift or strays):
            yield f"Nothing differs from the baseline, version {version[:12]}." if version else UNTAKEN

    value = {"version": version or None, "drift": list(map(_drift, drift)), "strays": list(map(_drift, strays))}
    return Result(value, lines, int(bool(drift or strays)))


@command()
@ID
@click.argument("name")
@click.argument("args", nargs=-1, metavar="[-- ARGS...]")
@click.option("--repo", metavar="NAME", help="Run in this repo's worktree, and not in the Task's folder.")
def tool(task_id: str, name: str, args: tuple[str, ...], repo: str | None) -> Result:
    """Run one of the team's Tools on a Task, and record it. It exits as the Tool does."""
    from inferforge.cli.code import recorded

    return recorded(lambda show: skills.run_tool(caller(), task_id, name, list(args), repo, show))
