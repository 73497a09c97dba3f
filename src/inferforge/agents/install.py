"""The files with which Claude Code and Codex, started by a person in the workspace, can drive a Task (L5)."""

import json
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

from inferforge.agents import codex
from inferforge.agents.base import SERVER
from inferforge.config.text import read_text
from inferforge.errors import BadInput
from inferforge.records.files import write_whole

_SKILL = """\
---
name: iforge
description: Do the next Loop Block of an Infer-forge Task. Use it when asked to work on, or to finish, such a Task.
---
You were given a Task's id. If not, list the Tasks with the `task_list` tool, and ask which.

1. Call the `task_context` tool of the `iforge` MCP server. Its brief is all that you need to know.
2. If it says that there is nothing to do, say what state the Task is in, and end any loop or goal that you run under.
3. Otherwise do its Loop Block, in the Task's folder alone, and end it with the `end_block` tool.
4. That tool answers with the harness's verdict and the next block. The Task is done only when it says `verified`.

Approving, accepting, extending and abandoning are the person's decisions: never run those commands.
"""


def install(root: Path) -> Iterator[str]:
    """Add what is missing and keep all else. Yields a line for each file that had to be left as it is."""
    for folder in (".claude", ".agents"):
        if not (path := root / folder / "skills" / SERVER / "SKILL.md").exists():
            write_whole(path, _SKILL.encode())
    server: dict[str, object] = {"command": sys.executable, "args": ["-P", "-m", "inferforge", "mcp"]}
    for name, add in ((".mcp.json", _add_json), (".codex/config.toml", _add_toml)):
        path = root / name
        try:
            old = read_text(path) if path.exists() else ""
            if new := add(old, server):
                write_whole(path.resolve(), new.encode())
        except (BadInput, ValueError, TypeError, AttributeError, RecursionError) as error:
            yield f"{path} cannot be read ({error}), so the MCP server was not added. Mend it, and run init again."


def _add_json(old: str, server: dict[str, object]) -> str | None:
    data = json.loads(old.strip() or "{}")
    servers = data.setdefault("mcpServers", {})
    is_new = servers.setdefault(SERVER, server) is server
    return json.dumps(data, indent=2, ensure_ascii=False) + "\n" if is_new else None


def _add_toml(old: str, server: dict[str, object]) -> str | None:
    if SERVER in tomllib.loads(old).get("mcp_servers", {}):
        return None
    new = "\n".join([old, f"[mcp_servers.{SERVER}]", *codex.toml(server | codex.MCP_SETTINGS), ""]).lstrip()
    tomllib.loads(new)
    return new
