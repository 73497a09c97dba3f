"""Every program that a command line runs, seen through the wrappers around it."""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from inferforge.errors import BadInput
from inferforge.guard import shell

MAX_DEPTH = 16
SHELLS = ("sh", "bash", "zsh", "dash", "ksh")
# Each with its options that take a value, and how many plain words stand before the command.
_LOCAL = {
    "env": ("-u -C --unset --chdir", 0),
    "timeout": ("-s -k --signal --kill-after", 1),
    "nice": ("-n", 0),
    "ionice": ("-c -n", 0),
    "stdbuf": ("-i -o -e", 0),
    "taskset": ("", 1),
    "chrt": ("", 1),
    "flock": ("-w -E", 1),
    "time": ("-f -o", 0),
    "numactl": ("-N -m -C -i -p --cpunodebind --membind --physcpubind --interleave", 0),
    "xargs": ("-I -n -P -d -a -L -s -E", 0),
    "sudo": ("-u -g -C -D", 0),
    "strace": ("-o -e -p -s", 0),
    "uv run": ("--with --python -p --project --directory --extra --group --env-file --package", 0),
    "conda run": ("-n -p --name --prefix --cwd", 0),
    "micromamba run": ("-n -p --name --prefix", 0),
} | dict.fromkeys(("nohup", "setsid", "exec", "builtin", "command", "uvx", "poetry run", "pixi run"), ("", 0))
_CONTAINER = (
    "-e -u -w -v -p --env --user --workdir --env-file --volume --name --gpus --shm-size --ipc --network --entrypoint"
)
_ELSEWHERE = {
    "ssh": ("-b -c -D -E -e -F -i -J -L -l -m -O -o -p -Q -R -S -W -w", 1),
    "srun": ("-A -c -G -J -N -n -o -e -p -t -w -x --gres --gpus --mem --time --partition --jobid --nodes --ntasks", 0),
    "mpirun": ("-np -n -H -x --host --hostfile", 0),
} | {f"{tool} {verb}": (_CONTAINER, 1) for tool in ("docker", "podman") for verb in ("exec", "run")}


class Call(NamedTuple):
    """One program's run. `host` is None here; elsewhere, the host's name, or "" for a container or a job."""

    words: list[str]
    folder: str
    host: str | None = None
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.words[0].rpartition("/")[2] if self.words else ""

    @property
    def args(self) -> list[str]:
        return self.words[1:]


def after_options(words: list[str], valued: str) -> list[str]:
    """The words from the first that is neither an option nor the value of one of those in `valued`."""
    takes, at = valued.split(), 0
    while at < len(words) and words[at].startswith("-") and words[at] != "-":
        if words[at] == "--":
            return words[at + 1 :]
        at += 1 + (words[at] in takes)
    return words[at:]


def plain_words(words: list[str], valued: str = "") -> list[str]:
    """Those that are not options, wherever they stand."""
    found, takes, rest = list[str](), valued.split(), iter(words)
    for word in rest:
        if word == "--":
            found += islice(rest, 1)
        elif word == "-" or not word.startswith("-"):
            found.append(word)
        elif word in takes:
            next(rest, None)
    return found


def option(words: list[str], *names: str) -> str | None:
    """The last value of an option, spelt as `-X v`, `-Xv` or `--name=v`."""
    found = None
    for word, following in zip(words, [*words[1:], ""], strict=False):
        for name in names:
            if word == name or word.startswith(name if len(name) == 2 else f"{name}="):
                found = word[len(name) :].removeprefix("=") or following
    return found


def calls(line: str, folder: str, env: Mapping[str, str], host: str | None = None, depth: int = 0) -> Iterator[Call]:
    if depth > MAX_DEPTH:
        raise BadInput("the command is nested too deeply.")
    piped = ""  # what the command before this one may have printed
    for found in shell.commands(line, "command", folder, env):
        call = Call(found.words, shell.known(found.folder), host, found.reads, found.writes)
        yield from _unwrap(call, found.stdin or piped, {**env, **found.env}, depth)
        if found.words:
            piped = found.stdin or (" ".join(call.args) if call.name in ("echo", "printf") else "")


def _unwrap(call: Call, stdin: str, env: Mapping[str, str], depth: int) -> Iterator[Call]:
    while call.words and re.match(r"\w+=", call.words[0]):
        call = call._replace(words=call.args)
    if call.name == "command" and call.args[:1] in (["-v"], ["-V"]):
        return
    yield call
    inner, host, folder = inside(call, stdin), call.host, call.folder
    if call.name == "ssh":
        host = "".join(after_options(call.args, _ELSEWHERE["ssh"][0])[:1]).removeprefix("ssh://").rpartition("@")[2]
    elif call.name == "kubectl" or {call.name, " ".join([call.name, *call.args[:1]])} & _ELSEWHERE.keys():
        host = host or ""
    elif call.name == "env" and (moved := option(call.args[: len(call.args) - len(inner)], "-C", "--chdir")):
        folder = os.path.join(folder, moved)  # noqa: PTH118
    if inner and isinstance(inner, str):
        yield from calls(shell.unknown_as_variable(inner), folder, env, host, depth + 1)
    elif inner and isinstance(inner, list):
        yield from _unwrap(Call(inner, folder, host), stdin, env, depth)


def inside(call: Call, stdin: str) -> list[str] | str:
    """The command that a wrapper runs: its words, or a line for a shell."""
    name, args = call.name, call.args
    for key, rest in ((name, args), (" ".join([name, *args[:1]]), args[1:])):
        if wrapper := _LOCAL.get(key) or _ELSEWHERE.get(key):
            words = after_options(rest, wrapper[0])[wrapper[1] :]
            if name == "ssh":
                return " ".join(after_options(words, wrapper[0])) or stdin
            return " ".join(words[1:2]) if words[:1] == ["-c"] else words
    if name in (*SHELLS, "su"):
        rest = after_options(args, "-o -O") if name != "su" else args[-1:]
        has_line = any(re.fullmatch(r"-[a-z]*c[a-z]*", word) for word in args[: len(args) - len(rest)])
        return " ".join(rest[:1]) if has_line else rest if rest and "-s" not in args else stdin
    if re.fullmatch(r"python[\d.]*", name) and (rest := after_options(args, "-W -X")) and "-m" in args[: -len(rest)]:
        return rest
    match name, args:
        case ("eval", _):
            return " ".join(args)
        case ("watch", _):
            return " ".join(after_options(args, "-n"))
        case ("sbatch", _):
            return option(args, "--wrap") or ""
        case ("tmux", ["new" | "new-session" | "new-window" | "send-keys" | "send", *rest]):
            return " ".join(word for word in after_options(rest, "-s -t -n -c") if word not in ("Enter", "C-m"))
        case ("find", _) if starts := [at for at, word in enumerate(args) if word in ("-exec", "-execdir")]:
            return args[starts[0] + 1 : -1]
        case ("kubectl" | "iforge", _) if "exec" in args and "--" in args:
            return args[args.index("--") + 1 :]
    return []
