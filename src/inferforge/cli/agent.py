"""`iforge shell` and `iforge mcp`: an agent that a person runs."""

import click

from inferforge.cli.common import CHANNEL, ID, Result, caller, command


@command()
@ID
@click.option("--agent", metavar="NAME", help="[default: the Task's last, or the first in forge.yaml]")
def shell(task_id: str, agent: str | None) -> Result:
    """Open Claude Code or Codex on a Task, in this terminal."""
    from inferforge.ops import blocks

    code = blocks.shell(caller(), task_id, agent)
    return Result({"code": code}, list, int(code != 0))


@click.command()
def mcp() -> None:
    """Serve an agent's operations over MCP, on standard input and output."""
    from inferforge.mcp.server import serve
    from inferforge.progress import Progress

    CHANNEL.setdefault("agent", "mcp")
    agent = caller()
    agent.progress = Progress()
    serve(agent)
