"""The Agent seam, and what every runtime shares."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from inferforge.config.forge import RUNTIMES
from inferforge.guard.policy import Access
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
    hook: str  # a shell line that asks the Safety Guard
    env: dict[str, str]
    files: Path  # a folder for the runtime's settings
    skills: Path  # its Skills are in `skills` there, and it must see no others
    folder: Path  # in which it starts
    homes: tuple[Path, ...]  # the person's, and the one that the sandbox gives it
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
    calls: int = 0  # commands and edits that were carried out, each of which the hook must have seen
    pending: set[str] = set()
    fault: Fault | None = None
    text: str = ""  # what went wrong, or else its last words

    def fail(self, text: str) -> None:
        self.text = text
        self.fault = next((fault for fault, sign in _SIGNS if re.search(sign, text, re.IGNORECASE)), "setup")


class Agent(msgspec.Struct, frozen=True, kw_only=True):
    """A runtime. Each module here has one as `AGENT`; others are found under the entry point group of this package."""

    unattended: Callable[[Job], list[str]]
    read: Callable[[Message, Report], Iterator[str]]  # notes what a line of output says, and yields its steps
    interactive: Callable[[Job, str], list[str]] | None = None  # given an opening prompt
    program: str = ""  # the command, if the user names none
    tiers: dict[str, str] = {}  # its models, if the user names none
    sub_agents: bool = False
    links_skills: bool = False  # whether it looks for its Skills under `.agents` in the Task's folder
    accumulates: tuple[str, ...] = ()  # the fields of Usage that go on counting when a conversation is resumed
    allowance: str | None = None  # what a hook prints to let a call through; None if it has no hooks
    login: tuple[str, ...] = ()  # patterns of the variables that hold its own login
    state: Callable[[Mapping[str, str]], dict[Path, Access]] = lambda env: {}  # its own files
    home_files: Callable[[], dict[str, bytes]] = dict  # what it needs in the home that the sandbox gives it


def runtime(name: str) -> Agent:
    agent: Agent = find("agents", "runtime", name, RUNTIMES).AGENT
    return agent


def own_state(folder: Path, settings: str) -> dict[Path, Access]:
    """It must write there, to renew its login; but not to what the person's own sessions would later obey."""
    folder.mkdir(parents=True, exist_ok=True)
    return {folder: "write", **dict.fromkeys((folder / name for name in settings.split()), "read")}


def other_skills(job: Job, tops: Iterable[Path]) -> list[Path]:
    """Each SKILL.md that a runtime would find in the `skills` of these folders, and that is not the Task's."""
    found, seen = [], set()
    for top in tops:
        for folder, inner, names in os.walk(top / "skills", followlinks=True):
            real = Path(os.path.realpath(folder))
            if real in seen or real.is_relative_to(job.skills.resolve()) or folder.count("/") - len(top.parts) > 6:
                inner.clear()
                continue
            seen.add(real)
            inner[:] = [name for name in inner if not name.startswith(".")]
            found += [Path(folder, "SKILL.md")] * ("SKILL.md" in names and folder.isprintable())
    return found


def steps(agent: Agent, line: str, report: Report) -> list[str]:
    """The steps in one line of output. A line that is not as the runtime expects it is passed over."""
    message: Message = {TEXT: line}
    with suppress(msgspec.DecodeError, RecursionError):
        message = msgspec.json.decode(line, type=Message) if line.startswith("{") else message
    with suppress(LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError):
        return list(agent.read(message, report))
    return []


def located(command: str, root: Path) -> str:
    """The command with its program, or the script that it is given, found from the workspace's root."""

    def locate(word: re.Match[str]) -> str:
        is_path = re.search(r"[./]", word[0]) and (root / word[0]).is_file()
        return shlex.quote(str(root / word[0])) if is_path else word[0]

    return re.sub(r"(?<!\S)[\w./-]+(?!\S)", locate, command.strip(), count=2)
