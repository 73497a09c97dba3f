"""Tasks with a history, written straight to the store. Nothing is measured."""

from msgspec.structs import replace
from support.drafting import Desk, draft

from inferforge.loop.driver import wake
from inferforge.loop.saving import checkpoint
from inferforge.ops import journal_notes
from inferforge.progress import Progress
from inferforge.tasks import events
from inferforge.tasks.life import HARNESS, Actor
from inferforge.tasks.verdict import Verdict


class Past(Desk):
    def make(self, key="a", kind="research", imports=(), **more):
        return self.new(draft(key, kind, imports, **more))[key]

    def judge(self, task_id, outcome="pass", *, end=True, document=None, **fields):
        """One more verdict. With `end`, a pass verifies the Task and anything else rejects it."""
        task = wake(self.workspace, self.store.load(task_id))
        verdict = Verdict(verdict=outcome, gates=(), changes=task.changes, subject="it", paths=("engine/a.py",))
        files = {"report.md": self.store.keep(document.encode())} if document else {}
        verdict = replace(verdict, artifacts=files, **fields)
        opened = [events.Opened("Try", "A verdict", events.Routing("harness", ""))] * (not task.block)
        steps = *opened, events.Proposed(verdict.changes), events.Judged(verdict), events.Closed(outcome)
        task = self.store.append(task_id, HARNESS, *steps)
        if end:
            actor, state = (HARNESS, "verified") if outcome == "pass" else (Actor("person"), "rejected")
            task = self.store.append(task_id, actor, events.Moved(state, outcome))
        if task.raised:
            checkpoint(self.workspace, task, Progress())
        return task_id

    def retract(self, *what, **options):
        return journal_notes.retract(self.person, "it was wrong", *what, **options)

    def note(self, text="It drops tokens.", evidence="https://example.org/1", *, by=None, **options):
        return journal_notes.note(by or self.person, text, [evidence], **options)

    def flagged(self):
        found = {each for each in self.store.journal.ids() if self.store.load(each).flags}
        assert found == {row.id for row in self.store.query(lambda index: index.flagged())}
        return found
