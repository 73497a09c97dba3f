"""`iforge journal stats`."""

from collections.abc import Iterator

import click

from inferforge.cli.common import Result, caller, command
from inferforge.cli.terminal import one_line, table
from inferforge.journal.stats import Stats
from inferforge.ops import journal_results
from inferforge.ops.journal_search import period
from inferforge.points.units import show_duration
from inferforge.wording import stats as words


@command()
@click.option("--since", metavar="TIME", help="Like 30d, or 2026-08-01 in UTC.")
@click.option("--until", metavar="TIME", help="A date includes that day.")
def stats(since: str | None, until: str | None) -> Result:
    """Count the Tasks in flight, and how long they took."""
    found = journal_results.stats(caller(), *period(since, until))
    return Result(found, lambda: _lines(found))


def _lines(found: Stats) -> Iterator[str]:
    when = f", first at {found.peak_at:%F %R}" if found.peak_at else ""
    spans = {"active": found.active_seconds, "waiting": found.waiting_seconds}
    yield from table(
        [
            ["Tasks in flight", f"{found.peak_in_flight:,} at the peak{when}"],
            ["Completions", f"{found.completions:,}"],
            ["Archived", words.archived(found)],
            ["Median lifetime", words.lifetime(found)],
            ["Their time", ", ".join(f"{show_duration(seconds)} {word}" for word, seconds in spans.items())],
            ["Counted apart", f"{found.open:,} open, {len(found.invalid):,} invalid"],
            *(["", one_line(line)] for line in words.invalid(found)),
        ]
    )
    yield from ("", f"Times are UTC. {found.note}")
