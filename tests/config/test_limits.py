"""Each input past its limit in docs/limits.md is refused by a command that has 1 GB of memory."""

import gzip
import json
import os
import socket
import threading
from contextlib import suppress

import pytest
from support import forked
from support.examples import CHAT

from inferforge.errors import ForgeError
from inferforge.launch.node import Door, Node
from inferforge.launch.site import Site
from inferforge.nodes.readings import Unread
from inferforge.nodes.survey import survey

CAPPED = ["sh", "-c", 'ulimit -d 1048576 && ulimit -t 30 && exec "$@"', "sh"]
DEEP = "[" * 100_000
ALIASES = "".join(f"k{n}: &k{n} [{f'*k{n - 1},' * 9 if n else 1}]\n" for n in range(12))
TASK = "title: t\ntype: custom\ngoal: g\ncontext: {point: point.yaml}\nacceptance: [q.accuracy >= 0.5]\nverification:\n"
WORKSPACE = {
    "point.yaml": CHAT,
    "input": "question,answer\na,b",
    "quiz.yaml": TASK + "  q: {kind: accuracy, dataset: input}",
    "evals.yaml": TASK + "  q: {kind: lm_eval, tasks: [t], include_path: evals}",
    "forge.yaml": "services: {chat: {point: point.yaml}}",
}


def sparse(path):
    with path.open("wb") as file:
        file.truncate(1 << 30)


def zeros(path):
    path.symlink_to("/dev/zero")


def text(make):
    return lambda path: path.write_text(make())


def packed(start, filling):
    return lambda path: path.write_bytes(gzip.compress(start) + gzip.compress(filling * (1 << 20)) * 4096)


def any_file(command, path, limit):
    kinds = {sparse: f"larger than {limit}", zeros: f"larger than {limit}", os.mkfifo: "nothing is written"}
    return [(command, path, make, words) for make, words in kinds.items()]


FILES = [
    *any_file("point check input", "input", "1 MB"),
    *any_file("task new quiz.yaml", "input", "256 MB"),
    *any_file("journal import input", "input", "512 MB"),
    ("task new input", "input", sparse, "larger than 1 MB"),
    ("repo list", ".gitmodules", os.mkfifo, "nothing is written"),
    ("task new quiz.yaml", "forge.yaml", sparse, "larger than 1 MB"),
    ("task new quiz.yaml", "playbooks/custom.md", sparse, "larger than 1 MB"),
    ("skill check", "skills/a/SKILL.md", sparse, "200 files or 2 MB"),
    ("init", ".mcp.json", sparse, "larger than 1 MB"),
    ("init", ".mcp.json", text(lambda: DEEP), "cannot be read"),
    ("init", ".codex/config.toml", text(lambda: f"a = {DEEP}"), "cannot be read"),
    ("point check input", "input", text(lambda: DEEP), "32 levels"),
    ("point check input", "input", text(lambda: ALIASES), "100,000 values"),
    ("point check input", "input", text(lambda: f"- &a {'x' * 500_000}\n" + "- *a\n" * 9000), "more than 4 MB"),
    ("task new input", "input", text(lambda: f"{ALIASES[: ALIASES.index('k5')]}---\n" * 4000), "more than 4 MB"),
    ("task new evals.yaml", "evals/t.yaml", text(lambda: ALIASES), "100,000 values"),
    ("task new quiz.yaml", "input", text(lambda: '{"question": ' + DEEP), "input:1: "),
    ("task new quiz.yaml", "input", text(lambda: "question,answer\n" + "a,b\n" * 10**6), "1,000,000 lines"),
    ("task new quiz.yaml", "input", text(lambda: '{"a": [' + "{}," * 6_000_000), "longer than 16 MB"),
    ("task new quiz.yaml", "input", text(lambda: "question,answer" + ",a" * 1000), "1,000 columns"),
    ("journal import input", "input", text(lambda: DEEP), "not whole JSON"),
    ("journal import input", "input", text(lambda: "{}" * 10**7), "10,000 runs"),
    ("signal input", "input", zeros, "larger than 8 MB"),
    ("signal input", "input", text(lambda: '{"a": ' + DEEP), "not an Alertmanager payload"),
    ("diagnose chat --logs input", "input", zeros, "not a plain file"),
    ("point capture input", "input", sparse, "larger than 1 MB"),
    ("point capture input", "input", text(lambda: "A=x\n" + "A=$A$A\n" * 60), "too long"),
    ("point capture input", "input", text(lambda: "a|" * 100_000), "5,000 times"),
    ("point capture input", "input", text(lambda: "a" + ")" * 10**6), "within 2 s"),
    ("point capture input", "input", text(lambda: "( " * 10_000 + "a" + " )" * 10_000), "too deeply nested"),
    ("profile t.json", "t.json", sparse, "is no trace"),
    ("profile t.json", "t.json", os.mkfifo, "nothing is written"),
    ("profile t.json", "t.json", text(lambda: DEEP + "]" * len(DEEP)), "not valid JSON"),
    ("profile t.json", "t.json", packed(b"[", b" "), "100 times its size"),
    ("profile t.json", "t.json", packed(b"[]", b"\0"), "100 times its size"),
    ("bench http://127.0.0.1:1 --model m --tokenizer t.json", "t.json", sparse, "larger than 128 MB"),
]

OK, BENCH = b"HTTP/1.1 200 OK\r\n", "bench URL --model m --requests 1 --concurrency 1 --warmup 0"
STREAMS = [
    (BENCH, OK, b"A: b\r\n", "larger than 256 KiB"),
    (BENCH, OK + b"\r\ndata: ", b"[", "more than 1 MiB"),
    (BENCH, OK + b"\r\n", b'data: {"choices": [{"text": "a"}]}\n\n', "far beyond max_tokens"),
    (BENCH, OK + b"\r\n", b": ping\n", "larger than 4,352 KiB"),
    ("bench URL", OK + b"\r\n", b"[", "larger than 16 MiB"),
    ("point capture URL", OK, b"A: b\r\n", "100 headers"),
    ("point capture URL", OK + b"A: ", b"b", "65536 bytes"),
    ("point capture URL", OK + b"Content-Length: 100000\r\n\r\n", b"[", "gave no settings"),
    ("monitor URL --for 0.1s", OK + b"\r\n", b"sglang:prompt_tokens_total 1\n", "larger than 16 MiB"),
    ("monitor URL --for 0.1s", OK + b"Content-Length: 14500000\r\n\r\n", b"sglang:prompt_tokens_total 1\n", "be read"),
]


@pytest.fixture
def capped(workspace):
    for name, content in WORKSPACE.items():
        workspace.write(name, content)
    workspace.program = [*CAPPED, *workspace.program]
    workspace.env["OPENBLAS_NUM_THREADS"] = "1"  # each reserves memory

    def run(command):
        ended, out, err = forked.run(workspace.program, command.split(), workspace.root, workspace.env)
        assert ended >= 0 and "Traceback" not in err, err
        return out + err

    return run


@pytest.mark.parametrize(("command", "name", "make", "words"), FILES)
def test_a_file_past_its_limit_is_refused(workspace, capped, command, name, make, words):
    (path := workspace.root / name).parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    make(path)
    assert words in capped(command)


@pytest.mark.parametrize(("command", "start", "again", "words"), STREAMS)
def test_a_server_that_never_stops_is_cut_off(capped, command, start, again, words):
    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection, suppress(OSError):
                    connection.recv(1 << 16)
                    connection.sendall(start)
                    while True:
                        connection.sendall(again * 4096)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        said = capped(command.replace("URL", f"http://127.0.0.1:{listener.getsockname()[1]}"))
        listener.shutdown(socket.SHUT_RDWR)
    assert words in said


def test_a_node_whose_login_or_tool_never_stops_printing_is_cut_off():
    node = Node("n", "local")
    with pytest.raises(Unread, match="more than 16 MB"):
        survey(Door(node), "ask endless yes", 120)
    with pytest.raises(ForgeError, match="more than 256 kB"), Site(Door(node, inner=("yes", "--"))):
        pass


def test_a_dataset_near_its_limit_is_read_to_its_last_line(workspace, capped):
    """As one text with an emoji in it, it would take four bytes a character."""
    row = json.dumps({"question": "q", "answer": "a", "notes": "x" * 10**6})
    with (path := workspace.root / "input").open("w", encoding="utf-8") as file:
        file.writelines([row + "\r\n"] * 250 + ['{"question": "😀"}'])
    assert 'input:251: no "answer" column' in capped("task new quiz.yaml")
    path.unlink()
