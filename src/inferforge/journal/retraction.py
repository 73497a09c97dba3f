"""Flagging what is built on retracted evidence, and clearing those flags (V5).

The retractions are one log, and what a Task should carry follows from it and from the Tasks that it builds on. `settle`
records whatever is missing. So it is safe to repeat, and mends what a crash, a merge or a Task that was away left out.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import TypeVar

from inferforge.errors import ForgeError, Offline
from inferforge.graph.edges import reach
from inferforge.journal import books, tools
from inferforge.journal.books import IMPORT, Imported, Noted, Retracted
from inferforge.records.files import locked
from inferforge.records.log import FORMAT, Damaged, Record
from inferforge.store.store import Store
from inferforge.tasks.events import AnyEvent, Executed, Flag, Flagged, Moved, Voided
from inferforge.tasks.life import CLERK, HARNESS, goal_met, has_lost_its_pass
from inferforge.tasks.state import ENDINGS, Task, fold
from inferforge.tasks.verdict import Verdict

T = TypeVar("T")


def _targets(text: str) -> list[tuple[str | None, int | None]]:
    from inferforge.verify.checks.citations import targets  # every command comes by here, and few need the checks

    return targets(text)


def _flag(cause: Retracted | Flag, how: str, via: str | None = None, verdict: int = 0) -> Flag:
    return Flag(cause.id if isinstance(cause, Retracted) else cause.retraction, cause.reason, how, via, verdict)


def shaken(source: Task, since: datetime | None) -> list[Flag]:
    """Its flags, for whoever took its result at that time: also those that it cleared with another result, or none."""
    later = [each for each in source.raised if since and each.at > since]
    is_restored = later and later[0].result == source.result and (source.state in ENDINGS or goal_met(source))
    return [*source.flags, *(each.flag for each in later if not is_restored)]


def _taken(task: Task, source: Task) -> list[Flag]:
    """A merge has none of the work of an import that ended short of a pass, but it has what that started from."""
    is_left_out = task.judges_its_imports and source.state in ENDINGS
    of_its_ending = [each.flag for each in source.raised if is_left_out and each.result == source.result]
    return [flag for flag in shaken(source, task.started_at) if flag.via or flag not in of_its_ending]


def _of_last_verdict(task: Task, then: datetime | None) -> list[Flag]:
    """A Task may be cited for a verdict that does not decide it."""
    number = sum(not then or at <= then for at in task.judged_at)
    deciding = [each.flag for each in task.raised]
    return [each.flag for each in task.voided if each.flag.verdict == number > 0 and each.flag not in deciding]


class Ground:
    """The retractions, and what follows from them. It reads each Task once."""

    def __init__(self, store: Store, *more: Retracted) -> None:
        self._store, self.retractions = store, [*books.retractions(store).events(), *more]
        self._tools = [(each.tool, each) for each in self.retractions if each.tool]
        self._tasks: dict[str, Task] = {}
        self._imports = cache(lambda: {each.id: each for each in books.imports(store).events(whole=True)})
        self._gaps: list[Offline] = []  # one for each time that a blob could not be fetched
        self._cites = self._reading(_targets)
        self._stated = self._reading(lambda text, command: tools.stated(command, text))

    def load(self, task_id: str) -> Task:
        if task_id not in self._tasks:
            self._tasks[task_id] = self._store.load(task_id)
        return self._tasks[task_id]

    def _reading(self, parse: Callable[..., T]) -> Callable[..., T]:
        """Of a blob, once. One that is lost says nothing; one that is out of reach leaves a gap."""
        parsed = cache(lambda blob, *more: parse(self._text(blob), *more))

        def read(blob: str, *more: str) -> T:
            try:
                return parsed(blob, *more)
            except Offline as error:
                self._gaps.append(error)
                return parse("", *more)

        return read

    def _text(self, blob: str) -> str:
        blobs = self._store.journal.blobs
        if self._gaps and not blobs.path(blob).exists():  # each try may be slow to fail
            raise self._gaps[0].with_traceback(None)
        with suppress(Damaged):
            return blobs.get(blob).decode(errors="replace")
        return ""

    def _named(self, of: str, *, verdict: int = 0, run: int = 0) -> list[Retracted]:
        return [each for each in self.retractions if (each.of, each.verdict, each.run) == (of, verdict, run)]

    def _using(self, used: list[str], what: str) -> list[Flag]:
        return [_flag(each, f"{what} used {tool}") for tool, each in self._tools if tools.is_among(tool, used)]

    def tools_of_run(self, run: Executed) -> list[str]:
        return [*self._stated(run.output, run.command), *tools.of_commits(run.commits)]

    def of_run(self, task: Task, number: int) -> list[Flag]:
        named = [_flag(each, f"run {number} is retracted") for each in self._named(task.id, run=number)]
        runs = task.executions[number - 1 : number] if self._tools else []
        return named + [flag for run in runs for flag in self._using(self.tools_of_run(run), f"run {number}")]

    def of_import(self, result: Imported) -> list[Flag]:
        return [_flag(each, "it is retracted") for each in self._named(result.id)] + self._using([result.tool], "it")

    def of_note(self, record: Record[Noted]) -> list[Flag]:
        named = [_flag(each, "it is retracted") for each in self._named(record.event.id)]
        return named + self.of_evidence(record.event.evidence, record.at, record.event.tool)

    def of_evidence(self, citations: Iterable[str], since: datetime | None, fault_of: str | None) -> list[Flag]:
        """The evidence of a tool's fault is borne out, and not shaken, by the retraction of that tool."""
        borne_out = {each.id for tool, each in self._tools if fault_of and tools.may_be_among(tool, [fault_of])}
        cited = _targets(" ".join(citations)) if self.retractions else []
        flags = (flag for other, run in cited for flag in self._of_cited("it", other or "", run, since))
        return [flag for flag in flags if flag.retraction not in borne_out]

    def _meant(self, prefix: str, then: datetime | None) -> Task:
        """The start of an id goes on naming the one Task that it named then."""
        if then and len(ids := self._store.journal.ids(prefix)) > 1:
            known = [task for task in map(self.load, ids) if task.created <= then]
            prefix = known[0].id if len(known) == 1 else prefix
        return self.load(self._store.resolve(prefix))

    def _of_cited(self, who: str, other: str, run: int | None, since: datetime | None) -> list[Flag]:
        what, flags = "", list[Flag]()
        if result := other.startswith(IMPORT) and self._imports().get(other):
            what, flags = f"the import {other}", self.of_import(result)
        with suppress(ForgeError):  # it names no Task
            task = self._meant(other, since)
            what = f"run {run} of " * bool(run) + f"Task {task.id}"
            flags = self.of_run(task, run) if run else [*shaken(task, since), *_of_last_verdict(task, since)]
        return list(dict.fromkeys(_flag(each, f"{who} cites {what}") for each in flags))

    def of_tools(self, task: Task, verdict: Verdict, what: str = "its Verification") -> list[Flag]:
        return self._using(list(tools.of_verdict(task, verdict)), what) if self._tools else []

    def of_documents(self, task: Task, verdict: Verdict, since: datetime | None = None) -> Iterator[Flag]:
        for name, blob in verdict.artifacts.items() if self.retractions else ():
            if task.contract.is_document(name):
                for other, run in self._cites(blob):
                    if run or other != task.id:
                        yield from self._of_cited(name, other or task.id, run, since)

    def vetted(self, task: Task, verdict: Verdict) -> Verdict:
        """A new verdict, which is invalid if it rests on anything that was retracted. No candidate mends a tool."""
        for flag in self.of_tools(task, verdict):
            return verdict.voided(flag.retraction, flag.line)
        for flag in self.of_documents(task, verdict):
            return verdict.voided(flag.retraction, flag.line, needs_repair=verdict.needs_repair)
        return verdict

    def _of_verdict(self, task: Task, number: int, verdict: Verdict) -> Iterator[Flag]:
        at, spent = task.judged_at[number - 1], {e.flag.retraction for e in task.voided if e.flag.verdict == number}
        for twin, other in enumerate(task.verdicts, 1):  # one measurement is judged again after each review
            if twin == number or (verdict.evidence and other.evidence == verdict.evidence):
                for each in self._named(task.id, verdict=twin):
                    if each.id not in spent:  # or a reproduction has taken its place
                        yield _flag(each, f"verdict {twin} is retracted")
        yield from self.of_tools(task, verdict, f"verdict {number}")
        for check, source in verdict.carried.items():
            for raised in self.load(source).raised:
                if not raised.flag.via and (raised.at > at or raised.flag in self.load(source).flags):
                    yield _flag(raised.flag, f"verdict {number} carried {check} from Task {source}")
        yield from self.of_documents(task, verdict, at)

    def due(self, task: Task) -> Iterator[AnyEvent]:
        """What its records lack. Only Handoff edges pass flags on, and only to a Task that has started."""
        voided = {each.run for each in task.voided}
        for number in range(1, len(task.executions) + 1):
            if number not in voided and (flags := self.of_run(task, number)):
                yield Voided(flags[0], number)
        for number, verdict in enumerate(task.verdicts, 1):
            if verdict.verdict != "invalid" and (flag := next(self._of_verdict(task, number, verdict), None)):
                yield Voided(_flag(flag, flag.how, verdict=number))
        passed_on = {
            _flag(flag, f"it imports Task {each.task}", each.task): None
            for each in (task.imports if task.started else ())
            for flag in _taken(task, self.load(each.task))
        }
        if passed_on.keys() != {flag for flag in task.flags if flag.via}:
            yield Flagged(tuple(passed_on))
        if has_lost_its_pass(task):  # by now, the events above have been applied to it
            yield Moved("running", "its evidence was retracted")

    def _mend(self, task_id: str, *, preview: bool) -> bool:
        task = self.load(task_id)
        if not next(self.due(task), None):
            return False
        if preview:
            now = datetime.now(UTC)
            fold(task_id, (Record(FORMAT, task.clock, now, str(HARNESS), event) for event in self.due(task)), task)
        else:
            self._tasks[task_id] = self._store.update(task_id, CLERK, self.due)
        return True

    def spread(self, ids: Iterable[str], *, preview: bool = False) -> dict[str, ForgeError]:
        """Bring these Tasks up to date, and what imports those that change. Returns those that could not be."""
        wanted, missed, has_changed = dict.fromkeys(ids), dict[str, ForgeError](), True
        unsure = dict[str, ForgeError]()
        while has_changed:
            has_changed = False
            for task_id in [each for each in wanted if each not in missed]:
                gaps = len(self._gaps)
                try:
                    if self._mend(task_id, preview=preview):
                        wanted |= dict.fromkeys(_importers(self._store, task_id))
                        has_changed = True
                except ForgeError as error:  # it is away, or damaged
                    missed[task_id] = error
                if self._gaps[gaps:]:
                    unsure[task_id] = self._gaps[0]
        return unsure | missed


def _importers(store: Store, task_id: str) -> list[str]:
    return store.query(lambda index: index.importers(task_id))


def settle(store: Store, task: Task) -> None:
    """Bring up to date the flags of a Task, of all that it builds on, and of what imports it.

    Raises Offline, once all else is done, if some of what it builds on could not be fetched.
    """
    if (ground := Ground(store)).retractions:
        with locked(store.lock("flags")):
            upstream = reach(task.id, lambda node: [each.task for each in ground.load(node).imports])
            missed = ground.spread([*reversed(upstream), *_importers(store, task.id)])
        for each in upstream:
            if isinstance(error := missed.get(each), Offline):
                raise Offline(f"a retraction may bear on Task {each}, but {error.message}", error.hint, rule="V5")


def flags_beside_tasks(store: Store, ground: Ground | None = None) -> dict[str, list[Flag]]:
    """Each note and imported result that is retracted, or rests on something that is."""
    if not (ground := ground or Ground(store)).retractions:
        return {}
    found = {each.event.id: ground.of_note(each) for each in books.notes(store).records()}
    found |= {each.id: ground.of_import(each) for each in books.imports(store).events()}
    return {name: flags for name, flags in found.items() if flags}
