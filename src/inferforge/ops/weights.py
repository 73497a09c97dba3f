"""Pulling weights, for a person or for a Task."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from inferforge.errors import BadInput, ForgeError
from inferforge.launch.node import Node
from inferforge.ops.caller import Caller, operation
from inferforge.points.schema import Point
from inferforge.tasks.state import Task
from inferforge.tools.weights import Choice, Pulled, Source, pull
from inferforge.workspace.root import locate

_POINT_FILES = (".yaml", ".yml", ".json")


@operation("person", "agent")
def weights(caller: Caller, target: str, revision: str | None, names: Sequence[str], choice: Choice) -> list[Pulled]:
    """`target` is a model's id, a folder or file of weights, a Point file or a Task. An agent gives only its Task."""
    from inferforge.loop import abroad
    from inferforge.nodes import claims
    from inferforge.nodes.registry import Registry

    task = _task(caller, target)
    nodes = [entry.node for entry in claims.named(Registry(caller.workspace).read(), names)] if names else []
    if choice.via_here and not nodes:
        raise BadInput("--via-here is for a Node that cannot reach the hub.", "Name one with --node.")
    if not task:
        return [pull(_source(caller, target, revision), nodes, choice, caller.progress)]
    for name in names:  # it refuses a Node that is production, or not the Task's
        abroad.asking(caller.workspace, task, "weights", [], [], [name])
    if revision:
        raise BadInput("a Task's Point says which revision it runs.", "Leave --revision out.", rule="T4")
    return _recorded(caller, task, nodes, choice)


def _task(caller: Caller, target: str) -> Task | None:
    if caller.actor.role == "agent":
        return caller.store.load(caller.own(target))
    if locate(caller.cwd) and not (caller.cwd / target).exists():
        with suppress(BadInput):  # a model's id may have no owner, such as gpt2
            return caller.store.load(caller.store.resolve(target))
    return None


def _source(caller: Caller, target: str, revision: str | None) -> Source:
    if Path(target).suffix.lower() in _POINT_FILES and not (caller.cwd / target).is_dir():
        from inferforge.ops.freezing import read_point

        point = read_point(Path(target))
        source = _of_point(point, point, caller.root)
    else:
        source = Source(_located(target, caller.cwd))
    if revision and (source.is_path or source.revision not in (None, revision)):
        why = "is not on the hub" if source.is_path else f"is pinned at {source.revision} in {target}"
        raise BadInput(f"{source.model} {why}.", "Leave --revision out.")
    return Source(source.model, revision or source.revision, source.cache)


def _located(name: str, start: Path, is_path: bool = False) -> str:
    """A hub id as it is, and a path made absolute."""
    if not name.strip():
        raise BadInput("the model's name is empty.", "Give a model's id, a folder, a Point file or a Task.")
    path = start / os.path.expanduser(name)  # noqa: PTH111
    return os.path.normpath(path) if is_path or name.startswith(("/", ".", "~")) or path.exists() else name


def _of_point(point: Point, settled: Point, root: Path) -> Source:
    """The cache is where the engine of the `settled` Point will look."""
    from inferforge.guard.secrets import resolve

    model, env = point.model, settled.runtime.env
    cache = env.get("HF_HUB_CACHE") or (f"{env['HF_HOME']}/hub" if env.get("HF_HOME") else None)
    name = _located(model.path or model.id, root, bool(model.path))
    return Source(name, model.revision, resolve(str(cache)) if cache else None)


def _recorded(caller: Caller, task: Task, nodes: list[Node], choice: Choice) -> list[Pulled]:
    from inferforge.ops.recording import at_work, recorded

    if not (task.baseline and task.candidate):
        raise BadInput(f"Task {task.id} has no Point.", "Give a model's id, a folder or a Point file.")
    sources = [*dict.fromkeys(_of_point(each, task.baseline, caller.root) for each in (task.baseline, task.candidate))]
    if caller.actor.role == "agent":  # we read outside its sandbox, so it may not choose or fill the folder
        own = caller.workspace.task_folder(task.id).resolve()
        for source in (source for source in sources if source.is_path):
            if source != sources[0] or Path(source.model).resolve().is_relative_to(own):
                hint = f"A person can: iforge weights {task.id}"
                raise ForgeError(f"{source.model} is not an agent's to have copied.", hint, rule="G3")
    options = {"--node": [node.name for node in nodes], "--include": choice.include, "--exclude": choice.exclude}
    argv = ["iforge", "weights", task.id, *(f"{flag}={each}" for flag, values in options.items() for each in values)]
    task, _ = at_work(caller, task)
    pulled = []
    with recorded(caller, task, argv + ["--via-here"] * choice.via_here) as record:
        for source in sources:
            pulled.append(pull(source, nodes, choice, caller.progress))
            record.lines += pulled[-1].lines()
        record.status = exit_code(pulled)
    return pulled


def exit_code(pulled: list[Pulled]) -> int:
    return int(any(place.error for each in pulled for place in each.places))
