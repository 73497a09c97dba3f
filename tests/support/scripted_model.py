"""A model server on loopback that says what it is told, in Anthropic's and OpenAI's protocols.

`python scripted_model.py FOLDER` prints its port. Each request that offers tools takes the first turn off the list in
FOLDER/turns.json, and is added to FOLDER/requests.jsonl. A turn is one of:

    {"say": TEXT}   {"shell": COMMAND}   {"mcp": TOOL, "input": {…}}   {"tool": NAME, "input": {…}}
    {"status": 429, "error": {…}, "headers": {…}}   {"hang": true}

With "stays", it is not taken off. With "if", it is only for a request that holds that text.
"""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

FOLDER, LOCK, NUMBERS = Path(sys.argv[1]), threading.Lock(), count()


def next_turn(request):
    if not request.get("tools"):
        return {"say": "A side question."}
    with LOCK:
        with (FOLDER / "requests.jsonl").open("a") as file:
            print(json.dumps(request), file=file)
        turns, text = json.loads((FOLDER / "turns.json").read_text()), json.dumps(request)
        turn = next((turn for turn in turns if turn.get("if", "") in text), {"say": "Nothing more.", "stays": True})
        if not turn.get("stays"):
            turns.remove(turn)
            (FOLDER / "turns.json").write_text(json.dumps(turns))
        return turn


def anthropic(turn, request, number):
    if "say" in turn:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": turn["say"]}
    else:
        name = "Bash" if "shell" in turn else turn.get("tool") or f"mcp__iforge__{turn['mcp']}"
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": {}}
        delta = {
            "type": "input_json_delta",
            "partial_json": json.dumps(turn.get("input", {"command": turn.get("shell")})),
        }
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": request["model"], "content": []}
    stop = "end_turn" if "say" in turn else "tool_use"
    yield {"type": "message_start", "message": message | {"usage": {"input_tokens": 1000, "output_tokens": 1}}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 100}}
    yield {"type": "message_stop"}


def openai(turn, request, number):
    if "say" in turn:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": turn["say"]}]}
    else:
        name = "exec_command" if "shell" in turn else turn.get("tool") or turn["mcp"]
        arguments = json.dumps(turn.get("input", {"cmd": turn.get("shell"), "yield_time_ms": 30_000}))
        item = {"type": "function_call", "call_id": f"call_{number}", "name": name, "arguments": arguments}
        for group in request["tools"]:
            if any(tool["name"] == name for tool in group.get("tools", ())):
                item["namespace"] = group["name"]
    usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    yield {"type": "response.created", "response": {"id": f"resp_{number}"}}
    yield {"type": "response.output_item.done", "item": item | {"id": f"item_{number}"}}
    yield {"type": "response.completed", "response": {"id": f"resp_{number}", "usage": usage}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        turn = next_turn(request)
        while turn.get("hang"):
            time.sleep(60)
        if "status" in turn:
            kind, body = "application/json", json.dumps({"type": "error", "error": turn["error"]})
        else:
            events = (openai if "responses" in self.path else anthropic)(
                turn, request, f"{time.time_ns()}{next(NUMBERS)}"
            )
            kind, body = "text/event-stream", "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)
        self.send_response(turn.get("status", 200))
        for name, value in ({"Content-Type": kind, "Content-Length": len(body)} | turn.get("headers", {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
