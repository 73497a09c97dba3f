"""A function that runs on a Node as a run of its own, so that it outlives the connection and the driver.

It leaves what it has to say in files, from which any driver can follow it from the start.
"""

import base64
import os
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from threading import Lock
from typing import Any, Generic, ParamSpec, TypeVar

import msgspec

from inferforge.errors import ForgeError
from inferforge.launch import remote, wire
from inferforge.launch.base import Ending, Spec, nap
from inferforge.launch.local import LocalLauncher
from inferforge.launch.remote import Handle, RemoteRun
from inferforge.launch.wire import Call, Calls, Message, Outcome, Said
from inferforge.progress import Progress
from inferforge.records.files import write_whole

P = ParamSpec("P")
T = TypeVar("T")
POLL_SECONDS = 0.5
_BATCH = 4 << 20


class Told(Message, frozen=True):
    """For the driver's handler of that name. With a `number`, the job waits for what that returns."""

    name: str
    arguments: list[Any]
    number: int | None = None


class Passed(Message, frozen=True):
    """A call for another of the driver's machines. The Nodes need no keys to each other."""

    machine: int
    call: Call
    number: int


class News(msgspec.Struct):
    messages: list[Said | Told | Passed]
    offset: int
    status: str
    ending: Ending | None


class Driver(Progress):
    """What a job sees of whoever drives it."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._numbers, self._shown = folder, count(), 0.0
        self._saying, self._asking = Lock(), Lock()
        self.is_stopping = False  # then nobody answers

    def _say(self, message: Message) -> None:
        with self._saying, (self._folder / "news").open("ab") as file:
            file.write(wire.frame(wire.encode(message)))

    def step(self, text: str) -> None:
        self._say(Said(text, is_step=True))

    def status(self, text: str) -> None:
        if time.monotonic() - self._shown > POLL_SECONDS:
            self._shown = time.monotonic()
            (self._folder / "status").write_bytes(text.encode(errors="replace"))

    def tell(self, name: str, *arguments: object) -> None:
        """It does not wait. A later driver is told again, so a handler must be safe to repeat."""
        self._say(Told(name, list(arguments)))

    def ask(self, name: str, *arguments: object) -> Any:
        return wire.value_of(self._answer(partial(Told, name, list(arguments))), self.ask)

    def machine(self, number: int) -> Calls:
        driver = self

        class Relayed(Calls):
            def send(self, call: Call, progress: Progress | None) -> Outcome:
                return driver._answer(partial(Passed, number, call))

        return Relayed()

    def _answer(self, question: Callable[[int], Message]) -> Outcome:
        """One at a time, so that a number says which have been answered."""
        with self._asking:
            self._say(question(number := next(self._numbers)))
            path, began = self._folder / f"answer-{number}", time.monotonic()
            while not path.exists():
                if self.is_stopping:
                    raise ForgeError("the job is being stopped.")
                nap(time.monotonic() - began)
            outcome: Outcome = wire.decode(path.read_bytes(), Outcome)
            (self._folder / "answered").write_text(str(number))
            path.unlink()
        return outcome


def _begin(folder: Path, name: str, call: Call, patience: float | None) -> Handle:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    python = [sys.executable, "-I" if sys.flags.isolated else "-P"]
    spec = Spec(
        argv=[*python, "-c", f"import {__name__} as job; job.main()", str(folder / name)],
        cwd=str(folder),
        stdin=base64.b64encode(wire.encode(call)).decode(),
        patience=patience,
    )
    return remote.handle(folder, LocalLauncher(folder).start(name, spec), driven=True)


def _news(job: Handle, offset: int) -> News:
    """As soon as there is any; or none, after a moment."""
    run, deadline = remote.attached(job), time.monotonic() + POLL_SECONDS
    while True:
        ending, messages, start = run.ending(), [], offset
        with (job.folder / "news").open("a+b") as file:
            file.seek(offset)
            while offset - start < _BATCH and (data := wire.unframe(file.read)):
                messages.append(wire.decode(data, Said | Told | Passed))
                offset = file.tell()
        if messages or ending or time.monotonic() > deadline:
            done, status = int(_text(job.folder / "answered") or -1), _text(job.folder / "status")
            messages = [each for each in messages if (number := getattr(each, "number", None)) is None or number > done]
            return News(messages, offset, status, ending if offset == start else None)
        time.sleep(0.01)


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


def _reply(job: Handle, number: int, outcome: Outcome) -> None:
    write_whole(job.folder / f"answer-{number}", wire.encode(outcome))


def _result(job: Handle) -> Outcome | None:
    with suppress(FileNotFoundError):
        outcome: Outcome = wire.decode((job.folder / "result").read_bytes(), Outcome)
        return outcome
    return None


class Died(ForgeError):
    """The job ended with no result: it was killed, or its machine restarted."""


class Job(Generic[T]):
    def __init__(
        self,
        far: Calls,
        folder: Path,
        name: str,
        patience: float | None,
        function: Callable[P, T],
        /,
        *args: P.args,
        **named: P.kwargs,
    ) -> None:
        """Start it, or attach to the job of this name. A Progress among the arguments is its Driver over there."""
        self._far, self._function, self._offset = far, function, 0
        call, progress = wire.pack(function, *args, **named)
        self._progress = progress or Progress()
        self.run = RemoteRun(far, far.call(_begin, folder, name, call, patience))

    def follow(self, handlers: Mapping[str, Callable[..., object]] = {}, machines: Sequence[Calls] = ()) -> T:
        """Serve it until it ends, and return what it returned. If this raises anything else, the job goes on."""
        job = self.run.handle
        while not (news := self._far.call(_news, job, self._offset)).ending:
            for message in news.messages:
                if isinstance(message, Said):
                    self._progress.step(message.text)
                elif isinstance(message, Passed):
                    outcome = machines[message.machine].send(message.call, self._progress)
                    self._far.call(_reply, job, message.number, outcome)
                elif message.number is None:
                    handlers[message.name](*message.arguments)
                else:
                    outcome = wire.outcome_of(lambda told=message: handlers[told.name](*told.arguments))  # type: ignore[misc]
                    self._far.call(_reply, job, message.number, outcome)
            self._offset = news.offset
            self._progress.status(news.status or "working")
        if not (result := self._far.call(_result, job)):
            raise Died(f"the work on the Node {news.ending}.\n{self.run.output(20)}".strip())
        return wire.value_of(result, self._function)


def main() -> None:
    folder, call = Path(sys.argv[1]), wire.decode(base64.b64decode(sys.stdin.buffer.read()), Call)
    driver = Driver(folder)

    def interrupt(number: int, frame: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        driver.is_stopping = True
        raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, interrupt)
    outcome = wire.carry_out(call, driver)
    if not driver.is_stopping:  # what fails as it is stopped is no result
        write_whole(folder / "result", wire.encode(outcome))
    os._exit(0)
