"""Seeing a team from outside: the records that have landed, and the history of its remote."""

import re
import subprocess
import time
from itertools import pairwise

from support.forge import until

from inferforge.progress import Progress
from inferforge.team.exchange import exchange
from inferforge.workspace.root import Workspace


def store_of(worker):
    return Workspace(worker.forge.root).store


def coordinator(workers):
    """The worker whose host runs the graph, if just one does."""
    found = [each for each in workers if each.forge.processes(".* --coordinate=")]
    return found[0] if len(found) == 1 else None


class Onlooker:
    """A clone that only reads."""

    def __init__(self, team, like, name="onlooker"):
        self.workspace = Workspace(team.clone(name, like=like).root)
        self.store = self.workspace.store

    def tasks(self):
        exchange(self.workspace, Progress())
        return [self.store.load(each) for each in self.store.journal.ids()]

    def sees(self, is_meant, seconds=120):
        """The first Task that is so."""
        return until(lambda: next(filter(is_meant, self.tasks()), None) or time.sleep(0.3), seconds)


def check_history(team):
    """The remote has only gone forward, and from each of its tips to the next no log has lost a line."""

    def git(*words, given=None):
        return subprocess.check_output(["git", f"--git-dir={team.remote}", *words], text=True, input=given)

    steps = list(pairwise(git("reflog", "--format=%H", "main").split()))
    assert steps and not any(git("rev-list", old, f"^{new}") for new, old in steps)
    pairs = "".join(f"{new} {old}\n" for new, old in reversed(steps))
    patch = git("diff-tree", "--stdin", "-r", "--patch", "--unified=1", "--", "*.jsonl", given=pairs)
    assert "\n+{" in patch and not re.search(
        r"^(-\{.*|\+\{.*\n \{.*)", patch, re.MULTILINE
    )  # nor one put before another
