"""`iforge task …`"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import get_args

import click

from inferforge.cli.common import AMOUNT, COUNT, FILE, ID, IDS, Result, caller, command, not_blank, options
from inferforge.cli.outcomes import changed, decided, ended, offered
from inferforge.cli.tasks_view import deliverable_lines, overruled_lines, recalled_lines, task_lines, task_rows
from inferforge.cli.terminal import clean, indented, style, table, to_type
from inferforge.cli.verdicts import change_lines, verdict_lines
from inferforge.errors import ForgeError
from inferforge.ops import decisions, steer, views
from inferforge.ops.caller import Caller
from inferforge.tasks.contract import TaskType
from inferforge.tasks.events import BlockResult, Handoff, State
from inferforge.tasks.verdict import EXIT_CODES
from inferforge.wording.tasks import gate_lines

LISTED = 50


def for_each(ids: tuple[str, ...], do: Callable[[Caller, str], Result]) -> Result:
    """A mistyped id stops all, before any is touched; a refusal stops only its own. Several give a list."""
    asker, done, code = caller(), [], 0
    if not ids[1:]:
        return do(asker, ids[0])
    for task_id in dict.fromkeys([views.show(asker, each).id for each in ids]):
        try:
            done.append(do(asker, task_id))
        except ForgeError as error:
            asker.progress.step(f"error: {error}")
            code = max(code, error.exit_code)
    return Result([each.value for each in done], lambda: [line for each in done for line in each.lines()], code)


@click.group()
def task() -> None:
    """Define Tasks, look at them and steer them. Any unique start of an ID will do."""


@command(task)
@click.argument("files", nargs=-1, type=FILE)
@click.option("--type", "kind", type=click.Choice(get_args(TaskType)), help="Write a commented draft of this type.")
def new(files: tuple[Path, ...], kind: str | None) -> Result:
    """Check the Tasks in FILES, and freeze their Contracts. With --type, write a draft to edit."""
    from inferforge.ops import define

    if kind and not files[1:]:
        path = files[0] if files else Path(f"{kind}-task.yaml")
        text, step = define.write_draft(caller(), kind, path), to_type("Edit it, and then", f"iforge task new {path}")
        return Result({"file": path, "draft": text}, lambda: [f"Wrote {clean(path)}. {step}"])
    if kind or not files:
        raise click.UsageError("Give the files to freeze, or --type and at most one file to write.")
    tasks = define.new(caller(), list(files))
    briefs = [views.introduced(caller(), each) for each in tasks]

    def lines() -> Iterator[str]:
        yield from task_rows(briefs)
        if len(tasks) == 1:
            yield from (out for line in gate_lines(tasks[0]) for out in indented(line, " " * 10))
        yield from recalled_lines(briefs)
        step = "iforge graph run --detach" if tasks[1:] else briefs[0]["next"]
        yield to_type("Next", step)

    return Result(briefs, lines)


@command(task, "list")
@click.option("--state", "states", multiple=True, type=click.Choice(get_args(State)), help="Only Tasks in this state.")
@click.option("--all", "everything", is_flag=True, help=f"Go beyond the latest {LISTED}.")
def list_(states: tuple[str, ...], everything: bool) -> Result:
    """List Tasks, the most recently changed first."""
    found = views.list_tasks(caller(), states, None if everything else LISTED)
    is_cut = len(found) == LISTED and not everything
    more = [style(f"These are the latest {LISTED}; --all shows every one.", "dim")] if is_cut else []
    return Result(found, lambda: [*task_rows(found), *more] or ["No Tasks. Make one: iforge task new FILE"])


@command(task)
@ID
def show(task_id: str) -> Result:
    """Show a Task: its Contract, its Loop Blocks and its last verdict."""
    found = views.show(asker := caller(), task_id)
    view = views.located(asker, views.full(found, asker.workspace), found)
    node = view.get("away", {}).get("node")
    away = [f"It is away on {clean(node)}. Bring it home: iforge stop {found.id}"] if node else []
    away += [f"It is {clean(view['held'])}."] if "held" in view else []
    view |= {"overruled": views.overruled(asker, found.id)} if asker.actor.role == "person" else {}
    return Result(view, lambda: [*task_lines(found, view["next"]), *away, *overruled_lines(view), *offered(found)])


@command(task)
@ID
@click.option("--names", is_flag=True, help="List the files, without the patch.")
def diff(task_id: str, names: bool) -> Result:
    """Show how a Task's candidate differs from its baseline: its Point, and its code as it is now."""
    from inferforge.ops import code

    found, files, patch = code.diff(caller(), task_id)
    lines = change_lines(found.baseline, found.changes) if found.baseline else []
    lines += table(
        [
            [each["change"], clean(each["path"]), "" if each["in_scope"] else style("outside Scope", "fail")]
            for each in files
        ]
    )
    lines += ["", clean(patch) if sys.stdout.isatty() else patch] if patch and not names else []
    return Result(
        {"changes": found.changes, "files": files, "patch": None if names else patch}, lambda: lines or ["No change."]
    )


@command(task)
@ID
def path(task_id: str) -> Result:
    """Print a Task's folder, which holds its worktrees and artifacts. They are made if they are not there."""
    from inferforge.ops import code

    folder = code.folder(caller(), task_id)
    return Result({"path": folder}, lambda: [str(folder)])


@command(task)
@ID
def context(task_id: str) -> Result:
    """Print the brief: all that an agent is told of a Task."""
    from inferforge.ops import blocks

    text = blocks.context(caller(), task_id)
    return Result({"brief": text}, lambda: clean(text).splitlines())


@command(task)
@ID
@click.option("--block", type=COUNT, metavar="N", help="Of this Loop Block, not the last.")
@click.option("--raw", is_flag=True, help="All that the agent printed, with each step's result.")
def steps(task_id: str, block: int | None, raw: bool) -> Result:
    """Print what an agent did in a Loop Block, step by step."""
    from inferforge.ops import blocks

    found = blocks.steps(caller(), task_id, block, raw=raw)
    return Result(found, lambda: map(clean, found))


@command(task)
@ID
def deliverable(task_id: str) -> Result:
    """Show a Task's result, with all that it takes to reproduce it."""
    from inferforge.ops.deliverable import deliverable as assemble

    found = assemble(caller(), task_id)
    return Result(found, lambda: deliverable_lines(found))


@command(task)
@ID
@click.argument("number", type=COUNT)
def output(task_id: str, number: int) -> Result:
    """Print the output of a command that `exec` recorded. `task show` numbers them."""
    from inferforge.ops import executing

    text = executing.output_of(caller(), task_id, number)
    return Result({"output": text}, lambda: clean(text).splitlines())


@command(task)
@ID
@click.option("--block", type=COUNT, metavar="N", help="Of this Loop Block, not the last.")
def evidence(task_id: str, block: int | None) -> Result:
    """Print every launch and run behind a verdict, as JSON."""
    import json

    found = views.evidence(caller(), task_id, block)
    return Result(found, lambda: [json.dumps(found, indent=2)])


@command(task, "set")
@ID
@click.argument("settings", nargs=-1, required=True, metavar="DIMENSION=VALUE...")
def set_(task_id: str, settings: tuple[str, ...]) -> Result:
    """Change a Task's candidate, within its Scope."""
    from inferforge.ops import work

    found = work.set_candidate(caller(), task_id, list(settings))
    lines = change_lines(found.baseline, found.changes) if found.baseline else []
    step = to_type("Next", f"iforge verify {found.id}")
    return Result(views.brief(found) | {"changes": found.changes}, lambda: [*(lines or ["No change."]), step])


@command(task)
@ID
@click.option("--summary", help="The result, in your words. It is recorded, and proves nothing.")
def deliver(task_id: str, summary: str | None) -> Result:
    """Offer the candidate and its artifacts as the Deliverable, and verify them."""
    from inferforge.ops import work

    if caller().in_loop:
        return ended(task_id, BlockResult(summary or "It is delivered.", candidate=summary or "It is delivered."))
    verdict = work.verify(caller(), task_id, summary=summary)
    return Result(verdict, lambda: verdict_lines(verdict), EXIT_CODES[verdict.verdict])


_HANDOFF_HELP = {
    "done": "What is done.",
    "state": "The current state.",
    "judgments": "Which judgments still hold.",
    "questions": "The open questions.",
    "start": "Where to start.",
}


@command(task)
@ID
@options(
    *(click.option(f"--{name}", required=True, callback=not_blank, help=text) for name, text in _HANDOFF_HELP.items())
)
def handoff(task_id: str, **fields: str) -> Result:
    """End a Task with a Follow-up Handoff."""
    return changed(steer.hand_off(caller(), task_id, Handoff(**fields)))


@command(task)
@ID
@click.option("--reason", required=True, callback=not_blank)
def reject(task_id: str, reason: str) -> Result:
    """End a Task as a documented rejection. A measured candidate must have fallen short."""
    return changed(steer.reject(caller(), task_id, reason))


@command(task)
@ID
@click.argument("text", callback=not_blank)
def clarify(task_id: str, text: str) -> Result:
    """Record a clarification. It changes nothing that is judged."""
    return changed(steer.clarify(caller(), task_id, text))


@command(task)
@ID
@click.argument("text", callback=not_blank)
def tell(task_id: str, text: str) -> Result:
    """Answer the agent's question, or put words in its next brief."""
    return changed(steer.tell(caller(), task_id, text))


@command(task, "continue")
@IDS
@click.option("--detach", is_flag=True, help="Leave the new Task running, with the same agent.")
def continue_(ids: tuple[str, ...], detach: bool) -> Result:
    """Make a Task that goes on from one that was handed off, with the same Contract and a fresh budget."""
    return for_each(ids, lambda asker, each: changed(*decisions.go_on(asker, each, detach=detach)))


@command(task)
@ID
@click.option("--reason", default="")
def pause(task_id: str, reason: str) -> Result:
    """Pause a Task. An agent or a Verification at work is broken off."""
    return changed(steer.pause(caller(), task_id, reason))


@command(task)
@ID
def resume(task_id: str) -> Result:
    """Let a waiting Task be run again."""
    return changed(steer.resume(caller(), task_id))


@command(task)
@ID
@click.option("--blocks", type=COUNT, metavar="N")
@options(*(click.option(f"--{name}", type=AMOUNT, metavar="N") for name in ("hours", "gpu-hours", "usd")))
def extend(task_id: str, **more: float | None) -> Result:
    """Add to a Task's budget."""
    return changed(steer.extend(caller(), task_id, {name: amount for name, amount in more.items() if amount}))


@command(task)
@ID
@click.argument("file", type=FILE)
@click.option("--reason", default="")
def supersede(task_id: str, file: Path, reason: str) -> Result:
    """Replace a Task with a linked one, whose Contract is in FILE."""
    from inferforge.ops import define

    return changed(define.supersede(caller(), task_id, file, reason))


@command(task)
@IDS
def accept(ids: tuple[str, ...]) -> Result:
    """Take verified Tasks' Deliverables. For a Plan, that makes the Tasks that it drafted."""
    return for_each(ids, lambda asker, each: decided(decisions.accept(asker, each)))


@command(task)
@IDS
@click.option("--reason", default="")
def abandon(ids: tuple[str, ...], reason: str) -> Result:
    """Give Tasks up. Their records stay."""
    return for_each(ids, lambda asker, each: changed(steer.abandon(asker, each, reason)))
