"""An Agent: a program that takes its brief on standard input, and prints lines like `STEP: ...` and `USD: 0.25`."""

from inferforge.agents.base import TEXT, Agent
from inferforge.tasks.events import Usage


def unattended(job):
    return job.shell("--model", job.model) if job.model else job.shell()


def read(message, report):
    tag, _, rest = message.get(TEXT, "").strip().partition(": ")
    if tag == "STEP":
        yield rest
    elif tag == "USD":
        report.usage = Usage(usd=float(rest))
    elif tag == "ERROR":
        report.fail(rest)


AGENT = Agent(unattended=unattended, read=read, program="tagged-agent")
