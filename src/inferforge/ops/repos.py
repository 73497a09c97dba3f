"""The workspace's repos."""

from typing import Any

from inferforge.errors import ForgeError
from inferforge.loop.saving import take_snapshot
from inferforge.ops.caller import Caller, operation
from inferforge.tasks.life import ANYONE
from inferforge.workspace import upstream
from inferforge.workspace.checkout import in_parallel
from inferforge.workspace.code import branch
from inferforge.workspace.repos import Repo

View = dict[str, Any]


def _chosen(caller: Caller, names: tuple[str, ...]) -> list[Repo]:
    repos = caller.workspace.repos
    return [repos.get(name) for name in dict.fromkeys(names)] or list(repos.all().values())


@operation("person")
def add(caller: Caller, name: str, source: str, role: str, default_branch: str | None) -> View:
    repos = caller.workspace.repos
    return upstream.standing(repos, repos.add(name, source, role, default_branch, caller.progress))


@operation(*ANYONE)
def repo_map(caller: Caller) -> list[View]:
    return [repo._asdict() | {"fetched": caller.workspace.repos.is_fetched(repo)} for repo in _chosen(caller, ())]


@operation(*ANYONE)
def status(caller: Caller, names: tuple[str, ...]) -> list[View]:
    return in_parallel(lambda repo: upstream.standing(caller.workspace.repos, repo), _chosen(caller, names))


@operation("person")
def sync(caller: Caller, names: tuple[str, ...], *, reset: bool) -> list[View]:
    """A repo that is only listed is fetched if it is named."""
    repos = caller.workspace.repos
    chosen = [repo.name for repo in _chosen(caller, names) if names or repos.is_fetched(repo)]
    return upstream.sync(repos, in_parallel(lambda name: repos.fetched(name, caller.progress), chosen), reset=reset)


@operation("person", "agent", own=True)
def push(caller: Caller, task_id: str, remote: str) -> list[View]:
    """An agent's push waits for a person, unless the policy lists the remote and has no Human Gate on it (G1)."""
    allowed = caller.workspace.settings().guard.remotes
    if allowed is not None and remote not in allowed:
        hint = f"guard.remotes in forge.yaml allows: {', '.join(allowed) or 'none'}."
        raise ForgeError(f'"{remote}" is not an allowed remote.', hint, rule="G1")

    def approve(pushes: list[upstream.Push]) -> None:
        what = "; ".join(f"{each.place} at {each.commit} to {branch(task_id)} of {each.url}" for each in pushes)
        caller.gate(task_id, "push", f"push {what}", always=allowed is None)

    task = take_snapshot(caller.workspace, caller.store.load(task_id))
    if task.contract.decides:  # or all the Skills would go to any repo that has the name of their copy
        hint = f"Its change takes effect by: iforge task accept {task.id}"
        raise ForgeError(f"Task {task.id} is a Capability Task, and has nothing to push.", hint, rule="S4")
    moves = {name: (task.origin[name], commit) for name, commit in task.commits.items() if commit != task.origin[name]}
    if not moves:
        raise ForgeError(f"Task {task.id} has changed no repo.", f"See: iforge task diff {task.id}")
    pushed = upstream.push(caller.workspace.repos, branch(task.id), moves, remote, approve)
    return [each._asdict() | {"branch": branch(task.id)} for each in pushed]
