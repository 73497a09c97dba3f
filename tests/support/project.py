"""The published shape of a project, as examples/project illustrates it."""

import os
import sys
from collections import Counter
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "project"
WORKSTREAMS = {"short-prefill", "long-prefill", "low-latency-decode", "high-throughput-decode"}
TYPES = {"plan": 1, "research": 4, "code": 16, "integration": 5, "evaluation": 7, "release": 4, "online_diagnosis": 1}


def put_iforge_on_path(forge):
    forge.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{forge.env['PATH']}"


def check_shape(forge):
    graph = forge.json("graph", "show")
    tasks = {node["id"]: node for node in graph["nodes"] if node["kind"] == "task"}

    def of(**wanted):
        return [forge.json("task", "show", name) for name, node in tasks.items() if wanted.items() <= node.items()]

    assert len(tasks) == 38 and Counter(node["type"] for node in tasks.values()) == TYPES
    assert {node["workstream"] for node in tasks.values() if node["type"] != "plan"} == WORKSTREAMS
    states = Counter(node["state"] for node in tasks.values())
    assert states == {"verified": 22, "delivered": 5, "rejected": 7, "superseded": 4}
    assert {edge["kind"] for edge in graph["edges"]} == {"handoff", "state", "control"}

    rejected = of(state="rejected")
    for task in rejected:
        assert any(gate["verdict"] == "fail" and gate["candidate"] for gate in task["verdict"]["gates"])

    [constraint] = graph["constraints"]
    assert len(constraint["workstreams"]) == 2 and constraint["evidence"] and "proposal" in constraint["reason"]
    [failed] = [task for task in rejected if task["type"] == "evaluation"]
    assert constraint["gate"] in failed["reason"]
    redone = [e["target"] for e in graph["edges"] if (e["source"], e.get("does")) == (failed["id"], "returns")]
    assert sorted(tasks[each]["type"] for each in redone) == ["code", "evaluation", "integration"]

    releases = of(type="release", state="verified")
    assert {task["contract"]["service"] for task in releases} == WORKSTREAMS
    assert all([len(block["executions"]) for block in task["blocks"]] == [1, 1] for task in releases)
    [joined] = of(type="integration", workstream="short-prefill")
    assert len(joined["changes"]) == 2 and joined["commits"]["candidate"] != joined["commits"]["baseline"]
    live = {name: (forge.root / "live" / f"{name}.rest").read_text() for name in WORKSTREAMS}
    assert '"ttft_ms": 60,' in live["short-prefill"]  # the code and both settings together
    assert '"memory_gb": 62' in live["high-throughput-decode"]  # the Rework's batch, and not the first
