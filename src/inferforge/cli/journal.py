"""`iforge journal …`. Each command's module loads only when it is run."""

import click

from inferforge.cli.tree import Lazy

_MODULES = {
    "search": "journal_search",
    "compare": "journal_results",
    "import": "journal_results",
    "note": "journal_notes",
    "retract": "journal_notes",
    "stats": "journal_stats",
    "wiki": "journal_wiki",
}


@click.group(cls=Lazy, sections={"Commands": _MODULES})
def journal() -> None:
    """Search, compare and add to what is known."""
