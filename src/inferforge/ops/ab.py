"""The one-command A/B: a Contract made from the command line, and one Verification of it."""

import os
import shutil
import tempfile
from pathlib import Path

import msgspec

from inferforge.config.points import change
from inferforge.engines.preview import check_deployable, check_topology
from inferforge.errors import BadInput
from inferforge.launch.local import LocalLauncher
from inferforge.load.endpoint import Endpoint, call, served_model
from inferforge.loop import abroad
from inferforge.loop.order import Order
from inferforge.ops import define, work
from inferforge.ops.caller import Caller, operation
from inferforge.ops.caveats import warn
from inferforge.ops.freezing import Frozen, check_usable, freeze_draft, read_point
from inferforge.ops.points import Traffic, capture_point, is_url
from inferforge.points.dimensions import Changes, apply_changes, plain, show_changes, variable_dimension
from inferforge.points.schema import Point
from inferforge.points.traffic import cells
from inferforge.tasks.contract import Accuracy, AnyCheck, Context, Draft, Scope, Serving
from inferforge.tasks.events import Proposed
from inferforge.tasks.verdict import Verdict
from inferforge.verify.checks.base import Setting
from inferforge.verify.verification import Verification
from inferforge.workspace import root

_USAGE = "Give a Point file with --set, --launch SCRIPT with --set, two Point files, or two URLs."


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    targets: tuple[str, ...] = ()
    launch: str | None = None
    settings: tuple[str, ...] = ()
    traffic: Traffic = Traffic()
    gates: tuple[str, ...] = ()
    accuracy: str | None = None
    waive: dict[str, str] = {}
    model: str | None = None
    api_key: str | None = None
    save: bool = False
    nodes: tuple[str, ...] = ()


@operation("person")
def ab(caller: Caller, asked: Comparison) -> tuple[Verdict, str | None]:
    """The verdict, and the Task's id if it was saved."""
    urls = [target for target in asked.targets if is_url(target)]
    if urls:
        return _compare_servers(caller, asked, urls), None
    for name in asked.nodes:
        abroad.node_named(caller.workspace, name)
    baseline, changes = _points(caller, asked)
    frozen = _freeze(caller, asked, baseline, changes)
    points = [check_usable(point) for point in (baseline, apply_changes(baseline, changes))]
    task, order = abroad.passing(f"ab-{frozen.id}", frozen.contract, changes), Order(subject="", is_attempt=False)
    ask = abroad.ask_for(caller.workspace, task, order) if asked.nodes or root.locate(caller.cwd) else None
    for point in points:
        if ask:
            check_topology(point)
        else:
            check_deployable(point)
    if ask and not asked.save:
        for data in frozen.datasets.values():
            caller.store.journal.blobs.put(data)
        ask = msgspec.structs.replace(ask, lasts=False)
        return abroad.verify(caller.workspace, task, order, ask, caller.progress)[0], None
    if not asked.save:
        return _verify(caller, frozen, changes, None), None
    if not root.locate(caller.cwd):
        caller.progress.step(f"made a workspace in {root.create(caller.cwd).root}")
    task = define.record(caller, frozen)
    caller.store.append(task.id, caller.actor, Proposed(changes))
    caller.progress.step(f"saved as Task {task.id}")
    return work.verify(caller, task.id), task.id


def _points(caller: Caller, asked: Comparison) -> tuple[Point, Changes]:
    def launched(script: str) -> Point:
        point, captured = capture_point(caller, script, asked.traffic)
        os.environ.update(captured.secrets)  # the Point refers to them by name
        for note in captured.notes:
            caller.progress.step(note)
        return point

    points = [launched(asked.launch)] if asked.launch else []
    for target in asked.targets:
        points.append(
            launched(target) if target.endswith(".sh") else asked.traffic.onto(plain(read_point(Path(target))))
        )
    if len(points) not in (1, 2):
        raise BadInput(f"an A/B takes one or two Points, not {len(points)}.", _USAGE)
    if asked.model:
        raise BadInput("--model is for two URLs.", "To compare models, use --set model.id=NAME.")
    changes = change(points[0], points[-1], asked.settings)
    if not changes:
        raise BadInput("the candidate is the same as the baseline.", "Change something: --set runtime.args.FLAG=VALUE")
    for name in changes:
        variable_dimension(name, points[-1])
    return points[0], changes


def _compare_servers(caller: Caller, asked: Comparison, urls: list[str]) -> Verdict:
    if len(urls) != 2 or len(asked.targets) != 2 or asked.launch or asked.settings or asked.nodes:
        raise BadInput("running servers are compared two at a time, as they are.", _USAGE)
    if asked.save:
        hint = "Make one of each server with `iforge point capture URL`, and compare those."
        raise BadInput("no figure is stored without its Point, and a URL has none.", hint, rule="P3")
    first, second = (
        Endpoint(url=url, api_key=asked.api_key, api=asked.traffic.scenario.get("api", "chat")) for url in urls
    )
    for endpoint in (first, second):
        call(endpoint, "/health")
    first, second = (msgspec.structs.replace(e, model=asked.model or served_model(e)) for e in (first, second))
    point = asked.traffic.onto({"model": {"id": first.model}, "accelerator": {"model": "unknown"}})
    return _verify(caller, _freeze(caller, asked, point, {}), {}, (first, second))


def _freeze(caller: Caller, asked: Comparison, baseline: Point, changes: Changes) -> Frozen:
    checks: dict[str, AnyCheck] = {"serve": Serving()}
    if asked.accuracy:
        checks["quality"] = Accuracy(dataset=os.path.relpath(asked.accuracy, caller.root))
    # At a fixed rate, the traffic sets the throughput, and only latency can improve.
    paced = all(grid.rate for grid in baseline.scenario.grids)
    term, limit = ("serve.e2e.mean", "<= -3%") if paced else ("serve.output_throughput", ">= +3%")
    term = f"geomean({term})" if len(cells(baseline.scenario)) > 1 else term
    draft = Draft(
        title=f"A/B: {show_changes(changes)}",
        type="custom",
        goal=f"Find out whether {show_changes(changes)} is better at this Point.",
        context=Context(point=baseline, nodes=asked.nodes),
        scope=Scope({name: [value] for name, value in changes.items()}),
        verification=checks,
        acceptance=asked.gates or (f"{term} {limit}",),
        waive=asked.waive,
    )
    frozen = freeze_draft(draft, caller.root)
    warn(frozen.contract, frozen.datasets, caller.progress)
    return frozen


def _verify(caller: Caller, frozen: Frozen, changes: Changes, given: tuple[Endpoint, Endpoint] | None) -> Verdict:
    folder, keep = Path(tempfile.mkdtemp(prefix="iforge-ab-")), False
    setting = Setting(
        root=caller.root,
        folder=folder,
        launcher=LocalLauncher(folder),
        patience=0,  # no later driver could find these servers
        dataset=frozen.datasets.__getitem__,
    )
    try:
        verdict, _ = Verification(
            contract=frozen.contract,
            baseline=frozen.contract.context.point,
            changes=changes,
            setting=setting,
            begin_confirmation=lambda: 1,
            progress=caller.progress,
            given=given,
        ).run()
        keep = bool(verdict.reasons and verdict.launches and not given)
    finally:
        if not keep:
            shutil.rmtree(folder)
    if not keep:
        return verdict
    return msgspec.structs.replace(verdict, notes=(*verdict.notes, f"The servers' logs are in {folder}."))
