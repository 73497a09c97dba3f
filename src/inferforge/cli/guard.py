"""`iforge guard …`"""

import shlex

import click

from inferforge.cli.common import Result, caller, command
from inferforge.cli.terminal import clean, style


@click.group()
def guard() -> None:
    """Ask the Safety Guard what an agent may do."""


@command(guard)
@click.argument("words", nargs=-1, required=True, metavar="COMMAND")
@click.option("--task", "task_id", required=True, metavar="ID")
@click.option("--cwd", metavar="DIR", help="Where it would run; a relative path starts from the Task's folder.")
def explain(words: tuple[str, ...], task_id: str, cwd: str | None) -> Result:
    """Say whether an agent may run COMMAND, by the same code as its hook. Exits 1 if not, and 5 if a person decides."""
    from inferforge.ops.guard import explain as decide

    found = decide(caller(), task_id, shlex.join(words) if words[1:] else words[0], cwd)
    kind, code = {"allow": ("pass", 0), "ask": ("waiting", 5), "deny": ("fail", 1)}[found.decision]
    return Result(found, lambda: [f"{style(found.decision, kind)} {clean(found) if found.rule else ''}".strip()], code)
