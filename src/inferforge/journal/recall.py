"""What the Journal knows that bears on a Task, told without anyone asking (J2). None of it changes anything (J3)."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Literal

import msgspec

from inferforge.errors import ForgeError
from inferforge.journal import books, tools
from inferforge.journal.books import Noted
from inferforge.journal.entries import HARNESS, Attempt, Entry
from inferforge.journal.retraction import Ground
from inferforge.journal.search import Query, search
from inferforge.lines import flat
from inferforge.points.dimensions import changes_between, dimensions, show_changes, show_value
from inferforge.records.log import Record
from inferforge.store.store import Store
from inferforge.tasks.contract import ANY
from inferforge.tasks.globs import matcher
from inferforge.tasks.life import check_granted
from inferforge.tasks.state import Task

SEARCHED, DIFFERENCES, MAX_LINE = 100, 4, 500
_STOP = "about after also because before been does each from have into less make more must only over should such task"
_STOP += " than that their them then there these they this under were what when where which while will with without"


class Memory(msgspec.Struct, frozen=True):
    kind: Literal["retraction", "fault", "attempt", "lesson", "error"]
    id: str  # where the rest is
    line: str
    quote: str = ""  # somebody's words, which nobody has checked


def recall(store: Store, task: Task) -> list[Memory]:
    """A few of each kind, of what the Task is granted. If the Journal cannot be read, one of them says so."""
    if task.contract.replays:  # it would be told how its reference fared, and either side something else
        return []
    finder, found = _Finder(store, task), list[Memory]()
    limits: dict[Callable[[], Iterator[Memory]], int] = {
        finder.retractions: 3,
        finder.faults: 3,
        finder.attempts: 5,
        finder.lessons: 3,
    }
    for find, limit in limits.items():
        try:
            found += islice((each for each in find() if all(each.id != told.id for told in found)), limit)
        except Exception as error:  # no command may fail for the sake of a hint
            line = f"Some of the Journal could not be read ({type(error).__name__}). A person can see: iforge doctor"
            found += [each for each in [Memory("error", "", line)] if each not in found]
    return [msgspec.structs.replace(each, line=flat(each.line, MAX_LINE)) for each in found]


def _terms(text: str) -> set[str]:
    """Words of some length, without their endings; and each two Chinese characters in a row."""
    words = {*re.findall(r"[a-z0-9]+", text.lower())} - {*_STOP.split()}
    stems = {re.sub(r"(ing|ed|e?s|e)$", "", word) for word in words if len(word) > 3}
    return stems | {*re.findall(r"(?=([\u4e00-\u9fff]{2}))", text)}


class _Finder:
    def __init__(self, store: Store, task: Task) -> None:
        self._store, self._task, self._granted = store, task, task.contract.context.data
        contract = task.contract
        self._about = " ".join([contract.title, contract.goal, *contract.context.notes, *contract.scope.paths])

    @cached_property
    def _ground(self) -> Ground:
        return Ground(self._store)

    @cached_property
    def _notes(self) -> dict[str, Record[Noted]]:
        return {each.event.id: each for each in books.notes(self._store).records()}

    @cached_property
    def _tools(self) -> list[str]:
        """Those that it runs, or only names."""
        from inferforge.verify.evidence import tool_version

        task, contract = self._task, self._task.contract
        commands = [*tools.commands(task), *(each.command for each in task.executions)]
        runtime = task.baseline and task.baseline.runtime
        found = [f"{HARNESS}@{tool_version()}", *tools.of_commits(task.commits or contract.context.base)]
        found += [f"{runtime.engine}@{runtime.version or ''}"] if runtime and runtime.engine != "command" else []
        found += [check.kind for check in contract.verification.values() if check.kind == "lm_eval"]
        found += [tool for verdict in task.verdicts[-1:] for tool in verdict.tools]
        found += [tool for command in commands for tool in tools.stated(command)]
        return [*found, *tools.mentioned(" ".join([self._about, *commands, (runtime and runtime.command) or ""]))]

    def retractions(self) -> Iterator[Memory]:
        for each in reversed(self._ground.retractions):
            if each.tool and tools.may_be_among(each.tool, self._tools):
                line = f"{each.tool} is retracted ({each.id}): nothing that it measures can pass."
                yield Memory("retraction", each.id, line, each.reason)

    def faults(self) -> Iterator[Memory]:
        for record in reversed(self._notes.values()):
            if (tool := record.event.tool) and tools.may_be_among(tool, self._tools + self._wrapped(record.event.task)):
                yield from self._told(record, "fault", f"A fault of {tool}")

    def _wrapped(self, other: str | None) -> list[str]:
        """A script may hide its tools. If that Task's checks ran the same command, these are what they reported."""
        with suppress(ForgeError):
            if other and (ours := tools.commands(self._task)):
                theirs = self._ground.load(other)
                verdicts = theirs.verdicts if {*ours} & {*tools.commands(theirs)} else []
                return [tools.parts(tool)[0] for verdict in verdicts for tool in verdict.tools]
        return []

    def lessons(self) -> Iterator[Memory]:
        """The search ranks them. One counts if the Task names its topic, or has three of its words."""
        contract = self._task.contract
        text = " ".join([self._about, *contract.scope.may_change, contract.workstream or ""])[:2000]
        terms, words = _terms(text), tools.mentioned(text)
        for hit in search(self._store, Query(text, types=("note",), limit=20), self._granted) if self._notes else ():
            record = self._notes.get(hit.entry.id)
            if not record or (record.event.tool and tools.parts(record.event.tool)[1]):  # that is of its version alone
                continue
            topics = [(tools.mentioned(each), _terms(each)) for each in record.event.topics]
            is_on_topic = any((named and named <= words) or (its and its <= terms) for named, its in topics)
            if is_on_topic or len(terms & _terms(record.event.text)) >= 3:
                yield from self._told(record, "lesson", "A lesson")

    def _told(self, record: Record[Noted], kind: Literal["fault", "lesson"], what: str) -> Iterator[Memory]:
        note = record.event
        try:
            check_granted(self._task, self._ground.load(note.task) if note.task else self._task)
        except ForgeError:
            return
        if not self._ground.of_note(record):
            evidence = [each if each.startswith("[") else f"{each} (unchecked)" for each in note.evidence]
            line = f"{what} (assumed; note {note.id} by {record.actor}, {record.at:%Y-%m-%d}; {', '.join(evidence)})"
            yield Memory(kind, note.id, line, note.text)

    @cached_property
    def _wanted(self) -> dict[str, set[str]]:
        """Each dimension that it may change, with its values; with none, to any."""
        contract, point = self._task.contract, self._task.contract.context.point
        listed = contract.scope.may_change.items()
        found = {name: set() if values == ANY else {*map(show_value, values)} for name, values in listed}
        for changes in (changes_between(point, each) for each in contract.candidates if point):
            for name, value in changes.items():
                if found.get(name) != set():
                    found.setdefault(name, set()).add(show_value(value))
        return found

    def _shared(self, attempt: Attempt) -> str:
        """What it changed, if this Task may change the same."""
        for name, value in attempt.changes.items():
            if name in self._wanted and (not self._wanted[name] or show_value(value) in self._wanted[name]):
                return flat(show_changes(attempt.changes), 150)
        paths = list(filter(matcher(self._task.contract.scope.paths), attempt.paths))
        more = f" and {len(paths) - 2} more" if paths[2:] else ""
        return f"a change to {', '.join(paths[:2])}{more}" if paths else ""

    def _has_forerunners(self) -> bool:
        """Until another Task has been worked on, nobody pays for the search index."""
        counts = self._store.query(lambda index: index.counts())
        return sum(counts.values()) - counts.get("open", 0) > (self._task.state != "open")

    def _neighbours(self) -> dict[str, Entry]:
        """Of the Tasks that changed the same things, the latest; and, however old, those with its values and model."""
        changed, point = (*self._wanted, *self._task.contract.scope.paths), self._task.baseline
        words = [value for values in self._wanted.values() for value in sorted(values)]
        words += ["rejected", point.model.id, point.accelerator.model] if point else ["rejected"]
        query = Query(changed=changed, limit=SEARCHED)
        hits = search(self._store, query, self._granted) if changed and self._has_forerunners() else []
        if len(hits) == SEARCHED:  # or these are all
            hits += search(self._store, query._replace(text=" ".join(words)), self._granted)
        return {hit.entry.id: hit.entry for hit in hits}

    def attempts(self) -> Iterator[Memory]:
        """The nearest Point first, and then the latest. What it imports or follows is in its context already."""
        task = self._task
        known, found = {task.id, task.supersedes, *(each.task for each in task.imports)}, []
        for entry in self._neighbours().values():
            short = ("fail", "inconclusive") if entry.state == "rejected" else ("fail",)
            last = {(show_changes(each.changes), each.paths): each for each in entry.attempts}.values()
            tried = [(each, what) for each in last if each.verdict in short and (what := self._shared(each))]
            if tried and entry.id not in known:
                found.append((self._differences(entry), entry, tried))
        for differences, entry, tried in sorted(found, key=lambda each: len(each[0])):
            results = "; ".join(f"{what}: {each.verdict}, {flat(each.why, 100)}" for each, what in tried[:2])
            more = f", and {len(differences) - DIFFERENCES} more" * bool(differences[DIFFERENCES:])
            where = f"Its Point differs in {', '.join(differences[:DIFFERENCES])}{more}."
            where = where if differences else "Its Point is the same." * bool(entry.dimensions)
            state = entry.state + ", flagged" * entry.flagged
            results += f"; and {len(tried) - 2} more" * bool(tried[2:])
            yield Memory("attempt", entry.id, f"Task {entry.id} ({state}) tried {results}. {where}")

    def _differences(self, entry: Entry) -> list[str]:
        ours, theirs = dimensions(self._task.baseline) if self._task.baseline else {}, entry.dimensions
        pairs = {name: (show_value(theirs.get(name)), show_value(ours.get(name))) for name in theirs | ours}
        return [
            f"{name} ({flat(there, 30)} there, {flat(here, 30)} here)"
            for name, (there, here) in pairs.items()
            if there != here and name not in entry.changes
        ]
