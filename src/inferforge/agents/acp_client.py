"""One prompt to an ACP agent, through the official SDK. What happens is printed as the lines that `acp` reads."""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any, cast

import acp
from acp import schema

from inferforge.agents.base import SERVER

MAX_MESSAGE = 64 << 20


def say(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


class Listener:
    """It offers the agent no files and no terminal: the agent uses its own."""

    def __init__(self) -> None:
        self._words = ""

    async def request_permission(self, options: list[schema.PermissionOption], **_: Any) -> Any:
        allowed = next((option for option in options if option.kind == "allow_once"), None)
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id=allowed.option_id)
            if allowed
            else schema.DeniedOutcome(outcome="cancelled")
        )

    async def session_update(self, update: Any, **_: Any) -> None:
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                self._words += text
            case schema.ToolCallStart(title=title):
                self.flush()
                say(step=title)
            case schema.UsageUpdate(cost=schema.Cost(amount=amount, currency="USD")):
                say(usage={"usd": amount})

    def flush(self) -> None:
        if self._words:
            say(step=self._words)
        self._words = ""


async def choose_model(agent: Any, session: schema.NewSessionResponse, model: str) -> None:
    option = next((each for each in session.config_options or () if each.category == "model"), None)
    current = option and option.current_value
    if model and model != current:
        try:
            if not option:
                raise acp.RequestError(0, "it offers no choice")
            await agent.set_config_option(config_id=option.id, session_id=session.session_id, value=model)
            current = model
        except acp.RequestError as error:
            say(fallback=f"the agent did not take the model {model} ({error}), so its own ran")
    if current:
        say(model=current)


async def converse(command: str, iforge: str, model: str, prompt: str) -> None:
    listener = Listener()
    spawn = acp.spawn_agent_process(
        cast(acp.Client, listener), "sh", "-c", command, env=os.environ, transport_kwargs={"limit": MAX_MESSAGE}
    )
    async with spawn as (agent, _):
        try:
            await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
            server = schema.McpServerStdio(name=SERVER, command=iforge, args=["mcp"], env=[])
            session = await agent.new_session(cwd=str(Path.cwd()), mcp_servers=[server])
            await choose_model(agent, session, model)
            reply = await agent.prompt(
                session_id=session.session_id, prompt=[schema.TextContentBlock(type="text", text=prompt)]
            )
        except ConnectionError:
            listener.flush()
            raise SystemExit(1) from None
        except acp.RequestError as error:
            listener.flush()
            say(error=f"{error} {error.data or ''}")
        else:
            listener.flush()
            if reply.stop_reason == "max_tokens":
                say(error="it ran out of its context window")


if __name__ == "__main__":
    asyncio.run(converse(sys.argv[1], sys.argv[2], sys.argv[3], sys.stdin.read()))
