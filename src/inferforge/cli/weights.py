"""`iforge weights`."""

import click

from inferforge.cli.common import Result, caller, command
from inferforge.cli.terminal import clean


@command()
@click.argument("target", metavar="MODEL_ID|FOLDER|POINT_FILE|ID")
@click.option("--revision", metavar="REVISION", help="A branch, tag or commit on the hub.  [default: main]")
@click.option("--node", "nodes", multiple=True, metavar="NAME", help="Repeat it for more.  [default: this machine]")
@click.option("--via-here", is_flag=True, help="Download here and send it on, for Nodes that cannot reach the hub.")
@click.option("--include", multiple=True, metavar="GLOB", help="Only these files.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Not these files, such as 'original/*'.")
def weights(
    target: str,
    revision: str | None,
    nodes: tuple[str, ...],
    via_here: bool,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
) -> Result:
    """Bring a model's weights here or onto Nodes: pinned, checksummed and resumable."""
    from inferforge.ops import weights as operations
    from inferforge.tools.weights import Choice

    pulled = operations.weights(caller(), target, revision, nodes, Choice(include, exclude, via_here))
    lines = [clean(line) for each in pulled for line in each.lines()]
    return Result(pulled, lambda: lines, operations.exit_code(pulled))
