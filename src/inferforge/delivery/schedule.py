"""Which Tasks a `graph run` is for, and which of them start now. Pure."""

from collections.abc import Collection, Iterable
from math import inf
from typing import Literal, NamedTuple

import msgspec

LEAST_SHARE, DREGS = 1 / 20, 1 / 100  # of the money: the smallest share while there is more, and what counts as none
Lack = Literal["turn", "money", "gpus", "agents", "sweeps"]  # only the first comes by waiting


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    agents: int = 3
    sweeps: int = 8  # Tasks that need no agent
    gpus: int | None = None
    usd: float | None = None
    reworks: int = 1

    @property
    def line(self) -> str:
        gpus = "no limit on GPUs" if self.gpus is None else f"{self.gpus} GPUs"
        usd = "no limit on money but each Task's own" if self.usd is None else f"${self.usd:,g}"
        return f"agents {self.agents}, sweeps {self.sweeps}, reworks {self.reworks}, {gpus}, {usd}"


class Job(msgspec.Struct, frozen=True, omit_defaults=True, order=True):
    """What one Task takes while it runs. The oldest comes first."""

    created: str
    task: str
    slot: Literal["agents", "sweeps"] | None  # a Release takes nothing
    gpus: int = 0
    usd: float | None = None  # set aside for its agents


class Choice(NamedTuple):
    start: list[Job]
    lacks: dict[str, Lack]  # why each of the others does not


def choose(
    ready: Iterable[Job], busy: Collection[Job], limits: Limits, spent: float, stalled: Collection[str] = ()
) -> Choice:
    """Oldest first. Younger Tasks pass one that waits only with GPUs that it will not need, so none is starved.

    But no GPU is kept idle for one that cannot start until a `stalled` Task ends.
    Agents say what they spent only afterwards, so each gets a share of the money that no other may use.
    """
    running, stuck = [*busy], [job for job in busy if job.task in stalled]
    gpus, cap = inf if limits.gpus is None else limits.gpus, limits.usd or 0
    choice, spare = Choice([], {}), gpus

    def money(beside: list[Job]) -> float:
        return cap - spent - sum(each.usd or 0 for each in beside)

    def slots(name: str, beside: list[Job]) -> int:
        return (limits.agents if name == "agents" else limits.sweeps) - sum(each.slot == name for each in beside)

    def lack(job: Job, beside: list[Job]) -> Lack | None:
        if job.gpus > max(0, gpus - sum(each.gpus for each in beside)):
            return "gpus"
        if job.slot == "agents" and limits.usd is not None and money(beside) <= cap * DREGS:
            return "money"
        return job.slot if job.slot and slots(job.slot, beside) <= 0 else None

    for job in sorted(ready):
        if never := lack(job, []):
            choice.lacks[job.task] = never
        elif lack(job, running) or job.gpus > max(spare, 0):
            choice.lacks[job.task] = "turn"
            if not lack(job, stuck):
                staying = (each for each in busy if each.created > job.created or each in stuck)
                spare = min(spare, gpus - job.gpus - sum(each.gpus for each in staying))
        else:
            if job.slot == "agents" and limits.usd is not None:
                share = min(left := money(running), max(left / slots("agents", running), cap * LEAST_SHARE))
                job = msgspec.structs.replace(job, usd=share)
            spare -= job.gpus
            running.append(job)
            choice.start.append(job)
    return choice
