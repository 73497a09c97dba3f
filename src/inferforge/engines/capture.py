"""Making a Point from a launch script or a running SGLang server."""

import os
import re
import shlex
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec

from inferforge.config.text import read_text
from inferforge.engines import llamacpp, sglang, vllm
from inferforge.engines.machine import gpu_names, has_gpu
from inferforge.errors import BadInput
from inferforge.guard.secrets import REFERENCE, is_secret_name, redact, variable_for
from inferforge.load.endpoint import Endpoint
from inferforge.points.dimensions import flag_name

_ENGINES = {"sglang": sglang, "vllm": vllm, "llamacpp": llamacpp}
_NOT_SERVERS = ("echo", "printf", "curl", "pkill", "pgrep", "grep", "wget")
_SET_UP = ("source", ".", "conda", "mamba", "micromamba", "module")
_PASTED = re.compile(r"\S*\xa0|[\u2013\u2014\u2018\u2019\u201c\u201d]")  # as from a web page
_NO_SERVER = "no line starts SGLang, vLLM, llama-server, or a server with a --port"
_BY_HAND = (
    "Export the variable, write the value out, or give the script's arguments with it, as in 'serve.sh ARG'. "
    "Or start the server, and run: iforge point capture URL"
)


class Captured(msgspec.Struct):
    """A Point without its Scenario, as plain data. Each key in it is a ${NAME}, whose value is in `secrets`."""

    data: dict[str, Any] = {}
    secrets: dict[str, str] = {}
    notes: list[str] = []


def from_server(endpoint: Endpoint) -> Captured:
    info = sglang.server_info(endpoint)
    if not isinstance(info.get("launch_command"), str):
        raise BadInput(f"{endpoint.url} does not say how it was launched.", "Capture its launch script instead.")
    return from_info(info)


def from_info(info: dict[str, Any]) -> Captured:
    """`info` is what SGLang reports of itself, with a `launch_command`."""
    # The words are joined with spaces and no quotes, so only a flag marks where JSON ends.
    words: list[str] = []
    for part in re.split(r"(?:^| )(?=--[a-z])", info["launch_command"]):
        flag, _, value = part.partition(" ")
        words += [flag, value] if value.startswith(("{", "[", "/")) else part.split()
    captured = _engine("sglang", words + ["--device", "cpu"] * (info.get("device") == "cpu"), {}, any_gpu=True)
    captured.data["runtime"]["version"] = info.get("version")
    captured.notes.append("A server does not report its environment or its Python: add runtime.env and runtime.python.")
    return captured


def from_script(path: Path, arguments: Sequence[str] = (), root: Path = Path(), *, gpu_nodes: bool = False) -> Captured:
    """The script is run from the current folder, and the Point from `root`, or on one of the `gpu_nodes`."""
    from inferforge.engines.script import PASS_THROUGH, Script
    from inferforge.guard import shell

    found = Script(path, arguments).read(source := read_text(path))
    found = [each for each in found if each.words and not each.nested and each.words[0] not in _NOT_SERVERS]
    for line, word in ((each.line, word) for each in found for word in each.words if _PASTED.match(word)):
        problem = f"{redact(word)!a} has a no-break space, a long dash or a curly quote."
        raise BadInput(f"{path}:{line}: {problem}", "Type it again: the shell would misread it too.")
    servers = [c for c in found if _start(c.words)] or [c for c in found if _serves(c.words)]
    if len(servers) != 1:
        lines = " and ".join(str(command.line) for command in servers)
        problem = f"servers start on lines {lines}" if servers else _NO_SERVER
        raise BadInput(f"{path}:{servers[-1].line if servers else 1}: {problem}.", "Give a script that starts one.")
    line, words, env, folder, venv = servers[0][:5]
    while words[0] in PASS_THROUGH or re.match(r"\w+=", words[0]):
        name, equals, value = words.pop(0).partition("=")
        env |= {name: value} if equals else {}
    if words[0].startswith("-"):
        raise BadInput(f"{path}:{line}: cannot follow the option {words[0]} in front of the server.", _BY_HAND)
    if words[0] in ("docker", "podman", "ssh", "srun", "sudo"):
        hint = (
            f"Give a script with just the command that {words[0]} runs. Then run iforge in there, "
            "or make that host, container or cluster a Node: iforge node add --help"
        )
        raise BadInput(f"{path}:{line}: the server starts through {words[0]}, out of the harness's reach.", hint)
    words = ["0" if before in ("--port", "--host") else word for before, word in pairwise(["", *words])]  # ours to set
    if unknown := shell.unknown_line(" ".join([*words, *env.values(), folder, venv])):
        text = "".join(source.split("\n")[int(unknown) - 1 : int(unknown)]).strip()[:200]
        problem = f"the launch depends on a value that only running this line would give: {redact(text)}"
        raise BadInput(f"{path}:{unknown}: {problem}", _BY_HAND)
    if Path(folder := os.path.normpath(folder)).is_relative_to(root.absolute()):  # so it holds on other machines too
        folder = os.path.relpath(folder, root)
    if venv:
        env["PATH"] = f"{venv}/bin:${{PATH}}"
    try:
        captured = _launch(words, env, "" if folder == "." else folder, gpu_nodes or has_gpu())
    except BadInput as error:
        raise BadInput(f"{path}:{line}: {error.message}", error.hint) from None
    for other in found:
        if other.line < line and other.words[0] in _SET_UP and "/bin/activate" not in other.words[-1]:
            text = shell.unknown_as_variable(" ".join(other.words))
            captured.notes.append(f"{path}:{other.line} is not run: do `{text}` in your shell, or a Node's --setup.")
    return captured


def _start(words: list[str]) -> tuple[str, int] | None:
    """The engine that the words start, and how many of them it takes."""
    names = [Path(word).name for word in words]
    for name, engine in _ENGINES.items():
        for start in map(str.split, engine.DIALECT.starts):
            for end in range(len(start), len(words) + 1):
                # One word alone may only be what `cmake` builds or `killall` ends.
                if names[end - len(start) : end] == start and (start[1:] or _names_model(name, words[end:])):
                    return name, end
    return None


def _names_model(engine: str, words: list[str]) -> bool:
    dialect = _ENGINES[engine].DIALECT
    return any(word.startswith("-") and dialect.long(word.lstrip("-")) in dialect.model for word in words)


def _serves(words: list[str]) -> bool:
    return any(word.partition("=")[0] == "--port" for word in words) and "bench" not in " ".join(words[:4])


def _launch(words: list[str], env: dict[str, str], folder: str, any_gpu: bool) -> Captured:
    move = f"cd {shlex.quote(folder)} && " if folder else ""
    if not (start := _start(words)):
        return _command(words, env, move, any_gpu)
    name, end = start
    try:
        captured = _engine(name, words[end:], env, any_gpu)
    except BadInput as error:
        if name == "sglang" or not _serves(words):
            raise
        captured = _command(words, env, move, any_gpu)
        captured.notes.append(f"This is a command Point, not a {name} one: {error}")
        return captured
    if " ".join(words[1:end]) in _ENGINES[name].DIALECT.starts and words[1] == "-m" and not folder:
        captured.data["runtime"]["python"] = words[0]
    else:
        captured.data["runtime"]["command"] = move + shlex.join(words[:end])
    return captured


def _command(words: list[str], env: dict[str, str], move: str, any_gpu: bool) -> Captured:
    end = next(number for number, word in enumerate(words) if word.startswith("--"))
    args = _flags(words[end:], "command")
    if isinstance(port := args.pop("port"), list):  # the words after it are not its own
        words, end = [*words[:end], *map(str, port[1:])], end + len(port) - 1
    if "host" in args:
        args["host"] = "127.0.0.1"
    after_serve = words[end - 1] if words[end - 2 : end - 1] == ["serve"] else None
    model = next((args[flag] for flag in ("served-model-name", "model", "model-path") if flag in args), after_serve)
    runtime = {"engine": "command", "command": f"{move}{shlex.join(words[:end])} --port {{port}}"}
    return _finish({"model": {"id": str(model or "default")}, "runtime": runtime}, args, env, on_cpu=not any_gpu)


def _engine(name: str, words: list[str], env: dict[str, str], any_gpu: bool) -> Captured:
    engine = _ENGINES[name]
    dialect = engine.DIALECT
    first = next(iter(dialect.model))
    words = [f"--{first}", *words] if words and not words[0].startswith("-") else words
    args = _flags([long for word in words for long in _spelled_out(word, name)], name)
    if "config" in args:
        raise BadInput("the settings in a --config file would be missing from the Point.", "Write them as flags.")
    named = {field: args.pop(flag) for flag, field in dialect.model.items() if flag in args}
    if isinstance(named.get("id", True), bool | list):
        raise BadInput("the launch names no model, or several.", f"Give --{first} one value.")
    model = {field: str(value) for field, value in named.items()}
    role = {field: args.pop(flag) for field, names in dialect.parallelism.items() for flag in names if flag in args}
    for field, size in role.items():
        if not isinstance(size, int):
            raise BadInput(f'{field} is "{size}", which is not a whole number.', "Correct its flag.")
    for flag in ("host", "port"):
        args.pop(flag, None)
    on_cpu = engine.interpret(args, role, env, any_gpu)
    data = {"model": model, "topology": {"roles": {"server": role}} if role else {}, "runtime": {"engine": name}}
    return _finish(data, args, env, on_cpu=on_cpu)


def _spelled_out(word: str, engine: str) -> list[str]:
    """A Point has only long flags."""
    dialect = _ENGINES[engine].DIALECT
    short = re.fullmatch(r"-(O(?=\d)|[a-zA-Z][\w.+-]*)=?(.*)", word, re.DOTALL)  # vLLM's -O3 has no space
    if not short or not dialect.short:
        return [word]
    if (flag := dialect.long(short[1])) == short[1]:
        raise BadInput(f"the long name of -{flag} is not known.", "Write it in full.")
    return [f"--{flag}", *filter(None, [short[2]])]


def _flags(words: list[str], engine: str) -> dict[str, Any]:
    found: dict[str, list[str]] = {}
    values: list[str] = []
    for word in words:
        if re.match(r"--?[a-zA-Z]", word):
            flag, equals, value = word.partition("=")
            if engine != "sglang" and flag_name(flag, engine) in found:
                raise BadInput(f"{flag} is given twice.", "Write the Point by hand, with both in runtime.command.")
            values = found[flag_name(flag, engine)] = [value] if equals else []
        else:
            values.append(word)
    typed = {flag: [_number(value) for value in values] for flag, values in found.items()}
    return {flag: values if values[1:] else values[0] if values else True for flag, values in typed.items()}


def _number(word: str) -> Any:
    if re.fullmatch(r"-?(0|[1-9]\d{0,17})", word):
        return int(word)
    return float(word) if re.fullmatch(r"-?(0|[1-9]\d{0,8})\.\d{1,4}", word) else word


def _finish(data: dict[str, Any], args: dict[str, Any], env: dict[str, str], *, on_cpu: bool) -> Captured:
    captured = Captured(data)
    for settings in (args, env):
        for name, value in settings.items():
            if is_secret_name(name) and not REFERENCE.fullmatch(str(value)):
                captured.secrets[variable_for(name)] = str(value)
                settings[name] = f"${{{variable_for(name)}}}"
    for name, value in env.items():  # PATH=/opt/bin:$PATH is about /opt/bin, not about the rest of our PATH
        if name.endswith("PATH") and os.environ.get(name):
            env[name] = value.replace(os.environ[name], f"${{{name}}}")
    data["runtime"] |= {"args": args, "env": env}
    data["accelerator"] = {"model": "cpu" if on_cpu else next(iter(gpu_names()), "gpu").removeprefix("NVIDIA ")}
    return captured
