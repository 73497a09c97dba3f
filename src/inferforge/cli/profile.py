"""`iforge profile`."""

import os
import sys
from collections.abc import Container
from pathlib import Path
from typing import Any

import click
import msgspec
from click.core import ParameterSource

from inferforge import relay
from inferforge.cli.common import CHANNEL, COUNT, FILE, Result, caller, command
from inferforge.cli.terminal import clean, progress, style
from inferforge.cli.traffic import api_key_option, traffic_from, traffic_options
from inferforge.tools import text
from inferforge.tools.report import STEPS, TOP, Comparison, Profile

_NOT_ON_A_TASK = ("out", "via", "api_key", "dataset", "tokenizer")


@command()
@click.argument("targets", nargs=-1, required=True, metavar="POINT_FILE | ID | URL | TRACES [TRACES]")
@click.option("--top", type=COUNT, default=TOP, metavar="N", show_default=True, help="Rows in each list.")
@click.option("--steps", type=COUNT, default=STEPS, metavar="N", show_default=True, help="To capture, of each stage.")
@click.option("--stacks", is_flag=True, help="Also capture Python stacks and shapes, for a trace viewer.")
@click.option("--baseline", is_flag=True, help="Trace the Task's baseline, and not its candidate.")
@click.option("--task", metavar="ID", help="Read TRACES from this Task's folder, and record the result.")
@click.option("--out", type=FILE, metavar="DIR", help="Where the traces go.  [default: a new folder]")
@click.option("--via", type=FILE, metavar="DIR", help="Where the server writes them first.  [default: /tmp]")
@api_key_option()
@traffic_options(grid=False)
def profile(targets: tuple[str, ...], top: int, task: str | None, **typed: Any) -> Result:
    """Where does the time go? List the top kernels and operators of each stage.

    \b
      iforge profile points/chat.yaml          launch SGLang, and trace it under the Point's traffic
      iforge profile ID [--baseline]           the same for a Task, recorded as a run
      iforge profile http://127.0.0.1:30000    a server on this machine, which stays up
      iforge profile TRACES                    a .json or .json.gz file, or a folder of them
      iforge profile BEFORE AFTER              what grew, shrank, came and went
    """
    if targets[2:]:
        raise click.UsageError("Give one thing to profile, or two traces to compare. A folder counts as one.")
    kind = "task" if task or CHANNEL else "traces" if targets[1:] else _kind(targets[0])
    if kind in ("task", "point") and not CHANNEL and (socket := os.environ.get("IFORGE_SOCKET")):
        sys.exit(relay.forward(socket, sys.argv[1:]))
    if kind == "traces":
        from inferforge.tools.summary import read

        _refuse_options("traces that exist", typed)
        return _result(read([*map(Path, targets)], top, progress), None)

    from inferforge.ops import profile as operations
    from inferforge.ops.tracing import Capture

    if kind == "task":
        _refuse_options("a Task", _NOT_ON_A_TASK)
    else:
        _refuse_options("what is no Task", ["baseline"])
    _refuse_options("traces that exist", typed if task else ())
    places = [typed.pop(name) for name in ("out", "via", "api_key")]
    own = {name: typed.pop(name) for name in ("steps", "stacks", "baseline")}
    how = Capture(**own, traffic=traffic_from(typed))
    if kind != "task":
        return _result(operations.capture(caller(), targets[0], how, top, *places), None)
    number, report = operations.on_task(caller(), task or targets[0], targets if task else (), how, top)
    progress.step(f"recorded as [run {number}]")
    return _result(report, number)


def _kind(target: str) -> str:
    path = Path(target)
    if path.is_dir() or target.endswith((".json", ".gz")):
        return "traces"
    from inferforge.ops.points import is_url
    from inferforge.ops.profile import POINT_SUFFIXES

    if is_url(target):
        return "url"
    if path.suffix in POINT_SUFFIXES:
        return "point"
    return "task" if target.isalnum() and not path.exists() else "traces"


def _refuse_options(what: str, names: Container[str | None]) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{option.opts[0]} is not for {what}.")


def _result(report: Profile | Comparison, number: int | None) -> Result:
    def styled(line: str) -> str:
        head, colon, rest = clean(line).partition(": ")
        return (
            style(head, "note" if head == "note" else "bold") + colon + rest
            if colon and head[:1] != " "
            else clean(line)
        )

    return Result(msgspec.to_builtins(report) | {"number": number}, lambda: map(styled, text.lines(report)))
