"""Codex, as the user has it installed."""

import json
import shlex
from collections.abc import Iterator
from contextlib import suppress

from inferforge.agents.base import SERVER, Job, Message, Report
from inferforge.records.files import write_whole
from inferforge.tasks.events import Usage

PROGRAM = "codex"
TIERS: dict[str, str] = {}
SUB_AGENTS = True
ACCUMULATES = ("input_tokens", "cached_tokens", "output_tokens")

MCP_SETTINGS = {"startup_timeout_sec": 120, "tool_timeout_sec": 86400, "default_tools_approval_mode": "approve"}


def toml(settings: dict[str, object]) -> list[str]:
    """A line for each setting. JSON's scalars and lists are TOML's too."""
    return [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in settings.items()]


def _options(job: Job, settings: dict[str, object]) -> list[str]:
    server = {"command": str(job.iforge), "args": ["mcp"], "required": True} | MCP_SETTINGS
    settings |= {f"mcp_servers.{SERVER}.{name}": value for name, value in server.items()}
    settings |= {"allow_login_shell": False}  # a login shell would take `iforge` off the PATH
    settings |= {"model": job.model} if job.model else {}
    return [word for line in toml(settings) for word in ("-c", line)]


def unattended(job: Job) -> list[str]:
    # Its own sandbox would keep .git read-only, and cut the way to the GPUs and the harness.
    settings: dict[str, object] = {"approval_policy": "never", "sandbox_mode": "danger-full-access"}
    settings |= {"features.multi_agent": bool(job.roles), "features.unified_exec_tty": False}
    for name, role in job.roles.items():
        own: dict[str, object] = {"developer_instructions": role.instructions}
        own |= {"model": role.model} if role.model else {}
        write_whole(file := job.files / f"{name}.toml", "\n".join(toml(own)).encode())
        settings |= {f"agents.{name}.description": role.description, f"agents.{name}.config_file": str(file)}
    resume = ["resume", job.resumes] if job.resumes else []
    return job.shell("exec", *resume, "--json", "--skip-git-repo-check", *_options(job, settings), "-")


def interactive(job: Job, prompt: str) -> list[str]:
    return job.shell(*_options(job, {}), prompt)


def read(message: Message, report: Report) -> Iterator[str]:
    match message:
        case {"type": "thread.started", "thread_id": session}:
            report.session = session
        case {"type": "error", "message": text} | {"type": "turn.failed", "error": {"message": text}}:
            report.fail(text)  # while it retries, which may be for ever, this stands until it gets on
        case {"type": "turn.completed", "usage": used}:
            report.fault = None
            report.usage = Usage(*(int(used[f"{kind}_tokens"]) for kind in ("input", "cached_input", "output")))
        case {"type": "item.started" | "item.completed" as kind, "item": item} if item["type"] != "error":
            report.fault, report.text = None, item["text"] if item["type"] == "agent_message" else ""
            yield from _steps(item, started=kind == "item.started")


def _steps(item: Message, *, started: bool) -> Iterator[str]:
    match item:
        case {"type": "command_execution", "command": command} if started:
            with suppress(ValueError):
                command = shlex.split(command)[-1]  # without the shell around it
            yield f"$ {command}"
        case {"type": "mcp_tool_call"} if started:
            yield f"{item['tool']} {json.dumps(item['arguments'], ensure_ascii=False)}"
        case {"type": "collab_tool_call"} if started:
            yield f"{item['tool']} {item.get('prompt') or ''}"
        case {"type": "file_change", "changes": changes} if not started:
            yield from (f"{change['kind']} {change['path']}" for change in changes)
        case {"type": "agent_message", "text": text} if not started:
            yield text
