"""The code of both arms: staging it, keeping each check's own files as the baseline has them, and auditing it."""

import os
import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from inferforge.engines.machine import toolchain
from inferforge.launch.base import Confines
from inferforge.points.dimensions import show_value
from inferforge.points.schema import Env, Point, Role, Router
from inferforge.progress import Progress
from inferforge.records.blobs import fingerprint
from inferforge.tasks import own_files
from inferforge.tasks.contract import Command, Commits, Contract, Kernel
from inferforge.tasks.globs import matcher
from inferforge.tasks.verdict import Ran
from inferforge.verify import provenance
from inferforge.verify.sample import ArmName, Stop
from inferforge.workspace.builds import BuildFailed
from inferforge.workspace.root import Workspace
from inferforge.workspace.staging import Staged
from inferforge.workspace.vault import SYMLINK, Change, blob_id

_SHOWN = 5
Holder = TypeVar("Holder", Role, Router)


def printable(path: str) -> str:
    """A file's name may be any bytes, but a record is UTF-8."""
    return os.fsencode(path).decode(errors="replace")


def some(names: Iterable[str]) -> str:
    listed = list(map(printable, names))
    return ", ".join(listed[:_SHOWN]) + (f" and {len(listed) - _SHOWN:,} more" if listed[_SHOWN:] else "")


def _break_files(source: Path, target: Path, spared: set[str]) -> None:
    """Give `target` a file that is an error in any language, for each file in `source`."""
    for top, folders, names in os.walk(source):
        folders[:] = [name for name in folders if name != ".git"]
        for file in (Path(top, name) for name in names if name != ".git"):
            if not (file.is_symlink() or (path := str(file.relative_to(source))) in spared):
                mode, broken = file.stat().st_mode, target / path
                broken.parent.mkdir(parents=True, exist_ok=True)
                broken.unlink(missing_ok=True)
                broken.write_text(")( broken on purpose, as a negative control\n")
                broken.chmod(mode)


class Code:
    def __init__(
        self,
        workspace: Workspace,
        contract: Contract,
        folder: Path,
        start: Commits,
        commits: dict[ArmName, Commits],
        cache: Path | None = None,
        fence: Confines | None = None,
    ) -> None:
        """Scope is checked against `start`. The arms are staged in `folder`, and built in `cache` if not the usual."""
        self._workspace, self._contract, self._folder, self._start = workspace, contract, folder, start
        self.commits, self._vault, self._cache, self._fence = commits, workspace.repos.vault, cache, fence
        self._staged: dict[str, Staged] = {}
        self._held = ExitStack()
        self.ran: dict[str, dict[str, Ran]] = {}
        self.builds: dict[str, dict[str, object]] = {}  # what each was made with, by its key
        self.notes: list[str] = []

    @cached_property
    def changes(self) -> dict[str, dict[str, Change]]:
        """By repo, the paths in which the arms differ."""
        return self._since(self.commits["baseline"])

    @property
    def may_change(self) -> bool:
        return bool(self._contract.scope.paths or self.changed_paths)

    @property
    def changed_paths(self) -> list[str]:
        return [printable(f"{name}/{path}") for name, paths in self.changes.items() for path in paths]

    def nested_commits(self) -> dict[str, Commits]:
        """Each arm's commits, with those of every submodule."""
        return {
            arm: {
                f"{name}/{path}".rstrip("/"): c
                for name, top in tops.items()
                for path, c in self._vault(name).nested(top).items()
            }
            for arm, tops in self.commits.items()
        }

    def _since(self, old: Commits) -> dict[str, dict[str, Change]]:
        return {name: self._vault(name).changes(old[name], new) for name, new in self.commits["candidate"].items()}

    def check_scope(self) -> None:
        own = self.changes if self._start == self.commits["baseline"] else self._since(self._start)
        allowed = matcher(self._contract.scope.paths)
        paths = [f"{name}/{path}" for name, changed in own.items() for path in changed]
        if outside := [path for path in paths if not allowed(path)]:
            scope = ", ".join(self._contract.scope.paths) or "no path"
            raise Stop("invalid", f"{some(outside)} changed outside Scope, which allows {scope}.")
        for check, spec in self._contract.verification.items():
            if isinstance(spec, Command) and (scripts := own_files.changed_scripts(spec, self._contract, paths)):
                hint = "Under files, the baseline's is run; named in scope.paths, the candidate's."
                raise Stop("invalid", f"{some(scripts)} changed, and is what the check {check} runs. {hint}")

    def release(self) -> None:
        """Delete the checkouts. Whatever ran from them must have stopped."""
        self._staged.clear()
        self._held.close()

    def build(self, arm: ArmName, point: Point | None, progress: Progress, label: str = "") -> Staged:
        staged = Staged.at(self._workspace, self._folder / (label or arm), self.commits[arm], self._contract.recipes)
        try:
            return staged.built(
                self._contract.context.base,
                toolchain(point, self._workspace.root, self._fence),
                self._held,
                progress,
                self._cache,
            )
        except BuildFailed as error:
            if arm == "candidate":  # it is the candidate's fault only if the baseline builds
                self.build("baseline", point, progress)
            raise Stop.broken(arm, error) from None

    def stage(self, arm: ArmName, point: Point | None, progress: Progress, label: str = "") -> Staged:
        label = label or arm
        if label not in self._staged:
            staged = self.build(arm, point, progress, label)
            staged.check_out(self._held)
            self.builds |= {build.key: {"repo": name, **build.facts} for name, build in staged.builds.items()}
            self._staged[label] = staged
            if arm == "candidate":
                self._check_links(staged)
        return self._staged[label]

    def _check_links(self, staged: Staged) -> None:
        for name, changed in self.changes.items():
            for path, (_, new) in changed.items():
                top = staged.folder / name
                if new and new.mode == SYMLINK and not Path(os.path.realpath(top / path)).is_relative_to(top):
                    raise Stop(
                        "invalid", f"{name}/{path} is a link out of its repo, to something that no commit holds."
                    )

    def stage_check(self, arm: ArmName, point: Point | None, spec: Command | Kernel, progress: Progress) -> Staged:
        """The arm's code for one command. The candidate's changes to the check's own files are undone in it."""
        is_own = own_files.of_check(spec, self._contract)
        undone = {
            name: {p: old for p, (old, _) in paths.items() if is_own(name, p)} for name, paths in self.changes.items()
        }
        # A folder for each check, so that what one leaves behind reaches neither a server nor another check.
        label = f"{arm}-{list(self._contract.verification.values()).index(spec)}"
        is_new = label not in self._staged
        staged = self.stage(arm, point, progress, label)
        for name, entries in undone.items():
            if entries and is_new and arm == "candidate":
                staged.restore(name, entries)
                paths = some(f"{name}/{path}" for path in entries)
                self.notes.append(
                    f"A check's own files come from the baseline, so it ran without the change to {paths}."
                )
        return staged

    def for_control(self, spec: Command, point: Point | None, progress: Progress, *, broken: bool) -> Staged:
        """The baseline, with builds and caches of its own. If `broken`, nothing works but the check's own files."""
        staged = self.stage("baseline", point, progress, f"control-{fingerprint(spec)}")
        (staged.folder / ".staged").unlink()
        builds = {name: replace(build, cache=staged.folder / ".builds") for name, build in staged.builds.items()}
        for name, build in builds.items():
            if broken:
                _break_files(staged.builds[name].out, build.out, set())
            else:
                shutil.copytree(staged.builds[name].out, build.out, symlinks=True)
        is_own = own_files.of_check(spec, self._contract)
        for name, commit in staged.commits.items() if broken else ():
            paths = list(self._vault(name).files(commit))
            # To break the script that runs the tests would show nothing about them.
            scripts = own_files.changed_scripts(spec, self._contract, [f"{name}/{path}" for path in paths])
            spared = {path for path in paths if is_own(name, path) or f"{name}/{path}" in scripts}
            _break_files(staged.folder / name, staged.folder / name, spared)
        return replace(staged, builds=builds, own_jit=True)

    def rewritten(self, staged: Staged, spec: Command, since: float) -> list[str]:
        """The check's own files that an agent's code has changed while it ran."""
        is_own, found = own_files.of_check(spec, self._contract), []
        for name, commit in self.commits["baseline"].items() if self._fence else ():
            for path, entry in self._vault(name).files(commit).items():
                if entry.mode.startswith("100") and is_own(name, path):
                    file = staged.folder / name / path
                    if not file.is_file() or (file.stat().st_ctime >= since and blob_id(file, commit) != entry.id):
                        found.append(f"{name}/{path}")
        return found

    def server_point(self, arm: ArmName, point: Point, progress: Progress) -> Point:
        """The Point, made to launch this arm's code."""
        staged = self.stage(arm, point, progress)

        def redirected(args: dict[str, Any]) -> dict[str, Any]:
            return {flag: staged.redirect(value) if isinstance(value, str) else value for flag, value in args.items()}

        def watched(own: Env) -> Env:
            env = {name: show_value(value) for name, value in (point.runtime.env | own).items()}
            commits = " ".join(f"{name}={commit}" for name, commit in staged.commits.items())
            return {**provenance.watching(staged, env, staged.folder / ".loaded"), "IFORGE_COMMITS": commits}

        shared, runtime, router = watched({}), point.runtime, point.topology.router

        def moved(holder: Holder) -> Holder:
            env = {name: value for name, value in watched(holder.env).items() if name in holder.env}
            return replace(holder, args=redirected(holder.args), env=env)

        command = runtime.command and staged.redirect(runtime.command)
        router = router and replace(moved(router), command=router.command and staged.redirect(router.command))
        roles = {name: moved(role) for name, role in (point.topology.roles or point.roles).items()}
        return replace(
            point,
            runtime=replace(runtime, command=command, args=redirected(runtime.args), env=shared),
            topology=replace(point.topology, roles=roles, router=router),
        )

    def audit(self, arm: ArmName, staged: Staged, loaded: provenance.Loaded, what: str) -> dict[str, Ran]:
        """What a process loaded. Raises Stop if that was not the arm's own code."""
        if fault := provenance.foreign(staged, loaded):
            raise Stop("invalid", f"The {arm}'s {what} {fault}", by="baseline")
        for name, changed in self.changes.items():
            if new := provenance.stand_ins(staged, name, changed, loaded):
                raise Stop("invalid", f"The {arm}'s {what} loaded {some(new)} in place of an installed module.")
        return {name: provenance.account(staged, name, changed, loaded) for name, changed in self.changes.items()}

    def audit_server(self, arm: ArmName, mapped: Iterable[Path]) -> None:
        staged = self._staged[arm]
        self.ran[arm] = self.audit(arm, staged, provenance.read(staged.folder / ".loaded", mapped), "server")

    def check_effect(self, *, needed: bool) -> None:
        """Raise Stop if the candidate's server ran none of the Task's code or, if `needed`, of its change."""
        ran, changed = self.ran.get("candidate"), {name: paths for name, paths in self.changes.items() if paths}
        if not ran or not changed:
            return
        staged = self._staged["candidate"]
        idle = [name for name, paths in changed.items() if not provenance.took_effect(staged, name, ran[name], paths)]
        paths = some(f"{name}/{path}" for name in idle for path in changed[name])
        if not any(each.from_checkout or each.from_build for each in ran.values()):
            hint = "Give their pythonpath or build in forge.yaml, and supersede the Task."
            raise Stop("invalid", f"The candidate's server loaded no file of the Task's repos. {hint}", by="baseline")
        if needed and len(idle) == len(changed):
            raise Stop("invalid", f"The candidate's server never loaded {paths}, so both arms ran the same code.")
        self.notes = [note for note in self.notes if not note.startswith("The server never")]
        self.notes += [f"The server never loaded {paths}."] if idle else []
        if not idle and not any(each.changed or each.from_build for each in ran.values()):
            self.notes.append("The server never imported a changed file, and whether it read the others is not known.")
