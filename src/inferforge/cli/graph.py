"""`iforge graph …`. Each command's module loads only when it is run."""

import click

from inferforge.cli.tree import Lazy

_MODULES = {
    "plan": "graph_plan",
    "drafts": "graph_plan",
    "propose": "graph_plan",
    "proposals": "graph_plan",
    "link": "graph_edit",
    "unlink": "graph_edit",
    "drop": "graph_edit",
    "constrain": "graph_edit",
    "lift": "graph_edit",
    "ready": "graph_ready",
    "check": "graph_show",
    "show": "graph_show",
    "why": "graph_show",
    "run": "graph_run",
    "compare": "graph_delivery",
    "rework": "graph_delivery",
}


@click.group(cls=Lazy, sections={"Commands": _MODULES})
def graph() -> None:
    """Plan Tasks, link them, and run them together to a release."""
