"""A team's clone in this process, which syncs only when it is told to."""

from support.drafting import Desk

from inferforge.loop.driver import wake
from inferforge.ops import team
from inferforge.ops.caller import Caller
from inferforge.ops.sharing import losses
from inferforge.progress import Progress
from inferforge.tasks import events
from inferforge.tasks.life import HARNESS, Actor
from inferforge.tasks.verdict import Verdict
from inferforge.team import exchange


class Offline(Caller):
    def pass_on(self, began):
        pass


class Clone(Desk):
    def __init__(self, forge):
        super().__init__(forge)
        self.name, self.load = forge.env["USER"], self.store.load
        self.person = Offline(Actor("person", self.name), forge.root, Progress())
        self.person.syncs_itself = True
        team.sync(self.person)

    def sync(self):
        return exchange.exchange(self.workspace, Progress())

    def begin(self, task_id):
        """Have it running, with a block open."""
        block = events.Opened(f"by {self.name}", "Done", events.Routing("mine", ""))
        task = wake(self.workspace, self.load(task_id))
        return task if task.block else self.store.append(task_id, HARNESS, block)

    def judge(self, task_id, outcome="pass"):
        """One whole block. With a pass, the Task is verified."""
        verdict = Verdict(verdict=outcome, gates=(), changes=self.begin(task_id).changes, reasons=(self.name,))
        ending = [events.Moved("verified", f"by {self.name}")] * (outcome == "pass")
        return self.store.append(task_id, HARNESS, events.Judged(verdict), events.Closed(outcome), *ending)

    def ask(self, task_id, subject="push"):
        self.begin(task_id)
        asking = events.Requested(subject, subject), events.Moved("waiting", subject, "approval")
        return self.store.append(task_id, HARNESS, *asking)

    def losses(self):
        return [each["line"] for each in reversed(losses(self.store))]

    def logs(self):
        top = self.store.journal.folder
        return {str(path.relative_to(top)): path.read_bytes() for path in top.glob("[!.]*/**/*.jsonl")}

    def graph(self):
        return self.store.query(lambda index: (index.rows(), sorted(index.edges(), key=repr)))


def clones(made, *names):
    first = made.clone(names[0], sync=False)
    found = [Clone(each) for each in (first, *(made.clone(name, like=first, sync=False) for name in names[1:]))]
    agree(*found)
    return found


def agree(*order):
    """They sync, the first first, and must then have the same."""
    for each in (*order, *order[:-1]):
        each.sync()
    first, *others = order
    for each in others:
        assert each.store.journal.head() == first.store.journal.head()
        assert (each.logs(), each.graph()) == (first.logs(), first.graph())
    assert not any(each.store.journal.git("status", "--porcelain") for each in order)
