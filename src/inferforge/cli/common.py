"""What the commands share."""

from collections.abc import Callable, Iterable
from functools import wraps
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from inferforge.cli.terminal import emit, emit_json, progress
from inferforge.errors import BadInput
from inferforge.records.user import user_name

if TYPE_CHECKING:
    from inferforge.ops.caller import Caller


class Number(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = super().convert(value, param, ctx)
        if isnan(number):  # it is neither below nor above any bound
            self.fail(f"{value} is not a number.", param, ctx)
        return number


Function = Callable[..., Any]
FILE = click.Path(path_type=Path)
CHANNEL: dict[str, str] = {}  # who is asking, where it is not a person; set by the channel alone
COUNT = click.IntRange(min=1)
AMOUNT = Number(min=0, min_open=True, max=1e9)
ID = click.argument("task_id", metavar="ID")
IDS = click.argument("ids", nargs=-1, required=True, metavar="ID...")
NAMES = click.argument("names", nargs=-1, metavar="[NAME]...")
TEMPORAL = click.option("--temporal", is_flag=True, help="On the team's workers, and not on this machine.")


class Result(NamedTuple):
    """What a command gives back: its value for --json, its lines for people, and its exit code."""

    value: object
    lines: Callable[[], Iterable[str]]
    code: int = 0


def command(group: click.Group | None = None, name: str | None = None) -> Callable[[Function], click.Command]:
    """Declare a command that returns a Result. It gets --json."""

    def declare(function: Function) -> click.Command:
        @wraps(function)
        def run(as_json: bool, **arguments: Any) -> int:
            if as_json and arguments.get("as_csv"):
                raise BadInput("--csv and --json are both given.", "Keep one.")
            result: Result = function(**arguments)
            if as_json:
                emit_json(result.value)
            else:
                emit(result.lines())
            return result.code

        made = group.command(name)(run) if group else click.command(name)(run)
        made.params.append(click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON value."))
        return made

    return declare


def wants_json() -> bool:
    """For a command that prints as it goes."""
    return bool(click.get_current_context().params["as_json"])


def caller() -> "Caller":
    """Whoever types a command is a person, unless it came by an agent's channel."""
    from inferforge.ops.caller import Caller
    from inferforge.tasks.life import Actor

    if CHANNEL:
        agent = Actor("agent", CHANNEL["agent"])
        return Caller(agent, Path.cwd(), progress, CHANNEL.get("task"), CHANNEL.get("mode", ""))
    return Caller(Actor("person", user_name()), Path.cwd(), progress)


def options(*decorators: Callable[[Function], Function]) -> Callable[[Function], Function]:
    def apply(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def not_blank(ctx: click.Context, param: click.Parameter, value: str) -> str:
    if not value.strip():
        raise click.BadParameter("it is empty.")
    return value
