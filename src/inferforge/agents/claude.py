"""Claude Code, as the user has it installed."""

import json
from collections.abc import Iterator

from msgspec.structs import replace

from inferforge.agents.base import SERVER, Job, Message, Report
from inferforge.tasks.events import Usage

PROGRAM = "claude"
TIERS = {"lower": "haiku", "mid": "sonnet", "strongest": "opus"}
SUB_AGENTS = True
ACCUMULATES = ("usd", "input_tokens", "cached_tokens", "output_tokens")

_EDITS = ["Edit", "Write", "NotebookEdit"]
_WORK = ["Bash", "Read", "Glob", "Grep", *_EDITS, "WebFetch", "WebSearch", "Skill", "Monitor", f"mcp__{SERVER}"]
_NEVER = ["CronCreate", "ScheduleWakeup", "EnterWorktree", "Workflow"]  # they would outlive or leave the block


def _common(job: Job) -> list[str]:
    servers = {"mcpServers": {SERVER: {"command": str(job.iforge), "args": ["mcp"], "alwaysLoad": True}}}
    return [*(["--model", job.model] if job.model else []), "--mcp-config", json.dumps(servers)]


def unattended(job: Job) -> list[str]:
    permissions = {"allow": _WORK, "deny": _NEVER if job.roles else [*_NEVER, "Agent"]}
    roles = {
        name: {"description": role.description, "prompt": role.instructions}
        | ({"model": role.model} if role.model else {})
        | ({} if role.writes else {"disallowedTools": _EDITS})
        for name, role in job.roles.items()
    }
    return job.shell(
        *_common(job),
        *("--strict-mcp-config", "--print", "--output-format", "stream-json", "--verbose"),
        *("--permission-mode", "dontAsk", "--settings", json.dumps({"permissions": permissions})),
        *(["--agents", json.dumps(roles)] if roles else []),
        *(["--resume", job.resumes] if job.resumes else []),
        *(["--max-budget-usd", f"{job.usd:.6f}"] if job.usd else []),
    )


def interactive(job: Job, prompt: str) -> list[str]:
    return job.shell(*_common(job), "--settings", json.dumps({"permissions": {"allow": [f"mcp__{SERVER}"]}}), prompt)


def read(message: Message, report: Report) -> Iterator[str]:
    match message:
        case {"type": "system", "subtype": "init"}:
            report.session = message["session_id"]
        case {"type": "assistant", "message": {"model": model, "content": blocks}} if model != "<synthetic>":
            report.models += [model] * (model not in report.models)
            who = "sub-agent: " if message.get("parent_tool_use_id") else ""
            yield from (who + step for step in map(_step, blocks) if step)
        case {"type": "result"}:
            _read_result(message, report)


def _step(block: Message) -> str:
    match block:
        case {"type": "text", "text": text}:
            return str(text)
        case {"name": "Bash", "input": {"command": command}}:
            return f"$ {command}"
        case {"type": "tool_use", "name": name, "input": given}:
            about = given.get("file_path") or given.get("subagent_type") or json.dumps(given, ensure_ascii=False)
            return f"{name.removeprefix(f'mcp__{SERVER}__')} {about}"
    return ""


def _read_result(message: Message, report: Report) -> None:
    def total(*names: str) -> int:
        return sum(int(used.get(name, 0)) for used in message["modelUsage"].values() for name in names)

    tokens = total("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
    report.usage = Usage(tokens, total("cacheReadInputTokens"), total("outputTokens"))
    report.usage = replace(report.usage, usd=float(message["total_cost_usd"]))
    report.fault, report.text = None, message.get("result") or " ".join(message.get("errors", ()))
    if message["subtype"] == "error_max_budget_usd":
        report.fault = "budget"
    elif message["is_error"]:  # the subtype is "success" even then
        status = message.get("api_error_status")
        report.fail(f"{report.text} (HTTP {status})" if status else report.text)
