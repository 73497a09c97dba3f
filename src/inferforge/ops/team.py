"""`iforge sync` in a team: joining it, syncing with it, and fetching or taking over a colleague's Task."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from inferforge.errors import BadInput, ForgeError
from inferforge.ops.caller import Caller, operation
from inferforge.records.shelf import Shelf
from inferforge.store.sharing import Team
from inferforge.tasks.state import UNFINISHED, Task
from inferforge.team import exchange
from inferforge.workspace.root import CONFIG, Workspace

if TYPE_CHECKING:
    from inferforge.config import forge

PATIENCE = 600  # seconds, for one fetch or push that a person asked for
NO_TEAM = f"Add team.journal and team.blobs to {CONFIG}: see docs/teams.md."


def _place(workspace: Workspace, text: str) -> str:
    """A path starts from the workspace's root. To git, a colon before any slash makes it an address."""
    is_address = ":" in text.partition("/")[0] and not text.startswith("file://")
    return text if is_address else os.path.realpath(workspace.root / Path(text.removeprefix("file://")).expanduser())


def joined(caller: Caller) -> Team | None:
    """Nothing leaves a workspace until this has found `team` in its settings. They are read only if they changed."""
    workspace, sharing = caller.workspace, caller.store.sharing
    found = (workspace.root / CONFIG).stat()
    known, stamp = sharing.team, f"{found.st_ino} {found.st_mtime_ns}"
    if known and known.stamp == stamp:
        return known
    if not (wanted := workspace.settings().team):
        sharing.join(None)
        return None
    from inferforge.config.points import read_document
    from inferforge.guard.secrets import redact
    from inferforge.points.units import seconds

    for key in ("journal", "blobs", "code", "registry"):
        if (place := getattr(wanted, key)) and redact(place) != place:
            with read_document(Path(os.path.relpath(workspace.root / CONFIG))).blame("team", key):
                raise BadInput("the URL holds a password.", "Use a credential helper, or ssh.", rule="G5")
    journal, code, blobs = (_place(workspace, e) for e in (wanted.journal, wanted.code or wanted.journal, wanted.blobs))
    team = Team(journal, code, blobs, seconds(wanted.every), stamp)
    _join(caller, wanted, known, team)
    return team


def _join(caller: Caller, wanted: "forge.Team", known: Team | None, team: Team) -> None:
    from inferforge.nodes import sharing as registry_sharing
    from inferforge.nodes.registry import Registry
    from inferforge.tasks.life import HARNESS
    from inferforge.workspace import keepers, root

    workspace, store = root.create(caller.workspace.root), caller.store  # a fresh clone of the root has no Journal
    store.journal.talk("fetch", team.journal, f"+refs/heads/main*:{exchange.THEIRS}*")  # a slip must change nothing
    if wanted.registry and (url := _place(workspace, wanted.registry)) != Registry(workspace).remote:
        registry_sharing.share(Registry(workspace), url)
    if not known or known.blobs != team.blobs:
        if "://" not in team.blobs and not store.journal.tip(exchange.THEIRS):  # later, it may only be unmounted
            Path(team.blobs).mkdir(parents=True, exist_ok=True)
        Shelf(team.blobs).get("none")
    if known and known.code != team.code:
        for name in workspace.repos.vaults():
            keepers.forget(workspace.repos.vault(name))
    store.sharing.join(replace(team, stamp=""))  # so that all below is done again, if it is broken off
    if not known or known.blobs != team.blobs or not known.stamp:
        store.journal.blobs.note(store.journal.blobs.names())
    for row in store.query(lambda index: index.rows(UNFINISHED)) if not (known and known.stamp) else ():
        with suppress(ForgeError):  # one that is away is taken as it comes home
            store.update(row.id, HARNESS, lambda now: [store.taking(now)] * (now.started and not now.holder))
    store.sharing.unsent.touch()
    store.sharing.join(team)


def _save_own(caller: Caller) -> None:
    """What a person has done by hand since the last block. A driver saves its own."""
    workspace, store = caller.workspace, caller.store
    if not (folders := {path.name for path in (workspace.scratch / "work").glob("*")}):
        return
    from inferforge.loop.driver import driving, is_driven, save

    for row in store.query(lambda index: index.rows(UNFINISHED)):
        try:
            if row.id in folders and not (is_driven(workspace, row.id) or store.trips.get(row.id)):
                with driving(workspace, row.id):
                    save(workspace, task) if not (task := store.load(row.id)).launched else None
        except ForgeError as error:
            caller.progress.step(f"warning: Task {row.id} goes as it was last saved: {error}")


@operation("person")
def sync(caller: Caller, *, resend: bool = False) -> exchange.Synced | None:
    """None if the workspace has no team."""
    caller.syncs_itself = True
    store = caller.store
    if not joined(caller):
        return None
    if resend:
        store.journal.blobs.note(store.journal.blobs.names())
    _save_own(caller)
    synced = exchange.exchange(caller.workspace, caller.progress, patience=PATIENCE, is_sure=resend)
    store.sharing.has_written = False
    for name in caller.workspace.repos.vaults():
        caller.workspace.repos.catch_up(name)
    return synced


@operation("person")
def fetch(caller: Caller, task_id: str) -> Task:
    """Have here all that it takes to read or reproduce the Task with no network: evidence, commits and branch."""
    from inferforge.workspace import code

    task, store, repos = caller.store.load(task_id), caller.store, caller.workspace.repos
    for name in task.blobs:
        store.journal.blobs.get(name)
    for name in task.contract.context.base:
        repos.catch_up(name)
    if task.started:
        for name in task.commits.keys() & repos.all().keys():
            repos.fetched(name, caller.progress)
        code.publish(caller.workspace, task)
    return task


@operation("person")
def take_over(caller: Caller, task_id: str) -> Task:
    """From whichever clone has it, as of what that last synced. It takes the team's remote to say who was first."""
    from inferforge.loop import holding
    from inferforge.loop.driver import driving

    workspace, task = caller.workspace, fetch(caller, task_id)
    if not caller.store.is_elsewhere(task):
        raise BadInput(f"Task {task.id} is neither away nor with another clone.", "See what is: iforge status")
    with driving(workspace, task.id):
        holding.take(workspace, task.id, caller.progress, off=task.held_by)
    exchange.exchange(workspace, caller.progress)
    caller.store.check_ours(task := caller.store.load(task.id))
    return task
