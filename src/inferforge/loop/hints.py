"""What a person can do about a Task now, as the command to type."""

from contextlib import suppress

from inferforge.errors import BadInput
from inferforge.tasks.contract import ANY
from inferforge.tasks.state import UNFINISHED, Task
from inferforge.workspace.root import CONFIG, Workspace


def agent_option(workspace: Workspace) -> str:
    """What a command needs to find an agent."""
    from inferforge.config.text import read_text

    with suppress(BadInput):  # the command itself will say what is wrong with the settings
        # Loading the YAML parser would be a sixth of the time of `task show`.
        if "agents" not in read_text(workspace.root / CONFIG) or not workspace.settings().agents:
            return " --agent claude"
    return ""


def next_step(task: Task, workspace: Workspace | None = None) -> str:
    """With the `workspace`, a command that needs an agent names one if none is configured."""
    if task.request and task.waits_for == "approval":
        return f"iforge approve {task.id}, or: iforge deny {task.id} --reason …"
    if task.state == "waiting" and task.waits_for == "resume":
        return f"iforge task resume {task.id}"
    if task.state == "waiting" and task.waits_for == "answer":
        return f"iforge task tell {task.id} ANSWER"
    if task.in_doubt:
        return f"iforge reproduce {task.id}"
    if task.flags and task.state not in UNFINISHED:
        return f"iforge task show {task.flags[0].via}" if task.flags[0].via else ""
    if task.state == "handed_off":
        return f"iforge task continue {task.id}"
    if task.agent and task.state in UNFINISHED:
        return f"iforge run {task.id} --detach"
    if task.state == "verified":
        return f"iforge {'approve' if task.contract.delivers_drafts else 'task accept'} {task.id}"
    if task.state == "rejected" and task.judges_its_imports:
        return f"iforge graph rework {task.id}"
    is_written = task.contract.scope.paths or task.contract.exit.artifacts
    if is_written and task.state == "open" and not (task.judges_its_imports or task.is_rollout):
        option = agent_option(workspace) if workspace else ""
        return f"iforge run {task.id}{option}, or by hand: cd $(iforge task path {task.id})"
    sweeps = task.contract.candidates or any(values != ANY for values in task.contract.scope.may_change.values())
    runs = sweeps or task.judges_its_imports or task.is_rollout
    return f"iforge {'run' if runs else 'verify'} {task.id}" if task.state in UNFINISHED else ""
