"""`iforge journal search`. Agents call it often, so it imports little."""

from collections.abc import Iterator
from typing import Any

import click

from inferforge.cli.common import COUNT, Result, caller, command
from inferforge.cli.spreadsheet import csv_lines, csv_option
from inferforge.cli.terminal import one_line, progress, style, table
from inferforge.journal.search import Hit, Query
from inferforge.ops import journal_search
from inferforge.points.dimensions import show_value

_FIELDS = ("id", "title", "state", "type", "kind", "verified", "flagged", "created", "updated")


@command()
@click.argument("words", metavar="[QUERY]", nargs=-1)
@click.option("--where", multiple=True, metavar="DIMENSION=VALUE", help="Also !=, <, >, <= and >=; * is any text.")
@click.option("--metric", "metrics", multiple=True, metavar="LIMIT", help="Like 'ttft.p99<800ms', in every cell.")
@click.option("--type", "types", multiple=True, metavar="TYPE", help="A Task Type, note or import.")
@click.option("--outcome", "outcomes", multiple=True, metavar="STATE", help="Like rejected or delivered.")
@click.option("--since", metavar="TIME", help="Last changed since then: 30d, or 2026-08-01 in UTC.")
@click.option("--until", metavar="TIME", help="Last changed by then.")
@click.option("--limit", type=COUNT, default=50, show_default=True, metavar="N")
@csv_option
def search(words: tuple[str, ...], limit: int, as_csv: bool, **given: Any) -> Result:
    """Find Tasks, notes and imported results: the best matches first, or with no QUERY the latest."""
    types, states = journal_search.among("type", given["types"]), journal_search.among("outcome", given["outcomes"])
    times = journal_search.period(given["since"], given["until"])
    query = Query(" ".join(words), given["where"], given["metrics"], types, states, *times, limit=limit)
    hits, hints = journal_search.search(caller(), query)
    for hint in hints:
        progress.step(hint)
    return Result(list(map(_view, hits)), lambda: _csv(hits) if as_csv else _lines(hits, limit))


def _view(hit: Hit) -> dict[str, Any]:
    more = ("dimensions", "changes", "cells", "tools")
    return {name: getattr(hit.entry, name) for name in (*_FIELDS, *more)} | {"snippet": hit.snippet}


def _lines(hits: list[Hit], limit: int) -> Iterator[str]:
    rows = []
    for entry, _ in hits:
        about = [str(entry.dimensions.get(name, "")).rpartition("/")[2] for name in ("model.id", "accelerator.model")]
        mark = entry.caveat and style(f"[{entry.caveat}] ", "note")
        row = [entry.id, f"{entry.updated:%Y-%m-%d}", style(entry.state), entry.type]
        rows.append([*row, one_line(" ".join(about), 30), mark + one_line(entry.title, 70)])
    for line, hit in zip(table(rows), hits, strict=True):
        yield line
        if hit.snippet and hit.snippet != hit.entry.title:
            yield "    " + style(one_line(hit.snippet), "dim")
    if len(hits) in (0, limit):
        yield f"These are the first {limit}. For more, raise --limit." if hits else "Nothing matches."


def _csv(hits: list[Hit]) -> list[str]:
    """A row for each cell of each record, and one for a record that has no figures."""
    names = sorted({name for hit in hits for name in hit.entry.dimensions})
    metrics = sorted({name for hit in hits for cell in hit.entry.cells.values() for name in cell})
    rows = []
    for hit in hits:
        view, point = _view(hit), hit.entry.dimensions
        view |= {name: f"{view[name]:%Y-%m-%dT%H:%M:%SZ}" for name in ("created", "updated")}
        values = [show_value(each) if isinstance(each, list | dict | bool) else each for each in map(point.get, names)]
        for cell, figures in (hit.entry.cells or {"": {}}).items():
            rows.append([*map(view.get, _FIELDS), hit.snippet, cell, *map(figures.get, metrics), *values])
    return csv_lines([*_FIELDS, "snippet", "cell", *metrics, *names], rows)
