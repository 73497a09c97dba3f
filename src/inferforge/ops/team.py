"""`iforge sync` in a team: syncing with it, and fetching or taking over a colleague's Task."""

from inferforge.errors import BadInput, ForgeError
from inferforge.ops.caller import Caller, operation
from inferforge.tasks.state import UNFINISHED, Task
from inferforge.team import exchange
from inferforge.workspace.root import CONFIG, Workspace

PATIENCE = 600  # seconds, for one fetch or push that a person asked for
NO_TEAM = f"Add team.journal and team.blobs to {CONFIG}: see docs/teams.md."


def _has_a_team(workspace: Workspace, *, anew: bool) -> bool:
    """Nothing leaves a workspace until this has found `team` in its settings. They are read only if they changed."""
    sharing, found = workspace.store.sharing, (workspace.root / CONFIG).stat()
    stamp = f"{found.st_ino} {found.st_mtime_ns} {workspace.root}"  # a path in them starts from there
    if sharing.team and sharing.team.stamp == stamp and not anew:
        return True
    if wanted := workspace.settings().team:
        from inferforge.team.joining import join

        join(workspace, wanted, stamp, anew=anew)
    else:
        sharing.join(None)
    return bool(wanted)


def _save_own(caller: Caller) -> None:
    """What a person has done by hand since the last block. A driver saves its own."""
    workspace, store = caller.workspace, caller.store
    if not (folders := {path.name for path in (workspace.scratch / "work").glob("*")}):
        return
    from inferforge.loop.driver import driving, is_driven
    from inferforge.loop.saving import take_snapshot
    from inferforge.team.folder import keep

    for row in store.query(lambda index: index.rows(UNFINISHED)):
        try:
            if row.id in folders and not (is_driven(workspace, row.id) or store.trips.get(row.id)):
                with driving(workspace, row.id):
                    if not (task := store.load(row.id)).launched:
                        take_snapshot(workspace, keep(workspace, task))
        except (ForgeError, OSError) as error:
            caller.progress.step(f"warning: Task {row.id} goes as it was last saved: {error}")


@operation("person")
def sync(caller: Caller, *, resend: bool = False) -> exchange.Synced | None:
    """None if the workspace has no team."""
    caller.syncs_itself = True
    if not _has_a_team(workspace := caller.workspace, anew=resend):
        return None
    _save_own(caller)
    synced = exchange.exchange(workspace, caller.progress, patience=PATIENCE, is_sure=resend)
    workspace.store.sharing.has_written = False
    for name in workspace.repos.vaults():
        workspace.repos.catch_up(name)
    return synced


def _fetch_code(caller: Caller, task: Task) -> None:
    from inferforge.workspace import code

    repos, layers = caller.workspace.repos, (task.contract.context.base, task.commits)
    for name, commit in (each for layer in layers for each in layer.items()):
        if not (repos.vault(name).folder.exists() and repos.vault(name).has(commit)):
            repos.catch_up(name, is_sure=True)
            repos.vault(name).tree(commit)
    for name in task.commits.keys() & repos.all().keys():
        try:
            repos.fetched(name, caller.progress)
        except ForgeError as error:  # its upstream may be a folder of the author's, and the vault is enough
            caller.progress.step(f"warning: {code.branch(task.id)} is only in {repos.vault(name).folder}: {error}")
    code.publish(caller.workspace, task)


@operation("person")
def fetch(caller: Caller, task_id: str) -> Task:
    """Have here all that it takes to read or reproduce the Task with no network: evidence, commits and branch."""
    _fetch_code(caller, task := caller.store.load(task_id))
    for name in task.blobs:
        caller.store.journal.blobs.get(name)
    return task


@operation("person")
def take_over(caller: Caller, task_id: str) -> Task:
    """From whichever clone has it, as of what that last synced. It takes the team's remote to say who was first."""
    from inferforge.loop import holding
    from inferforge.loop.driver import driving

    workspace, task = caller.workspace, caller.store.load(task_id)
    if not caller.store.is_elsewhere(task):
        raise BadInput(f"Task {task.id} is neither away nor with another clone.", "See what is: iforge status")
    _fetch_code(caller, task)
    with driving(workspace, task.id):
        holding.take(workspace, task.id, caller.progress, off=task.held_by)
    exchange.exchange(workspace, caller.progress)
    caller.store.check_ours(task := caller.store.load(task.id))
    return task
