"""Tasks in flight, as lanes (J4)."""

import shlex
import time
from datetime import UTC, datetime

import msgspec
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect
from support.hostile import MARKUP

from inferforge.records.log import FORMAT, Record
from inferforge.store.store import new_id
from inferforge.tasks.contract import Contract
from inferforge.tasks.events import Created, Moved
from inferforge.web.timeline import Axis, Bar

HOUR = 3600


def lived(desk, now, title, workstream, created, *moves):
    """Times are hours ago. It counts after the Journal's next commit."""
    contract, folder = Contract(title=title, type="code", goal="Go.", workstream=workstream), desk.store.journal.logs
    steps = [(created, Created(contract, "")), *((ago, Moved(state, "", *why)) for ago, state, *why in moves)]
    records = [
        Record(FORMAT, clock, datetime.fromtimestamp(now - ago * HOUR, UTC), "person", event)
        for clock, (ago, event) in enumerate(steps, 1)
    ]
    folder(task_id := new_id()).mkdir(parents=True)
    (folder(task_id) / "a.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(records))
    return task_id


def figures(main):
    return dict(zip(*(main.locator(f".figures {each}").all_inner_texts() for each in ("dt", "dt + dd")), strict=True))


def test_lanes_their_windows_and_their_figures(desk, visit, page):
    expect(visit("lanes")).to_contain_text("iforge task new")
    now, title = int(time.time()), f"{MARKUP}\n为什么{'x' * 500}"
    waits = (46, "running"), (44, "waiting", "approval"), (41, "running"), (40, "waiting", "gpus"), (39, "running")
    first = lived(desk, now, title, MARKUP, 48, *waits, (38, "verified"), (1, "delivered"))
    lived(desk, now, "Short", "decode", 42, (42, "running"), (40, "rejected"))
    still = lived(desk, now, "Open", None, 45, (44, "running"), (43, "verified"), (2, "running"))
    torn = lived(desk, now, "Torn", None, 1)
    (desk.store.journal.logs(torn) / "a.jsonl").write_text("{\n")
    desk.store.journal.checkpoint("Lives")

    main = visit("lanes")
    expect(main.locator(".section b")).to_have_text([MARKUP[:79] + "…", "decode", "No workstream"])
    lane = main.locator(f"#lane-{first}")
    summary = "2 h not started, 4 h running, 3 h waiting for a person, 1 h waiting for GPUs or the model"
    expect(lane.get_by_role("img")).to_have_accessible_name(summary)
    track, person, mark = (lane.locator(each).bounding_box() for each in (".along", ".person", ".end"))
    hours = [
        48 * width / track["width"] for width in (person["x"] - track["x"], person["width"], mark["x"] - track["x"])
    ]
    assert list(map(round, hours)) == [4, 3, 10]
    expect(main.locator(f"#lane-{still} .bar.verified")).to_have_count(1)
    expect(main.locator(".notice")).to_contain_text(torn)
    expect(main).to_contain_text("no measure of productivity")
    assert list(figures(main).values()) == ["2", "2", "6 h", "6 h", "1"]
    same = desk.forge.json(*shlex.split(main.locator(".command").inner_text())[1:])
    assert [same[each] for each in ("peak_in_flight", "completions", "active_seconds", "open")] == [2, 2, 6 * HOUR, 1]

    for name, lanes in (("Day", 1), ("Earlier", 3), ("Latest", 1)):  # being accepted an hour ago is not being in flight
        page.get_by_role("link", name=name, exact=True).click()
        expect(main.locator(".lane")).to_have_count(lanes)
    expect(visit(f"lanes?window=day&until={now - 99 * HOUR}")).to_contain_text("No Task was in flight then")
    visit("lanes?window=month&until=1&skip=5")
    expect(visit("lanes?window=weak", 400)).to_contain_text("week")
    visit("lanes")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/task/{first}")

    for number in range(110):
        lived(desk, now, f"Old {number}", "old", 500.5 - number, (500 - number, "rejected"))
    desk.store.journal.checkpoint("More")
    expect(visit("lanes").locator(".lane")).to_have_count(50)
    expect(main).to_contain_text("archived before this window are left out")
    page.get_by_role("link", name="Earlier").click()
    expect(main.locator(".lane").last).to_contain_text("Old 62")
    page.get_by_role("link", name="Latest").click()
    page.get_by_role("link", name="Month").click()
    expect(main.locator("#part")).to_contain_text("100 of the 113 Tasks")
    page.get_by_role("link", name="Next").click()
    expect(main).to_contain_text("Of the 13 Tasks on this page only")
    assert figures(main)["Completions"] == "13"


@given(st.integers(1, 10**10), st.lists(st.tuples(st.floats(0, 1), st.floats(0, 0.01), st.sampled_from([0.5, 1]))))
def test_an_axis_of_any_length_has_few_ticks_and_loses_no_sliver(length, parts):
    axis = Axis(1.8e9, 1.8e9 + length)
    assert len(axis.ticks()) <= 9 and (axis.ticks() or length == 1)
    bars = [Bar(axis.since + at * length, axis.since + (at + size) * length, share) for at, size, share in parts]
    joined = axis.joined(bars)
    assert all(any(j.start <= b.start and b.end <= j.end and b.share <= j.share for j in joined) for b in bars)
