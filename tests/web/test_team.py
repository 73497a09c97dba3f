"""A colleague's Tasks and decisions, in a browser."""

import re

import pytest
from playwright.sync_api import expect
from support.hostile import MARKUP

from inferforge.tasks import events
from inferforge.tasks.life import HARNESS
from inferforge.workspace.root import Workspace


@pytest.fixture
def forge(team):
    return team.clone("alice")


def test_a_task_is_shown_with_its_clone_and_the_loser_of_two_decisions_is_shown_as_text(team, forge, visit):
    bob = team.clone("bob", like=forge)
    task = bob.task('verification: {unit: {kind: command, run: "true"}}\nacceptance: [unit]\n')
    bob("block", "open", task, "Try it", "--exit", "It is done")
    forge("sync")
    expect(visit(f"task/{task}")).to_contain_text("ith bob@")
    expect(visit()).to_contain_text(re.compile(r"with bob@.*, no step since a person acted \d"))
    expect(visit().get_by_role("link", name="logs")).to_have_count(0)

    asking = events.Requested("push", "push it"), events.Moved("waiting", "push it", "approval")
    Workspace(bob.root).store.append(task, HARNESS, *asking)
    bob("sync")
    forge("sync")
    with team.offline():
        forge("approve", task)
        bob("deny", task, "--reason", MARKUP)
    bob("sync")
    forge("sync")
    for path in ("", f"task/{task}"):
        lost = visit(path).get_by_role("region", name="Overruled")
        expect(lost).to_contain_text("alice approved it")
        expect(lost).to_contain_text(f"bob was first, and denied it ({MARKUP[:10]}")
