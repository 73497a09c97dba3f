"""The Journal's pages: searching, a note, an import, and comparing."""

from urllib.parse import urlencode

from playwright.sync_api import expect
from support.hostile import MARKUP
from support.remembered import Past
from support.results import PAGE, Results, point

from inferforge.tasks.verdict import Finding

TABLE = "input_len,output_len,concurrency,output_throughput\n1K,16,4,400\n4K,16,4,400\n"


def test_a_search_is_filtered_and_paged_and_every_kind_of_record_can_be_read(forge, visit, page):
    past, results = Past(forge), Results(forge)
    expect(main := visit("journal")).to_contain_text("The Journal is empty")
    expect(main.get_by_role("searchbox")).to_be_focused()
    results.imported("name,input_len,ttft (ms)\n" + "".join(f"run{n},8,{n + 1}\n" for n in range(25)))
    task = past.make(title=f"Prefill runs out of memory, 显存不足 {MARKUP}")
    gates = [Finding(expr="a.speed >= 1", verdict="pass", candidate=2)]
    gates += [Finding(expr="a.<b data-injected> >= 9", cell=str(n), verdict="fail", candidate=n) for n in (5, 3, 7)]
    past.judge(task, "fail", gates=tuple(gates), changes={PAGE: MARKUP})
    (table,) = results.imported(TABLE, f"model.id={MARKUP}", "accelerator.model=H20", title=MARKUP + "long" * 30)
    note = past.note(f"Prefilling is slow. {MARKUP}", f"[import {table.id}]", topics=["<b data-injected>"])
    past.retract(table.id)

    hits = visit("journal").locator(".hits > li")
    expect(hits).to_have_count(25)
    expect(hits.nth(0)).to_contain_text("flagged")
    main.get_by_role("button", name="Next").click()
    expect(hits).to_have_count(3)

    main.get_by_role("searchbox").fill("prefill OOM")
    page.keyboard.press("Enter")
    expect(hits.locator("mark")).to_have_text(["Prefill", "out of memory", "显存不足", "Prefilling"])
    expect(hits.first.locator(".headline")).to_have_text("✗ fail 3.00 a.<b data-injected> >= 9")
    main.get_by_label("Outcome").select_option("rejected")
    main.get_by_role("button", name="Search").click()
    expect(hits).to_have_count(1)
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/task/{task}")

    expect(visit(f"journal/{note.id}")).to_contain_text(f"Prefilling is slow. {MARKUP}")
    main.get_by_role("link", name=f"[import {table.id}]").click()
    expect(main).to_contain_text("it was wrong")
    expect(visit(f"journal/{table.id}").get_by_role("cell", name="400 tok/s")).to_have_count(2)

    visit("journal?where=gpu=H20&metric=output_throughput>300&since=1d&type=import")
    expect(hits.locator(".headline")).to_have_text(["400 tok/s output_throughput in 2 cells"])
    expect(visit("journal?where=gpu=H21")).to_contain_text("No record has gpu=H21")
    for name in ("where", "metric", "since", "type"):
        expect(visit("journal?" + urlencode({name: MARKUP, "q": MARKUP, "r": MARKUP}), 400)).to_contain_text(MARKUP[:9])
        expect(main.get_by_role("searchbox")).to_have_value(MARKUP)
    visit("journal/n-nothing", 400)


def test_ticks_outlast_a_search_and_a_refused_ratio_is_given_once_its_dimension_is_under_study(results, visit, page):
    first = results.measured((2, 8), title=f"Larger pages {MARKUP}")
    other = results.measured((4, 16), "rejected", title="Elsewhere", at=point(gpu="H20", args={"x": MARKUP}))
    traffic = results.measured(title="Other traffic", at=point(lengths=[7, 9]))
    expect(visit("journal/compare")).to_contain_text("Nothing is ticked")
    main = visit("journal?q=larger")
    expect(main.locator("#compare")).to_be_disabled()
    main.get_by_label(f"Compare {first}:baseline").check()
    main.get_by_role("searchbox").fill("elsewhere")
    page.keyboard.press("Enter")
    main.get_by_label(f"Compare {other}:candidate").check()
    expect(main.locator("#compare")).to_have_text("Compare 2 ticked")
    page.keyboard.press("Enter")

    cards, means = main.locator(".results > li"), main.locator(".mean b")
    expect(cards.locator(".badge")).to_have_text(["✓ verified", "? unverified"])
    expect(main.locator(".refusal code")).to_have_text("accelerator.model, runtime.args.x")
    expect(main.locator("#differs")).to_contain_text(MARKUP)
    expect(main.locator("th:empty")).to_have_count(0)
    assert "%" not in main.locator("#figures").inner_text()
    main.get_by_label("Study this: runtime.args.x").click()
    main.get_by_role("link", name="That is under study").click()
    expect(means).to_have_text(["+700%"])
    expect(main.locator("#notes")).to_contain_text("Only a Verification proves a gain")
    main.get_by_role("link", name="Add its candidate").click()
    expect(means).to_have_text(["+700%", "+300%"])
    cards.nth(2).get_by_role("link", name="Make it the reference").click()
    expect(means).to_have_text(["-75.0%", "+100%"])
    main.get_by_label("Stop studying accelerator.model").click()
    expect(means).to_have_text(["-75.0%"])
    cards.nth(2).get_by_role("link", name="Remove").click()
    expect(cards).to_have_count(2)
    main.get_by_role("link", name="Choose results").click()
    expect(main.get_by_role("searchbox")).to_have_value("elsewhere")
    expect(main.locator("#compare")).to_have_text("Compare 2 ticked")

    expect(visit(f"journal/compare?r={first}:candidate").locator(".mean b")).to_have_text(["+300%"])
    refusal = visit(f"journal/compare?r={first}&r={traffic}&r={other}").locator(".refusal").first
    expect(refusal).to_contain_text("no figure of the same traffic")
    expect(refusal.get_by_role("link")).to_have_count(0)
    grid = "".join(f"{name},{n},{ms},{ms}\n" for name, ms in (("a", 2), ("b", 1)) for n in range(1, 206))
    before, after = results.imported("name,input_len,ttft (ms),tpot (ms)\n" + grid)
    expect(visit(f"journal/compare?r={before.id}&r={after.id}")).to_contain_text("11 more rows are left out")
    expect(means).to_have_text(["-50.0%", "-50.0%"])
    main.get_by_role("link", name="tpot.mean").click()
    expect(main.locator("#figures tbody tr")).to_have_count(206)
    expect(visit(f"journal/compare?r={first}&vary=scenario.api", 400)).to_contain_text("never under study")
    visit("journal/compare?r=nothing", 400)
