"""Pinning what a Task starts from: its baseline, and all that it imports, combined or not at all (W2, T3)."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise, takewhile
from typing import NamedTuple

from msgspec.structs import replace

from inferforge.errors import BadInput, ForgeError
from inferforge.graph.ready import check_ready
from inferforge.graph.release import Load, evaluation_of
from inferforge.loop import lineage
from inferforge.playbooks.read import playbook
from inferforge.points.dimensions import Changes, apply_changes
from inferforge.records.blobs import fingerprint
from inferforge.records.files import write_whole
from inferforge.skills.baseline import Baseline, current
from inferforge.skills.given import choose
from inferforge.store.constraints import constraints
from inferforge.tasks import context, inherit, own_files
from inferforge.tasks.contract import JUDGES, Command, Commits, Contract, Scope
from inferforge.tasks.events import Started
from inferforge.tasks.state import Task
from inferforge.team.folder import loose_files, restore
from inferforge.workspace.code import combine
from inferforge.workspace.root import Workspace


class Merge(NamedTuple):
    changes: Changes
    origin: Commits
    start: Commits
    conflicts: list[context.Conflict]


def merge(workspace: Workspace, task: Task, sources: Sequence[Task], load: Load) -> Merge:
    """The verified work of these imports, taken together. Nothing is changed."""
    changes, clashes = context.merged_changes(task, sources, load)
    origin, conflicts = combine(workspace, task.contract.context.base, {each.id: each.origin for each in sources})
    work = {each.id: each.commits if each.is_verified else each.start for each in sources}
    commits, conflicts = (origin, conflicts) if conflicts else combine(workspace, origin, work)
    return Merge(changes, origin, commits, clashes + conflicts)


def start(workspace: Workspace, task: Task) -> Started:
    return with_skills(workspace, task.contract, _start(workspace, task), current(workspace))


def with_skills(workspace: Workspace, contract: Contract, started: Started, skills: Baseline) -> Started:
    """With that version, and the Skills of it that the Playbook chooses today."""
    try:
        wanted = playbook(workspace.root, contract.type, contract.guide.name if contract.guide else None).skills
    except BadInput:  # the rest of it was frozen with the Contract, so the Task can do without the file
        wanted = playbook(None, contract.type).skills
    chosen = choose(skills.items, wanted or (), {*contract.context.repos, *started.commits})
    return replace(started, skills=skills.version, chosen=chosen)


def _start(workspace: Workspace, task: Task) -> Started:
    load = cache(workspace.store.load)
    check_ready(task, load, constraints(workspace.store))
    sources = [load(wanted.task) for wanted in task.imports]
    earlier = [*_followed(workspace, task), *sources]
    is_sandboxed = any(each.is_sandboxed for each in earlier)
    if task.contract.type == "release":  # what else it imports is only context
        passed, items = evaluation_of(task, load), context.items(task, earlier, ())
        return Started(passed.candidate, items, {}, passed.origin, passed.commits, passed.commits, (), is_sandboxed)
    changes, origin, verified, conflicts = merge(workspace, task, sources, load)
    # Only verified code joins the baseline. Work that was handed on is where the candidate begins, but no Code Task's
    # is ever part of a merge.
    unfinished = [each for each in sources if each.state == "handed_off"]
    unfinished = [each for each in unfinished if each.contract.type in JUDGES or not task.judges_its_imports]
    unfinished += _taken_over(workspace, task)
    work = {each.id: each.commits for each in unfinished if each.commits != each.start}
    commits, conflicts = (verified, conflicts) if conflicts else combine(workspace, verified, work)
    if conflicts:
        raise context.clash(task, conflicts)
    point, contract = task.contract.context.point, task.contract
    if task.judges_its_imports:
        contract = _contract(workspace, task, origin, verified, load)
    else:
        point, changes = point and apply_changes(point, changes), {}
    coders = sorted({model for each in earlier for model in _coders(each, is_taken_over=each in unfinished)})
    for source in unfinished:
        _copy_notes(workspace, source, task)
    items = context.items(task, earlier, lineage.barred(workspace.store, replace(task, contract=contract)))
    started = Started(point, items, changes, origin, verified, commits, tuple(coders), is_sandboxed)
    return started if contract == task.contract else replace(started, contract=contract, hash=fingerprint(contract))


def _followed(workspace: Workspace, task: Task) -> Iterator[Task]:
    """Its predecessors, back to the last that started: one that never did has not yet taken what it was left."""
    for before in lineage.predecessors(workspace.store, task):
        yield before
        if before.started:
            return


def _taken_over(workspace: Workspace, task: Task) -> list[Task]:
    """Those of them whose work it begins with."""
    pairs = pairwise([task, *_followed(workspace, task)])
    return [before for _, before in takewhile(lambda pair: context.takes_over(*pair), pairs)]


def take_over_files(workspace: Workspace, task: Task) -> None:
    """As its start will, for a person who works in its folder before that."""
    for source in _taken_over(workspace, task):
        _copy_notes(workspace, source, task)


def _contract(workspace: Workspace, task: Task, origin: Commits, commits: Commits, load: Load) -> Contract:
    """That by which a merge is judged."""
    found = [each.contract for each in context.contributors(task, load)]
    had_work = any(load(each.task).contract.is_for_a_change for each in task.imports)
    if had_work and not any(each.is_for_a_change or each.type in ("code", *JUDGES) for each in found):
        hint = f"Link another import, or: iforge graph drop {task.id} --reason …"
        raise ForgeError(
            f"Task {task.id} has nothing to judge: no change that it imports was verified.", hint, rule="R5"
        )
    contract = inherit.settled(task.contract, found)
    if contract.takes_checks and found[1:]:
        vault = workspace.repos.vault
        paths = [f"{name}/{path}" for name in commits for path in vault(name).changes(origin[name], commits[name])]
        named = replace(contract, scope=Scope(paths=tuple(path for each in found for path in each.scope.paths)))
        for name, spec in contract.verification.items():
            if isinstance(spec, Command) and (scripts := own_files.changed_scripts(spec, named, paths)):
                message = f"one import of Task {task.id} changed {scripts[0]}, which another's check {name} runs."
                hint = "Supersede it with one that writes its checks. Under `files`, the baseline's script is run."
                raise ForgeError(message, hint, rule="T4")
    return contract


def _coders(source: Task, *, is_taken_over: bool) -> Iterable[str]:
    """To have planned a Task is not to have made its change, so a Plan's model may review it (G8)."""
    is_unchanged = (source.commits, source.changes) == (source.start, source.imported)
    only_planned = source.contract.type == "plan" and is_unchanged and not is_taken_over
    return source.earlier_coders if only_planned else source.coders


def _copy_notes(workspace: Workspace, source: Task, task: Task) -> None:
    """Hand on the artifacts, and the files right beside the worktrees, such as a report that is half written."""
    top, folder = restore(workspace, source), workspace.task_folder(task.id)
    wanted = {*source.contract.exit.artifacts, *task.contract.exit.artifacts}
    for name, travels in loose_files(workspace, source):
        is_free = name.partition("/")[0] not in task.contract.context.repos and not (folder / name).exists()
        if travels and is_free and ("/" not in name or name in wanted):
            write_whole(folder / name, (top / name).read_bytes())
            (folder / name).chmod((top / name).stat().st_mode)
