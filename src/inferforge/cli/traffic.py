"""The options of the commands that send traffic to a server."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from inferforge.cli.common import COUNT, FILE, Function, Number, caller, options
from inferforge.errors import BadInput

if TYPE_CHECKING:
    from inferforge.ops.points import Traffic


class Values(click.ParamType):  # type: ignore[type-arg]
    """One value, or several with commas between them: an axis of a grid."""

    name = "N[,N…]"

    def __init__(self, kind: click.ParamType) -> None:  # type: ignore[type-arg]
        self._kind = kind

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        values = [self._kind.convert(part, param, ctx) for part in str(value).split(",")]
        return values if values[1:] else values[0]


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
        axis("--rate", Number(min=0, min_open=True), "Poisson arrivals a second, in place of a closed loop."),
        axis("--cache-reuse", Number(0, 1, max_open=True), "The share of each prompt that all have in common."),
        axis("--images", COUNT, "Images in each request."),
        axis("--videos", COUNT, "Videos in each request."),
        axis("--resolution", click.STRING, "Of both, like 1280x720 or 4k.  [default: 720p]", "SIZE"),
        click.option(
            "--requests", type=COUNT, metavar="N", help="In each run.  [default: 4 a stream, or 30 s of arrivals]"
        ),
        click.option("--dataset", type=FILE, help="Prompts in JSONL or CSV, in place of random words."),
        click.option("--tokenizer", metavar="NAME", help="A folder, file or hub id, for exact prompt lengths."),
        click.option("--api", type=click.Choice(["chat", "completions"]), help="[default: chat]"),
        click.option("--no-ignore-eos", is_flag=True, help="For servers that reject ignore_eos."),
        click.option("--steady", is_flag=True, help="Measure only while the full load is in flight."),
    )


def traffic_from(typed: dict[str, Any]) -> "Traffic":
    """The options of `traffic_options`, as changes to a Scenario."""
    from inferforge.ops.points import Traffic

    scenario = {"api": typed.pop("api"), "ignore_eos": False if typed.pop("no_ignore_eos") else None}
    tokenizer, root = typed.pop("tokenizer"), caller().root
    if tokenizer and Path(tokenizer).exists():
        tokenizer = str(Path(tokenizer).absolute())
    typed |= {
        "dataset": typed["dataset"] and os.path.relpath(typed["dataset"], root),
        "steady": typed["steady"] or None,
    }
    grid, scenario = ({key: value for key, value in part.items() if value is not None} for part in (typed, scenario))
    return Traffic(grid, scenario, tokenizer)
