"""Any program as an agent. Each line that it prints is a step, and a JSON line with `usage` says what it spent."""

from collections.abc import Iterator

import msgspec

from inferforge.agents.base import TEXT, Job, Message, Report
from inferforge.tasks.events import Usage

PROGRAM = ""
TIERS: dict[str, str] = {}
SUB_AGENTS = False
ACCUMULATES = ()


def unattended(job: Job) -> list[str]:
    return ["sh", "-c", job.command]


def interactive(job: Job, prompt: str) -> None:
    return None


def read(message: Message, report: Report) -> Iterator[str]:
    match message:
        case {"usage": used}:
            report.usage = msgspec.convert(used, Usage)
        case {"error": text}:
            report.fail(str(text))
        case _ if line := message[TEXT].strip() if TEXT in message else msgspec.json.encode(message).decode():
            report.text = report.text if report.fault else line
            yield line
