"""The `command` check: it succeeds by exiting 0, and may print a JSON object of metrics as its last line."""

import json
import os
import time
from contextlib import suppress

from inferforge.engines.base import server_env
from inferforge.guard.secrets import resolve
from inferforge.launch.base import Spec, wait
from inferforge.points.gates import NO_CELL
from inferforge.points.units import seconds
from inferforge.progress import Progress
from inferforge.tasks.contract import Command
from inferforge.verify import provenance
from inferforge.verify.arms import Arm
from inferforge.verify.checks.base import Check
from inferforge.verify.code import some
from inferforge.verify.sample import Sample, Stop

LOG_LINES = 15


class CommandCheck(Check):
    spec: Command

    def run(self, arm: Arm, seed: int, progress: Progress) -> Sample:
        spec, setting, run_id = self.spec, self.setting, f"check-{arm.name}-{os.urandom(4).hex()}"
        env = {name: resolve(value) for name, value in server_env(arm.point).items()} if arm.point else {}
        env |= {"IFORGE_SEED": str(seed), "IFORGE_TASK_DIR": str(setting.folder)}
        if arm.endpoint and arm.endpoint.api_key:
            env["OPENAI_API_KEY"] = arm.endpoint.api_key
        line, cwd = spec.run.replace("{url}", arm.endpoint.url) if arm.endpoint else spec.run, setting.root
        staged = setting.code and setting.code.stage_check(arm.name, arm.point, spec, progress)
        if staged:
            env = provenance.watching(staged, env, staged.folder / f".{run_id}")
            line, cwd = (line, staged.folder / spec.repo) if spec.repo else (staged.redirect(line), cwd)
        began = time.time() - 1
        run = setting.launcher.start(
            run_id, Spec(argv=["sh", "-c", line], cwd=str(cwd), env=env, patience=setting.patience, home=arm.name)
        )
        ending = wait(run, progress, limit := seconds(spec.timeout))
        sample = Sample(detail={"command": line, "ending": ending, "output": run.output(2000)})
        if setting.code and staged:
            if arm.name == "candidate" and (paths := setting.code.rewritten(staged, spec, began)):
                raise Stop("invalid", f"The candidate changed {some(paths)}, of the check's own files, as it ran.")
            loaded = provenance.read(staged.folder / f".{run_id}")
            sample.detail["ran"] = setting.code.audit(arm.name, staged, loaded, f"check `{spec.run.strip()[:60]}`")
        if not ending or ending.code != 0:
            what = ending or f"did not end within its timeout ({limit:g} s)"
            sample.failure = f"`{self.spec.run.strip()}` {what}.\n{run.output(LOG_LINES)[-3000:]}".strip()
        sample.cells[NO_CELL] = _metrics(ending.last_line if ending else "")
        if sample.cells[NO_CELL]:
            sample.notes.append("A command's metrics are self-reported: the harness reads them from its output.")
        return sample


def _metrics(line: str) -> dict[str, float | None]:
    with suppress(ValueError, RecursionError, OverflowError):
        if isinstance(printed := json.loads(line), dict):
            return dict(_flat(printed, ""))
    return {}


def _flat(value: object, name: str) -> list[tuple[str, float]]:
    if isinstance(value, dict):
        return [pair for key, inner in value.items() for pair in _flat(inner, f"{name}.{key}" if name else key)]
    return [(name, float(value))] if isinstance(value, int | float) else []
