"""Reading everything that a workspace stores, once, to name what is damaged."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from inferforge.errors import ForgeError, Offline
from inferforge.git import GitError
from inferforge.graph.constraints import Constrained, Lifted
from inferforge.journal.books import Imported, Noted, Retracted
from inferforge.nodes.observations import Observations
from inferforge.nodes.registry import Registry
from inferforge.ops.hotfix import Chained
from inferforge.ops.plans import Approved
from inferforge.ops.proposals import AnyStep, Begun, Raised
from inferforge.production.revisions import Revision
from inferforge.production.signals import Signal
from inferforge.records import log
from inferforge.records.notes import read_note
from inferforge.skills import versions
from inferforge.skills.baseline import Adopted
from inferforge.store import repair
from inferforge.store.index import Index, Row, row_of
from inferforge.store.journal import is_log
from inferforge.store.replays import REPLAY
from inferforge.store.repository import Repository
from inferforge.store.store import new_id, task_in
from inferforge.tasks.events import AnyEvent
from inferforge.tasks.state import fold
from inferforge.team.overruled import Overruled
from inferforge.team.remote import THEIRS
from inferforge.workspace.root import Workspace
from inferforge.workspace.vault import Vault

BOOKS: dict[str, Any] = {
    "constraints": Constrained | Lifted,
    "proposals": AnyStep,
    "plans/*": Approved,
    "services/*": Revision,
    "signals/*": Signal,
    "hotfixes/*": Chained,
    "notes": Noted,
    "imports": Imported,
    "retractions": Retracted,
    "skills/adopted": Adopted,
    "overruled": Overruled,
}
_NOTES = ("team/team.json", "trips/*.json", "stays/**/*.json", "rework/*.json", "parked/*/*.json", "builds/*/done")
_RUNS = ("runs/*/*", "runs/*/agent/*", "runs/*/exec/*")
_NOTES_OF_RUNS = ("controls/*", *(f"{run}/{name}.json" for run in _RUNS for name in ("started", "ended")))
_NEW_HISTORY = "The logs hold every record. To begin a new history: mv journal/.git journal/.git-old && iforge init"
_NEW_REGISTRY = "Move it away, and put a backup in its place, or add its Nodes again. In a team: iforge sync --resend"
_VAULT = (
    "Restore it: cp -rf BACKUP/journal/code/{repo}.git journal/code; "
    "or, with nothing in its place, go on from the checkout: iforge repo sync {repo}"
)


class Inspection:
    """Each fault says where it is, and what to do."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._store, self._journal = workspace, workspace.store, workspace.store.journal
        self.faults: list[str] = []
        self.tasks, self.unchecked, self.is_team = 0, set[str](), False
        self._broken: dict[str, None] = {}  # what `repair` can mend: folders of logs, and files named by their content
        self._blobs: dict[str, str] = {}  # each with the first that names it
        self._commits = defaultdict[str, dict[str, str]](dict)  # likewise, by repo
        self._skills, self._rows, self._base = set[str](), list[Row](), ""
        self._notes()
        self._logs()
        self._history()
        self._evidence()
        self._registry()
        self._indexes()

    @contextmanager
    def _noting(self, about: str = "", place: str = "") -> Iterator[None]:
        try:
            yield
        except Offline:
            self.unchecked.add(about)
        except (ForgeError, OSError) as error:
            self.faults.append(f"{about}{': ' * bool(about)}{error}")
            if place and not isinstance(error, log.Newer | OSError):
                self._broken[place] = None

    def _notes(self) -> None:
        scratch = self._workspace.scratch
        for path in (path for pattern in (*_NOTES, *_NOTES_OF_RUNS) for path in scratch.glob(pattern)):
            with self._noting(), suppress(FileNotFoundError):
                read_note(path, dict[str, Any])
        with suppress(ForgeError):
            self.is_team = bool(self._store.sharing.team)
        if (scratch / "clone").exists():  # or else to read it would make it
            with self._noting():
                _ = self._store.clone

    def _history(self) -> None:
        """Lines that were changed, or cut from the end, leave a log that reads well."""
        self.is_git_sound = not (self._journal.folder / ".git").exists() or self._is_sound(self._journal, _NEW_HISTORY)
        if not (self.is_git_sound and self._journal.head()):
            return
        with suppress(GitError):  # a clone that has never synced has nothing in common with the team
            self._base = self._journal.git("merge-base", "HEAD", THEIRS if self.is_team else "HEAD")
        named = set(self._broken)
        with self._noting():
            for path, line in (self._journal.altered(self._base) if self._base else {}).items():
                place = path.rpartition("/")[0] if is_log(path) else path
                what = "it differs from what was committed" if (self._journal.folder / path).exists() else "it is gone"
                if place not in named:
                    self.faults.append(f"{self._journal.folder / path}:{line}: {what}. {log.REPAIR}")
                self._broken[place] = None

    def _is_sound(self, repository: Repository | Vault, hint: str) -> bool:
        try:
            repository.git("fsck", "--no-dangling", "--no-progress", "--no-reflogs")
        except GitError as error:
            what = f"git finds it damaged ({error.cause})" if repository.folder.exists() else "it is gone"
            self.faults.append(f"{repository.folder}: {what}. {hint}")
            return False
        return True

    def _logs(self) -> None:
        top, ids = self._journal.folder, self._journal.ids()
        self.tasks = len(ids)
        ids += self._journal.ids(REPLAY)
        for number, task_id in enumerate(ids, 1):
            self._store.progress.status(f"reading Task {number:,} of {len(ids):,}")
            with self._noting(f"Task {task_id}", str(self._journal.logs(task_id)).removeprefix(f"{top}/")):
                self._task(task_id)
        for folder, kinds in ((folder, kinds) for name, kinds in BOOKS.items() for folder in top.glob(f"{name}/")):
            with self._noting(place=(place := str(folder.relative_to(top)))):
                for record in self._store.read(folder, kinds):
                    if not self.is_team:
                        self._blobs |= dict.fromkeys(_blobs_of(record.event), place)
                    if isinstance(record.event, Adopted):
                        self._skills.add(record.event.version)

    def _task(self, task_id: str) -> None:
        store, about = self._store, f"Task {task_id}"
        task = fold(task_id, records := store.records(task_id))
        if any(repair.is_edited(record.event) for record in records):
            raise log.Damaged(f"{self._journal.logs(task_id)}: its Contract was edited after it froze.", log.REPAIR)
        self._rows.append(row_of(task))
        self._skills.add(task.skills)
        own = self.is_team and self._journal.logs(task_id) / f"{store.clone}.jsonl"
        if own and (store.is_elsewhere(task) or not own.exists()):
            self.unchecked.add(about)
            return
        self._blobs |= dict.fromkeys(task.blobs, about)
        for repo, commit in (*task.contract.context.base.items(), *task.commits.items()):
            self._commits[repo][commit] = about

    def _evidence(self) -> None:
        for number, (name, about) in enumerate(self._blobs.items(), 1):
            self._store.progress.status(f"reading blob {number:,} of {len(self._blobs):,}")
            with self._noting(about):
                self._journal.blobs.get(name)
        for version in self._skills:
            with self._noting():
                versions.load(self._workspace, version)
        for repo, commits in self._commits.items():
            with self._noting(f"the repo {repo}"):
                vault = self._workspace.repos.vault(repo)
                hint = vault.hint or _VAULT.format(repo=repo)
                if self._is_sound(vault, hint):
                    asked = "".join(f"{commit}^{{tree}}\n" for commit in commits)
                    answers = vault.git("cat-file", "--batch-check", stdin=asked).splitlines()
                    for (commit, about), answer in zip(commits.items(), answers, strict=True):
                        if answer.endswith("missing"):
                            self.faults.append(f"{about}: {vault.folder} has lost commit {commit}. {hint}")

    def _registry(self) -> None:
        if (registry := Registry(self._workspace)).exists and self._is_sound(registry, _NEW_REGISTRY):
            with self._noting():
                registry.check_clean()
                registry.read()
            with self._noting():
                Observations(registry).since(time.time(), ())

    def _indexes(self) -> None:
        """They hold nothing of their own, so one that is wrong is simply dropped."""
        store, is_right = self._store, False
        with suppress(ForgeError, sqlite3.Error):
            listed = {row for row in store.query(Index.rows) if row.state != "damaged"}
            agrees = listed == {row for row in self._rows if not row.id.startswith(REPLAY)}
            for path in self._workspace.scratch.glob("*.sqlite"):
                with closing(sqlite3.connect(path, timeout=600)) as db:
                    agrees &= db.execute("PRAGMA quick_check").fetchone() == ("ok",)
            is_right = agrees
        if not is_right:
            with suppress(OSError):
                store.drop_indexes()

    def repair(self) -> Iterator[str]:
        """Says what it did to each."""
        aside, count = self._workspace.scratch / "aside" / f"repair-{new_id()}", len(self.faults)
        for place in self._broken:
            with self._noting():
                book = next((kinds for name, kinds in BOOKS.items() if Path("/", place).match(f"/{name}")), None)
                if kinds := AnyEvent if task_in(place) else book:
                    yield repair.mend(self._store, place, kinds, self._base, aside)
                else:
                    yield repair.restore(self._store, place, self._base)
        if self._broken:
            with self._noting():
                self._journal.checkpoint("Mend damaged records", mends=True)
        yield from self.faults[count:]


def _blobs_of(event: object) -> list[str]:
    match event:
        case Approved():
            return [event.text, event.batch]
        case Begun():
            return [event.batch]
        case Imported():
            return [event.source]
        case Raised() if event.change.add:
            return [event.change.add]
    return []
