"""Run a command under Landlock: `python -I -S landlock.py WALLS_AS_JSON COMMAND...`. It imports nothing of ours.

Landlock can only grant. To withhold one path, each folder above it is granted entry by entry.
"""

import ctypes
import json
import os
import stat
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress

_CREATE, _ADD_RULE, _RESTRICT = 444, 445, 446  # the same on every architecture
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE, _IOCTL, _CONNECT = (1 << n for n in (0, 1, 2, 3, 14, 15, 16))
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL | _CONNECT
_MAKE_DEVICES = 1 << 6 | 1 << 11
_SIGNALS_AND_ABSTRACT_SOCKETS = 3
_NO_NEW_PRIVILEGES = 38
_CAPABILITIES_V3 = 0x20080522
_READ = _EXECUTE | _READ_FILE | _READ_DIR | _CONNECT
_RIGHTS = {
    "read": _READ,
    "write": ~_MAKE_DEVICES,
    "shared": ~(_MAKE_DEVICES | _CONNECT),  # /tmp, where the sockets of tmux and ssh-agent are
    "device": _READ | _WRITE_FILE | _TRUNCATE | _IOCTL,
}


def _call(number: int, *args: int | bytes | None) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in args)
    if (result := ctypes.CDLL(None, use_errno=True).syscall(ctypes.c_long(number), *words)) < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return int(result)


def version() -> int:
    """That of the kernel's interface; 0 if it has none."""
    with suppress(OSError):
        return _call(_CREATE, None, 0, 1) if sys.platform == "linux" else 0
    return 0


def _grants(path: str, access: str, walls: dict[str, str]) -> Iterator[tuple[str, str]]:
    below = f"{path.rstrip('/')}/"
    if not any(other.startswith(below) and walls[other] in ("hide", "shared") and other != path for other in walls):
        yield path, access
        return
    with suppress(OSError):
        for entry in os.scandir(path):
            if entry.path not in walls and not entry.is_symlink():
                yield from _grants(entry.path, access, walls)


def confine(walls: dict[str, str]) -> None:
    abi = version()
    handled = (1 << 13 + sum(abi >= since for since in (2, 3, 5, 9))) - 1
    settings = struct.pack("QQQ", handled, 0, _SIGNALS_AND_ABSTRACT_SOCKETS if abi >= 6 else 0)
    rules = _call(_CREATE, settings, len(settings), 0)
    devices = {e.path: "device" for e in os.scandir("/dev") if not stat.S_ISBLK(e.stat(follow_symlinks=False).st_mode)}
    # CUDA names its threads through /proc. Other processes' secrets there are out of reach all the same.
    walls = {"/": "read", "/dev": "hide", "/proc": "device"} | devices | {"/dev/shm": "write"} | walls
    shown = [(path, access) for path, access in walls.items() if access != "hide" and not os.path.islink(path)]  # noqa: PTH114
    grants = [(path, _RIGHTS[access]) for each in shown for path, access in _grants(*each, walls)]
    for path, rights in [("/", _READ_DIR), *grants]:
        try:
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        rights &= handled if stat.S_ISDIR(os.fstat(descriptor).st_mode) else handled & _OF_FILES
        _call(_ADD_RULE, rules, 1, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)
    ctypes.CDLL(None).prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    # Root keeps no capability: with CAP_PERFMON, it could read the environment of any process.
    ctypes.CDLL(None).capset(ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_V3, 0)), bytes(24))
    _call(_RESTRICT, rules, 0)
    os.close(rules)


if __name__ == "__main__":
    import signal

    confine(json.loads(sys.argv[1]))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    try:
        os.execvp(sys.argv[2], sys.argv[2:])
    except OSError as error:
        print(f"{sys.argv[2]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)
