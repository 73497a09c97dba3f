"""`iforge exec`, `build`, `reproduce` and `clean`."""

from collections.abc import Callable, Iterator

import click
from msgspec.structs import asdict

from inferforge.cli import terminal
from inferforge.cli.common import COUNT, ID, Result, caller, command, wants_json
from inferforge.cli.terminal import progress, style, table
from inferforge.cli.verdicts import verdict_lines
from inferforge.ops import code, executing
from inferforge.tasks.events import Executed
from inferforge.tasks.verdict import EXIT_CODES


@command(name="exec")
@ID
@click.argument("argv", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--repo", metavar="NAME", help="Run in this repo's worktree, and not in the Task's folder.")
@click.option("--node", metavar="NAME", help="Run on this Node, in a checkout of the worktrees as they are now.")
@click.option("--gpus", type=COUNT, metavar="N", help="Run on a Node, with so many.  [default: as the Point has]")
def exec_(task_id: str, argv: tuple[str, ...], repo: str | None, node: str | None, gpus: int | None) -> Result:
    """Run a command on a Task's code, and record it. It exits as the command does."""
    return recorded(lambda show: executing.execute(caller(), task_id, list(argv), repo, show, node, gpus))


def recorded(run: Callable[[Callable[[str], None]], tuple[int, Executed]]) -> Result:
    """Show a command's output as it comes, and exit as it does."""
    to_stderr = wants_json()
    number, record = run(lambda text: click.echo(text, nl=False, err=to_stderr))
    status = 1 if record.code is None else record.code if record.code >= 0 else 128 - record.code
    progress.step(f"recorded as [run {number}]")
    return Result(asdict(record) | {"number": number}, list, status)


@command()
@click.argument("target", metavar="ID|REPO")
@click.option("--node", metavar="NAME", help="[default: where the Task would be verified]")
def build(target: str, node: str | None) -> Result:
    """Build both arms of a Task, or a repo's default branch. What is cached is not built again."""
    found = code.build(caller(), target, node)
    rows = [[b["arm"], b["repo"], b["commit"][:10], "cached" if b["cached"] else "built", b["out"]] for b in found]
    nothing = "Nothing to build: no repo here has a `build` in forge.yaml. A Task keeps the recipes it was made with."
    return Result(found, lambda: table(rows) or [nothing])


@command()
@ID
@click.option("--cached", is_flag=True, help="Use cached builds, and do not build from scratch.")
def reproduce(task_id: str, cached: bool) -> Result:
    """Rebuild a Task's result from its records, and say whether it holds."""
    from inferforge.ops import deliverable

    before, after = deliverable.reproduce(caller(), task_id, cached=cached)
    holds = before.verdict == after.verdict

    def lines() -> Iterator[str]:
        yield from (*verdict_lines(after), "")
        yield from table(
            [[when, style(v.verdict), terminal.one_line(v.why)] for when, v in (("then", before), ("now", after))]
        )
        if before.tool != after.tool:
            yield f"{style('note')}: it was measured with {before.tool} then, and with {after.tool} now."
        unsettled = after.verdict in ("inconclusive", "invalid")
        yield style(
            "The result holds." if holds else "This does not settle it." if unsettled else "The result does not hold.",
            "bold",
        )

    value = {"holds": holds, "verdict": after.verdict, "gates": after.gates, "original": before, "reproduction": after}
    return Result(value, lines, 0 if holds else EXIT_CODES[after.verdict] or 1)


@command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--caches", is_flag=True, help="Delete every build, JIT and lm-eval cache, and not only the stale ones.")
@click.option("--traces", is_flag=True, help="Also delete these Tasks' traces; with no ID, those of no Task too.")
@click.option("--node", metavar="NAME", help="Delete this workspace's commits, builds and caches from that Node.")
def clean(ids: tuple[str, ...], caches: bool, traces: bool, node: str | None) -> Result:
    """Free the disk of finished Tasks, or of these. No commit or edit is lost."""
    from inferforge.ops import clean as operations

    if node and (ids or caches or traces):
        raise click.UsageError("Give --node by itself.")
    person = caller()
    done = operations.clean_node(person, node) if node else operations.clean(person, ids, caches=caches, traces=traces)
    rows = [
        [each.what, f"kept: {terminal.one_line(each.kept)}" if each.kept else f"{each.bytes / 1e6:,.1f} MB"]
        for each in done
    ]
    total = f"Freed {sum(each.bytes for each in done) / 1e6:,.1f} MB."
    if not node:
        total += (
            " `iforge task path ID` brings a worktree back, but for its ignored files that were binary or over 1 MB."
        )
    refused = bool(ids or node) and any(each.kept for each in done)
    return Result(
        [each._asdict() for each in done], lambda: [*table(rows), total if done else "Nothing to clean."], int(refused)
    )
