"""What a command answers once it has changed, decided on or run a Task."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from inferforge.cli.common import Result, caller
from inferforge.cli.tasks_view import HOTFIX, recalled_lines, task_rows
from inferforge.cli.terminal import clean, to_type
from inferforge.cli.verdicts import verdict_lines
from inferforge.ops import views
from inferforge.ops.caller import Caller
from inferforge.tasks import reviews
from inferforge.tasks.events import BlockResult
from inferforge.tasks.state import Task

if TYPE_CHECKING:
    from inferforge.ops.plans import Outcome

EXITS = {"verified": 0, "delivered": 0, "handed_off": 3, "waiting": 5}


def changed(task: Task, step: str = "") -> Result:
    asker = caller()
    if task.state == "running":
        from inferforge.delivery.detached import is_awaited

        step = f"iforge logs -f {task.id}" if is_awaited(asker.workspace, task.id) else step
    view = views.located(asker, views.brief(task, asker.workspace) | ({"next": step} if step else {}), task)
    return Result(view, lambda: task_rows([view], steps=True))


def ended(task_id: str, result: BlockResult) -> Result:
    from inferforge.loop.brief import after_block
    from inferforge.ops import blocks

    found = blocks.end_block(caller(), task_id, result)
    return Result(views.brief(found), lambda: clean(after_block(found)).splitlines())


def offered(task: Task) -> list[str]:
    """How to go on, if it is a Plan whose drafts wait for a person, or a Diagnosis that has passed."""
    if task.contract.type == "online_diagnosis" and task.state == "verified" and task.contract.service:
        return [
            to_type("Its findings are in", f"iforge report {task.id}"),
            to_type("Mend what it found", HOTFIX.format(task.id)),
        ]
    if not task.contract.delivers_drafts:
        return []
    from inferforge.ops import plans
    from inferforge.team.folder import restore

    if not plans.is_offered(task):
        return []
    steps = {"See the Tasks": "graph drafts {}", "Make them": "approve {}", "Send it back": "deny {} --reason …"}
    return [
        f"No Task is made yet. The plan, and drafts to edit: {clean(restore(caller().workspace, task))}",
        *(to_type(words, f"iforge {step.format(task.id)}") for words, step in steps.items()),
    ]


def decided(result: "Task | Outcome | dict[str, Any]") -> Result:
    if isinstance(result, Task):
        return changed(result)
    if isinstance(result, dict):
        from inferforge.cli.drafts_view import proposal_lines

        return Result(result, lambda: proposal_lines(result))
    plan, approval, tasks = result
    briefs = [views.introduced(caller(), each) for each in tasks]
    line = f"Plan {plan.id} is approved, {'as you edited it' if approval.edited else 'unedited'}. Its Tasks:"
    value = views.brief(plan) | {"edited": approval.edited, "tasks": briefs}
    step = to_type("Next", "iforge graph run")
    return Result(value, lambda: [line, *task_rows(briefs), *recalled_lines(briefs), step])


def outcome_lines(tasks: list[Task]) -> Iterator[str]:
    for task in tasks:
        if last := reviews.latest(task):
            yield from verdict_lines(last, in_review=task.is_in_review)
    yield from ("", *task_rows([views.brief(task) for task in tasks], steps=True))
    yield from (line for task in tasks for line in offered(task))


def worked_on(person: Caller, task: Task, agent: str, *, detach: bool) -> Result:
    """Have an agent work on a Task that was just made."""
    from inferforge.ops import running

    if not detach:
        task = running.run(person, task.id, agent)
        return Result(views.brief(task), lambda: outcome_lines([task]), EXITS.get(task.state, 1))
    running.run_detached(person, [task], agent)
    return with_steps(task, {"Running in the background. Watch": f"iforge logs --follow {task.id}"})


def with_steps(task: Task, steps: dict[str, str]) -> Result:
    view = views.brief(task, caller().workspace)
    return Result(view, lambda: [*task_rows([view]), *(to_type(*step) for step in steps.items())])
