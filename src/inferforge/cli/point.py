"""`iforge point …`"""

from pathlib import Path
from typing import Any

import click

from inferforge.cli.common import FILE, Result, caller, command
from inferforge.cli.terminal import clean, progress, style, table
from inferforge.cli.traffic import api_key_option, traffic_from, traffic_options
from inferforge.errors import BadInput
from inferforge.points.dimensions import differences, dimensions, plain, show_value
from inferforge.points.schema import Point
from inferforge.points.traffic import cells
from inferforge.wording.verdicts import describe_point


def _read(path: Path) -> Point:
    from inferforge.ops.freezing import read_point

    return read_point(path)


@click.group()
def point() -> None:
    """Check, show, compare and capture Deployment Points."""


@command(point)
@click.argument("files", nargs=-1, required=True, type=FILE)
def check(files: tuple[Path, ...]) -> Result:
    """Check that each Point's layers fit together."""
    found = {str(file): _read(file) for file in files}
    views = [{"file": file, "gpus": each.gpus, "cells": list(cells(each.scenario))} for file, each in found.items()]
    counts = {file: len(cells(each.scenario)) for file, each in found.items()}
    lines = [
        f"{style('ok')}  {clean(file)}: {clean(describe_point(found[file]))}, {count} cell{'s' * (count > 1)}"
        for file, count in counts.items()
    ]
    return Result(views if views[1:] else views[0], lambda: lines)


@command(point)
@click.argument("file", type=FILE)
def show(file: Path) -> Result:
    """List every dimension of a Point, by the names that --set takes."""
    found = dimensions(_read(file))
    return Result(found, lambda: table([[clean(name), clean(show_value(value))] for name, value in found.items()]))


@command(point)
@click.argument("a", type=FILE)
@click.argument("b", type=FILE)
def diff(a: Path, b: Path) -> Result:
    """List the dimensions in which two Points differ."""
    found = differences(_read(a), _read(b))
    rows = [[clean(name), clean(show_value(x)), "→", clean(show_value(y))] for name, (x, y) in found.items()]
    value = [{"dimension": name, "a": x, "b": y} for name, (x, y) in found.items()]
    return Result(value, lambda: table(rows) or ["They are the same Point."])


@command(point)
@click.argument("source", metavar="SCRIPT|URL")
@click.option("-o", "--output", type=FILE, help="Write it to this new file.")
@click.option("--accelerator", metavar="MODEL", help="[default: this machine's]")
@api_key_option()
@traffic_options(grid=True)
def capture(source: str, output: Path | None, accelerator: str | None, api_key: str | None, **typed: Any) -> Result:
    """Make a Point from a launch script, which is read and not run, or from a running SGLang server."""
    from inferforge.config.yamlfile import dump
    from inferforge.ops.points import capture_point
    from inferforge.workspace.root import header

    if output and output.exists():
        raise BadInput(f"{output} exists.", "Choose another name, or delete it.")
    made, captured = capture_point(caller(), source, traffic_from(typed), api_key, accelerator)
    data = plain(made)
    data["runtime"] = {"engine": made.runtime.engine} | data.get("runtime", {})
    data["accelerator"] = data.pop("accelerator")
    for note in [
        *captured.notes,
        *(f"A key was left out: export {name} before you deploy." for name in captured.secrets),
    ]:
        progress.step(note)
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(header("point", output) + dump(data), encoding="utf-8")
    return Result(
        data, lambda: [clean(f"Wrote {output}: {describe_point(made)}")] if output else dump(data).splitlines()
    )
