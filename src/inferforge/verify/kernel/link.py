"""The harness's end of a worker. Nothing that a worker sends is unpickled or run."""

import os
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from inferforge.launch.base import Launcher, Spec
from inferforge.verify.kernel.elements import Array
from inferforge.verify.kernel.worker import Wire

_POLL_SECONDS = 0.5
# Freed memory stays in the process, as under a caching allocator. So it can be poisoned, and no page fault is timed.
_KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


class Broken(Exception):
    """The worker's code raised, crashed, hung or broke a rule."""


class Results(NamedTuple):
    groups: list[list[Array]]
    kept: list[list[int] | None]  # a checksum of each array, in each argument that is not to be written
    reused: bool  # another call of the batch returned the same memory


def _array(data: Any, dtype: str, stored: str, shape: list[int], place: str, contiguous: bool) -> Array:
    return Array(dtype, np.frombuffer(data, stored).reshape(shape), place, contiguous)


class Link:
    def __init__(self, launcher: Launcher, run_id: str, spec: Spec, timeout: float, alive: Callable[[], None]) -> None:
        """`spec.argv` is the Python to use. `alive` is called while waiting, and may raise to break off."""
        self._timeout, self._alive, self._token = timeout, alive, os.urandom(16).hex()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(0.05)
        self._wire: Wire | None = None
        argv = [*spec.argv, str(Path(__file__).with_name("worker.py"))]
        secret = f"{self._listener.getsockname()[1]} {self._token}"
        self._run = launcher.start(run_id, replace(spec, argv=argv, env=_KEEP_MEMORY | spec.env, stdin=secret))

    def close(self) -> None:
        self._run.stop()
        self._listener.close()
        if self._wire:
            self._wire.connection.close()

    def ask(self, name: str, buffers: Sequence[Any] = (), **options: Any) -> tuple[Any, list[Any]]:
        return self._exchange([name, options], buffers)

    def results(self, name: str, buffers: Sequence[Any] = (), **options: Any) -> Results:
        body, data = self.ask(name, buffers, **options)
        parts = iter(data)
        try:
            groups = [[_array(next(parts), *about) for about in group] for group in body["groups"]]
            return Results(groups, body["kept"], bool(body.get("reused")))
        except (ValueError, TypeError, KeyError, StopIteration):
            raise Broken("its results cannot be read") from None

    def take(self, call: int) -> Results:
        found = self.results("take", call=call)
        self._exchange()
        return found

    def timed(
        self, pickles: Sequence[Any], shape: int, *, same_buffers: bool = False, watched: bool = False
    ) -> tuple[float, float]:
        """The seconds that a batch of calls took, by the worker's clock and by ours."""
        self.ask("call", pickles, shape=shape, same_buffers=same_buffers, watched=watched)
        began = time.perf_counter()
        own, _ = self._exchange("go")
        wall = time.perf_counter() - began
        self._exchange()
        if not isinstance(own, float) or not 0 < own <= wall * 1.01:
            raise Broken("its clock gave a time that cannot be")
        return own, wall

    def _exchange(self, body: object = None, buffers: Sequence[Any] = ()) -> tuple[Any, list[Any]]:
        self._deadline = time.monotonic() + self._timeout
        try:
            wire = self._wire or self._accept()
            if body:
                wire.send(body, buffers)
            answer = wire.receive()
        except (EOFError, OSError):
            time.sleep(_POLL_SECONDS)  # for its supervisor to say how it ended
            raise self._died() from None
        except (ValueError, TypeError, MemoryError) as error:
            raise Broken(f"its answer cannot be read: {error}") from None
        if isinstance(answer[0], dict) and "fault" in answer[0]:
            raise Broken(str(answer[0]["fault"]).strip())
        return answer

    def _accept(self) -> Wire:
        while not self._wire:
            self._waiting()
            with suppress(TimeoutError):
                connection, _ = self._listener.accept()
                connection.settimeout(5)
                if connection.recv(len(self._token)) == self._token.encode():
                    connection.settimeout(_POLL_SECONDS)
                    self._wire = Wire(connection, self._waiting)
        self._listener.close()
        return self._wire

    def _waiting(self) -> None:
        self._alive()
        if self._run.ending():
            raise self._died()
        if time.monotonic() > self._deadline:
            raise Broken(f"it did not return within the check's timeout ({self._timeout:g} s)")

    def _died(self) -> Broken:
        return Broken(f"its process {self._run.ending() or 'hung up'}\n{self._run.output(15)[-3000:]}".strip())
