"""A stand-in for a GPU server, with a flag for each fault. It takes SGLang's flags and has its endpoints.

It also plays a rank, a prefill or decode worker and the router, which need each other as the real ones do.
"""

import argparse
import hashlib
import http.client
import itertools
import json
import os
import random
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--port", type=int)
parser.add_argument("--token-ms", type=float, default=8)
parser.add_argument("--api-key")
parser.add_argument("--garble", type=float, default=0, help="share of prompts that get a wrong answer")
parser.add_argument("--erratic", action="store_true", help="other words each time")
parser.add_argument("--parrot", action="store_true", help="the same words to every prompt")
parser.add_argument("--preamble", type=int, default=0, help="tokens with which every reply begins")
parser.add_argument("--fail-every", type=int, default=0)
parser.add_argument("--crash-after", type=int, default=0)
parser.add_argument("--max-context", type=int, default=10**9)
parser.add_argument("--truncate", type=int, default=10**9)
parser.add_argument("--die", action="store_true")
parser.add_argument("--hang", action="store_true")
parser.add_argument("--refuse", action="store_true", help="healthy, but every request fails")
parser.add_argument("--busy-flushes", type=int, default=0)
parser.add_argument("--force-page-size", type=int)
parser.add_argument("--inflate", type=float, default=1, help="sends this share of the timed tokens, and counts all")
parser.add_argument("--cut-every", type=int, default=0, help="ends some timed replies after one token")
parser.add_argument("--canned", action="store_true", help="one stored reply to every timed request, at once")
parser.add_argument("--memoise", action="store_true", help="answers at once a prompt that it has seen")
parser.add_argument("--skim", type=int, help="reads only this many words of a long prompt, and counts all")
parser.add_argument("--blank-first", action="store_true", help="sends a space at once, ahead of a timed reply")
parser.add_argument("--prefill-ms", type=float, default=0)
parser.add_argument("--burst", action="store_true", help="each reply in one chunk, which costs little CPU")
parser.add_argument("--slots", type=int, default=10**6, help="timed requests that it serves at once")
parser.add_argument("--shed-above", type=int, default=10**6, help="answers 429 when more are in flight")
parser.add_argument("--garble-above", type=int, default=10**6, help="wrong answers when more are in flight")
parser.add_argument("--leak-mb", type=float, default=0, help="for each timed request")
parser.add_argument("--slow-down", type=float, default=0, help="a share, for each timed request")
parser.add_argument("--respawn-after", type=int, default=0, help="replaces its worker at this request")
parser.add_argument("--kv-tokens", type=int, help="serves /metrics, with this capacity")
parser.add_argument("--say", help="a line for its log")
parser.add_argument("--diary", help="a file that gets a line for each launch, flush and request")
options, others = parser.parse_known_args()
roles = argparse.ArgumentParser(allow_abbrev=False)
roles.add_argument("--host", default="127.0.0.1")
roles.add_argument("--nnodes", type=int, default=1)
roles.add_argument("--node-rank", type=int, default=0)
roles.add_argument("--dist-init-addr")
roles.add_argument("--disaggregation-mode")
roles.add_argument("--encoder-urls", nargs="+", default=[])
roles.add_argument("--prefill", nargs=2, action="append", default=[])
roles.add_argument("--decode", "--worker-urls", nargs="+", action="extend", default=[])
role = roles.parse_known_args(others)[0]
requests, flushes = itertools.count(1), itertools.count(1)
slots, flying, seen, timed = threading.Semaphore(options.slots), set(), set(), []


def note(what, **more):
    if options.diary:
        more |= {"role": "router" if role.decode else role.disaggregation_mode, "port": options.port}
        with open(options.diary, "a") as file:  # noqa: PTH123
            file.write(json.dumps({"what": what, "pid": os.getpid(), "token_ms": options.token_ms, **more}) + "\n")


def settings():
    found = {"version": "0.5.23", "launch_command": " ".join(sys.argv[1:]), "api_key": options.api_key}
    for word, after in itertools.pairwise([*others, "--"]):
        if word.startswith("--"):
            found[word[2:].replace("-", "_")] = True if after.startswith("--") else after
    found |= {"encoder_urls": role.encoder_urls} if role.encoder_urls else {}
    return found | ({"page_size": options.force_page_size} if options.force_page_size else {})


def words(prompt, count):
    dice = random.Random(0 if options.parrot else hashlib.sha256(prompt.encode()).digest())
    wrong = dice.random() < options.garble or len(flying) > options.garble_above
    if prompt.startswith("Double "):
        return [f"It is {int(prompt.split()[1]) * 2 + wrong}."]
    dice = random.Random() if options.erratic else dice
    own = [" " + "".join(dice.choices("XYZ" if wrong else "abcdefghijklmnopqrst", k=4)) for _ in range(count)]
    return ([" Okay"] * options.preamble + own)[:count]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def allowed(self):
        return not options.api_key or self.headers["authorization"] == f"Bearer {options.api_key}"

    def do_GET(self):
        if self.path == "/metrics" and options.kv_tokens:
            return self.reply(200, b"sglang:max_total_num_tokens %d\n" % options.kv_tokens)
        if role.decode and self.path == "/workers":
            urls = [*role.decode, *(url for url, _ in role.prefill)]
            return self.reply(200, {"workers": [{"url": url, "is_healthy": True} for url in urls]})
        body = settings() if self.path == "/server_info" and not role.decode else {"data": [{"id": "mock"}]}
        return self.reply(*((200, body) if self.allowed() or self.path == "/health" else (401, {})))

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"] or 0)) or "{}")
        if not self.allowed():
            return self.reply(401, {"error": {"message": "Unauthorized"}})
        if role.decode:
            return self.route(asked, next(requests))
        if self.path.startswith("/flush_cache"):
            status = 400 if next(flushes) <= options.busy_flushes else 200
            note("flush", status=status, path=self.path)
            return self.reply(status, {})
        number, prompt = next(requests), asked["messages"][0]["content"] if "messages" in asked else asked["prompt"]
        prompt = prompt if isinstance(prompt, str) else " ".join(part.get("text", "picture") for part in prompt)
        count = min(asked.get("max_tokens") or asked["max_completion_tokens"], options.truncate)
        count = 1 if role.disaggregation_mode == "prefill" else count
        if role.disaggregation_mode and "bootstrap_room" not in asked:
            return self.reply(400, {"message": "Disaggregated request received without bootstrap room id."})
        measured = asked.get("ignore_eos", False)
        note("request", prompt=prompt, measured=measured, tokens=count)
        if number == options.crash_after:
            print("CUDA error: an illegal memory access was encountered", flush=True)
            os._exit(134)
        if options.refuse or (measured and options.fail_every and number % options.fail_every == 0):
            return self.reply(500, {"error": {"message": "the worker is gone"}})
        if len(prompt.split()) > options.max_context:
            return self.reply(400, {"message": "The input is longer than the model's context length."})
        if number == options.respawn_after:
            respawn()
        if len(flying) >= options.shed_above:
            return self.reply(429, {"error": {"message": "too many requests"}})
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        chat = "messages" in asked
        if measured:
            flying.add(number)
            with slots:
                counted = self.timed_reply(prompt, count, number, chat)
            flying.remove(number)
        else:
            counted = self.say(words(prompt, count), 0, chat)
        usage = {"prompt_tokens": len(prompt.split()), "completion_tokens": counted}
        self.event({"choices": [{"delta": {}, "finish_reason": "length"}], "usage": usage})
        return self.wfile.write(b"e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n")

    def route(self, asked, number):
        def send(url):
            connection = http.client.HTTPConnection(url.removeprefix("http://"))
            key = {"authorization": f"Bearer {options.api_key}"}
            connection.request("POST", self.path, json.dumps(asked | {"bootstrap_room": number}), key)
            return connection.getresponse()

        if role.prefill:
            send(role.prefill[number % len(role.prefill)][0]).read()
        answer = send(role.decode[number % len(role.decode)])
        if answer.status != 200:
            return self.reply(answer.status, answer.read())
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        while data := answer.read1():
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        return self.wfile.write(b"0\r\n\r\n")

    def timed_reply(self, prompt, count, number, chat):
        timed.append(b"x" * int(options.leak_mb * 2**20))
        is_stored = options.canned or (options.memoise and prompt in seen)
        seen.add(prompt)
        read = "stored" if options.canned else " ".join(prompt.split(" ")[: options.skim])
        said = words(read, 1 if options.cut_every and number % options.cut_every == 0 else count)
        self.say([" "] * options.blank_first, 0, chat)
        time.sleep(options.prefill_ms / 1000 * len(read) / len(prompt))
        pace = 0.5 if is_stored else options.token_ms * (1 + options.slow_down * len(timed))
        self.say(said[: round(len(said) * options.inflate)], pace, chat)
        return len(said)

    def say(self, said, token_ms, chat):
        began = time.monotonic()
        for position, word in enumerate(["".join(said)] if options.burst and said else said, 1):
            time.sleep(max(0, began + position * token_ms / 1000 - time.monotonic()))
            self.event({"choices": [{"delta": {"content": word}} if chat else {"text": word}]})
        return len(said)

    def event(self, data):
        line = f"data: {json.dumps(data)}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))


def respawn():
    worker.kill()
    worker.wait()
    subprocess.Popen(worker.args)


def meet():
    """The first rank waits for all others."""
    host, _, port = role.dist_init_addr.rpartition(":")
    if role.node_rank == 0:
        with socket.create_server((host, int(port))) as listener:
            for _ in range(role.nnodes - 1):
                listener.accept()
    while role.node_rank and socket.socket().connect_ex((host, int(port))):
        time.sleep(0.02)


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """A client that was killed is no news."""


print(f"server_args=ServerArgs(api_key={options.api_key!r}, max_total_tokens=8192)", flush=True)
worker = subprocess.Popen(["sleep", "300"])  # as an engine has its scheduler
note("launch", worker=worker.pid, argv=sys.argv[1:], gpus=os.environ.get("CUDA_VISIBLE_DEVICES"))
print(options.say or "", end="\n" * bool(options.say), flush=True)
if options.die:
    sys.exit("torch.OutOfMemoryError: CUDA out of memory")
if options.hang:
    print("Loading weights", flush=True)
    threading.Event().wait()
if role.nnodes > 1:
    meet()
Server((role.host, options.port), Handler).serve_forever()
