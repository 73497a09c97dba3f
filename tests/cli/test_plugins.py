"""examples/plugin, on the path with the entry points that it declares."""

import os
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"
AGENT = """\
echo "STEP: asked for four words"
echo "USD: 0.25"
iforge task set {task} runtime.args.words=4 && iforge block end {task} --handoff Done. --candidate "Four words."
"""


@pytest.fixture
def site(workspace, tmp_path):
    """What pip would make of it."""
    project, folder = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"], tmp_path / "site"
    shutil.copytree(EXAMPLE / "iforge_example", folder / "iforge_example")
    (info := folder / "iforge_example.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n")
    points = [(group, *point) for group, named in project["entry-points"].items() for point in named.items()]
    (info / "entry_points.txt").write_text("".join("[{}]\n{} = {}\n".format(*point) for point in points))
    workspace.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    return folder


def uninstall(workspace):
    workspace.env.pop("PYTHONPATH")


def change(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_all_four_work_together_on_a_node_and_their_records_open_without_them(workspace, site, node_tools, tmp_path):
    (tmp_path / "node").mkdir()
    (tmp_path / "node" / "tools").symlink_to(node_tools)
    where = ("--folder", tmp_path / "node", "--python", os.path.realpath(sys.executable))
    workspace("node", "add", "pool", "--launcher", "spare", "--model", "cpu", *where)
    task = workspace.json("task", "new", EXAMPLE / "task.yaml")[0]["id"]
    workspace.write("agent.sh", AGENT.format(task=task))
    workspace.write("forge.yaml", "agents: {mine: {runtime: tagged, command: sh agent.sh}}")
    workspace("run", task, "--agent", "mine")
    assert workspace.json("task", "steps", task) == ["asked for four words"]

    uninstall(workspace)
    shown = workspace.json("task", "show", task)
    verdict = shown["verdict"]
    assert shown["state"] == "verified" and [room["node"] for room in verdict["rooms"]] == ["pool"]
    assert [(gate["expr"], gate["candidate"]) for gate in verdict["gates"]] == [
        ("brief.words <= 5", 4),
        ("brief.short >= 0.9", 1),
    ]
    assert sorted(verdict["tools"]) == ["iforge-example@1.0", "parrot@1.0"]
    assert shown["contract"]["verification"]["brief"]["settings"] == {"limit": 5, "prompts": 8}
    assert "STEP: asked for four words" in workspace.json("task", "steps", task)
    assert "brief.words" in workspace("report", task, "--format", "markdown")
    workspace.write("forge.yaml", "")
    assert [(node["name"], node["state"]) for node in workspace.json("node", "status")] == [("pool", "free")]
    assert 'unknown launcher "spare"' in workspace("node", "claim", "pool", "--task", workspace.task(""), code=2)
    assert task in workspace("journal", "retract", "--tool", "iforge-example@1.0", "--reason", "Wrong.", "--dry-run")


def test_a_check_passes_only_by_the_judge_and_only_in_the_version_that_froze(workspace, site):
    check, metadata = site / "iforge_example/check.py", site / "iforge_example.dist-info/METADATA"
    change(check, "NEEDS_SERVER = True", "NEEDS_SERVER = False")
    source = check.read_text()
    text = "verification:\n  brief:\n    kind: plugin\n    name: brevity\n    settings: {limit: 5}\n"
    gates = "acceptance: [brief.short >= 0.9]\n"
    workspace.write("bad.yaml", "title: T\ntype: custom\ngoal: G\n" + text.replace("limit", "limt"))
    assert 'bad.yaml:8: unknown key "limt"' in workspace("task", "new", "bad.yaml", code=2)
    workspace.write("good.yaml", "title: T\ntype: custom\ngoal: G\n" + text + gates)
    for fault, said in (("del Settings", "has no Settings"), ("METRICS['x'] = Metric('', -1, True)", "higher must be")):
        check.write_text(f"{source}\n{fault}\n")
        assert said in " ".join(workspace("task", "new", "good.yaml", code=2).split())
    check.write_text(source)
    task = workspace.task(text + "    tool: mine@9\n    metrics: {short: {better: -1}}\n" + gates)

    def verify(body, code, task=task):
        check.write_text(f"{source}\ndef measure(settings, arm, *_):\n    {body}\n")
        return " ".join(workspace("verify", task, "--again", code=code).split())

    compared = workspace.task(text + "acceptance: [brief.words <= -30%]")
    assert "-50.0%" in verify("return {'words': 8 if arm.name == 'baseline' else 4, 'short': [1]}", 0, compared)
    assert "50" in verify("return {'words': 1, 'short': [1, 0], 'verdict': 'pass'}", 1)
    assert "It is too long." in verify("raise ForgeError('It is too long.')", 1)
    assert "short must be scores from 0 to 1" in verify("return {'words': 1, 'short': [7]}", 4)
    assert "broke: SystemExit" in verify("raise SystemExit(0)", 4)
    assert "cannot be loaded: ModuleNotFoundError" in verify("pass\nimport a_library_that_it_needs", 4)
    change(metadata, "Version: 1.0", "Version: 1.1")
    assert "needs iforge-example@1.0: iforge-example@1.1 is installed" in verify("return {}", 4)
    uninstall(workspace)
    assert 'needs iforge-example@1.0: unknown check "brevity"' in verify("return {}", 4)
