"""Any agent that speaks the Agent Client Protocol. `acp_client` talks to it, in a process of its own."""

import sys
from collections.abc import Iterator

from inferforge.agents import command
from inferforge.agents.base import TEXT, Agent, Job, Message, Report


def unattended(job: Job) -> list[str]:
    return [sys.executable, "-P", "-m", "inferforge.agents.acp_client", job.command, str(job.iforge), job.model or ""]


def read(message: Message, report: Report) -> Iterator[str]:
    match message:
        case {"fallback": text}:
            report.fallbacks.append(text)
        case {"step": text}:
            yield from command.read({TEXT: text}, report)
        case {"usage": _} | {"model": _} | {"error": _}:
            yield from command.read(message, report)


AGENT = Agent(unattended=unattended, read=read)
