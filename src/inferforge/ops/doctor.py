"""Checking this machine and this workspace."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from math import inf
from pathlib import Path
from typing import Literal, NamedTuple

from inferforge.engines.machine import gpu_names
from inferforge.errors import ForgeError, Offline
from inferforge.git import git
from inferforge.launch import sandbox
from inferforge.ops.caller import Caller, operation
from inferforge.points.units import show_age
from inferforge.records.blobs import fingerprint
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
def doctor(caller: Caller) -> list[Diagnosis]:
    workspace = locate(caller.cwd)
    missing = Diagnosis("workspace", "note", "none here: `ab` and `bench` need none, and `iforge init` makes one")
    return [*_machine(caller.root), _sandbox(workspace), *(_records(workspace) if workspace else [missing])]


def _machine(folder: Path) -> Iterator[Diagnosis]:
    yield Diagnosis("infer-forge", "ok", f"{tool_version()} on Python {sys.version.split()[0]}")
    try:
        yield Diagnosis("git", "ok", git(folder, "version"))
    except ForgeError as error:
        yield Diagnosis("git", "fault", str(error))
    probe = "import importlib.metadata as m; print(m.version('sglang'))"
    python = shutil.which("python3")
    version = python and subprocess.run([python, "-P", "-c", probe], capture_output=True, text=True).stdout.strip()
    absent = "not installed for python3: name its interpreter in runtime.python, or try `iforge demo`"
    yield (Diagnosis("sglang", "ok", f"{version} in {python}") if version else Diagnosis("sglang", "note", absent))
    names = gpu_names()
    yield (
        Diagnosis("GPUs", "ok", f"{len(names)} × {names[0]}")
        if names
        else Diagnosis("GPUs", "note", "nvidia-smi shows none")
    )
    free = shutil.disk_usage(folder).free
    yield Diagnosis("disk", "ok" if free > LOW_DISK else "fault", f"{free / 1e9:,.1f} GB free")


def _sandbox(workspace: Workspace | None) -> Diagnosis:
    try:
        kind = sandbox.choose(workspace.settings().sandbox if workspace else "auto")
    except ForgeError as error:
        return Diagnosis("sandbox", "note", f"no agent can run: {error}")
    return Diagnosis(
        "sandbox", "note" if kind == sandbox.NONE else "ok", f"{kind}, which covers {sandbox.covers(kind)}"
    )


def _records(workspace: Workspace) -> Iterator[Diagnosis]:
    store, faults = workspace.store, []
    ids, unchecked = store.journal.ids(), 0
    for task_id in ids:
        try:
            task = store.load(task_id)
            if fingerprint(task.contract) != task.contract_hash:
                faults.append(f"the Contract of Task {task_id} was edited after it froze")
            is_own = (store.journal.logs(task_id) / f"{store.clone}.jsonl").exists() and not store.is_elsewhere(task)
            if store.sharing.team and not is_own:
                unchecked += 1
                continue
            for repo, commit in (*task.contract.context.base.items(), *task.commits.items()):
                workspace.repos.vault(repo).tree(commit)
            for name in task.blobs:
                store.journal.blobs.get(name)
        except Offline:
            unchecked += 1
        except ForgeError as error:
            faults.append(f"Task {task_id}: {error}")
    team = None
    try:
        team = workspace.settings().team
    except ForgeError as error:
        yield Diagnosis("settings", "fault", str(error))
    if not store.journal.head():
        mend = "sync" if team else "init"
        faults.append(f"{store.journal.folder} is not a git repository with a commit: run `iforge {mend}`")
    if (lock := store.journal.folder / ".git" / "index.lock").exists():
        faults.append(f"{lock} blocks the Journal's commits: delete it if no git command is running")
    yield Diagnosis("workspace", "ok", str(workspace.root))
    yield from (Diagnosis("records", "fault", fault) for fault in faults)
    if not faults:
        rest = f", but for {unchecked:,} whose evidence the team has" if unchecked else ""
        yield Diagnosis("records", "ok", f"{len(ids):,} Tasks, with all their evidence{rest}")
    yield from [_team(workspace)] if team else ()


def _team(workspace: Workspace) -> Diagnosis:
    if not (team := workspace.store.sharing.team) or (age := heard(workspace)) == inf:
        return Diagnosis("team", "note", "nothing is shared until `iforge sync`")
    try:
        Shelf(team.blobs).check()
    except ForgeError as error:
        return Diagnosis("team", "note", str(error))
    line = f"{team.journal}, last heard from {show_age(age)} ago"
    if (workspace.store.sharing.folder / "failed").exists():
        return Diagnosis("team", "note", f"{line}; a sync has failed since, and `iforge sync` says why")
    return Diagnosis("team", "ok", line)
