"""Calls of this package's functions as bytes, for another process to carry out. Both ends run the same code."""

import struct
import traceback
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, get_type_hints

import msgspec

from inferforge.errors import ForgeError
from inferforge.progress import Progress

P = ParamSpec("P")
T = TypeVar("T")
MAX_FRAME = 1 << 30


class Message(msgspec.Struct, frozen=True, tag=True, array_like=True):
    pass


class Call(Message, frozen=True):
    module: str
    name: str
    arguments: dict[str, msgspec.Raw]


class Said(Message, frozen=True):
    """Progress. An empty status only shows that the far end lives."""

    text: str
    is_step: bool = False


class Returned(Message, frozen=True):
    value: msgspec.Raw


class Raised(Message, frozen=True):
    kind: str
    message: str
    hint: str = ""
    rule: str | None = None


Outcome = Returned | Raised


def encode(value: object) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=Path.__fspath__)


def decode(data: bytes | msgspec.Raw, kind: Any) -> Any:
    try:
        return msgspec.msgpack.decode(data, type=kind, dec_hook=lambda _, text: Path(text))
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        hint = "On a Node, nothing that the login or `setup` starts may print to standard output."
        raise ForgeError(f"a message from another process is damaged: {error}.", hint) from None


def frame(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data


def unframe(read: Callable[[int], bytes]) -> bytes | None:
    """The next frame; None if the stream ends before it is whole."""
    if len(head := read(4)) < 4 or (size := struct.unpack(">I", head)[0]) > MAX_FRAME:
        return None
    return data if len(data := read(size)) == size else None


@cache
def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    return get_type_hints(function)


def pack(function: Callable[..., Any], *args: Any, **named: Any) -> tuple[Call, Progress | None]:
    """A Progress among the arguments stays here; the far end gives the function one of its own."""
    given = dict(zip(function.__code__.co_varnames, args, strict=False)) | named
    sent = {name: msgspec.Raw(encode(value)) for name, value in given.items() if not isinstance(value, Progress)}
    kept = next((value for value in given.values() if isinstance(value, Progress)), None)
    return Call(function.__module__, function.__name__, sent), kept


def carry_out(call: Call, progress: Progress) -> Outcome:
    def work() -> object:
        function = getattr(import_module(call.module), call.name)
        hints = _hints(function)
        own = {name: progress for name, kind in hints.items() if isinstance(kind, type) and issubclass(kind, Progress)}
        return function(**own, **{name: decode(value, hints[name]) for name, value in call.arguments.items()})

    return outcome_of(work)


def outcome_of(work: Callable[[], object]) -> Outcome:
    try:
        return Returned(msgspec.Raw(encode(work())))
    except ForgeError as error:
        return Raised(type(error).__name__, error.message, error.hint, error.rule)
    except OSError as error:
        return Raised("", f"{error}.", "Check the path, its permissions and the free space on the Node.")
    except Exception:
        return Raised("", f"a fault in Infer-forge itself:\n{traceback.format_exc()}")


def _kinds(base: type[ForgeError] = ForgeError) -> Iterator[type[ForgeError]]:
    yield base
    for kind in base.__subclasses__():
        yield from _kinds(kind)


def value_of(outcome: Outcome, function: Callable[..., T]) -> T:
    """What `function` returned over there; or raise what it raised."""
    if isinstance(outcome, Raised):
        kind = next((kind for kind in _kinds() if kind.__name__ == outcome.kind), ForgeError)
        raise kind(outcome.message, outcome.hint, rule=outcome.rule)
    value: T = decode(outcome.value, _hints(function)["return"])
    return value


class Calls:
    """Somewhere that functions run. They are typed, at the top of a module, and safe to repeat."""

    def send(self, call: Call, progress: Progress | None) -> Outcome:
        raise NotImplementedError

    def call(self, function: Callable[P, T], /, *args: P.args, **named: P.kwargs) -> T:
        return value_of(self.send(*pack(function, *args, **named)), function)
