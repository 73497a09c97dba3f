"""What stops a Verification before anything is built or launched."""

from inferforge.config.datasets import MAX_BYTES
from inferforge.engines.preview import check_deployable, launched
from inferforge.engines.shortcuts import faked
from inferforge.points.dimensions import Changes, apply_changes, show_changes
from inferforge.points.schema import Point
from inferforge.records.blobs import digest
from inferforge.tasks import own_files
from inferforge.tasks.contract import Contract
from inferforge.tasks.globs import matcher
from inferforge.tasks.scope import outside_scope
from inferforge.verify.checks.base import Setting
from inferforge.verify.sample import ARMS, Stop


def check_scope(
    contract: Contract, baseline: Point | None, imported: Changes, changes: Changes, setting: Setting
) -> None:
    """The candidate keeps to its Scope, and the checks' own files are as they were frozen."""
    if baseline:
        start, candidate = (apply_changes(baseline, each) for each in (imported, changes))
        if reasons := outside_scope(contract, start, candidate):
            raise Stop("invalid", " ".join(reasons))
    if setting.code:
        setting.code.check_scope()
    for name, spec in contract.verification.items():
        is_own = matcher(own_files.in_workspace(spec))
        for path in (setting.root / path for path in contract.files if is_own(path)):
            frozen = contract.files[str(path.relative_to(setting.root))]
            if not path.is_file() or path.stat().st_size > MAX_BYTES or digest(path.read_bytes()) != frozen:
                hint = f"Restore it from journal/blobs/{frozen[:2]}/{frozen}.gz, or supersede the Task."
                raise Stop("invalid", f"{path}, a file of the check {name}, has changed. {hint}", by="baseline")


def check_launches(points: list[Point], changes: Changes, setting: Setting) -> list[str]:
    """Both arms can be launched, do the same work, and differ. Returns notes on what both of them fake."""
    for arm, point in zip(ARMS, points, strict=True):
        rooms = [host.room for host in setting.hosts(arm, point)] if setting.hosts else None
        check_deployable(point, rooms, in_image=bool(rooms))
    shared, fakes = map(faked, points)
    if own := [fake for fake in fakes if fake not in shared]:
        raise Stop("invalid", f"The candidate does not do the baseline's work: {'; '.join(own)}.")
    before, after = map(launched, points)
    if changes and before == after and not (setting.code and setting.code.changed_paths):
        hint = "Change the flag or the weights that bring it about, too."
        raise Stop("invalid", f"{show_changes(changes)} changes nothing that is launched. {hint}")
    return [f"In both arms, {fake}: no figure here is that of real serving." for fake in fakes]
