"""`iforge init`, `doctor`, `status` and `demo`."""

import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from inferforge.cli.common import FILE, Result, caller, command
from inferforge.cli.tasks_view import overruled_lines, shortcut_lines, task_rows
from inferforge.cli.terminal import clean, one_line, progress, style, table, to_type
from inferforge.ops import views


@command()
@click.argument("folder", metavar="[DIR]", type=FILE, default=".")
@click.option("--stack", type=click.Choice(["sglang"]), help="List its repos; each is fetched when a Task needs it.")
def init(folder: Path, stack: str | None) -> Result:
    """Make a workspace. Whatever is already in DIR is kept."""
    from inferforge.agents.install import install
    from inferforge.workspace.root import create

    root = create(folder, stack).root
    for remark in install(root):
        progress.step(f"warning: {remark}")
    steps = [
        ["iforge point capture serve.sh -o points/chat.yaml", "make a Point from your launch script"],
        ["iforge task new --type code task.yaml", "write a draft of a Task"],
        ["iforge task new task.yaml", "freeze it"],
        ["iforge run ID --agent claude --detach", "set an agent to work on it"],
        ["iforge graph plan GOAL --agent claude", "or have one draft all the Tasks for a goal"],
    ]
    rows = [[style(line, "command"), meaning] for line, meaning in steps]
    return Result({"workspace": root}, lambda: [f"Workspace: {clean(root)}", *table(rows, indent="  ")])


@command()
@click.option("--repair", is_flag=True, help="Mend damaged logs from the Journal's history, keeping a copy of each.")
def doctor(repair: bool) -> Result:
    """Check this machine and this workspace's records."""
    from inferforge.ops.doctor import doctor as examine

    found = examine(caller(), repair=repair)
    rows = [[style(each.state), each.name, one_line(each.detail, 2000)] for each in found]
    return Result([each._asdict() for each in found], lambda: table(rows), int(any(e.state == "fault" for e in found)))


def _broken(deployment: dict[str, Any]) -> list[str]:
    failed, name = deployment.get("failed"), deployment["name"]
    return [clean(f"broken: {failed}. Stop the rest: iforge stop {name}") if failed else ""]


@command()
def status() -> Result:
    """What needs you now, and what is under way."""
    from inferforge.ops.proposals import pending
    from inferforge.ops.servers import deployments

    view: views.View = views.status(person := caller())
    view |= {"proposals": pending(person), "deployments": deployments(person), "overruled": views.overruled(person)}

    def lines() -> Iterator[str]:
        titles = {"needs_you": "Needs you", "running": "Running", "ended": "Ended lately", "open": "Not started"}
        for key, title in (titles | {"flagged": "Closed, and built on retracted evidence"}).items():
            if view[key]:
                yield from (style(title, "bold"), *task_rows(view[key], steps=key != "open"), "")
        if view["proposals"]:
            from inferforge.cli.drafts_view import proposal_lines

            yield style("Proposed changes to the graph", "bold")
            yield from (*(line for each in view["proposals"] for line in proposal_lines(each)), "")
        yield from (*overruled_lines(view)[1:], "") if view["overruled"] else ()
        if view["not_shown"]:
            yield from (f"{view['not_shown']:,} more: iforge task list --all", "")
        if rows := [
            [clean(each[key]) for key in ("name", "url", "model")] + _broken(each) for each in view["deployments"]
        ]:
            yield from (style("Deployments", "bold"), *table(rows), "")
        yield from shortcut_lines(view)
        counts = ", ".join(f"{count:,} {state}" for state, count in view["counts"].items())
        if view["passed_on"]:
            yield f"Verified, and imported by other Tasks, so with nothing for you to do: {view['passed_on']:,}."
        calm = "" if view["needs_you"] or view["proposals"] or view["flagged"] else "Nothing needs you. "
        if counts:
            yield f"{calm}Tasks: {counts}."
        elif not person.store.sharing.team and person.workspace.settings().team:
            yield "No Tasks here yet. Fetch the team's: iforge sync"
        else:
            yield "No Tasks yet. Make one: iforge task new FILE"

    return Result(view, lines)


@command()
@click.argument("folder", metavar="[DIR]", type=FILE, default="iforge-demo")
@click.option(
    "--engine",
    type=click.Choice(["sglang", "transformers"]),
    default="sglang" if sys.platform == "linux" else "transformers",
    help="[default: sglang on Linux, and transformers elsewhere]",
)
def demo(folder: Path, engine: str) -> Result:
    """Install a real engine for the CPU, and run two real Tasks on it. Run it again to resume."""
    from inferforge.cli.outcomes import outcome_lines
    from inferforge.demo.run import EXPECTED, run_demo
    from inferforge.web import report

    person, tasks = run_demo(caller(), folder, engine)
    reports = [report.write(person, task.id) for task in tasks]
    ending = [f"Report on {task.id}: {path.as_uri()}" for task, path in zip(tasks, reports, strict=True)]
    ending += [to_type("Open the dashboard", f"cd {shlex.quote(str(folder))} && iforge ui")]
    code = 0 if tuple(task.state.replace("delivered", "verified") for task in tasks) == EXPECTED else 1
    value = [views.full(task) | {"report": path} for task, path in zip(tasks, reports, strict=True)]
    return Result(value, lambda: [*outcome_lines(tasks), "", *ending], code)
