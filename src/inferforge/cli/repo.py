"""`iforge repo …`"""

from typing import Any

import click

from inferforge.cli.common import ID, NAMES, Result, caller, command
from inferforge.cli.terminal import clean, style, table
from inferforge.ops import repos
from inferforge.workspace.repos import ROLES

_NONE = ["No repos. Add one: iforge repo add NAME URL_OR_PATH"]


def _standing(view: dict[str, Any]) -> list[str]:
    if not view["fetched"]:
        return [view["name"], "", "", style("fetched when a Task needs it", "dim")]
    remarks = [f"{view[word]} {word}" for word in ("ahead", "behind") if view[word]]
    remarks += [f"{len(view['edits'])} uncommitted"] if view["edits"] else []
    remarks += [f"checkout is on {view['on'] or 'no branch'}"] if view["on"] != view["branch"] else []
    return [
        view["name"],
        clean(view["branch"]),
        view["commit"][:10],
        style(clean(", ".join(remarks)), "note") or "clean",
    ]


@click.group()
def repo() -> None:
    """Add, look at, sync and push the workspace's repos."""


@command(repo)
@click.argument("name")
@click.argument("source", metavar="URL_OR_PATH")
@click.option("--role", type=click.Choice(ROLES), default="stack", show_default=True)
@click.option("--branch", help="The one that Tasks start from.  [default: the source's own]")
def add(name: str, source: str, role: str, branch: str | None) -> Result:
    """Add a repo as a submodule. A checkout on this machine is adopted, and not downloaded again."""
    view = repos.add(caller(), name, source, role, branch)
    return Result(view, lambda: [clean(f"{name} is in {view['path']}, on {view['branch']} at {view['commit'][:10]}")])


@command(repo, "list")
def list_() -> Result:
    """Show the repo map."""
    views = repos.repo_map(caller())
    rows = [[clean(view[key] or "") for key in ("name", "role", "path", "branch", "url")] for view in views]
    return Result(views, lambda: table(rows) or _NONE)


@command(repo)
@NAMES
def status(names: tuple[str, ...]) -> Result:
    """Show how each repo stands against its last fetch."""
    views = repos.status(caller(), names)
    return Result(views, lambda: table([_standing(view) for view in views]) or _NONE)


@command(repo)
@NAMES
@click.option("--reset", is_flag=True, help="Follow a remote whose branch was rewritten. The old commits are kept.")
def sync(names: tuple[str, ...], reset: bool) -> Result:
    """Bring each default branch up to its remote's: all of them, or none."""
    steps = repos.sync(caller(), names, reset=reset)
    rows = [[s["name"], "up to date" if s["old"] == s["new"] else f"{s['old'][:10]} → {s['new'][:10]}"] for s in steps]
    return Result(steps, lambda: table(rows) or ["No repo has been fetched yet."])


@command(repo)
@ID
@click.option("--remote", default="origin", show_default=True, help="A remote of each repo's checkout.")
def push(task_id: str, remote: str) -> Result:
    """Push a Task's branch in each repo that it changed, never by force."""
    pushed = repos.push(caller(), task_id, remote)
    rows = [[clean(each["place"]), each["commit"][:10], "→", each["branch"], clean(each["url"])] for each in pushed]
    return Result(pushed, lambda: table(rows))
