"""The Agent seam, and what every runtime shares."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import msgspec

from inferforge.plugins import find
from inferforge.tasks.events import Fault, Usage

Message = dict[str, Any]
TEXT = ""  # the one key of a Message that was a line of plain text
SERVER = "iforge"  # the MCP server's name

_SIGNS: tuple[tuple[Fault, str], ...] = (
    ("overflow", r"prompt.is.too.long|prompt_too_long|context.(window|length)"),
    ("login", r"\b40[123]\b|unauthori[sz]ed|authenticat|api.key|/login|log ?in again|credit balance|billing"),
    ("quota", r"\b429\b|rate.limit|usage limit|hit your .*limit|quota"),
    ("unreachable", r"\b5\d\d\b|connect|network|overloaded|high demand|timed? ?out"),
)


class SubAgent(NamedTuple):
    description: str
    instructions: str
    model: str | None
    writes: bool


class Job(msgspec.Struct, frozen=True, kw_only=True):
    """One run of an agent. Its prompt comes on standard input."""

    command: str  # a shell line that starts the user's program
    iforge: Path  # a program that reaches the harness, as this agent
    files: Path  # a folder for the runtime's settings
    model: str | None = None
    roles: dict[str, SubAgent] = {}
    resumes: str | None = None
    usd: float | None = None  # what it may spend

    def shell(self, *args: str) -> list[str]:
        return ["sh", "-c", f'exec {self.command} "$@"', "sh", *args]


class Report(msgspec.Struct):
    """What a run's output has said so far. Usage is that of the whole conversation, or of the run."""

    session: str | None = None
    models: list[str] = []
    usage: Usage = Usage()
    fallbacks: list[str] = []
    fault: Fault | None = None
    text: str = ""  # what went wrong, or else its last words

    def fail(self, text: str) -> None:
        self.text = text
        self.fault = next((fault for fault, sign in _SIGNS if re.search(sign, text, re.IGNORECASE)), "setup")


class Agent(Protocol):
    """A module with these. Others are found under the entry point group `inferforge.agents`."""

    PROGRAM: str  # the command, if the user names none
    TIERS: dict[str, str]  # its models, if the user names none
    SUB_AGENTS: bool
    ACCUMULATES: tuple[str, ...]  # the fields of Usage that go on counting when a conversation is resumed

    def unattended(self, job: Job) -> list[str]: ...

    def interactive(self, job: Job, prompt: str) -> list[str] | None:
        """None if it has no terminal interface."""

    def read(self, message: Message, report: Report) -> Iterator[str]:
        """Note what one line of output says, and yield a line for each step that the agent took in it."""


def runtime(name: str) -> Agent:
    agent: Agent = find("agents", "runtime", name, ("claude", "codex", "acp", "command"))
    return agent


def steps(agent: Agent, line: str, report: Report) -> list[str]:
    """The steps in one line of output. A line that is not as the runtime expects it is passed over."""
    message: Message = {TEXT: line}
    with suppress(msgspec.DecodeError, RecursionError):
        message = msgspec.json.decode(line, type=Message) if line.startswith("{") else message
    with suppress(KeyError, TypeError, AttributeError, ValueError, msgspec.ValidationError):
        return list(agent.read(message, report))
    return []


def located(command: str, root: Path) -> str:
    """The command with its program, or the script that it is given, found from the workspace's root."""

    def locate(word: re.Match[str]) -> str:
        is_path = re.search(r"[./]", word[0]) and (root / word[0]).is_file()
        return shlex.quote(str(root / word[0])) if is_path else word[0]

    return re.sub(r"(?<!\S)[\w./-]+(?!\S)", locate, command.strip(), count=2)
