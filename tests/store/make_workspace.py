"""Makes the workspace that is kept for a release: `python tests/store/make_workspace.py OUT.tar.xz`, as root.

It works in namespaces of its own, so that the records name nothing of this machine.
"""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.coding import CHECK, CHECKER, TASK
from support.service import Service
from support.skilled import put
from support.upstream import new_repo

ROOT = Path("/mnt/work")
LEFT_OUT = {".forge", ".mcp.json", ".codex", ".claude", ".agents", "service", "replicas"}
CODER = """\
echo '{"model": "coder-1"}'
end() { iforge block end "$IFORGE_TASK" --handoff "block $IFORGE_BLOCK" "$@"; }
if [ ! -d engine ]; then
  echo 'One Task will do.' > plan.md
  echo '{key: why, title: Find out why, type: research, goal: Why is it slow?}' > tasks.yaml
  end --candidate 'one Task'
elif [ "$IFORGE_BLOCK" = 1 ]; then
  iforge exec "$IFORGE_TASK" -- echo 7 ms
  iforge graph propose "$IFORGE_TASK" --constrain 'No FP4.' --reason 'it is slow' --evidence '[run 1: "7 ms"]'
  echo 41 > engine/speed; end --candidate 'nearly'
else
  echo 42 > engine/speed; end --candidate 'there'
fi
"""
ONWARD = """\
---
{key: merge, title: Merge it, type: integration, goal: Merge., context: {imports: [code]}}
---
{title: Judge it, type: evaluation, goal: Judge., context: {imports: [merge]}}
"""


def iforge(*words, code=0):
    done = subprocess.run([sys.executable, "-m", "inferforge", *words, "--json"], cwd=ROOT, stdout=subprocess.PIPE)
    assert done.returncode == code, (words, done.stdout)
    return json.loads(done.stdout)


def work():
    ROOT.mkdir()
    iforge("init")
    iforge("repo", "add", "engine", str(new_repo(ROOT.parent / "engine", {"speed": "1\n", "check.sh": CHECK})))
    scripts = {"coder": CODER, "checker": CHECKER}
    agents = {name: {"runtime": "command", "command": text} for name, text in scripts.items()}
    Service(ROOT).declare({"agents": agents, "guard": {"reviewers": ["checker"]}})
    code = TASK.replace("context: {", "context: {point: points/prod.yaml, ")
    (ROOT / "task.yaml").write_text(f"key: code\ntitle: Reach 42 更快\ntype: code\ngoal: Be faster.\n{code}{ONWARD}")
    (ROOT / "old.csv").write_text("input_len,output_len,concurrency,output_throughput\n16,16,4,100\n")
    put(ROOT / "skills", "tuning")
    for task in iforge("task", "new", "task.yaml"):
        iforge("run", task["id"], "--agent", "coder")
        iforge("task", "accept", task["id"])
    iforge("approve", iforge("release", task["id"], "--service", "chat", code=5)["id"])
    iforge("approve", iforge("graph", "proposals")[0]["id"])
    iforge("approve", iforge("graph", "plan", "Go on.", "--agent", "coder")["id"])
    iforge("journal", "note", "Speed stops at 42.", "--evidence", "https://example.org/42")
    [imported] = iforge("journal", "import", "old.csv", "--set", "model.id=mock")
    iforge("journal", "retract", imported["id"], "--reason", "Its TTFT is wrong")
    iforge("signal", "chat", "It is slow")
    wish = "--goal", "Admit fewer.", "--may-change", "runtime.args.ttft-ms=40", "--gate", "ttft.p99 <= -30%"
    fix = iforge("hotfix", "chat", *wish)[0]["id"]
    iforge("node", "add", "local")
    iforge("node", "claim", "local", "--task", fix)
    iforge("journal", "wiki")


def kept(entry):
    """As a backup would have it, less what is made again."""
    parts = Path(entry.name).parts
    if {*parts} & LEFT_OUT or entry.name.endswith(".sample") or {"logs", ".git"} <= {*parts}:
        return None
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


if __name__ == "__main__":
    if os.uname().nodename != "example":
        inside = 'hostname example && mount -t tmpfs none /mnt && exec "$@"'
        os.execvp("unshare", ["unshare", "--mount", "--uts", "sh", "-c", inside, "sh", sys.executable, *sys.argv])
    os.environ.update(USER="alice", LOGNAME="alice", HOME="/mnt", XDG_CACHE_HOME="/mnt/cache")
    work()
    with tarfile.open(sys.argv[1], "w:xz") as archive:
        archive.add(ROOT, ".", filter=kept)
