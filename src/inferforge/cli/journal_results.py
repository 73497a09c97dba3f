"""`iforge journal import` and `compare`."""

from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

from inferforge.cli.common import FILE, Result, caller, command
from inferforge.cli.spreadsheet import csv_lines, csv_option
from inferforge.cli.terminal import clean, one_line, progress, style, table
from inferforge.journal.compare import ESSENTIAL, MEAN, Comparison, Row
from inferforge.journal.importing import Given
from inferforge.ops import journal_results
from inferforge.points.traffic import short_labels
from inferforge.points.units import show_figure

_COLUMNS = "metric cell cells unit result value change_percent speedup_percent verified flagged tool refused"


@command(name="import")
@click.argument("files", nargs=-1, required=True, type=FILE, metavar="FILE...")
@click.option("--point", type=FILE, help="The Point, for what the file does not say.")
@click.option("--set", "settings", multiple=True, metavar="DIMENSION=VALUE", help="Add to the file, or correct it.")
@click.option("--tool-version", metavar="VERSION", help="Of the benchmark, where the file does not say.")
@click.option("--title", help="[default: the file's name]")
@click.option("--merge", is_flag=True, help="The files are cells of one grid.")
def import_(
    files: tuple[Path, ...],
    point: Path | None,
    settings: tuple[str, ...],
    tool_version: str | None,
    title: str | None,
    merge: bool,
) -> Result:
    """Record another tool's results, as unverified.

    It reads SGLang's benchmark, vllm bench serve, AIPerf, guidellm, and CSV tables.
    """
    from inferforge.ops.freezing import read_point

    given = Given(read_point(point) if point else None, settings, tool_version, title)
    taken, notes = journal_results.import_results(caller(), files, given, merge)
    for note in notes:
        progress.step(f"note: {note}")
    unknown = {each.id: [name for name in ESSENTIAL if name not in each.dimensions] for each, _ in taken}

    def lines() -> Iterator[str]:
        for each, is_new in taken:
            cells = f"{len(each.cells)} cells" if len(each.cells) > 1 else next(iter(each.cells))
            yield f"{each.id}  unverified  {one_line(each.title)}" + " (already in the Journal)" * (not is_new)
            about = filter(None, [each.tool, each.dimensions.get("model.id"), cells])
            yield " " * 12 + style(one_line(", ".join(map(str, about))), "dim")
        if missing := dict.fromkeys(name for names in unknown.values() for name in names):
            yield f"{style('note')}: Not known: {', '.join(missing)}. --point FILE or --set DIMENSION=VALUE gives them."
        if any("@" not in each.tool and each.tool != "table" for each, _ in taken):
            yield f"{style('note')}: The tool's version is not known. --tool-version gives it."

    more = {"state": "imported", "verified": False}
    found = [msgspec.structs.asdict(each) | more | {"new": new, "unknown": unknown[each.id]} for each, new in taken]
    return Result(found, lines)


@command()
@click.argument("names", nargs=-1, required=True, metavar="RESULT...")
@click.option("--vary", multiple=True, metavar="DIMENSION", help="One under study, or a group such as topology.")
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="Only these, such as ttft or ttft.p99.")
@csv_option
def compare(names: tuple[str, ...], vary: tuple[str, ...], metrics: tuple[str, ...], as_csv: bool) -> Result:
    """Set results side by side, each against the first.

    A RESULT is an import, a Task, or TASK:baseline. One Task alone is its baseline and its candidate. Exits 1 if a
    ratio is refused, because the Points differ in more than is under study.
    """
    found = journal_results.compare(caller(), names, vary, metrics)
    return Result(found, lambda: (_csv if as_csv else _text)(found), int(any(each.refused for each in found.results)))


def _remarks(found: Comparison) -> Iterator[tuple[str, str]]:
    yield from (("refused [P3]", f"No ratio for {each.name}: {each.refused}") for each in found.results if each.refused)
    yield from (("note", note) for note in found.notes)


def _csv(found: Comparison) -> list[str]:
    for word, remark in _remarks(found):
        click.echo(f"{word}: {clean(remark)}", err=True)
    rows: list[list[object]] = []
    for row in found.rows:
        for place, each in enumerate(found.results):
            if row.values[place] is not None:
                figures = (column[place] for column in (row.values, row.change, row.speedup))
                about = (
                    each.verified,
                    each.flagged,
                    each.tool,
                    each.refused,
                    *(v[place] for v in found.differs.values()),
                )
                rows.append([row.metric, row.cell, row.cells, row.unit, each.name, *figures, *about])
    return csv_lines([*_COLUMNS.split(), *found.differs], rows)


def _text(found: Comparison) -> Iterator[str]:
    marks = [f"#{place + 1}" for place in range(len(found.results))]
    rows = []
    for mark, each in zip(marks, found.results, strict=True):
        state = "flagged" if each.flagged else "verified" if each.verified else "unverified"
        rows.append([mark, each.name, style(state), one_line(each.tool, 40), one_line(each.title, 60)])
    yield from (*table(rows), "")
    if found.differs:
        rows = [[one_line(word, 60) for word in (name, *values)] for name, values in found.differs.items()]
        yield from (*table([[style(word, "dim") for word in ("differs", *marks)], *rows]), "")
    labels = short_labels(row.cell for row in found.rows if row.cell not in ("", MEAN))
    rows = [[style(word, "dim") for word in ("", "", *(word for mark in marks for word in (mark, "")))]]
    for before, row in zip([None, *found.rows], found.rows, strict=False):
        cell = f"geomean of {row.cells}" if row.cells > 1 else labels.get(row.cell, "")
        name = "" if before and before.metric == row.metric else row.metric
        rows.append([one_line(name, 60), one_line(cell, 100), *_figures(row)])
    yield from (*table(rows, right=range(2, 2 + 2 * len(marks), 2)), "")
    for word, remark in _remarks(found):
        yield f"{style(word, word if word == 'note' else 'fail')}: {one_line(remark, 1000)}"


def _figures(row: Row) -> Iterator[str]:
    for value, change, speedup in zip(row.values, row.change, row.speedup, strict=True):
        yield show_figure(value, row.unit)
        yield "" if change is None else f"{change:+.1f}%" + ("" if speedup is None else f" (speed-up {speedup:+.1f}%)")
