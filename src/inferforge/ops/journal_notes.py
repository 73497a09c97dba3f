"""Adding a lesson to the Journal, and taking evidence back (J2, V5)."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import asdict, replace

from inferforge.errors import BadInput, ForgeError
from inferforge.journal import books, tools, upkeep
from inferforge.journal.books import IMPORT, NOTE, RETRACTION, Noted, Retracted
from inferforge.journal.retraction import Ground, flags_beside_tasks
from inferforge.ops import citing
from inferforge.ops.arguments import one_line, whole_id
from inferforge.ops.caller import Caller, operation
from inferforge.production import revisions
from inferforge.records.files import locked
from inferforge.records.log import Record
from inferforge.store.scrub import clean
from inferforge.store.store import new_id
from inferforge.tasks.life import check_granted
from inferforge.tasks.state import UNFINISHED, Task
from inferforge.verify.checks.citations import targets

MAX_TEXT, MAX_TOPICS, MAX_TOPIC = 1000, 5, 40
MAX_OF_A_TASK = 20  # notes by its agents
UNCHECKED = "a link, which the harness has not checked"
_URL = re.compile(r"https?://[^\s/]\S*")


def _evidence(caller: Caller, task: Task | None, evidence: Sequence[str], tool: str | None) -> dict[str, str]:
    links = [one_line(each, "a link", citing.MAX_CITATION) for each in evidence if _URL.fullmatch(each.strip())]
    if links and caller.actor.role != "person":
        raise BadInput("only a person may cite a link.", "Cite a run that you recorded: [run 3].", rule="J3")
    found = citing.cited(caller, task, [each for each in evidence if not _URL.fullmatch(each.strip())], "J3", tool)
    if not 0 < len(found := found | dict.fromkeys(links, UNCHECKED)) <= citing.MAX_CITATIONS:
        message = f"a note needs 1 to {citing.MAX_CITATIONS} pieces of evidence."
        raise BadInput(message, "Cite them like [run 3], [task ID] or [import ID].", rule="J3")
    return found


def _home(caller: Caller, task: Task | None, evidence: dict[str, str]) -> Task | None:
    """The Task whose grants a reader needs: by default the first of those cited that has the most (G6)."""
    ids = [other for other, _ in targets(" ".join(evidence)) if other and not other.startswith(IMPORT)]
    sources = list(map(caller.read, ids))
    if home := task or max(sources, key=lambda each: len(each.contract.context.data), default=None):
        for source in sources:
            check_granted(home, source)
    return home


@operation("person", "agent")
def note(
    caller: Caller,
    text: str,
    evidence: Sequence[str],
    task_id: str | None = None,
    topics: Sequence[str] = (),
    tool: str | None = None,
) -> Noted:
    """Record a lesson. To add the same one again gives the first."""
    store, is_agent, task_id = caller.store, caller.actor.role == "agent", task_id or caller.task
    if is_agent and not task_id:
        raise BadInput("an agent's note belongs to a Task.", "Name yours.")
    task = store.load(caller.own(task_id) if is_agent else task_id) if task_id else None
    if task and is_agent and task.state not in UNFINISHED:
        raise ForgeError(f"Task {task.id} is {task.state}, so its agent adds nothing more.", rule="T7")
    if store.lock("lodging").exists():
        raise ForgeError("this Task is away on a Node, from where no note would come home.", "Put it in your handoff.")
    if len(topics := tuple(dict.fromkeys(one_line(each, "a topic", MAX_TOPIC) for each in topics))) > MAX_TOPICS:
        raise BadInput(f"a note has at most {MAX_TOPICS} topics.")
    text, tool = one_line(text, "a note", MAX_TEXT), tool and tools.checked(tool, needs_version=False)
    cited = _evidence(caller, task := task and caller.join(task), evidence, tool)
    home = _home(caller, task, cited)
    new = clean(Noted(NOTE + new_id()[:6], text, cited, home.id if home else None, topics, tool or None))
    same: list[Noted] = []

    def decide(records: list[Record[Noted]]) -> list[Noted]:
        same.extend(each.event for each in records if replace(each.event, id=new.id) == new)
        own = [each for each in records if each.event.task == new.task and each.actor.startswith("agent")]
        if is_agent and not same and len(own) >= MAX_OF_A_TASK:
            raise ForgeError(f"a Task's agents may add {MAX_OF_A_TASK} notes.", "Put it in your handoff.", rule="J3")
        return [] if same else [new]

    books.notes(store).update(caller.actor, decide)
    upkeep.commit(store, f"Note {(kept := same[0] if same else new).id}", caller.progress)
    return kept


def _target(caller: Caller, wanted: Retracted) -> Retracted:
    """With its id made whole, and its verdict numbered."""
    store, name = caller.store, (wanted.of or "").lower()
    if bool(name) == bool(wanted.tool) or (wanted.run and wanted.verdict):
        raise BadInput("name one thing to retract.", "Give ID, ID --verdict N, ID --run N, or --tool NAME@VERSION.")
    if (wanted.run or wanted.verdict) and (wanted.tool or name.startswith((NOTE, IMPORT))):
        raise BadInput("only a Task has verdicts and runs.", "Leave out --verdict and --run.")
    if wanted.tool:
        return replace(wanted, tool=tools.checked(wanted.tool, needs_version=True))
    if name.startswith((NOTE, IMPORT)):
        known = [each.id for each in (books.notes if name.startswith(NOTE) else books.imports)(store).events()]
        return replace(wanted, of=whole_id(name, known, "note or imported result"))
    task = caller.read(name)
    count = len(task.executions if wanted.run else task.verdicts)
    said = [n for n, each in enumerate(task.verdicts, 1) if each.verdict != "invalid" or each.retracted]
    if not 0 < (number := wanted.run or wanted.verdict or max(said, default=count)) <= count:
        kind = "recorded runs" if wanted.run else "verdicts"
        raise BadInput(f"Task {task.id} has {count} {kind}.", f"See them: iforge task show {task.id}")
    return replace(wanted, of=task.id, verdict=0 if wanted.run else number)


def _is_repeat(caller: Caller, old: Retracted, new: Retracted) -> bool:
    """Not if a reproduction has since taken the place of that verdict."""
    if old.tool and new.tool:
        return tools.parts(old.tool) == tools.parts(new.tool)
    if old.what != new.what or not (old.of and old.verdict):
        return old.what == new.what
    task = caller.store.load(old.of)
    is_applied = any(each.flag.retraction == old.id for each in task.voided)
    return not is_applied or bool(task.verdicts[old.verdict - 1].retracted)


@operation("person")
def retract(
    caller: Caller,
    reason: str,
    name: str | None = None,
    tool: str | None = None,
    *,
    verdict: int = 0,
    run: int = 0,
    preview: bool = False,
) -> dict[str, Any]:
    """Retract, and flag all that is built on it. To repeat it finishes what was broken off, and adds nothing."""
    store = caller.store
    caller.look_at_all()
    wanted = Retracted(RETRACTION + new_id()[:6], one_line(reason, "the reason", MAX_TEXT), tool, name, verdict, run)
    wanted = clean(_target(caller, wanted))
    with locked(store.lock("flags")):
        made = next((each for each in books.retractions(store).events() if _is_repeat(caller, each, wanted)), wanted)
        if made is wanted and not preview:
            books.retractions(store).append(caller.actor, made)
        ground = Ground(store, *[made] * (made is wanted and preview))
        ids = [row.id for row in sorted(store.query(lambda index: index.rows()), key=lambda row: row.created)]
        readable = []
        for number, task_id in enumerate(ids, 1):
            caller.progress.status(f"reading Task {number:,} of {len(ids):,}")
            with suppress(ForgeError):  # `spread` says why
                readable.append(ground.load(task_id).id)
        missed = ground.spread(ids, preview=preview)
    if not preview:
        upkeep.commit(store, f"Retract {made.what}", caller.progress)
    tasks = list(map(ground.load, readable))
    touched = [view for task in tasks if (view := _touched(task, made.id))]
    flagged = {view["id"] for view in touched if view["flags"]}
    beside = flags_beside_tasks(store, ground).items()
    uses = {task.id: _uses(ground, task) for task in tasks if made.tool and task.id not in flagged}
    uses |= {each.id: [[each.tool]] for each in books.imports(store).events(whole=True) if made.tool}
    return asdict(made) | {
        "what": made.what,
        "preview": preview,
        "tasks": touched,
        "records": [{"id": key, "how": f.how} for key, flags in beside for f in flags if f.retraction == made.id],
        "services": list(_services(caller, [task for task in tasks if task.id in flagged])),
        "unsure": [key for key, each in uses.items() if any(_is_unsure(made.tool or "", used) for used in each)],
        "missed": {task_id: error.message for task_id, error in missed.items()},
    }


def _touched(task: Task, retraction: str) -> dict[str, Any] | None:
    flags = [each.how for each in task.flags if each.retraction == retraction]
    voided = [each.flag.how for each in task.voided if each.flag.retraction == retraction]
    view = {"id": task.id, "title": task.contract.title, "type": task.contract.type, "state": task.state}
    return view | {"flags": flags, "voided": voided} if flags or voided else None


def _services(caller: Caller, flagged: list[Task]) -> Iterator[dict[str, Any]]:
    """The revisions that these Tasks brought, and the Releases among them that are under way."""
    by_id = {task.id: task for task in flagged if task.rollout.course}
    for name in sorted({task.contract.service or "" for task in by_id.values()}):
        history = revisions.book(caller.workspace, name).events()
        for number, task_id in revisions.releases(history).items():
            if task_id in by_id:
                yield {"name": name, "task": task_id, "revision": number, "is_live": number == history[-1].number}
    for task in (each for each in by_id.values() if each.state in UNFINISHED):
        yield {"name": task.contract.service, "task": task.id, "revision": None, "is_live": True}


def _uses(ground: Ground, task: Task) -> list[list[str]]:
    """For each verdict and run, the tools that it has on record, and the words that may name others."""
    named = [each for command in tools.commands(task) for each in tools.mentioned(command)]
    uses = [[*named, *tools.of_verdict(task, each)] for each in task.verdicts if each.verdict != "invalid"]
    return uses + [[*tools.mentioned(each.command), *ground.tools_of_run(each)] for each in task.executions]


def _is_unsure(tool: str, used: list[str]) -> bool:
    return tools.may_be_among(tool, used) and not tools.is_among(tool, used)
