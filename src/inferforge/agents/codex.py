"""Codex, as the user has it installed."""

import json
import os
import shlex
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from inferforge import __version__
from inferforge.agents.base import SERVER, Agent, Job, Message, Report, other_skills, own_state
from inferforge.records.files import write_whole
from inferforge.tasks.events import Usage

_SETTINGS = "config.toml hooks.json AGENTS.md agents prompts rules skills"
MCP_SETTINGS = {
    "required": True,  # otherwise Codex takes its first turns without our tools, if the server is slow to start
    "startup_timeout_sec": 120,
    "tool_timeout_sec": 86400,
    "default_tools_approval_mode": "approve",
}


def toml(settings: dict[str, object]) -> list[str]:
    """A line for each setting. JSON's scalars and lists are TOML's too."""
    return [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in settings.items()]


def _options(job: Job, settings: dict[str, object]) -> list[str]:
    server = {"command": str(job.iforge), "args": ["mcp"]} | MCP_SETTINGS
    settings |= {f"mcp_servers.{SERVER}.{name}": value for name, value in server.items()}
    settings |= {"allow_login_shell": False}  # a login shell would take `iforge` off the PATH
    settings |= {"model": job.model} if job.model else {}
    # Its own sandbox cannot start inside ours. A terminal would let it type commands that no hook sees.
    settings |= {"sandbox_mode": "danger-full-access", "features.unified_exec_tty": False}
    hook = ",".join(toml({"type": "command", "command": job.hook, "timeout": 30, "onFailure": "block"}))
    hooks = [f"hooks.SessionStart=[{{hooks=[{{{hook}}}]}}]", f'hooks.PreToolUse=[{{matcher="*",hooks=[{{{hook}}}]}}]']
    lines = ["features.hooks=true", *hooks]
    return _flags([*toml(settings), *lines, _trust(job, lines), _only_our_skills(job)])


def _home(env: Mapping[str, str]) -> Path:
    return Path(env.get("CODEX_HOME") or Path.home() / ".codex")


def _only_our_skills(job: Job) -> str:
    folders = (*job.homes, job.folder, *job.folder.parents)
    tops = [_home(job.env), *(folder / name for folder in folders for name in (".agents", ".codex"))]
    off = (",".join(toml({"path": str(path), "enabled": False})) for path in other_skills(job, tops))
    return f"skills.config=[{','.join(f'{{{each}}}' for each in off)}]"


def _flags(lines: list[str]) -> list[str]:
    return [word for line in lines for word in ("-c", line)]


def _trust(job: Job, lines: list[str]) -> str:
    """The setting that trusts our hooks, and no others. Codex passes over an untrusted one in silence."""
    requests = (
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": SERVER, "version": __version__}}},
        {"method": "initialized"},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [str(job.files)]}},
    )
    argv, pipe, found = job.shell("app-server", *_flags(lines)), subprocess.PIPE, []
    with (
        subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=os.environ | job.env) as server,
        suppress(OSError, ValueError, LookupError),  # then the hook will not check in, which stops the run
    ):
        assert server.stdin and server.stdout
        (timer := threading.Timer(60, server.terminate)).start()
        try:
            server.stdin.write("".join(f"{json.dumps(request)}\n" for request in requests).encode())
            server.stdin.flush()
            reply: Message = next((each for each in map(json.loads, server.stdout) if each.get("id") == 2), {})
            found = [each for each in reply["result"]["data"][0]["hooks"] if each.get("command") == job.hook]
        finally:
            timer.cancel()
    trusted = (f"{json.dumps(each['key'])}={{trusted_hash={json.dumps(each['currentHash'])}}}" for each in found)
    return f"hooks.state={{{','.join(trusted)}}}"


def unattended(job: Job) -> list[str]:
    settings: dict[str, object] = {"approval_policy": "never", "features.multi_agent": bool(job.roles)}
    for name, role in job.roles.items():
        own: dict[str, object] = {"developer_instructions": role.instructions}
        own |= {"model": role.model} if role.model else {}
        write_whole(file := job.files / f"{name}.toml", "\n".join(toml(own)).encode())
        settings |= {f"agents.{name}.description": role.description, f"agents.{name}.config_file": str(file)}
    resume = ["resume", job.resumes] if job.resumes else []
    return job.shell("exec", *resume, "--json", "--skip-git-repo-check", *_options(job, settings), "-")


def interactive(job: Job, prompt: str) -> list[str]:
    return job.shell(*_options(job, {"features.daemon_auto_start": False}), prompt)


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
            report.calls += kind == "item.started" and item["type"] == "command_execution"
            yield from _steps(item, started=kind == "item.started")


def _steps(item: Message, *, started: bool) -> Iterator[str]:
    match item:
        case {"type": "command_execution", "command": str(command)} if started:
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


AGENT = Agent(
    unattended=unattended,
    interactive=interactive,
    read=read,
    program="codex",
    sub_agents=True,
    links_skills=True,
    accumulates=("input_tokens", "cached_tokens", "output_tokens"),
    allowance="",
    login=("OPENAI_*", "CODEX_*"),
    state=lambda env: own_state(_home(env), _SETTINGS),
)
