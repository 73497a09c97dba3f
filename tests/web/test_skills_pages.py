"""The Skills' pages. How a Capability Task comes to be accepted is tested with those Tasks."""

import json
import shutil

from msgspec.structs import replace
from playwright.sync_api import expect
from support.examples import contract
from support.hostile import MARKUP
from support.skilled import put

from inferforge.skills import baseline, sources, versions
from inferforge.store.store import new_id
from inferforge.tasks import events
from inferforge.tasks.life import HARNESS
from inferforge.tasks.verdict import Verdict


def adopted(desk, *decisions, summary="As decided."):
    """What is on disk becomes the baseline. Returns the blob with the decisions."""
    blob = desk.store.keep(json.dumps(decisions).encode())
    verdict = Verdict(verdict="pass", gates=(), subject="it", artifacts={"decisions.yaml": blob})
    drafted = contract(json.dumps({"title": f"Curate {MARKUP}", "goal": "Go."}))
    task = desk.store.create(new_id(), replace(drafted, type="capability"), desk.person.actor)
    steps = events.Started(None, ()), events.Opened("Try", "A verdict", events.Routing("harness", ""))
    steps += events.Judged(verdict), events.Closed("pass"), events.Moved("verified", "")
    desk.store.append(task.id, HARNESS, *steps)
    desk.store.append(task.id, desk.person.actor, events.Moved("delivered", ""))
    old, new = baseline.current(desk.workspace), versions.keep(desk.workspace, sources.on_disk(desk.workspace).items)
    baseline.adopt(desk.workspace, desk.person.actor, task.id, new, base=old.version, summary=summary)
    return desk.store.journal.blobs.path(blob)


def test_the_baseline_its_history_and_an_earlier_skill_can_be_read_and_looking_takes_none(desk, visit, page, tmp_path):
    desk.forge.env["HOME"], shelf = str(tmp_path), desk.forge.root / "skills"
    put(shelf, "warm-up", "Measure when it is warm.")
    folder = put(shelf, "bound", json.dumps(MARKUP), "metadata: {scope: ops, protected: true}\n")
    with (folder / "SKILL.md").open("a") as file:
        file.write(f"\n## Steps\nSee [the limits](<./all limits.md#top>). ![](http://example.org/a.png)\n{MARKUP}\n")
    (folder / "all limits.md").write_text(f"显存\n{MARKUP}{'wide' * 200}")
    main = visit("skills")
    expect(main).to_contain_text("There is no baseline yet")
    expect(main.locator("#ops li", has_text=MARKUP)).to_contain_text("protected")
    expect(main.locator("#tools")).to_contain_text("iforge deploy")
    expect(visit("skills/bound").get_by_role("heading", name="Steps")).to_be_visible()
    expect(main.get_by_role("link", name="http://example.org/a.png")).to_be_visible()
    main.get_by_role("link", name="the limits").click()
    expect(main.locator("pre")).to_contain_text(f"显存\n{MARKUP}")
    assert not (desk.store.journal.folder / "skills").exists()

    first = baseline.current(desk.workspace).version
    adopted(desk, {"decision": "no_change", "evidence": "Lost."}, summary="No Change.").unlink()
    shutil.rmtree(shelf / "warm-up")
    put(shelf, "bound", "Never force a push.")
    merge = {"decision": "merge", "names": ["warm-up"], "into": "bound", "evidence": MARKUP}
    adopted(desk, merge, summary="Merge warm-up into bound. Not replayed: bound.")
    put(shelf, "bound", "Edited by hand.")
    put(shelf, "broken", more="metadata: {scope: <b data-injected>}\n")
    put(tmp_path / ".claude/skills", "bound", "A copy.")
    history = visit("skills").locator(".versions > li")
    expect(main.locator("#outside li b")).to_have_text(["invalid", "edited", "edited copy"])
    expect(main.locator("#task")).to_contain_text("Never force a push.")
    expect(history).to_contain_text([f"Merge warm-up into bound {MARKUP} Not replayed", "No Change. Its", "The first"])
    history.get_by_role("link", name="warm-up").click()
    expect(main.locator("#text")).to_contain_text("Measure when it is warm.")
    expect(main).to_contain_text("This is an earlier version")
    expect(history).to_have_count(1)
    history.locator("[data-item]").click()  # the version that removed it
    expect(main.locator(".heading")).to_contain_text("the baseline")
    page.go_back()
    main.get_by_role("link", name="All Skills and Tools").click()
    expect(main.locator(".heading")).to_contain_text(first[:12])
    expect(main.locator("#outside")).to_have_count(0)
    expect(visit("skills/bound").locator("#outside li")).to_have_count(1)
    expect(visit("skills?skip=2").locator(".versions > li")).to_have_count(1)
    for path in ("skills/warm-up", "skills?version=..", "skills/bound?file=../../forge.yaml"):
        visit(path, 400)
    assert len(baseline.history(desk.workspace)) == 3
