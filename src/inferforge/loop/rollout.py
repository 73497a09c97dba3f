"""A Release of a service, or a rollback: the harness's own Loop Blocks, one for each command (G4)."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from inferforge.errors import ForgeError
from inferforge.graph.edges import EXTERNAL, REPO
from inferforge.graph.release import check_releasable, evaluation_of
from inferforge.journal.retraction import settle
from inferforge.launch.base import Ending, Run, Spec, nap
from inferforge.launch.local import LocalLauncher
from inferforge.loop.exposure import under_way, unwatched
from inferforge.loop.follower import Follower, Watching
from inferforge.loop.holding import is_heard
from inferforge.production import course as courses
from inferforge.production import holding, revisions
from inferforge.production.course import Proposal
from inferforge.progress import Progress
from inferforge.records.files import locked, write_whole
from inferforge.store.constraints import constraints
from inferforge.tasks import events
from inferforge.tasks.events import AnyEvent, Closed, Edge, Linked, Moved, Routing
from inferforge.tasks.holding import Elsewhere
from inferforge.tasks.life import HARNESS
from inferforge.tasks.rollout import BACK, EXECUTOR, Before, Course
from inferforge.tasks.state import Task
from inferforge.workspace.root import Workspace

MAX_OUTPUT = 1 << 20  # the end of a command's output that is kept
PROFILES = f"{REPO}profiles"
_ROUTING = Routing(EXECUTOR, "only an approved step changes production")


class _Recalled(Exception):
    pass


class _Listening(Progress):
    """Passes progress on, and breaks off the work once a person asks for the rollback."""

    def __init__(self, workspace: Workspace, task_id: str, inner: Progress) -> None:
        self._follower, self._inner = Follower(workspace, task_id), inner

    def status(self, text: str) -> None:
        self._inner.status(text)
        if (task := self._follower.look()) and task.rollout.back:
            raise _Recalled


def step(workspace: Workspace, task: Task, progress: Progress) -> Task:
    """Take the next step of a running Task."""
    rollout = task.rollout
    if not (course := rollout.course):
        return _begin(workspace, task, progress)
    try:
        if rollout.run:
            return _attend(workspace, task, course, progress)
        if rollout.is_done or rollout.is_back:
            return _end(workspace, task, course)
        if rollout.next_percent is not None:
            return workspace.store.update(task.id, HARNESS, _next_command)
        return _watch(workspace, task, course, progress)
    except Elsewhere:
        raise
    except BaseException:
        progress.step(f"warning: {unwatched(task)}")
        raise


def propose(workspace: Workspace, task: Task) -> Proposal:
    """What it would do, as things are now. Raises if it may not."""
    store, service = workspace.store, task.contract.service or ""
    if other := under_way(store).get(service):
        message = f"Task {other.id} is changing {service}, and only one may at a time."
        raise ForgeError(message, f"When it has ended: iforge run {task.id}", rule="G4")
    if task.contract.type != "release":
        return courses.of_rollback(workspace, task.id, service)
    if checks := [name for name, each in task.contract.verification.items() if each.kind != "review"]:
        message = f"a Release is judged by the watch of {service}, so its check {checks[0]} would never run."
        raise ForgeError(message, f"Move that to the Evaluation, and: iforge task supersede {task.id} FILE", rule="R5")
    settle(store, task)
    evaluation = evaluation_of(task, load := cache(store.load))
    check_releasable(evaluation, load, constraints(store))
    return courses.of_release(workspace, task.id, service, evaluation)


def _begin(workspace: Workspace, task: Task, progress: Progress) -> Task:
    store = workspace.store

    def if_running(*added: AnyEvent) -> Task:
        return store.update(task.id, HARNESS, lambda now: added if now.state == "running" else ())

    try:
        wanted = propose(workspace, task)
        if wanted.subject not in task.decisions:
            again = "what was approved has changed, so it asks again to " * bool(task.decisions)
            return if_running(
                events.Requested(wanted.subject, wanted.text), Moved("waiting", again + wanted.text, "approval")
            )
        course = wanted.course
        for name in course.commits:  # its commands find them in the vault, and another clone may have made them
            workspace.repos.catch_up(name)
        before = holding.survey(course, Watching(workspace, task.id, progress)) if course.watch else Before()
        with locked(store.lock("services") / course.service):
            if propose(workspace, task).subject != wanted.subject:
                return store.load(task.id)
            revisions.record(workspace, course.service, wanted.present)
            undone = [wanted.present.task] if course.restores and wanted.present.task else []
            return if_running(
                events.Embarked(wanted.subject, course, before),
                events.Used(wanted.subject),
                *(Linked(Edge(each, task.id, "control", does="triggers"), "it undoes that") for each in undone),
                Linked(Edge(PROFILES, task.id, "state"), f"it starts from revision {course.replaces}"),
                Linked(Edge(task.id, EXTERNAL + course.service, "control", does="triggers"), "it runs its commands"),
            )
    except ForgeError as error:
        return if_running(Moved("waiting", f"nothing was changed: {error}", "repair"))


def _next_command(task: Task) -> Iterator[AnyEvent]:
    rollout, course, percent = task.rollout, task.rollout.course, task.rollout.next_percent
    assert course and percent is not None
    if task.block:
        yield Closed(rollout.back or "passed")
    if rollout.back:
        number = course.restores or course.replaces
        yield events.Opened(f"Roll {course.service} back to revision {number}", "the command succeeds", _ROUTING)
    else:
        goal = f"Put revision {course.replaces + 1} on {percent:g}% of {course.service}, and watch it"
        yield events.Opened(goal, "every limit holds on enough requests, or it must go back", _ROUTING)
    yield events.Shifting(f"step-{task.clock}", percent)


def _attend(workspace: Workspace, task: Task, course: Course, progress: Progress) -> Task:
    """Start the recorded run or attach to it, and record how it ends. It outlives its driver."""
    rollout, launcher = task.rollout, LocalLauncher(workspace.exec_runs(task.id))
    is_back = rollout.percent == BACK
    command = course.rollback if is_back else course.steps[rollout.passed].command
    assert rollout.run
    if all(each.id != rollout.run for each in launcher.runs()):
        if rollout.back and not is_back:
            return workspace.store.append(task.id, HARNESS, events.Shifted("it was never started"))
        is_undoing = is_back and not course.restores
        aim = revisions.recorded(workspace, course.service)[-1] if is_undoing else courses.target(course, task.id)
        write_whole(courses.handed_file(workspace, task.id, aim), revisions.as_file(course.service, aim))
    progress.step(f"{course.service}, {'back' if is_back else f'{rollout.percent:g}%'}: {command}")
    run = launcher.start(rollout.run, Spec(argv=["sh", "-c", command], cwd=str(workspace.root)))
    ending = _outwait(run, course.timeout, progress if is_back else _Listening(workspace, task.id, progress))
    code, output = None if ending.stopped else ending.code, run.tail(MAX_OUTPUT)
    how = "was stopped" if ending.stopped else str(ending)
    how = f"did not end in {course.timeout:g} s" if ending.stopped and ending.seconds >= course.timeout else how
    said = run.output(1).strip()[:200]
    fault = "" if code == 0 else f"`{command}` {how}{': ' * bool(said)}{said}"
    blob = workspace.store.journal.blobs.put(output.encode())
    done: list[AnyEvent] = [
        events.Executed(command, str(workspace.root), task.commits, code, ending.seconds, blob),
        events.Shifted(fault),
    ]
    if is_back and fault:
        alarm = (
            f"THE ROLLBACK OF {course.service} FAILED, and nobody knows what it runs: {fault}. Mend the cause, and: "
            f"iforge run {task.id}. Or put it right by hand, and: iforge task abandon {task.id}. Why: {rollout.back}"
        )
        progress.step(f"error: {alarm}")
        done += [Closed(fault), Moved("waiting", alarm, "repair")]
    return workspace.store.append(task.id, HARNESS, *done)


def _outwait(run: Run, timeout: float, progress: Progress) -> Ending:
    """Unlike a server, it is left to finish when its driver is interrupted."""
    began = time.monotonic()
    with suppress(_Recalled, Elsewhere):  # it must not run on over what another clone does now
        while not run.ending() and run.age < timeout:
            progress.status(f"{run.age:.0f} s: {run.output(1).strip()[:200] or 'working'}")
            nap(time.monotonic() - began)
    run.stop()
    return run.ending() or Ending(None)


def _watch(workspace: Workspace, task: Task, course: Course, progress: Progress) -> Task:
    percent = course.steps[task.rollout.passed].percent
    try:
        watched = holding.hold(course, task.rollout.before, percent, _Listening(workspace, task.id, progress))
    except _Recalled:
        return workspace.store.load(task.id)
    if not watched.fault and percent < 100 and workspace.store.sharing.team and not is_heard(workspace):
        progress.step(f"{course.service} stays watched at {percent:g}%, as the next step needs the team's remote")
        return workspace.store.load(task.id)
    if watched.fault:
        watched = events.Watched(watched.readings, watched.seconds, f"at {percent:g}%, {watched.fault}")
    progress.step(f"{course.service}: {watched.fault or f'every limit holds at {percent:g}%'}")
    lines = [each.line for each in watched.readings if each.line not in watched.fault]
    closed = Closed("; ".join([watched.fault or "passed", *lines]))
    return workspace.store.append(task.id, HARNESS, watched, closed)


def _end(workspace: Workspace, task: Task, course: Course) -> Task:
    rollout, name = task.rollout, course.service
    closed: list[AnyEvent] = [Closed("rolled back" if rollout.is_back else "passed")] * bool(task.block)
    if not rollout.is_done:
        reason = f"{name} was rolled back to revision {course.replaces}: {rollout.back}"
        return workspace.store.append(task.id, HARNESS, *closed, Moved("rejected", reason))
    revisions.record(workspace, name, revision := courses.target(course, task.id))
    reason = f"{name} runs revision {revision.number}"
    reason += f", which restores revision {course.restores}" if course.restores else ""
    reason += f": {revisions.point_file(name, revision.number)}" if revision.point else ""
    wrote = Linked(Edge(task.id, PROFILES, "state"), f"revision {revision.number} of {name}")
    return workspace.store.append(task.id, HARNESS, *closed, wrote, Moved("verified", reason))
