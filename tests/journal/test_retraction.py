import pytest
from msgspec.structs import replace
from support.evaluated import evaluated
from support.remembered import Past

from inferforge.delivery import linking
from inferforge.delivery.readiness import ready
from inferforge.errors import BadInput, ForgeError
from inferforge.graph.release import check_releasable
from inferforge.journal import books, tools
from inferforge.journal.retraction import flags_beside_tasks
from inferforge.loop.advance import advance
from inferforge.loop.driver import wake
from inferforge.ops import deliverable, graph_views, journal_notes, release, running, steer, work
from inferforge.progress import Progress
from inferforge.tasks import events
from inferforge.tasks.events import Edge
from inferforge.tasks.life import HARNESS

BENCH = {"verification": {"b": {"kind": "command", "run": "sh bench.sh"}}}
REPORT = {"verification": {"c": {"kind": "citations"}}, "exit": {"artifacts": ["report.md"]}}


@pytest.fixture
def past(forge):
    return Past(forge)


def install(past, version, code=0):
    past.forge.write("bench.sh", f"echo ran >> runs; echo IFORGE_TOOL=bench@{version}; exit {code}")


def test_a_verified_task_runs_again_and_keeps_its_confirmations_and_its_verdict_is_not_reused(past):
    install(past, "1")
    work.verify(past.person, task := past.make(**BENCH))
    past.retract(task)
    past.store.append(task, HARNESS, events.Confirming())
    install(past, "1", code=1)
    assert work.verify(past.person, task).verdict == "fail"
    past.retract(task)
    assert work.verify(past.person, task).verdict == "fail"
    now = past.store.load(task)
    assert [each.verdict for each in now.verdicts] == ["invalid", "invalid", "fail"]
    assert (now.state, now.confirmations, now.flags) == ("running", 1, [])
    assert (past.forge.root / "runs").read_text().count("ran") == 3


def test_a_measurement_that_was_judged_twice_is_retracted_once_for_both(past):
    install(past, "1")
    task = past.make(verification=BENCH["verification"] | {"r": {"kind": "review"}})
    for approved in (False, True):
        with pytest.raises(ForgeError, match="waits for a person"):
            work.verify(past.person, task, summary=f"take {approved}")
        steer.decide(past.person, task, approved, "why")
        work.verify(past.person, task)
    assert [each.verdict for each in past.store.load(task).verdicts] == ["fail", "pass"]
    past.retract(task, verdict=1)
    assert past.store.load(task).state == "running"


def test_nothing_else_takes_a_verified_task_back(past):
    source = past.judge(past.make())
    importer = past.judge(past.make("b", imports=[source]))
    past.retract(source)
    with pytest.raises(ForgeError, match="is verified"):
        past.store.append(importer, HARNESS, events.Moved("running", ""))
    with pytest.raises(ForgeError, match="it is flagged"):
        steer.accept(past.person, importer)
    with pytest.raises(ForgeError, match="harness"):
        past.store.append(importer, past.person.actor, events.Flagged(()))
    with pytest.raises(ForgeError, match="person's decision"):
        journal_notes.retract(past.at_work(past.make("c")), "I would like to", importer)


def test_a_verdict_that_did_not_decide_flags_only_what_cites_it(past):
    source = past.judge(past.make(), "fail", end=False)
    early = past.judge(past.make("early"), document=f"It fails [task {source}].")
    past.judge(source)
    past.judge(past.make("late", imports=[source]), document=f"It passes [task {source}].")
    past.retract(source, verdict=1)
    assert past.flagged() == {early}
    assert past.store.load(source).state == "verified"


@pytest.mark.parametrize(("code", "is_cleared"), [(0, True), (1, False)])
def test_a_closed_task_stays_closed_and_has_one_reproduction_to_clear_it(past, code, is_cleared):
    install(past, "1")
    work.verify(past.person, task := past.make(**BENCH))
    steer.accept(past.person, task)
    started, waiting = past.judge(past.make("b", imports=[task])), past.make("c", imports=[task])
    past.retract(tool="bench@1")
    assert (past.flagged(), past.store.load(task).state, ready(past.store)) == ({task, started}, "delivered", [])
    assert [each.task for each in graph_views.check(past.person) if each.is_fault] == [waiting]
    with pytest.raises(ForgeError, match="cannot import"):
        wake(past.workspace, past.store.load(waiting))
    assert [each.verdict for each in deliverable.reproduce(past.person, task)] == ["pass", "invalid"]
    install(past, "2", code)
    deliverable.reproduce(past.person, task)
    if not is_cleared:
        install(past, "2")
        with pytest.raises(ForgeError, match="no result"):
            deliverable.reproduce(past.person, task)
    assert past.flagged() == (set() if is_cleared else {task, started})
    assert len(ready(past.store)) == is_cleared


def test_a_restored_verdict_stands_until_it_is_retracted_in_its_turn(past):
    install(past, "1")
    work.verify(past.person, task := past.make(**BENCH))
    steer.accept(past.person, task)
    first = past.retract(task)["id"]
    deliverable.reproduce(past.person, task)
    assert past.flagged() == set()
    assert past.retract(task)["id"] != first
    assert past.flagged() == {task}


def test_an_importer_stays_flagged_if_its_source_passes_with_another_candidate(past):
    context = {"point": past.forge.point()}
    source = past.judge(past.make(context=context), changes={"runtime.args.a": 1})
    importer = past.judge(past.make("b", imports=[source]))
    past.retract(source)
    past.judge(source, "fail", end=False)
    assert past.flagged() == {importer}
    past.judge(source, changes={"runtime.args.a": 2})
    past.judge(past.make("later", imports=[source]))
    past.retract(tool="unused@1")
    assert past.flagged() == {importer}


def test_a_rejection_rests_on_every_verdict_and_a_carried_check_on_its_source(past):
    rejected = past.judge(past.judge(past.make(), "fail", end=False), "fail")
    source = past.judge(past.make("b"))
    carrier = past.judge(past.make("c", imports=[source]), carried={"unit": source})
    past.retract(rejected, verdict=1)
    past.retract(source)
    states = {each: past.store.load(each).state for each in past.flagged()}
    assert states == {rejected: "rejected", source: "running", carrier: "running"}


def test_a_merge_does_not_rest_on_a_rejection_that_it_imports_but_on_what_that_started_from(past):
    def merged(key, kind, *imports):
        task = past.make(key, kind, imports, context={"point": past.forge.point()}, **BENCH)
        edge = Edge(rejected, task, "handoff", ("rejected",))
        linking.link(past.store, past.person.actor, edge, "optional")
        return past.judge(task)

    base, passed = past.judge(past.make("base")), past.judge(past.make("passed"))
    rejected = past.judge(past.make("rejected", imports=[base]), "fail")
    integration, reader = merged("i", "integration", passed), merged("reader", "research")
    evaluation = past.judge(past.make("e", "evaluation", [integration], **BENCH))
    steer.accept(past.person, evaluation)
    past.retract(rejected)
    assert past.flagged() == {rejected, reader}
    check_releasable(past.store.load(evaluation), past.store.load, [])
    past.retract(base)
    assert past.flagged() == {base, rejected, reader, integration, evaluation}


def test_a_merge_stays_flagged_if_the_pass_that_it_took_is_retracted_and_then_rejected(past):
    source = past.judge(past.make())
    integration = past.judge(past.make("i", "integration", [source], **BENCH))
    past.retract(source)
    past.judge(source, "fail")
    assert past.flagged() == {integration}
    past.retract(source)
    assert past.flagged() == {source, integration}


def test_a_citation_by_the_start_of_an_id_holds_when_a_later_task_starts_alike(past):
    contract, actor = past.store.load(past.make()).contract, past.person.actor
    past.at_work(source := past.store.create("zzzaaaaa", contract, actor).id)
    past.judge(source)
    author, note = past.judge(past.make("b"), document="So [run zzz/1]."), past.note(evidence="[task zzz]").id
    past.at_work(later := past.store.create("zzzbbbbb", contract, actor).id)
    past.retract(later, run=1)
    assert (past.flagged(), flags_beside_tasks(past.store)) == (set(), {})
    past.retract(source, run=1), past.retract(source)
    assert (past.flagged(), [*flags_beside_tasks(past.store)]) == ({source, author}, [note])


def test_a_run_or_an_import_flags_the_documents_and_notes_that_cite_it(past):
    past.at_work(source := past.make(), "IFORGE_TOOL=bench@1\n412.5 tok/s")
    result = books.Imported("i-abc", "A table", "aiperf@2", {}, {"": {"ttft.p99": 80.5}}, "")
    books.imports(past.store).append(past.person.actor, result, replace(result, id="i-abd", tool="aiperf"))
    past.put(author := past.make("b", **REPORT), f'Fast [run {source}/1: "412.5"].', "report.md")
    assert work.verify(past.person, author).verdict == "pass"
    of_run, of_task = (past.note(evidence=each).id for each in (f"[run {source}/1]", f"[task {author}]"))
    of_import = past.note(evidence='[import i-abc: "80.5"]').id
    past.retract(tool="bench@1")
    assert (past.flagged(), flags_beside_tasks(past.store).keys()) == ({author}, {of_run, of_task})
    assert work.verify(past.person, author).verdict == "invalid"
    with pytest.raises(BadInput, match="no evidence"):
        past.note("More.", f"[run {source}/1]")
    past.note("It miscounts.", f"[run {source}/1]", tool="bench")

    past.put(author, "Fast [import i-abc].", "report.md")
    assert work.verify(past.person, author).verdict == "pass"
    assert past.flagged() == set()
    assert past.retract(tool="aiperf@2", preview=True)["unsure"] == ["i-abd"]
    assert {each["id"] for each in past.retract("i-abc")["records"]} == {"i-abc", of_import, of_task}
    assert past.flagged() == {author}


def test_a_review_is_retracted_with_its_pass(past):
    past.put(task := past.make(exit={"artifacts": ["report.md"]}), "It is so.", "report.md")
    for _ in range(2):
        with pytest.raises(ForgeError):
            work.verify(past.person, task)
        steer.decide(past.person, task, True, "")
        assert work.verify(past.person, task).verdict == "pass"
        past.retract(task)


def test_an_engine_is_known_by_the_version_that_it_reports(past):
    context = {"point": past.forge.point(engine="sglang", token_ms=1)}
    check = {"up": {"kind": "command", "run": "test -n {url}", "control": "exit 1"}}
    [tool] = work.verify(past.person, task := past.make("a", "custom", context=context, verification=check)).tools
    assert tool.startswith("sglang@")
    past.retract(tool=tool)
    assert past.flagged() == {task}


def test_a_commit_or_our_own_version_is_a_tool_and_an_unknown_version_is_only_listed(past):
    commits = {"baseline": {"sglang": "abcdef12" * 5}, "candidate": {"sglang": "1" * 40}}
    ours, built = past.judge(past.make(), tool="0.1.0+aa"), past.judge(past.make("b"), commits=commits)
    unknown = past.judge(past.make("c", **BENCH))
    assert [each["id"] for each in past.retract(tool="infer-forge@0.1.0")["tasks"]] == [ours]
    assert [each["id"] for each in past.retract(tool="sglang@abcdef1")["tasks"]] == [built]
    assert past.retract(tool="bench@1")["unsure"] == [unknown]
    assert past.flagged() == {ours, built}


@pytest.mark.parametrize(
    ("command", "is_use"),
    [
        ("IFORGE_TOOL=my_bench@1.2 ./run", True),
        ("uvx My-Bench@v1.2 --fast", True),
        ("pip install 'my-bench[all]==1.2+cu130'", True),
        ("uvx my-bench@1.2.1", False),
        ("uvx not-my-bench@1.2", False),
        ("my-bench --rate 1.2", False),
    ],
)
def test_a_command_may_declare_or_pin_its_tool(command, is_use):
    assert tools.is_among("my-bench@1.2", tools.stated(command)) == is_use


@pytest.mark.parametrize("writes", range(1, 5))
def test_a_retraction_that_was_broken_off_lets_nothing_start_and_is_finished_by_repeating_it(past, monkeypatch, writes):
    chain = [past.judge(past.make())]
    chain += [past.judge(past.make(key, imports=chain[-1:])) for key in "b"]
    chain += [past.judge(past.make("c", imports=chain[-1:]))]
    waiting = past.make("d", imports=chain[-1:])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        past.crash_at(patch, writes) or past.retract(chain[0])
    if writes % 2 == 0:
        with pytest.raises(ForgeError, match="flagged"):
            wake(past.workspace, past.store.load(waiting))
    assert past.retract(chain[0]) == past.retract(chain[0])
    assert past.flagged() == {*chain}
    assert (len(books.retractions(past.store).events()), len(past.store.load(chain[0]).voided)) == (1, 1)


@pytest.mark.parametrize("has_begun", [False, True])
def test_an_approved_release_does_not_begin_once_flagged_and_one_under_way_is_left_alone(past, serve, has_begun):
    chat = serve(past.forge.root)
    evaluation = evaluated(past.forge.root, ttft_ms=60)
    task = steer.decide(past.person, release.release(past.person, evaluation).id, True, "")
    while has_begun and not task.executions:
        task = advance(past.workspace, task.id, None, Progress())
    found = past.retract(past.store.load(evaluation).imports[0].task)
    assert (chat.rolls(), len(found["services"])) == (["25"] * has_begun, has_begun)
    task = running.run(past.person, task.id, here=True)
    assert (task.state, chat.rolls()) == (("verified", ["25", "100"]) if has_begun else ("waiting", []))
    assert task.flags


def test_bad_input_retracts_nothing(past):
    task = past.judge(past.make())
    for name, options in (
        (None, {}),
        (task, {"tool": "a@1"}),
        (None, {"tool": "bench"}),
        (task, {"run": 1}),
        (task, {"verdict": 2}),
        (past.make("b"), {}),
        ("n-zzz", {}),
    ):
        with pytest.raises(BadInput):
            past.retract(name, **options)
    assert books.retractions(past.store).events() == []
