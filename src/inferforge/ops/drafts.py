"""A drafts file: Tasks, and documents of the one key `graph` with their other edges and shared constraints."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from inferforge.config.text import decode
from inferforge.config.yamlfile import Document, Located, parse
from inferforge.errors import BadInput, ForgeError, placed, suggest
from inferforge.graph.constraints import Constrained, Shared, constrained
from inferforge.graph.edges import edge_between
from inferforge.graph.release import check_chain
from inferforge.guard.secrets import refuse_secrets
from inferforge.ops.batch import Batch, Drafted
from inferforge.ops.caller import Caller
from inferforge.ops.constraints import checked
from inferforge.ops.draft_fence import DraftFence, namings
from inferforge.ops.freezing import Frozen
from inferforge.ops.graph import node_named
from inferforge.ops.inputs import read_documents
from inferforge.points.convert import convert
from inferforge.points.dimensions import plain
from inferforge.points.schema import Schema, Text
from inferforge.records.log import FORMAT, Record
from inferforge.tasks.contract import Contract
from inferforge.tasks.events import Control, Created, Edge, EdgeKind, Linked
from inferforge.tasks.state import Task, fold
from inferforge.team.folder import restore

MAX_BYTES, MAX_TASKS, MAX_EDGES, MAX_CONSTRAINTS = 256_000, 100, 200, 20


class DraftEdge(Schema, frozen=True):
    source: Text = msgspec.field(name="from")
    target: Text = msgspec.field(name="to")
    kind: EdgeKind
    does: Control | None = None
    reason: str = ""


class Graph(Schema, frozen=True):
    edges: tuple[DraftEdge, ...] = ()
    constraints: tuple[Shared, ...] = ()


class GraphDocument(Schema, frozen=True):
    graph: Graph = Graph()


class Read(NamedTuple):
    batch: Batch
    files: list[bytes]  # what its Contracts name by hash


def load(caller: Caller, task: Task, name: str) -> bytes:
    """A file of the Task's folder. Its agent may be at work, so no link is followed, and the file is opened once."""
    folder = restore(caller.workspace, task)
    path = folder / name
    if caller.actor.role != "person" and (path.parent != folder or path.name == ".."):
        raise BadInput(f"{name} is not at the top of the Task's folder.", f"Put it in {folder}.", rule="G3")
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        raise BadInput(f"there is no {path}.", "Write the drafts there.") from None
    except (OSError, ValueError):
        raise BadInput(f"{name} is a link, or cannot be read.", "Put the file itself there.", rule="G3") from None
    try:
        data = os.read(descriptor, MAX_BYTES + 1) if stat.S_ISREG(os.fstat(descriptor).st_mode) else None
    finally:
        os.close(descriptor)
    if data is None or len(data) > MAX_BYTES:
        raise BadInput(f"{name} is not a file of at most {MAX_BYTES:,} bytes.", "Draft fewer Tasks at once.")
    return data


def read(caller: Caller, author: Task, name: str, data: bytes, *, of_plan: bool, before: bytes | None = None) -> Read:
    """Check all of it. No record is written, but repos are fetched and their bases pinned.

    `before` is the text as its agent left it, where a person may have edited it since.
    """
    documents = parse(decode(data, name), name)
    graphs = [each for each in documents if isinstance(each.data, dict) and "graph" in each.data]
    drafts = [each for each in documents if each not in graphs]
    if not 0 < len(drafts) <= MAX_TASKS:
        message = f"{name}:1: the file has {len(drafts)} Tasks, and may have 1 to {MAX_TASKS}."
        raise Located(message, "A Task needs at least a title, a type and a goal.")
    fence = _fence(caller, author, documents, before)
    if fence:
        for document in documents:
            fence.check(document)
    _check_imports(caller, author, drafts, fence)
    for document in drafts:
        _inherit(document.data, author, of_plan=of_plan)
    try:
        frozen = read_documents(drafts, caller.workspace, caller.progress, author.contract.context.base)
    except Located as error:
        if fence and fence.has_unseen and not error.message.startswith(f"{name}:"):
            message = f"{name}:1: a file that it names cannot be used so, and the agent may not read why."
            raise Located(message, "Copy the check exactly, or leave it out.", rule="G6") from None
        raise
    links, shared = _graph(caller, graphs, frozen, f"drafted by Task {author.id}")
    by_an_agent = bool(fence) or author.is_sandboxed
    contracts = {e.id: replace(e.contract, by_an_agent=by_an_agent or e.contract.by_an_agent) for e in frozen}
    coming = [Constrained(f"of Task {author.id}", each.text, "", each.gate, each.workstreams) for each in shared]
    for each in frozen:
        with _source(each.contract, drafts).blame():
            _check_delivery(caller, each.id, contracts)
            contracts[each.id] = constrained(contracts[each.id], coming)
    batch = Batch(tuple(Drafted(*each) for each in contracts.items()), links, shared)
    return Read(batch, [file for each in frozen for file in (*each.datasets.values(), each.guide)])


def _fence(caller: Caller, author: Task, documents: list[Document], before: bytes | None) -> DraftFence | None:
    if caller.actor.role == "person" and not author.coders:
        return None
    now = left = namings(each.data for each in documents)
    if before is not None:
        with suppress(BadInput):
            left = namings(each.data for each in parse(decode(before, ""), ""))
    return DraftFence(caller.workspace, author, now - left)


def _imports(data: Any) -> list[Any]:
    context = data.get("context") if isinstance(data, dict) else None
    imports = (context.get("imports") if isinstance(context, dict) else None) or []
    listed = imports if isinstance(imports, list) else [imports]
    return [each.get("task") if isinstance(each, dict) else each for each in listed]


def _check_imports(caller: Caller, author: Task, drafts: list[Document], fence: DraftFence | None) -> None:
    """A misspelt key must not be taken for the start of some Task's id."""
    keys = [str(each.data["key"]) for each in drafts if isinstance(each.data, dict) and each.data.get("key")]
    for document in drafts:
        for number, name in enumerate(_imports(document.data)):
            if isinstance(name, str) and name not in keys:
                with document.blame("context", "imports", number):
                    if not re.fullmatch(r"[a-z][a-z2-9]{7}", name):
                        raise BadInput(f'"{name}" is neither a key here nor a whole id.', suggest(name, keys))
                    if fence:
                        fence.check_import(caller.store.load(name))


def _inherit(data: Any, author: Task, *, of_plan: bool) -> None:
    """A draft that imports nothing imports its Plan. A proposed one must not wait, so it only copies."""
    if not isinstance(data, dict) or _imports(data) or not isinstance(own := data.get("context") or {}, dict):
        return
    given = author.contract.context
    if of_plan:
        data["context"] = own | {"imports": [author.id]}
    else:
        data["context"] = own | {key: own.get(key) or plain(getattr(given, key)) for key in ("point", "repos")}
        data["workstream"] = data.get("workstream") or author.contract.workstream


def _source(contract: Contract, drafts: list[Document]) -> Document:
    def likeness(each: Document) -> tuple[bool, ...]:
        return each.data.get("key") == contract.key, each.data["title"] == contract.title

    return max(drafts, key=likeness)


def _check_delivery(caller: Caller, task_id: str, drafted: dict[str, Contract]) -> None:
    """A Release that could never start is refused now, and not after a night's work (R5)."""

    def load(each: str) -> Task:
        if each not in drafted:
            return caller.store.load(each)
        return fold(each, [Record(FORMAT, 1, datetime.now(UTC), "", Created(drafted[each], ""))])

    contract = drafted[task_id]
    if contract.service and contract.service not in (services := caller.workspace.settings().services):
        hint = suggest(contract.service, services) or "Declare it under services in forge.yaml."
        raise BadInput(f'there is no service "{contract.service}".', hint, at=("service",))
    if contract.type == "release":
        try:
            check_chain(load(task_id), load)
        except ForgeError as error:
            hint = "Draft an Integration, then an Evaluation, then the Release."
            raise BadInput(error.message, hint, rule=error.rule, at=("context", "imports")) from None


def _graph(
    caller: Caller, documents: list[Document], frozen: list[Frozen], reason: str
) -> tuple[tuple[Linked, ...], tuple[Shared, ...]]:
    keys = {each.contract.key: each.id for each in frozen if each.contract.key}
    drafted = [each.contract for each in frozen]
    links: list[Linked] = []
    shared: list[Shared] = []
    for document in documents:
        with document.blame():
            refuse_secrets(document.data)
            graph = convert(document.data, GraphDocument).graph
            links += [Linked(edge, why or reason) for edge, why in _edges(caller, graph, keys)]
            for number, each in enumerate(graph.constraints):
                with placed("graph", "constraints", number):
                    shared.append(checked(caller, replace(each, reason=each.reason or reason), drafted))
            if len(links) > MAX_EDGES or len(shared) > MAX_CONSTRAINTS:
                raise BadInput(f"drafts have at most {MAX_EDGES} edges and {MAX_CONSTRAINTS} constraints.")
    return tuple(links), tuple(shared)


def _edges(caller: Caller, graph: Graph, keys: dict[str, str]) -> Iterator[tuple[Edge, str]]:
    def node(name: str) -> str:
        try:
            return keys.get(name) or node_named(caller, name)
        except BadInput as error:
            raise BadInput(error.message, error.hint if ":" in name else suggest(name, keys) or error.hint) from None

    for number, each in enumerate(graph.edges):
        try:
            if each.kind == "handoff":
                raise BadInput("a Handoff edge is an import.", "Write it in context.imports.", rule="R2")
            edge = edge_between(node(each.source), node(each.target), each.kind, does=each.does)
            if {edge.source, edge.target}.isdisjoint(keys.values()):
                raise BadInput("neither end is a drafted Task.", "Name one by its key.")
        except ForgeError as error:
            raise BadInput(error.message, error.hint, rule=error.rule, at=("graph", "edges", number)) from None
        yield edge, each.reason
