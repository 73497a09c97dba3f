"""A kernel change across two repos, by an agent, on an SSH Node: from a launch script to a reproduced result."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from support.upstream import new_repo

pytestmark = [pytest.mark.long, pytest.mark.skipif(not shutil.which("cc"), reason="this needs a C compiler")]
NORM = """\
#include <math.h>
#include <unistd.h>
int delay_ms = 8;
void norm(const float *x, float *out, int n) {
  double sum = 0;
  if (delay_ms) usleep(1000 * delay_ms);
  for (int i = 0; i < n; i++) sum += x[i] * x[i];
  for (int i = 0; i < n; i++) out[i] = x[i] / sqrt(sum / n);
}
"""
# As in DeepGEMM, the package is at the repo's root, and only its built copy can be imported.
PACKAGE = """\
import ctypes, pathlib
import numpy as np
lib = ctypes.CDLL(str(pathlib.Path(__file__).with_name("norm.so")))
delay_ms = ctypes.c_int.in_dll(lib, "delay_ms").value
def norm(x):
    out = np.empty_like(x)
    lib.norm(ctypes.c_void_p(x.ctypes.data), ctypes.c_void_p(out.ctypes.data), x.size)
    return out
"""
SERVER = """\
import sys
sys.tracebacklimit = 0  # the tests take any traceback for the harness's own
import fastk
OWN_MS = 12
sys.argv += ["--token-ms", str(fastk.delay_ms + OWN_MS)]
"""
SHAPES = "import numpy\ndef inputs(seed): return [(3 * numpy.random.default_rng(seed).standard_normal(64, 'f'),)]\n"
LAUNCH = """\
cd "$(dirname "$0")"
export CUDA_VISIBLE_DEVICES=0,1
nohup python3 -m serve --model tiny \\
  --port "${1:-8000}" 2>&1 | tee log &
"""
AGENT = """\
sed -i 's/delay_ms = 8/delay_ms = 0/' fastk/norm.c; sed -i 's/OWN_MS = 12/OWN_MS = 2/' engine/serve.py
echo '{"handoff": "Neither waits.", "candidate": "Neither waits."}'
"""
TASK = """\
context: {point: point.yaml, repos: [fastk, engine]}
scope: {paths: [fastk/norm.c, engine/serve.py]}
verification:
  norm: {kind: kernel, repo: fastk, baseline: "fastk:norm", inputs: shapes.py, repeats: 8}
  serve: {kind: serving}
acceptance: [norm.time <= -10%, serve.output_throughput >= +10%]
"""


def test_an_agents_kernel_change_in_two_repos_is_verified_on_a_node_after_a_repair(fleet, tmp_path):
    mock = (Path(__file__).parents[1] / "support/mock_engine.py").read_text()
    repos = {"fastk": {"norm.c": NORM, "fastk/__init__.py": PACKAGE}, "engine": {"serve.py": SERVER + mock}}
    for name, files in repos.items():
        fleet.prepare("repo", "add", name, new_repo(tmp_path / name, files))
    recipe = {"build": "cp -r fastk {out} && cc -shared -fPIC norm.c -o {out}/fastk/norm.so -lm", "module": "fastk"}
    agents = {"mine": {"runtime": "command", "command": AGENT}}
    fleet.write("forge.yaml", json.dumps({"agents": agents, "repos": {"fastk": recipe}}))
    fleet.write("shapes.py", SHAPES)
    host = fleet.add("gpu1")
    (host.bin / "python3").write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')  # so it has no numpy
    (host.bin / "python3").chmod(0o755)

    traffic = "--input-len", 16, "--output-len", 8, "--concurrency", 2, "--requests", 2
    said = fleet("point", "capture", fleet.write("serve.sh", LAUNCH), "-o", "point.yaml", *traffic)
    assert "choice of GPUs is left out" in said and "cd " not in (fleet.root / "point.yaml").read_text()
    task_id = fleet.task(TASK)
    greedy = (fleet.root / "point.yaml").read_text().replace("runtime:", "runtime:\n  env: {CUDA_VISIBLE_DEVICES: 0}")
    fleet.write("point.yaml", greedy)
    assert "[G3]" in fleet("task", "new", "task.yaml", code=2)
    assert "No module named 'numpy'" in fleet("run", task_id, code=5)

    (host.bin / "python3").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    fleet.write("forge.yaml", json.dumps({"agents": agents, "repos": {"fastk": recipe | {"build": "false"}}}))
    said = fleet("run", task_id, code=5)
    assert "this Task keeps the recipe that fastk had" in said
    assert "Not yet reviewed: every other gate holds" in said and "INVALID" not in said
    fleet("approve", task_id)
    (task,) = fleet.json("run", task_id)
    assert [len(block["runs"]) for block in task["blocks"]] == [1]  # the repair took no block, and no agent
    assert task["verdict"]["paths"] == ["fastk/norm.c", "engine/serve.py"]
    assert "on gpu1" in fleet("report", task_id, "--format", "markdown")
    assert fleet.json("task", "accept", task_id)["state"] == "delivered"
    assert "The result holds." in fleet("reproduce", task_id) and not fleet.claims()
