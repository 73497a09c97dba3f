"""What a Capability Task freezes with, and what accepting one does to the baseline (S3)."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from inferforge.capability import copy, rules
from inferforge.capability.decisions import decisions_of
from inferforge.capability.replay import NOT_REPLAYED, reference
from inferforge.capability.scan import scan
from inferforge.capability.triggers import MAX_DELTA, Survey
from inferforge.errors import ForgeError, placed
from inferforge.loop.executor import named
from inferforge.progress import Progress
from inferforge.records.files import locked
from inferforge.skills import baseline, versions
from inferforge.skills.read import Items
from inferforge.tasks.contract import SKILLS, Contract, Decisions, Replay
from inferforge.tasks.life import Actor
from inferforge.tasks.state import Task
from inferforge.workspace.root import Workspace


def prepared(workspace: Workspace, contract: Contract) -> Contract:
    """With its copy of the baseline, its references, and the scan as Starting Context."""
    checks, notes, (version, items) = dict(contract.verification), list[str](), baseline.current(workspace)
    for name, check in checks.items():
        if isinstance(check, Decisions):
            check, notes = _scanned(workspace, check) if check.scan else (check, [])
            checks[name] = replace(check, baseline=version)
        if isinstance(check, Replay):
            with placed("verification", name):
                checks[name] = _references(workspace, check)
    base = contract.context.base | {SKILLS: copy.commit_of(workspace, items, version)}
    context = replace(contract.context, notes=(*contract.context.notes, *notes), base=base)
    return replace(contract, verification=checks, context=context)


def _scanned(workspace: Workspace, check: Decisions) -> tuple[Decisions, list[str]]:
    survey = Survey(workspace)
    changed, count = survey.model_changes(survey.accepted), survey.finished(survey.accepted)[1]
    notes = [f"Every Skill needs a decision, since {'; '.join(changed)}."] * bool(changed)
    notes.append(f"Tasks in the Journal's delta: {count}{f', of which {MAX_DELTA} were read' * (count > MAX_DELTA)}.")
    notes += [f"Scan: {finding.line}" for finding in scan(workspace, survey.delta)]
    until, every = survey.now.isoformat(timespec="microseconds"), check.every_skill or bool(changed)
    return replace(check, every_skill=every, scanned=until, models=survey.models), notes


def _references(workspace: Workspace, check: Replay) -> Replay:
    """What the Contract leaves out comes from forge.yaml."""
    written = {name: getattr(check, name) for name in msgspec.to_builtins(check) if name != "kind"}
    check = replace(workspace.settings().capability.replay, **written)
    if check.agent:
        named(workspace, check.agent)
    return replace(check, tasks=tuple(dict.fromkeys(reference(workspace, each).id for each in check.tasks)))


def accept(workspace: Workspace, actor: Actor, task_id: str, deliver: Callable[[], Task], progress: Progress) -> Task:
    """Have the Task delivered, and then adopt its change. Any that a crash left between the two is adopted first."""
    store = workspace.store
    with locked(store.lock("capability-accept")):
        adopted = {record.event.task for record in baseline.history(workspace)}
        rows = store.query(lambda index: index.of_type("capability"))
        left = [store.load(row.id) for row in rows if row.state == "delivered" and row.id not in adopted]
        for task in (left := [task for task in left if task.contract.decides]):
            _adopt(workspace, actor, task, progress)
        if (task := store.load(task_id)).id not in [each.id for each in left]:
            if task.state == "verified":
                _merged(workspace, task)
            _adopt(workspace, actor, task := deliver(), progress)
        return task


def _merged(workspace: Workspace, task: Task) -> tuple[str, Items, list[str]]:
    """The present version, its items with the Task's change on top, and what that changes."""
    assert task.contract.decides
    old, (version, now) = versions.load(workspace, task.contract.decides.baseline), baseline.current(workspace)
    new = copy.items_at(workspace, task.commits[SKILLS])
    ours, theirs = baseline.changes(old, new), baseline.changes(old, now)
    # An ablation shows that the rest can do without something. That no longer holds once the rest has changed.
    is_ablated = "removed" in ours.values() or rules.guarded(old, new)
    if clashing := [key for key in theirs if key in ours or is_ablated]:
        message = f"{', '.join(clashing)} changed after Task {task.id} was made, so its evidence is out of date."
        hint = f"Abandon it, and start from this one: iforge capability. Its work stays: iforge task diff {task.id}"
        raise ForgeError(message, hint, rule="S3")
    merged = {key: item for key, item in now.items() if key not in ours} | {k: new[k] for k in ours if k in new}
    return version, merged, list(ours)


def _adopt(workspace: Workspace, actor: Actor, task: Task, progress: Progress) -> None:
    assert task.contract.decides
    (base, items, changed), verdict = _merged(workspace, task), task.verdicts[-1]
    made = [each.line for each in decisions_of(workspace, task) if each.decision != "no_change"]
    summary = [f"{'; '.join(made) or 'No Change'}.", *(note for note in verdict.notes if note.startswith(NOT_REPLAYED))]
    if changed and base != task.contract.decides.baseline:
        summary.append("Other Skills changed meanwhile, and were not replayed with this.")
    version = versions.keep(workspace, items)
    baseline.adopt(workspace, actor, task.id, version, base=base, summary=" ".join(summary))
    progress.step(f"The baseline is {version[:12]}: {' '.join(summary)}")
    drifting = {each.key for each in baseline.drift(workspace)}
    for key in changed:
        if "/" in key:
            progress.step(f"{key} is a repo's, which was not written to. See the change: iforge task diff {task.id}")
        elif key in drifting:
            progress.step(f"warning: skills/{key} has edits of yours, which were kept. See: iforge skill check")
