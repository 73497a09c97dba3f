"""Two clones do what only one may. The first to reach the remote is final, and the second is shown everywhere."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from copy import copy

import pytest
from support.clones import Clone, agree, clones
from support.drafting import documents, draft
from support.evaluated import evaluated
from support.forge import until
from support.skilled import put

from inferforge.errors import Offline, Waiting
from inferforge.journal.retraction import settle
from inferforge.loop.advance import advance
from inferforge.loop.saving import save
from inferforge.ops import (
    constraints,
    decisions,
    define,
    delivery,
    graph,
    journal_notes,
    plans,
    proposals,
    release,
    running,
    steer,
    work,
)
from inferforge.production import revisions
from inferforge.progress import Progress
from inferforge.skills import baseline
from inferforge.tasks import events
from inferforge.tasks.contract import Budget
from inferforge.tasks.events import Edge
from inferforge.tasks.holding import Elsewhere
from inferforge.tasks.life import HARNESS

UNIT = {"unit": {"kind": "command", "run": "true"}}
HANDOFF = events.Handoff("done", "state", "judgments", "questions", "start")


@pytest.fixture
def pair(team):
    """No command of theirs catches up first, so each decides on what it last heard."""
    team.settings["every"] = "1h"
    return clones(team, "alice", "bob")


def shared(pair, *drafts):
    ids = pair[0].new(*drafts or [draft("a")])
    agree(*pair)
    return [ids[key] for key in sorted(ids)] if drafts else ids["a"]


def living(clone):
    return {row.id for row in clone.graph()[0] if row.state not in ("abandoned", "superseded")}


def supersede(clone, task_id):
    path = clone.forge.root / clone.forge.write("next.yaml", draft("next"))
    return define.supersede(clone.person, task_id, path, f"says {clone.name}").id


def test_a_denial_that_comes_second_fails_and_every_clone_shows_it(team, pair):
    (alice, bob), task = pair, shared(pair)
    alice.ask(task)
    agree(alice, bob)
    bob.forge("approve", task)
    line = f"Task {task}: alice denied it (too risky), which is overruled: bob was first, and approved it"
    assert line in alice.forge("deny", task, "--reason", "too risky", code=1)
    agree(alice, bob, carol := Clone(team.clone("carol", like=alice.forge)))
    for clone in (alice, bob, carol):
        assert line in clone.forge("status") and line in clone.forge("task", "show", task)
        assert clone.load(task).decisions["push"].approved


def test_to_approve_what_a_colleague_has_approved_is_no_loss_nor_is_all_that_followed(pair):
    (alice, bob), task = pair, shared(pair)
    alice.ask(task)
    agree(alice, bob)
    steer.decide(bob.person, task, True, "fine")
    steer.decide(alice.person, task, True, "good")
    alice.ask(task, "again")
    steer.decide(alice.person, task, False, "not that")
    alice.judge(task)
    steer.accept(alice.person, task)
    agree(bob, alice)
    assert (bob.load(task).state, bob.load(task).decisions["push"].reason, bob.losses()) == ("delivered", "fine", [])


def test_work_on_an_approval_that_lost_goes_with_it(pair):
    (alice, bob), task = pair, shared(pair)
    alice.ask(task)
    agree(alice, bob)
    steer.decide(bob.person, task, False, "no")
    steer.decide(alice.person, task, True, "")
    alice.judge(task, "fail")
    agree(bob, alice)
    assert not bob.load(task).verdicts and "bob was first, and denied it (no)" in bob.losses()[-1]


def test_what_an_overruled_agent_wrote_is_set_aside_as_no_record_names_its_model(pair):
    (alice, bob), task = pair, shared(pair)
    report = alice.put(task, "Before", "report.md")
    save(alice.workspace, alice.ask(task))
    agree(alice, bob)
    steer.decide(bob.person, task, False, "no")
    steer.decide(alice.person, task, True, "")
    launch = events.Launched("1-b", "mine", "command")
    alice.store.append(task, HARNESS, launch, events.Worked(launch, 1, alice.store.keep(b""), models=("strongest",)))
    report.write_text("After")
    agree(bob, alice)
    assert (alice.load(task).coders, report.read_text()) == (set(), "Before")
    assert [each.read_text() for each in alice.forge.root.glob(".forge/aside/*/report.md")] == ["After"]


def test_of_two_ends_two_budgets_and_two_changes_of_an_edge_the_first_holds(pair):
    alice, bob = pair
    ended, extended, source, target = shared(pair, draft("a"), draft("b", budget={"usd": 1}), draft("c"), draft("d"))
    alice.judge(ended)
    agree(alice, bob)
    for clone, usd, also in ((alice, 2, ()), (bob, 5, ("rejected",))):
        steer.accept(clone.person, ended) if clone is alice else steer.abandon(clone.person, ended, "no")
        steer.extend(clone.person, extended, {"usd": usd})
        graph.link(clone.person, Edge(source, target, "handoff", also), "")
    agree(alice, bob)
    assert (bob.load(ended).state, bob.load(extended).budget.usd) == ("delivered", 3)
    assert bob.load(target).edges == [Edge(source, target, "handoff")]
    assert ["bob" in line and "alice was first" in line for line in alice.losses()] == [True] * 3


def test_words_add_up_even_two_answers_to_one_question(pair):
    (alice, bob), task = pair, shared(pair)
    alice.store.append(alice.begin(task).id, HARNESS, events.Moved("waiting", "Which?", "answer"))
    agree(alice, bob)
    for clone in pair:
        steer.tell(clone.person, task, f"from {clone.name}")
        steer.clarify(clone.person, task, f"from {clone.name}")
        journal_notes.note(clone.person, f"from {clone.name}", ["https://example.com/a"])
    agree(alice, bob)
    now = alice.load(task)
    assert [text for _, text in now.told] == now.clarifications == ["from alice", "from bob"]
    assert (now.state, alice.losses(), sum(name.startswith("notes/") for name in alice.logs())) == ("running", [], 2)


def test_a_pause_that_was_not_heard_takes_effect_after_the_work(pair):
    (alice, bob), task = pair, shared(pair)
    alice.begin(task)
    agree(alice, bob)
    steer.pause(bob.person, task, "wait")
    alice.judge(task, "fail")
    alice.ask(task)
    steer.decide(alice.person, task, True, "")
    alice.judge(task, "fail")
    agree(bob, alice)
    now = bob.load(task)
    assert (len(now.verdicts), now.waits_for, now.reason, bob.losses()) == (2, "resume", "wait", [])


def test_a_pause_and_its_end_leave_a_task_as_a_colleague_has_it(pair):
    (alice, bob), task = pair, shared(pair)
    alice.begin(task)
    for clone in pair:
        steer.pause(clone.person, task, "")
        steer.resume(clone.person, task)
    agree(alice, bob)
    assert (bob.load(task).state, bob.losses()) == ("running", [])


def test_the_budget_that_a_first_agent_sets_keeps_what_a_colleague_added(pair):
    (alice, bob), [task] = pair, shared(pair, draft("a", budget={"usd": 1}))
    steer.extend(bob.person, task, {"usd": 4})
    alice.store.append(alice.begin(task).id, HARNESS, events.Extended(Budget(blocks=3, hours=2, usd=1)))
    agree(bob, alice)
    assert (bob.load(task).budget.blocks, bob.load(task).budget.usd) == (3, 5)


def offered(pair):
    alice = pair[0]
    plan = plans.new(alice.person, "Go faster.", None, {})[0].id
    alice.put(plan, documents(draft("a"), draft("b", imports=["a"])))
    alice.put(plan, "The plan.", "plan.md")
    alice.forge("verify", plan, code=5)  # it sends the request, though it does not succeed
    pair[1].sync()
    return plan


def test_a_plan_that_two_approve_is_made_once(pair):
    (alice, bob), plan = pair, offered(pair)
    made = {each["id"] for each in bob.forge.json("approve", plan)["tasks"]}  # not where it was written
    assert "which is overruled: bob was first, and approved the drafts" in alice.forge("approve", plan, code=1)
    agree(alice, bob)
    assert (living(alice), alice.load(plan).state, len(alice.graph()[0])) == ({plan, *made}, "delivered", 5)
    assert {each.id for each in plans.approve(alice.person, plan).tasks} == made


@pytest.mark.parametrize("is_approved", [True, False])
def test_a_plan_is_approved_or_denied_whole(pair, is_approved):
    (alice, bob), plan = pair, offered(pair)
    decisions.decide(bob.person, plan, is_approved, "so")
    decisions.decide(alice.person, plan, not is_approved, "so")
    agree(bob, alice)
    now = alice.load(plan)
    found = now.state, len(now.verdicts), len(living(alice)), bool(plans.approval_of(alice.person, now))
    assert found == (("delivered", 1, 3, True) if is_approved else ("running", 1, 1, False))
    assert "bob was first" in alice.losses()[0]


@pytest.mark.parametrize("words", [(True, True), (True, False), (False, True)])
def test_a_proposal_is_decided_once_and_its_agent_hears_that_one_word(pair, words):
    (alice, bob), task = pair, shared(pair)
    agent = alice.at_work(task)
    alice.put(task, draft("x"))
    name = proposals.propose(agent, task, proposals.Change(add="tasks.yaml"), "slow", ['[run 1: "412.5"]'])["id"]
    agree(alice, bob)
    first = proposals.decide(bob.person, name, words[0], "says bob")
    proposals.decide(alice.person, name, words[1], "says alice")
    agree(bob, alice)
    assert proposals.history(alice.person) == [first] and living(alice) == {task, *first["tasks"]}
    assert ["says bob" in text for _, text in alice.load(task).told] == [True]
    assert f"proposal {name}, which is overruled: bob was first" in alice.losses()[0]


def test_of_two_successors_the_second_is_abandoned_with_all_that_followed_it(pair):
    (alice, bob), (old, importer) = pair, shared(pair, draft("a"), draft("b", imports=["a"]))
    first, second = supersede(alice, old), supersede(bob, old)
    bob.judge(third := supersede(bob, second))
    steer.accept(bob.person, third)
    bob.begin(importer)
    agree(alice, bob)
    assert living(bob) == {first, importer} and bob.load(old).successor == first
    assert (bob.load(importer).edges, bob.load(importer).started) == ([Edge(first, importer, "handoff")], False)


def test_a_successor_that_lost_to_an_acceptance_gives_back_the_importers(pair):
    (alice, bob), (old, importer) = pair, shared(pair, draft("a"), draft("b", imports=["a"]))
    alice.judge(old)
    agree(alice, bob)
    steer.accept(alice.person, old)
    supersede(bob, old)
    agree(alice, bob)
    assert living(bob) == {old, importer} and bob.load(importer).edges == [Edge(old, importer, "handoff")]


def test_to_continue_second_fails(pair):
    (alice, bob), old = pair, shared(pair)
    steer.hand_off(alice.person, old, HANDOFF)
    agree(alice, bob)
    first = alice.forge.json("task", "continue", old)["id"]
    assert f"Task {first} already followed {old}" in bob.forge("task", "continue", old, code=1)
    assert living(bob) == {old, first}


def test_of_two_reworks_that_blame_different_tasks_the_second_is_undone_whole(pair):
    alice, bob = pair
    point = {"model": {"id": "mock"}, "runtime": {"engine": "command", "command": "serve --port {port}"}}
    point |= {
        "scenario": {"traffic": {"input_len": 1, "output_len": 1, "concurrency": 1}},
        "accelerator": {"model": "cpu"},
    }
    unit = {"unit": {"kind": "command", "run": 'test -n "$A$B"', "control": "exit 1"}}
    never = {"never": {"kind": "command", "run": 'test -z "$A"', "control": "exit 1"}}
    scopes = {key: {"may_change": {f"runtime.env.{key}": [1]}} for key in "AB"}
    ids = alice.new(
        *(draft(key.lower(), "code", context={"point": point}, scope=scopes[key], verification=unit) for key in "AB"),
        draft("merge", "integration", ["a", "b"]),
        draft("judge", "evaluation", ["merge"], verification=never),
    )
    assert [running.run(alice.person, each).state for each in ids.values()] == [*["verified"] * 3, "rejected"]
    agree(alice, bob)
    first = delivery.rework(bob.person, ids["judge"], tasks=[ids["a"]])  # not where they ran
    delivery.rework(alice.person, ids["judge"], tasks=[ids["b"]])
    agree(bob, alice)
    assert living(alice) == {ids["b"], ids["judge"], *(each.id for each in first)}
    assert alice.load(ids["b"]).state == "verified"


def test_a_decision_made_offline_gives_the_cause_once(team, pair):
    alice = pair[0]
    (task,) = shared(pair, draft("a"))
    (alice.store.sharing.folder / "synced").unlink()  # so that it is time to catch up
    with team.offline():
        heard, kept = alice.forge("task", "abandon", task).splitlines()[-2:]
    assert str(team.remote) in heard and kept.endswith("may come first")


def test_of_two_runs_the_second_is_lost_and_so_is_what_began_on_it(team, pair):
    alice, bob = pair
    task, importer = shared(pair, draft("a", "code", verification=UNIT), draft("b", imports=["a"]))
    with team.offline():
        for clone in pair:
            assert "kept here" in clone.forge("verify", task)
        new = bob.new(draft("c", imports=[task]))["c"]
        bob.judge(importer)
        bob.begin(new)
        journal_notes.retract(bob.person, "mine was noisy", task)
    alice.sync()
    said = bob.forge("sync")
    assert f"Task {task} is with alice@" in said and f"began on a result of Task {task} that was overruled" in said
    agree(alice, bob)
    assert (alice.load(task).state, alice.load(task).held_by) == ("verified", alice.store.clone)
    assert [(alice.load(each).state, alice.load(each).holder) for each in (importer, new)] == [("open", None)] * 2
    assert alice.judge(importer).state == "verified"


def test_a_person_who_closed_a_block_that_lost_has_not_closed_the_winners(pair):
    (alice, bob), task = pair, shared(pair)
    alice.begin(task)
    steer.open_block(bob.person, task, "Mine", "Done")
    steer.close_block(bob.person, task, "Done by hand.")
    agree(alice, bob)
    assert bob.load(task).block.sub_target == "by alice"


def test_a_take_over_loses_to_work_that_it_had_not_seen_and_fences_what_came_later(pair):
    (alice, bob), task = pair, shared(pair)
    alice.begin(task)
    agree(alice, bob)
    for order, holder in (((alice, bob), alice), ((bob, alice), bob)):
        bob.store.append(task, HARNESS, bob.store.taking(bob.load(task)))
        for clone in pair:
            clone.judge(task, "fail")
        agree(*order)
        assert (bob.load(task).held_by, bob.load(task).verdicts[-1].reasons) == (holder.store.clone, (holder.name,))
    assert len(bob.load(task).verdicts) == 2
    with pytest.raises(Elsewhere, match="--take-over"):
        alice.begin(task)


def test_a_command_of_a_clone_that_lost_the_task_is_not_added_once_its_successor_has_ended_it(pair):
    (alice, bob), task = pair, shared(pair)
    alice.begin(task)
    agree(alice, bob)
    bob.store.append(task, HARNESS, bob.store.taking(bob.load(task)))
    bob.judge(task)
    alice.store.append(task, HARNESS, events.Executed("bench", ".", {}, 0, 1, alice.store.keep(b"late")))
    agree(bob, alice)
    assert (bob.load(task).state, bob.load(task).executions, len(bob.losses())) == ("verified", [], 1)


def test_a_person_steers_a_task_that_another_clone_has(pair):
    (alice, bob), ids = pair, shared(pair, *map(draft, "abcd"))
    for each in ids:
        alice.begin(each)
    agree(alice, bob)
    constraints.constrain(bob.person, "No FP4.", "")
    supersede(bob, ids[0])
    steer.drop(bob.person, ids[1], "no")
    steer.hand_off(bob.person, ids[2], HANDOFF)
    for by_hand in (lambda: work.verify(bob.person, ids[3]), lambda: steer.close_block(bob.person, ids[3], "Done.")):
        with pytest.raises(Elsewhere):
            by_hand()
    alice.judge(ids[1], "fail")
    agree(bob, alice)
    assert [alice.load(each).state for each in ids] == ["superseded", "abandoned", "handed_off", "running"]
    assert alice.load(ids[3]).clarifications == ["Constraint: No FP4."] and "is abandoned" in alice.losses()[0]


def test_an_edge_that_would_close_a_cycle_is_overruled_and_not_the_task_that_it_came_from(pair):
    (alice, bob), (a, b) = pair, shared(pair, draft("a"), draft("b"))
    graph.link(alice.person, Edge(a, b, "handoff"), "")
    alice.sync()
    new = bob.new(draft("c", imports=[b]))["c"]
    assert "it would close a cycle" in bob.forge("graph", "link", new, a, code=1)
    agree(alice, bob)
    assert {*alice.graph()[1]} == {Edge(a, b, "handoff"), Edge(b, new, "handoff")}


def test_an_order_is_not_reversed_if_the_removal_of_its_edge_came_second(pair):
    (alice, bob), (a, b, c) = pair, shared(pair, draft("a"), draft("b", imports=["a"]), draft("c"))
    graph.link(alice.person, Edge(a, b, "handoff", ("rejected",)), "")
    graph.unlink(bob.person, Edge(a, b, "handoff"), "")
    graph.link(bob.person, Edge(b, a, "handoff"), "")
    graph.link(bob.person, Edge(b, c, "handoff"), "")
    agree(alice, bob)
    assert [edge.ends[:2] for each in (a, b, c) for edge in bob.load(each).edges] == [(a, b), (b, c)]


@pytest.mark.parametrize("first", [0, 1])
def test_a_retraction_reaches_what_a_colleague_built_on_it_meanwhile(pair, first):
    (alice, bob), (task, importer) = pair, shared(pair, draft("a"), draft("b", imports=["a"]))
    alice.judge(task)
    agree(alice, bob)
    journal_notes.retract(bob.person, "it was noise", task)
    alice.judge(importer)
    agree(pair[first], pair[1 - first])
    assert (alice.load(task).state, [flag.via for flag in alice.load(importer).flags]) == ("running", [task])
    assert alice.losses() == []


@pytest.mark.parametrize("first", [0, 1])
def test_a_constraint_reaches_a_task_that_a_colleague_made_meanwhile(pair, first):
    alice, bob = pair
    notice = constraints.constrain(bob.person, "Keep FP8 off", "an outage").notice
    task = alice.new(draft("a"))["a"]
    agree(pair[first], pair[1 - first])
    assert [each.event for each in bob.store.records(task)[1:]] == [events.Clarified(notice)]


def test_a_retraction_that_comes_after_an_acceptance_still_flags_it(pair):
    (alice, bob), task = pair, shared(pair)
    alice.judge(task)
    agree(alice, bob)
    steer.accept(alice.person, task)
    journal_notes.retract(bob.person, "it was noise", task)
    agree(alice, bob)
    assert (alice.load(task).state, [flag.reason for flag in alice.load(task).flags]) == ("delivered", ["it was noise"])


def test_a_run_that_cannot_be_fetched_is_not_taken_to_be_free_of_a_retracted_tool(team, pair):
    (alice, bob), (task, importer) = pair, shared(pair, draft("a"), draft("b", imports=["a"]))
    alice.begin(task)
    alice.store.append(task, HARNESS, events.Executed("bench", ".", {}, 0, 1, alice.store.keep(b"IFORGE_TOOL=bench@1")))
    alice.judge(task)
    agree(alice, bob)
    away = team.blobs.rename(team.blobs.with_name("unmounted"))
    assert list(journal_notes.retract(bob.person, "it miscounts", tool="bench@1")["missed"]) == [task]
    with pytest.raises(Offline, match=f"a retraction may bear on Task {task}"):
        settle(bob.store, bob.begin(importer))
    away.rename(team.blobs)
    settle(bob.store, bob.load(importer))
    assert [each.run for each in bob.load(task).voided] == [1]


@pytest.fixture
def chat(team, pair, serve):
    """The service, which each clone can roll out."""
    alice, bob = (each.forge.root for each in pair)
    made = serve(alice)
    made.declare({"team": team.settings})
    shutil.copytree(alice / "points", bob / "points", dirs_exist_ok=True)
    shutil.copy(alice / "forge.yaml", bob)
    return made


def approved(clone):
    task = release.release(clone.person, evaluated(clone.forge.root, ttft_ms=60))
    return steer.decide(clone.person, task.id, True, "").id


def test_of_two_releases_of_a_service_the_second_never_begins(pair, chat):
    alice, bob = pair
    tasks = [approved(each) for each in pair]
    for clone, task in zip(pair, tasks, strict=True):
        assert advance(clone.workspace, task, None, Progress()).rollout.course
    agree(alice, bob)
    assert [bool(bob.load(each).rollout.course) for each in tasks] == [True, False]
    assert "another Task had begun to change chat" in alice.losses()[0]
    assert f"Task {tasks[0]} is changing chat" in running.run(bob.person, tasks[1], here=True).reason


@pytest.mark.parametrize("news", ["retraction", "constraint", "abandonment"])
def test_a_release_that_began_before_it_heard_changes_nothing(pair, chat, news):
    (alice, bob), task = pair, approved(pair[0])
    agree(alice, bob)
    evaluation = bob.load(bob.load(task).imports[0].task)
    if news == "retraction":
        journal_notes.retract(bob.person, "it was noise", evaluation.id)
    elif news == "constraint":
        constraints.constrain(bob.person, "No slower", "an outage", "ttft_p99 <= +1%")
    else:
        steer.abandon(bob.person, evaluation.imports[0].task, "it is wrong")
    assert advance(alice.workspace, task, None, Progress()).rollout.course
    agree(bob, alice)
    assert (running.run(alice.person, task, here=True).waits_for, chat.running()) == ("repair", [80] * 4)


def test_a_rollback_from_another_clone_undoes_a_release_that_had_ended_unheard(pair, chat):
    alice, bob = pair
    task = approved(alice)
    while not (rollout := advance(alice.workspace, task, None, Progress()).rollout).is_held or rollout.percent < 100:
        pass
    agree(alice, bob)
    while advance(alice.workspace, task, None, Progress()).state == "running":
        pass
    assert (revisions.current(alice.workspace, "chat").number, chat.running()) == (2, [60] * 4)
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(release.roll_back, bob.person, "chat", "it is slow")
        until(lambda: bob.load(task).rollout.back)
        bob.sync()
        alice.sync()
        ended = running.run(alice.person, task, here=True)
        until(lambda: bob.sync() and asked.done())
    assert (ended.state, asked.result().state, chat.running()) == ("rejected", "rejected", [80] * 4)
    assert [revisions.current(each.workspace, "chat").number for each in pair] == [1, 1]
    assert "ttft-ms: 80" in (alice.forge.root / "profiles/chat/current.yaml").read_text()


def test_of_two_adoptions_of_skills_the_second_can_be_accepted_again(pair):
    alice, bob = pair
    baseline.current(alice.workspace)
    agree(alice, bob)
    tasks = []
    for clone in pair:
        put(clone.forge.root / "skills", clone.name)
        tasks.append(task := clone.forge.json("capability", "--adopt")["id"])
        with pytest.raises(Waiting):
            work.verify(clone.person, task)
        steer.decide(clone.person, task, True, "")
        work.verify(clone.person, task)
    agree(alice, bob)
    steer.accept(alice.person, tasks[0])
    alice.sync()
    assert "alice was first, and adopted the Skills" in bob.forge("task", "accept", tasks[1], code=1)
    assert bob.load(tasks[1]).state == "verified" and "bob" not in baseline.current(bob.workspace).items
    steer.accept(bob.person, tasks[1])
    agree(bob, alice)
    assert {"alice", "bob"} <= baseline.current(alice.workspace).items.keys()


def test_a_copied_workspace_takes_a_new_name_and_keeps_what_only_it_began(team, pair):
    (alice, bob), (both, other) = pair, shared(pair, draft("a"), draft("b"))
    alice.begin(both)
    agree(alice, bob)
    team.clones.append(forge := copy(alice.forge))
    forge.root = shutil.copytree(alice.forge.root, team.folder / "copy", symlinks=True)
    twin, name = Clone(forge), alice.store.clone
    for clone in (alice, twin):
        clone.judge(both, "fail")
        steer.tell(clone.person, both, str(clone.forge.root))
    twin.begin(other)
    alice.sync()
    assert "this workspace is a copy of another" in forge("sync")
    agree(alice, bob, twin)
    assert (alice.store.clone, bob.load(both).held_by, bob.load(other).held_by) == (name, name, twin.store.clone)
    assert name != twin.store.clone and (len(bob.load(both).verdicts), len(bob.load(both).told)) == (1, 2)
    assert twin.judge(other).state == "verified"
