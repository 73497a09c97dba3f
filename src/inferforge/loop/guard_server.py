"""The guard of one agent's run. It answers the hook from outside the sandbox, and keeps the audit trail.

Its supervisor starts it with the listening socket as its standard input.
"""

import json
import os
import socket
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from inferforge.agents import base
from inferforge.errors import ForgeError
from inferforge.guard import decide
from inferforge.guard.policy import Policy
from inferforge.launch.session import check_peer
from inferforge.loop.human_gate import enforce
from inferforge.records.files import locked
from inferforge.store.scrub import scrub
from inferforge.workspace.fence import Fence
from inferforge.workspace.root import Workspace

MAX_CALL = 32 << 20
TRAIL, ALIVE = "trail.jsonl", "guard.lock"


def answer(workspace: Workspace, policy: Policy, payload: bytes) -> dict[str, Any]:
    """The trail's entry for one call. Whatever goes wrong here is a refusal."""
    entry: dict[str, Any] = {"at": datetime.now(UTC).isoformat()}
    try:
        call = json.loads(payload)
        entry |= {"event": call["hook_event_name"], "model": call.get("model")}
        if entry["event"] == "PreToolUse":
            name, given = call["tool_name"], call["tool_input"]
            given = given if isinstance(given, dict) else {}
            text = str(given.get("command") or given.get("file_path") or given.get("skill") or "")
            entry |= {"tool": name, "input": text}
            decision = decide.tool(name, given, call["cwd"], policy)
            enforce(workspace, policy.task, decision, f"run in {call['cwd']}: {text}")
    except ForgeError as error:
        entry["refusal"] = f"[{error.rule or 'G3'}] {error}"
    except Exception as error:
        entry["refusal"] = f"[G3] The Guard could not read this call ({error!r}), so it is refused."
    return entry


def serve(root: str, task_id: str, mode: str, owner: str, folder: str, runtime: str) -> None:
    agent = base.runtime(runtime)
    allowance = "" if mode == "shell" else agent.allowance or ""  # in a shell, the person is still asked
    workspace, listener = Workspace(Path(root)), socket.socket(fileno=0)
    fence = Fence(workspace, workspace.store.load(task_id))
    policy = fence.policy(agent.state(os.environ), writes=mode != "review")
    with locked(Path(folder, ALIVE)), Path(folder, TRAIL).open("a", buffering=1) as trail:
        while True:
            with listener.accept()[0] as connection, suppress(ConnectionError, TimeoutError, ForgeError):
                check_peer(connection, int(owner))
                connection.settimeout(20)
                entry = scrub(answer(workspace, policy, connection.makefile("rb").read(MAX_CALL)))
                print(json.dumps(entry | {"input": entry.get("input", "")[:2000]}), file=trail)
                said = f"-{entry['refusal']}" if "refusal" in entry else "+" + allowance * ("tool" in entry)
                connection.sendall(said.encode(errors="replace"))


if __name__ == "__main__":
    serve(*sys.argv[1:])
