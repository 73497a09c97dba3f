"""Any program as an agent. Each line that it prints is a step, but for JSON with `usage`, `model` or `error`."""

from collections.abc import Iterator

import msgspec

from inferforge.agents.base import TEXT, Agent, Job, Message, Report, runtime
from inferforge.errors import BadInput
from inferforge.tasks.events import Usage


def unattended(job: Job) -> list[str]:
    return ["sh", "-c", job.command]


def read(message: Message, report: Report) -> Iterator[str]:
    if "usage" in message:
        report.usage = msgspec.convert(message.pop("usage"), Usage)
    if "model" in message and (model := str(message.pop("model"))) not in report.models:
        report.models.append(model)
    if "error" in message:
        report.fail(str(message.pop("error")))
    if message and (line := message[TEXT].strip() if TEXT in message else msgspec.json.encode(message).decode()):
        report.text = report.text if report.fault else line
        yield line


AGENT = Agent(unattended=unattended, read=read)


def reader_of(name: str) -> Agent:
    """For a run that is recorded. Where its runtime is a plug-in that is not installed, each line is a step."""
    try:
        return runtime(name)
    except BadInput:
        return AGENT
