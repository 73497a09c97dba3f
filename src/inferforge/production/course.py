"""From a service's settings to the Course of one Release or rollback, and to the words that a person approves."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from inferforge.config.forge import Service
from inferforge.errors import BadInput, ForgeError, placed
from inferforge.guard.secrets import redact, refuse_secrets, secret_values
from inferforge.load.endpoint import parse_url
from inferforge.points.dimensions import show_value
from inferforge.points.units import seconds, show_duration
from inferforge.points.watch import parse_watch
from inferforge.production import gauges, revisions
from inferforge.production.commands import files_in, fill, placeholders
from inferforge.production.revisions import Revision
from inferforge.production.succession import check_follows, earlier, served
from inferforge.records.blobs import digest, fingerprint
from inferforge.tasks.rollout import Course, Step, Watch
from inferforge.tasks.state import Task
from inferforge.workspace.root import Workspace

STEPS = (5.0, 25.0, 100.0)
WATCHED = {"error_rate": "error_rate <= 1%", "restarts": "restarts <= 0"}  # unless `watch` has its own limit


class Proposal(NamedTuple):
    course: Course
    present: Revision
    text: str

    @property
    def subject(self) -> str:
        return fingerprint([self.course, self.text])


def handed_file(workspace: Workspace, task_id: str, revision: Revision) -> Path:
    """The Point file that a command is given."""
    return workspace.task_runs(task_id) / f"revision-{revision.origin}.yaml"


def target(course: Course, task_id: str) -> Revision:
    """The revision that the service has once the Course is done."""
    return Revision(course.replaces + 1, course.point, course.commits, task_id, course.restores)


def of_release(workspace: Workspace, task_id: str, name: str, evaluation: Task) -> Proposal:
    service, history = revisions.declared(workspace, name), revisions.history(workspace, name)
    now, vault = history[-1], workspace.repos.vault
    new = Revision(now.number + 1, evaluation.candidate, now.commits | evaluation.commits)
    with revisions.blaming(workspace, name):
        steps = tuple(
            Step(percent, _command(workspace, task_id, name, "canary", new, percent)) for percent in _percents(service)
        )
        course = _course(workspace, task_id, name, now, new, steps)
    check_follows(evaluation, name, history, lambda repo, old, later: vault(repo).is_ancestor(old, later))
    title = f"release Evaluation {evaluation.id} to {name}, as revision {new.number} in place of {now.number}"
    notes = _cautions(service, course, now, evaluation)
    return Proposal(course, now, "\n".join([title, *_lines(course, now), *(f"Note: {note}" for note in notes)]))


def of_rollback(workspace: Workspace, task_id: str, name: str) -> Proposal:
    service, history = revisions.declared(workspace, name), revisions.history(workspace, name)
    now, old = history[-1], earlier(name, history)
    with revisions.blaming(workspace, name):
        course = _course(workspace, task_id, name, now, old)
    lines = [f"roll {name} back from revision {now.number} to revision {old.number}", *_lines(course, now)]
    if now.restores and not placeholders(service.rollback or ""):
        lines.append("Note: the last change was a rollback too, and the command is not told where to go.")
    return Proposal(course, now, "\n".join(lines))


def _course(
    workspace: Workspace, task_id: str, name: str, now: Revision, to: Revision, steps: tuple[Step, ...] = ()
) -> Course:
    """With no steps it is a rollback: its way back leads to `to`, and nothing is watched."""
    service = revisions.declared(workspace, name)
    back = _command(workspace, task_id, name, "rollback", now if steps else to, 0)
    return Course(
        service=name,
        replaces=now.number,
        point=to.point,
        commits=to.commits,
        rollback=back,
        timeout=seconds(service.timeout, ("timeout",)),
        steps=steps,
        watch=_watch(service) if steps else None,
        restores=None if steps else to.number,
        scripts=_scripts(workspace, *(step.command for step in steps[:1]), back),
    )


def _percents(service: Service) -> Sequence[float]:
    steps = service.steps or STEPS
    if steps[-1] != 100 or any(a >= b for a, b in pairwise(steps)):
        raise BadInput("steps are percents that rise, and end at 100.", "Write them like [5, 25, 100].", at=("steps",))
    if steps[1:] and service.canary and "percent" not in placeholders(service.canary):
        hint = "Add {percent}; or, to replace everything at once, write steps: [100]."
        raise BadInput("the canary command is not told how much traffic to take.", hint, at=("canary",))
    return steps


def _command(workspace: Workspace, task_id: str, name: str, key: str, revision: Revision, percent: float) -> str:
    """Its placeholders describe `revision`: what the service is to run once the command is done."""
    point, commits = revision.point, revision.commits
    values = {
        "service": name,
        "task": task_id,
        "percent": f"{percent:g}",
        "revision": str(revision.origin),
        "image": (point.runtime.image or "") if point else None,
        "point": str(handed_file(workspace, task_id, revision).relative_to(workspace.root)) if point else None,
        "commits": ",".join(f"{repo}={at}" for repo, at in commits.items()),
        **{f"commit.{repo}": commits.get(repo) for repo in workspace.repos.all()},
    }
    if not re.fullmatch(r"(\w[\w./:@+-]*)?", image := values["image"] or ""):
        # An agent may have chosen it, and a script may hand it on to ssh, or take it for an option.
        raise ForgeError(
            f"{show_value(image)} is not the name of an image.", "Evaluate a Point that has one.", rule="G4"
        )
    with placed(key):
        if not (written := getattr(revisions.declared(workspace, name), key)):
            raise BadInput(f"{name} has no {key} command.", "Add one: docs/release.md says what it must do.")
        if redact(command := fill(written, values), secret_values(os.environ)) != command:
            hint = 'Write "$NAME" in its place, and export that where you run iforge.'
            raise BadInput(f"{key} holds a secret, which must not reach a record.", hint, rule="G5")
    return command


def _watch(service: Service) -> Watch:
    source, own = gauges.source(service), {gate.metric for gate in parse_watch(service.watch, "watch")}
    if not (source.urls or source.prometheus):
        raise BadInput("nothing says where the service's metrics are.", "Add metrics: URL. No Release goes unwatched.")
    for key in ("metrics", "replicas", "canary_metrics", "prometheus", *["url"] * (service.url in source.urls)):
        written = getattr(service, key) or ()
        for url in [written] if isinstance(written, str) else written:
            with placed(key):
                refuse_secrets({key: url})
                parse_url(url)
    if same := set(service.canary_metrics) & {service.metrics} if not service.replicas else ():
        hint = "Give the address of the canary's own server, or leave it out."
        raise BadInput(f"{min(same)} has the metrics of the whole service.", hint, at=("canary_metrics",))
    hold, patience, gap = (seconds(getattr(service, key), (key,)) for key in ("hold", "patience", "max_gap"))
    added = tuple(limit for metric, limit in WATCHED.items() if metric not in own)
    return Watch(
        limits=(*service.watch, *added),
        added=added,
        requests=service.min_requests,
        warm_up=seconds(service.warm_up or hold / 10, ("warm_up",)),
        hold=hold,
        patience=patience,
        max_gap=gap,
        urls=tuple(source.urls),
        canary=service.canary_metrics,
        prometheus=source.prometheus,
        selector=source.selector,
        key_env=source.key_env,
    )


def _scripts(workspace: Workspace, *commands: str) -> dict[str, str]:
    return {word: digest(path.read_bytes()) for each in commands for word, path in files_in(each, workspace.root)}


def _time(span: float) -> str:
    return show_duration(span) if span >= 10 else f"{span:.3g} s"


def _lines(course: Course, now: Revision) -> Iterator[str]:
    changes = [
        f"{name}: {show_value(old)} → {show_value(new)}" for name, (old, new) in served(now.point, course.point).items()
    ]
    changes += ["the Point: production's is not declared"] * bool(course.point and not now.point)
    for repo, at in course.commits.items():
        changes.append(
            f"{repo}: " + (f"stays at {at}" if (was := now.commits.get(repo)) == at else f"{was or '?'} → {at}")
        )
    yield from ("Changes:", *(f"  {line}" for line in changes or ["none"]))
    yield f"Commands, each for at most {_time(course.timeout)}:"
    yield from (f"  {step.percent:>3g}%  {step.command}" for step in course.steps)
    yield f"  back  {course.rollback}"
    if watch := course.watch:
        whole = ", ".join(watch.urls) or f"{watch.prometheus} {{{watch.selector}}}"
        least = f"{_time(watch.hold)} and {watch.requests:,} requests"
        yield f"After {_time(watch.warm_up)} to warm up, each step is watched for at least {least}:"
        yield from (f"  {limit}{', if it is reported' * (limit in watch.added)}" for limit in watch.limits)
        yield from [f"  the canary at {', '.join(watch.canary)}"] * bool(watch.canary)
        yield f"  the service at {whole}"
        yield "It goes back by itself if:"
        yield f"  a limit is broken, a command fails, or metrics are missing for {_time(watch.max_gap)}"
        yield f"  a step cannot be judged in {_time(watch.hold + watch.patience)}"


def _cautions(service: Service, course: Course, now: Revision, evaluation: Task) -> Iterator[str]:
    told, changes = placeholders(service.canary or ""), served(now.point, course.point)
    unseen = [name for name in changes if name in served(now.point, evaluation.baseline)]
    if unseen := unseen + [repo for repo, at in evaluation.origin.items() if at != now.commits.get(repo, at)]:
        yield f"the Evaluation's baseline was not production's in {', '.join(unseen)}."
    if untested := [repo for repo in now.commits if repo not in evaluation.commits]:
        yield f"it was not evaluated with production's {', '.join(untested)}."
    untold = [name for name in changes if "point" not in told and not (name == "runtime.image" and "image" in told)]
    if not ("runtime.image" in changes and told & {"image", "point"}):
        moved = (
            repo for repo, at in evaluation.commits.items() if at != now.commits.get(repo, evaluation.origin[repo])
        )
        untold += [repo for repo in moved if not told & {"commits", f"commit.{repo}"}]
    if untold:
        yield f"no placeholder tells the canary command of the change in {', '.join(untold)}."
    if "image" in told and course.point and not course.point.runtime.image:
        yield "the Point has no image, so {image} is empty."
    if course.steps[1:] and not service.canary_metrics:
        yield "with no canary_metrics, the canary is judged by how the whole service changes, which is less sharp."
