"""A Code Task for agents to work on: `speed` must come to 42, and starts at 1."""

import json

from support.upstream import new_repo

TASK = """\
context: {repos: [engine]}
scope: {paths: [engine/speed]}
verification:
  unit: {kind: command, repo: engine, run: sh check.sh, files: [check.sh]}
acceptance: [unit.speed >= 42]
"""
CHECK = 'grep -qx "[0-9]*" speed || { echo "speed is no number"; exit 1; }\necho "{\\"speed\\": $(cat speed)}"\n'


def add_engine(forge):
    forge("repo", "add", "engine", new_repo(forge.root.parent / "up", {"speed": "1\n", "check.sh": CHECK}))


def configure(forge, notify=None, **agents):
    forge.write("forge.yaml", json.dumps({"agents": agents, "notify": notify}))


def handoffs(task):
    return [block["handoff"] for block in task["blocks"]]
