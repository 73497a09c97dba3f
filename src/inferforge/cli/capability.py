"""`iforge capability`."""

from collections.abc import Iterator

import click

from inferforge.cli.common import Result, caller, command
from inferforge.cli.outcomes import with_steps, worked_on
from inferforge.cli.terminal import clean
from inferforge.loop.hints import agent_option
from inferforge.tasks.contract import DECISIONS, SKILLS


def _scanned() -> Result:
    from inferforge.ops.capability import look

    found = look(caller())

    def lines() -> Iterator[str]:
        yield f"Tasks finished since the last accepted Capability Task: {found.tasks:,}"
        yield from (f"- {clean(each.line)}" for each in found.findings)
        if found.tasks and not found.findings:
            yield "Nothing recurs in them."
        yield from (f"Due: {clean(each.reason)}" for each in found.due)

    findings, due = ([each._asdict() for each in part] for part in found[1:])
    return Result({"tasks": found.tasks, "findings": findings, "due": due}, lines)


@command()
@click.option("--agent", metavar="NAME", help="claude, codex, or one in forge.yaml.  [default: the first there]")
@click.option("--detach", is_flag=True, help="Leave it running, and return.")
@click.option("--revalidate", is_flag=True, help="Every Skill needs a decision, as after a change of model.")
@click.option("--if-due", is_flag=True, help="For cron: only on a trigger, and if none is open. --agent runs it.")
@click.option("--adopt", is_flag=True, help="Make one from the Skills and Tools that were edited on disk.")
@click.option("--scan", is_flag=True, help="Make nothing: print what recurs in the Journal's delta.")
def capability(agent: str | None, detach: bool, revalidate: bool, if_due: bool, adopt: bool, scan: bool) -> Result:
    """Make a Capability Task, the only way to change the Skills and Tools, and have an agent work on it.

    Exits as `iforge run` does: 5 if a change waits for your review.
    """
    from inferforge.ops import capability as ops

    if (adopt or scan) and any((adopt and scan, agent, detach, revalidate, if_due)):
        raise click.UsageError("--adopt and --scan take no other option.")
    if scan:
        return _scanned()
    person = caller()
    if not (if_due or adopt):
        agent = agent or next(iter(person.workspace.settings().agents), None)
    made, why = (ops.adopt(person), "") if adopt else ops.new(person, agent, if_due=if_due, every_skill=revalidate)
    if not (task := made):
        return Result(None, lambda: [why])
    person.progress.step(f"Capability Task {task.id} is made{': ' * bool(why)}{why}")
    if agent:
        return worked_on(person, task, agent, detach=detach or if_due)
    folder = f'cd "$(iforge task path {task.id})"'
    steps = {
        "Have an agent do it": f"iforge run {task.id}{agent_option(person.workspace)}",
        f"Or edit {SKILLS}/ and {DECISIONS}": folder,
    }
    steps = {f"Give your evidence in {DECISIONS}": folder} if adopt else steps
    return with_steps(task, steps | {"and then": f"iforge verify {task.id}"})
