"""The Journal's delta, and the three reasons for a Capability Task (S4). Looking changes nothing."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from math import inf
from typing import NamedTuple

from inferforge.errors import BadInput
from inferforge.loop.executor import named
from inferforge.points.units import seconds, show_duration
from inferforge.store.index import Index, Row
from inferforge.tasks.contract import Decisions
from inferforge.tasks.state import UNFINISHED, Task
from inferforge.workspace.root import Workspace

MAX_DELTA = 1000  # the latest Tasks of it that are read


class Trigger(NamedTuple):
    name: str
    reason: str


class Survey:
    """The Journal as it is now, against the Capability Tasks so far."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self.now, store = workspace, datetime.now(UTC), workspace.store
        rows = store.query(lambda index: index.of_type("capability"))
        own = sorted((store.load(row.id) for row in rows), key=lambda task: task.created)
        self.open = [task for task in own if task.contract.decides and task.state in (*UNFINISHED, "verified")]
        self._made = _latest(own)
        self.accepted = _latest([task for task in own if task.state == "delivered"])

    def finished(self, since: Decisions | None) -> tuple[list[Row], int]:
        """The latest, and how many there are."""
        return self._workspace.store.query(lambda index: index.finished(since.scanned if since else "", MAX_DELTA))

    @cached_property
    def delta(self) -> list[Task]:
        """The Tasks that no accepted Capability Task has seen end, latest first."""
        return [self._workspace.store.load(row.id) for row in self.finished(self.accepted)[0]]

    @cached_property
    def _answers(self) -> list[tuple[str, str]]:
        """Each model that was asked for, and the one that answered, oldest first."""
        runs = [run for task in reversed(self.delta) for block in task.blocks for run in block.runs if run.models]
        return [(f"{run.launch.agent}'s model {run.launch.model or 'by default'}", run.models[0]) for run in runs]

    @cached_property
    def models(self) -> dict[str, str]:
        found = dict(self.accepted.models if self.accepted else {})
        for name in (*self._workspace.settings().agents, *filter(None, {task.agent for task in self.delta})):
            with suppress(BadInput):  # it is configured no longer
                agent = named(self._workspace, name)
                found[f"the agent {name}"] = " ".join([agent.spec.runtime, *sorted(agent.models.values())])
        return found | dict(self._answers)

    def model_changes(self, since: Decisions | None) -> list[str]:
        """A model's first answer is no change, and nor are the agents of a workspace's first Capability Task."""
        before = dict(reversed(self._answers)) | (since.models if since else {})
        return [
            f"{name} is {now}, and was {before[name]}" if name in before else f"{name} is new"
            for name, now in self.models.items()
            if before.get(name, "" if since else now) != now
        ]

    def _waited(self) -> float:
        """Seconds since the last was made, or else since the first Task."""
        if self._made:
            return (self.now - datetime.fromisoformat(self._made.scanned)).total_seconds()
        return self.now.timestamp() - (self._workspace.store.query(Index.began) or inf)

    def triggers(self) -> list[Trigger]:
        """They count from the last Capability Task that was made, so one that is given up is not made again at once."""
        settings, found = self._workspace.settings().capability, []
        if (count := self.finished(self._made)[1]) >= settings.after_tasks:
            head = self._workspace.store.journal.head()[:10]
            found.append(Trigger("journal", f"{count} more Tasks have finished, as of the Journal's commit {head}"))
        if settings.every and self._waited() >= seconds(settings.every):
            found.append(Trigger("schedule", f"one is due every {show_duration(seconds(settings.every))}"))
        if changed := self.model_changes(self._made):
            found.append(Trigger("model-change", "; ".join(changed)))
        return found


def _latest(tasks: list[Task]) -> Decisions | None:
    scans = [check for task in tasks if (check := task.contract.decides) and check.scan]
    return max(scans, key=lambda check: check.scanned, default=None)
