"""Records of an Integration and an Evaluation that passed, for tests of what comes after. Nothing is measured."""

from msgspec.structs import replace
from support.examples import contract

from inferforge.ops.freezing import read_point
from inferforge.store.store import new_id
from inferforge.tasks import events
from inferforge.tasks.contract import Context, Import
from inferforge.tasks.life import HARNESS, Actor
from inferforge.tasks.verdict import Verdict
from inferforge.workspace.root import Workspace


def evaluated(root, point="points/prod.yaml", base=(), commits=(), changes=(), **args):
    """The id of a verified Evaluation of the Point in that file, with `args` as changes to its flags."""
    store, baseline, base, commits = Workspace(root).store, read_point(root / point), dict(base), dict(commits)
    changes = dict(changes) | {f"runtime.args.{name.replace('_', '-')}": value for name, value in args.items()}
    passed = Verdict(verdict="pass", gates=(), changes=changes, commits={"baseline": base, "candidate": commits})
    imports, usual = (), contract("acceptance: [output_throughput >= +3%]")
    for kind in ("integration", "evaluation"):
        context = Context(baseline, imports, repos=tuple(base), base=base)
        task = store.create(new_id(), replace(usual, type=kind, context=context), Actor("person"))
        block = events.Opened("Verify it", "a verdict", events.Routing("harness", ""))
        started = events.Started(baseline, (), changes, base, commits, commits)
        ending = events.Judged(passed), events.Closed("pass"), events.Moved("verified", "pass")
        imports = (Import(store.append(task.id, HARNESS, started, block, *ending).id),)
    return task.id
