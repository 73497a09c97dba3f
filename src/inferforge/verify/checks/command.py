"""The `command` check: it succeeds by exiting 0, and may print a JSON object of metrics as its last line."""

import json
import os
import shlex
import time
from collections.abc import Iterator
from contextlib import suppress
from tempfile import TemporaryDirectory

import msgspec

from inferforge.engines.ports import free_port
from inferforge.launch.base import Spec, wait
from inferforge.load.endpoint import Endpoint
from inferforge.points.gates import NO_CELL
from inferforge.points.units import seconds
from inferforge.progress import Progress
from inferforge.records.blobs import fingerprint
from inferforge.records.files import write_whole
from inferforge.records.notes import read_note
from inferforge.tasks.contract import Command
from inferforge.verify import provenance
from inferforge.verify.arms import Arm
from inferforge.verify.checks.base import Check, environment
from inferforge.verify.code import some
from inferforge.verify.sample import Pair, Sample, Stop
from inferforge.workspace.staging import Staged

LOG_LINES = 15
CONTROL_SECONDS = 600


class CommandCheck(Check):
    spec: Command

    def controls(self, passed: Pair, progress: Progress) -> Iterator[tuple[str, Sample]]:
        """It runs once for each version of the check."""
        spec, code, folder = self.spec, self.setting.code, self.setting.controls
        if spec.control:
            what = f"after `{spec.control.strip()}`"
        elif spec.needs_server:
            what = "with no server at {url}"
        elif code and code.may_change:
            what = "with every file of the Task's repos broken but its own"
        else:
            return
        version = [spec, self.points[:1], code and code.commits["baseline"], self.setting.version]
        kept = folder and folder / fingerprint(version)
        if kept and kept.exists():
            yield what, read_note(kept, Sample)
            return
        arm = Arm("baseline", self.points[0] if self.points else None)
        if spec.needs_server:
            arm.endpoint = Endpoint(url=f"http://127.0.0.1:{free_port()}")
        broken = not (spec.control or spec.needs_server)
        staged = code.for_control(spec, arm.point, progress, broken=broken) if code else None
        limit = min(seconds(spec.timeout), CONTROL_SECONDS)
        with TemporaryDirectory(dir=staged.folder if staged else None) as spare:  # in place of the Task's folder
            line = f"export IFORGE_TASK_DIR={shlex.quote(spare)}\n{spec.control or ''}\n{spec.run}"
            sample, _ = self._execute(arm, 0, line, staged, limit, progress)
        yield what, sample
        if kept:  # it comes back here only if the gates refused the control
            write_whole(kept, msgspec.json.encode(sample))

    def run(self, arm: Arm, seed: int, progress: Progress) -> Sample:
        spec, code = self.spec, self.setting.code
        staged = code.stage_check(arm.name, arm.point, spec, progress) if code else None
        began = time.time() - 1
        sample, loaded = self._execute(arm, seed, spec.run, staged, seconds(spec.timeout), progress)
        if code and staged:
            if arm.name == "candidate" and (paths := code.rewritten(staged, spec, began)):
                raise Stop("invalid", f"The candidate changed {some(paths)}, of the check's own files, as it ran.")
            sample.detail["ran"] = code.audit(arm.name, staged, loaded, f"check `{spec.run.strip()[:60]}`")
        return sample

    def _execute(
        self, arm: Arm, seed: int, line: str, staged: Staged | None, limit: float, progress: Progress
    ) -> tuple[Sample, provenance.Loaded]:
        spec, setting, run_id = self.spec, self.setting, f"check-{arm.name}-{os.urandom(4).hex()}"
        env = environment(arm) | {"IFORGE_SEED": str(seed), "IFORGE_TASK_DIR": str(setting.folder)}
        if arm.endpoint and arm.endpoint.api_key:
            env["OPENAI_API_KEY"] = arm.endpoint.api_key
        line, cwd = line.replace("{url}", arm.endpoint.url) if arm.endpoint else line, setting.root
        if staged:
            env = provenance.watching(staged, env, staged.folder / f".{run_id}")
            line, cwd = (line, staged.folder / spec.repo) if spec.repo else (staged.redirect(line), cwd)
        run = setting.launcher.start(
            run_id, Spec(argv=["sh", "-c", line], cwd=str(cwd), env=env, patience=setting.patience, home=arm.name)
        )
        ending = wait(run, progress, limit)
        sample = Sample(detail={"command": line, "ending": ending, "output": run.output(2000)})
        if not ending or ending.code != 0:
            what = ending or f"did not end within its timeout ({limit:g} s)"
            sample.failure = f"`{self.spec.run.strip()}` {what}.\n{run.output(LOG_LINES)[-3000:]}".strip()
        sample.cells[NO_CELL] = _metrics(ending.last_line if ending else "")
        if sample.cells[NO_CELL]:
            sample.notes.append("A command's metrics are self-reported: the harness reads them from its output.")
        return sample, provenance.read(staged.folder / f".{run_id}") if staged else {}


def _metrics(line: str) -> dict[str, float | None]:
    with suppress(ValueError, RecursionError, OverflowError):
        if isinstance(printed := json.loads(line), dict):
            return dict(_flat(printed, ""))
    return {}


def _flat(value: object, name: str) -> list[tuple[str, float]]:
    if isinstance(value, dict):
        prefix = f"{name}." if name else ""
        return [pair for key, inner in value.items() for pair in _flat(inner, f"{prefix}{key}"[:200])]
    name = name.encode(errors="replace").decode()  # half a surrogate pair could not be stored
    return [(name, float(value))] if isinstance(value, int | float) else []
