#!/usr/bin/env python3
"""Take the example project from its goal to four releases: `run.py [FOLDER]`. It needs `iforge` on the PATH."""

import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import production

HERE = Path(__file__).resolve().parent
GOAL = "Serve short and long prefill, and low-latency and high-throughput decode, faster."
NOTICE = "This is an illustration, with a simulated engine and scripted agents. It is not the published data."


def iforge(root, *words, codes=(0,)):
    print(f"\n$ {shlex.join(['iforge', *words])}", flush=True)
    done = subprocess.run(["iforge", *words], cwd=root, stdout=subprocess.PIPE, text=True)
    if "--json" not in words or done.returncode not in codes:
        print(done.stdout, end="", flush=True)
    if done.returncode not in codes:
        sys.exit(f"That was not expected. Look around in {root}, with: iforge status")
    return done.stdout


def set_up(root, port):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(HERE / "workspace", root, ignore=ignore, dirs_exist_ok=True)
    (root / "forge.yaml").write_text((root / "forge.yaml").read_text().replace(":PORT", f":{port}"))
    engine = shutil.copytree(HERE / "engine", root / "stack/engine", ignore=ignore)
    who = ["-c", "user.name=example", "-c", "user.email=example@example.invalid", "-c", "commit.gpgsign=false"]
    for words in (["init", "-qb", "main"], ["add", "."], [*who, "commit", "-qm", "Add the simulated engine"]):
        subprocess.run(["git", *words], cwd=engine, check=True)
    iforge(root, "init")
    iforge(root, "repo", "add", "engine", "stack/engine")
    for point in sorted((root / "points").iterdir()):  # what production runs at first
        subprocess.run(["./roll.py", point.stem, "100", point, "main"], cwd=root, check=True, stdout=subprocess.DEVNULL)


def pass_gates(root, waiting):
    """All that the person does. A proposal comes first, as it may change what the others are worth."""
    for each in [each for each in waiting if each["type"] == "proposal"] or waiting:
        words = each["next"].partition(",")[0].split()[1:]
        if words[:-1] not in (["approve"], ["task", "accept"]):
            sys.exit(f"Task {each['id']} waits for more than a gate: {each['reason']}")
        iforge(root, *words)


def carry_out(root, *options):
    iforge(root, "graph", "plan", GOAL, "--repo", "engine", codes=(0, 5))
    while waiting := json.loads(iforge(root, "graph", "run", *options, "--json", codes=(0, 5)))["needs_you"]:
        pass_gates(root, waiting)


def main():
    root = Path(sys.argv[1] if sys.argv[1:] else tempfile.mkdtemp(prefix="iforge-project-")).resolve()
    if root.exists() and any(root.iterdir()):
        sys.exit(f"{root} is not empty. Name a new folder.")
    print(NOTICE)
    with production.serving(root / "live") as port:
        set_up(root, port)
        carry_out(root)
    iforge(root, "graph", "show")
    print(f"\n{NOTICE}\nIts records are in {root}. Ask there: iforge graph why ID")


if __name__ == "__main__":
    main()
