"""`iforge deploy`, `stop` and `logs`."""

import time
from typing import Any

import click

from inferforge.cli.common import COUNT, TEMPORAL, Result, caller, command, wants_json
from inferforge.cli.terminal import clean, style, to_type
from inferforge.ops import processes, servers


@command()
@click.argument("target", metavar="POINT_FILE|ID")
@click.option("--name", help="For `stop` and `logs`.  [default: the file's name]")
@click.option("--port", type=click.IntRange(1, 65535), metavar="N", help="[default: a free one]")
@click.option("--dry-run", is_flag=True, help="Print each command with its machine, and start nothing.")
@click.option("--node", "nodes", multiple=True, metavar="NAME", help="[default: any Node of its kind, or else here]")
def deploy(target: str, name: str | None, port: int | None, dry_run: bool, nodes: tuple[str, ...]) -> Result:
    """Start a Point, or a Task's candidate, and wait until it answers a real request."""
    if dry_run:
        parts = servers.dry_run(caller(), target, port, nodes)
        return Result(parts, lambda: [line for part in parts for line in _preview(part)])
    up = servers.deploy(caller(), target, name, port, nodes)
    state = "was already up" if up["attached"] else "is ready"
    lines = [f"{clean(up['name'])} {state} at {style(up['url'], 'bold')}, serving {clean(up['model'])}"]
    lines += [f"  {clean(_where(part))}: {clean(part['url'])}" for part in up.get("parts", ())]
    return Result(up, lambda: [*lines, to_type("Stop it", f"iforge stop {up['name']}")])


def _where(part: dict[str, Any]) -> str:
    gpus = f", GPU {','.join(part['gpus'])}" if part.get("gpus") else ""
    return f"{part['name']} on {part['machine']}{gpus}" + (f", in {part['image']}" if part.get("image") else "")


def _preview(part: dict[str, Any]) -> list[str]:
    from inferforge.engines.preview import quoted

    variables = " ".join(f"{quoted(name)}={quoted(value)}" for name, value in part["env"].items())
    lines = [*([f"export {variables}"] if variables else []), part["command"], ""]
    return [style(clean(f"# {_where(part)}"), "bold"), *map(clean, lines)]


@command()
@click.argument("name", required=False, metavar="[NAME|ID]")
@click.option("--all", "everything", is_flag=True, help="Every deployment and detached loop.")
@TEMPORAL
def stop(name: str | None, everything: bool, temporal: bool) -> Result:
    """Stop a deployment, a Task's detached loop, or `graph` (every graph run), with all its processes."""
    if bool(name) == everything:
        raise click.UsageError("Give a name, or --all.")
    if temporal:
        from inferforge.ops import workers

        stopped = workers.stop(caller(), name)
    else:
        stopped = processes.stop(caller(), name)
    return Result(
        {"stopped": stopped},
        lambda: [f"Stopped {clean(each)}." for each in stopped] or ["Nothing was running."],
    )


@command()
@click.argument("name", metavar="NAME|ID")
@click.option("--arm", type=click.Choice(["baseline", "candidate"]), help="That arm's last server.")
@click.option("--role", metavar="NAME", help="Only this role, or one of its parts, such as prefill or prefill-1.")
@click.option("-n", "--lines", "count", type=COUNT, default=100, metavar="N", show_default=True)
@click.option("-f", "--follow", is_flag=True, help="Go on printing until it ends.")
def logs(name: str, arm: str | None, role: str | None, count: int, follow: bool) -> Result:
    """Print the end of a deployment's log, or of the last thing that a Task launched."""
    run = processes.log_source(caller(), name, arm, role)
    if not follow:
        text = run.output(count)
        return Result({"run": run.id, "log": text}, lambda: clean(text).splitlines())
    text, offset = run.output(count), run.output_from(None)[1]
    while True:
        click.echo(clean(text), nl=False, err=wants_json())
        ending = run.ending()
        text, offset = run.output_from(offset)
        if ending and not text:
            return Result({"run": run.id, "code": ending.code}, lambda: [style(f"It {run.ending()}.", "dim")])
        time.sleep(0.2)
