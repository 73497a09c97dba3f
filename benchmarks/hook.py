"""A decision of the Safety Guard's hook, as a whole process, beside `python -c pass`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from loops import make_workspace, new_tasks
from timing import IFORGE, print_table, run

COMMANDS = {
    "a short command": "git status",
    "a refusal, four wrappers deep": "cd engine && timeout 60 ssh gpu \"docker exec dev bash -c 'git -C /src push'\"",
    "a script of 50 lines": "\n".join(
        f"python bench.py --batch {n} --out out/{n}.json | tee log{n}" for n in range(50)
    ),
}


def milliseconds(argv, stdin=b""):
    began = time.perf_counter()
    done = subprocess.run(argv, input=stdin, capture_output=True)
    assert b"does not answer" not in done.stderr
    return 1000 * (time.perf_counter() - began)


def as_the_agent():
    """It stands where Claude Code would, in the sandbox, and runs the hook from the settings that it is given."""
    hook = json.loads(sys.argv[sys.argv.index("--settings") + 1])["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    rows = []
    for label, command in COMMANDS.items():
        call = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": command}}
        stdin = json.dumps(call | {"cwd": str(Path.cwd())}).encode()
        pairs = [
            (milliseconds(["sh", "-c", hook], stdin), milliseconds([sys.executable, "-c", "pass"])) for _ in range(101)
        ]
        ours, bare = map(median, zip(*pairs, strict=True))
        rows.append([label, f"{ours:.1f}", f"{bare:.1f}", f"{ours / bare:.1f}"])
    Path("rows.json").write_text(json.dumps(rows))


def main():
    with tempfile.TemporaryDirectory() as place:
        root = make_workspace(Path(place).resolve())
        agent = {"runtime": "claude", "command": f"{sys.executable} {Path(__file__).resolve()}", "stall_blocks": 1}
        (root / "forge.yaml").write_text(
            json.dumps({"agents": {"timer": agent | {"env": {"CLAUDE_CONFIG_DIR": f"{place}/own"}}}})
        )
        (task_id,) = new_tasks(root, 1, 1)
        subprocess.run([IFORGE, "run", task_id], cwd=root, env={"PATH": os.defpath, "HOME": place}, capture_output=True)
        rows = json.loads(Path(run(root, IFORGE, "task", "path", task_id), "rows.json").read_text())
    print_table(["Decision on", "ms", "`python -c pass`, ms", "Ratio"], rows)


if __name__ == "__main__":
    as_the_agent() if sys.argv[1:] else main()
