"""The `replay` check: reference Tasks go through the loop again, with a change to the Skills and without it (S4).

Each replay is a Task with records of its own, so a Verification that was broken off goes on where it was.
"""

from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cached_property
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from inferforge.capability import copy, rules
from inferforge.errors import BadInput, ForgeError
from inferforge.launch.base import nap
from inferforge.loop import holding, purse
from inferforge.loop.advance import advance
from inferforge.loop.driver import driving
from inferforge.loop.executor import Executor, named
from inferforge.loop.start import with_skills
from inferforge.progress import Progress
from inferforge.records.blobs import fingerprint
from inferforge.skills import versions
from inferforge.skills.baseline import Baseline, changes
from inferforge.skills.given import used
from inferforge.store.replays import REPLAY
from inferforge.store.store import new_id
from inferforge.tasks.acceptance import OF_ITS_OWN
from inferforge.tasks.contract import SKILLS, Replay
from inferforge.tasks.events import Edge, Linked, Replayed, Started
from inferforge.tasks.life import HARNESS
from inferforge.tasks.state import NO_PERSON, UNFINISHED, Task
from inferforge.verify.arms import Arm
from inferforge.verify.checks.base import Check
from inferforge.verify.sample import Sample, Stop
from inferforge.workspace.checkout import remove
from inferforge.workspace.root import Workspace

NOT_REPLAYED = "Not replayed:"


def reference(workspace: Workspace, task_id: str) -> Task:
    """The Task, if a replay of it could show anything and could not reach production."""
    task = workspace.store.load(task_id)
    contract = task.contract
    if contract.type not in ("code", "research", "custom") or contract.service or contract.replays:
        why = "only a Code, Research or Custom Task with no service is replayed"
    elif task.state in UNFINISHED or not task.started:
        why = "it has not been run to an end"
    elif all(check.kind in OF_ITS_OWN for check in contract.verification.values()):
        why = "it has no check that measures or runs anything"
    else:
        return task
    raise BadInput(f"Task {task.id} cannot be a reference: {why}.", "Name another.", rule="S4")


class Outcome(NamedTuple):
    """The replays of one reference."""

    reference: Task
    differing: set[str]  # what its agent gets on one side only, or in another form
    without: list[Task]
    changed: list[Task]

    @property
    def passes(self) -> tuple[int, int]:
        return sum(each.is_verified for each in self.without), sum(each.is_verified for each in self.changed)

    @property
    def line(self) -> str:
        without, changed = (
            f"{passed} of {len(side)} passed, in {sum(len(each.blocks) for each in side)} blocks "
            f"({', '.join(each.id for each in side)})"
            for passed, side in zip(self.passes, (self.without, self.changed), strict=True)
        )
        return f"Task {self.reference.id} without the change: {without}; with it: {changed}."


class ReplayCheck(Check):
    spec: Replay

    @cached_property
    def _workspace(self) -> Workspace:
        return Workspace(self.setting.root)

    def run(self, arm: Arm, seed: int, progress: Progress) -> Sample:
        workspace, code = self._workspace, self.setting.code
        decides = workspace.store.load(self.setting.task).contract.decides
        assert code and decides
        old = Baseline(decides.baseline, versions.load(workspace, decides.baseline))
        items = copy.items_at(workspace, code.commits["candidate"][SKILLS])
        if not (changed := changes(old.items, items)):
            return Sample(notes=["Nothing differs, so nothing was replayed."])
        sides, outcomes = (old, Baseline(versions.keep(workspace, items), items)), []
        for task in map(workspace.store.load, self.spec.tasks):
            given = {key for side in sides for key in self._given(task, side)}
            if differing := given & changed.keys():
                outcomes.append(Outcome(task, differing, [], []))
        needed = {key: "is to go" for key, change in changed.items() if change == "removed"}
        needed |= dict.fromkeys(guarded := rules.guarded(old.items, items), "is protected")
        untried = [key for key in changed if not any(key in each.differing for each in outcomes)]
        if lacking := [key for key in untried if key in needed]:
            hint = "Name a finished Task that gets it under capability.replay.tasks, for a new Capability Task."
            why = f"{lacking[0]} {needed[lacking[0]]}, which needs an ablation, but no reference Task is given it (S4)."
            return Sample(failure=f"{why} {hint}")
        for each in outcomes:
            for number in range(self.spec.repeats):
                turns = list(zip(sides, (each.without, each.changed), strict=True))
                for side, found in reversed(turns) if number % 2 else turns:
                    found.append(self._finish(self._replay(each.reference, side, number), progress))
            if each.passes[1] < each.passes[0]:
                return Sample(failure=f"The change does worse. {each.line}")
        note = f"{NOT_REPLAYED} no reference Task is given {', '.join(untried)}, so only a review vouches for that."
        notes = [note] if untried else []
        for key in (key for key in changed if key not in untried):
            tried = [each for each in outcomes if key in each.differing]
            sample = [one for each in tried for one in each.without + ([] if key in needed else each.changed)]
            uses = [used(workspace, one) for one in sample if one.is_verified]
            is_skill = (old.items | items)[key].kind == "skill"
            is_lacking = not uses or (is_skill and all(use.is_known and key not in use.opened for use in uses))
            lack = "no replay that passed opened it" if uses else "no replay passed with it"
            # That nobody opens a Skill is a reason to retire it, but not if it holds a bound.
            if is_lacking and (key in guarded or (key in needed and not uses)):
                lines = " ".join(each.line for each in tried)
                return Sample(failure=f"{key} {needed[key]}, but {lack}, so they show nothing (S4). {lines}")
            if is_lacking:
                notes.append(f"{NOT_REPLAYED} {key}, in effect, as {lack}.")
        return Sample(notes=[*notes, *self._meaning(outcomes, sides)])

    def _meaning(self, outcomes: list[Outcome], sides: tuple[Baseline, Baseline]) -> list[str]:
        notes, count = [each.line for each in outcomes], len(outcomes) * self.spec.repeats
        if not outcomes:
            return []
        passed = sum(each.passes[1] for each in outcomes)
        if passed == count:
            odds = f"{count} passes fit a true failure rate of up to {1 - 0.05 ** (1 / count):.0%} (95% bound)"
            notes.append(f"So few replays catch gross harm, and prove no gain: {odds}.")
        else:
            notes.append(f"{passed} of {count} passed with the change. So few replays catch gross harm at best.")
        if others := {each.skills for each in self._replays()} - {side.version for side in sides}:
            notes.append(f"Other versions that this Task has replayed: {len(others)}. Each try may pass by luck.")
        return notes

    def _start(self, task: Task, side: Baseline) -> Started:
        """As it did start, but for its Skills."""
        events = (record.event for record in self._workspace.store.records(task.id))
        return with_skills(self._workspace, task.contract, next(e for e in events if isinstance(e, Started)), side)

    def _given(self, task: Task, side: Baseline) -> list[str]:
        """With a team's Tools. A command of the harness's own runs whether it is listed or not."""
        tools = [key for key, item in side.items.items() if item.kind == "tool" and not item.is_own]
        return [*self._start(task, side).chosen, *tools]

    def _replays(self) -> list[Task]:
        store, owner = self._workspace.store, self.setting.task
        found = map(store.load, store.journal.ids(REPLAY + owner[:2]))
        return [each for each in found if any(edge.source == owner for edge in each.edges)]

    def _executor(self, task: Task) -> Executor:
        workspace = self._workspace
        names = (self.spec.agent, workspace.store.load(self.setting.task).agent, task.agent)
        if not (name := next(filter(None, (*names, *workspace.settings().agents)), None)):
            raise BadInput("no agent is named or configured.", "Add one under agents in forge.yaml.")
        (executor := named(workspace, name)).check_installed()
        return executor

    def _replay(self, task: Task, side: Baseline, number: int) -> tuple[Task, Executor]:
        """The one that this Capability Task has begun, or a new one, which starts just as its reference did."""
        store, started = self._workspace.store, self._start(task, side)
        owner = store.load(self.setting.task)
        try:
            executor = self._executor(task)
        except ForgeError as error:
            raise Stop("invalid", f"Nothing can be replayed: {error}", by="baseline") from None
        # Neither a reproduction nor what follows a retracted verdict may lean on the replays before it.
        again = len(owner.reproductions) + 1 if owner.state not in UNFINISHED else 0
        retracted = sum(bool(verdict.retracted) for verdict in owner.verdicts)
        key = fingerprint([task.id, side.version, started.chosen, executor.name, number, again, retracted])
        if begun := next((each for each in self._replays() if each.contract.key == key), None):
            return begun, executor
        contract = replace(
            task.contract,
            key=key,
            replays=task.id,
            context=replace(task.contract.context, imports=()),
            budget=replace(task.contract.budget, blocks=self.spec.blocks),
        )
        while store.journal.ids(task_id := REPLAY + owner.id[:2] + new_id()[3:]):
            continue
        edge = Edge(owner.id, task_id, "control", does="triggers")
        return store.create(task_id, contract, HARNESS, events=(Linked(edge), started)), executor

    def _pay(self, task_id: str) -> Task:
        """Charge the Capability Task for what this replay has spent, and return that Task."""
        store = self._workspace.store
        event = Replayed(task_id, store.load(task_id).spent)
        return store.update(self.setting.task, HARNESS, lambda now: [event] * (now.replays.get(task_id) != event.spent))

    def _finish(self, begun: tuple[Task, Executor], progress: Progress) -> Task:
        """Run it until it ends or needs a person. A fault in the set-up stops the check, and is not counted."""
        (task, executor), workspace, owner = begun, self._workspace, self.setting.task
        with driving(workspace, task.id), ExitStack() as stack:
            if workspace.store.is_elsewhere(task) and (task.launched or task.state in UNFINISHED):
                if (payer := workspace.store.load(owner)).state in UNFINISHED:  # it goes where that has gone
                    workspace.store.check_ours(payer)
                task = holding.take(workspace, task.id, progress, off=task.held_by)
            stack.callback(self._pay, task.id)
            while task.launched or task.state == "running" or task.waits_for in ("repair", *NO_PERSON):
                payer = self._pay(task.id)
                left = {name: payer.left(name) for name in ("hours", "gpu_hours", "usd")}
                # The hours of its replays are in its verdicts', but only once each verdict is given.
                left["hours"] += sum(verdict.seconds for verdict in payer.verdicts) / 3600
                left["hours"] -= sum(each["hours"] for each in payer.replays.values())
                if not task.launched and (spent := [name for name, rest in left.items() if rest <= 0]):
                    hint = f"They go on after: iforge task extend {owner} --{spent[0].replace('_', '-')} N"
                    raise Stop("invalid", f"The budget is spent before the replays are done. {hint}", by="baseline")
                progress.status(f"replay {task.id} of Task {task.contract.replays}")
                if task.until and datetime.now(UTC) < task.until:
                    nap(10)
                    continue
                usd = min(left["usd"], purse.left(payer))
                with purse.holding(task, usd if usd < inf else None):
                    if not task.launched:
                        purse.check(task)
                    task = advance(workspace, task.id, executor, progress)
                if task.waits_for == "repair":
                    raise Stop("invalid", f"The replay {task.id} cannot go on: {task.reason}", by="baseline")
            for folder in (workspace.task_folder(task.id), workspace.task_runs(task.id)):
                remove(folder)
        return task
