"""One run of an agent: starting it or attaching to it, watching it, and recording what it did."""

import time
from datetime import UTC, datetime, timedelta
from itertools import takewhile

import msgspec
from msgspec.structs import asdict, replace

from inferforge.agents import base, roles
from inferforge.agents.base import Report, SubAgent
from inferforge.config.forge import AgentSpec
from inferforge.errors import ForgeError
from inferforge.launch.base import Ending, Run, Spec, nap
from inferforge.launch.local import LocalLauncher
from inferforge.loop.brief import RESUMED, brief, messages
from inferforge.loop.driver import PATIENCE, Follower
from inferforge.loop.executor import Executor
from inferforge.points.convert import convert
from inferforge.points.units import seconds, show_duration
from inferforge.progress import Progress
from inferforge.tasks import planning
from inferforge.tasks.events import AnyEvent, BlockResult, Fault, Launched, Moved, Reported, Usage, Worked
from inferforge.tasks.life import HARNESS, Actor
from inferforge.tasks.state import Task
from inferforge.workspace import code
from inferforge.workspace.root import Workspace

GRACE = 120  # seconds for an agent to finish its sentence, once it has ended its block
UNREACHABLE_TRIES = 10
LONGEST_WAIT = 30  # times the agent's `retry`
MAX_TRANSCRIPT = 64 << 20


def attend(workspace: Workspace, task: Task, executor: Executor, progress: Progress) -> Task:
    """See the Task's launched run to its end. However this is left, the agent is stopped and its run recorded."""
    launch, launcher = task.launched, LocalLauncher(workspace.agent_runs(task.id))
    assert launch
    watch = _Watch(launcher.start(launch.run, _spec(workspace, task, launch, executor)), executor, progress)
    try:
        watch.until_over(workspace, task)
    finally:
        watch.run.stop()
        watch.read()
        task = _record(workspace, task, launch, watch)
    return task


def _spec(workspace: Workspace, task: Task, launch: Launched, executor: Executor) -> Spec:
    code.ensure(workspace, task)
    routing, runtime = task.blocks[-1].routing, executor.runtime
    job, env, service = executor.connect(workspace, task, workspace.agent_runs(task.id) / launch.run / "own", "loop")
    team = {
        name: SubAgent(
            role.description,
            role.instructions + roles.SHARED,
            planning.model_for(role.tier, executor.models) if role.tier else routing.model,
            role.writes,
        )
        for name, role in roles.ROLES.items()
        if routing.topology == "multi" and runtime.SUB_AGENTS
    }
    usd = task.left("usd") if task.budget.usd else None
    job = replace(job, model=routing.model, roles=team, resumes=launch.resumes, usd=usd)
    return Spec(
        argv=runtime.unattended(job),
        cwd=str(workspace.task_folder(task.id)),
        env=env | {"IFORGE_TIER": routing.tier or "", "IFORGE_MODEL": routing.model or "", "PYTHONUNBUFFERED": "1"},
        stdin="\n".join([RESUMED, *messages(task)]) if launch.resumes else brief(workspace, task),
        patience=PATIENCE,
        interrupt=True,
        service=service,
    )


class _Watch:
    def __init__(self, run: Run, executor: Executor, progress: Progress) -> None:
        self.run, self.executor, self._progress = run, executor, progress
        self.report, self.steps, self._offset = Report(), 0, 0
        self.verdict: tuple[Fault | None, str] | None = None  # why we stopped it

    def read(self) -> bool:
        lines, self._offset = self.run.lines(self._offset)
        for line in lines:
            for step in base.steps(self.executor.runtime, line, self.report):
                self.steps += 1
                self._progress.step(f"{self.executor.name}: {step[:200]}")
        return bool(lines)

    def until_over(self, workspace: Workspace, task: Task) -> None:
        spec, follower, hours = self.executor.spec, Follower(workspace, task.id), task.left("hours")
        silence, patience = seconds(spec.silence), 2 * seconds(spec.retry)
        heard = healthy = working = time.monotonic()
        while not self.run.ending():
            now, task = time.monotonic(), follower.look() or task
            heard = now if self.read() else heard
            healthy = healthy if self.report.fault else now
            is_over = task.state in ("rejected", "handed_off") or not task.block or task.block.result
            working = working if is_over else now
            if now - heard > silence:
                heard = max(heard, now - _quiet_seconds(workspace, task))
            if task.state not in ("running", "rejected", "handed_off"):
                self.verdict = "interrupted", f"the Task is now {task.state}"
            elif self.run.age > hours * 3600:
                self.verdict = "budget", "its hours are spent"
            elif now - healthy > patience:
                self.verdict = self.report.fault, self.report.text
            elif now - heard > silence:
                self.verdict = "silent", f"it printed nothing for {show_duration(silence)}, and was stopped"
            elif now - working > GRACE:
                self.verdict = None, self.report.text
            if self.verdict:
                return
            nap(now - heard)

    def outcome(self, ending: Ending) -> tuple[Fault | None, str]:
        report = self.report
        if self.verdict or ending.stopped:
            return self.verdict or ("interrupted", "its driver stopped")
        if report.fault or ending.code == 0:
            return report.fault, report.text
        never_began = ending.code in (126, 127) or not self.steps
        return "setup" if never_began else "crash", f"it {ending}: {self.run.output(5)[-1000:].strip()}"


def _quiet_seconds(workspace: Workspace, task: Task) -> float:
    """Since a command that the agent runs through the harness last printed something."""
    logs = workspace.exec_runs(task.id).glob("*/output.log")
    return time.time() - max((log.stat().st_mtime for log in logs), default=0)


def _record(workspace: Workspace, task: Task, launch: Launched, watch: _Watch) -> Task:
    run, report, ending, store = watch.run, watch.report, watch.run.ending(), workspace.store
    assert ending
    (fault, text), session = watch.outcome(ending), report.session
    if launch.resumes and fault == "setup" and not watch.steps:  # the conversation is lost: begin a new one
        fault, session = "interrupted", None
    if not fault and (last := text.strip().rpartition("\n")[2]).startswith("{"):
        try:
            result = convert(msgspec.json.decode(last), BlockResult)
            planning.check_result(result)
            store.update(task.id, Actor("agent", launch.agent), lambda now: _report(now, result))
        except (ForgeError, msgspec.DecodeError, RecursionError) as error:
            fault, text = "malformed", f"its result was refused: {error}"
    usage = _usage(task, watch.executor, report)
    unpriced = ["its cost is not known, so it did not count against the usd budget"]
    worked = Worked(
        launch=launch,
        seconds=ending.seconds,
        transcript=store.journal.blobs.put(
            run.output_from(max(0, run.output_from(None)[1] - MAX_TRANSCRIPT))[0].encode()
        ),
        usage=usage,
        steps=watch.steps,
        session=session,
        models=tuple(report.models),
        fallbacks=(*report.fallbacks, *(unpriced if task.budget.usd and usage.usd is None else ())),
        fault=fault,
        text=text[: planning.MAX_HANDOFF].encode(errors="replace").decode(),
    )
    return store.update(task.id, HARNESS, lambda now: [worked, *_wait(now, worked, watch.executor.spec)])


def _report(task: Task, result: BlockResult) -> list[AnyEvent]:
    return [Reported(result)] if task.state == "running" and task.block and not task.block.result else []


def _usage(task: Task, executor: Executor, report: Report) -> Usage:
    """That of this run alone."""
    earlier = [run.usage for run in task.blocks[-1].runs if run.session == report.session]
    used = asdict(report.usage)
    for name in executor.runtime.ACCUMULATES:
        used[name] = used[name] and max(0, used[name] - sum(getattr(each, name) or 0 for each in earlier))
    usage, prices = Usage(**used), executor.spec.prices
    price = prices.get(task.blocks[-1].routing.model or "") or prices.get("default")
    if usage.usd is None and price:
        fresh, cached = usage.input_tokens - usage.cached_tokens, usage.cached_tokens * (price.cached or price.input)
        return replace(usage, usd=(fresh * price.input + cached + usage.output_tokens * price.output) / 1e6)
    return usage


def _wait(task: Task, worked: Worked, spec: AgentSpec) -> list[Moved]:
    """A fault that no agent can mend makes the Task wait: for a while if it may pass, and else for a person."""
    if task.state != "running" or not task.block or task.block.result:
        return []
    name, said = worked.launch.agent, " ".join(worked.text.split())[:500]
    fruitless = takewhile(lambda run: run.fault == worked.fault and not run.steps, reversed([*task.block.runs, worked]))
    tries = max(1, len(list(fruitless)))
    match worked.fault:
        case "login":
            return [Moved("waiting", f"{name} was refused by its model's provider: check its login. {said}", "repair")]
        case "setup":
            return [Moved("waiting", f"{name} cannot work: {said}", "repair")]
        case "unreachable" if tries % UNREACHABLE_TRIES == 0:
            return [Moved("waiting", f"{name} could not reach its model in {tries} tries: {said}", "repair")]
        case "quota" | "unreachable":
            delay = seconds(spec.retry) * min(2 ** (tries - 1), LONGEST_WAIT)
            what = "is over its rate limit" if worked.fault == "quota" else "cannot reach its model"
            reason = f"{name} {what}, and tries again in {show_duration(delay)}: {said}"
            return [Moved("waiting", reason, "model", until=datetime.now(UTC) + timedelta(seconds=delay))]
    return []
