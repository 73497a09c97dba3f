"""What the Registry's branch holds: Nodes, claims and the queue, one JSON object a line. Pure."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Annotated, TypeVar

import msgspec

from inferforge.errors import BadInput, suggest
from inferforge.launch.node import Node
from inferforge.points.placement import Room, Want
from inferforge.points.schema import Schema
from inferforge.records.log import UNREADABLE, Damaged, Newer

FORMAT = 1
FILES = ("format", "nodes.jsonl", "claims.jsonl", "queue.jsonl")
ANY_GPU = "gpu"  # the model of a Node that has not answered yet
Id = Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9]{1,20}\Z")]  # it names files, jobs and containers
T = TypeVar("T")


class Entry(Schema, frozen=True):
    node: Node
    id: str  # observations are filed under it, so a Node that is added again starts with none
    uuids: tuple[str, ...] = ()  # one for each of its GPUs, once it has answered
    machine: str | None = None  # the only one on which a `local` Node means anything

    def __post_init__(self) -> None:
        if self.uuids and len(self.uuids) != len(self.node.gpus):
            raise ValueError("there must be a UUID for each GPU")

    @property
    def is_pool(self) -> bool:
        return self.node.is_pool

    @property
    def is_here(self) -> bool:
        return self.node.launcher != "local" or self.machine == os.uname().nodename

    @property
    def keys(self) -> tuple[str, ...]:
        """What is claimed: each GPU, by a name that every Node which sees it shares; or a CPU Node, whole."""
        if self.uuids and "" not in self.uuids:
            return self.uuids
        return tuple(uuid or key for key, uuid in zip_longest(self.first_keys, self.uuids))

    @property
    def first_keys(self) -> tuple[str, ...]:
        """Its keys until a probe has shown the UUIDs."""
        return tuple(f"{self.node.name}/{index}" for index in self.node.gpus or ("cpu",))


class Claim(Schema, frozen=True):
    id: Id
    task: str
    purpose: str
    rooms: tuple[Room, ...]
    keys: dict[str, tuple[str, ...]] = {}  # by Node; a pool has none
    clone: str = ""
    owner: str = ""  # user@machine
    at: float = 0
    renewed: float = 0  # when a driver last came back for it
    manual: bool = False  # it lasts until `node release`, and the Task's other claims may lie inside it

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(room.node for room in self.rooms))

    @property
    def holds(self) -> set[str]:
        return {key for keys in self.keys.values() for key in keys}


class Ticket(Schema, frozen=True):
    """A place in the queue. Its id becomes the claim's."""

    id: Id
    task: str
    purpose: str
    needs: tuple[tuple[Want, ...], ...]
    nodes: tuple[str, ...]
    barred: tuple[str, ...] = ()  # keys that are of no use to it, whoever lets go of them
    clone: str = ""
    owner: str = ""
    at: float = 0  # when its waiter last showed that it lives
    manual: bool = False
    unfit: tuple[str, ...] = ()  # keys that its last probes found in use, faulted or unreadable

    def __post_init__(self) -> None:
        if not any(self.needs):
            raise ValueError("it asks for nothing")


class Ledger(msgspec.Struct, frozen=True):
    entries: dict[str, Entry] = {}
    claims: tuple[Claim, ...] = ()
    queue: tuple[Ticket, ...] = ()

    def entry(self, name: str) -> Entry:
        if name not in self.entries:
            hint = suggest(name, self.entries) or "Add it: iforge node add NAME --host HOST"
            raise BadInput(f'there is no Node "{name}".', hint)
        return self.entries[name]

    def wanted_by(self, ticket: Ticket) -> list[Entry]:
        """Those of its Nodes that have not been removed since."""
        return [self.entries[name] for name in ticket.nodes if name in self.entries]

    def without(self, ids: Iterable[str]) -> "Ledger":
        """Less these claims and places in the queue."""
        gone = set(ids)
        claims = tuple(claim for claim in self.claims if claim.id not in gone)
        return Ledger(self.entries, claims, tuple(ticket for ticket in self.queue if ticket.id not in gone))

    def with_entries(self, entries: Iterable[Entry]) -> "Ledger":
        return Ledger(self.entries | {entry.node.name: entry for entry in entries}, self.claims, self.queue)


def encode(ledger: Ledger, old: Ledger | None = None) -> dict[str, bytes]:
    """Its files; or only those that differ from `old`'s."""

    def contents(of: Ledger) -> list[Sequence[object]]:
        return [[FORMAT], [of.entries[name] for name in sorted(of.entries)], of.claims, of.queue]

    files = zip(FILES, contents(ledger), contents(old) if old else [None] * len(FILES), strict=True)
    return {name: msgspec.json.Encoder().encode_lines(lines) for name, lines, before in files if lines != before}


def decode(files: Mapping[str, bytes | None], folder: str) -> Ledger:
    """One bad line makes the whole unreadable, as nobody could say which GPUs it held."""
    hint = f"Undo the commit that did it, and push if the Registry is shared: git -C {folder} revert HEAD"

    def read(name: str, kind: type[T]) -> list[T]:
        decoder, found = msgspec.json.Decoder(kind), []
        if (data := files[name]) is None:
            raise Damaged(f"{folder}/{name} is missing from the Registry.", hint, rule="N1")
        for number, line in enumerate(data.removeprefix(b"\xef\xbb\xbf").split(b"\n"), 1):
            try:
                found += [decoder.decode(line)] if line.strip() else []
            except UNREADABLE as error:
                raise Damaged(f"{folder}/{name}:{number}: damaged record ({error}).", hint, rule="N1") from None
        return found

    if (version := max(read("format", int), default=0)) > FORMAT:
        raise Newer(f"{folder}/format", version, FORMAT)
    if version < 1:
        raise Damaged(f"{folder}/format:1: damaged record (it names no format).", hint, rule="N1")
    entries = {entry.node.name: entry for entry in read("nodes.jsonl", Entry)}
    claims = read("claims.jsonl", Claim)
    for claim in claims:
        for name in claim.nodes or ("no Node",):
            entry, keys = entries.get(name), claim.keys.get(name)
            if not entry or not (entry.is_pool or (keys and {*keys} <= {*entry.keys})):
                what = f"claim {claim.id} is on devices of {name}, which nodes.jsonl does not list"
                raise Damaged(f"{folder}/claims.jsonl: {what}.", hint, rule="N1")
    return Ledger(entries, tuple(claims), tuple(read("queue.jsonl", Ticket)))
