"""What arguments and options mean, by their names, and what a shell offers for them. So all commands say it alike."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import click

_TASK = "A Task's id, or any unique start of it."
_NODE = "A Task's id, repo:NAME or external:NAME"
# A name is an option's flag, or an argument's first word. Words before it confine it to those commands, and the longest
# that fits wins. First is the help, for a parameter with none of its own; then `file`, `dir` or kinds of `ops.names`.
_ENTRIES: dict[str, tuple[str, ...]] = {
    "ID": (_TASK, "task"),
    "FILE": ("A YAML file that holds a Task.", "file"),
    "DIR": ("The workspace's folder.", "dir"),
    "TEXT": ("Your words, in quotes.",),
    "COMMAND": ("The command, with its arguments.",),
    "REQUEST": ("The id that `iforge status` shows.", "task"),
    "SERVICE": ("A service in forge.yaml.", "service"),
    "DIAGNOSIS": ("An Online Diagnosis Task's id.", "task"),
    "FROM": (f"{_NODE}: the upstream end.", "task"),
    "TO": (f"{_NODE}: the downstream end.", "task"),
    "--task": (_TASK, "task"),
    "--node": ("The Node to use.", "node"),
    "--on": ("", "node"),
    "--repo": ("", "repo"),
    "--service": ("", "service"),
    "--agent": ("claude, codex, or one in forge.yaml.", "agent"),
    **dict.fromkeys(("--import", "--drop", "--link", "--unlink", "--to"), ("", "task")),
    **dict.fromkeys(("--launch", "--accuracy", "--tokenizer", "--logs"), ("", "file")),
    **dict.fromkeys(("--via", "--cwd", "profile --out"), ("", "dir")),
    "--launcher": ("", "launcher"),
    "--reason": ("Why. It is recorded.",),
    "--workstream": ("Only this workstream.",),
    "--blocks": ("Loop Blocks.",),
    "--hours": ("Hours of work, without waiting.",),
    "--gpu-hours": ("GPU-hours of measuring.",),
    "--usd": ("US dollars, for agents.",),
    "--api": ("The OpenAI API to call.",),
    "--port": ("The port to listen on.",),
    "--format": ("What to write it as.",),
    "--kind": ("The kind of edge.",),
    "--for": ("How long a span to read.",),
    "--limit": ("The most to show.",),
    "--lines": ("How many to print.",),
    "--model": ("The model to ask for.",),
    "--gate": ("What the candidate must pass.",),
    "--engine": ("The engine to install.",),
    "--accelerator": ("Like H100, or cpu.",),
    "--difficulty": ("Of the next block. It chooses the Model Tier.",),
    "--context-load": ("Of the next block. It chooses the Agent Topology.",),
    "--topic": ("A word by which to find it.",),
    "--title": ("The name of the result.",),
    "ab POINT_FILE": ("The baseline, and perhaps the candidate; or two servers that are running.", "file"),
    "bench URL": ("The server, like http://127.0.0.1:30000.",),
    "completion SHELL": ("Your shell.",),
    "schema KIND": ("A Point's file, a Task's, or forge.yaml.",),
    "point FILE": ("A Point's file.", "file"),
    "point FILES": ("Points' files.", "file"),
    "point A": ("One Point's file.", "file"),
    "point B": ("The other's.", "file"),
    "point SCRIPT": ("A launch script, perhaps with arguments, as in 'serve.sh big 8'; or a server's address.", "file"),
    "deploy POINT_FILE": ("A Point's file, or a Task's id.", "file", "task"),
    **dict.fromkeys(("stop NAME", "logs NAME"), ("A deployment's name, or a Task's id.", "task")),
    "profile POINT_FILE": ("What to trace, or traces to read.", "file", "task"),
    "weights MODEL_ID": ("A model on the hub or on disk; or that of a Point, or of a Task.", "file", "task"),
    "node NAME": ("A Node's name.", "node"),
    "node NAME_OR_CLAIM": ("A Node's name, or a claim's id.", "node"),
    "node add NAME": ("What to call it.",),
    "node URL": ("The repository, as git takes it.",),
    "repo NAME": ("A repo's name. With none, all.", "repo"),
    "repo add NAME": ("What to call it.",),
    "repo URL_OR_PATH": ("Its remote, or a checkout.", "dir"),
    "repo --role": ("Part of the serving stack, or the team's own tools.",),
    "build ID": ("A Task's id, or a repo's name.", "repo", "task"),
    "task FILES": ("YAML files of Tasks; with --type, the one to write.", "file"),
    "task NUMBER": ("The run's number.",),
    "task DIMENSION": ("Like runtime.args.chunked-prefill-size=4096; null unsets it.",),
    "block SUB_TARGET": ("What the block is for.",),
    "block HANDOFF": ("What was done and learnt, for the next block.",),
    "journal QUERY": ("Words, or a question.",),
    "journal RESULT": ("An import's id, a Task's, or ID:baseline.", "task"),
    "journal FILE": ("A benchmark's output.", "file"),
    "journal retract ID": ("The id of a Task, an import or a note.", "task"),
    "skill NAME": ("One that `iforge skill list` shows.",),
    "tool NAME": ("A Tool that `iforge skill list` shows.",),
    "tool ARGS": ("They are passed to the Tool.",),
    "graph GOAL": ("What you want, in a sentence.",),
    "graph FILE": ("A file in the Task's folder.",),
    "graph PROPOSAL": ("A proposal's id.",),
    "graph CONSTRAINT": ("A constraint's id.",),
    "graph plan --workstream": ("The workstream of the Plan and its drafts.",),
    "graph constrain --workstream": ("One that it binds.",),
    "graph why ID": ("A Task's id, or a service and perhaps its revision.", "service", "task"),
    "service NAME": ("A service in forge.yaml.", "service"),
    "release EVALUATION": ("An Evaluation's id, or a Release's.", "task"),
    **dict.fromkeys(("monitor SERVICE", "diagnose SERVICE"), ("A service in forge.yaml, or a metrics URL.", "service")),
    "signal SERVICE": ("A service in forge.yaml, or a file of alerts.", "service", "file"),
    "signal TEXT": ("What is wrong with the service.",),
    "hotfix DIAGNOSIS": ("An Online Diagnosis Task's id, or a service in forge.yaml.", "service", "task"),
}


def annotate(command: click.Command, path: list[str]) -> None:
    """Fill in its parameters, and those of the commands that it holds. `path` is its words after `iforge`."""
    for param in command.params:
        text, *kinds = next((_ENTRIES[key] for key in _keys(param, path) if key in _ENTRIES), ("",))
        if not (own := getattr(param, "help", None) or "") or own.startswith("[default"):
            vars(param)["help"] = f"{text}  {own}".strip()
        if isinstance(param, click.Option):
            vars(param)["get_help_extra"] = partial(_without_range, param)
        if kinds:
            vars(param)["shell_complete"] = partial(_offer, kinds)
    for name, inner in getattr(command, "commands", {}).items():
        annotate(inner, [*path, name])


def _keys(param: click.Parameter, path: list[str]) -> Iterator[str]:
    name = param.opts[-1] if isinstance(param, click.Option) else re.findall(r"\w+", param.human_readable_name)[0]
    return (" ".join([*path[:count], name]) for count in range(len(path), -1, -1))


def _without_range(option: click.Option, ctx: click.Context) -> dict[str, object]:
    """One like 0<x<=1000000000.0 tells a reader nothing, and an error states it."""
    return {key: value for key, value in click.Option.get_help_extra(option, ctx).items() if key != "range"}


def _offer(kinds: list[str], ctx: click.Context, incomplete: str) -> list[Any]:
    from inferforge.cli.completion import offers

    return offers(kinds, incomplete)
