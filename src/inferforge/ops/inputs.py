"""Task files: their Tasks, linked to what they import. Nothing is written until all of them are good."""

import os
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from inferforge.config.points import to_point
from inferforge.config.text import read_text
from inferforge.config.yamlfile import Document, Located, parse
from inferforge.errors import BadInput, KeyPath, placed, suggest
from inferforge.graph.constraints import constrained
from inferforge.nodes.registry import Registry
from inferforge.ops.caveats import warn
from inferforge.ops.freezing import Frozen, check_usable, freeze_draft, read_point
from inferforge.ops.pinning import pin_repos
from inferforge.points.convert import convert
from inferforge.points.dimensions import plain
from inferforge.progress import Progress
from inferforge.store.constraints import constraints
from inferforge.tasks import freeze, inherit
from inferforge.tasks.contract import (
    SKILLS,
    Commits,
    Contract,
    Draft,
)
from inferforge.tasks.state import Task
from inferforge.workspace.root import Workspace


def task_file(path: Path) -> list[Document]:
    if not (documents := parse(read_text(path), str(path))):
        raise Located(f"{path}:1: the file is empty.", "A Task needs at least a title, a type and a goal.")
    return documents


def read_documents(
    documents: Iterable[Document], workspace: Workspace, progress: Progress, base: Commits | None = None
) -> list[Frozen]:
    """Their Tasks, each after those that it imports. `base` is for repos of which they say nothing."""
    root = Path(os.path.relpath(workspace.root))  # short, for messages
    drafts = [(document, _draft(document, root)) for document in documents]
    keys: dict[str, int] = {}
    for number, (document, draft) in enumerate(drafts):
        if draft.key and keys.setdefault(draft.key, number) != number:
            with document.blame("key"):
                raise BadInput(f'two Tasks have the key "{draft.key}".', "Rename one.")
    needs = {n: [keys[i.task] for i in draft.context.imports if i.task in keys] for n, (_, draft) in enumerate(drafts)}
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        with drafts[error.args[1][0]][0].blame("context", "imports"):
            circle = " → ".join(str(drafts[number][1].key) for number in error.args[1])
            raise BadInput(f"the imports go in a circle: {circle}.", "Remove one.") from None
    frozen: dict[str, Frozen] = {}
    bases: dict[str, list[Frozen | Task]] = {}
    for number in order:
        document, draft = drafts[number]
        with document.blame():
            linked, inherited = _link(draft, frozen, workspace, root)
            frozen[draft.key or f" {number}"], bases[linked.id] = linked, inherited
    # Repos come last: a fault in any file is found before one of them is fetched.
    pinned: dict[str, Frozen] = {}
    for number, each in zip(order, frozen.values(), strict=True):
        known = dict(base or {})
        for upstream in reversed(bases[each.id]):
            known |= (pinned.get(upstream.id) or upstream).contract.context.base
        with drafts[number][0].blame():
            for place, name in enumerate(each.contract.context.nodes):
                with placed("context", "nodes", place):
                    Registry(workspace).read().entry(name)
            contract = each.contract
            _check_devices(contract, workspace)
            if contract.decides:
                from inferforge.capability.life import prepared

                contract = prepared(workspace, contract)
            pinned[each.id] = each._replace(contract=pin_repos(contract, known, workspace, progress))
    for each in pinned.values():
        warn(each.contract, each.datasets, progress)
    return list(pinned.values())


def _check_devices(contract: Contract, workspace: Workspace) -> None:
    """A Point that no Node would take is refused before it freezes."""
    if (point := contract.context.point) and Registry(workspace).exists:
        from inferforge.engines import devices

        if contract.context.nodes or devices.goes_to_nodes(point, workspace):
            with placed("context", "point"):
                devices.refuse_named(point)


def _check_grants(draft: Draft, workspace: Workspace) -> None:
    governed = workspace.settings().guard.data
    for number, name in enumerate(draft.context.data):
        if name not in governed:
            hint = suggest(name, governed) or "Declare it under guard.data in forge.yaml."
            raise BadInput(f'there is no governed dataset "{name}".', hint, at=("context", "data", number))
    for path, _, at in freeze.datasets(draft):
        for name, top in governed.items():
            inner, outer = ((workspace.root / Path(each).expanduser()).resolve() for each in (path, top))
            if name not in draft.context.data and inner.is_relative_to(outer):
                raise BadInput(f"{path} is governed.", f"Grant it: context.data: [{name}]", rule="G6", at=at)


def _link(
    draft: Draft, siblings: dict[str, Frozen], workspace: Workspace, root: Path
) -> tuple[Frozen, list[Frozen | Task]]:
    """Turn imports into ids. A Task takes its imports' repos, and the Point, workstream and checks that it lacks."""
    imports, sources, store = [], [], workspace.store
    for number, wanted in enumerate(draft.context.imports):
        try:
            sources.append(siblings.get(wanted.task) or store.load(wanted.task))
        except BadInput as error:
            hint = suggest(wanted.task, [key for key in siblings if not key.startswith(" ")]) or error.hint
            raise BadInput(error.message, hint, at=("context", "imports", number)) from None
        if sources[-1].contract.replays:
            message = f"{sources[-1].id} is a replay, and no result."
            raise BadInput(message, "Import its reference.", rule="S4", at=("context", "imports", number))
        imports.append(replace(wanted, task=sources[-1].id))
    points = [point for source in sources if (point := source.contract.context.point) and not draft.decides]
    point = draft.context.point or next(iter(points), None)
    if not draft.context.point and any(other != point for other in points):
        raise BadInput("the imports have different Points.", "Name one in context.point.", at=("context", "imports"))
    streams = {name for source in sources if (name := source.contract.workstream)}
    workstream = draft.workstream or (streams.pop() if len(streams) == 1 else None)
    theirs = [(name, source.contract.decides) for source in sources for name in source.contract.context.repos]
    repos = dict.fromkeys((*draft.context.repos, *(name for name, copied in theirs if not (copied and name == SKILLS))))
    context = replace(draft.context, imports=tuple(imports), point=point, repos=tuple(repos))
    written = replace(draft, context=context, workstream=workstream)
    draft = inherit.inherited(written, [source.contract for source in sources])
    _check_grants(draft, workspace)
    frozen = freeze_draft(draft, root)
    contract = replace(frozen.contract, by_an_agent=any(source.contract.by_an_agent for source in sources))
    return frozen._replace(contract=constrained(inherit.marked(contract, written), constraints(store))), sources


def _draft(document: Document, root: Path) -> Draft:
    """Read the Points that the document names, and spell out its short forms."""
    data = document.data
    places: list[KeyPath] = [("context", "point")]
    places += [("candidates", number) for number in _keys(data, "candidates")]
    places += [("verification", name, "point") for name in _keys(data, "verification")]
    for at in places:
        holder = _dig(data, at[:-1])
        if (value := _dig(holder, at[-1:])) is not None:
            with document.blame(*at):
                is_path = isinstance(value, str)
                holder[at[-1]] = plain(read_point(root / value) if is_path else check_usable(to_point(value)))
    if (imports := _dig(data, ("context", "imports"))) is not None:
        listed = imports if isinstance(imports, list) else [imports]
        data["context"]["imports"] = [item if isinstance(item, dict) else {"task": item} for item in listed]
    with document.blame():
        return convert(data, Draft)


def _dig(data: Any, at: KeyPath) -> Any:
    for part in at:
        data = (
            data[part]
            if isinstance(data, list) and isinstance(part, int)
            else isinstance(data, dict) and data.get(part)
        )
    return data or None


def _keys(data: Any, key: str) -> list[str | int]:
    inner = _dig(data, (key,))
    return list(inner) if isinstance(inner, dict) else list(range(len(inner))) if isinstance(inner, list) else []
