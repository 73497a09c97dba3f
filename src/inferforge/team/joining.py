"""Making `team` of forge.yaml count: checking each place that it names, and giving a new one all that is here."""

from contextlib import suppress

from msgspec.structs import replace

from inferforge.config import forge
from inferforge.errors import BadInput, ForgeError, Offline
from inferforge.git import GitError, git
from inferforge.nodes.registry import Registry
from inferforge.nodes.sharing import share
from inferforge.points.units import seconds
from inferforge.records.files import locked, write_whole
from inferforge.records.shelf import Shelf
from inferforge.store.journal import Journal
from inferforge.store.repository import PATIENCE
from inferforge.store.sharing import Team
from inferforge.tasks.life import HARNESS
from inferforge.tasks.state import UNFINISHED
from inferforge.team import folder
from inferforge.team.arrivals import BRANCHES, check_is_journal
from inferforge.workspace import keepers, root
from inferforge.workspace.root import CONFIG, Workspace

_SEEN = "refs/forge/joining"


def join(workspace: Workspace, wanted: forge.Team, stamp: str, *, anew: bool) -> None:
    """Nothing is sent until every place has proved right. With `anew`, each is taken to have lost what it had."""
    store, sharing = workspace.store, workspace.store.sharing
    places = wanted.journal, wanted.code or wanted.journal, wanted.blobs
    journal, code, blobs = (forge.place(workspace.root, each) for each in places)
    team = Team(journal, code, blobs, seconds(wanted.every), stamp)
    for task_id in () if sharing.team else store.trips.ids():  # no record could say that it is this clone's
        raise ForgeError(f"Task {task_id} is away, so nothing is shared yet.", f"Bring it home: iforge stop {task_id}")
    root.create(workspace.root)  # a fresh clone of the root has no Journal
    with locked(sharing.folder / "lock"):
        known = sharing.team if sharing.team and sharing.team.stamp and not anew else Team("", "", "", 0)
        is_first = journal != known.journal and not _has_a_journal(store.journal, journal)
        if code not in (known.code, journal):
            _branches(store.journal, "code", code)
        if blobs != known.blobs:
            if is_first or anew:
                Shelf(blobs).set_up()
            else:
                Shelf(blobs).check()
        if wanted.registry and (url := forge.place(workspace.root, wanted.registry)) != Registry(workspace).remote:
            share(Registry(workspace), url)
        sharing.join(replace(team, stamp=""))  # so that all below is done again, if it is broken off
        if blobs != known.blobs:
            store.journal.blobs.note(store.journal.blobs.names())
        if code != known.code:
            _offer_commits(workspace)
        if not known.stamp:
            _hold_own(workspace)
        sharing.unsent.touch()
        sharing.join(team)


def _branches(journal: Journal, key: str, url: str) -> list[str]:
    try:
        return git(journal.folder, "ls-remote", "--heads", "--", url, timeout=PATIENCE).split()[1::2]
    except GitError as error:
        hint = f"Check the address in {CONFIG}, the network, and your access to it."
        raise Offline(f"cannot reach team.{key}, {url}: {error.cause}", hint) from None


def _has_a_journal(journal: Journal, url: str) -> bool:
    """False if it is empty. Any other repository is refused: it may well be a public one."""
    if not _branches(journal, "journal", url):
        return False
    journal.patience = keepers.PATIENCE
    journal.talk("fetch", url, f"+refs/heads/main*:{_SEEN}/main*")
    try:
        check_is_journal(journal, f"{_SEEN}/main", url)
    except BadInput:
        journal.git("update-ref", "-d", f"{_SEEN}/main")
        raise
    return True


def _offer_commits(workspace: Workspace) -> None:
    """Learn what the remote has. A sync sends the rest only along with news for the Journal, so make some."""
    store = workspace.store
    for name in workspace.repos.vaults():
        workspace.repos.catch_up(name, is_sure=True)
        write_whole(store.journal.folder / BRANCHES / name / store.clone, b"unsent")


def _hold_own(workspace: Workspace) -> None:
    """What was begun here before there was a team stays this clone's, and what it handed off can be continued."""
    store = workspace.store
    for row in store.query(lambda index: index.rows((*UNFINISHED, "handed_off"))):
        with suppress(ForgeError, OSError):  # it is damaged, or away
            if store.journal.logs(row.id).joinpath(f"{store.clone}.jsonl").exists():
                task = store.update(row.id, HARNESS, lambda now: [store.taking(now)] * (now.started and not now.holder))
                if task.state == "handed_off":
                    folder.keep(workspace, task)
