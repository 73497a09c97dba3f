"""The one decision path: the hook, the socket and `guard explain` all end here.

It gives early and clear refusals. It reads no script and no Python, so it is the sandbox that enforces.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from inferforge.errors import BadInput
from inferforge.guard import files, leaving, machine, production
from inferforge.guard.policy import Decision, Policy, ask, deny
from inferforge.guard.wrappers import Call, calls, plain_words

MAX_COMMAND = 1 << 20
_STRICTNESS = ("allow", "ask", "deny")
_PERSONS = re.compile(r"(approve|deny|ui|task (accept|abandon|extend|supersede|clarify|tell|pause|resume|continue))\b")


def _own_rules(call: Call, policy: Policy) -> Iterator[Decision]:
    path = "".join(call.words[:1]).removeprefix("./")
    programs = (call.name, path, f"./{path}") if "/" in "".join(call.words[:1]) else (call.name,)
    lines = [" ".join([program, *args]) for program in programs for args in (call.args, plain_words(call.args))]
    if call.name in ("iforge", "inferforge") and _PERSONS.match(" ".join(plain_words(call.args))):
        yield deny("G7", "That is a person's decision.", "Ask for it: end the block with --question.")
    for patterns, refused in ((policy.deny, True), (policy.ask, False)):
        for pattern in patterns:
            named = re.sub(r"^[^\s*]*/(?=[^\s*])", "", pattern)  # a program is known by its name, whatever its folder
            if any(
                fnmatchcase(each, form + rest) for form in (pattern, named) for each in lines for rest in ("", " *")
            ):
                reason = f"The policy {'forbids' if refused else 'gates'} `{pattern}`."
                yield deny("G7", reason, "Do without it, or end the block with --question.") if refused else ask(reason)


_RULES: tuple[Callable[[Call, Policy], Iterable[Decision]], ...] = (
    production.check,
    leaving.check,
    files.check,
    machine.check,
    _own_rules,
)


def _strictest(decisions: Iterable[Decision]) -> Decision:
    return max(decisions, key=lambda each: _STRICTNESS.index(each.decision), default=Decision())


def command(line: str, folder: str, policy: Policy) -> Decision:
    env = {"HOME": str(Path.home()), "IFORGE_TASK": policy.task, "TMPDIR": "/tmp"}
    try:
        if len(line) > MAX_COMMAND:
            raise BadInput("the command is longer than 1 MB.")
        found = list(calls(line.replace("\0", ""), folder, env))
    except (BadInput, RecursionError) as error:
        cause = error.message.rpartition(": ")[2] if isinstance(error, BadInput) else "it is too long."
        return deny("G3", f"The Guard cannot follow this command: {cause}", "Mend it, or split it into simpler ones.")
    ruled = (each for call in found for rule in _RULES for each in rule(call, policy))
    return _strictest([*ruled, *machine.check_kills(found, policy)])


def tool(name: str, given: dict[str, Any], folder: str, policy: Policy) -> Decision:
    """One call of an agent's tool, as Claude Code and Codex describe it to a hook."""
    if name == "apply_patch":
        paths = re.findall(r"^\*\*\* (?:\w+ File|Move to): (.+)$", given["command"], re.MULTILINE)
        return _strictest(files.check(Call([], folder, writes=tuple(paths)), policy))
    if name == "Bash" or (name == "Monitor" and "command" in given):
        return command(given["command"], folder, policy)
    if name == "WebFetch":
        return _strictest(production.check(Call(["curl", given["url"]], folder), policy))
    paths = [given[key] for key in ("file_path", "notebook_path", "path") if isinstance(given.get(key), str)]
    edits = name in ("Write", "Edit", "MultiEdit", "NotebookEdit")
    return _strictest(files.check(Call([], folder, None, tuple(paths), tuple(paths) if edits else ()), policy))
