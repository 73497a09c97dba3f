"""Where Runs are kept, and how clones exchange them.

A collector has `now.json`, with each Node's open Run, and a log for each hour, of the Runs that ended in it. It shares
the recent ones as a commit with no parent, under a ref of its own: nothing conflicts, and no history grows.
"""

import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial

import msgspec

from inferforge.git import git
from inferforge.nodes.registry import Registry
from inferforge.nodes.runs import Run, extend
from inferforge.nodes.states import Evidence
from inferforge.points.units import seconds
from inferforge.records import log
from inferforge.records.files import locked, write_whole
from inferforge.store.repository import Repository

HOUR = 3600
KEPT_HOURS, SHARED_HOURS = 31 * 24, 24  # at least
REFS = "refs/observations/1"  # the number is the format
NOW = "now.json"
_OPEN, _CLOSED = msgspec.json.Decoder(list[Run]), msgspec.json.Decoder(Run)


class Observations:
    def __init__(self, registry: Registry) -> None:
        self._registry, self.folder = registry, registry.private / "observations"
        self._exchange = Repository(registry.private / "exchange", ".", of="the Registry", rule="N1")
        policy = registry.workspace.settings().registry
        self.window, self.max_gap = seconds(policy.idle_window), seconds(policy.max_gap)

    def _hours(self, now: float, least: float = 0) -> list[str]:
        """The logs that a judgement at `now` can need."""
        span = max(self.window + 2 * self.max_gap, least * HOUR)
        return [f"{hour}.jsonl" for hour in range(int(max(0, now - span) // HOUR), int(now // HOUR) + 2)]

    def record(self, samples: Iterable[Run]) -> None:
        with locked(self._registry.private / "observing"):
            try:
                current = {run.node: run for run in self._open(self._registry.clone)}
                lost = not current and any(self.folder.glob("*.jsonl"))
            except log.Damaged:
                current, lost = {}, True
            closed: dict[int, list[bytes]] = {}
            for each in samples:
                if lost:  # the open Runs may have shown activity
                    each = msgspec.structs.replace(each, previous=each.first - 0.001)
                ended, current[each.node] = extend(current.get(each.node), each, self.max_gap)
                if ended:
                    closed.setdefault(int(ended.last // HOUR), []).append(msgspec.json.encode(ended))
            for hour, lines in closed.items():
                if not (path := self.folder / f"{hour}.jsonl").exists():
                    self._shelve(hour)
                log.append(path, lines)
            write_whole(self.folder / NOW, msgspec.json.encode(list(current.values())))

    def _shelve(self, hour: int) -> None:
        """Logs that no judgement needs are compressed, for people to look up, and in the end dropped."""
        import gzip

        needed = len(self._hours(hour * HOUR, SHARED_HOURS))
        for path in self.folder.glob("[0-9]*.jsonl*"):
            stem = path.name.partition(".")[0]
            age = hour - int(stem) if stem.isdigit() else 0
            if age > needed and path.suffix == ".jsonl":
                with gzip.open(f"{path}.gz", "ab", 6) as shelf:
                    shelf.write(path.read_bytes())
                path.unlink()
            elif age > max(needed, KEPT_HOURS):
                path.unlink()

    def _shelved(self, name: str) -> bytes:
        import gzip
        import zlib

        try:
            return gzip.decompress(path.read_bytes()) if (path := self.folder / f"{name}.gz").exists() else b""
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise self._damaged(self._registry.clone, f"{name}.gz", error) from None

    @cached_property
    def collectors(self) -> list[str]:
        fetched = self._registry.remote and (self._exchange.folder / "HEAD").exists()
        names = self._exchange.git("for-each-ref", "--format=%(refname:lstrip=3)", REFS).split() if fetched else []
        return list(dict.fromkeys([self._registry.clone, *names]))

    @property
    def fetched(self) -> float | None:
        """When the other collectors' Runs last came."""
        return stamp.stat().st_mtime if (stamp := self._exchange.folder / "fetched").exists() else None

    def _files(self, collector: str, names: Sequence[str]) -> list[bytes | None]:
        if collector != self._registry.clone:
            return self._exchange.contents([f"{REFS}/{collector}:{name}" for name in names])
        return [path.read_bytes() if (path := self.folder / name).exists() else None for name in names]

    def _damaged(self, collector: str, name: str, error: object) -> log.Damaged:
        if collector == self._registry.clone:
            return log.Damaged(f"{self.folder / name} is damaged ({error}).", "Remove it.", rule="N2")
        hint = f"Drop them: git -C registry push origin :{REFS}/{collector}"
        return log.Damaged(f"the observations of clone {collector} are damaged ({name}: {error}).", hint, rule="N2")

    def _open(self, collector: str) -> list[Run]:
        data = self._files(collector, [NOW])[0]
        try:
            return _OPEN.decode(data or b"") if data is not None or collector != self._registry.clone else []
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise self._damaged(collector, NOW, error) from None

    def evidence(self, hours: float = 0) -> Evidence:
        """Of so many hours at least. The open Runs are read first, so that one which closes meanwhile is not missed."""
        latest, now = [self._open(collector) for collector in self.collectors], time.time()
        return Evidence(latest, partial(self._closed, now, hours), now, self.window, self.max_gap)

    def since(self, start: float, nodes: Collection[str]) -> list[dict[str, list[Run]]]:
        """Each collector's Runs of these Entries, from `start` on at least. Of others' we have only the recent ones."""
        histories = self.evidence((time.time() - start + self.max_gap) / HOUR).histories
        return [{node: history[node] for node in nodes} for history in histories]

    def no_evidence(self, why: str) -> Evidence:
        return Evidence([], list, time.time(), self.window, self.max_gap, why)

    def _closed(self, now: float, least: float) -> list[list[Run]]:
        found, names = [], self._hours(now, least)
        for collector in self.collectors:
            runs: list[Run] = []
            for name, data in zip(names, self._files(collector, names), strict=True):
                try:
                    for part in (self._shelved(name) if least and collector == self._registry.clone else b"", data):
                        runs += _CLOSED.decode_lines(part[: part.rfind(b"\n") + 1]) if part else []
                except (msgspec.DecodeError, UnicodeDecodeError) as error:
                    raise self._damaged(collector, name, error) from None
            found.append(runs)
        return found

    def exchange(self, *, publish: bool) -> None:
        """Fetch the other collectors' Runs, and with `publish` give them ours."""
        if not (remote := self._registry.remote):
            return
        with locked(self._registry.private / "exchanging"):
            if not (self._exchange.folder / "HEAD").exists():
                git(self._registry.private, "init", "--quiet", "--bare", "--template=", self._exchange.folder.name)
                self._exchange.git("config", "transfer.unpackLimit", "1000000")  # only loose objects can be pruned
            url = str(self._registry.folder / remote) if remote.startswith(".") else remote
            if publish:
                names, ref = [NOW, *self._hours(time.time(), SHARED_HOURS)], f"{REFS}/{self._registry.clone}"
                files = zip(names, self._files(self._registry.clone, names), strict=True)
                if present := {name: data for name, data in files if data is not None}:
                    self._exchange.commit("refs/draft", present, "Observations")
                    self._exchange.talk("push", url, f"+refs/draft:{ref}")
            self._exchange.talk("fetch", url, f"+{REFS}/*:{REFS}/*")
            (self._exchange.folder / "fetched").touch()
            stamp = self._exchange.folder / "pruned"
            if not stamp.exists() or abs(time.time() - stamp.stat().st_mtime) > 300:
                self._exchange.git("prune", "--expire=1.minute.ago")  # a reader may still be at the last version
                stamp.touch()
        with suppress(AttributeError):
            del self.collectors
