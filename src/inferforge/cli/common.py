"""What the commands share."""

import getpass
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from inferforge.cli.terminal import emit, emit_json, progress
from inferforge.errors import BadInput

if TYPE_CHECKING:
    from inferforge.ops.caller import Caller

Function = Callable[..., Any]
FILE = click.Path(path_type=Path)
CHANNEL: dict[str, str] = {}  # who is asking, where it is not a person; set by the channel alone
COUNT = click.IntRange(min=1)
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
            emit_json(result.value) if as_json else emit(result.lines())
            return result.code

        made = group.command(name)(run) if group else click.command(name)(run)
        made.params.append(click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON value."))
        return made

    return declare


def caller() -> "Caller":
    """Whoever types a command is a person, unless it came by an agent's channel."""
    from inferforge.ops.caller import Caller
    from inferforge.tasks.life import Actor

    if CHANNEL:
        agent = Actor("agent", CHANNEL["agent"])
        return Caller(agent, Path.cwd(), progress, CHANNEL.get("task"), CHANNEL.get("mode", ""))
    name = ""
    with suppress(KeyError, OSError):  # a container's user may have no name
        name = getpass.getuser()
    return Caller(Actor("person", name), Path.cwd(), progress)


def options(*decorators: Callable[[Function], Function]) -> Callable[[Function], Function]:
    def apply(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


class Values(click.ParamType):  # type: ignore[type-arg]
    """One value, or several with commas between them: an axis of a grid."""

    name = "N[,N…]"

    def __init__(self, kind: click.ParamType) -> None:  # type: ignore[type-arg]
        self._kind = kind

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        values = [self._kind.convert(part, param, ctx) for part in str(value).split(",")]
        return values if values[1:] else values[0]


def not_blank(ctx: click.Context, param: click.Parameter, value: str) -> str:
    if not value.strip():
        raise click.BadParameter("it is empty.")
    return value


def api_key_option() -> Callable[[Function], Function]:
    def read(ctx: click.Context, param: click.Parameter, name: str | None) -> str | None:
        if name and not os.environ.get(name):  # it is not quoted, as it may be the key itself
            raise BadInput("the variable named by --api-key-env is not set.", "Give its name, and export it.")
        return os.environ.get(name or "IFORGE_API_KEY") or None

    text = "The variable that holds the server's key.  [default: IFORGE_API_KEY]"
    return click.option("--api-key-env", "api_key", metavar="NAME", callback=read, help=text)


def traffic_options(*, grid: bool) -> Callable[[Function], Function]:
    """With `grid`, the axes take lists."""

    def axis(flag: str, kind: Any, text: str, name: str = "N") -> Callable[[Function], Function]:
        metavar = f"{name}[,{name}…]" if grid else name
        return click.option(flag, type=Values(kind) if grid else kind, help=text, metavar=metavar)

    return options(
        axis("--input-len", COUNT, "Tokens in each prompt.  [default: 1024]"),
        axis("--output-len", COUNT, "Tokens in each reply.  [default: 128]"),
        axis("--concurrency", COUNT, "Requests in flight; with --rate, a cap.  [default: 32]"),
        axis(
            "--rate",
            click.FloatRange(min=0, min_open=True),
            "Poisson arrivals a second, in place of a closed loop.",
        ),
        axis(
            "--cache-reuse",
            click.FloatRange(0, 1, max_open=True),
            "The share of each prompt that all have in common.",
        ),
        axis("--images", COUNT, "Images in each request."),
        axis("--videos", COUNT, "Videos in each request."),
        axis("--resolution", click.STRING, "Of both, like 1280x720 or 4k.  [default: 720p]", "SIZE"),
        click.option(
            "--requests",
            type=COUNT,
            metavar="N",
            help="In each run.  [default: 4 a stream, or 30 s of arrivals]",
        ),
        click.option("--dataset", type=FILE, help="Prompts in JSONL or CSV, in place of random words."),
        click.option("--tokenizer", metavar="NAME", help="A folder, file or hub id, for exact prompt lengths."),
        click.option("--api", type=click.Choice(["chat", "completions"]), help="[default: chat]"),
        click.option("--no-ignore-eos", is_flag=True, help="For servers that reject ignore_eos."),
        click.option("--steady", is_flag=True, help="Measure only while the full load is in flight."),
    )
