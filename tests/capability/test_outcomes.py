import json
import shutil

import pytest
from support.skilled import put, skill
from support.upstream import git, new_repo

from inferforge.skills import baseline
from inferforge.wording.tasks import gate_lines

CURATOR = """\
cat > brief; mkdir skills/better
printf -- '---\\nname: better\\ndescription: Answer 42\\n---\\n' > skills/better/SKILL.md
echo '{decision: add, names: better, evidence: "It was missed in [task %s]"}' > decisions.yaml
"""


def test_an_agent_adds_a_skill_that_helps_and_only_acceptance_hands_it_on(lab):
    put(lab.root / "skills", "solve", "Answer 7")
    lab.refer(code=3)
    lab.forge.write("curator.sh", CURATOR % lab.reference)
    curator = {"runtime": "command", "command": f"sh '{lab.root}/curator.sh'"}
    lab.configure({"curator": curator}, replay={"tasks": lab.reference, "repeats": 1, "blocks": 1, "agent": "worker"})
    task_id = lab("capability", "--agent", "curator", code=5)["id"]
    assert "cannot be accepted" in lab("task", "accept", task_id, code=1)
    lab("approve", task_id)
    notes = " ".join(lab("run", task_id)[0]["verdict"]["notes"])
    assert "without the change: 0 of 1 passed" in notes and "with it: 1 of 1 passed" in notes
    assert "prove no gain" in notes and "up to 95%" in notes
    assert "better" not in lab.skills and not (lab.root / "skills/better").exists()
    lab("task", "accept", task_id)
    assert lab.skills["better"] == "Answer 42" and not baseline.drift(lab.workspace)
    assert lab("task", "show", lab.finish())["state"] == "verified"


def test_a_harmful_update_is_caught_and_a_harmless_one_reuses_the_replays_without_it(lab):
    lab.refer()
    task_id, skills = lab.begin()
    put(skills, "solve", "Answer 41")
    lab.decide(task_id, {"decision": "update", "names": ["solve"]})
    assert "The change does worse" in lab.refusal(task_id)
    put(skills, "solve", "Answer 42, as ever")
    assert "Other versions that this Task has replayed: 1" in lab.reviewed(task_id)
    assert len(lab.replays) == 3
    lab("task", "accept", task_id)
    assert "as ever" in lab.skills["solve"] and "as ever" in (lab.root / "skills/solve/SKILL.md").read_text()


def test_a_merge_must_keep_what_was_needed(lab):
    lab.refer()
    task_id, skills = lab.begin()
    shutil.rmtree(skills / "solve")
    lab.decide(task_id, {"decision": "merge", "names": ["solve"], "into": "spare"})
    assert "The change does worse" in lab.refusal(task_id)
    put(skills, "spare", "Answer 42")
    assert "Decided: Merge solve into spare" in lab.reviewed(task_id)
    lab("task", "accept", task_id)
    assert lab.skills.keys() == {"spare", "bound"} and not (lab.root / "skills/solve").exists()


def test_retiring_needs_an_ablation_in_which_the_skill_was_given(lab):
    put(lab.root / "skills", "on-call", "For ops.", "metadata: {scope: ops}\n")
    lab.forge.write("playbooks/custom.md", "---\nskills: ['scope:task']\n---\n")
    lab.refer()
    task_id, skills = lab.begin()
    shutil.move(skills / "on-call", lab.root / "aside")
    lab.decide(task_id, {"decision": "retire", "names": ["on-call"]})
    assert "no reference Task is given it" in lab.refusal(task_id) and not lab.replays
    shutil.move(lab.root / "aside", skills / "on-call")
    shutil.rmtree(skills / "spare")
    lab.decide(task_id, {"decision": "retire", "names": ["spare"]})
    lab.reviewed(task_id)
    assert sorted("spare" in each.chosen for each in lab.replays) == [False, True]
    lab("task", "accept", task_id)
    assert lab.skills.keys() == {"solve", "bound", "on-call"}


def test_an_ablation_that_fails_on_both_sides_shows_nothing(lab):
    put(lab.root / "skills", "solve", "Answer 7")
    lab.refer(code=3)
    task_id, skills = lab.begin()
    shutil.rmtree(skills / "spare")
    lab.decide(task_id, {"decision": "retire", "names": ["spare"]})
    assert "no replay passed with it" in lab.refusal(task_id)


def test_no_change_is_recorded_and_moves_the_delta_on(lab):
    lab.refer()
    task_id, _ = lab.begin()
    lab.decide(task_id, {"decision": "No Change"})
    assert lab("verify", task_id)["verdict"] == "pass" and not lab.replays
    assert lab("capability", "--scan")["tasks"] == 1
    lab("task", "accept", task_id)
    first, last = (record.event for record in baseline.history(lab.workspace))
    assert (last.version, last.task, last.summary) == (first.version, task_id, "No Change.")
    assert lab("capability", "--scan")["tasks"] == 0


def test_a_protected_skill_changes_only_on_evidence_a_replay_and_a_persons_review(lab):
    blind, copy = lab.begin()
    lab.refer()
    cited = {"evidence": f"See [task {lab.reference}]."}
    put(copy, "bound", "Never force a push.")  # it is only unprotected
    lab.decide(blind, {"decision": "update", "names": ["bound"]} | cited)
    assert "bound is protected, which needs an ablation" in lab.refusal(blind)
    task_id, skills = lab.begin()
    shutil.rmtree(skills / "bound")
    lab.decide(task_id, {"decision": "retire", "names": ["bound"]})
    assert "bound is protected, so the evidence must cite a record" in lab.refusal(task_id) and not lab.replays
    lab.decide(task_id, {"decision": "retire", "names": ["bound"]} | cited)
    assert "bound is protected: read its change" in lab.reviewed(task_id)


def test_a_new_user_adopts_edits_on_review_alone_and_loses_no_later_edit(lab):
    assert "no baseline yet" in lab("capability", "--adopt", code=1) and not baseline.is_taken(lab.workspace)
    baseline.current(lab.workspace)
    assert "nothing on disk differs" in lab("capability", "--adopt", code=1)
    put(lab.root / "skills", "mine", "New.")
    put(lab.root / "skills", "spare", "Reworded.")
    task_id = lab("capability", "--adopt")["id"]
    assert "review  (S4, by a person" in "".join(gate_lines(lab.workspace.store.load(task_id)))
    assert "Not replayed: no reference Task is given mine, spare" in lab.reviewed(task_id)
    put(lab.root / "skills", "mine", "Edited since.")
    lab("task", "accept", task_id)
    assert (lab.skills["mine"], lab.skills["spare"]) == ("New.", "Reworded.")
    assert "Not replayed" in baseline.history(lab.workspace)[-1].event.summary
    assert [(each.key, each.item.description) for each in baseline.drift(lab.workspace)] == [("mine", "Edited since.")]
    shutil.rmtree(lab.root / "skills/spare")
    assert "spare is to go, which needs an ablation" in lab.refusal(lab("capability", "--adopt")["id"])


def edited(lab, name, said):
    task_id, skills = lab.begin()
    put(skills, name, said)
    lab.decide(task_id, {"decision": "update", "names": [name]})
    lab.reviewed(task_id)
    return task_id


def test_a_baseline_that_has_moved_is_built_on_and_a_crash_is_mended(lab, monkeypatch):
    first, other, rival = (edited(lab, *each) for each in (("solve", "A"), ("spare", "B"), ("solve", "C")))
    with monkeypatch.context() as crash, pytest.raises(ZeroDivisionError):
        crash.setattr(baseline, "adopt", lambda *_, **__: 1 / 0)
        lab("task", "accept", first)
    assert lab.skills["solve"] == "Answer 42"
    assert lab("task", "accept", first)["state"] == "delivered"
    assert "is delivered" in lab("task", "accept", first, code=1)
    lab("task", "accept", other)
    assert "solve changed after" in lab("task", "accept", rival, code=1)
    assert (lab.skills["solve"], lab.skills["spare"], lab("task", "show", rival)["state"]) == ("A", "B", "verified")


def test_a_repos_skill_stays_in_that_repo(lab):
    lab("repo", "add", "engine", new_repo(lab.root.parent / "up", {"skills/own/SKILL.md": skill("own")}))
    task_id, skills = lab.begin()
    shutil.rmtree(skills / "repos")
    lab.decide(task_id, {"decision": "merge", "names": ["engine/own"], "into": "spare"})
    assert "stays in that repo" in lab.refusal(task_id)
    put(skills / "repos/engine", "own", "Better.")
    lab.decide(task_id, {"decision": "update", "names": ["engine/own"]})
    lab.reviewed(task_id)
    lab("task", "accept", task_id)
    assert lab.skills["engine/own"] == "Better." and not list(lab.root.glob("skills/**/own"))


def test_a_repo_that_is_called_skills_gets_nothing_of_the_copy(lab):
    lab("repo", "add", "skills", new_repo(lab.root.parent / "up", {"a": "1"}))
    task_id = edited(lab, "solve", "A secret of the team.")
    assert "nothing to push" in lab("repo", "push", task_id, code=1)
    assert task_id not in git(lab.root / "stack/skills", "branch")


def test_bad_files_and_false_citations_are_refused_with_their_place(lab):
    task_id, skills = lab.begin()
    (skills / "spare/SKILL.md").write_text(skill("other"))
    lab.decide(task_id, {"decision": "update", "names": ["spare"], "evidence": "[task abcd2345] and [run 9]"})
    assert lab.refusal(task_id).startswith("skills/spare/SKILL.md:2: ")
    put(skills, "spare", "Mended.")
    (skills / "notes.md").write_text("stray")
    said = lab.refusal(task_id)
    assert all(words in said for words in ("notes.md is part of no Skill", 'no Task "abcd2345"', "0 recorded runs"))
    (skills.parent / "decisions.yaml").write_bytes(b"\xef\xbb\xbf- decision: update\r\n  evidnce: x\r\n")
    assert 'decisions.yaml:2: unknown key "evidnce"' in lab.refusal(task_id)


def test_larger_work_is_handed_to_a_task_of_its_type(lab):
    lab("repo", "add", "engine", new_repo(lab.root.parent / "up", {"a": "1"}))
    head = "title: T\ntype: capability\ngoal: G\ncontext: {repos: [engine]}\nscope: {paths: [engine/**]}\n"
    wide = lab.forge.write("wide.yaml", head + "verification: {d: {kind: decisions}}")
    assert "changes only the Skills and Tools" in lab("task", "new", wide, code=2)
    task_id, _ = lab.begin()
    fields = [word for name in ("done", "state", "judgments", "questions") for word in (f"--{name}", "x")]
    lab("task", "handoff", task_id, *fields, "--start", "Mend the engine")
    imports = json.dumps({"imports": [{"task": task_id, "also": "handed_off"}]})
    code = lab.start(f"type: code\ncontext: {imports}")
    assert "Mend the engine" in str(code.context) and not code.commits


def test_one_of_an_earlier_release_works_as_it_did_and_leaves_the_baseline_alone(lab):
    [task] = lab("task", "new", lab.forge.write("old.yaml", "title: T\ntype: capability\ngoal: G\n"))
    lab.reviewed(task["id"])
    assert lab("task", "accept", task["id"])["state"] == "delivered" and len(baseline.history(lab.workspace)) == 1
