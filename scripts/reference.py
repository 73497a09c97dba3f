"""Prints docs/commands.md, from the commands' own help. Run it with `make reference`."""

import inspect
import re
import textwrap

import click

from inferforge.cli.glossary import _TASK
from inferforge.cli.traffic import traffic_options
from inferforge.cli.tree import SECTIONS, iforge

INTRO = """\
# Commands

`make reference` writes this page from `--help`. Every command but `mcp` takes `--json`, and then prints one JSON value
on standard output. An `ID` is a Task's id, or any unique start of it. An option with `…` after it may be repeated.
[rules.md](rules.md) has the exit codes.
"""
TRAFFIC = click.command("traffic")(traffic_options(grid=False)(lambda: None))
TRAFFIC_NAMES = {param.name for param in TRAFFIC.params}


def leaves(parent, names):
    """The context of each of these commands, or of those that it holds."""
    for name in names:
        command = parent.command.get_command(parent, name)
        ctx = click.Context(command, parent, name)
        yield from leaves(ctx, command.list_commands(ctx)) if isinstance(command, click.Group) else [ctx]


def shown(command):
    return [param for param in command.params if not getattr(param, "hidden", False) and param.name != "as_json"]


def text(words):
    """On one line, with nothing outside backticks taken for Markdown."""
    parts = " ".join(words.split()).split("`")
    return "`".join(part if n % 2 else re.sub(r"([*<])", r"\\\1", part) for n, part in enumerate(parts))


def table(ctx, params):
    rows = []
    for param in params:
        name, meaning = param.get_help_record(ctx)
        rows.append([f"`{name}`{' …' * param.multiple}", text(meaning)])
    lines = [f"| {' | '.join(cell.replace('|', chr(92) + '|') for cell in row)} |" for row in rows]
    return ["\n".join(["| Takes | Meaning |", "|---|---|", *lines])] if lines else []


def entry(ctx):
    usage = [piece for piece in ctx.command.collect_usage_pieces(ctx)[1:] if piece]
    yield f"### {ctx.command_path.removeprefix('iforge ')}"
    first, *more = inspect.cleandoc(ctx.command.help).split("\n\n")
    yield f"`{' '.join([ctx.command_path, *usage])}`: {text(first)}"
    for paragraph in more:
        yield f"```text{textwrap.dedent(paragraph[1:])}\n```" if paragraph.startswith("\b") else text(paragraph)
    params = [param for param in shown(ctx.command) if isinstance(param, click.Option) or param.help != _TASK]
    has_traffic = {param.name for param in params} >= TRAFFIC_NAMES
    yield from table(ctx, [param for param in params if not (has_traffic and param.name in TRAFFIC_NAMES)])
    yield from ["It also takes the [traffic options](#traffic-options)."] * has_traffic


def page():
    top = click.Context(iforge, info_name="iforge")
    sections = {title: list(leaves(top, names)) for title, names in SECTIONS.items()}
    contents = ["| Area | Commands |", "|---|---|"]
    for title, commands in sections.items():
        names = [ctx.command_path.removeprefix("iforge ") for ctx in commands]
        links = [f"[{name}](#{name.replace(' ', '-')})" for name in names]
        contents.append(f"| {title} | {', '.join(links)} |")
    blocks = [INTRO.strip(), "\n".join(contents)]
    for title, commands in sections.items():
        blocks += [f"## {title}", *(block for ctx in commands for block in entry(ctx))]
    [bench] = leaves(top, ["bench"])
    blocks += [
        "## Traffic options",
        "In `ab` and `point capture`, the first eight take lists, like `--input-len 64,512`.",
    ]
    blocks += table(bench, [param for param in bench.command.params if param.name in TRAFFIC_NAMES])
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    print(page(), end="")
