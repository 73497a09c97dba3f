"""A day's work that uses every command and MCP tool, on the simulated engine and production of examples/project.

`do(command, *arguments)` runs and times one command, and returns its output. It must exit with `code`.
"""

import json
import re
import shutil
import sys
from pathlib import Path

from timing import IFORGE, run

EXAMPLES = Path(__file__).parents[1] / "examples"
sys.path.insert(0, str(EXAMPLES / "project"))
import run as project  # noqa: E402

SERVICE, BATCH = "high-throughput-decode", "runtime.env.MAX_BATCH"
POINT, OTHER = f"points/{SERVICE}.yaml", "points/low-latency-decode.yaml"
COST = {"cost": {"kind": "command", "repo": "engine", "run": "python3 cost.py", "files": ["cost.py"]}}
CODE = {
    "title": "Batch more requests",
    "type": "code",
    "goal": "Lower TPOT with larger batches.",
    "context": {"point": POINT, "repos": ["engine"]},
    "scope": {"may_change": {BATCH: [256, 1]}},
    "verification": COST,
    "budget": {"blocks": 9},
    "acceptance": ["cost.tpot_ms <= -10%"],
}
TOOL = "---\nname: count\ndescription: Count the files. Use it to see a worktree's size.\ncommand: ls\n---\n"
TRACE = [{"ph": "X", "cat": "kernel", "name": f"k{n % 9}", "pid": 0, "tid": 7, "ts": n, "dur": 1} for n in range(999)]
REASON = ("--reason", "For the benchmark.")


def set_up(folder, port):
    """Its planner drafts one workstream, with one idea."""
    (folder / "skills/count").mkdir(parents=True)
    (folder / "skills/count/TOOL.md").write_text(TOOL)
    project.set_up(folder, port)
    settings = (folder / "forge.yaml").read_text()
    (folder / "forge.yaml").write_text(settings.replace("guard:", "  idle: {runtime: claude, command: 'true'}\nguard:"))
    with (folder / "drafts.py").open("a") as file:
        file.write(f"WORKSTREAMS = { ({SERVICE: ('tpot', {'Batch more requests': {'MAX_BATCH': [256]}})}) }\n")
    (folder / "task.yaml").write_text(json.dumps(CODE))
    (folder / "trace.json").write_text(json.dumps({"traceEvents": TRACE}))
    (folder / "serve.sh").write_text("python3 -m sglang.launch_server --model-path Qwen/Qwen3-8B --tp 2\n")
    (folder / "model").mkdir()
    (folder / "model/config.json").write_text("{}")
    (folder / "model/model.safetensors").write_bytes(bytes(1 << 20))
    shutil.copy(EXAMPLES / "published/pp2.csv", folder)
    run(folder, "git", "clone", "--quiet", "--bare", "stack/engine", "upstream.git")
    run(folder / "stack/engine", "git", "remote", "add", "upstream", folder / "upstream.git")


def ids(text):
    return re.findall(r"(?m)^([a-z][a-z0-9]{7})  ", text)


def new(folder, count=1, **fields):
    """Tasks to work on, untimed."""
    (folder / "more.yaml").write_text("\n---\n".join([json.dumps(CODE | fields)] * count))
    return ids(run(folder, IFORGE, "task", "new", "more.yaml"))


def looking(do, old):
    for words in ("--help", "status", "doctor", "task list", "task list --all", "graph ready"):
        do(words)
    for words in ("graph show", "journal stats", "journal wiki", "skill list", "skill history", "service"):
        do(words)
    do("graph show ID", old)
    do("graph why", old)
    do("graph check", code=None)  # the generated Releases import no Evaluation
    do("journal search", "why was chunked prefill dropped")
    do("journal search --where", "accelerator.model=H20", "--metric", "ttft.p99<800ms", "--outcome", "rejected")
    do("journal stats --since", "30d")
    do("skill show", "fair-benchmark")
    do("skill check")
    do("capability --scan")
    do("completion", "bash")
    do("schema", "task")
    do("init")


def points(do, name):
    do("point capture", "serve.sh", "--accelerator", "H100", "-o", f"{name}.yaml")
    do("point check", POINT)
    do("point show", POINT)
    do("point diff", POINT, OTHER)
    url = re.search(r"http://[\d.:]+", do("deploy", POINT, "--name", name))[0]
    do("bench", url, "--input-len", 8, "--output-len", 2, "--concurrency", 4, "--requests", 8)
    do("logs", name)
    do("stop", name)
    do("ab", POINT, "--set", f"{BATCH}=256", "--gate", "tpot.mean <= -10%")
    do("profile", "trace.json")
    do("weights", "./model")
    do("repo add", name, "upstream.git")
    for words in ("repo list", "repo status", "repo sync"):
        do(words)


def a_task(do, folder):
    [task] = ids(do("task new", "task.yaml"))
    do("task path", task)
    do("block open", task, "Try a batch of 256.", "--exit", "It is measured.")
    do("task set", task, f"{BATCH}=256")
    do("exec", task, "--repo", "engine", "--", "python3", "cost.py")
    do("tool", task, "count")
    do("task output", task, 1)
    do("guard explain", "--task", task, "ls")
    do("block close", task, "It looks faster.")
    for words in ("task tell", "task clarify"):
        do(words, task, "Mind the memory.")
    for words in ("task pause", "task resume", "build", "task diff", "task context", "verify --plan", "verify"):
        do(words, task)
    for words in ("task show", "task evidence", "task deliverable", "report", "task accept", "reproduce", "clean"):
        do(words, task)
    do("journal note", "Large batches pay here.", "--evidence", f"[task {task}]")
    do("journal compare", task)
    do("journal retract", task, *REASON)
    do("journal import", "pp2.csv", "--title", task, "--set", f"runtime.version={task}")


def steering(do, folder):
    a, b, c, d, e, f = new(folder, 6)
    do("graph link", a, b)
    do("graph unlink", a, b)
    said = do("graph constrain", "Stay under 70 GB.", "--workstream", "stream-0-0", *REASON)
    do("graph lift", re.search(r"\b[a-z][a-z0-9]{7}\b", said)[0], *REASON)
    do("task extend", a, "--blocks", 1)
    do("exec", a, "--", "true")
    proposal = re.search(r"p-\w+", do("graph propose", a, "--drop", b, *REASON, "--evidence", "[run 1]"))[0]
    do("graph proposals")
    do("deny", proposal, *REASON)
    do("graph drop", b, *REASON)
    do("task handoff", a, *(f"--{name}=Nothing." for name in ("done", "state", "judgments", "questions", "start")))
    [a] = ids(do("task continue", a))
    [a] = ids(do("task supersede", a, "task.yaml"))
    do("task abandon", a)
    do("task set", c, f"{BATCH}=1")
    do("task deliver", c, code=1)
    do("task reject", c, *REASON)
    do("run", d)
    Path(run(folder, IFORGE, "task", "path", e), "engine/notes.txt").write_text("A change.")
    do("repo push", e, "--remote", "upstream")
    do("shell", e, "--agent", "idle")
    do("block end", e, "--handoff", "Nothing yet.", "--question", "Which batch?")
    do("node add", f, "--launcher", "local", "--gpus", 0)
    for words in ("node collect", "node status", "node cleanup"):
        do(words, f)
    do("node claim", f, "--task", f)
    do("node release", f, "--task", f)
    do("node remove", f)
    do("capability", code=3)  # its agent knows no better than to stall


def to_production(do, folder):
    [plan, *_] = ids(do("graph plan", "Serve high-throughput decode faster.", "--repo", "engine", code=None))
    do("task steps", plan)
    do("graph drafts", plan)
    study, code, joined, judged, release, look = ids(do("approve", plan))
    for each in (look, release):
        do("task abandon", each)
    do("graph run", study, code, joined, judged, code=None)
    do("graph compare", judged)
    do("task accept", judged)
    do("release", judged, "--service", SERVICE, "--yes")
    do("monitor", SERVICE, "--for", "0.5s")
    do("diagnose", SERVICE, "--for", "0.5s")
    diagnosis = re.search(r"iforge run (\w+)", do("signal", SERVICE, "Replies are slow."))[1]
    do("feedback", diagnosis, "Batches are large.", "--to", judged)
    fix = ids(do("hotfix", SERVICE, "--goal", "Be quicker.", "--may-change", BATCH, "--gate", "tpot.mean <= -5%"))
    do("graph drop", fix[0], *REASON)
    do("task abandon", diagnosis)
    do("rollback", SERVICE, *REASON, "--yes")
    harder = {"type": "evaluation", "context": {"imports": [joined]}, "acceptance": ["cost.tpot_ms <= -99%"]}
    [failing] = new(folder, scope={}, **harder)
    do("verify", failing, code=1)
    do("graph rework", failing, *REASON)


def tools(folder):
    """Each call to the MCP server: a tool, and its arguments."""
    task, other = new(folder, 2)
    yield "task_list", {}
    yield "journal_search", {"query": "why was chunked prefill dropped"}
    yield "task_context", {"task": task}
    yield "task_set", {"task": task, "settings": [f"{BATCH}=256"]}
    yield "exec", {"task": task, "command": "echo 1"}
    yield "run_output", {"task": task, "number": 1}
    for name in ("task_diff", "check", "deploy", "logs", "stop"):
        yield name, {"task": task}
    shutil.copy(folder / "trace.json", run(folder, IFORGE, "task", "path", task))
    yield "profile", {"task": task, "traces": ["trace.json"]}
    yield "propose", {"task": task, "reason": "It is the same.", "evidence": "[run 1]", "drop": other}
    yield "note", {"task": task, "text": "One is one.", "evidence": "[run 1]"}
    yield "end_block", {"task": task, "handoff": "Nothing yet.", "question": "Which batch?"}
