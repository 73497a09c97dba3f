import csv
import io
import json
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.examples import contract, point

from inferforge.cli.spreadsheet import csv_lines
from inferforge.errors import BadInput
from inferforge.git import AS_HARNESS, git
from inferforge.journal import books, index
from inferforge.journal.entries import Entry, cells_of
from inferforge.journal.search import Query, search, select
from inferforge.ops import journal_notes, journal_search
from inferforge.ops.caller import Caller
from inferforge.points.dimensions import plain
from inferforge.progress import Progress
from inferforge.store.store import new_id
from inferforge.tasks import events
from inferforge.tasks.life import HARNESS, Actor
from inferforge.tasks.verdict import Finding, Verdict
from inferforge.workspace import root

ME = Actor("person")
TITLES = {
    "reasoning": "The client ignores delta.reasoning_content",
    "chunked": "Raise chunked-prefill-size",
    "scattered": "Prefill is chunked by the size of the batch",
    "gemm": "Build deep_gemm ahead",
    "layout": "Try PP2-CP8-TP8",
    "other layout": "Try PP4-CP8-TP4 with FlashMLA",
    "h20": "在H20上排查显存泄漏",
    "h200": "Quantised weights on H200",
    "ep": "Expert parallelism for decode",
}


def make(store, title, goal="Go faster.", **context):
    return store.create(new_id(), contract(json.dumps({"title": title, "goal": goal, "context": context})), ME).id


def measure(store, title, at, ttft, outcome="fail", paths=(), **context):
    """A Task that ended on one verdict, with a TTFT for each of two cells."""
    task_id, changes = make(store, title, **context), {"runtime.args.page-size": 64}
    cells = zip(("input_len=1024", "input_len=4096"), ttft, strict=True)
    effects = tuple(Finding(expr="serve.ttft.p99", cell=cell, baseline=1.0, candidate=ms) for cell, ms in cells)
    arms = {"changes": changes, "paths": paths, "baseline": at, "candidate": at}
    verdict = Verdict(verdict=outcome, gates=(), effects=effects, subject="it", tool="0.1", **arms)
    opened = events.Opened("Try", "A verdict", events.Routing("harness", ""), changes)
    store.append(task_id, HARNESS, events.Started(at, ()), opened, events.Judged(verdict), events.Closed("Measured."))
    store.append(
        task_id,
        *((ME, events.Moved("rejected", "slow")) if outcome == "fail" else (HARNESS, events.Moved("verified", "ok"))),
    )
    return task_id


def person(workspace):
    return Caller(ME, workspace.root, Progress())


def found(store, text="", granted=None, **filters):
    return [hit.entry.id for hit in search(store, Query(text, **filters), granted)]


@pytest.fixture
def here(tmp_path):
    return root.create(tmp_path / "w")


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A workspace, and what the tests call each record of it."""
    workspace = root.create(tmp_path_factory.mktemp("search"))
    store = workspace.store
    names = {make(store, title): name for name, title in TITLES.items()}
    wide = point(
        "{accelerator: {model: A800}, topology: {roles: {server: {tp: 16, ep: 16, nodes: 2}}}, "
        "scenario: {traffic: [{input_len: 1024, concurrency: 8}, {input_len: 32768, concurrency: 1}]}}"
    )
    names[measure(store, "=1+1", wide, (300.0, 900.0), paths=("sglang/srt/moe/layer.py",))] = "slow"
    names[measure(store, "Faster", point(), (200.0, 700.0), "pass")] = "fast"
    cells = {"input_len=2048,concurrency=8": {"ttft.p99": 50.0}}
    books.imports(store).append(ME, books.Imported("i-a", "Theirs", "aiperf@1", {"model.id": "GLM"}, cells, ""))
    books.notes(store).append(ME, books.Noted("n-a", "Warm up first.\nOr the JIT is timed.", {}, topics=("method",)))
    found(store)  # builds the index
    return workspace, names | {"i-a": "import", "n-a": "note"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("reasoning_content", ["reasoning"]),
        ("content", ["reasoning"]),
        ("--chunked_prefill_size", ["chunked", "scattered"]),
        ("DeepGEMM", ["gemm"]),
        ("gemm", ["gemm"]),
        ("pp2-cp8-tp8", ["layout"]),
        ("TP8-PP2", ["layout"]),
        ("tp4", ["other layout"]),
        ("MLA", ["other layout"]),
        ("EP16-TP16", ["slow"]),  # from its Point
        ("H20", ["h20"]),
        ("\uff28\uff12\uff10", ["h20"]),  # as a Chinese keyboard may type it
        ("显存", ["h20"]),
        ("漏", ["h20"]),
        ("H20为什么泄漏", ["h20"]),
        ("leaks", ["h20"]),
        ("quantization", ["h200"]),
        ("专家并行", ["ep"]),
        ("what is it about the JIT?", ["note"]),
        ("layer.py", ["slow"]),
        ("nonesuch", []),
        ('"*', []),
    ],
)
def test_words_identifiers_and_chinese_are_found_whole_and_by_their_parts(filled, text, expected):
    workspace, names = filled
    assert [names[each] for each in found(workspace.store, text)] == expected


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"where": ("accelerator.model=a800",)}, ["slow"]),
        ({"where": ("tp>=4",)}, ["slow"]),
        ({"where": ("tp!=16", "moe_runner_backend=triton")}, ["fast"]),
        ({"where": ("model=qwen/*",)}, ["fast", "slow"]),
        ({"where": ("model=A800",)}, []),
        ({"where": ("input_len=4096",)}, ["fast"]),
        ({"where": ("input_len>1024", "concurrency<=8")}, ["import", "slow"]),
        ({"where": ("gpu>0",)}, []),
        ({"metrics": ("ttft.p99<800ms",)}, ["import", "fast"]),
        ({"metrics": ("serve.ttft.p99 >= 0.25s",)}, ["slow"]),
        ({"types": ("note", "import")}, ["note", "import"]),
        ({"states": ("rejected",), "types": ("code",)}, ["slow"]),
        ({"changed": ("runtime.args.page-size",)}, ["fast", "slow"]),
        ({"changed": ("sglang/**/srt/moe/**", "other")}, ["slow"]),
        ({"tools": ("aiperf",)}, ["import"]),
        ({"tools": ("aiperf@2", "iforge@0.1"), "limit": 1}, ["fast"]),
        ({"since": datetime.now(UTC) + timedelta(days=1)}, []),
        ({"until": datetime.now(UTC) - timedelta(days=1)}, []),
    ],
)
def test_filters_choose_and_the_latest_comes_first(filled, filters, expected):
    workspace, names = filled
    assert [names[each] for each in found(workspace.store, **filters)] == expected


@pytest.mark.parametrize(
    ("query", "said"),
    [
        (Query(where=("acelerator.model=H20",)), 'Did you mean "accelerator.model"'),
        (Query(where=("H20",)), "cannot read the filter"),
        (Query(where=("gpu>H20",)), "no number"),
        (Query(metrics=("tft.p99<1s",)), 'Did you mean "ttft.p99"'),
        (Query(metrics=("tft.p99<1",)), 'Did you mean "ttft.p99"'),
        (Query(metrics=("ttft.p99<1parsec",)), "unknown unit"),
        (Query(metrics=("ttft.p99=1",)), "no limit"),
    ],
)
def test_a_misspelt_filter_is_an_error_with_a_suggestion(filled, query, said):
    with pytest.raises(BadInput) as caught:
        journal_search.search(person(filled[0]), query)
    assert said in str(caught.value)


def test_a_value_or_setting_that_no_record_has_is_only_a_hint(filled):
    hits, hints = journal_search.search(person(filled[0]), Query(where=("gpu=A80", "runtime.args.moe-runer-backend=1")))
    assert not hits and 'Did you mean "A800"' in hints[0] and "runtime.args.moe-runner-backend" in hints[1]


SYNTAX = st.sampled_from([*"\"'*^:(){}+-_.,/\\%=<>\0 ", " AND ", " OR ", " NOT ", "NEAR(", "title:", "显存", "tp", "1"])
TEXT = st.lists(SYNTAX | st.text(max_size=4), max_size=12).map("".join)


@settings(max_examples=100)
@given(TEXT)
@example("a-" * 5000 + " ".join(map(str, range(5000))) + "存" * 5000)
@example("\ud800")
def test_any_text_is_a_safe_query_and_hides_no_match(filled, text):
    workspace, names = filled
    with closing(sqlite3.connect(workspace.store.search_index)) as db:
        assert "gemm" in [names[hit.entry.id] for hit in select(db, Query(f"deep_gemm {text}"), None)]
        select(db, Query(text), None)


@settings(max_examples=40)
@given(TEXT, st.sampled_from(["=", "!=", "<", ">="]), TEXT)
def test_any_filter_is_read_or_refused(filled, name, op, value):
    for query in (Query(where=(name + op + value,)), Query(metrics=(name + op + value,))):
        try:
            hits, _ = journal_search.search(person(filled[0]), query)
        except BadInput as error:
            assert error.hint
        else:
            assert all(hit.entry.dimensions for hit in hits)


def test_a_question_on_why_something_was_dropped_prefers_what_was_rejected(here):
    rejected, verified = (measure(here.store, "EP for prefill", point(), (1, 2), each) for each in ("fail", "pass"))
    assert found(here.store, "EP for prefill") == [verified, rejected]
    assert found(here.store, "why did we drop EP for prefill?") == [rejected, verified]


def test_the_index_follows_uncommitted_logs_and_reads_only_what_changed(here, monkeypatch):
    store, projected = here.store, []
    first, second = make(store, "Alpha", point=plain(point())), make(store, "Beta")
    assert found(store, "alpha") == [first]
    monkeypatch.setattr(index, "of_task", lambda task, of=index.of_task: projected.append(task.id) or of(task))
    store.append(second, ME, events.Moved("abandoned", "The licence forbids it."))
    assert search(store, Query("licence"), None)[0].snippet == "The licence forbids it."
    assert found(store, states=("open",)) == found(store, where=("tp=2",)) == [first] and projected == [second]


def test_the_index_follows_a_pull_and_a_reset(here, tmp_path):
    ours, theirs = here.store, root.Workspace(tmp_path / "theirs").store
    shared = make(ours, "Alpha")
    ours.journal.checkpoint("One")
    assert found(ours) == [shared]
    git(tmp_path, "clone", "--quiet", str(ours.journal.folder), str(theirs.journal.folder))
    new = make(theirs, "Beta", point=plain(point()))
    theirs.append(shared, ME, events.Clarified("Gamma"))
    books.notes(theirs).append(ME, books.Noted("n-a", "Delta", {}))
    theirs.journal.checkpoint("Two")
    git(ours.journal.folder, "pull", "--quiet", "--ff-only", str(theirs.journal.folder), env=AS_HARNESS)
    assert [found(ours, word) for word in ("beta", "gamma", "delta")] == [[new], [shared], ["n-a"]]
    git(ours.journal.folder, "reset", "--quiet", "--hard", "HEAD~")
    again = make(ours, "Epsilon")  # it takes the row that was freed, and none of its facts
    assert found(ours) == [again, shared] and found(ours, "beta gamma delta") == found(ours, where=("tp=2",)) == []


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(b"x" * 9999)])
def test_the_index_can_be_lost_and_several_can_rebuild_it_at_once(here, harm):
    task_id = make(here.store, "Alpha")
    assert found(here.store) == [task_id]
    harm(here.store.search_index)
    assert found(here.store, "alpha") == [task_id]
    here.store.search_index.unlink()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: found(here.store, "alpha"), range(4))) == [[task_id]] * 4


def test_a_damaged_task_is_left_out_and_its_notes_are_closed_to_agents(here):
    store = here.store
    whole, damaged = make(store, "Alpha"), make(store, "Alpha")
    books.notes(store).append(ME, books.Noted("n-a", "Alpha", {}, damaged))
    (store.journal.logs(damaged) / "other.jsonl").write_text("nonsense\n")
    assert {*found(store, "alpha")} == {whole, "n-a"} and found(store, "alpha", granted=()) == [whole]


def test_an_agent_learns_nothing_of_a_task_whose_data_it_is_not_granted(here):
    store = here.store
    plain_task, granted = make(store, "Alpha"), make(store, "Beta", data=["chats", "more"])
    hidden = measure(store, "Alpha alpha", point("accelerator: {model: X900, count: 2}"), (1, 2), data=["chats"])
    books.notes(store).append(ME, books.Noted("n-a", "Alpha, says a customer", {}, hidden))

    def ask(task_id, query):
        hits, hints = journal_search.search(Caller(Actor("agent"), here.root, Progress(), task_id), query)
        return {hit.entry.id for hit in hits}, hints

    assert ask(plain_task, Query("alpha", limit=1)) == ({plain_task}, [])
    assert ask(granted, Query("alpha")) == ({plain_task, hidden, "n-a"}, [])
    assert "X900" in ask(granted, Query(where=("gpu=X90",)))[1][0]
    assert ask(plain_task, Query(where=("gpu=X90",))) == ask(plain_task, Query(where=("gpu=X900",)))
    assert "X900" not in str(ask(plain_task, Query(where=("gpu=X90",))))


def test_a_retraction_marks_the_task_and_the_note_that_cites_it(here):
    task_id = measure(here.store, "Alpha", point(), (1, 2), "pass")
    note = journal_notes.note(person(here), "Alpha works.", [f"[task {task_id}]"])

    def caveats():
        return {hit.entry.id: hit.entry.caveat for hit in search(here.store, Query("alpha"), None)}

    assert caveats() == {task_id: "", note.id: "unverified"}
    journal_notes.retract(person(here), "It was wrong.", task_id)
    assert caveats() == {task_id: "flagged", note.id: "flagged"}


def test_figures_are_by_cell_and_metric_and_a_mean_over_cells_is_none_of_them():
    def figure(expr, cell, value):
        return Finding(expr=expr, cell=cell, candidate=value)

    effects = figure("serve.ttft.p99", "a", 1), figure("long.ttft.p99", "a", 2)
    gates = (
        figure("geomean(serve.output_throughput) >= +3%", None, 3),
        figure("serve.ttft.p99 <= +5%", None, 4),
        figure("each(serve.e2e.mean[input_len=1]) <= +5%", "a", 5),
        figure("ttft.p99 <= 800ms", "a", 6),
        figure("gsm8k.accuracy >= 0.9", None, 0.95),
    )
    cells = cells_of(Verdict(verdict="pass", gates=gates, effects=effects), "candidate")
    assert cells == {"a": {"ttft.p99": 1, "long.ttft.p99": 2, "e2e.mean": 5}, "": {"accuracy": 0.95}}


def test_a_cell_is_never_a_formula():
    cells = ["=1+1", " @x", "-2+3", "\t+1", "\x1b[0m=A1", 'a,"b"\n=c', -2.5, None]
    [text] = csv_lines(["=h"], [cells])
    expected = ["'=1+1", "' @x", "'-2+3", "'\t+1", "'=A1", 'a,"b"\n=c', "-2.5", ""]
    assert list(csv.reader(io.StringIO(text))) == [["'=h"], expected]


def test_the_command_prints_lines_json_and_csv(filled, forge):
    forge.root, names = filled[0].root, filled[1]
    command, today = ("journal", "search"), f"{datetime.now(UTC):%Y-%m-%d}"
    [only] = forge.json(*command, "--where", "gpu=A800", "--outcome", "rejected", "--since", "30d", "--until", today)
    assert (names[only["id"]], only["title"], only["state"], only["verified"]) == ("slow", "=1+1", "rejected", False)
    assert only["cells"]["input_len=4096"] == {"ttft.p99": 900}
    text = forge(*command, "the", "JIT", "--type", "note,import")
    assert "[unverified] Warm up first.\n    Or the JIT is timed.\n" in text
    text = forge(*command, "--csv")
    rows = list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))
    assert text[0] == "\ufeff" and TITLES["h20"] in [row["title"] for row in rows]
    assert [(row["ttft.p99"], row["accelerator.model"]) for row in rows if row["title"] == "'=1+1"] == [
        ("300.0", "A800"),
        ("900.0", "A800"),
    ]
    assert 'Did you mean "rejected"' in forge(*command, "--outcome", "rejectd", code=2)
    assert "is not a time" in forge(*command, "--since", "yesterday", code=2)


def test_a_filtered_search_imports_nothing_heavy(filled):
    argv = [sys.executable, "-X", "importtime", "-m", "inferforge", "journal", "search", "--where", "tp=2"]
    loaded = subprocess.run(argv, cwd=filled[0].root, capture_output=True, text=True, check=True).stderr
    assert "journal.search" in loaded
    assert not [name for name in ("numpy", "ruamel", "inferforge.verify", "journal.words") if name in loaded]


def test_an_agent_has_it_on_its_socket_and_as_a_tool(coding):
    from inferforge.mcp.server import Tools

    store = root.find(coding.root).store
    known, _ = make(store, "Alpha"), make(store, "Alpha", data=["chats"])
    coding.agent("iforge journal search alpha --json > $NOTES/found; end --question what")
    coding("run", task_id := coding.code_task(), "--agent", "mine", code=5)
    assert [each["id"] for each in json.loads((coding.notes / "found").read_text())] == [known]
    tools = Tools(Caller(Actor("agent"), coding.root, Progress(), task_id))
    assert tools.journal_search("alpha", outcome="open") == f"{known} open [unverified] code: Alpha\n  Go faster."


@pytest.mark.parametrize("text", ["", "cache"])
def test_pages_follow_each_other_as_one_list_would(text, monkeypatch):
    monkeypatch.setattr("inferforge.journal.search.POOL", 12)
    with closing(sqlite3.connect(":memory:")) as db:
        index.create(db)
        for n in range(20):
            at, said = datetime(2026, 1, 1 + n, tzinfo=UTC), f"The cache {n // 4}." + "\nMore." * n
            kinds = {"kind": "note", "state": "noted", "type": "note"}
            index.add(db, Entry(id=str(n), title="", created=at, updated=at, conclusion=said, **kinds))
        whole = select(db, Query(text, limit=None), None)
        pages = [select(db, Query(text, limit=5, skip=skip), None) for skip in range(0, 25, 5)]
    assert len(whole) == 20 and [hit for page in pages for hit in page] == whole
    assert not text or len({hit.snippet for hit in whole[:3]}) > 1


def test_a_slow_reader_does_not_undo_what_another_has_indexed(here, monkeypatch):
    store, query = here.store, here.store.query
    tasks = {make(store, "First")}

    def overtaken(ask):
        if isinstance(answer := query(ask), tuple):  # it has the stamps, and not yet the lock
            monkeypatch.undo()
            tasks.add(make(store, "Second"))
            assert set(found(store)) == tasks
        return answer

    monkeypatch.setattr(store, "query", overtaken)
    assert set(found(store)) == tasks and len(tasks) == 2


def test_what_was_changed_is_found_by_a_name_or_a_glob(filled):
    workspace, names = filled

    def changing(*globs):
        return {names[each] for each in found(workspace.store, changed=globs)}

    for glob in ("sglang/srt/moe/layer.py", "sglang/**", "**/layer.py", "sglang/srt/moe/**/l?yer.py", "[s]glang/*"):
        assert changing("other/**", glob) == {"slow"}
    assert changing("runtime.args.page-size") == {"slow", "fast"}
    assert not changing("sglang/srt", "sglang/*.cu", "runtime.args.page")
