"""A server that says one word again and again: parrot.py PORT [--words N]"""

import argparse
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

parser = argparse.ArgumentParser()
parser.add_argument("port", type=int)
parser.add_argument("--words", type=int, default=8)
settings = parser.parse_args()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply("application/json", json.dumps({"version": "1.0", "words": settings.words}))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        count = min(settings.words, request.get("max_tokens", settings.words))
        chunks = [{"choices": [{"delta": {"content": "hello "}}]}] * count
        chunks += [{"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": {"completion_tokens": count}}]
        self.reply("text/event-stream", "".join(f"data: {each}\n\n" for each in [*map(json.dumps, chunks), "[DONE]"]))

    def reply(self, kind, body):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


ThreadingHTTPServer(("127.0.0.1", settings.port), Handler).serve_forever()
