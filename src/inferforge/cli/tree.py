"""The tree of commands. A command's module loads only when it is run."""

from importlib import import_module
from typing import Any

import click

from inferforge import __version__
from inferforge.cli.glossary import annotate
from inferforge.errors import suggest

SECTIONS = {
    "Start": {
        "ab": "measure",
        "bench": "measure",
        "demo": "start",
        "init": "start",
        "doctor": "start",
        "status": "start",
        "ui": "web",
    },
    "Points": {
        "point": "point",
        "deploy": "servers",
        "stop": "servers",
        "logs": "servers",
        "profile": "profile",
        "weights": "weights",
    },
    "Nodes": {"node": "node"},
    "Code": {"repo": "repo", "exec": "code", "build": "code", "reproduce": "code", "clean": "code"},
    "Tasks": {
        "task": "task",
        "run": "work",
        "shell": "agent",
        "verify": "work",
        "report": "web",
        "block": "work",
        "approve": "work",
        "deny": "work",
        "guard": "guard",
        "mcp": "agent",
    },
    "Knowledge": {"journal": "journal", "skill": "skill", "tool": "skill", "capability": "capability"},
    "The Task Graph": {"graph": "graph"},
    "Teams": {"sync": "sync", "worker": "worker"},
    "Production": dict.fromkeys(("service", "release", "rollback"), "release")
    | dict.fromkeys(("monitor", "diagnose", "signal", "feedback", "hotfix"), "production"),
    "Shells and editors": {"completion": "completion", "schema": "schema"},
}


class Lazy(click.Group):
    """`sections` name, under their titles, each command and the module that has it."""

    def __init__(self, sections: dict[str, dict[str, str]], **more: Any) -> None:
        super().__init__(**more)
        self._sections = sections
        self._modules = {name: module for section in sections.values() for name, module in section.items()}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in self._modules:
            raise click.exceptions.NoSuchCommand(cmd_name, ctx=ctx)
        module = import_module(f"inferforge.cli.{self._modules[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_", None) or getattr(module, cmd_name)
        annotate(command, [str(self.name), cmd_name] if ctx.parent else [cmd_name])
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in self._sections.items():
            with formatter.section(title):
                formatter.write_dl([(name, self.get_command(ctx, name).get_short_help_str(80)) for name in names])


@click.group(
    cls=Lazy, sections=SECTIONS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="iforge")
def iforge() -> None:
    """Speed up LLM serving: an agent proposes; the harness measures, judges and records.

    Exit codes: 0 done or pass, 1 fail or refused, 2 bad input, 3 inconclusive, 4 invalid, 5 waiting for a person.
    """


def meant(name: str, ctx: click.Context | None) -> str:
    """One of this name at the top, in `task` or in `graph`, which are easily mixed up; or else the nearest here."""
    assert ctx and isinstance(ctx.command, click.Group)
    top = ctx.find_root()
    places = {"iforge": iforge} | {f"iforge {each}": iforge.get_command(top, each) for each in ("task", "graph")}
    for path, group in places.items() if ctx.command in places.values() else ():
        if isinstance(group, click.Group) and name in group.list_commands(ctx):
            return f"Did you mean: {path} {name}?"
    return suggest(name, ctx.command.list_commands(ctx))
