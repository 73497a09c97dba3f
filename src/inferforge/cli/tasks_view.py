"""Tasks, for people to read."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from msgspec.structs import asdict

from inferforge.cli.terminal import indented, one_line, style, table, to_type
from inferforge.cli.verdicts import change_lines, verdict_lines
from inferforge.graph.edges import edge_line
from inferforge.tasks import reviews
from inferforge.tasks.state import Block, Task
from inferforge.tasks.verdict import Verdict
from inferforge.wording import tasks as words
from inferforge.wording.verdicts import describe_point

SHOWN_COMMANDS = 10  # the last of each block
SHOWN_FLAGS, SHOWN_MEMORIES = 3, 15
HOTFIX = "iforge hotfix {} --goal … --may-change … --gate …"


def task_rows(views: Sequence[dict[str, Any]], *, steps: bool = False) -> Iterator[str]:
    rows = [[view["id"], style(view["state"]), view["type"], one_line(view["title"], 70)] for view in views]
    for view, line in zip(views, table(rows), strict=True):
        yield line + f"  {style('flagged')}" * bool(view.get("flagged"))
        if steps:
            yield from (" " * 10 + line for line in _standing(view))


def _standing(view: dict[str, Any]) -> Iterator[str]:
    yield from (one_line(flag.line, 400) for flag in view.get("flags", ())[:SHOWN_FLAGS])
    remarks = []
    if view.get("waits_for") == "approval":
        yield from indented(view["reason"], "")  # whole, as it is what would be approved
    elif view["reason"]:
        remarks.append(view["reason"])
    if view.get("block"):
        remarks.append(f"now: {view['block']}")
    if view.get("best") and view["state"] not in ("verified", "delivered", "rejected"):  # their reason says it
        remarks.append(f"best: {view['best']}")
    if view.get("spent", {}).get("blocks"):
        remarks.append(f"spent: {words.spend(view['spent'], view['budget'])}")
    yield from (style(one_line(remark, 400), "dim") for remark in remarks)
    if view["next"]:
        yield style(view["next"], "command")


def recalled_lines(views: Sequence[dict[str, Any]]) -> Iterator[str]:
    """Each memory once, with the Tasks that it bears on if there are several."""
    whose: dict[Any, list[str]] = {}
    for view in views:
        for memory in view["recalled"]:
            whose.setdefault(memory, []).append(view["id"])
    yield from [style("From the Journal", "bold")] if whose else ()
    for memory, ids in list(whose.items())[:SHOWN_MEMORIES]:
        yield "  " + f"{one_line(' '.join(ids), 45)}: " * (len(views) > 1) + one_line(memory.line, 500)
        yield from [f"    > {one_line(memory.quote, 500)}"] if memory.quote else ()
    if more := len(list(whose)[SHOWN_MEMORIES:]):
        yield f"  {more} more: iforge task context ID"


def _block_lines(block: Block, numbers: Iterator[int]) -> Iterator[str]:
    yield f"{block.number}. {one_line(block.sub_target, 300)}"
    if block.routing.tier:
        yield f"   {block.routing.line}: {block.routing.reason}"
    yield from (f"   {words.run_line(run)}" for run in block.runs)
    yield from (f"   fallback: {text}" for text in words.fallbacks(block))
    yield from [f"   #{next(numbers)} {words.execution(record)}" for record in block.executions][-SHOWN_COMMANDS:]
    yield from [f"   said: {one_line(block.result.handoff, 500)}"] if block.result else ()
    yield f"   {block.handoff or 'still open'}"


def _section(title: str, lines: list[str]) -> list[str]:
    return ["", style(title, "bold"), *(out for line in lines for out in indented(line, "  "))] if lines else []


def overruled_lines(view: dict[str, Any]) -> list[str]:
    lines = [one_line(each["line"], 400) for each in view.get("overruled", ())]
    return _section(
        "Overruled", [*lines[:SHOWN_MEMORIES], *["and more, which --json lists"] * bool(lines[SHOWN_MEMORIES:])]
    )


def deliverable_lines(found: dict[str, Any]) -> Iterator[str]:
    result: Verdict = found["result"]
    yield from (style(one_line(found["title"]), "bold"), f"{found['id']}  {style(found['state'])}")
    yield from _section("Summary", [found["summary"]] if found["summary"] else [])
    yield from _section("Commits" + f", on the branch {found['branch']}" * bool(found["branch"]), words.commits(found))
    yield from _section("Versions", words.versions(found))
    yield from _section("Commands", [*words.commands(found), *map(words.execution, found["commands"])])
    attempts = [f"{each['candidate']}: {each['verdict']}, {each['why']}" for each in found["failed_attempts"]]
    yield from _section("Failed attempts", attempts)
    yield from _section("Reproductions", [", ".join(found["reproductions"])] if found["reproductions"] else [])
    yield from (*verdict_lines(result), "", to_type("Reproduce it", found["reproduce"]))


def task_lines(task: Task, step: str) -> Iterator[str]:
    contract = task.contract
    yield f"{style(one_line(contract.title), 'bold')}"
    links = [f"{word} {other}" for word, other in (("follows", task.supersedes), ("see", task.successor)) if other]
    yield "  ".join([task.id, contract.type, style(task.state), *links])
    yield from indented(task.reason, "")
    yield from _section("Flagged", list(words.flag_lines(task)))
    yield from _section("Retracted", [each.flag.line for each in task.voided if each.flag not in task.flags])
    yield from _section("Goal", [contract.goal, *(f"Clarified: {text}" for text in task.clarifications)])
    yield from _section("Edges", list(map(edge_line, task.edges)))
    yield from _section("Point", [describe_point(task.baseline)] if task.baseline else [])
    yield from _section("Starting Context", [f"{item.text}  ({item.status}, {item.source})" for item in task.context])
    yield from _section(
        "Repos", [f"{name} from {commit[:10]}" for name, commit in (task.start or contract.context.base).items()]
    )
    yield from _section("Scope", words.scope_lines(contract))
    yield from _section("Acceptance", words.gate_lines(task))
    yield from _section("Spent", [line] if (line := words.spend(task.spent, task.budget)) else [])
    numbers = count(1)
    yield from _section("Loop Blocks", [line for block in task.blocks for line in _block_lines(block, numbers)])
    yield from _section("Told", [text for _, text in task.told])
    yield from _section("Summary", [task.summary] if task.summary else [])
    last = reviews.latest(task)
    if task.request and task.state == "waiting":
        yield from _section("Waits for your approval to", [task.request.action])
    if task.baseline and not (last and last.changes == task.changes):
        yield from _section("Candidate", change_lines(task.baseline, task.changes))
    if task.handoff:
        yield from _section("Follow-up Handoff", [f"{name}: {text}" for name, text in asdict(task.handoff).items()])
    if last:
        yield from verdict_lines(last, in_review=task.is_in_review)
    if step:
        yield from ("", to_type("Next", step))


def shortcut_lines(status: dict[str, Any]) -> Iterator[str]:
    """The fewest commands that do what `status` asks for row by row."""
    steps = {item["id"]: item["next"] or "" for group in ("needs_you", "ended") for item in status[group]}

    def due(start: str) -> list[str]:
        return [name for name, step in steps.items() if step.startswith(f"iforge {start} {name}")]

    rows = [["iforge task show ID; iforge task diff ID", "the evidence, and the change"]] * bool(status["needs_you"])
    if (verified := due("task accept"))[1:]:
        rows.append([f"iforge task accept {' '.join(verified)}", "accept them all"])
    for item in status["needs_you"]:
        if (item["type"], item["state"]) == ("online_diagnosis", "verified"):
            rows.append([HOTFIX.format(item["id"]), "mend what it found"])
    for item in status["open"]:
        if item["type"] == "release" and (item["next"] or "").startswith("iforge task accept"):
            rows.append([f"iforge release {item['id']}", "accept its Evaluation, see the rollout, and approve it"])
    if handed_off := due("task continue"):
        rows.append([f"iforge task continue {' '.join(handed_off)} --detach", "go on at once, with a fresh budget"])
    if due("run")[1:] or (not status["running"] and any(not item["reason"] for item in status["open"])):
        rows.append(["iforge graph run --detach", "run all that can go on"])
    yield from (*table([[style(line, "command"), meaning] for line, meaning in rows]), "") if rows else ()
