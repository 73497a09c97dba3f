"""`iforge run`, `verify`, `block`, `approve` and `deny`."""

from collections.abc import Iterator

import click

from inferforge.cli.common import Result, caller, command, not_blank
from inferforge.cli.task import ID, changed
from inferforge.cli.tasks_view import task_rows
from inferforge.cli.terminal import progress, style
from inferforge.cli.verdicts import verdict_lines
from inferforge.errors import ForgeError
from inferforge.ops import steer, views
from inferforge.tasks.state import Task
from inferforge.tasks.verdict import EXIT_CODES

_EXIT_CODES = {"verified": 0, "delivered": 0, "handed_off": 3, "waiting": 5}


def outcome_lines(tasks: list[Task]) -> Iterator[str]:
    for task in tasks:
        if task.verdicts:
            yield from verdict_lines(task.verdicts[-1])
    yield from ("", *task_rows([views.brief(task) for task in tasks], steps=True))


@command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@click.option("--agent", type=click.Choice(["sweep"]), default="sweep", expose_value=False, help="Who proposes.")
@click.option("--detach", is_flag=True, help="Leave it running, and return at once.")
def run(ids: tuple[str, ...], detach: bool) -> Result:
    """Run Tasks until they end. Each candidate that a Scope lists gets one Loop Block.

    Exits 0 if all are verified, 1 if one is rejected, 3 if one is handed off, and 5 if one waits for you.
    """
    from inferforge.ops import work

    person = caller()
    found = {task.id: task for task in (views.show(person, task_id) for task_id in ids)}
    tasks = sorted(found.values(), key=lambda task: task.created)  # a Task is younger than those that it imports
    if detach:
        work.run_detached(person, tasks)
        follow = style(f"iforge logs --follow {tasks[0].id}", "command")
        return Result([views.brief(task) for task in tasks], lambda: [f"Running in the background. Watch: {follow}"])
    codes = []
    for task in tasks:
        try:
            codes.append(_EXIT_CODES.get(work.run(person, task.id).state, 1))
        except ForgeError as error:
            if len(tasks) == 1:
                raise
            progress.step(str(error))  # one Task's trouble does not hold up the others
            codes.append(error.exit_code)
    tasks = [views.show(person, task.id) for task in tasks]
    return Result([views.full(task) for task in tasks], lambda: outcome_lines(tasks), max(codes))


@command()
@ID
@click.option("--again", is_flag=True, help="Measure an unchanged candidate afresh, as another attempt.")
def verify(task_id: str, again: bool) -> Result:
    """Measure a Task's candidate against its Contract. A pass makes the Task verified."""
    from inferforge.ops import work

    verdict = work.verify(caller(), task_id, again=again)
    return Result(verdict, lambda: verdict_lines(verdict), EXIT_CODES[verdict.verdict])


@click.group()
def block() -> None:
    """Open and close Loop Blocks by hand. `run` and `verify` do it themselves."""


@command(block, "open")
@ID
@click.argument("sub_target", callback=not_blank)
@click.option("--exit", "exit_condition", required=True, callback=not_blank, help="When the block is done.")
def open_(task_id: str, sub_target: str, exit_condition: str) -> Result:
    """Open the Task's next Loop Block."""
    return changed(steer.open_block(caller(), task_id, sub_target, exit_condition))


@command(block)
@ID
@click.argument("handoff", callback=not_blank)
def close(task_id: str, handoff: str) -> Result:
    """Close the open Loop Block, saying what the next one should know."""
    return changed(steer.close_block(caller(), task_id, handoff))


@command()
@click.argument("request")
@click.option("--reason", default="")
def approve(request: str, reason: str) -> Result:
    """Approve what a Task waits for. REQUEST is the Task's id."""
    return changed(steer.decide(caller(), request, True, reason))


@command()
@click.argument("request")
@click.option("--reason", required=True, callback=not_blank)
def deny(request: str, reason: str) -> Result:
    """Deny what a Task waits for. REQUEST is the Task's id."""
    return changed(steer.decide(caller(), request, False, reason))
