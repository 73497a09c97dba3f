"""`iforge graph run`."""

import shlex
from collections.abc import Callable, Iterator
from typing import Any

import click
import msgspec

from inferforge.cli.common import TEMPORAL, Number, Result, caller, command
from inferforge.cli.tasks_view import task_rows
from inferforge.cli.terminal import one_line, style, to_type
from inferforge.delivery.schedule import Limits
from inferforge.delivery.scheduler import Wish
from inferforge.delivery.scheduler_summary import Summary
from inferforge.errors import ForgeError
from inferforge.ops import graph_run, running
from inferforge.tasks.state import Task

SHOWN = 40  # of each group
_TITLES = {
    "verified": "Verified",
    "rejected": "Rejected",
    "handed_off": "Handed off",
    "blocked": "Blocked",
    "unpaid": "Waiting for money",
    "needs_you": "Waiting for you",
}
_NUMBER: dict[str, Any] = {"type": click.IntRange(min=0), "metavar": "N", "show_default": True}
_DEFAULT = Limits()


@command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--workstream", metavar="NAME", help="Its Tasks, and all that they need.")
@click.option("--agent", metavar="NAME", help="For the Tasks that need an agent.  [default: as for `run`]")
@click.option("--agents", default=_DEFAULT.agents, help="Tasks with an agent, at once.", **_NUMBER)
@click.option("--sweeps", default=_DEFAULT.sweeps, help="Tasks that need only measuring, at once.", **_NUMBER)
@click.option("--gpus", help="Of all running Tasks' Points together.  [default: no limit]", **_NUMBER)
@click.option("--usd", type=Number(0, 1e9), metavar="N", help="For all agents.  [default: no limit]")
@click.option("--reworks", default=_DEFAULT.reworks, help="Rounds for a failed Evaluation or Integration.", **_NUMBER)
@click.option("--wait", is_flag=True, help="When only you can help, wait, and then go on.")
@click.option("--detach", is_flag=True, help="Leave it running, as with --wait, and return.")
@click.option("--all", "everyones", is_flag=True, help="In a team: colleagues' Tasks too, and not only yours.")
@TEMPORAL
@click.option("--turn", is_flag=True, hidden=True)
def run(
    ids: tuple[str, ...],
    workstream: str | None,
    agent: str | None,
    wait: bool,
    detach: bool,
    everyones: bool,
    temporal: bool,
    turn: bool,
    **limits: Any,
) -> Result:
    """Run every ready Task at once, and each next one as soon as it is ready. With IDs: those, and all that they need.

    Exits 0 if all are verified, 1 if one is rejected, 3 if one is handed off, and 5 if one waits for you.
    """
    if turn:
        return one_turn(lambda: running.take_turn(caller(), ids[0], agent, limits["usd"]))
    person = caller()
    author = None if everyones else person.actor.name
    wish = Wish(ids=ids, workstream=workstream, agent=agent, limits=Limits(**limits), author=author)
    if temporal:
        from inferforge.ops import workers

        is_new, found = workers.run_graph(person, wish, wait=wait, detach=detach)
    else:
        is_new = detach and graph_run.run_detached(person, wish)
        found = None if detach else graph_run.run(person, wish, wait=wait)
    if found is not None:
        flags = ["--all"] * everyones + ["--temporal"] * temporal
        return Result(found, lambda: _lines(found, wish, flags), found.code)
    place = "on Temporal" if temporal else "in the background"
    lines = [
        f"{'Running' if is_new else 'It was already running'} {place}. Limits: {wish.limits.line}",
        f"Watch: {style('iforge status' if temporal else 'iforge logs --follow graph', 'command')}",
        f"Stop:  {style('iforge stop graph' + ' --temporal' * temporal, 'command')}",
    ]
    return Result({"started": is_new, "limits": wish.limits}, lambda: lines)


def one_line_of(work: Callable[[], str]) -> Result:
    """For a process whose last line is read by the one that started it, be that a result or an error."""
    try:
        line, code = work(), 0
    except ForgeError as error:
        line, code = str(error), error.exit_code
    return Result(line, lambda: [one_line(line, 2000)], code)


def one_turn(take: Callable[[], Task]) -> Result:
    """One Task's process. The line that it prints is what its `graph run` reports if it fails."""

    def line() -> str:
        task = take()
        return f"Task {task.id} is {task.state}{': ' * bool(task.reason)}{task.reason}"

    return one_line_of(line)


def _lines(found: Summary, wish: Wish, flags: list[str]) -> Iterator[str]:
    for group, title in _TITLES.items():
        if items := list(map(msgspec.structs.asdict, getattr(found, group))):
            yield from (style(title, "bold"), *task_rows(items[:SHOWN], steps=True))
            yield from [f"and {len(items) - SHOWN:,} more, which --json lists"] * (len(items) > SHOWN)
            yield ""
    yield f"{found.line.capitalize()}. Agents spent ${found.usd:,.2f}."
    if found.unpaid:
        again = shlex.join(["iforge", *graph_run.words(wish), *flags])
        yield to_type("No work is lost. To go on, with as much money again", again)
