"""This package on another machine, behind a Door: installed when first needed, and reconnected to after a cut."""

import json
import os
import select
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from inferforge.errors import ForgeError
from inferforge.guard.secrets import redact
from inferforge.launch import boot, install, serve, wire
from inferforge.launch.base import nap
from inferforge.launch.node import Door, Unreached
from inferforge.launch.wire import Call, Calls, Outcome, Said
from inferforge.progress import Labelled, Progress

MAX_GREETING = 256 << 10
SILENCE = 120  # seconds without a byte, after which a connection counts as cut; ssh itself notices sooner
LOST_AFTER = 300.0
_NO_PYTHON = 97
_PYTHONS = ("python3", "python3.14", "python3.13", "python3.12", "python3.11", "python")
_FIND = """\
for python in {pythons}; do
  "$python" -ISc 'import sys; sys.exit(sys.version_info < (3, 11))' </dev/null 2>/dev/null && exec "$python" -Ic "$@"
done
exit {code}"""


class _Cut(Exception):
    pass


class _Connection:
    def __init__(self, argv: list[str]) -> None:
        self._errors, pipe = tempfile.TemporaryFile(), subprocess.PIPE  # noqa: SIM115
        self._process = subprocess.Popen(
            argv, cwd="/", stdin=pipe, stdout=pipe, stderr=self._errors, bufsize=0, start_new_session=True
        )
        assert self._process.stdin and self._process.stdout
        self._in, self._out = self._process.stdin.fileno(), self._process.stdout.fileno()
        os.set_blocking(self._in, False)
        self._greeted = 0  # bytes that came before the first frame

    def read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not select.select([self._out], [], [], SILENCE)[0] or not (more := os.read(self._out, size - len(data))):
                raise _Cut
            data += more
        return bytes(data)

    def line(self) -> str:
        line = bytearray()
        while not line.endswith(b"\n"):
            line += self.read(1)
            self._greeted += 1
            if self._greeted > MAX_GREETING:
                raise ForgeError(f"the Node's login prints more than {MAX_GREETING >> 10} kB.", "Make it quiet.")
        return line[:-1].decode(errors="replace")

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            if not select.select([], [self._in], [], SILENCE)[1]:
                raise _Cut
            try:
                rest = rest[os.write(self._in, rest) :]
            except BrokenPipeError:
                raise _Cut from None

    def receive(self) -> Said | Outcome:
        if (data := wire.unframe(self.read)) is None:
            raise _Cut
        message: Said | Outcome = wire.decode(data, Said | Outcome)
        return message

    def close(self) -> tuple[int, str]:
        """Its exit code, and its last words."""
        with self._errors, self._process as process:
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=1)
            process.kill()
            self._errors.seek(max(0, self._errors.tell() - 600))
            return process.wait(), redact(" ".join(self._errors.read().decode(errors="replace").split()))


class Site(Calls):
    """A call that is cut off is made again on a new connection. After `lost_after` seconds it raises Unreached."""

    def __init__(
        self,
        door: Door,
        progress: Progress | None = None,
        env: Mapping[str, str] = {},
        lost_after: float = LOST_AFTER,
    ) -> None:
        """All that runs there gets `env`, which is never on a disk or a command line."""
        self.door, self.name, self.lost_after = door, door.node.name, lost_after
        self._progress, self._env = progress or Progress(), dict(env)
        self._connection: _Connection | None = None
        self.folder = Path(door.node.folder).expanduser()  # absolute, once connected

    @property
    def is_here(self) -> bool:
        return self.door.node.launcher == "local" and not self.door.inner

    def __enter__(self) -> Self:
        self._connect()
        return self

    def __exit__(self, *_: object) -> None:
        self._drop()

    def send(self, call: Call, progress: Progress | None) -> Outcome:
        cut: float | None = None
        while True:
            try:
                if not self._connection:
                    self._connect()
                return self._exchange(call, progress or Progress())
            except (_Cut, Unreached) as error:
                cause = error if isinstance(error, Unreached) else self._why()
            except BaseException:
                self._drop()  # its answer would be taken for that of the next call
                raise
            if cut is None:
                cut = time.monotonic()
                self._progress.step(f"the connection to {self.name} was cut; its work goes on")
            elif (waited := time.monotonic() - cut) >= self.lost_after:
                raise cause
            else:
                self._progress.status(f"{waited:.0f} s: {cause.message}")
                nap(50 * waited)

    def _exchange(self, call: Call, progress: Progress) -> Outcome:
        assert self._connection
        self._connection.write(wire.frame(wire.encode(call)))
        while isinstance(message := self._connection.receive(), Said):
            if message.text:
                tell = progress.step if message.is_step else progress.status
                tell(message.text)
        return message

    def _connect(self) -> None:
        self._connection = _Connection(self._argv())
        try:
            if not self.is_here:
                self._boot(self._connection)
            self._connection.receive()
            self._exchange(wire.pack(serve.greet, self._env)[0], self._progress)
        except _Cut:
            raise self._why() from None
        except BaseException:
            self._drop()
            raise

    def _argv(self) -> list[str]:
        node = self.door.node
        if self.is_here:
            return self.door.shell('exec "$@"', sys.executable, "-P", "-m", serve.__name__)
        script = _FIND.format(pythons=shlex.join([node.python] if node.python else _PYTHONS), code=_NO_PYTHON)
        return self.door.shell(script, Path(boot.__file__).read_text(), node.folder, *install.keys())

    def _boot(self, connection: _Connection) -> None:
        line = next(line for line in iter(connection.line, None) if line.startswith(boot.MARK))
        found, progress = json.loads(line.removeprefix(boot.MARK)), Labelled(self._progress, self.name)
        self.folder = Path(found["folder"])
        parts: dict[str, Iterator[bytes]] = {
            "wheels": install.wheels(found["system"], progress),
            "source": install.source(),
        }
        if found["lacks"]:
            self._progress.step(f"installing Infer-forge on {self.name}, in {self.folder}")
        for name in found["lacks"]:
            for archive in parts[name]:
                connection.write(b"%d\n" % len(archive) + archive)
                connection.line()
            connection.write(b"0\n")

    def _drop(self) -> tuple[int, str]:
        connection, self._connection = self._connection, None
        return connection.close() if connection else (0, "")

    def _why(self) -> ForgeError:
        code, said = self._drop()
        if code == _NO_PYTHON:
            hint = "Install one there, or add the Node again with --python PATH or --setup."
            return ForgeError(f"{self.name} has no Python 3.11 or later{' there' * bool(self.door.node.python)}.", hint)
        ssh = ["ssh", str(self.door.node.host)] if self.door.ssh else []
        hint = f"Try: {shlex.join([*ssh, *self.door.inner, 'true'])}"
        return Unreached(f"{self.name} cannot be reached: {said or 'it does not answer'}", hint)
