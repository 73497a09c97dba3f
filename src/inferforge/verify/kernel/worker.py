"""Runs a kernel in the Task's own Python, which has numpy, perhaps torch, and nothing of ours.

One worker, on the baseline's code, makes the inputs and the expected results. Another runs an arm's function, and is
never told a seed or a result. Neither judges. A worker cannot tell a timed call from a checked one: each is both.

It is one file, so that it adds no module that could hide one of the repo's, and sees if any function here is replaced.
"""
# ruff: noqa: B905 (it runs on Python 3.9)

from __future__ import annotations

import io
import json
import os
import pickle
import socket
import sys
import time
import traceback
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

_MAKER = "iforge_inputs_"
MAX_MESSAGE = 16 << 30
_L2_BYTES = 256 << 20
_PROBED = 512  # elements of an output that are copied the moment that the last call returns
_INSTRUMENTS = {
    "time": "perf_counter perf_counter_ns monotonic monotonic_ns time time_ns",
    "pickle": "loads",
    "torch": "load",
    "torch.cuda": "synchronize Event",
    "torch.Tensor": "detach cpu numpy clone float __getitem__",
}


class Wire:
    """Messages of JSON and raw buffers. `waiting` is called whenever the socket times out."""

    def __init__(self, connection: socket.socket, waiting: Callable[[], None] = lambda: None) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection, self._waiting = connection, waiting

    def send(self, body: Any, buffers: Sequence[Any] = ()) -> None:
        head = json.dumps([body, [len(buffer) for buffer in buffers]]).encode()
        for part in (len(head).to_bytes(4, "big") + head, *buffers):
            self._move(self.connection.send, memoryview(part))

    def receive(self) -> tuple[Any, list[Any]]:
        body, sizes = json.loads(bytes(self._read(int.from_bytes(bytes(self._read(4)), "big"))))
        if sum(sizes) > MAX_MESSAGE:
            raise ValueError(f"its arrays are larger than {MAX_MESSAGE >> 30} GiB")
        return body, [self._read(size) for size in sizes]

    def _read(self, size: int) -> memoryview:
        self._move(self.connection.recv_into, data := np.empty(size, np.uint8).data)
        return data

    def _move(self, transfer: Callable[[memoryview], int], rest: memoryview) -> None:
        while len(rest):
            try:
                if not (count := transfer(rest)):
                    raise EOFError
                rest = rest[count:]
            except socket.timeout:  # noqa: UP041 (not the same before Python 3.10)
                self._waiting()


class Fault(Exception):
    """The kernel broke a rule that only its own process can see."""


def _find(name: str) -> Any:
    module, _, path = name.partition(":")
    return reduce(getattr, path.split("."), import_module(module))


def _is_tensor(value: object) -> bool:
    return "torch" in sys.modules and type(value) is sys.modules["torch"].Tensor


def _is_array(value: object) -> bool:
    return type(value) is np.ndarray or _is_tensor(value)


def _leaves(value: Any) -> Iterator[Any]:
    for kind in (tuple, list, dict):
        if isinstance(value, kind):  # through the base class, so that no code of the kernel's runs
            keyed = sorted(dict.items(value), key=lambda item: str(item[0])) if kind is dict else None  # type: ignore[arg-type]
            for inner in kind.__iter__(value) if keyed is None else (inner for _, inner in keyed):  # type: ignore[arg-type]
                yield from _leaves(inner)
            return
    yield value


def _arrays(argument: Any, seen: set[int] | None = None) -> list[Any]:
    """Every array that an argument holds, in its objects too."""
    found, seen = [], set() if seen is None else seen
    for leaf in _leaves(argument):
        if _is_array(plain := leaf if _is_array(leaf) else _plain(leaf)):
            found.append(plain)
        elif hasattr(leaf, "__dict__") and not isinstance(leaf, (type, ModuleType)) and id(leaf) not in seen:
            seen.add(id(leaf))
            found += _arrays(vars(leaf), seen)
    return found


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `change` made to each array in it."""
    if type(value) in (tuple, list):
        return type(value)(_mapped(change, inner) for inner in value)
    if type(value) is dict:
        return {key: _mapped(change, inner) for key, inner in value.items()}
    return change(value) if _is_array(value) else value


def _plain(value: Any) -> Any:
    """A Parameter, or a numpy subclass, as the array that it holds."""
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        return value.detach()
    return np.asarray(value) if isinstance(value, np.ndarray) else value


def _packed(args: tuple[Any, ...]) -> bytes:
    """Only torch's own pickle holds its 8-bit floats."""
    dump = sys.modules["torch"].save if any(map(_is_tensor, _arrays(args))) else pickle.dump
    dump(args, file := io.BytesIO())
    if _MAKER.encode() in (data := file.getvalue()):
        raise Fault("an argument's class or function is defined beside inputs(seed). Define it in the repo")
    return data


def _unpacked(data: Any) -> Any:
    return sys.modules["torch"].load(io.BytesIO(data), weights_only=False) if data[:2] == b"PK" else pickle.loads(data)


def _numpy(array: Any) -> Any:
    """In the host's memory, in a type that numpy has."""
    if _is_tensor(array):
        array = sys.modules["torch"].Tensor.detach(array).cpu()  # a new object, with no method of its own
        array = _bits(array) if _dtype(array).startswith("float4") else array
        is_foreign = array.is_floating_point() and array.element_size() < 4 and str(array.dtype) != "torch.float16"
        array = (array.float() if is_foreign else array).numpy()
    return np.asarray(array, None if array.dtype.kind in "biufc" else np.float32, order="C")


def _bits(tensor: Any) -> Any:
    """The same memory, as whole numbers."""
    kind = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}.get(tensor.element_size())
    return tensor.detach().view(getattr(sys.modules["torch"], kind)) if kind else tensor


def _digest(arrays: Sequence[Any]) -> list[int]:
    return [zlib.crc32(_numpy(_bits(a) if _is_tensor(a) else a).reshape(-1).view(np.uint8)) for a in arrays]


def _dtype(array: Any) -> str:
    return str(array.dtype).rpartition(".")[2]


def _poisoned(array: Any) -> Any:
    """With NaN; or with a whole number that, unlike 0 and -1, pads nothing."""
    kind, size = _dtype(array), array.element_size() if _is_tensor(array) else array.itemsize
    if kind == "bool":
        array[...] = bool(os.urandom(1)[0] & 1)
    elif "int" in kind:
        (_bits(array) if _is_tensor(array) else array)[...] = int.from_bytes(b"Z" * size, "big")
    elif _is_tensor(array) and size == 1:
        _bits(array)[...] = 0xFF
    else:
        array[...] = float("nan")
    return array


def _address(array: Any) -> int:
    return int(array.data_ptr() if _is_tensor(array) else array.__array_interface__["data"][0])


def _layout(array: Any) -> tuple[str, bool]:
    return (
        (f"torch on {array.device.type}", array.is_contiguous())
        if _is_tensor(array)
        else ("numpy", array.flags.c_contiguous)
    )


def _widened(array: Any) -> Any:
    if _is_tensor(array):
        return array.double() if array.is_floating_point() else array
    return array.astype(np.float64) if "float" in _dtype(array) else array


def _probe(array: Any, whole: bool) -> Any:
    """A copy of the array, or of a few elements from all over it, its last among them."""
    steps = [1 if whole else 1 + size // max(2, int(_PROBED ** (1 / array.ndim))) for size in array.shape]
    part = array[(*(slice((size - 1) % step, None, step) for size, step in zip(array.shape, steps)), ...)]
    return _bits(part).clone() if _is_tensor(part) else part.copy()


def _into(old: Any, new: Any) -> Any:
    """The new values at the old address, where they fit."""
    if not (_is_array(new) and type(old) is type(new) and (old.shape, old.dtype) == (new.shape, new.dtype)):
        return new
    if _is_tensor(new) and not (old.stride() == new.stride() and 0 not in new.stride() and not new.requires_grad):
        return new
    target, source = (_bits(old), _bits(new)) if _is_tensor(new) else (old, new)
    target[...] = source
    return old


class Worker:
    """Each public method answers one message from the harness."""

    def __init__(self, wire: Wire) -> None:
        self._wire, self._clock = wire, time.perf_counter
        self._calls: dict[int, list[Any]] = {}  # by shape, the arguments of its last batch
        self._blanks: dict[int, list[Any]] = {}  # by shape, what its last call returned
        self._batch: list[tuple[Any, Any]] = []

    def define(self, _: object, sources: dict[str, str]) -> None:
        """Load the files that make inputs."""
        self._makers = [ModuleType(f"{_MAKER}{number}") for number in range(len(sources))]
        for module, (path, text) in zip(self._makers, sources.items()):
            module.__file__, sys.modules[module.__name__] = path, module
            exec(compile(text, path, "exec"), vars(module))
            if not callable(getattr(module, "inputs", None)):
                raise Fault(f"{path} has no function inputs(seed)")
        self._wire.send(None)

    def draw(self, _: object, seed: int, wanted: list[int]) -> None:
        """One call's arguments for each shape that is wanted. They are pickled, and the harness only passes them on."""
        shapes, pickles = [], []
        for number, maker in enumerate(self._makers):
            made = maker.inputs(seed)
            if not isinstance(made, list) or not made or not all(isinstance(args, tuple) for args in made):
                raise Fault("inputs(seed) must return a list with a tuple of arguments for each shape")
            for args in (tuple(map(_plain, args)) for args in made):
                arrays = _arrays(args)
                work = {name: getattr(maker, name, getattr(self._makers[0], name, None)) for name in ("flops", "bytes")}
                on_gpu = [array.device for array in arrays if _is_tensor(array) and array.is_cuda]
                shapes.append(
                    {name: float(count(*args)) for name, count in work.items() if count}
                    | {
                        "sizes": ["×".join(map(str, array.shape)) for array in arrays],
                        "itemsize": min((a.element_size() if _is_tensor(a) else a.itemsize for a in arrays), default=8),
                        "arguments": len(args),
                        "held_out": number > 0,
                        "torch": any(map(_is_tensor, arrays)),
                        "gpu": sys.modules["torch"].cuda.get_device_name(on_gpu[0]) if on_gpu else None,
                    }
                )
                pickles += [_packed(args)] if len(shapes) - 1 in wanted else []
        self._wire.send(shapes, pickles)

    def load(
        self, _: object, names: list[str], outputs: list[int], in_place: list[int], scratch: list[int], torch: bool
    ) -> None:
        """Take hold of the instruments, and only then import the function and its reference."""
        self._torch: Any = import_module("torch") if torch else None
        self._outputs, self._written, self._held = outputs, sorted({*outputs, *in_place}), self._instruments()
        self._free = {*self._written, *scratch}
        self._function, self._reference = _find(names[0]), _find(names[-1])
        self._wire.send(None)

    def call(self, pickles: list[Any], shape: int, same_buffers: bool, watched: bool) -> None:
        """Make a batch of calls back to back, between a word from the harness and one to it."""
        self._batch, old = [], self._calls.pop(shape, []) if same_buffers else []
        calls = [self._arguments(data, old[number] if old[number:] else ()) for number, data in enumerate(pickles)]
        self._calls[shape] = calls
        gpus = {array.device for array in _arrays(calls[0]) if _is_tensor(array) and array.is_cuda}
        self._poison_free_memory(self._blanks.get(shape, []) * len(calls), gpus)
        function, clock, returned = self._function, self._clock, []
        self._wire.send(None)
        self._wire.receive()
        began = clock()
        for args in calls:
            returned.append(function(*args))
        ended = clock()
        last = self._results(calls[-1], returned[-1])
        # On the current stream, which must have waited for any other.
        early = [_probe(array, watched) for array in last]
        for gpu in gpus:
            self._held["torch.cuda.synchronize"](gpu)  # every stream
            ended = clock()
        self._wire.send(ended - began)
        if changed := [name for name, held in self._instruments().items() if held is not self._held.get(name)]:
            raise Fault(f"it replaced {changed[0]}, which measurements rely on")
        self._batch, self._early, self._watched = list(zip(calls, returned)), early, watched
        self._blanks[shape] = [leaf for leaf in _leaves(returned[-1]) if _is_array(leaf)]
        self._wire.send(None)

    def take(self, _: object, call: int) -> None:
        """What one call of the last batch gave, and what became of its other arguments."""
        args, returned = self._batch[call]
        results = self._results(args, returned)
        last = self._results(*self._batch[-1]) if call < len(self._batch) - 1 else []
        reused = bool({*map(_address, results)} & {*map(_address, last)} - {0})
        self._send([results], {"kept": self._kept(args), "reused": reused})
        # Looked at again only now, so that no output can be finished unseen on its way to the harness.
        if not last and _digest([_probe(array, self._watched) for array in results]) != _digest(self._early):
            raise Fault("it returned before its output was written: another thread or stream was still at work")
        self._wire.send(None)

    def expect(self, pickles: list[Any], with_inputs: bool) -> None:
        """The reference's results, and those in float64 if it can do that."""
        args = self._arguments(pickles[0])
        kept, inputs = self._kept(args), _arrays(self._arguments(pickles[0]) if with_inputs else [])
        native = self._results(args, self._reference(*args))
        try:
            args = _mapped(_widened, self._arguments(pickles[0]))
            wide = list(map(_numpy, self._results(args, self._reference(*args))))
        except Exception:
            wide = []
        self._send([native, inputs, wide], {"kept": kept})

    def _arguments(self, data: Any, old: Sequence[Any] = ()) -> list[Any]:
        args = [_into(old[number], new) if old[number:] else new for number, new in enumerate(_unpacked(data))]
        for array in _arrays([args[number] for number in self._outputs]):
            _poisoned(array)
        return args

    def _results(self, args: Sequence[Any], returned: Any) -> list[Any]:
        written = _arrays([args[number] for number in self._written])
        results = []
        for value in (*(leaf for leaf in _leaves(returned) if not any(leaf is each for each in written)), *written):
            if type(value) in (bool, int, float) or (isinstance(value, np.generic) and type(value) is value.dtype.type):
                value = np.asarray(value)
            if value is not None and not (_is_array(value) and _dtype(value) != "object"):
                what = "an array of objects" if _is_array(value) else f"a {type(value).__name__}"
                raise Fault(f"it returned {what}, where only plain arrays, tensors and numbers are taken")
            results += [] if value is None else [value]
        return results

    def _kept(self, args: Sequence[Any]) -> list[list[int] | None]:
        return [None if number in self._free else _digest(_arrays(arg)) for number, arg in enumerate(args)]

    def _send(self, groups: list[list[Any]], more: dict[str, Any]) -> None:
        hosted = [[_numpy(array) for array in group] for group in groups]
        about = [
            [[_dtype(array), host.dtype.str, host.shape, *_layout(array)] for array, host in zip(*pair)]
            for pair in zip(groups, hosted)
        ]
        buffers = [host.reshape(-1).view(np.uint8) for group in hosted for host in group]
        self._wire.send({"groups": about, **more}, buffers)

    def _poison_free_memory(self, like: list[Any], gpus: set[Any]) -> None:
        """So that an output which is not wholly written holds NaN. On a GPU, this also empties the L2 cache."""
        blanks = [_poisoned(self._torch.empty_like(a) if _is_tensor(a) else np.empty_like(a)) for a in like]
        for gpu in gpus:
            blanks.append(_poisoned(self._torch.empty(_L2_BYTES, dtype=self._torch.uint8, device=gpu)))
            self._held["torch.cuda.synchronize"](gpu)

    def _instruments(self) -> dict[str, Any]:
        owners: dict[str, Any] = {"time": time, "pickle": pickle}
        if torch := self._torch:
            owners |= {"torch": torch, "torch.cuda": torch.cuda, "torch.Tensor": torch.Tensor}
        found = {f"{o}.{name}": getattr(owners[o], name) for o in owners for name in _INSTRUMENTS[o].split()}
        own = {**globals(), **vars(Worker), **vars(Wire), "clock": self._clock}
        return found | {f"the harness's {name}": value for name, value in own.items() if callable(value)}


def main() -> None:
    # The repo's root comes after its build: a package there lacks what was compiled into the built one.
    sys.path[:1] = filter(None, [*os.environ.get("PYTHONPATH", "").split(":"), os.getcwd()])  # noqa: PTH109
    port, token = sys.stdin.read().split()
    wire = Wire(socket.create_connection(("127.0.0.1", int(port))))
    wire.connection.sendall(token.encode())
    worker = Worker(wire)
    try:
        while True:
            (name, options), buffers = wire.receive()
            getattr(worker, name)(buffers, **options)
    except EOFError:
        pass
    except Fault as fault:
        wire.send({"fault": str(fault)})
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
        trace = traceback.format_list([frame for frame in frames if "importlib" not in frame.filename][-4:])
        text = str(error) if len(str(error)) < 2500 else f"{str(error)[:500]} … {str(error)[-2000:]}"
        wire.send({"fault": f"it raised {type(error).__name__}: {text}\n{''.join(trace)}"})


if __name__ == "__main__":
    main()
