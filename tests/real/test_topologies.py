import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.examples import point
from support.installed import cached

from inferforge.engines.preview import check_topology, preview
from inferforge.ops.freezing import read_point

pytestmark = pytest.mark.real

PROFILES = Path(__file__).parents[2] / "examples/profiles"
PD = """
model: {{id: smol, path: {model}}}
scenario: {{traffic: {{input_len: 32, output_len: 8, concurrency: 4, requests: 4}}}}
topology:
  architecture: pd
  roles:
    prefill: {{}}
    decode: {{args: {{max-running-requests: 8, disaggregation-decode-retraction-backup: cpu_tensor}}}}
runtime:
  python: {python}
  args:
    dtype: float32
    attention-backend: torch_native
    max-total-tokens: 2048
    disable-overlap-schedule: true
    disaggregation-transfer-backend: mooncake_tcp
    sleep-on-idle: true
    api-key: ${{SERVER_KEY}}
  env:
    PYTHONPATH: {path}
    DEMO_QUICK_START: 1
    HF_HUB_OFFLINE: 1
    OMP_NUM_THREADS: 1
    SGLANG_PYSPY_DUMP_BEFORE_CRASH: 0
    SGLANG_CUDA_COREDUMP_BEFORE_CRASH: 0
    SGLANG_DISAGGREGATION_ALL_CP_RANKS_TRANSFER: 1
  startup_timeout: 10m
accelerator: {{model: cpu}}
"""


@pytest.fixture(scope="session")
def disaggregation(sglang_python):
    """A folder with the KV transfer engine and the router. Mooncake also needs libibverbs."""
    packages = ["mooncake-transfer-engine-non-cuda==0.3.13.post1", "sglang-router==0.3.2"]
    pip = [sglang_python, "-m", "pip", "install", "--quiet", "--no-deps"]
    return cached("disaggregation", [*pip, *packages, "--target"], sys.version)


@pytest.mark.long
def test_real_prefill_decode_and_router_are_started_from_a_point_and_measured(
    real, sglang_python, model, disaggregation
):
    real.env["SERVER_KEY"] = "sk-0123456789"
    real.write("pd.yaml", PD.format(model=model, python=sglang_python, path=disaggregation))
    try:
        up = real.json("deploy", "pd.yaml")
        assert [up["settings"][f"{role}.disaggregation_mode"] for role in ("prefill", "decode")] == [
            "prefill",
            "decode",
        ]
        traffic = ("--input-len", 32, "--output-len", 8, "--concurrency", 4, "--requests", 4)
        metrics = real.json("bench", up["url"], "--api-key-env", "SERVER_KEY", *traffic)["metrics"]
        assert (metrics["error_rate"], metrics["output_tokens"]) == (0, 32) and metrics["output_throughput"] > 0
        logs = {role: real("logs", "pd", "--role", role, "-n", 1000) for role in ("prefill", "decode")}
        assert all(log.count('"POST /v1/chat/completions HTTP/1.1" 200') >= 5 for log in logs.values())
        assert "Prefill batch" in logs["prefill"] and "Prefill batch" not in logs["decode"]
        assert "sk-0123456789" not in str(logs)
    finally:
        real("stop", "pd")


def test_sglang_and_its_router_accept_every_command_line(sglang_python, disaggregation):
    points = {path.stem: read_point(path) for path in PROFILES.glob("*.yaml")}
    points["epd"] = point("""
model: {id: Qwen/Qwen3-VL-8B-Instruct, modalities: [text, image]}
topology:
  architecture: epd
  roles: {encoder: {replicas: 2}, prefill: {tp: 4, replicas: 2}, decode: {tp: 16, attn_dp: 4, nodes: 2}}
  router: {args: {prefill_policy: round_robin}}
runtime: {args: {api-key: "${KEY}"}}
accelerator: {model: H20}""")
    points["replicas"] = point("topology: {roles: {server: {tp: 8, replicas: 2, nodes: 2}}}\naccelerator: {model: H20}")
    commands = {}
    for name, at in points.items():
        check_topology(at)
        commands |= {f"{name} {part.name}": (launch.shell.split()[3], launch.args) for part, launch in preview(at)}
    done = subprocess.run(
        [sglang_python, Path(__file__).with_name("parse_sglang.py")],
        input=json.dumps([*commands.values()]),
        env=os.environ | {"PYTHONPATH": str(disaggregation), "SGLANG_USE_CPU_ENGINE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-2000:]
    parsed = dict(zip(commands, json.loads(done.stdout.splitlines()[-1]), strict=True))

    def settings(part, names):
        return [parsed[part][name] for name in names.split()]

    shape = "disaggregation_mode pp_size tp_size attn_cp_size attn_dp_size ep_size nnodes node_rank"
    assert settings("prefill-short prefill-rank-1", shape) == ["prefill", 2, 8, 8, 1, 1, 2, 1]
    assert settings("prefill-long prefill-rank-3", shape) == ["prefill", 4, 8, 8, 1, 1, 4, 3]
    assert settings("decode-low-latency decode-rank-0", shape) == ["decode", 2, 8, 1, 1, 1, 2, 0]
    assert settings("decode-high-throughput decode-rank-3", shape) == ["decode", 1, 32, 1, 32, 32, 4, 3]

    def url(part):
        return "http://{}:{}".format(*settings(part, "host port"))

    assert settings("epd prefill-1", "language_only encoder_urls") == [
        True,
        [url("epd encoder-0"), url("epd encoder-1")],
    ]
    prefills = [[url(f"epd prefill-{n}"), parsed[f"epd prefill-{n}"]["disaggregation_bootstrap_port"]] for n in (0, 1)]
    assert settings("epd router", "prefill_urls decode_urls") == [prefills, [url("epd decode-rank-0")]]
    assert parsed["replicas router"]["worker_urls"] == [url("replicas server-0"), url("replicas server-1")]
