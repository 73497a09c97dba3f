"""Points and Contracts for tests of the pure rules."""

from inferforge.config.points import to_point
from inferforge.config.yamlfile import parse
from inferforge.points.convert import convert
from inferforge.points.dimensions import plain
from inferforge.tasks.contract import Draft
from inferforge.tasks.freeze import freeze

CHAT = """
model: {id: Qwen/Qwen3-30B-A3B, weights: bf16}
scenario:
  traffic: {input_len: [1024, 4096], output_len: 256, concurrency: 64, requests: 512}
  slo: [ttft.p99 <= 800ms]
topology: {architecture: colocated, roles: {server: {tp: 2}}}
runtime:
  engine: sglang
  args: {moe-runner-backend: triton}
accelerator: {model: H100, count: 2}
"""


def data(text):
    return parse(text, "example")[0].data


def point(text="{}"):
    """The chat Point, with the layers in `text` in place of its own."""
    return to_point(data(CHAT) | data(text))


def contract(text="{}"):
    draft = {"title": "A Task", "type": "code", "goal": "Go faster.", "context": {"point": plain(point())}}
    return freeze(convert(draft | data(text), Draft), {})
