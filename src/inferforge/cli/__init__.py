"""The `iforge` command: parse, call an operation, render. This is its process: signals, errors and the exit code."""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable
from itertools import takewhile

import click

from inferforge import relay
from inferforge.cli.terminal import clean, emit_json, progress, style
from inferforge.cli.tree import iforge as iforge
from inferforge.cli.tree import meant
from inferforge.errors import BadInput, ForgeError

COMPLETE = "_IFORGE_COMPLETE"  # a shell sets it, to ask what may come next
INTERRUPTED = 130


def _interrupt(number: int, frame: object) -> None:
    for other in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(other, signal.SIG_IGN)  # a second one must not break off the clean-up
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")  # one may have just been made
    raise KeyboardInterrupt


def fail(error: ForgeError, code: int | None = None) -> int:
    progress.clear()
    if "--json" in takewhile(lambda word: word != "--", sys.argv):
        emit_json(error.as_json())
    else:
        word = {5: "waiting", INTERRUPTED: "stopped"}.get(code or error.exit_code, "error")
        rule = f" [{error.rule}]" if error.rule else ""
        click.echo(f"{style(word + rule + ':', word)} {clean(error.message)}", err=True)
        if error.hint:
            click.echo(f"  {clean(error.hint)}", err=True)
    return code or error.exit_code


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
        return fail(BadInput(f'unknown command "{error.command_name}".', meant(error.command_name, error.ctx)))
    except click.UsageError as error:
        ctx = error.ctx or click.Context(iforge, info_name="iforge")
        is_prose = any(
            isinstance(each, click.Argument) and each.name in ("text", "goal") for each in ctx.command.params
        )
        quote = "Put the words in quotes. " if is_prose and "extra argument" in error.message else ""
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
