"""Checking this machine and this workspace."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from math import inf
from pathlib import Path
from typing import Literal, NamedTuple

from inferforge.engines.machine import gpu_names
from inferforge.errors import ForgeError
from inferforge.git import git
from inferforge.launch import sandbox
from inferforge.ops.caller import Caller, operation
from inferforge.ops.integrity import Inspection
from inferforge.points.units import show_age
from inferforge.records.files import cache_folder, is_locked
from inferforge.records.shelf import Shelf
from inferforge.team.exchange import heard
from inferforge.verify.evidence import tool_version
from inferforge.workspace.root import Workspace, locate

LOW_DISK = 1 << 30


class Diagnosis(NamedTuple):
    name: str
    state: Literal["ok", "note", "fault"]
    detail: str


@operation("person")
def doctor(caller: Caller, *, repair: bool = False) -> list[Diagnosis]:
    workspace = locate(caller.cwd)
    if workspace:
        workspace.store.progress = caller.progress
    missing = Diagnosis("workspace", "note", "none here: `ab` and `bench` need none, and `iforge init` makes one")
    found = [*_machine(caller.root), _sandbox(workspace)]
    if not shutil.which("git"):  # without it, sound records would look damaged
        return found
    return [*found, *(_records(workspace, repair=repair) if workspace else [missing])]


def _machine(folder: Path) -> Iterator[Diagnosis]:
    yield Diagnosis("infer-forge", "ok", f"{tool_version()} on Python {sys.version.split()[0]}")
    try:
        yield Diagnosis("git", "ok", git(folder, "version"))
    except ForgeError as error:
        yield Diagnosis("git", "fault", str(error))
    probe = "import importlib.metadata as m; print(m.version('sglang'))"
    python = (found := shutil.which("python3")) and Path(found).absolute()
    # Not from here, where a file may have a module's name; and that Python may be too old for -P.
    version = python and subprocess.run([python, "-c", probe], cwd="/", capture_output=True, text=True).stdout.strip()
    absent = "not installed for python3: name its interpreter in runtime.python, or try `iforge demo`"
    yield Diagnosis("sglang", "ok", f"{version} in {python}") if version else Diagnosis("sglang", "note", absent)
    gpus = ", ".join(f"{count} × {name}" for name, count in Counter(gpu_names()).items())
    yield Diagnosis("GPUs", "ok", gpus) if gpus else Diagnosis("GPUs", "note", "nvidia-smi shows none")
    free = shutil.disk_usage(folder).free
    hint = ". Make room: iforge clean --caches" * (free <= LOW_DISK)
    yield Diagnosis("disk", "fault" if hint else "ok", f"{free / 1e9:,.1f} GB free{hint}")


def _sandbox(workspace: Workspace | None) -> Diagnosis:
    try:
        kind = sandbox.choose(workspace.settings().sandbox if workspace else "auto")
    except ForgeError as error:
        return Diagnosis("sandbox", "note", f"no agent can run: {error}")
    return Diagnosis(
        "sandbox", "note" if kind == sandbox.NONE else "ok", f"{kind}, which covers {sandbox.covers(kind)}"
    )


def _records(workspace: Workspace, *, repair: bool) -> Iterator[Diagnosis]:
    store, found = workspace.store, Inspection(workspace)
    if repair and (done := list(found.repair())):
        yield from (Diagnosis("repair", "note", line) for line in done)
        found = Inspection(workspace)
    faults = list(dict.fromkeys(found.faults))
    team = None
    try:
        team = workspace.settings().team
    except ForgeError as error:
        yield Diagnosis("settings", "fault", str(error))
    if found.is_git_sound and not store.journal.head():
        mend = "sync" if team else "init"
        faults.append(f"{store.journal.folder} is not a git repository with a commit: run `iforge {mend}`")
    if (lock := store.journal.folder / ".git" / "index.lock").exists() and not is_locked(store.journal.lock):
        faults.append(f"{lock} blocks the Journal's commits: delete it if no git command is running")
    yield Diagnosis("workspace", "ok", str(workspace.root))
    for folder in (workspace.scratch, store.journal.folder, cache_folder()):
        if not os.access(there := next(each for each in (folder, *folder.parents) if each.exists()), os.W_OK):
            hint = "Set XDG_CACHE_HOME to another" if folder == cache_folder() else "Make it writable, or use a copy"
            yield Diagnosis("disk", "fault", f"{there} is read-only, so one can look but not work. {hint}.")
    yield from (Diagnosis("records", "fault", fault) for fault in faults)
    if not faults:
        rest = f", but for {len(found.unchecked):,} whose evidence the team has" * bool(found.unchecked)
        yield Diagnosis("records", "ok", f"{found.tasks:,} Tasks, with all their evidence{rest}")
    if team:
        yield _team(workspace, found.is_team)


def _team(workspace: Workspace, has_joined: bool) -> Diagnosis:
    if not (has_joined and (team := workspace.store.sharing.team)) or (age := heard(workspace)) == inf:
        return Diagnosis("team", "note", "nothing is shared until `iforge sync`")
    try:
        Shelf(team.blobs).check()
    except ForgeError as error:
        return Diagnosis("team", "note", str(error))
    line = f"{team.journal}, last heard from {show_age(age)} ago"
    if (workspace.store.sharing.folder / "failed").exists():
        return Diagnosis("team", "note", f"{line}; a sync has failed since, and `iforge sync` says why")
    return Diagnosis("team", "ok", line)
