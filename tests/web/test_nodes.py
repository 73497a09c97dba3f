"""Nodes, their claims, and their observations with every gap (N1, N2)."""

import select
import socket
import time
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect
from support.drafting import draft
from support.hostile import MARKUP

from inferforge.launch.node import Node
from inferforge.nodes.history import history
from inferforge.nodes.ledger import Claim, Entry, Ledger, Ticket
from inferforge.nodes.observations import Observations
from inferforge.nodes.registry import Registry
from inferforge.nodes.runs import Run, extend
from inferforge.nodes.states import Evidence
from inferforge.points.placement import Room, Want

HOUR, GPUS = 3600, tuple("01234567")


def host(name, model="H20"):
    return Entry(Node(name, "ssh", model, GPUS, host="gpu.invalid"), name)


def claim(name, entry, task, at, purpose="verify"):
    node = entry.node
    keys = {} if entry.is_pool else {node.name: entry.keys[:4]}
    return Claim(name, task, purpose, (Room(node.name, node.model, GPUS[:4]),), keys, owner=MARKUP, at=at)


def test_claims_signals_and_gaps(desk, visit, page):
    expect(visit("nodes")).to_contain_text("iforge node add")
    registry = Registry(desk.workspace)
    assert not registry.exists
    desk.forge.write("forge.yaml", "registry: {idle_window: 6h, max_gap: 30m}\n")
    task, now = desk.new(draft("a", title=MARKUP))["a"], time.time()
    gapped, idle, stale, pool = (
        host("gapped", MARKUP),
        host("idle"),
        host("stale"),
        Node("batch", "slurm", "H100", GPUS),
    )
    entries = [gapped, idle, stale, Entry(pool, "batch"), Entry(Node("cpu", "ssh"), "cpu")]
    claims = [claim(f"c{n}", entry, task, now - 9 * HOUR, MARKUP) for n, entry in enumerate(entries[:4])]
    claims[2] = claim("theirs", stale, MARKUP, now - 4 * HOUR)
    queue = (Ticket("next", task, "verify", ((Want("H20", 1),),), ("idle",), clone="theirs", at=now),)
    ledger = Ledger({}, (*claims, claim("gone", idle, task, now - 8 * HOUR)), queue)
    registry.create()
    registry.change(lambda _: (ledger.with_entries([*entries, *(host(f"n{n}") for n in range(30))]), "Add"))
    registry.change(lambda old: (old.without(["gone"]), "Release"))
    stretches = [("gapped", 90, 80, "b"), ("gapped", 79.9, 7, "."), ("gapped", 6.9, 6, "l"), ("gapped", 5.9, 5, "b")]
    stretches += [("gapped", 4.9, 4, "?"), ("gapped", 2, 0, "."), ("idle", 9, 0, "."), ("stale", 9, 3, ".")]
    for name, first, last, sign in stretches:
        run = Run(name, now - first * HOUR, now - last * HOUR, sign * 4 + "....", 60, note=MARKUP * (sign == "?"))
        Observations(registry).record([run])

    main = visit("nodes")
    expect(main.locator(".node h2")).to_contain_text(["idle", "batch", "gapped", "cpu", "n0", "n1", "n2", "n3"])
    expect(main.locator("#node-idle .claim .badge")).to_contain_text("cleanup eligible")
    expect(main.locator("#node-idle .bar.gap")).to_have_count(0)
    expect(main.locator("#node-idle .bar.ended")).to_have_count(1)
    expect(main.locator("#node-idle .queue a")).to_have_count(1)
    expect(main.locator("#node-batch")).to_contain_text("never probed")
    expect(main.locator("#node-cpu .gap-name")).to_have_text("no sample")
    expect(main.locator(".steps .command")).to_have_text(["iforge node cleanup", "iforge node collect --every"])
    node = main.locator("#node-gapped")
    expect(node.locator(".gap-name")).to_have_text("gap of 2 h")
    expect(node.locator(".claim")).to_contain_text("since a gap in the observations")
    track = node.locator(".holes").bounding_box()
    for part, hours in ((".gap", (4, 2)), (".active.runtime", (7, 6)), (".active.gpu", (6, 5)), (".held", (8, 0))):
        box = node.locator(f".bar{part}").bounding_box()
        edges = box["x"], box["x"] + box["width"]
        assert tuple(round(8 - 8 * (x - track["x"]) / track["width"]) for x in edges) == hours, part

    page.get_by_role("link", name="Next").click()
    expect(main.locator("#node-stale .gap-name")).to_contain_text("stale for 3 h")
    expect(main.locator("#node-stale .claim")).to_contain_text("not of this workspace")
    expect(main.locator("#node-stale .claim a")).to_have_count(0)
    page.get_by_role("link", name="Within window").click()
    expect(main.locator(".node h2")).to_have_text(["gapped"])
    page.get_by_role("searchbox").fill("IDL")
    page.keyboard.press("Enter")
    expect(main.locator(".node h2")).to_have_text(["idle"])
    page.get_by_role("link", name="idle", exact=True).click()
    expect(main.locator(".claim .label")).to_have_text(["Claim", "Ended"])
    main.locator(".claim a").first.click()
    page.wait_for_url(f"**/task/{task}")

    visit("nodes?node=gapped")
    expect(main.locator("#gpu-3 .bar.active.gpu")).to_have_count(1)
    expect(main.locator("#gpu-4 .bar.active")).to_have_count(0)
    assert list(Observations(registry).folder.glob("*.gz"))
    page.get_by_role("link", name="Week").click()
    expect(main.locator("#gpu-3 .bar.active.gpu")).to_have_count(2)
    expect(main.locator("#gaps td:first-child")).to_have_text(["gap of 2 h", "no earlier sample"])
    expect(visit("nodes?node=gapped&state=free").locator("#node-gapped")).to_be_visible()  # its state has changed since
    for at in range(int(now) - 60 * HOUR, int(now), HOUR):
        Observations(registry).record([Run("n0", at, at, "b" * 8)])
    expect(visit("nodes?node=n0&window=week").locator("#node-n0 .bar.gap")).to_have_count(1)
    sample = main.locator("#node-n0 .bar.active.gpu").nth(30).bounding_box()
    on_top = page.evaluate("({x, y}) => document.elementFromPoint(x + 1, y + 5).title", sample)
    assert on_top.startswith("at work")
    expect(main.locator("#gaps td:first-child")).to_have_count(50)
    expect(main).to_contain_text("the last 50 of 61")
    expect(visit("nodes?node=gaped", 400)).to_contain_text("gapped")
    expect(visit("nodes?state=odd&skip=999")).to_contain_text("No such Nodes")

    with socket.create_server(("127.0.0.1", 0)) as silent:
        registry.git("remote", "add", "origin", f"git://127.0.0.1:{silent.getsockname()[1]}/registry")
        expect(visit("nodes?node=idle").locator(".notice.warn")).to_contain_text("iforge node status")
        expect(main.locator("#gpu-7 .badge")).to_contain_text("unknown")
        assert not select.select([silent], [], [], 0)[0]
    (Observations(registry).folder / "now.json").write_text("[{")
    expect(visit("nodes").locator(".notice.bad")).to_contain_text("now.json is damaged")


SAMPLES = st.lists(st.tuples(st.integers(1, 9), st.sampled_from("....b?l"), st.booleans()), max_size=12)


@given(st.lists(SAMPLES, min_size=1, max_size=3), st.integers(0, 40))
def test_the_gaps_are_those_between_samples_and_none_is_in_what_counts_toward_cleanup(collectors, since):
    entry, closed, latest, times, now = Entry(Node("n", "ssh"), "n"), [], [], set(), 50
    for samples in collectors:
        at, runs, run = 0, [], None
        for step, sign, is_skewed in samples:
            if (at := at + step) <= now:
                ended, run = extend(run, Run("n", at, at, sign, skewed=is_skewed and step == 1), 5)
                runs, times = runs + [ended] * bool(ended), times | {at}
        closed.append(runs)
        latest.append([run] * bool(run))
    found = history([a + b for a, b in zip(closed, latest, strict=True)], 1, since, now, 5)
    ends = [(a, b) for a, b in pairwise([None, *sorted(times), None]) if (b or now) > since]
    assert found.gaps == [(a, b) for a, b in ends if (b or now) - (a or since) > 5]
    quiet, _ = Evidence(latest, lambda: closed, now, 20, 5).quiet_since(entry, [0])
    assert quiet == now or all(gap.end and gap.end <= quiet for gap in found.gaps)
