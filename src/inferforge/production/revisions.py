"""A service's Runtime Profile, revision by revision."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from inferforge.config.forge import Service
from inferforge.config.points import read_document, to_point
from inferforge.config.yamlfile import dump
from inferforge.errors import BadInput, suggest
from inferforge.guard.secrets import refuse_secrets
from inferforge.points.dimensions import plain
from inferforge.points.schema import Point
from inferforge.progress import Progress
from inferforge.records.files import write_whole
from inferforge.store.book import Book
from inferforge.tasks.contract import Commits
from inferforge.tasks.events import Event
from inferforge.tasks.life import HARNESS
from inferforge.workspace.root import CONFIG, Workspace


class Revision(Event, frozen=True):
    """What a service runs from now on. It is stored: add fields with defaults, and change none."""

    number: int
    point: Point | None
    commits: Commits = {}
    task: str | None = None  # the Release that brought it
    restores: int | None = None  # the revision that a rollback went back to

    @property
    def origin(self) -> int:
        """The revision as which its Point and commits first ran."""
        return self.restores or self.number


def book(workspace: Workspace, service: str) -> Book[Revision]:
    return Book(workspace.store, f"services/{service}", Revision)


def declared(workspace: Workspace, service: str) -> Service:
    services = workspace.settings().services
    if service not in services:
        hint = suggest(service, services) or f"Declare it under services in {CONFIG}."
        raise BadInput(f'there is no service "{service}".', hint)
    return services[service]


@contextmanager
def blaming(workspace: Workspace, service: str) -> Iterator[None]:
    """A service that is only declared needs few settings, so each is checked where it is used."""
    with read_document(Path(os.path.relpath(workspace.root / CONFIG))).blame("services", service):
        if not re.fullmatch(r"\w[\w.-]*", service):
            raise BadInput(f'"{service}" cannot name a service.', "Use letters, digits, _ and -.")
        yield


def recorded(workspace: Workspace, service: str) -> list[Revision]:
    """Each attempt at a first Release records revision 1, and the last record holds."""
    return list({each.number: each for each in book(workspace, service).events()}.values())


def history(workspace: Workspace, service: str) -> list[Revision]:
    """Oldest first, and never empty. Until a Release has replaced it, revision 1 is what `point` and `base` say."""
    known = recorded(workspace, service)
    return known if known[1:] else [_first(workspace, declared(workspace, service))]


def releases(known: list[Revision]) -> dict[int, str]:
    """By revision, the Release that first brought its Point and commits."""
    brought = {each.number: each.task for each in known}
    return {each.number: task for each in known if (task := brought.get(each.origin))}


def current(workspace: Workspace, service: str) -> Revision:
    return history(workspace, service)[-1]


def point_file(service: str, name: int | str) -> Path:
    """From the workspace's root. `name` is a revision's number, or "current"."""
    return Path("profiles", service, f"{name}.yaml")


def as_file(service: str, revision: Revision) -> bytes:
    about = [f"{service}, revision {revision.origin}", *(f"{repo}: {at}" for repo, at in revision.commits.items())]
    return "".join([*(f"# {line}\n" for line in about), dump(plain(revision.point))]).encode()


def record(workspace: Workspace, service: str, revision: Revision) -> None:
    """Make it the last revision, if it is new, and write its Point for later Tasks to name. It is safe to repeat."""
    book(workspace, service).update(HARNESS, lambda known: [revision] * (not known or known[-1].event != revision))
    write_points(workspace, service)


def write_points(workspace: Workspace, service: str) -> None:
    known = recorded(workspace, service)
    for name, revision in (*((str(each.number), each) for each in known), *(("current", each) for each in known[-1:])):
        path = workspace.root / point_file(service, name)
        if revision.point and (revision is known[-1] or not path.exists()):
            write_whole(path, as_file(service, revision))


def _first(workspace: Workspace, service: Service) -> Revision:
    repos, point = workspace.repos, None
    if service.point:
        document = read_document(Path(os.path.relpath(workspace.root / service.point)))
        with document.blame():
            refuse_secrets(plain(point := to_point(document.data)))
    commits = {name: repos.pin_base(repos.fetched(name, Progress()), ref) for name, ref in service.base.items()}
    return Revision(1, point, commits)
