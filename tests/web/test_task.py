"""A Task's evidence: on its page, and in its reports."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from playwright.sync_api import expect
from support.drafting import Desk, draft
from support.hostile import MARKUP
from support.remembered import Past

from inferforge.launch.base import Ending
from inferforge.launch.local import LocalLauncher
from inferforge.ops import steer, work
from inferforge.ops.logs import stretch_of
from inferforge.tasks.verdict import Finding
from inferforge.web import patch, plots, report


def tags(markdown):
    return set(re.findall(r"<(\w+)", MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)))


def test_a_sweep_shows_its_gates_attempts_point_and_curves_on_its_page_and_in_its_report(workspace, visit, page):
    traffic = {"input_len": 16, "output_len": 4, "concurrency": [2, 4], "requests": 4}
    task = workspace.task(f"""\
context: {{point: {workspace.point(traffic=traffic, token_ms=30)}}}
scope: {{may_change: {{runtime.args.token-ms: [90, 2]}}}}
verification: {{serve: {{kind: serving}}}}
acceptance: ['geomean(serve.output_throughput) >= +10%']
waive: {{correctness: it is a mock}}
""")
    shown = workspace.json("run", task)[0]["verdict"]["gates"][0]

    def check():
        gate = page.locator("#verdict .gates > li").first
        expect(gate).to_contain_text(re.compile(rf"✓ pass.*≥ \+10%.*\+{shown['change']:,.0f}%", re.DOTALL))
        limit, span = (gate.locator(part).bounding_box() for part in (".limit", ".span"))
        assert limit["x"] < span["x"]
        failed = page.locator("#attempts li").first
        expect(failed).to_contain_text(re.compile("✗ fail.*token-ms=90", re.DOTALL))
        assert failed.locator("circle").bounding_box()["x"] < failed.locator(".limit").bounding_box()["x"]
        expect(page.locator("#point .changed")).to_have_text(re.compile(r"args.token-ms\s+30 → 2"))
        expect(page.locator("#effects .chart circle")).to_have_count(4)
        expect(page.locator("#latencies .chart path")).to_have_count(12)
        expect(page.locator("#timeline > ol > li")).to_have_count(2)
        expect(page.locator("#verdict")).to_contain_text("correctness is waived: it is a mock")

    expect(visit()).to_contain_text("correctness is waived")
    visit(f"task/{task[:5]}")
    check()
    with page.expect_download() as download:
        page.get_by_role("link", name="Markdown").click()
    markdown = workspace("report", task, "--format", "markdown")
    assert download.value.path().read_text().strip() == markdown.strip()
    assert "| ✓ pass | `geomean(serve.output_throughput) >= +10%` |" in markdown and "✗ fail" in markdown
    assert "`runtime.args.token-ms`: `30` → `2`" in markdown and f"iforge reproduce {task}" in markdown
    page.get_by_role("link", name="Attempt 1").click()
    expect(page.locator("#verdict")).to_contain_text("does not hold up")
    expect(page.get_by_role("button", name="Accept")).to_have_count(0)

    page.goto(f"file://{workspace.json('report', task)['file']}")
    check()
    assert not page.locator("script, link, form, [src], a").count()

    Desk(workspace).store.journal.blobs.path(workspace.json("task", "show", task)["verdict"]["evidence"]).unlink()
    expect(visit(f"task/{task}")).to_contain_text(re.compile("missing or damaged.*Every gate holds", re.DOTALL))


def test_nothing_of_a_retracted_verdict_looks_like_a_pass(forge, visit, page):
    past, check = Past(forge), {"kind": "command", "run": "echo IFORGE_TOOL=bench@1"}
    work.verify(past.person, task := past.make(verification={"b": check}))
    steer.accept(past.person, task)
    past.retract(tool="bench@1")
    expect(visit(f"task/{task}").locator("#verdict .gates")).to_contain_text("! invalid")
    shown = [page.inner_text(part) for part in (".decision", "#verdict", "#timeline")]
    for text in (*shown, report.report(past.person, task, markdown=True)):
        assert "✓ pass" not in text and "gate holds" not in text


def test_markup_in_a_title_a_diff_a_document_and_a_command_stays_text(coding, visit, page):
    (coding.notes / "text").write_text(f"{MARKUP} ![a](http://127.0.0.1:1/a) [b](javascript:alert(3)) ``` @here\n")
    coding.agent(
        "iforge exec $IFORGE_TASK -- cat $NOTES/text; echo 42 > engine/speed; cp $NOTES/text notes.md;"
        'cp $NOTES/text "engine/<img data-injected src=x>"; end --candidate "$(cat $NOTES/text)"'
    )
    unit = {
        "unit": {"kind": "command", "repo": "engine", "run": f"sh check.sh # {MARKUP}\n#```", "files": ["check.sh"]}
    }
    more = {"context": {"repos": ["engine"]}, "scope": {"paths": ["engine/**"]}, "exit": {"artifacts": ["notes.md"]}}
    more |= {"verification": unit, "acceptance": ["unit.speed >= 42"], "title": MARKUP, "goal": f"# {MARKUP}"}
    coding("run", task := Desk(coding).new(draft("a", "code", workstream=MARKUP, **more))["a"])

    visit().get_by_text("Diff of").click()
    expect(page.locator(".hunks .added").first).to_contain_text(MARKUP)
    assert not page.locator("[data-injected]").count()
    expect(visit(f"task/{task}/diff").locator(".hunks .removed")).to_have_text("-1")
    visit(f"task/{task}").get_by_role("link", name="$ cat").click()
    expect(page.locator("#log")).to_contain_text(MARKUP)

    coding("report", task, "-o", "out/my report.html")
    for opened in (lambda: visit(f"task/{task}"), lambda: page.goto((coding.root / "out/my report.html").as_uri())):
        opened()
        expect(page.locator("h1")).to_have_text(MARKUP)
        expect(page.locator(".prose")).to_contain_text(MARKUP)
        assert not page.locator("img, body script, [href^=javascript]").count()
    expect(page.locator(".hunks .added").first).to_contain_text(MARKUP)
    coding("report", task, "-o", "pr.MD")
    markdown = (coding.root / "pr.MD").read_text()
    assert not tags(markdown) & {"img", "script", "a", "h1"} and "@here" not in markdown

    (store := Desk(coding).store).journal.blobs.path(store.load(task).executions[0].output).unlink()
    expect(visit(f"task/{task}/logs?log=command-1")).to_contain_text(re.compile("block 1.*missing or dam", re.DOTALL))


def test_a_long_log_is_paged_and_searched(desk, visit, page):
    task = desk.new(draft("a"))["a"]
    expect(visit(f"task/{task}/logs")).to_contain_text("No logs yet")
    lines = [f"\x1b[32mline {number}\x1b[0m{' Needle' * (number in (7, 20_000))}\n" for number in range(30_000)]
    for name, text in (("baseline-1", "other"), ("candidate-1", "".join(lines))):
        LocalLauncher(desk.workspace.task_runs(task)).keep(name, {}, Ending(0), text)
    log = visit(f"task/{task}/logs").locator("#log")
    expect(log).to_contain_text("line 29998 line 29999")
    page.get_by_role("link", name="Start").click()
    expect(log).to_contain_text("line 0 line 1 ")
    page.keyboard.press("/")
    page.keyboard.type("needle\n")
    expect(log).to_contain_text("line 20000 Needle")
    expect(log.locator("mark")).to_be_in_viewport()
    page.get_by_role("link", name="Earlier match").click()
    expect(log).to_contain_text("line 7 Needle")
    page.get_by_label("Log", exact=True).first.select_option("baseline-1")
    page.get_by_role("button", name="Show").click()
    expect(log).to_have_text("other")
    expect(visit(f"task/{task}/logs?log=../../x", 400)).to_contain_text("has no log")


@given(st.text("ab\n", max_size=80).map(str.encode), st.integers(1, 20), st.text("aB", min_size=1, max_size=3))
def test_stretches_cover_a_log_in_either_direction_and_a_search_meets_every_match(data, size, words):
    back, forth, before, after, hits = "", "", len(data), 0, []
    while before:
        found = stretch_of(data, size, before, None)
        back, before = found.text + back, found.start
    while after < len(data):
        found = stretch_of(data, size, None, after)
        forth, after = forth + found.text, found.end
    assert back == forth == data.decode()
    while (found := stretch_of(data, 8, hits[-1] if hits else None, None, words)).found is not None:
        assert found.start <= found.found <= found.end - len(words)
        hits.append(found.found)
    assert hits[::-1] == [match.start() for match in re.finditer(f"(?={words.lower()})", data.decode())]


@given(st.text("\\`*_[]()<>|~&#!-+=1.:/ \nab", max_size=30))
def test_any_text_stays_text_in_markdown(text):
    assert tags(report._as_text(text)) <= {"p"}
    assert tags(f"| a |\n|---|\n| {report._as_code(text)} |") <= {"table", "thead", "tbody", "tr", "th", "td", "code"}
    assert tags(report._as_block(text)) == {"pre", "code"}


@pytest.mark.parametrize(
    ("expr", "unit", "figure", "passes"),
    [
        ("serve.ttft.p99 <= 0.8s", "ms", 700, True),
        ("serve.ttft.p99 <= 0.8s", "ms", 900, False),
        ("gsm8k.accuracy >= 95%", "share", 0.9, False),
        ("each(serve.output_throughput[input_len=4096]) >= +3%", "tok/s", 4, True),
        ("gsm8k.accuracy >= -2pt", "share", -1, True),
        ("unit.score > -5", "", -6, False),
    ],
)
def test_a_figure_is_plotted_on_the_side_of_its_threshold_that_it_is_on(expr, unit, figure, passes):
    is_relative = bool(re.search(r"[+-]\d+(%|pt)", expr))
    values = {"change": figure, "change_unit": "%"} if is_relative else {"candidate": figure}
    plot = plots.interval(Finding(expr=expr, unit=unit, **values))
    assert ((plot.at > plot.limit) == plot.passes_above) == passes and 0 < plot.at < 100


def test_a_changed_line_is_never_taken_for_a_header():
    lines = ["diff --git a/e/a b b/e/a b", "index 1..2", "--- a/e/a b", "+++ b/e/a b", "@@ -3,2 +7,2 @@", " x"]
    [file] = patch.parse([*lines, "--- gone", "+++ new"])
    assert file.name == "e/a b"
    assert file.lines[1:] == [("kept", 3, 7, " x"), ("removed", 4, None, "--- gone"), ("added", None, 8, "+++ new")]
