"""What may be released: exactly what an Integration made and an Evaluation then passed (R5)."""

from collections.abc import Callable, Iterable

from inferforge.errors import ForgeError, Waiting
from inferforge.graph.constraints import Constrained
from inferforge.graph.edges import reach
from inferforge.tasks.life import goal_met
from inferforge.tasks.state import ENDINGS, Task

Load = Callable[[str], Task]


def upstream(task: Task, load: Load) -> list[Task]:
    """Each Task that it imports, directly or not, nearest first."""
    return [load(each) for each in reach(task.id, lambda node: [each.task for each in load(node).imports])][1:]


def evaluation_of(release: Task, load: Load) -> Task:
    found = [source for each in release.imports if (source := load(each.task)).contract.type == "evaluation"]
    if len(found) != 1:
        message = f"a Release imports one Evaluation, and this imports {len(found) or 'none'}."
        hint = f"iforge graph {'unlink' if found else 'link'} EVALUATION {release.id} --kind handoff"
        raise ForgeError(message, hint, rule="R5")
    return found[0]


def check_chain(release: Task, load: Load) -> None:
    """Raise if it could never start, however its imports turn out."""
    evaluation = evaluation_of(release, load)
    if all(load(each.task).contract.type != "integration" for each in evaluation.imports):
        hint = f"iforge graph link INTEGRATION {evaluation.id}" * evaluation.is_to_start
        hint = hint or "Evaluate an Integration, and import that Evaluation."
        raise ForgeError("this Release's Evaluation imports no Integration.", hint, rule="R5")


def integration_of(evaluation: Task, load: Load) -> Task | None:
    """The verified Integration whose very commits and Point it judged."""
    for source in (load(each.task) for each in evaluation.imports):
        is_same = (source.commits, source.candidate) == (evaluation.commits, evaluation.candidate)
        if source.contract.type == "integration" and source.is_verified and is_same:
            return source
    return None


def check_unflagged(task: Task, refusal: str) -> None:
    if task.flags:
        message = f"{refusal} Task {task.id}, which is flagged: {task.flags[0].line}."
        raise ForgeError(message, f"See how that clears: iforge task show {task.id}", rule="V5")


def check_releasable(evaluation: Task, load: Load, constraints: Iterable[Constrained]) -> None:
    """Raise unless its candidate may go to production. Waiting means that only a person's acceptance is missing."""
    name = f"Evaluation {evaluation.id}"
    for each_task in (*reversed(upstream(evaluation, load)), evaluation):
        if each_task.state not in ENDINGS:  # what rests on a rejection or a Handoff has a flag of its own
            check_unflagged(each_task, "nothing may be released that rests on")
    if not (evaluation.is_verified and goal_met(evaluation)):
        raise ForgeError(f"{name} has not passed: it is {evaluation.state}.", rule="R5")
    if all(check.kind in ("review", "citations") for check in evaluation.contract.verification.values()):
        raise ForgeError(f"{name} measured nothing.", "Supersede it with one that has checks.", rule="R5")
    if not (integration := integration_of(evaluation, load)):
        message = f"what {name} judged is not exactly the commits and Point of a verified Integration."
        raise ForgeError(message, "Evaluate one Integration, at its own Point, and nothing beside it.", rule="R5")
    for source in upstream(evaluation, load):
        if source.state == "abandoned" and (source.changes or source.commits != source.start):
            hint = "Integrate and evaluate again without it."
            raise ForgeError(f"{name} builds on Task {source.id}, which was abandoned.", hint, rule="R5")
    for each in constraints:
        is_bound = any(each.binds(task.contract.workstream) for task in (evaluation, integration))
        if is_bound and not each.is_judged_by(evaluation.contract):
            hint = f"Evaluate it again, with the gate {each.gate}."
            raise ForgeError(f"{name} did not judge constraint {each.id}: {each.text}", hint, rule="R5")
    if evaluation.state != "delivered":
        raise Waiting(f"{name} has passed, and is not yet accepted.", f"iforge task accept {evaluation.id}", rule="T7")
