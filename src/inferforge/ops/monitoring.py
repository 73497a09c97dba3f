"""The read-only Tools over production (S2, G4). An agent has them for declared services, and always on the record."""

import glob
import os
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, Generic, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from inferforge.config.forge import Service
from inferforge.errors import BadInput, ForgeError
from inferforge.guard.secrets import redact, secret_values
from inferforge.load.endpoint import parse_url
from inferforge.ops.caller import Caller, operation
from inferforge.ops.points import is_url
from inferforge.points.units import seconds
from inferforge.points.watch import parse_watch
from inferforge.production import gauges, revisions, signals
from inferforge.tools import diagnose as diagnosing
from inferforge.tools import engine_logs
from inferforge.tools import monitor as monitoring
from inferforge.tools.diagnose import Diagnosed
from inferforge.tools.monitor import Monitored

T = TypeVar("T", Monitored, Diagnosed)
LONGEST = {"person": 86400, "agent": 600}  # seconds of waiting
FURTHEST = 31 * 86400  # back, in a Prometheus
CODES = {"holds": 0, "broken": 1, "unknown": 3}
SIGNALS = 10


class Look(NamedTuple):
    target: str | None  # a service or a URL
    span: str | None = None
    every: str | None = None
    watch: Sequence[str] = ()
    logs: Sequence[str] = ()
    key_env: str | None = None
    task: str | None = None

    def argv(self, tool: str) -> list[str]:
        given = [("--for", self.span), ("--every", self.every)]
        given += [*(("--watch", each) for each in self.watch), *(("--logs", each) for each in self.logs)]
        return ["iforge", tool, *filter(None, [self.target]), *(w for f, v in given if v for w in (f, v))]


class Seen(NamedTuple, Generic[T]):
    report: T
    lines: list[str]
    code: int
    run: int | None = None  # its number among the Task's Execution Records


@operation("person", "agent")
def monitor(caller: Caller, look: Look) -> Seen[Monitored]:
    service = _service(caller, look)
    source = gauges.source(service)
    if not (source.urls or source.prometheus):
        raise BadInput(f"{look.target} does not say where its metrics are.", "Give it metrics, or prometheus.")
    observe = _observer(caller, look, source, "1m" if source.urls else "5m")

    def run() -> tuple[Monitored, int]:
        found = monitoring.monitored(gauges.between(*observe()), service.watch)
        return found, CODES[found.verdict]

    return _recorded(caller, look, "monitor", service, run, monitoring.lines)


@operation("person", "agent")
def diagnose(caller: Caller, look: Look, stdin: BinaryIO | None = None) -> Seen[Diagnosed]:
    """A service's Prometheus is preferred to its servers, as it knows when things began."""
    service = _service(caller, look)
    source = gauges.source(service)
    source = source._replace(urls=()) if source.prometheus else source
    if not (source.urls or source.prometheus or look.logs or service.logs):
        raise BadInput("there is nothing to read.", "Give a URL, --logs FILE, or a service with metrics or logs.")
    observe = _observer(caller, look, source, "10s" if source.urls else "1h")

    def run() -> tuple[Diagnosed, int]:
        logs, notes = _logs(caller, look, service, stdin)
        ended = datetime.now(UTC) if source.prometheus else None
        found = diagnosing.diagnosed(observe() if source.urls or ended else [], ended, service.watch, logs)
        latest = signals.book(caller.store, look.target).events() if look.target and not is_url(look.target) else []
        found = replace(found, signals=[each.line for each in latest[: -SIGNALS - 1 : -1]], notes=found.notes + notes)
        return found, 1 if found.findings else 0 if found.has_evidence else 3

    return _recorded(caller, look, "diagnose", service, run, diagnosing.lines)


def _service(caller: Caller, look: Look) -> Service:
    is_address = bool(look.target and is_url(look.target))
    if caller.actor.role == "agent" and (is_address or look.logs or look.key_env or not look.target):
        hint = f"Name one: {', '.join(caller.workspace.settings().services) or 'none is declared'}."
        raise ForgeError("an agent reads only the services that forge.yaml declares.", hint, rule="G4")
    if look.key_env and not os.environ.get(look.key_env):  # it is not quoted, as it may be the key itself
        raise BadInput("the variable named by --api-key-env is not set.", "Give its name, and export it.")
    if any(gate.relative for gate in parse_watch(look.watch)):
        raise BadInput("a signed percent needs a canary to compare.", 'Give a limit, like "ttft.p99 <= 800ms".')
    if look.target and not is_address:
        service = revisions.declared(caller.workspace, look.target)
        with revisions.blaming(caller.workspace, look.target):
            parse_watch(service.watch, "watch")
    else:
        service = Service(metrics=look.target and str(parse_url(look.target)))
    return replace(service, watch=(*service.watch, *look.watch), key_env=look.key_env or service.key_env)


def _observer(caller: Caller, look: Look, source: gauges.Source, usual: str) -> Callable[[], list[gauges.Scrape]]:
    span, every = seconds(look.span or usual), seconds(look.every) if look.every else None
    if span > (limit := LONGEST[caller.actor.role] if source.urls else FURTHEST):
        raise BadInput(f"--for is at most {limit // 60:,} minutes here.", "Look at a shorter time.")
    return lambda: monitoring.observe(source, span, every, caller.progress)


def _logs(
    caller: Caller, look: Look, service: Service, stdin: BinaryIO | None
) -> tuple[list[engine_logs.Sighting] | None, list[str]]:
    """None if no log was read. A service's own logs are taken newest first, and may be missing."""
    names, notes, found = list(look.logs), [], []
    for pattern in () if names else service.logs:
        paths = glob.glob(os.path.expanduser(pattern), root_dir=caller.root)  # noqa: PTH111, PTH207
        names += [str(caller.root / path) for path in paths if (caller.root / path).is_file()]
        notes += [] if paths else [f"no log matches {pattern}"]
    if names[engine_logs.MAX_FILES :]:
        notes.append(f"only the newest {engine_logs.MAX_FILES} of {len(names)} logs were read")
        names = sorted(names, key=lambda name: -os.stat(name).st_mtime if name != "-" else 0)  # noqa: PTH116
    for name in dict.fromkeys(names[: engine_logs.MAX_FILES]):
        caller.progress.status(f"reading {name}")
        try:
            if name == "-" and stdin:
                data, name = stdin.read(engine_logs.MAX_BYTES), "stdin"
                is_whole, is_cut, part = True, bool(stdin.read(1)), "first"
            else:
                data, is_whole = engine_logs.tail(caller.cwd / name)
                name, is_cut, part = str(Path(name)).removeprefix(f"{caller.root}/"), not is_whole, "last"
            found += [engine_logs.sightings(data, name, is_whole=is_whole)] if data.strip() else []
            notes += [f"only the {part} {engine_logs.MAX_BYTES >> 20} MB of {name} were read"] * is_cut
            notes += [f"{name} is empty"] * (not data.strip())
        except BadInput as error:
            if look.logs:
                raise
            notes.append(error.message)
    return engine_logs.in_order(found) if found else None, notes


def _recorded(
    caller: Caller,
    look: Look,
    tool: str,
    service: Service,
    run: Callable[[], tuple[T, int]],
    lines: Callable[[T], Iterable[str]],
) -> Seen[T]:
    keys = [*secret_values(os.environ), os.environ.get(service.key_env or "", "")]

    def safely() -> Seen[T]:
        found, status = run()
        found = msgspec.convert(_redacted(msgspec.to_builtins(found), keys), type(found))
        return Seen(found, list(lines(found)), status)

    if not (task_id := look.task or caller.task):
        if caller.actor.role == "agent":
            raise BadInput("what an agent reads of production is recorded on its Task.", "Give --task ID.", rule="S2")
        return safely()
    from inferforge.ops.recording import at_work, recorded

    task, _ = at_work(caller, caller.store.load(caller.own(task_id)))
    with recorded(caller, task, look.argv(tool), secrets=keys) as record:
        seen = safely()
        record.status, record.lines = seen.code, seen.lines
    return seen._replace(run=record.number)


def _redacted(data: object, keys: list[str]) -> object:
    """Names and labels are a server's own words: they lose their secrets, and stay on one line."""
    if isinstance(data, dict):
        return {_redacted(name, keys): _redacted(value, keys) for name, value in data.items()}
    if isinstance(data, list | tuple):
        return [_redacted(each, keys) for each in data]
    return signals.tidy(redact(data, keys), 2000) if isinstance(data, str) else data
