"""The Registry's git repository (N1).

What is true is what `main` holds. A change is a commit on top of it, made under this clone's lock; where there is a
remote, `main` moves only once the remote has taken that commit as a fast-forward. So of two clones that decide from the
same state, one wins, and the other decides again.
"""

import os
import random
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from inferforge.errors import ForgeError, Offline
from inferforge.git import GitError, git
from inferforge.nodes.ledger import FILES, Claim, Ledger, Ticket, decode, encode
from inferforge.records.files import is_locked, locked, write_whole
from inferforge.store.repository import Repository
from inferforge.workspace.root import Workspace

EXPIRY = 360  # seconds, for a place in the queue that is not renewed
MAX_RACES = 100  # lost in a row
LOOKED_BACK = 500  # commits of claims
THEIRS, DRAFT = "refs/remotes/origin/main", "refs/forge/draft"
# Colleagues' files are only ever data; and each version of a file is much like the last.
_SETTINGS = {
    "core.symlinks": "false",
    "core.fsync": "committed",
    "gc.auto": "1000",
    "pack.depth": "250",
    "core.logAllRefUpdates": "false",
}


class Registry(Repository):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace.root / "registry", of="the Registry", rule="N1")
        self.workspace = workspace
        self.private = self.folder / ".git" / "forge"  # this clone's own: never pushed
        self.lock, self._given_up = self.private / "lock", self.private / "released"

    @property
    def exists(self) -> bool:
        return self.private.is_dir() or ((self.folder / ".git").is_dir() and (self.folder / FILES[2]).exists())

    def create(self) -> None:
        with locked(self.workspace.scratch / "locks" / "registry"):
            if self.exists:
                return
            if self.folder.exists() and any(self.folder.iterdir()):
                raise ForgeError(f"{self.folder} exists and is not a Registry.", "Move it out of the way.")
            self.workspace.repos.exclude("/registry/")
            (place := self.workspace.scratch / "drafts" / f"registry-{os.urandom(4).hex()}").mkdir(parents=True)
            draft = Repository(place)
            git(place, "init", "--quiet", "--initial-branch=main")
            for name, value in _SETTINGS.items():
                draft.git("config", name, value)
            draft.commit("refs/heads/main", encode(Ledger()) | {".gitattributes": b"* -text\n"}, "Start the Registry")
            draft.git("reset", "--quiet", "--hard")
            (place / ".git" / "forge").mkdir()
            place.replace(self.folder)

    @cached_property
    def remote(self) -> str | None:
        listed = self.git("config", "--default=", "remote.origin.url") if self.exists else ""
        return listed or None

    @cached_property
    def clone(self) -> str:
        """This clone's name."""
        path = self.private / "clone"
        if not path.exists():
            with locked(self.private / "naming"):
                if not path.exists():
                    write_whole(path, os.urandom(6).hex().encode())
        return path.read_text()

    def stored(self, revision: str = "HEAD") -> Ledger:
        files = self.contents([f"{revision}:{name}" for name in FILES])
        return decode(dict(zip(FILES, files, strict=True)), os.path.relpath(self.folder))

    def read(self) -> Ledger:
        """As of the last fetch, less what this clone has given up since."""
        if not self.exists:
            return Ledger()
        pending = self.pending()  # first, as an id leaves it only once the commit is there
        return self.stored().without(pending)

    def dropped(self, since: float) -> list[tuple[Claim, float]]:
        """Each claim whose line was changed or removed since then, and when that last happened; the latest first."""
        how = ("--first-parent", "--patch", "--unified=0", "--text", "--no-color", "--no-textconv", "--format=%ct")
        listed = self.git("log", f"--max-age={max(0, int(since))}", f"-{LOOKED_BACK}", *how, "--", FILES[2])
        at, found = 0.0, dict[str, tuple[Claim, float]]()
        for line in listed.split("\n"):
            if line.isdecimal():
                at = float(line)
            elif line.startswith("-{"):
                with suppress(ValueError, msgspec.DecodeError, RecursionError):  # damage that was repaired
                    claim = msgspec.json.decode(line[1:], type=Claim)
                    found.setdefault(claim.id, (claim, at))
        return list(found.values())

    @property
    def fetched(self) -> float | None:
        """When the last fetch that was answered began."""
        return stamp.stat().st_mtime if (stamp := self.private / "fetched").exists() else None

    def waiter_lock(self, ticket: Ticket) -> Path:
        return self.private / "waiting" / ticket.id

    def alive(self, ledger: Ledger) -> Ledger:
        """Less the places of dead waiters. In this clone a lock tells; of others, only their silence."""

        def is_alive(ticket: Ticket) -> bool:
            if ticket.clone == self.clone:
                return is_locked(self.waiter_lock(ticket))
            return abs(time.time() - ticket.at) <= EXPIRY

        return replace(ledger, queue=tuple(filter(is_alive, ledger.queue)))

    def pending(self) -> list[str]:
        return [path.name for path in self._given_up.glob("[!.]*")]

    def give_up(self, ids: Iterable[str]) -> ForgeError | None:
        """End these claims or places in the queue. What keeps that from landing now is returned: it lands later."""
        self._note(ids)
        try:
            self.change(lambda _: None)
        except ForgeError as error:
            return error
        return None

    def _note(self, ids: Iterable[str]) -> None:
        for name in ids:
            write_whole(self._given_up / name, b"")

    def refresh(self, within: float = 0) -> bool:
        """Fetch, unless this clone has in the last `within` seconds, and say whether. Send what it has given up."""
        asked, fetched = time.time(), False

        def is_due() -> bool:
            return not ((last := self.fetched) and asked - within <= last <= time.time())

        if self.remote and is_due():
            with locked(self.lock) as lock:
                if fetched := is_due():
                    self._fetch()
                    self._advance(THEIRS, lock)
        if self.pending():
            self.change(lambda _: None)
        return fetched

    def change(self, decide: Callable[[Ledger], tuple[Ledger, str] | None]) -> Ledger:
        """Record the Ledger and the message that `decide` gives. It is asked again if another clone was first."""
        with locked(self.lock) as lock:
            self.check_clean()
            vars(self).pop("remote", None)  # it may have been shared while we waited
            refused = 0
            for race in range(MAX_RACES):
                pending, stored = self.pending(), self.stored()
                decided = decide(old := stored.without(pending))
                if not decided and not pending:
                    return old
                # Even an empty commit has its use: after it, a push of ours that is still under way cannot land.
                new, message = decided or (old, f"Release {' '.join(pending)}")
                self.commit(DRAFT, encode(new, stored), message, "HEAD")
                failure = self._push({claim.id for claim in new.claims} - {claim.id for claim in stored.claims})
                if not failure:
                    self._advance(DRAFT, lock)
                    for name in pending:
                        (self._given_up / name).unlink(missing_ok=True)
                    return new
                refused = refused + 1 if self.has(THEIRS, "HEAD") or not self.has(THEIRS, THEIRS) else 0
                if refused == 3:  # and nobody else was first
                    raise failure
                self._advance(THEIRS, lock)
                time.sleep(random.uniform(0, 0.05 * min(race, 10)))
            raise Offline("other clones keep changing the Registry first.", "Try again.", rule="N1")

    def check_clean(self) -> None:
        if self.git("status", "--porcelain", "--untracked-files=no"):
            hint = f"Commit them, or drop them: git -C {os.path.relpath(self.folder)} reset --hard"
            raise ForgeError("the Registry has uncommitted edits.", hint, rule="N1")

    def _push(self, taken: set[str]) -> Offline | None:
        """None once the remote has the draft. Raises if there is no telling, and then gives up the claims `taken`."""
        if not self.remote:
            return None
        try:
            try:
                self.talk("push", self.remote, f"{DRAFT}:refs/heads/main")
            except Offline as failure:
                self._fetch()
                return None if self.has(DRAFT, THEIRS) else failure  # only its answer may have been lost
        except BaseException:
            self._note(taken)
            raise
        return None

    def _fetch(self) -> None:
        began = time.time()
        self.talk("fetch", self.remote or "", f"+refs/heads/main*:{THEIRS}*")  # a pattern, as there may be none yet
        (stamp := self.private / "fetched").touch()
        os.utime(stamp, (began, began))

    def _advance(self, to: str, lock: int) -> None:
        try:
            self.git("merge", "--quiet", "--ff-only", "--no-verify-signatures", to, hold=lock)
        except GitError as error:
            if self.has(to, to):
                folder = os.path.relpath(self.folder)
                hint = f"To follow the remote, and drop what is only here: git -C {folder} reset --hard origin/main"
                raise ForgeError(f"the Registry cannot follow its remote: {error.cause}", hint, rule="N1") from None
