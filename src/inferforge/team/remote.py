"""The Journal's remote, and taking turns at it.

A push loses if another has landed since its fetch. Left at that, a busy clone always beats one that has its commits to
take in first, and a crowd spends its time on pushes that lose. So a loser takes a ticket, which is a ref that comes
with everybody's next fetch. Tickets are only a courtesy: one that is lost, or ignored, puts no record at risk.
"""

import random
import re
import time
from contextlib import suppress
from math import inf

from inferforge.errors import Offline
from inferforge.store.journal import Journal

THEIRS = "refs/remotes/team/main"
TICKETS = "refs/forge/waiting/"
REFUSALS = 3  # of a push, with nobody else first
STILL = 4  # seconds, and ten fetches, after which the first in a queue that has not moved is taken to be gone


class Remote:
    """For the time of one sync."""

    def __init__(self, journal: Journal, url: str, clone: str) -> None:
        self._journal, self._url, self._clone = journal, url, clone
        self._deadline, self._trip, self._refusals = inf, inf, 0
        self._ticket, self._gone = "", set[str]()
        self.tip: str | None = None

    def fetch(self) -> None:
        began, main = time.monotonic(), f"+refs/heads/main*:{THEIRS}*"  # a pattern, as there may be none yet
        self._journal.talk("fetch", self._url, main, f"+{TICKETS}*:{TICKETS}*")
        self.tip, self._trip = self._journal.tip(THEIRS) or None, min(self._trip, time.monotonic() - began)

    def offer(self, head: str) -> bool:
        """Whether it has landed. If not, it is now this clone's turn, and `tip` is fresh."""
        queue = self._queue()
        if not self._ahead(queue):
            try:
                self._push(f"{head}:refs/heads/main", *self._done(queue))
            except Offline:
                before = self.tip
                self.fetch()
                if self.tip == before:
                    self._refusals += 1
                    if self._refusals == REFUSALS:
                        raise
                    return False
                if self._journal.has(head, THEIRS):  # only its answer was lost
                    return True
                queue = self._queue()
            else:
                self._journal.git("update-ref", THEIRS, head)
                return True
        self._wait(queue)
        return False

    def _push(self, *refs: str) -> None:
        self._journal.talk("push", self._url, *refs)

    def _queue(self) -> list[str]:
        listed = self._journal.git("for-each-ref", "--sort=version:refname", "--format=%(refname:lstrip=3)", TICKETS)
        return [name for name in listed.split() if re.fullmatch(r"\d{1,9}-\w+", name, re.ASCII)]

    def _is_ours(self, ticket: str) -> bool:
        return ticket == self._ticket or ticket.endswith(f"-{self._clone}")

    def _ahead(self, queue: list[str]) -> list[str]:
        own = next((at for at, ticket in enumerate(queue) if self._is_ours(ticket)), len(queue))
        return [ticket for ticket in queue[:own] if ticket not in self._gone]

    def _done(self, queue: list[str]) -> list[str]:
        """What a push needs, to delete the tickets that are of no more use."""
        return [f":{TICKETS}{ticket}" for ticket in queue if self._is_ours(ticket) or ticket in self._gone]

    def _wait(self, queue: list[str]) -> None:
        self._deadline = min(self._deadline, time.monotonic() + self._journal.patience)
        if not any(map(self._is_ours, queue)):
            last = int(queue[-1].partition("-")[0]) if queue else 0
            self._ticket = self._ticket or f"{last + 1}-{self._clone}"  # a push that lost has deleted it
            try:
                self._push(f"+{self.tip}:{TICKETS}{self._ticket}")
            except Offline:  # the remote may take nothing but branches
                time.sleep(random.uniform(0, min(10 * self._trip, STILL)))
        seen, since = None, 0.0
        while True:
            self.fetch()
            ahead, now = self._ahead(queue := self._queue()), time.monotonic()
            if now > self._deadline:
                with suppress(Offline):
                    if done := self._done(queue):
                        self._push(*done)
                raise Offline("other clones keep changing the Journal first.", "Try again.")
            if seen != ahead[:1]:
                seen, since = ahead[:1], now
            elif now - since > STILL + 10 * self._trip:
                self._gone.update(ahead[:1])
                ahead, since = ahead[1:], now
            if not ahead:
                return
            time.sleep(min(self._trip * (3 * len(ahead) - 2), STILL))  # a turn takes longer than three fetches
