"""`iforge node …`"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import click
import msgspec

from inferforge.cli.common import NAMES, Result, caller, command
from inferforge.cli.terminal import clean, one_line, style, table
from inferforge.launch.node import LAUNCHERS
from inferforge.nodes.states import NodeState
from inferforge.ops import nodes
from inferforge.wording import nodes as words

_LIKE = {"free": "ok", "held": "running", "within_window": "running", "needs_review": "error", "foreign": "invalid"}


@cache
def _state(state: str) -> str:
    return style(state, _LIKE.get(state, "note"))


def _listed(found: list[NodeState], *, detail: bool) -> Iterator[str]:
    if not found:
        yield "No Nodes. Add one: iforge node add NAME --host HOST"
    kinds = list(map(words.kind, found))
    name, kind, state = (
        max(map(len, texts), default=0) for texts in ([e.name for e in found], kinds, [e.state for e in found])
    )
    for each, what in zip(found, kinds, strict=True):  # `table` would take a tenth of the time, with 1,000 Nodes
        reason = one_line(each.reason + (f"; {len(each.waiting)} waiting" if each.waiting else ""), 400)
        start = clean(f"{each.name:{name}}  {what:{kind}}").replace("\n", " ")
        yield f"{start}  {_state(each.state)}{' ' * (state - len(each.state))}  {reason}"
        if detail:
            claims = [[c.id, f"Task {c.task}", c.purpose, c.owner, c.state, c.reason] for c in each.claims]
            yield from table([list(map(one_line, row)) for row in claims], indent="  ")
            yield from [f"  waiting: {one_line(', '.join(each.waiting))}"] if each.waiting else []
    if any(map(words.lacks_samples, found)):
        yield style("To look now: iforge node collect", "dim")


@click.group()
def node() -> None:
    """Add machines, claim their GPUs, and see who uses them."""


@command(node)
@click.argument("name")
@click.option(
    "--launcher",
    metavar="KIND",
    help=f"{', '.join(LAUNCHERS)}, or a plug-in's.  [default: ssh with --host, local with --container]",
)
@click.option("--host", help="As ssh takes it. For a scheduler, where its commands are run.")
@click.option("--container", help="A Docker container that is running there.")
@click.option("--gpus", metavar="N|LIST", help="A count, or indices like 0,1,4-7.  [default: all that a probe finds]")
@click.option("--model", help="Of its GPUs, like H100; or cpu.  [default: what a probe finds]")
@click.option("--address", help="By which other Nodes reach it.")
@click.option("--python", metavar="PATH", help="Its interpreter.")
@click.option("--setup", metavar="SHELL", help="Run before anything else, such as to activate an environment.")
@click.option("--folder", help="Where code, builds and runs go.  [default: ~/.cache/inferforge]")
@click.option("--option", "options", multiple=True, metavar="WORD", help="For docker run, sbatch or kubectl.")
@click.option("--volume", "volumes", multiple=True, metavar="SOURCE:PATH", help="For containers and pods.")
@click.option("--image", help="For a Point that names none.")
@click.option("--dcgm", metavar="URL", help="Its DCGM exporter, as seen from the Node.")
@click.option("--no-probe", is_flag=True, help="Do not contact it now.")
@click.option("--replace", "again", is_flag=True, help="In place of the Node of this name.")
def add(gpus: str | None, no_probe: bool, again: bool, **fields: Any) -> Result:
    """Add a host, a container on one, or a scheduler's pool."""
    added = nodes.add(caller(), fields, gpus, probing=not no_probe, again=again).node
    value = msgspec.structs.asdict(added)
    which = f" (GPU {','.join(added.gpus)})" if gpus and added.gpus and not added.is_pool else ""
    return Result(
        value,
        lambda: [
            one_line(f"{added.name} is a Node: {added.launcher}, {words.devices(len(added.gpus), added.model)}{which}")
        ],
    )


@command(node)
@click.argument("name")
def remove(name: str) -> Result:
    """Forget a Node that has no claim. Nothing on it is touched."""
    nodes.remove(caller(), name)
    return Result({"name": name}, lambda: [clean(f"{name} is no longer a Node.")])


@command(node)
@click.argument("url")
def share(url: str) -> Result:
    """Share the Registry through an empty git repository, or join the one that is there."""
    names = nodes.share(caller(), url)
    return Result({"nodes": names}, lambda: [one_line(f"The Registry is shared. Nodes: {', '.join(names) or 'none'}")])


@command(node)
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@click.option("--task", "task_id", required=True, metavar="ID")
@click.option("--gpus", metavar="N|LIST", help="On each Node: a count, or indices like 0,1,4-7.  [default: all]")
@click.option("--wait", is_flag=True, help="Queue for them, if they cannot be had now.")
def claim(names: tuple[str, ...], task_id: str, gpus: str | None, wait: bool) -> Result:
    """Hold Nodes for a Task until `node release`. Loops need none of this: they claim by themselves."""
    made = nodes.claim(caller(), task_id, names, gpus, wait=wait)
    return Result(made, lambda: [clean(f"Task {made.task} holds {words.where(made.rooms)} (claim {made.id}).")])


@command(node)
@click.argument("names", nargs=-1, metavar="[NAME_OR_CLAIM]...")
@click.option("--task", metavar="ID", help="Only this Task's claims.")
@click.option("--force", is_flag=True, help="Even a colleague's, or one that a loop is using.")
def release(names: tuple[str, ...], task: str | None, force: bool) -> Result:
    """Give up claims, each as a whole. Nothing that runs is stopped."""
    ended = nodes.release(caller(), names, task, force=force)
    lines = [one_line(f"Task {each.task} no longer holds {words.where(each.rooms)}.") for each in ended]
    return Result(ended, lambda: lines or ["There is no such claim."])


@command(node)
@NAMES
@click.option("--every", metavar="[TIME]", is_flag=False, flag_value="1m", help="Keep going.  [default: 1m]")
def collect(names: tuple[str, ...], every: str | None) -> Result:
    """Observe the Nodes' GPUs and runtime processes, and show their states."""
    found = nodes.collect(caller(), names, every)
    return Result(found, lambda: _listed(found, detail=bool(names)))


@command(node)
@NAMES
def status(names: tuple[str, ...]) -> Result:
    """Show each Node's state by what has been observed; with names, their claims too."""
    found = nodes.status(caller(), names)
    return Result(found, lambda: _listed(found, detail=bool(names)))


@command(node)
@NAMES
@click.option("--dry-run", is_flag=True, help="Only judge them.")
def cleanup(names: tuple[str, ...], dry_run: bool) -> Result:
    """Remove the claims that have been idle for the whole window. Nothing that runs is stopped.

    If Nodes are named and none of their claims is eligible, the exit code is 1.
    """
    judged = nodes.cleanup(caller(), names, dry_run=dry_run)
    eligible = [each.state == "cleanup_eligible" for each in judged]
    views = [msgspec.structs.asdict(c) | {"removed": e and not dry_run} for c, e in zip(judged, eligible, strict=True)]
    rows = [
        [
            "removed" if view["removed"] else "kept",
            *map(one_line, (", ".join(each.rooms), f"Task {each.task}", each.owner)),
            _state(each.state),
            one_line(each.reason),
        ]
        for each, view in zip(judged, views, strict=True)
    ]
    refused = names and judged and not any(eligible)
    return Result(views, lambda: table(rows) or ["There is no claim."], 1 if refused else 0)
