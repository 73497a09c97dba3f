"""One run of an agent: starting it or attaching to it, watching it, and recording what it did."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import takewhile

import msgspec
from msgspec.structs import replace

from inferforge.agents import roles
from inferforge.agents.base import Job, SubAgent
from inferforge.config.forge import AgentSpec
from inferforge.errors import ForgeError
from inferforge.launch.base import Spec
from inferforge.lines import flat
from inferforge.loop import purse
from inferforge.loop.brief import RESUMED, brief, messages
from inferforge.loop.executor import Executor
from inferforge.loop.outfit import outfit
from inferforge.loop.saving import save
from inferforge.loop.watch import Watch, shortened
from inferforge.points.convert import convert
from inferforge.points.units import seconds, show_duration
from inferforge.progress import Progress
from inferforge.tasks import planning
from inferforge.tasks.events import AnyEvent, BlockResult, Launched, Moved, Reported, Worked
from inferforge.tasks.life import HARNESS, Actor
from inferforge.tasks.state import Task
from inferforge.workspace.root import Workspace

UNREACHABLE_TRIES = 10
LONGEST_WAIT = 30  # times the agent's `retry`


def attend(workspace: Workspace, task: Task, executor: Executor, progress: Progress) -> Task:
    """See the Task's launched run to its end. However this is left, the agent is stopped and its run recorded."""
    launch = task.launched
    assert launch
    watch = Watch(workspace, task, launch, executor, partial(_spec, workspace, task, launch, executor), progress)
    try:
        watch.until_over(lambda now: not now.block or now.block.result)
    finally:
        worked = watch.finish()
        with suppress(ForgeError, OSError):  # its block's end says what is wrong with the files
            save(workspace, workspace.store.load(task.id))  # first, so that no clone has the run without its work
        task = _record(workspace, task, executor, worked)
    return task


def _spec(workspace: Workspace, task: Task, launch: Launched, executor: Executor) -> Spec:
    routing, runtime = task.blocks[-1].routing, executor.runtime
    team = {
        name: SubAgent(
            role.description,
            role.instructions + roles.SHARED,
            planning.model_for(role.tier, executor.models) if role.tier else routing.model,
            role.writes,
        )
        for name, role in roles.ROLES.items()
        if routing.topology == "multi" and runtime.sub_agents
    }

    def command(job: Job) -> list[str]:
        usd = purse.limit(task, task.left("usd"))
        return runtime.unattended(replace(job, model=routing.model, roles=team, resumes=launch.resumes, usd=usd))

    env = {"IFORGE_TIER": routing.tier or "", "IFORGE_MODEL": routing.model or ""}
    prompt = "\n".join([RESUMED, *messages(task)]) if launch.resumes else brief(workspace, task)
    return replace(outfit(workspace, task, executor, launch.run, "loop", command, env), stdin=prompt)


def _record(workspace: Workspace, task: Task, executor: Executor, worked: Worked) -> Task:
    if worked.launch.resumes and worked.fault == "setup" and not worked.steps:  # the conversation is lost: begin anew
        worked = replace(worked, fault="interrupted", session=None)
    if not worked.fault and (last := worked.text.strip().rpartition("\n")[2]).startswith("{"):
        try:
            result = convert(msgspec.json.decode(last), BlockResult)
            planning.check_result(result)
            workspace.store.update(task.id, Actor("agent", executor.name), lambda now: _report(now, result))
        except (ForgeError, msgspec.DecodeError, RecursionError) as error:
            worked = replace(worked, fault="malformed", text=f"its result was refused: {error}")

    def record(now: Task) -> list[AnyEvent]:
        is_held = now.state == "waiting" and worked.fault in (None, "crash")  # it stopped by itself, at a Human Gate
        return [
            shortened(replace(worked, fault="interrupted", text="the Task waits") if is_held else worked),
            *_wait(now, worked, executor.spec),
        ]

    return workspace.store.update(task.id, HARNESS, record)


def _report(task: Task, result: BlockResult) -> list[AnyEvent]:
    return [Reported(result)] if task.state == "running" and task.block and not task.block.result else []


def _wait(task: Task, worked: Worked, spec: AgentSpec) -> list[Moved]:
    """A fault that no agent can mend makes the Task wait: for a while if it may pass, and else for a person."""
    if task.state != "running" or not task.block or (task.block.result and worked.fault != "unguarded"):
        return []
    name, said = worked.launch.agent, flat(worked.text, 500)
    # Any line that a script prints is a step, so only another runtime's steps show that its model answered.
    fruitless = takewhile(
        lambda run: run.fault == worked.fault and (not run.steps or spec.runtime == "command"),
        reversed([*task.block.runs, worked]),
    )
    tries = max(1, len(list(fruitless)))
    match worked.fault:
        case "login":
            return [Moved("waiting", f"{name} was refused by its model's provider: check its login. {said}", "repair")]
        case "setup" | "unguarded":
            return [Moved("waiting", f"{name} cannot work: {said}", "repair")]
        case "unreachable" if tries % UNREACHABLE_TRIES == 0:
            return [Moved("waiting", f"{name} could not reach its model in {tries} tries: {said}", "repair")]
        case "quota" | "unreachable":
            delay = seconds(spec.retry) * min(2 ** (tries - 1), LONGEST_WAIT)
            what = "is over its rate limit" if worked.fault == "quota" else "cannot reach its model"
            reason = f"{name} {what}, and tries again in {show_duration(delay)}: {said}"
            return [Moved("waiting", reason, "model", until=datetime.now(UTC) + timedelta(seconds=delay))]
    return []
