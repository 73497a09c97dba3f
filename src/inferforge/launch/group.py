"""Several runs that live and end as one, such as the workers and the router of a deployment."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from inferforge.errors import BadInput, suggest
from inferforge.launch.base import Ending, Run, has_room_for

GROUP, PART, PLACE = "group", "part", "place"  # a member's labels: the group's id, its own name, and its number
_BITS = 48  # of each member's share in an offset, and in a process id
T = TypeVar("T")


class Group:
    """A Run that has ended as soon as one member has. Each line of its output begins with a member's name."""

    def __init__(self, members: Iterable[Run]) -> None:
        self.members = sorted(members, key=_place)

    @property
    def id(self) -> str:
        return self.labels[GROUP]

    @property
    def labels(self) -> Mapping[str, str]:
        return self.members[0].labels

    @property
    def age(self) -> float:
        return max(run.age for run in self.members)

    def ending(self) -> Ending | None:
        return found[1] if (found := first_ended(self)) else None

    def is_ending(self) -> bool:
        return any(run.is_ending() for run in self.members)

    def output(self, lines: int) -> str:
        """As many lines of each member."""
        return "".join(_named(run, run.output(lines)) for run in self.members)

    def tail(self, size: int) -> str:
        return "".join(_named(run, run.tail(size // len(self.members))) for run in self.members)

    def output_from(self, offset: int | None) -> tuple[str, int]:
        if offset is None:
            return "", sum(run.output_from(None)[1] << _place(run) * _BITS for run in self.members)
        lines, after = self.lines(offset)
        return "".join(f"{line}\n" for line in lines), after

    def lines(self, offset: int) -> tuple[list[str], int]:
        """An offset holds those of all members, side by side."""
        found, after = [], 0
        for run in self.members:
            lines, end = run.lines((offset >> _place(run) * _BITS) % (1 << _BITS))
            found += [f"[{run.labels[PART]}] {line}" for line in lines]
            after += end << _place(run) * _BITS
        return found, after

    def pause(self) -> None:
        for run in reversed(self.members):  # so that a router never sees its workers stand still
            run.pause()

    def resume(self) -> None:
        for run in self.members:
            run.resume()

    def files(self) -> set[Path]:
        return set().union(*_at_once(self.members, lambda run: run.files()))

    def processes(self) -> dict[int, tuple[str, int]]:
        """Two machines may use the same id, so each holds its member's number too."""
        found = zip(self.members, _at_once(self.members, lambda run: run.processes()), strict=True)
        return {
            pid + (_place(run) << _BITS): (f"{name} ({run.labels[PART]})", memory)
            for run, own in found
            for pid, (name, memory) in own.items()
        }

    def fits_twice(self) -> bool:
        """Each member knows only its own size, so all together must also fit on this machine."""
        return has_room_for(self) and all(run.fits_twice() for run in self.members)

    def stop(self) -> None:
        """All at once, as ranks wait for each other. A member that cannot be reached spares no other."""
        _at_once(self.members, lambda run: run.stop())


def grouped(runs: Iterable[Run]) -> list[Run]:
    """The same runs in the same order, each once, with the members of each group as one."""
    found: dict[str, dict[str, Run]] = {}
    for run in runs:
        found.setdefault(run.labels.get(GROUP, run.id), {}).setdefault(run.id, run)
    return [own.get(name) or Group(own.values()) for name, own in found.items()]


def members(run: Run) -> list[Run]:
    return run.members if isinstance(run, Group) else [run]


def of_role(run: Run, role: str) -> Run:
    """The member of this name, or those whose names begin with it, as prefill-0 does with prefill."""
    named = {each.labels.get(PART, "server"): each for each in members(run)}
    if not (found := [each for name, each in named.items() if f"{name}-".startswith(f"{role}-")]):
        raise BadInput(f'no role "{role}" has been started there.', suggest(role, named))
    return Group(found) if found[1:] else found[0]


def first_ended(run: Run) -> tuple[Run, Ending] | None:
    """The member that ended first, and so is the likely cause if others have too."""
    endings = zip(members(run), _at_once(members(run), lambda each: each.ending()), strict=True)
    ended = [(each, ending) for each, ending in endings if ending]
    return min(ended, key=lambda pair: (pair[1].stopped, pair[1].seconds - pair[0].age)) if ended else None


def has_processes(run: Run) -> bool:
    """A group that has ended may still have some."""
    return any(each.ending() is None for each in members(run))


def _place(run: Run) -> int:
    return int(run.labels[PLACE])


def _named(run: Run, text: str) -> str:
    return "".join(f"[{run.labels[PART]}] {line}\n" for line in text.splitlines())


def _at_once(runs: list[Run], call: Callable[[Run], T]) -> list[T]:
    """Each call may cross a network. All are made, whichever fails."""
    if len(runs) == 1:
        return [call(runs[0])]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(len(runs)) as pool:
        calls = [pool.submit(call, run) for run in runs]
    return [each.result() for each in calls]
