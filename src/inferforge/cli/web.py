"""`iforge ui` and `report`."""

import sys
from contextlib import suppress
from pathlib import Path

import click

from inferforge.cli.common import FILE, ID, Result, caller, command, wants_json
from inferforge.cli.terminal import clean, emit, emit_json, style
from inferforge.errors import BadInput


@command()
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="[default: 8470, or any that is free]")
def ui(port: int | None) -> Result:
    """Serve the dashboard on this machine, until Ctrl-C.

    The link that it prints holds the token. From another machine: ssh -L 8470:127.0.0.1:8470 HOST
    """
    from inferforge.web.server import serve

    def announce(url: str) -> None:
        if wants_json():
            emit_json({"url": url})
        else:
            emit([f"Open {style(url, 'command')}", "Whoever has that link can decide for you. Ctrl-C stops it."])

    with suppress(KeyboardInterrupt):
        serve(caller(), port, announce)
    sys.exit(0)  # its one value is printed


@command()
@ID
@click.option("--format", "form", type=click.Choice(["html", "markdown", "md"], False), help="[default: by --out]")
@click.option("-o", "--out", type=FILE, help="- is standard output.  [default: .forge/reports/ID.html; - for Markdown]")
def report(task_id: str, form: str | None, out: Path | None) -> Result:
    """Write a Task's evidence as one HTML file that needs nothing else, or as Markdown for a pull request."""
    from inferforge.web import report as reports

    if out and out.is_dir():
        raise BadInput(f"{out} is a folder.", f"Name the file, like {out / 'report.html'}")
    markdown = form != "html" if form else bool(out and out.suffix.lower() in (".md", ".markdown"))
    if out == Path("-") or (markdown and not out):
        text = reports.report(caller(), task_id, markdown=markdown)
        return Result({"file": None, "text": text}, lambda: [text.rstrip("\n")])
    path = reports.write(caller(), task_id, out, markdown=markdown)
    return Result({"file": path}, lambda: [f"Wrote {clean(path)}"])
