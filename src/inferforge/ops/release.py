"""Releasing to a service, rolling it back, and seeing what it has run. Each change is a person's decision (G4)."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from inferforge.delivery.linking import importers
from inferforge.errors import BadInput, ForgeError, Waiting, suggest
from inferforge.graph.release import check_releasable, evaluation_of
from inferforge.loop import rollout
from inferforge.loop.exposure import under_way
from inferforge.ops import running, steer
from inferforge.ops.caller import Caller, operation
from inferforge.ops.rollout import follow, set_going
from inferforge.production import course, revisions
from inferforge.production.succession import served
from inferforge.records.files import locked
from inferforge.store.constraints import constraints
from inferforge.store.store import new_id
from inferforge.tasks.contract import Context, Contract, Import
from inferforge.tasks.events import AnyEvent, Decided, Moved, Recalled
from inferforge.tasks.holding import elsewhere, where
from inferforge.tasks.life import ANYONE, HARNESS
from inferforge.tasks.state import UNFINISHED, Task
from inferforge.team import exchange
from inferforge.workspace.root import CONFIG


@operation("person")
def release(caller: Caller, task_id: str, service: str | None = None) -> Task:
    """Take a Release as far as it can go: to its approval, or, with that, to its end. Given an Evaluation, make one."""
    store, task = caller.store, caller.store.load(task_id)
    if task.contract.type == "evaluation":
        task = _release_of(caller, task, service or _only_service(caller, task))
    elif not task.is_rollout:
        hint = "Name an Evaluation that has passed, or a Release that has a service."
        raise ForgeError(f"Task {task.id} is of type {task.contract.type}, and cannot be released.", hint, rule="R5")
    elif service not in (None, task.contract.service):
        raise BadInput(f"Task {task.id} is for {task.contract.service}.", "Leave out --service.")
    elif task.state == "open" and task.contract.type == "release":
        _accept(caller, evaluation_of(task, store.load), task.id, task.contract.service or "")
    return _go_on(caller, task)


def _only_service(caller: Caller, evaluation: Task) -> str:
    """That of the Release which is planned for it; or else the only one."""
    planned = (each for each in importers(caller.store, evaluation.id) if each.is_rollout and each.state in UNFINISHED)
    names = sorted({each.contract.service or "" for each in planned}) or list(caller.workspace.settings().services)
    if len(names) != 1:
        hint = f"Add --service. {suggest('', names)}" if names else f"Declare one under services in {CONFIG}."
        raise BadInput("no service is named.", hint)
    return names[0]


def _unfinished(caller: Caller, service: str, kind: str) -> Iterator[Task]:
    for row in caller.store.query(lambda index: index.rows(UNFINISHED)):
        if row.type == kind and (task := caller.store.load(row.id)).is_rollout and task.contract.service == service:
            yield task


def _accept(caller: Caller, evaluation: Task, task_id: str, service: str) -> None:
    """To ask for its Release is to accept it; but not if that Release would be refused."""
    with suppress(Waiting):
        check_releasable(evaluation, caller.store.load, constraints(caller.store))
    course.of_release(caller.workspace, task_id, service, evaluation)
    if evaluation.state == "verified":
        steer.accept(caller, evaluation.id)
        caller.progress.step(f"Evaluation {evaluation.id} is accepted")


def _release_of(caller: Caller, evaluation: Task, service: str) -> Task:
    """The one that is there already, or a new one."""
    with locked(caller.store.lock("releases")):
        brought = revisions.current(caller.workspace, service).task
        tasks = [*_unfinished(caller, service, "release"), *([caller.store.load(brought)] if brought else [])]
        found = next((task for task in tasks if any(each.task == evaluation.id for each in task.imports)), None)
        if not found or found.state == "open":
            _accept(caller, evaluation, task_id := found.id if found else new_id(), service)
        if found:
            return found
        theirs = evaluation.contract
        contract = Contract(
            title=f"Release to {service}: {theirs.title}",
            type="release",
            goal=f"{service} runs what Evaluation {evaluation.id} passed, and keeps to its limits.",
            context=Context(
                theirs.context.point, (Import(evaluation.id),), repos=theirs.context.repos, base=theirs.context.base
            ),
            workstream=theirs.workstream,
            service=service,
        )
        return caller.store.create(task_id, contract, caller.actor)


def _go_on(caller: Caller, task: Task) -> Task:
    """A request that is out of date is made again, so that what is shown is what would be done."""
    if task.waits_for == "approval":
        moved = Moved("running", "looking at its settings again")
        with suppress(ForgeError):
            if task.request and task.request.subject == rollout.propose(caller.workspace, task).subject:
                return task
        caller.store.update(task.id, HARNESS, lambda now: [moved] * (now.waits_for == "approval"))
    return running.run(caller, task.id)


@operation("person")
def approve(caller: Caller, shown: Task) -> Task:
    """Approve the very request that was shown, and carry it out."""
    assert shown.request
    decision = Decided(shown.request.subject, approved=True)
    caller.store.append(shown.id, caller.actor, decision, Moved("running", "approved"))
    return running.run(caller, shown.id)


def _await(caller: Caller, task: Task) -> Task:
    """The clone that drives it does the rolling back, once it has heard."""
    exchange.land(caller.workspace, caller.progress, must=True)
    if (task := caller.store.load(task.id)).state == "waiting":
        raise elsewhere(task)
    caller.progress.step(f"Task {task.id} is {where(task)}. If that is down: iforge sync {task.id} --take-over")
    return follow(caller, task)


def _recalled(reason: str) -> Recalled:
    return Recalled(f"a person asked for it{': ' * bool(reason)}{reason}")


@operation("person")
def recall(caller: Caller, task_id: str, reason: str) -> Task:
    """Take back this Release and no other, without waiting for the end of that."""
    store, recalled = caller.store, _recalled(reason)
    task = store.update(store.resolve(task_id), caller.actor, lambda now: [recalled] * (not now.rollout.back))
    return set_going(caller, task.id)


@operation("person")
def roll_back(caller: Caller, service: str, reason: str = "") -> Task:
    """Take back the Release that is under way, whose approval covers that; or else ask to undo the last."""
    store, recalled = caller.store, _recalled(reason)

    def take_back(now: Task) -> list[AnyEvent]:
        if now.rollout.course:
            return [recalled] * now.rollout.can_go_back
        return [Moved("rejected", f"taken back before its first step: {recalled.reason}")] * (now.state == "running")

    begun = [store.update(each.id, caller.actor, take_back) for each in list(_unfinished(caller, service, "release"))]
    if task := under_way(store).get(service):
        task = store.update(task.id, caller.actor, take_back)
        task = _await(caller, task) if store.is_elsewhere(task) else running.run(caller, task.id)
        if task.rollout.back:  # otherwise it had just passed its last step
            return task
    if task := next((each for each in begun if each.rollout.back or each.state == "rejected"), None):
        return store.load(task.id)
    with locked(store.lock("releases")):
        if not (task := next(_unfinished(caller, service, "custom"), None)):
            course.of_rollback(caller.workspace, task_id := new_id(), service)
            goal = reason or f"{service} runs what it ran before its last Release."
            contract = Contract(title=f"Roll back {service}", type="custom", goal=goal, service=service)
            task = store.create(task_id, contract, caller.actor, events=[recalled])
    return _go_on(caller, task)


@operation(*ANYONE)
def services(caller: Caller, name: str | None = None) -> list[dict[str, Any]]:
    """Each one's revisions, oldest first, and the Task that is changing it."""
    workspace, found = caller.workspace, []
    flagged = {row.id: row.flagged for row in caller.store.query(lambda index: index.flagged())}
    for service in [name] if name else workspace.settings().services:
        revisions.declared(workspace, service)
        history = revisions.history(workspace, service)
        times = {record.event.number: record.at for record in revisions.book(workspace, service).records()}
        task = under_way(caller.store).get(service)
        brought_by = revisions.releases(history)
        shown = [
            {
                "number": each.number,
                "at": times.get(each.number) if each.task else None,
                "task": each.task,
                "restores": each.restores,
                "flagged": flagged.get(brought_by.get(each.number, ""), ""),
                "commits": each.commits,
                "changes": {key: new for key, (_, new) in served(before.point, each.point).items()},
                "point": revisions.point_file(service, each.number) if each.point and times else None,
            }
            for before, each in zip([history[0], *history], history, strict=False)
        ]
        changing = task and {"id": task.id, "state": task.state, "now": task.rollout.exposure}
        changing = changing and changing | {"flagged": flagged.get(changing["id"], "")}
        found.append({"name": service, "revision": history[-1].number, "revisions": shown, "under_way": changing})
    return found
