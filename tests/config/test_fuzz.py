"""Every parser that we wrote, given damaged samples: it reads each, or refuses it with a message."""

import json
import random
import re
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import pytest
from support import examples
from support.benchmarks import AIPERF, AIPERF_CSV, GUIDELLM, LAUNCH, SGLANG, VLLM

from inferforge.agents import base, claude, codex
from inferforge.config import datasets, forge, points, questions
from inferforge.engines import capture, telemetry
from inferforge.errors import ForgeError
from inferforge.guard import decide, secrets
from inferforge.guard.policy import Policy
from inferforge.journal import filters, formats, importing, words
from inferforge.launch import wire
from inferforge.load import logprobs
from inferforge.load.stream import Stream
from inferforge.nodes import amd, dcgm, nvidia, runtimes
from inferforge.nodes.readings import Answer, Unread
from inferforge.points import gates, units, watch
from inferforge.production import alertmanager, commands
from inferforge.progress import Progress
from inferforge.records import log
from inferforge.skills.read import File, item_of
from inferforge.tasks import globs
from inferforge.tasks.contract import Accuracy
from inferforge.tasks.events import AnyEvent
from inferforge.tools import engine_logs, summary
from inferforge.verify import fallbacks
from inferforge.verify.checks import scoring
from inferforge.web import patch

CASES = 150
TESTS = Path(__file__).parent.parent
MARKS = [*"\"'`\\{}[]()<>,:;=#$%&*|!?@-+./ \t\r\n\0²٣İ中\xa0\ufeff\u2028", "${", "<<", "---", "\\u", "\\ud800", "!!"]
VALUES = ["", "0", "-1", "1e999", "9" * 30, "9" * 400, "9" * 5000, "NaN", "null", "true", "[]", "{}", "[[1]]", '""']
VALUES += ['"x"', '"\\ud800"', '"\\u0000"', '{"a": null}', "[" * 2000 + "]" * 2000, "0.0", "1e-320", "x" * 300]
_VALUE = re.compile(r'"[^"\n]*"|\[[^][]*\]|\{[^{}]*\}|[\w.]+')


def damaged(text, rng):
    for _ in range(rng.choice((1, 1, 2, 3))):
        start = rng.randint(0, len(text))
        end, how = start + rng.choice((0, 1, 3, 20)), rng.random()
        if how < 0.5 and (value := _VALUE.search(text, start)):
            (start, end), new = value.span(), rng.choice(VALUES)
        else:
            new = rng.choice((rng.choice(MARKS), rng.choice(MARKS), "", text[start:end] * 2))
        text = text[:start] + new + (text[end:] if how < 0.97 else "")
    return text


def saved(text):
    (path := Path("saved")).write_text(text, encoding="utf-8")
    return path


def stream(text):
    reply, data = Stream(16, keep_text=True), text.encode()
    for start in range(0, len(data), 97):
        reply.feed(data[start : start + 97], 1)
    reply.close(2)
    logprobs.positions(reply.logprobs)


def results(text):
    return importing.records("f", formats.read(text.encode(), "f")[0], importing.Given())


def quiz(text):
    return questions.read_questions(text.encode(), Accuracy(dataset="d", scoring="choice"))


def transcript(agent):
    return lambda text: [base.steps(agent, line, base.Report()) for line in text.split("\n")]


def record_log(text):
    Path("clone.jsonl").write_text(text, encoding="utf-8")
    return log.read(Path(), log.decoder_of(AnyEvent))


def frames(text):
    if data := wire.unframe(BytesIO(wire.frame(text.encode("latin-1", "replace"))).read):
        wire.value_of(wire.decode(data, wire.Outcome), globs.tidy)


POINT, POLICY = examples.point(), Policy(task="t", folder="/w", places={}, hosts=("prod",), deny=("make x",))
SCENARIO = examples.data(examples.CHAT)["scenario"]
TASK = """\
scope: {may_change: {runtime.args.page-size: [1, 64]}}
verification:
  unit: {kind: command, run: pytest, timeout: 10m}
  serve: {kind: serving}
  soak: {kind: stability, duration: 10m}
acceptance: [unit, "geomean(serve.output_throughput) >= +3%", "serve.ttft.p99[input_len=4096] <= 800ms"]
budget: {blocks: 12, hours: 24, usd: 80}
"""
SETTINGS = """\
agents: {mine: {runtime: command, command: ./agent.sh, silence: 5m}}
repos: {sglang: {build: "pip wheel . -w {out}", inputs: [csrc/**], module: sglang}}
services:
  chat: {point: p.yaml, metrics: "http://prod:1", canary: "./roll {percent}", rollback: ./undo, steps: [5, 100],
    watch: [ttft.p99 <= 800ms]}
registry: {idle_window: 6h, max_gap: 5m}
"""
SCRIPT = """\
#!/bin/bash
set -e; cd /tmp; export A=1 B="${C:-x} y"
ARGS=(--tp 2 --mem-fraction-static=0.8 --json-model-override-args '{"a": 1}')
serve() { local m=$1; python3 -m sglang.launch_server --model-path "$m" "${ARGS[@]}" \\
  --port 30000 > log 2>&1; }
cat <<END | tail
text
END
CUDA_VISIBLE_DEVICES=0,1 serve org/model
"""
SSE = """\
data: {"choices": [{"delta": {"content": "a", "tool_calls": [{"function": {"name": "f"}}]}, "logprobs":
data: {"content": [{"token": "a", "logprob": -0.1, "top_logprobs": [{"token": "a", "logprob": -1, "bytes": [97]}]}]}}]}

: ping
data: {"choices": [{"text": "b", "finish_reason": "length"}], "usage": {"prompt_tokens": 3, "completion_tokens": 2}}

data: [DONE]

"""
METRICS = """\
# TYPE sglang:prompt_tokens_total counter
sglang:prompt_tokens_total{model_name="m",tp_rank="0"} 512.0
sglang:cached_tokens_total{model_name="m"} 64.0 1700000000
sglang:max_total_num_tokens{model_name="m",dp_rank="0"} 8192.0
"""
TRACE = """{"schemaVersion": 1, "traceEvents": [
{"ph": "X", "cat": "user_annotation", "name": "step[DECODE bs=4]", "pid": 1, "tid": 1, "ts": 10.5, "dur": 90},
{"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": 1, "ts": 20, "dur": 30},
{"ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 1, "tid": 1, "ts": 25, "dur": 5,
 "args": {"correlation": 7}},
{"ph": "X", "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "ts": 40, "dur": 20, "args": {"correlation": 7}}]}"""
ENGINE_LOG = """\
[2026-01-04 10:00:00 TP0] Decode batch, token usage: 0.97, #queue-req: 12
[2026-01-04 10:00:01 TP1] Scheduler hit an exception: Traceback
torch.OutOfMemoryError: CUDA out of memory
fa3 backend is not available, falling back to triton
"""
ALERT = """{"alerts": [{"status": "firing", "labels": {"alertname": "Slow", "job": "chat"},
"annotations": {"summary": "TTFT is high"}, "startsAt": "2026-01-04T10:00:00Z"}], "truncatedAlerts": 0}"""
CLAUDE = """\
{"type": "assistant", "message": {"model": "m", "content": [{"id": "1", "name": "Bash", "input": {"command": "ls"}}]}}
{"type": "result", "subtype": "success", "is_error": true, "result": "no", "total_cost_usd": 0.5, "modelUsage": \
{"m": {"inputTokens": 5, "outputTokens": 2}}}"""
CODEX = """\
{"type": "item.started", "item": {"type": "command_execution", "command": "bash -lc 'ls -l'"}}
{"type": "turn.completed", "usage": {"input_tokens": 5, "cached_input_tokens": 1, "output_tokens": 2}}"""
AMD = """[{"gpu": 0, "usage": {"gfx_activity": {"value": 0}}, "mem_usage": {"used_vram": {"value": 283, "unit": "MB"},
"total_vram": 196592}, "asic": {"market_name": "MI300X"}, "process_list": [{"process_info": {"pid": 7}}]}]"""
ROCM = '{"card0": {"GPU use (%)": "0", "VRAM Total Memory (B)": "21458059264", "Card series": "Radeon"}}'
DCGM = 'DCGM_FI_DEV_FB_USED{gpu="0",UUID="GPU-0",modelName="A30"} 4\nDCGM_FI_DEV_FB_FREE{gpu="0",UUID="GPU-0"} 24000\n'
TABLE = 'name,input_len,ttft p99 (ms),output_throughput,runtime.args.page-size\na,4K,12.5,"1,234.5",64\nb,1024,9,88,1\n'
GATES = ["ttft.p99 <= 800ms", "e2e.mean <= +10%", "error_rate < 0.5 %"]
REPLY = "<think>1</think>The answer is (B), so \\boxed{\\frac{1,234}{5}}.\n#### 246.8"


def task(text):
    return isinstance(points.read_document(saved(text)).data, dict) and examples.contract(text)


PARSERS = {
    "a Point": (lambda text: points.to_point(points.read_document(saved(text)).data), [examples.CHAT]),
    "a Task": (task, [TASK]),
    "forge.yaml": (lambda text: forge.read_settings(saved(text), ["sglang"]), [SETTINGS]),
    "a Skill": (
        lambda text: item_of({"TOOL.md": File(text.encode())}, Path("a")),
        ['---\nname: a\ndescription: "It does."\ncommand: sh "a b"\nmetadata: {protected: true}\n---\nText\n'],
    ),
    "gates": (lambda text: (watch.parse_watch([text]), gates.threshold(text, "ms")), GATES),
    "durations": (lambda text: units.show_duration(units.seconds(text)), ["90s", "1.5 h"]),
    "dimensions": (
        lambda text: points.change(POINT, POINT, [text]),
        ["runtime.args.page_size=[1, 64]", "topology.roles.server.tp=1", 'runtime.env.A="b"', "accelerator.count=4"],
    ),
    "launch scripts": (
        lambda text: points.to_point(capture.from_script(saved(text)).data | {"scenario": SCENARIO}),
        [SCRIPT, "vllm serve m -tp 2 --max-model-len 4096", "llama-server -m m.gguf -c 512 -np 2"],
    ),
    "launch commands": (lambda text: capture.from_info({"launch_command": text}), [LAUNCH]),
    "the Guard": (
        lambda text: decide.command(text, "/w", POLICY),
        [SCRIPT, *(line[3:] for line in (TESTS / "guard/forbidden.txt").read_text().splitlines())],
    ),
    "placeholders": (lambda text: commands.fill(text, {"image": "a b"}), ["./roll {image} | jq '{a}'"]),
    "secrets": (secrets.redact, ['--api-key abcdefgh12 https://a:b@c/d {"password": "x"} hf_' + "aB" * 17]),
    "prompts": (
        lambda text: datasets.read_prompts(text.encode(), "d"),
        ['Title\nid;prompt\n1;"a;\nb"\n', '{"prompt": "a", "id": 1}\n{"text": 2}\n'],
    ),
    "questions": (
        quiz,
        [
            "question,choices,answer\nq,\"['a', 'b']\",B\n",
            "q,one,two,three,four,C\n",
            '{"question": {"stem": "q", "choices": [{"label": "A", "text": "a"}, {"label": "B", "text": "b"}]}, '
            '"answerKey": "B"}',
        ],
    ),
    "replies": (
        lambda text: [scoring.is_right(text, "246.8", how, "abc") for how in (None, "numeric", "exact", "choice")],
        [REPLY, "It is 1,234.5 or B."],
    ),
    "results": (results, [*map(json.dumps, (SGLANG, VLLM, AIPERF, GUIDELLM))]),
    "tables of results": (results, [AIPERF_CSV, TABLE]),
    "alerts": (lambda text: alertmanager.read(text.encode(), "a", "alert", {}, "chat"), [ALERT]),
    "chat streams": (stream, [SSE]),
    "metrics": (lambda text: telemetry.from_samples(telemetry.parse(text.encode(), telemetry.NAMES) or []), [METRICS]),
    "nvidia-smi": (
        lambda text: nvidia.read(Answer(text), Answer(text)),
        ["0, GPU-a, 81559, 4, 0, 31, P0, NVIDIA H100\nGPU-a, 12\nUnable to determine the device handle for GPU 1\n"],
    ),
    "amd-smi": (lambda text: amd.read_amd_smi(*[Answer(text)] * 4), [AMD]),
    "rocm-smi": (lambda text: amd.read_rocm_smi(Answer(text)), [ROCM]),
    "DCGM": (lambda text: dcgm.read(Answer(text)), [DCGM]),
    "ps": (lambda text: runtimes.read(text, {8: ["0"]}), [" 7 1 S me python3 -X a -m vllm\n 8 7 R me sglang::x\n"]),
    "traces": (lambda text: summary.summarise(saved(text), Progress()), [TRACE]),
    "engine logs": (
        lambda text: (engine_logs.sightings(text.encode(), "l"), fallbacks.fallback(text.split("\n"), ["fa3"])),
        [ENGINE_LOG],
    ),
    "Claude Code": (transcript(claude.AGENT), [CLAUDE]),
    "Codex": (transcript(codex.AGENT), [CODEX]),
    "filters": (lambda text: (filters.where(text), filters.metric(text)), ["ttft.p99<800", "input_len >= 4096"]),
    "searches": (
        lambda text: (words.terms(text), words.wanted(text), words.snippet_for(text, 40)(text), words.matcher(text)),
        ['why did we drop "EP" for DeepGEMM fp8_e4m3 预填充?'],
    ),
    "globs": (lambda text: globs.matcher([text])("srt/layers/moe/a.py"), ["./srt/**/mo?/*.py"]),
    "patches": (
        lambda text: patch.parse(text.split("\n")),
        ["diff --git a/x b/x\nindex 1..2\n--- a/x\n+++ b/x\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n"],
    ),
    "record logs": (record_log, [(TESTS / "store/format-1/tasks/e9/e95kstc6/d4d2mt5t.jsonl").read_text()]),
    "the wire": (frames, [wire.encode(wire.outcome_of(lambda: "some text")).decode("latin-1")]),
}


@pytest.mark.parametrize("name", PARSERS)
def test_damaged_input_is_read_or_refused_with_a_message(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (parse, samples), rng = PARSERS[name], random.Random(name)
    for sample in samples:
        parse(sample)
    for _ in range(CASES):
        with suppress(ForgeError, Unread):
            parse(damaged(rng.choice(samples), rng))
