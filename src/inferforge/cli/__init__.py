"""The `iforge` command: parse, call an operation, render. A command's module loads only when it is run."""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from itertools import takewhile
from typing import Any

import click

from inferforge import __version__, relay
from inferforge.cli.glossary import annotate
from inferforge.cli.terminal import clean, emit_json, progress, style
from inferforge.errors import BadInput, ForgeError, suggest

_SECTIONS = {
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
COMPLETE = "_IFORGE_COMPLETE"  # a shell sets it, to ask what may come next
INTERRUPTED = 130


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
    cls=Lazy, sections=_SECTIONS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="iforge")
def iforge() -> None:
    """Speed up LLM serving: an agent proposes; the harness measures, judges and records.

    Exit codes: 0 done or pass, 1 fail or refused, 2 bad input, 3 inconclusive, 4 invalid, 5 waiting for a person.
    """


def _interrupt(number: int, frame: object) -> None:
    for other in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(other, signal.SIG_IGN)  # a second one must not break off the clean-up
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")  # one may have just been made
    raise KeyboardInterrupt


def fail(error: ForgeError, code: int | None = None) -> int:
    progress.clear()
    if "--json" in takewhile(lambda word: word != "--", sys.argv):
        emit_json({"error": {"rule": error.rule, "message": error.message, "hint": error.hint}})
    else:
        word = {5: "waiting", INTERRUPTED: "stopped"}.get(code or error.exit_code, "error")
        rule = f" [{error.rule}]" if error.rule else ""
        click.echo(f"{style(word + rule + ':', word)} {clean(error.message)}", err=True)
        if error.hint:
            click.echo(f"  {clean(error.hint)}", err=True)
    return code or error.exit_code


def _meant(name: str, ctx: click.Context | None) -> str:
    """One of this name at the top, in `task` or in `graph`, which are easily mixed up; or else the nearest here."""
    assert ctx and isinstance(ctx.command, click.Group)
    top = ctx.find_root()
    places = {"iforge": iforge} | {f"iforge {each}": iforge.get_command(top, each) for each in ("task", "graph")}
    for path, group in places.items() if ctx.command in places.values() else ():
        if isinstance(group, click.Group) and name in group.list_commands(ctx):
            return f"Did you mean: {path} {name}?"
    return suggest(name, ctx.command.list_commands(ctx))


def main() -> None:
    if COMPLETE in os.environ:
        from inferforge.cli.completion import answer

        answer()
        return
    if (path := os.environ.get("IFORGE_SOCKET")) and sys.argv[1:] and sys.argv[1] not in relay.LOCAL:
        sys.exit(relay.forward(path, sys.argv[1:]))
    sys.exit(dispatch())


def dispatch(vet: Callable[[list[str]], object] = list) -> int:
    """Run the command in sys.argv, if `vet` lets it, and return its exit code."""
    gc.set_threshold(50_000)  # imports and records make many objects, and little garbage
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # under nohup, leave it
            signal.signal(number, _interrupt)
    try:
        for word in sys.argv:
            word.encode()
        vet(sys.argv[1:])
        return iforge(prog_name="iforge", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.exceptions.NoSuchCommand as error:
        return fail(BadInput(f'unknown command "{error.command_name}".', _meant(error.command_name, error.ctx)))
    except click.UsageError as error:
        ctx = error.ctx or click.Context(iforge, info_name="iforge")
        is_prose = any(
            isinstance(each, click.Argument) and each.name in ("text", "goal") for each in ctx.command.params
        )
        quote = "Put the words in quotes. " * (is_prose and "extra argument" in error.message)
        return fail(BadInput(error.format_message(), f"{quote}See: {ctx.command_path} --help"))
    except (click.Abort, KeyboardInterrupt):
        return fail(
            ForgeError("interrupted.", "Nothing that was recorded is lost: run it again to go on."),
            INTERRUPTED,
        )
    except ForgeError as error:
        return fail(error)
    except MemoryError:
        return fail(ForgeError("out of memory.", "Give a smaller input, or more memory."))
    except UnicodeEncodeError:
        return fail(BadInput("an argument, or the terminal, is not UTF-8.", "Set LANG=C.UTF-8."))
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        return fail(
            ForgeError(f"{place}{error.strerror or error}.", "Check the path, its permissions and the free space.")
        )
    finally:
        gc.freeze()  # or the interpreter would look through every object for garbage as it ends
