"""What a person is asked about one Task, with the evidence for it."""

from typing import NamedTuple

from inferforge.ops import decisions, exhibits, plans
from inferforge.ops.caller import Caller
from inferforge.ops.exhibits import Document
from inferforge.tasks import reviews
from inferforge.tasks.state import Task
from inferforge.tasks.verdict import Verdict

_ASKS = {
    "approval": "Approve or deny",
    "answer": "Answer its question",
    "repair": "Needs a repair",
    "resume": "Paused",
    "verified": "Accept the result",
    "open": "Cannot start",
}


class Case(NamedTuple):
    task: Task
    ask: str
    choices: list[str]
    seen: str  # a decision is taken only if this still holds
    judged: Task  # whose verdict it is
    verdict: Verdict | None
    documents: list[Document]
    offer: decisions.Offer


def judged_for(caller: Caller, task: Task) -> Task:
    """The Task itself; but a Release rests on its Evaluation's verdict."""
    imported = (caller.read(each.task) for each in task.imports if task.is_rollout)
    return next((each for each in imported if each.contract.type == "evaluation"), task)


def case_of(caller: Caller, task: Task) -> Case:
    seen, choices = decisions.question(caller, task), decisions.choices(caller, task)  # before the drafts are read
    ask = "Review it" if task.is_in_review else _ASKS.get(task.waits_for or task.state, "Stopped")
    ask, offer = "Approve the plan" if plans.is_offered(task) else ask, decisions.offer(caller, task)
    choices = [each for each in choices if each != "approve" or not offer.fault]
    verdict = reviews.latest(judged := judged_for(caller, task))
    documents = exhibits.documents(caller, verdict) if verdict else []
    return Case(task, ask, choices, seen + offer.gist, judged, verdict, documents, offer)
