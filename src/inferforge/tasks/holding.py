"""The fence: in a team, one clone at a time may work on a Task. A person may steer it from any."""

from inferforge.errors import ForgeError
from inferforge.tasks import events
from inferforge.tasks.events import AnyEvent
from inferforge.tasks.life import CLERK, Actor
from inferforge.tasks.state import UNFINISHED, Task


class Elsewhere(ForgeError):
    """Another clone has the Task."""


def is_work(task: Task, event: AnyEvent, actor: Actor) -> bool:
    """Whether the event rests on worktrees and processes, which only the holder has."""
    if actor == CLERK or isinstance(event, events.Taken | events.Reproduced):
        return False
    if isinstance(event, events.Executed | events.Replayed):  # later, they are a reproduction's
        return task.state in UNFINISHED
    by_hand = events.Opened | events.Proposed | events.Reported | events.Joined
    return actor.role != "person" or isinstance(event, by_hand)


def is_with_the_workers(task: Task) -> bool:
    return bool(task.holder and task.state in UNFINISHED and (task.holder.is_worker or not task.held_by))


def where(task: Task) -> str:
    if not (held := task.holder) or not held.clone:
        return "with the team's workers"
    return f"on {held.node}, sent by {held.host}" if held.node else f"with {'the worker ' * held.is_worker}{held.host}"


def elsewhere(task: Task) -> Elsewhere:
    hint = f"To go on here, from its last synced block: iforge sync {task.id} --take-over"
    hint = f"To have a worker go on: iforge run {task.id} --temporal. {hint}" if is_with_the_workers(task) else hint
    return Elsewhere(f"Task {task.id} is {where(task)}.", hint, rule="G3")


def check_holder(task: Task, event: AnyEvent, actor: Actor, clone: str) -> None:
    """A loop on a Node hears only from the clone that sent it, so then no other may even steer."""
    if isinstance(event, events.Taken):
        if event.after != task.held_by:
            raise elsewhere(task)
    elif task.holder and task.held_by != clone and (task.holder.node or is_work(task, event, actor)):
        raise elsewhere(task)
