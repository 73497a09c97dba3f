"""`iforge run`, `verify`, `block`, `approve` and `deny`."""

from collections.abc import Callable
from functools import partial
from typing import Any, get_args

import click

from inferforge.cli.common import ID, IDS, TEMPORAL, Result, caller, command, not_blank
from inferforge.cli.outcomes import EXITS, changed, decided, ended, outcome_lines
from inferforge.cli.tasks_view import task_rows
from inferforge.cli.terminal import clean, progress, to_type
from inferforge.cli.verdicts import plan_lines, verdict_lines
from inferforge.errors import ForgeError
from inferforge.ops import decisions, steer, views
from inferforge.ops.caller import Caller
from inferforge.tasks.contract import Difficulty, Load, SubTarget
from inferforge.tasks.events import BlockResult
from inferforge.tasks.state import UNFINISHED, Task
from inferforge.tasks.verdict import EXIT_CODES


@command()
@IDS
@click.option("--agent", metavar="NAME", help="claude, codex, sweep, or one in forge.yaml.")
@click.option("--wait", is_flag=True, help="When a Task needs you or an import, wait, and then go on.")
@click.option("--detach", is_flag=True, help="Leave them all running at once, as with --wait, and return.")
@click.option("--on", "node", metavar="NODE", help="With --detach: leave them, and their agents, on this Node.")
@TEMPORAL
@click.option("--here", is_flag=True, hidden=True)  # the detached driver of a Release
def run(
    ids: tuple[str, ...], agent: str | None, wait: bool, detach: bool, node: str | None, temporal: bool, here: bool
) -> Result:
    """Run Tasks, one Loop Block after another, until they end.

    With no --agent: the Task's last agent; a sweep, if its Scope is all listed values; or the first in forge.yaml.

    Exits 0 if all are verified, 1 if one is rejected, 3 if one is handed off, and 5 if one waits for you.
    """
    if node is not None and (temporal or not detach):
        raise click.UsageError("--on goes with --detach, and not with --temporal.")
    person = caller()
    found = {task.id: task for task in (views.show(person, task_id) for task_id in ids)}
    tasks = sorted(found.values(), key=lambda task: task.created)  # a Task is younger than those that it imports
    if temporal:
        from inferforge.ops import workers

        tasks = workers.submit(person, [task.id for task in tasks], agent)
        if detach:
            return _left(person, tasks, "on Temporal", "iforge status")
        return _one_by_one(person, tasks, partial(workers.follow, person, agent=agent, wait=wait))
    from inferforge.ops import running

    if not detach:
        return _one_by_one(person, tasks, partial(running.run, person, agent=agent, wait=wait, here=here))
    if node is None:
        running.run_detached(person, tasks, agent)
    else:
        from inferforge.ops import away

        tasks = [away.send(person, task.id, node, agent) for task in tasks]
    place = f"on {clean(node)}" if node else "in the background"
    return _left(person, tasks, place, "iforge status" if tasks[1:] else f"iforge logs --follow {tasks[0].id}")


def _left(person: Caller, tasks: list[Task], place: str, watch: str) -> Result:
    briefs = [views.located(person, views.brief(task, person.workspace), task) for task in tasks]
    if all(task.state not in UNFINISHED for task in tasks):
        return Result(briefs, lambda: task_rows(briefs, steps=True))
    return Result(briefs, lambda: [to_type(f"Running {place}. Watch", watch)])


def _one_by_one(person: Caller, tasks: list[Task], go: Callable[[str], Task]) -> Result:
    codes = []
    for task in tasks:
        try:
            codes.append(EXITS.get(go(task.id).state, 1))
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
@click.option("--quick", is_flag=True, help="A short look, on servers and runs that exist. No attempt; never a pass.")
@click.option("--plan", is_flag=True, help="Run nothing: print the hours, GPU-hours and smallest provable effect.")
def verify(task_id: str, again: bool, quick: bool, plan: bool) -> Result:
    """Measure a Task's candidate against its Contract. A pass makes the Task verified.

    If it is broken off, run it again, with no --again: it goes on where it stopped.
    """
    from inferforge.ops import work

    if again + quick + plan > 1:
        raise click.UsageError("Give only one of --again, --quick and --plan.")
    if plan:
        cost = work.plan(caller(), task_id)
        return Result(cost, lambda: plan_lines(cost, task_id))
    verdict = work.check(caller(), task_id) if quick else work.verify(caller(), task_id, again=again)
    return Result(verdict, lambda: verdict_lines(verdict), EXIT_CODES[verdict.verdict])


@click.group()
def block() -> None:
    """End a Loop Block as an agent does; or open and close one by hand."""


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


@command(block)
@ID
@click.option("--handoff", required=True, help="What was done and learnt, for the next block.")
@click.option("--next", "sub_target", metavar="SUB_TARGET", help="There is more to do.")
@click.option("--exit", "exit_condition", metavar="CONDITION", help="When that next block is done.")
@click.option("--difficulty", type=click.Choice(get_args(Difficulty)), default="medium", show_default=True)
@click.option("--context-load", type=click.Choice(get_args(Load)), default="low", show_default=True)
@click.option("--candidate", metavar="SUMMARY", help="Have the candidate verified.")
@click.option("--reject", metavar="REASON", help="The Goal cannot be met, as a measured candidate shows.")
@click.option("--question", metavar="TEXT", help="Wait for a person's answer.")
def end(task_id: str, handoff: str, candidate: str, reject: str, question: str, **target: Any) -> Result:
    """End the open Loop Block with a result: --handoff, and one of --next, --candidate, --reject and --question."""
    if bool(target["sub_target"]) != bool(target["exit_condition"]):
        raise click.UsageError("--next and --exit go together.")
    then = SubTarget(**target) if target["sub_target"] else None
    return ended(task_id, BlockResult(handoff, then, candidate, reject, question))


@command()
@click.argument("request")
@click.option("--reason", default="")
def approve(request: str, reason: str) -> Result:
    """Approve what a Task waits for, a Plan's drafts, or a proposal. REQUEST is its id."""
    return decided(decisions.decide(caller(), request, True, reason))


@command()
@click.argument("request")
@click.option("--reason", required=True, callback=not_blank)
def deny(request: str, reason: str) -> Result:
    """Deny what a Task waits for, a Plan's drafts, or a proposal. REQUEST is its id."""
    return decided(decisions.decide(caller(), request, False, reason))
