"""An Engine: from a Point to a server, and back."""

import json
import shlex
import sys
from pathlib import Path

from inferforge.engines.base import Launch, Reported, flags, server_args, server_env
from inferforge.errors import BadInput
from inferforge.load.endpoint import call


def check(point):
    for name in server_args(point).keys() - {"words"}:
        raise BadInput(f"parrot has no --{name}.", "It takes only words.", at=("runtime", "args", name))


def launch(point, port):
    program = shlex.join([sys.executable, str(Path(__file__).with_name("parrot.py")), str(port)])
    return Launch(f'exec {program} "$@"', flags(server_args(point)), server_env(point), point.model.id)


def is_up(endpoint):
    return call(endpoint, "/info")[0] == 200


def report(endpoint, point):
    info = json.loads(call(endpoint, "/info")[1])
    wrong = [
        f"{name} is {info[name]}, not {value}" for name, value in server_args(point).items() if info[name] != value
    ]
    return Reported(info.pop("version"), info, wrong)


def flush(endpoint, point):
    """It has no prefix cache."""
