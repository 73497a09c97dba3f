import re
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.coding import TASK

from inferforge.loop.brief import MAX_BYTES, brief
from inferforge.tasks import planning
from inferforge.tasks.contract import SubTarget, TaskType
from inferforge.tasks.events import BlockResult, Clarified, Closed, Opened, Reported, Routing, Told
from inferforge.tasks.life import Actor
from inferforge.workspace.root import Workspace


def test_the_brief_stays_within_its_size_however_long_the_task_runs(coding):
    long = "長い文 " * 3000
    task_id = coding.task(
        TASK.replace("{repos", f"{{notes: [{', '.join([long] * 9)}], repos") + f"constraints: [{long}]"
    )
    coding("task", "path", task_id)
    workspace, sizes = Workspace(coding.root), []
    result = BlockResult(f"## Contract\n{long}", SubTarget(long, long))
    block = [Opened(long, long, Routing("a", "b")), Reported(result), Closed(long), Told(long), Clarified(long)]
    for count in (20, 80):
        text = brief(workspace, workspace.store.append(task_id, Actor("person"), *block * count))
        sizes.append(len(text.encode()))
    assert sizes[0] <= sizes[1] <= min(sizes[0] + 50, MAX_BYTES)
    assert "Gate: unit.speed >= 42" in text and "Block 101. Sub-target" in text and text.count("\n## Contract") == 1


@given(st.sampled_from(planning.TIERS), st.sets(st.sampled_from(planning.TIERS)))
def test_a_missing_tier_falls_back_on_a_stronger_model_before_a_weaker(tier, present):
    stronger = [each for each in planning.TIERS[planning.TIERS.index(tier) :] if each in present]
    expected = stronger[0] if stronger else max(present, key=planning.TIERS.index, default=None)
    assert planning.model_for(tier, {each: each for each in present}) == expected


def test_every_type_has_a_draft_that_freezes_with_its_own_playbook(workspace):
    for kind in get_args(TaskType):
        assert workspace.json("task", "new", "--type", kind)["draft"].count("#") > 3
    assert "the title is still the draft's" in workspace("task", "new", "code-task.yaml", code=2)
    for path in workspace.root.glob("*-task.yaml"):
        path.write_text(path.read_text().replace(": TODO ", ": "))
    tasks = workspace.json("task", "new", *workspace.root.glob("*-task.yaml"))
    assert {task["type"] for task in tasks} == set(get_args(TaskType))
    books = {re.search("## Playbook\n(.{1000})", workspace("task", "context", t["id"]), re.DOTALL)[1] for t in tasks}
    assert len(books) == 9
    assert "exists" in workspace("task", "new", "--type", "code", code=2)


def test_a_workspace_overrides_and_adds_playbooks_and_a_task_keeps_the_one_it_froze(workspace):
    workspace.write("playbooks/Code.md", "\ufeffOur way.\r\n")
    workspace.write("playbooks/moe.md", "---\nfirst: {sub_target: Profile the router, exit_condition: Done}\n---\n")
    usual, added = workspace.task(""), workspace.task("playbook: moe")
    workspace.write("playbooks/Code.md", "---\n\nfrist: x\n---\nAnother way.")
    assert "## Playbook\nOur way.\n" in workspace("task", "context", usual)
    assert "Our way." in (text := workspace("task", "context", added)) and "Sub-target: Profile the router" in text
    assert 'Code.md:3: unknown key "frist"' in workspace("task", "new", "task.yaml", code=2)


@pytest.mark.parametrize(
    ("report", "says"),
    [
        ("Fast.\nSee [run 2].", "report.md:2: [run 2]: Task {} has 1 recorded runs"),
        ('It reached [run 1: "12.5 tok/s"].', "did not print those words"),
        ("As in [run 1, 2].", "write it like [run 3]"),
        ("As in [task abcd2345].", 'there is no Task "abcd2345"'),
        ("", "report.md is empty"),
    ],
)
def test_a_document_is_reviewed_only_once_its_citations_hold(coding, report, says):
    write = "cp $NOTES/{} report.md; end --candidate report"
    coding.agent(
        "iforge exec $IFORGE_TASK -- echo 412.5 tok/s; " + write.format(1),
        write.format(2),
        forge={"guard": {"reviewers": []}},
    )
    (coding.notes / "1").write_text(report)
    (coding.notes / "2").write_text('It reached [Run 1: "412.5\ntok/s"]. [Run it] again.')
    coding.write("r.yaml", "{title: T, type: research, goal: G}")
    task_id = coding.json("task", "new", "r.yaml")[0]["id"]
    assert coding.json("run", task_id, code=5)[0]["waits_for"] == "approval"
    assert says.format(task_id) in coding.brief(task_id, 2)
    coding("approve", task_id)
    (task,) = coding.json("run", task_id)
    assert task["verdict"]["notes"] == ['[Run 1: "412.5 tok/s"] is `echo 412.5 tok/s` (exit 0)']
    assert len(coding.launches()) == 2
