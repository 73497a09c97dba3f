"""Finding what runs under a name, to stop it or to read its log: a deployment, a Task's processes, or a graph run."""

from collections.abc import Iterator

from inferforge.errors import BadInput, ForgeError, suggest
from inferforge.launch.base import Run
from inferforge.launch.group import grouped, has_processes, of_role
from inferforge.launch.local import LocalLauncher
from inferforge.loop.driver import driving, is_driven
from inferforge.loop.exposure import under_way, unwatched
from inferforge.ops import servers
from inferforge.ops.caller import Caller, operation
from inferforge.tasks.holding import where
from inferforge.tasks.state import UNFINISHED
from inferforge.workspace.root import Workspace, locate

GRAPH = "graph"  # the name of a detached `graph run`, and how its run id begins


def runs_of(workspace: Workspace, task_id: str) -> Iterator[Run]:
    """The Task's agents, commands and servers on this machine, in the order in which to stop them."""
    return (run for place in workspace.run_folders(task_id) for run in LocalLauncher(place).runs())


def _runs(caller: Caller, name: str) -> tuple[list[Run], str | None]:
    """The runs that go by `name`, oldest first, and the Task that it names, if it does."""
    deployed = servers.deployed(caller)
    if caller.actor.role != "person":
        name = caller.own(name)
        return [deployed[name]] if name in deployed else [], name
    runs = [deployed[name]] if name in deployed else []
    if name == GRAPH and not runs and (graphs := servers.own_launcher(caller).runs(f"{GRAPH}-")):
        return sorted(graphs, key=has_processes), None
    try:
        task_id = caller.store.resolve(name)
    except BadInput:
        if runs:
            return runs, None
        hint = suggest(name, deployed) or "See what there is: iforge status"
        raise BadInput(f'no deployment or Task is named "{name}".', hint) from None
    runs += [deployed[task_id]] if task_id in deployed and not runs else []
    return servers.own_launcher(caller).runs(f"loop-{task_id}") + runs, task_id


@operation("person", "agent")
def stop(caller: Caller, name: str | None) -> list[str]:
    """Stop a deployment, or a Task's detached loop and its servers; with no name, all of them."""
    is_person, stopped = caller.actor.role == "person", list[str]()
    has_tasks = is_person and locate(caller.cwd) is not None  # outside a workspace there are only deployments
    if has_tasks and (not name or (name == GRAPH and name not in servers.deployed(caller))):
        from inferforge.ops import graph_run

        stopped += [GRAPH] * graph_run.stop(caller)  # first, or it would start more
        if name:
            graph_run.tell_of_releases(caller)
            return stopped
    runs, task_id = (
        (grouped(servers.own_launcher(caller).runs()), None)
        if is_person and not name
        else _runs(caller, name or caller.task or "")
    )
    if has_tasks and not name:
        for task in under_way(caller.store).values():
            if is_driven(caller.workspace, task.id):
                caller.progress.step(f"Task {task.id} goes on, as {task.rollout.exposure}")
                runs = [run for run in runs if run.labels.get("tasks") != task.id]
    stopped += [run.labels.get("name") or run.labels["tasks"] for run in runs if has_processes(run)]
    for run in runs:
        servers.stop_run(caller, run)
    if has_tasks and (task_id or not name):
        for away_id in (each for each in caller.store.trips.ids() if task_id in (None, each)):
            from inferforge.ops.away import bring_home

            stopped += bring_home(caller, away_id)
    if task_id and is_person:
        if (task := caller.store.load(task_id)).state in UNFINISHED and caller.store.is_elsewhere(task):
            caller.progress.step(f"Task {task_id} is {where(task)}. To stop it there: iforge task pause {task_id}")
        with driving(caller.workspace, task_id):  # under a live driver, a stopped server would count as a crash
            for run in runs_of(caller.workspace, task_id):
                stopped += [run.id] if run.ending() is None else []
                run.stop()
    if has_tasks and (task_id or not name):
        from inferforge.nodes.stay import leave

        left = leave(caller.workspace, caller.progress, lambda note: task_id in (None, note.claim.task))
        stopped += [f"{note.purpose} on {', '.join(note.claim.nodes)}" for note in left]
    for task in under_way(caller.store).values() if has_tasks and stopped else ():
        if not is_driven(caller.workspace, task.id):
            caller.progress.step(f"warning: {unwatched(task)}")
    return stopped


@operation("person", "agent")
def log_source(caller: Caller, name: str, arm: str | None, role: str | None = None) -> Run:
    """A deployment, or a Task's detached loop, or else the last thing that the Task launched for `arm`."""
    runs, task_id = _runs(caller, name)
    if task_id and caller.store.trips.away(task_id):
        from inferforge.ops import away

        if there := away.log(caller, task_id, arm, role):
            return there
        runs, _ = _runs(caller, name)
    if task_id and (arm or not runs):
        runs = grouped(LocalLauncher(caller.workspace.task_runs(task_id)).runs(f"{arm}-" if arm else ""))
    if not runs and task_id and caller.store.is_elsewhere(task := caller.store.load(task_id)):
        hint = f"What it did is synced: iforge task {'steps' if task.agent else 'show'} {task_id}"
        raise ForgeError(f"the logs of Task {task_id} are {where(task)}.", hint)
    if not runs:
        hint = f"Start it: iforge run {name}. The logs of a Verification on Nodes come with its verdict."
        raise ForgeError(f"nothing has been launched here for {name} yet.", hint)
    return of_role(runs[-1], role) if role else runs[-1]
