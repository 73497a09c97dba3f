"""Runs `iforge` as a fork of a process that has already imported it, as imports are most of a short command's cost.

The fork is a process with its own arguments, folder, environment and pipes, and it runs the real `__main__`.
"""

import atexit
import gc
import json
import os
import re
import runpy
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module

from inferforge.cli.terminal import progress
from inferforge.guard.secrets import is_secret_name

PROGRAM = [sys.executable, "-m", "inferforge"]
# None of these reads, as it is imported, a variable that tests set.
LOADED = """cli.code cli.graph cli.graph_run cli.measure cli.node cli.repo cli.servers cli.start cli.task cli.work
load.bench ops.ab ops.blocks ops.code ops.define ops.running ops.servers ops.work verify.checks.command
verify.checks.serving"""
_FIRST_ENV = dict(os.environ)
_parents, _busy = {}, threading.Lock()


def run(program, args, cwd, env):
    """Its exit code, output and errors; or None where only a new interpreter would do the same."""
    changed = {name for name, _ in env.items() ^ _FIRST_ENV.items()}
    # Python reads these as it starts; and a test may look for a secret in /proc, which shows a fork's parent's.
    needs_start = any(re.match("PYTHON|LANG|LC_|LD_|TZ", name) or is_secret_name(name) for name in changed)
    if needs_start or program[-3:] != PROGRAM or not _busy.acquire(blocking=False):
        return None
    try:
        wrapper = tuple(program[:-3])
        parent, connection = _parents.pop(wrapper, None) or _start(wrapper)
        done = _ask(connection, json.dumps([args, str(cwd), {name: str(value) for name, value in env.items()}]))
        _parents[wrapper] = parent, connection
        return done
    finally:
        _busy.release()


def _start(wrapper):
    ours, theirs = socket.socketpair()
    with theirs:
        argv = [*wrapper, sys.executable, "-P", __file__, str(theirs.fileno())]
        pipe = subprocess.PIPE  # so that Python sets up its streams for pipes, which the forks' are
        return subprocess.Popen(argv, cwd="/", env=_FIRST_ENV, stdout=pipe, pass_fds=[theirs.fileno()]), ours


def _ask(connection, request):
    readers, writers = zip(os.pipe(), os.pipe(), strict=True)
    socket.send_fds(connection, [b"!"], writers)
    connection.sendall(f"{request}\n".encode())
    for writer in writers:
        os.close(writer)
    pool = ThreadPoolExecutor()  # no `with`, which would wait for the command even after the test's timeout
    out, err = pool.map(_read, readers)
    pool.shutdown()
    return int(connection.recv(16)), out, err


def _read(descriptor):
    with os.fdopen(descriptor) as pipe:
        return pipe.read()


def _serve(connection):
    """It returns only in a fork, with that one's request."""
    while streams := socket.recv_fds(connection, 1, 2)[1]:
        with connection.makefile("rb") as lines:
            request = json.loads(lines.readline())
        if not (child := os.fork()):
            for number, stream in enumerate(streams, 1):
                os.dup2(stream, number)
        for stream in streams:
            os.close(stream)
        if not child:
            return request
        connection.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os._exit(0)


def _main():
    """Ends after its threads and exit handlers, but frees nothing: a fork would have to copy every page for that."""
    code = 1

    @atexit.register
    def leave():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)

    try:
        runpy.run_module("inferforge", run_name="__main__")
    except SystemExit as ending:
        code = ending.code or 0


if __name__ == "__main__":
    for module in LOADED.split():
        with suppress(ImportError):  # it is for a command that needs it to fail
            import_module(f"inferforge.{module}")
    gc.freeze()
    with socket.socket(fileno=int(sys.argv[1])) as requests:
        sys.argv[1:], folder, variables = _serve(requests)
    os.chdir(folder)
    sys.path.insert(0, folder)
    os.environ.clear()
    os.environ.update(variables)
    progress.__init__()  # its clock
    _main()
