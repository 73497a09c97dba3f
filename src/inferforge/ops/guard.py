"""Asking the Safety Guard what it would say."""

from inferforge.guard import decide
from inferforge.guard.policy import Decision
from inferforge.ops.caller import Caller, operation
from inferforge.workspace.fence import Fence


@operation("person", "agent", own=True)
def explain(caller: Caller, task_id: str, command: str, folder: str | None) -> Decision:
    """`folder` starts from the Task's own."""
    workspace = caller.workspace
    policy = Fence(workspace, caller.store.load(task_id)).policy()
    return decide.command(command, str(workspace.task_folder(task_id) / (folder or "")), policy)
