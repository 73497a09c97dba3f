"""`iforge signal`, `diagnose`, `monitor`, `feedback` and `hotfix`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from inferforge.cli.common import FILE, Result, caller, command, options
from inferforge.cli.terminal import clean, one_line, progress
from inferforge.errors import BadInput
from inferforge.loop.hints import agent_option

if TYPE_CHECKING:
    from inferforge.ops.monitoring import Seen

_LOOK = options(
    click.option("--every", metavar="TIME", help="Between two readings."),
    click.option("--watch", multiple=True, metavar="EXPR", help="A further limit, like 'ttft.p99 <= 800ms'."),
    click.option("--task", metavar="ID", help="Record the output on this Task, as a run that can be cited."),
    click.option("--api-key-env", "key_env", metavar="NAME", help="The variable that holds the key of the metrics."),
)


@command()
@click.argument("target", metavar="SERVICE|URL")
@click.option("--for", "span", metavar="TIME", help="[default: the next 1m; from a Prometheus, the last 5m]")
@_LOOK
def monitor(**look: Any) -> Result:
    """Read a service's figures, and judge its watch: exit 0 if it holds, 1 if broken, 3 if not known."""
    from inferforge.ops import monitoring

    return _seen(monitoring.monitor(caller(), monitoring.Look(**look)))


@command()
@click.argument("target", metavar="[SERVICE|URL]", required=False)
@click.option("--logs", multiple=True, metavar="FILE", help="An engine's log, in place of the service's; - is stdin.")
@click.option("--for", "span", metavar="TIME", help="[default: the next 10s; from a Prometheus, the last 1h]")
@_LOOK
def diagnose(**look: Any) -> Result:
    """Say what is wrong in production, and the likely causes. It only reads, and exits 1 if it finds any."""
    from inferforge.ops import monitoring

    return _seen(monitoring.diagnose(caller(), monitoring.Look(**look), sys.stdin.buffer if sys.stdin else None))


def _seen(seen: "Seen[Any]") -> Result:
    if seen.run:
        progress.step(f"recorded as [run {seen.run}]")
    return Result(msgspec.structs.asdict(seen.report) | {"run": seen.run}, lambda: map(clean, seen.lines), seen.code)


@command()
@click.argument("subject", metavar="SERVICE|FILE")
@click.argument("text", required=False, metavar="[TEXT]")
@click.option("--service", metavar="NAME", help="For alerts whose labels name none.")
@click.option("--from", "origin", metavar="NAME", help="Who sends it.  [default: person, or alertmanager]")
def signal(subject: str, text: str | None, service: str | None, origin: str | None) -> Result:
    """Report trouble in production. It starts an Online Diagnosis, or joins one.

    \b
      iforge signal chat "TTFT has doubled since 14:00"
      iforge signal alerts.json      the body of an Alertmanager webhook; - reads stdin
    """
    from inferforge.config.text import read_bytes
    from inferforge.ops import signals
    from inferforge.production.alertmanager import MAX_BYTES

    person = caller()
    if text is not None:
        if service:
            raise click.UsageError("--service is for a payload.")
        received = signals.from_words(person, subject, text, origin or "person")
    elif subject in person.workspace.settings().services and not Path(subject).is_file():
        raise BadInput("the signal has no words.", f'Say what was seen: iforge signal {subject} "…"')
    else:
        data = sys.stdin.buffer.read(MAX_BYTES + 1) if subject == "-" else read_bytes(Path(subject), MAX_BYTES)
        name = "the input" if subject == "-" else subject
        received = signals.from_alerts(person, data, name, origin or "alertmanager", service)

    def lines() -> Iterator[str]:
        verbs = {"started": "started", "joined": "joined", "repeated": "already in", "resolved": "resolved in"}
        for each in received:
            count = f"{each.signals} signal{'s' * (each.signals > 1)}"
            did = f"{verbs[each.outcome]} {each.id} ({each.state})  {each.title}"
            yield one_line(f"{count} {did if each.id else f'of {each.service} resolved, with no Diagnosis'}")
            if each.outcome == "started":
                yield f"  Next: iforge run {each.id}{agent_option(person.workspace)}"
        if not received:
            yield "The payload has no alerts."

    return Result(received, lines)


@command()
@click.argument("diagnosis")
@click.argument("text")
@click.option(
    "--to", multiple=True, metavar="ID", help="A Task, or external:NAME.  [default: where the signal came from]"
)
def feedback(diagnosis: str, text: str, to: tuple[str, ...]) -> Result:
    """Return what a Diagnosis has learnt. It reaches a Task's brief as assumed, and never as a result."""
    from inferforge.ops import signals

    returned = signals.feedback(caller(), diagnosis, text, to)
    ends = {True: "Its next brief has it.", False: "It is recorded, but only an unfinished Task has a brief."}
    return Result(returned, lambda: [f"Returned to {clean(each.to)}. {ends[each.told]}" for each in returned])


@command()
@click.argument("subject", metavar="DIAGNOSIS|SERVICE")
@click.argument("file", type=FILE, required=False)
@click.option("--goal", help="What is to be mended.")
@click.option("--path", "paths", multiple=True, metavar="REPO/GLOB", help="Files that may change.")
@click.option("--may-change", multiple=True, metavar="DIMENSION[=VALUE]", help="A value, a [list], or by default any.")
@click.option("--gate", "gates", multiple=True, metavar="EXPR", help="What shows the fix, like 'ttft.p99 <= -20%'.")
@click.option("--no-inherit", is_flag=True, help="Leave out the checks that production was released on.")
def hotfix(subject: str, may_change: tuple[str, ...], no_inherit: bool, **wish: Any) -> Result:
    """Make Code, Integration, Evaluation and Release Tasks, from production's own Point and commits.

    The Code Task comes from the options, or from a Task FILE.
    """
    from inferforge.cli.tasks_view import task_rows
    from inferforge.config.yamlfile import parse_value
    from inferforge.ops import hotfix as operations
    from inferforge.ops import views

    allowed: dict[str, Any] = {}
    for name, equals, text in (each.partition("=") for each in may_change):
        value = parse_value(text) if equals else "any"
        values, before = value if isinstance(value, list) else [value], allowed.get(name, [])
        allowed[name] = "any" if "any" in (value, before) else [*before, *values]
    tasks = operations.make(caller(), subject, operations.Wish(may_change=allowed, inherit=not no_inherit, **wish))
    briefs = [views.brief(task, caller().workspace) for task in tasks]
    step = f"Next: iforge graph run {tasks[-1].id}{agent_option(caller().workspace)}"
    return Result(briefs, lambda: [*task_rows(briefs), *[step] * (not tasks[-1].is_verified)])
