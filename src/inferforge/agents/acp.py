"""Any agent that speaks the Agent Client Protocol. `acp_client` talks to it, in a process of its own."""

import sys
from collections.abc import Iterator

from inferforge.agents import command
from inferforge.agents.base import TEXT, Job, Message, Report

PROGRAM = ""
TIERS: dict[str, str] = {}
SUB_AGENTS = False
ACCUMULATES = ()


def unattended(job: Job) -> list[str]:
    return [sys.executable, "-P", "-m", "inferforge.agents.acp_client", job.command, str(job.iforge), job.model or ""]


def interactive(job: Job, prompt: str) -> None:
    return None


def read(message: Message, report: Report) -> Iterator[str]:
    match message:
        case {"model": model}:
            report.models = [model]
        case {"fallback": text}:
            report.fallbacks.append(text)
        case {"step": text}:
            yield from command.read({TEXT: text}, report)
        case {"usage": _} | {"error": _}:
            yield from command.read(message, report)
