"""Any program as an agent. Each line that it prints is a step, but for JSON with `usage`, `model` or `error`."""

from collections.abc import Iterator

import msgspec

from inferforge.agents.base import TEXT, Agent, Job, Message, Report
from inferforge.tasks.events import Usage


def unattended(job: Job) -> list[str]:
    return ["sh", "-c", job.command]


def read(message: Message, report: Report) -> Iterator[str]:
    match message:
        case {"usage": used}:
            report.usage = msgspec.convert(used, Usage)
        case {"model": str(model)}:
            report.models += [model] * (model not in report.models)
        case {"error": text}:
            report.fail(str(text))
        case _ if line := message[TEXT].strip() if TEXT in message else msgspec.json.encode(message).decode():
            report.text = report.text if report.fault else line
            yield line


AGENT = Agent(unattended=unattended, read=read)
