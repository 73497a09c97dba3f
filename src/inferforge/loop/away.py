"""Packing a Task whose loop is to run on a Node: its settings, files, records, commits and devices."""

import json
import re
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from inferforge.agents import base
from inferforge.config.forge import RUNTIMES, AgentSpec
from inferforge.errors import BadInput, ForgeError
from inferforge.graph.release import upstream
from inferforge.guard.secrets import REFERENCE, is_secret_name, redact
from inferforge.launch.node import Node
from inferforge.launch.site import Site
from inferforge.loop import abroad, luggage, sweep
from inferforge.loop.lineage import predecessors
from inferforge.nodes import claims, mirror
from inferforge.nodes.ledger import Claim
from inferforge.nodes.mirror import File
from inferforge.nodes.registry import Registry
from inferforge.nodes.waiter import Waiter
from inferforge.points.placement import wants
from inferforge.progress import Progress
from inferforge.skills import versions
from inferforge.store.scrub import scrub
from inferforge.tasks.contract import Command
from inferforge.tasks.state import Task
from inferforge.team.folder import loose_files
from inferforge.workspace.root import CONFIG, Workspace

PURPOSE = "loop"


def secrets(workspace: Workspace, task: Task, node: Node) -> dict[str, str]:
    """Those that its Points refer to, but never an agent's login. Raises if the Node is production."""
    anywhere = replace(task, contract=replace(task.contract, context=replace(task.contract.context, nodes=())))
    ask = abroad.asking(workspace, anywhere, PURPOSE, list(filter(None, [task.candidate])), [], [node.name])
    assert ask
    logins = [pattern for name in RUNTIMES for pattern in base.runtime(name).login]
    return {name: value for name, value in ask.env.items() if not any(fnmatchcase(name, each) for each in logins)}


def _keyless(name: str, spec: AgentSpec, progress: Progress) -> AgentSpec:
    """${NAME} stays, and is looked up over there."""
    texts = {key: str(value) for key, value in spec.env.items()}
    keys = [
        k for k, text in texts.items() if redact(text) != text or (is_secret_name(k) and not REFERENCE.search(text))
    ]
    for key in keys:
        progress.step(f"agents.{name}.env.{key} is a key, and stays here")
    return replace(spec, env={key: value for key, value in spec.env.items() if key not in keys})


def setting_files(workspace: Workspace, task: Task, root: Path, progress: Progress) -> dict[str, File]:
    """All that a person wrote and the loop reads. `root` is that of the workspace there."""
    settings = workspace.settings()
    guard = replace(
        settings.guard,
        read=(str(root), *settings.guard.read),
        hide=(str(root.parent), *settings.guard.hide),  # other Tasks' workspaces
    )
    agents = {name: _keyless(name, spec, progress) for name, spec in settings.agents.items()}
    plain = msgspec.to_builtins(replace(settings, guard=guard, agents=agents))
    for section in (name for name, value in plain.items() if json.dumps(scrub(value)) != json.dumps(value)):
        hint = "Have it read the key from a variable, which the Node's --setup can export."
        raise BadInput(f"{CONFIG} has a key under `{section}`, which must not be copied to a Node.", hint, rule="G5")
    lines = filter(None, [settings.notify, *(spec.command for spec in agents.values())])
    checks = task.contract.verification | {f" {number}": Command(run=line) for number, line in enumerate(lines)}
    files = luggage.named_files(workspace, replace(task, contract=replace(task.contract, verification=checks)))
    files |= {f"playbooks/{path.name}": (path.read_bytes(), 0o600) for path in workspace.root.glob("playbooks/*.md")}
    return files | luggage.markers(workspace, plain)


def hold(workspace: Workspace, task: Task, node: Node, progress: Progress) -> Claim | None:
    """The devices that are the loop's own while it is away. None if it needs none of the Node's."""
    registry, allowed = Registry(workspace), task.contract.context.nodes
    alone = "a loop on a Node uses that Node alone, unless it is a host and the Registry is shared"
    if node.name not in (allowed or [node.name]):
        raise ForgeError(f"Task {task.id} may not use {node.name}, and {alone}.", f"Try --on {allowed[0]}", rule="G3")
    if node.container and any(point.runtime.image for point in sweep.known_points(task)):
        raise BadInput(f"a loop in the container {node.name} cannot start an image.", "Run it on the host's Node.")
    registry.refresh()
    for claim in claims.held(workspace, task.id):
        if claim.manual and node.name in claim.nodes:
            return claim
    needs = list(dict.fromkeys(tuple(wants(point)) for point in sweep.known_points(task)))
    if not needs and (node.gpus or allowed):
        needs = [(abroad.one_device(node),)]
    if not any(want.gpus for each in needs for want in each) and not claims.suitable(workspace, needs, [node.name]):
        return None
    try:
        ticket = claims.ticket_for(registry, task.id, PURPOSE, needs, [node.name])
        return Waiter(registry, ticket).wait(progress.status, queue=False)
    except ForgeError as error:
        hint = f"Wait for them: iforge node claim {node.name} --task {task.id} --wait"
        hint = f"Choose another: {alone}." if isinstance(error, BadInput) else hint
        raise type(error)(error.message, hint, rule=error.rule) from None


def send_task(workspace: Workspace, task: Task, site: Site, root: Path, progress: Progress) -> None:
    """With the records of the Tasks that it builds on, which it may cite."""
    journal, top = workspace.store.journal, workspace.task_folder(task.id)
    ids = list(filter(None, [task.id, task.supersedes, *(wanted.task for wanted in task.imports)]))
    logs = {path: path.read_bytes() for each in ids for path in journal.logs(each).glob("*.jsonl")}
    named = {name.decode() for data in logs.values() for name in re.findall(rb"\b[0-9a-f]{64}\b", data)}
    theirs = {name for each in ids for name in workspace.store.load(each).blobs} if workspace.store.sharing.team else ()
    for name in sorted(name for name in named if name in theirs or journal.blobs.path(name).exists()):
        mirror.send_files(site, root, luggage.blobs(workspace, [name]), progress)
    further = *upstream(task, cache(workspace.store.load)), *predecessors(workspace.store, task)  # without blobs
    logs |= {path: path.read_bytes() for each in further for path in journal.logs(each.id).glob("*.jsonl")}
    logs |= {path: path.read_bytes() for path in versions.paths(workspace, task.skills)}
    for name, travels in loose_files(workspace, task):
        if travels:
            file = (top / name).read_bytes(), (top / name).stat().st_mode
            mirror.send_files(site, root, {str((top / name).relative_to(workspace.root)): file}, progress)
        else:
            progress.step(f"{name} in the Task's folder stays here: only plain files of up to 100 MB travel")
    for name in task.commits:
        layers = task.contract.context.base, task.origin, task.start, task.commits
        commits = dict.fromkeys(layer[name] for layer in layers if name in layer)
        mirror.send_commits(site, root, name, workspace.repos.vault(name), commits, progress)
    mirror.send_files(site, root, {str(k.relative_to(workspace.root)): (v, 0o600) for k, v in logs.items()}, progress)
