"""Completion, in a real bash with the script that `iforge completion bash` prints."""

import os
import shlex
import sqlite3
import subprocess
import sys
from contextlib import chdir, closing
from pathlib import Path
from unittest.mock import patch

import pytest

from inferforge.cli import COMPLETE
from inferforge.cli.completion import answer
from inferforge.ops import names

ASK = """
compopt() { echo "<$2>"; }  # the real one works only under readline
ask() { COMP_WORDS=(iforge "$@"); COMP_CWORD=$#; COMPREPLY=(); _iforge_completion iforge; echo "${COMPREPLY[*]}"; }
eval "$(iforge completion bash)"
complete -p iforge >/dev/null || exit
"""


@pytest.fixture
def offered(forge, capsys):
    """What fish is told for a line, which ends in the word that is being typed."""

    def ask(line):
        capsys.readouterr()
        asked = {COMPLETE: "fish_complete", "COMP_WORDS": f"iforge {line}", "COMP_CWORD": line.rpartition(" ")[2]}
        with chdir(forge.root), patch.dict(os.environ, forge.env | asked):
            answer()
        out, err = capsys.readouterr()
        assert not err
        return [each.removeprefix("plain,") for each in out.splitlines() if each]

    return ask


def test_bash_completes_commands_options_choices_files_and_tasks(workspace):
    task = workspace.task("")
    lines = ["task sup", "task list --st", "task list --state = ha", "point check x", f"graph link {task[:2]}"]
    script = ASK + "\n".join(f"ask {shlex.join(line.split())}" for line in lines)
    env = workspace.env | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "--norc", "-c", script], cwd=workspace.root, env=env, capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["supersede", "--state", "handed_off", "<default>", task], "")


def test_it_offers_the_names_of_the_workspace(workspace, offered):
    workspace.prepare("init", "--stack", "sglang")
    workspace.prepare("node", "add", "gpu1", "--launcher", "slurm", "--gpus", "8", "--model", "H100")
    workspace.write("forge.yaml", "services: {chat: {}, '$(c)': {}}\nagents: {mine: {runtime: claude}}")
    workspace.write("task.yaml", 'title: "Fast, and\\n\\e[31mright"\ntype: custom\ngoal: G')
    task = workspace.json("task", "new", "task.yaml")[0]["id"]
    [(name, title)] = [each.split("\t") for each in offered("task show ")]
    assert name == task and title.startswith("Fast and") and title.endswith("right") and title.isprintable()
    assert offered(f"run {task} --on ") == offered("node status g") == ["gpu1\tH100"]
    assert offered("repo sync deepg") == offered(f"exec {task} --repo deepg") == ["deepgemm\tstack"]
    assert offered("rollback ") == ["chat"] and offered("graph run --agent ") == ["mine", "claude", "codex"]
    assert offered("graph run --agent=m") == ["--agent=mine"]
    assert offered("node add ") == [] and offered("node add x --launcher k") == ["kubernetes"]
    workspace.write(f"{task[0]}.yaml", "")
    assert offered(f"deploy {task[0]}") == [f"file,{task[0]}"]


def test_it_says_nothing_of_a_fault_and_changes_nothing(forge, offered):
    assert offered("task show ") == offered("run --agent ") == offered("tsak show ") == []
    assert not list(forge.root.iterdir())
    forge.prepare("init")
    task, index = forge.task(""), forge.root / ".forge" / "index.sqlite"
    forge.prepare("task", "list")
    with closing(sqlite3.connect(index, isolation_level=None)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        assert offered("task show ") == [f"{task}\tA Task"]
    index.unlink()
    assert offered("task show ") == [f"{task}\tA Task"] and not index.exists()
    forge.write("forge.yaml", "agents: [")
    assert offered("run --agent ") == offered("task show ../") == []


def test_of_too_many_tasks_it_offers_the_latest(workspace, offered, monkeypatch):
    monkeypatch.setattr(names, "MOST", 2)
    workspace.write("old.yaml", "title: Old\ntype: custom\ngoal: G\n---\n" * 5)
    workspace.write("new.yaml", "title: New\ntype: custom\ngoal: G\n---\n" * 2)
    workspace.prepare("task", "new", "old.yaml", "new.yaml")
    workspace.prepare("task", "list")
    assert [each[9:] for each in offered("task show ")] == ["New", "New"]
