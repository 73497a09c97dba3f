"""A Launcher: a pool that lends this machine, at a low priority. A real one would ask a scheduler or a cloud."""

import shlex
from contextlib import suppress

import psutil

from inferforge.errors import BadInput
from inferforge.launch.node import Door

MARK = "SPARE_LEASE"


def _words(lease):
    if lease.machines > 1 or lease.image:
        raise BadInput("a spare Node is one machine, with no containers.", "Use another Node.")
    return "nice", "env", f"{MARK}={lease.name}"


def take(node, lease, progress):
    return [Door(node, inner=_words(lease))]


def give_back(node, lease):
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(MARK) == lease.name:
                process.terminate()


def preview(node, lease):
    return [shlex.join(_words(lease))]
