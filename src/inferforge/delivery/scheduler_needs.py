"""What a Task needs in order to run."""

from typing import NamedTuple

from inferforge.delivery.schedule import Job, Limits
from inferforge.errors import BadInput
from inferforge.launch import sandbox
from inferforge.loop import purse, sweep
from inferforge.loop.executor import Executor, choose
from inferforge.store.index import row_of
from inferforge.store.store import Store
from inferforge.tasks import reviews
from inferforge.tasks.state import Task
from inferforge.workspace.root import CONFIG, Workspace


class Need(NamedTuple):
    job: Job
    agent: str | None


def need_of(workspace: Workspace, task: Task, agent: str | None, limits: Limits) -> Need:
    """Raises if it cannot be run. `agent` is only for a Task that no sweep can settle."""
    created = row_of(task).created
    if task.is_rollout:
        return Need(Job(created, task.id, None), None)
    if not task.agent and sweep.is_enough(task):
        agent = None
    if executor := choose(workspace, task, agent):
        executor.check_installed()
        sandbox.choose(workspace.settings().sandbox)
        if limits.usd is not None:
            _check_priced(task, executor)
    gpus = _gpus(workspace.store, task) if limits.gpus is not None else 0
    return Need(Job(created, task.id, "agents" if executor or reviews.gates(task) else "sweeps", gpus), agent)


def _check_priced(task: Task, executor: Executor) -> None:
    is_silent = any(run.launch.agent == executor.name for run in purse.unpriced(task))
    if (is_silent or executor.spec.runtime == "codex") and not executor.spec.prices:
        hint = f"Give agents.{executor.name}.prices in {CONFIG}, or leave out --usd."
        raise BadInput(f"{executor.name} does not say what it spends, so --usd cannot hold it.", hint)


def _gpus(store: Store, task: Task) -> int:
    """Those of the largest Point that it is known to launch."""
    sources = [] if task.started else [store.load(each.task) for each in task.imports]
    points = [*sweep.known_points(task), *(source.candidate for source in sources if source.is_verified)]
    return max((point.gpus for point in points if point), default=0)
