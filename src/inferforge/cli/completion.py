"""`iforge completion`, and what a shell is told when it asks."""

import os
import re
from contextlib import suppress
from pathlib import Path

import click
from click.shell_completion import BashComplete, CompletionItem, FishComplete, ShellComplete, ZshComplete

from inferforge.cli import COMPLETE
from inferforge.cli.common import Result, command
from inferforge.cli.terminal import one_line
from inferforge.cli.tree import iforge
from inferforge.errors import ForgeError

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


def _shell(name: str) -> ShellComplete:
    return _SHELLS[name](iforge, {}, "iforge", COMPLETE)


@command()
@click.argument("shell", metavar="SHELL", type=click.Choice(list(_SHELLS)))
def completion(shell: str) -> Result:
    """Print the script that completes commands, Tasks, Nodes and more, for bash, zsh or fish.

    \b
    eval "$(iforge completion bash)"    in ~/.bashrc
    eval "$(iforge completion zsh)"     in ~/.zshrc, after compinit
    iforge completion fish > ~/.config/fish/completions/iforge.fish
    """
    script = _shell(shell).source()
    return Result({"script": script}, script.splitlines)


def answer() -> None:
    """An error would land in the middle of the line that is being typed."""
    with suppress(Exception, KeyboardInterrupt):
        shell = _shell(os.environ[COMPLETE].removesuffix("_complete"))
        words, start = shell.get_completion_args()
        # bash makes three words of --state=open, and the others replace all of the one.
        flag = re.sub(r"^(--[\w-]+=)?.*", r"\1", start)
        for item in shell.get_completions([word for word in words if word != "="], start):
            value = flag + item.value if item.type == "plain" else item.value
            about = one_line(item.help or "", 60).replace(",", "")  # fish's script ends it at a comma
            click.echo(shell.format_completion(CompletionItem(value, item.type, about)))


def offers(kinds: list[str], start: str) -> "list[CompletionItem[str]]":
    from inferforge.ops.names import names

    paths = [CompletionItem(start, kind) for kind in kinds if kind in ("file", "dir")]
    if paths and start and any(name.startswith(start) for name in os.listdir()):  # noqa: PTH208
        return paths  # bash offers files only where nothing else is offered
    found: dict[str, str] = {}
    for kind in kinds:
        with suppress(ForgeError):
            found |= names(Path.cwd(), kind, start)
    # bash's script quotes no name.
    safe = [name for name in found if name.startswith(start) and re.fullmatch(r"[\w.-]+", name)]
    return paths + [CompletionItem(name, help=found[name]) for name in safe]
