"""Which tools, in which versions, a verdict or a run is known to rest on (V3). Each is written NAME@VERSION."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from inferforge.errors import BadInput
from inferforge.journal.entries import HARNESS, tools_of
from inferforge.tasks.contract import Command
from inferforge.tasks.state import Task
from inferforge.tasks.verdict import Verdict

MAX_REPORTED = 20  # by one command
_NAME, _VERSION = r"\w[\w.-]{0,79}", r"\w(?:[\w.+-]{0,78}\w)?"
_SAID = re.compile(rf"IFORGE_TOOL=[\"']?({_NAME})@({_VERSION})")
_PINNED = re.compile(rf"(?<![\w.-])({_NAME})(?:\[[\w,-]*\])?(?:@|==)(v?\d[\w.+-]{{0,78}})")
_ALIASES = {"infer-forge": HARNESS} | dict.fromkeys(("bench-serving", "sglang.bench-serving"), "sglang-bench")
_COMMIT = re.compile(r"[0-9a-f]{7,64}")


def checked(tool: str, *, needs_version: bool) -> str:
    if not re.fullmatch(rf"{_NAME}(@{_VERSION}){'' if needs_version else '?'}", tool):
        form = "NAME@VERSION" if needs_version else "NAME or NAME@VERSION"
        raise BadInput(f'"{tool[:100]}" is not {form}.', "Write it like bench_serving@0.5.3, or REPO@COMMIT.")
    return tool


def parts(tool: str) -> tuple[str, str]:
    """Its name and version, each in one spelling."""
    name, _, version = tool.lower().partition("@")
    name = name.replace("_", "-")
    return _ALIASES.get(name, name), re.sub(r"^v(?=\d)", "", version)


def is_among(wanted: str, tools: Iterable[str]) -> bool:
    """A version covers its builds, as 1.2 does 1.2+cu130, and the start of a commit will do."""
    name, version = parts(wanted)
    return any(
        (its + "+").startswith(version + "+") or (_COMMIT.fullmatch(version) and its.startswith(version))
        for other, its in map(parts, tools)
        if other == name
    )


def may_be_among(wanted: str, tools: Iterable[str]) -> bool:
    """Whether it is named, and not known to be of another version. A commit rules out no version."""
    name, version = parts(wanted)
    same = [each for each in tools if parts(each)[0] == name]
    known = [each for each in same if (its := parts(each)[1]) and not _COMMIT.fullmatch(its)]
    return bool(same) and (not version or not known or is_among(wanted, same))


def stated(command: str, output: str = "") -> list[str]:
    """Those that a command declares or pins, and those that its output reports."""
    found = [*_SAID.findall(command), *_SAID.findall(output), *_PINNED.findall(command)]
    return list(dict.fromkeys(f"{name}@{version}" for name, version in found))[:MAX_REPORTED]


def mentioned(text: str) -> set[str]:
    """Each word that may name a tool: `-m sglang.bench_serving` gives the whole, and both of its parts."""
    words = [word.strip(".") for word in re.findall(r"[\w.-]+", text.replace("vllm bench", "vllm-bench"), re.ASCII)]
    return {parts(each)[0] for word in words for each in (word, word.rpartition(".")[0], *word.split(".")) if each}


def reported(evidence: Any) -> tuple[str, ...]:
    """By the servers and checks of a Verification, whose evidence this is, as plain data."""
    found = []
    for trial in evidence["trials"]:
        for launch in trial["launches"]:
            versions = ((launch.get("reported") or {}).get("version") or "").split(", ")
            found += [f"{trial['points'][launch['arm']]['runtime'].get('engine', 'sglang')}@{v}" for v in versions if v]
        for run in trial["runs"]:
            detail = run["sample"].get("detail", {})
            found += [detail["plugin"]] if "plugin" in detail else stated("", str(detail.get("output", "")))
    return tuple(dict.fromkeys(found))


def commands(task: Task) -> list[str]:
    return [check.run for check in task.contract.verification.values() if isinstance(check, Command)]


def of_verdict(task: Task, verdict: Verdict) -> Iterator[str]:
    yield from (*tools_of(verdict), *verdict.tools)
    yield from (tool for arm in verdict.commits.values() for tool in of_commits(arm))
    yield from (tool for command in commands(task) for tool in stated(command))


def of_commits(commits: dict[str, str]) -> list[str]:
    return [f"{name.rpartition('/')[2]}@{commit}" for name, commit in commits.items()]
