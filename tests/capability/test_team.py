"""A Capability Task that passes from one clone to another."""

import pytest
from support.colleagues import colleague, share
from support.skilled import put

from inferforge.loop import blocks
from inferforge.workspace.root import Workspace


def begun(lab, team):
    """A Task that rewords one Skill, and a colleague's Lab."""
    task_id, skills = lab.begin()
    put(skills, "spare", "Reworded.")
    lab.decide(task_id, {"decision": "update", "names": ["spare"]})
    share(lab.forge, team)
    forge = colleague(lab.forge, team)
    return task_id, type(lab)(forge=forge, root=forge.root, workspace=Workspace(forge.root))


def test_a_replay_changes_hands_with_its_task_and_anyone_reproduces_it(lab, team, monkeypatch):
    lab.refer()
    task_id, bob = begun(lab, team)
    with monkeypatch.context() as crash, pytest.raises(ZeroDivisionError):
        crash.setattr(blocks, "conclude", lambda *_: 1 / 0)
        lab("verify", task_id)
    lab("sync")
    bob("sync", task_id, "--take-over")
    assert "without the change: 1 of 1 passed" in bob.reviewed(task_id) and len(bob.replays) == 2
    lab("sync")
    lab("reproduce", task_id)
    assert len(lab.replays) == 4


def test_a_colleagues_successor_has_its_work_on_the_skills(lab, team):
    task_id, bob = begun(lab, team)
    text = "title: Again\ntype: capability\ngoal: G\nverification: {decisions: {kind: decisions}}\n"
    successor = bob("task", "supersede", task_id, bob.forge.write("next.yaml", text))["id"]
    bob("task", "path", successor)
    assert "Reworded." in (bob.workspace.task_folder(successor) / "skills/spare/SKILL.md").read_text()
