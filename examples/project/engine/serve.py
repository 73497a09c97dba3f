"""The simulated engine: `serve.py --port PORT` streams made-up words, as slowly as the cost model says.

A setting is a variable, or a flag of the same name: CHUNK=16384 or --chunk 16384.
"""

import json
import os
import random
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cost import cost

FLAGS = zip(sys.argv[1::2], sys.argv[2::2], strict=True)
SETTINGS = os.environ | {flag[2:].upper().replace("-", "_"): value for flag, value in FLAGS}
COST = cost(SETTINGS)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        body = b'{"data": [{"id": "simulated"}]}'
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        prompt, count = asked["messages"][0]["content"], asked.get("max_tokens") or asked["max_completion_tokens"]
        began, dice = time.monotonic(), random.Random(prompt)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for number in range(count):
            if asked.get("ignore_eos"):  # only timed requests are slow, which keeps the example short
                time.sleep(max(0, began + (COST["ttft_ms"] + number * COST["tpot_ms"]) / 1000 - time.monotonic()))
            word = " " + "".join(dice.choices("abcdefghijklmnopqrst", k=4))
            self.event(json.dumps({"choices": [{"delta": {"content": word}}]}))
        usage = {"prompt_tokens": len(prompt.split()), "completion_tokens": count}
        self.event(json.dumps({"choices": [{"delta": {}, "finish_reason": "length"}], "usage": usage}))
        self.event("[DONE]")
        self.wfile.write(b"0\r\n\r\n")

    def event(self, data):
        line = f"data: {data}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))


ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(("127.0.0.1", int(SETTINGS["PORT"])), Handler).serve_forever()
