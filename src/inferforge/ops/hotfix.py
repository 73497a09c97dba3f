"""A Hotfix: Code, Integration, Evaluation and Release, from what production itself runs (R5)."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from inferforge.config.text import read_text
from inferforge.config.yamlfile import Document, Located, Unwritten, parse
from inferforge.errors import BadInput, ForgeError, suggest
from inferforge.graph.edges import EXTERNAL
from inferforge.graph.release import evaluation_of
from inferforge.loop.saving import checkpoint
from inferforge.ops import batch
from inferforge.ops.batch import Batch, Drafted
from inferforge.ops.caller import Caller, operation
from inferforge.ops.define import keep_files
from inferforge.ops.freezing import Frozen
from inferforge.ops.inputs import read_documents
from inferforge.ops.signals import diagnosis_named, latest
from inferforge.points.dimensions import changes_between, plain
from inferforge.production import hotfix, revisions
from inferforge.production.revisions import Revision
from inferforge.production.signals import tidy
from inferforge.progress import Progress
from inferforge.records.blobs import fingerprint
from inferforge.records.files import locked
from inferforge.store.book import Book
from inferforge.tasks.contract import Contract
from inferforge.tasks.events import Edge, Event, Linked
from inferforge.tasks.state import Task


class Chained(Event, frozen=True):
    """A whole chain, written before its Tasks are. It is stored: add fields with defaults, and change none."""

    key: str  # of what was asked for
    revision: int
    batch: Batch


class Wish(NamedTuple):
    """The Code Task, from a file or from options."""

    file: Path | None = None
    goal: str | None = None
    paths: Sequence[str] = ()
    may_change: Mapping[str, Any] = {}
    gates: Sequence[str] = ()
    inherit: bool = True


@operation("person")
def make(caller: Caller, subject: str, wish: Wish) -> list[Task]:
    """`subject` is a Diagnosis or a service. Asked again, it gives the same chain, and ends one that was cut short."""
    store, workspace = caller.store, caller.workspace
    service, diagnosis = _subject(caller, subject)
    document, cause = _document(wish), diagnosis.id if diagnosis else EXTERNAL + service
    book: Book[Chained] = Book(store, f"hotfixes/{service}", Chained)
    key = fingerprint([cause, document.data, wish.inherit])
    with locked(store.lock("hotfixes") / service):
        history = revisions.history(workspace, service)
        chain = next((each for each in reversed(book.events()) if each.key == key), None)
        if chain and _stands(caller, chain, history[-1]):
            caller.progress.step("this Hotfix was made before")
        else:
            frozen = _freeze(caller, service, diagnosis, document, history, inherit=wish.inherit)
            for each in frozen:
                keep_files(caller, each)
            number, edge = history[-1].number, Edge(cause, frozen[0].id, "control", does="triggers")
            links = (Linked(edge, f"a Hotfix for revision {number} of {service}"),)
            chain = Chained(key, number, Batch(tuple(Drafted(each.id, each.contract) for each in frozen), links))
            book.append(caller.actor, chain)
        batch.make(caller, chain.batch)
    tasks = [latest(store, each.id) for each in chain.batch.tasks]
    checkpoint(workspace, tasks[0], caller.progress)
    return tasks


def _subject(caller: Caller, name: str) -> tuple[str, Task | None]:
    services = caller.workspace.settings().services
    if name in services:
        return name, None
    if not (name.isalnum() and caller.store.journal.ids(name.lower())):
        raise BadInput(f'"{name}" is neither a service nor a Task.', suggest(name, services))
    diagnosis = diagnosis_named(caller, name)
    if not diagnosis.contract.service:
        raise BadInput(f"Diagnosis {diagnosis.id} names no service.", "Name it instead: iforge hotfix SERVICE")
    revisions.declared(caller.workspace, diagnosis.contract.service)
    return diagnosis.contract.service, diagnosis


def _stands(caller: Caller, chain: Chained, now: Revision) -> bool:
    """Not if it was given up, or if production has since moved on without it."""
    tasks = [latest(caller.store, each.id) for each in chain.batch.tasks if caller.store.journal.ids(each.id)]
    is_current = chain.revision == now.number or (now.restores is None and now.task in [task.id for task in tasks])
    return is_current and not any(task.state == "abandoned" for task in tasks)


def _document(wish: Wish) -> Document:
    if wish.file:
        if wish.goal or wish.paths or wish.may_change or wish.gates:
            raise BadInput("a Hotfix comes from a file or from options, and not both.", "Put them all in the file.")
        documents = parse(read_text(wish.file), str(wish.file))
        if len(documents) != 1 or not isinstance(documents[0].data, dict):
            raise Located(f"{wish.file}:1: the file should hold one Task.", "Write the Code Task; the rest is made.")
        return documents[0]
    given = {
        "--goal TEXT": wish.goal,
        "--path REPO/GLOB or --may-change DIMENSION": wish.paths or wish.may_change,
        "a --gate that shows the fix, like 'ttft.p99 <= -20%'": wish.gates,
    }
    if missing := [option for option, value in given.items() if not value]:
        raise BadInput("a Hotfix needs a goal, a Scope and a gate.", f"Add {', and '.join(missing)}.")
    scope = {"paths": list(wish.paths), "may_change": dict(wish.may_change)}
    return Unwritten({"goal": wish.goal, "scope": scope, "acceptance": wish.gates})


def _code(caller: Caller, service: str, document: Document, now: Revision) -> Contract:
    """Put production into the document, and freeze it alone, so that a fault is shown at its line."""
    data = document.data
    with document.blame():
        if not isinstance(context := data.get("context") or {}, dict):
            raise BadInput("context should be a mapping.", at=("context",))
        if data.setdefault("type", "code") != "code":
            raise BadInput("a Hotfix starts with a Code Task.", "Write type: code.", rule="R5", at=("type",))
        base, repos = context.get("base") or {}, context.get("repos") or []
        repos = repos if isinstance(repos, list) else [repos]
        if context.get("point") or context.get("imports") or not isinstance(base, dict) or {*base} & {*now.commits}:
            hint = "Remove point, imports and base."
            raise BadInput("a Hotfix starts from production's own Point and commits.", hint, rule="R5", at=("context",))
        scope = data.get("scope")
        paths = (scope.get("paths") if isinstance(scope, dict) else None) or []
        tops = [str(path).partition("/")[0] for path in (paths if isinstance(paths, list) else [paths])]
        for name in [*map(str, repos), *(top for top in tops if top in caller.workspace.repos.all())]:
            if name not in now.commits | base:
                hint = f"Say it in forge.yaml, under services.{service}: base: {{{name}: COMMIT}}"
                if now.number > 1:  # the service's own `base` is no longer read
                    hint = f"Say it in the Hotfix's file: context: {{base: {{{name}: COMMIT}}}}"
                raise BadInput(f"it is not known which commit of {name} production runs.", hint, rule="R5")
    base = now.commits | base
    data["context"] = context | {"point": plain(now.point), "repos": list(base), "base": base}
    data.setdefault("title", f"Hotfix {service}: {tidy(str(data.get('goal')), 60)}")
    contract = read_documents([document], caller.workspace, Progress())[0].contract
    with document.blame():
        if not contract.is_for_a_change:
            raise BadInput("this Hotfix may change nothing.", "Give it scope.paths or scope.may_change.", at=("scope",))
        if not hotfix.own(contract).verification:
            hint = "Give it a gate on the Point's traffic, or a check under verification."
            raise BadInput("nothing would measure this Hotfix.", hint, rule="R5", at=("verification",))
    return contract


def _released_on(caller: Caller, history: list[Revision]) -> Task | None:
    """The Evaluation of what production runs. A rollback runs what an earlier Release brought."""
    revision = history[-1]
    for earlier in reversed(history):
        revision = earlier if earlier.number == revision.origin else revision
    return evaluation_of(caller.store.load(revision.task), caller.store.load) if revision.task else None


def _freeze(
    caller: Caller, service: str, diagnosis: Task | None, document: Document, history: list[Revision], *, inherit: bool
) -> list[Frozen]:
    now = history[-1]
    code = _code(caller, service, document, now)
    released, first = _released_on(caller, history), document.data | {"key": "hotfix"}
    first["workstream"] = code.workstream or (released and released.contract.workstream)
    if diagnosis:
        # An import brings its commits, which must not undo what production has been given since.
        is_same = (diagnosis.commits, diagnosis.candidate) == (now.commits, now.point)
        if diagnosis.is_verified and is_same:
            first["context"]["imports"] = [diagnosis.id]
        else:
            why = "is of another revision" if diagnosis.is_verified else "is not verified"
            caller.progress.step(f"Diagnosis {diagnosis.id} {why}, so the Hotfix imports nothing from it")
    judging = evaluating = hotfix.own(code)
    data = code.context.data
    if released and inherit:
        changes = changes_between(released.baseline, now.point) if released.baseline and now.point else {}
        evaluating = hotfix.with_earlier(judging, released.contract, changes)
        data = tuple(dict.fromkeys((*data, *released.contract.context.data)))

    def after(source: str, kind: str, goal: str, checks: hotfix.Judging | None = None) -> dict[str, Any]:
        context = {"imports": [source], "data": data if checks else (), "nodes": code.context.nodes}
        about = {"key": f"hotfix-{kind}", "title": f"{kind.title()} of {code.title}", "type": kind, "goal": goal}
        judged = checks._asdict() | {"waive": code.waive} if checks else {"service": service}
        return about | judged | {"context": context}

    chain = [
        first,
        after("hotfix", "integration", "Show that the Hotfix holds as a whole, against production.", judging),
        after("hotfix-integration", "evaluation", "Show that it mends the fault, and loses nothing.", evaluating),
        after("hotfix-evaluation", "release", f"Bring the Hotfix to {service}."),
    ]
    try:
        frozen = read_documents(map(Unwritten, chain), caller.workspace, caller.progress)
    except ForgeError as error:
        if released and inherit:
            error.hint += f" The checks of Evaluation {released.id} are taken over, unless you give --no-inherit."
        raise
    for path, digest in released.contract.files.items() if released and inherit else ():
        if frozen[2].contract.files.get(path, digest) != digest:
            caller.progress.step(f"warning: {path} has changed since production was evaluated")
    if released and released.is_sandboxed:  # an agent wrote some of production's code, Point or checks
        return [each._replace(contract=replace(each.contract, by_an_agent=True)) for each in frozen]
    return frozen
