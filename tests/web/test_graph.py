import re
from itertools import combinations
from random import Random

import pytest
from playwright.sync_api import expect
from support.drafting import draft
from support.hostile import MARKUP

from inferforge.graph.picture import Node, picture
from inferforge.ops import constraints, graph, steer
from inferforge.tasks.events import Edge, Flag, Flagged
from inferforge.tasks.life import HARNESS
from inferforge.web import dot, layout

VIEW = "(({e, f, a}) => [e, f, a])(new DOMMatrix(world.style.transform))"
LOOK = "path => ['strokeDasharray', 'markerEnd'].map(name => getComputedStyle(path)[name])"


def is_in_sight(page, node):
    box, room = node.bounding_box(), page.locator("#canvas").bounding_box()
    return all(0 <= box[at] - room[at] <= room[size] - box[size] for at, size in (("x", "width"), ("y", "height")))


@pytest.fixture
def chain(desk):
    """Wider than a screen."""
    return desk.new(*(draft(f"t{n}", imports=[f"t{n - 1}"] * bool(n), workstream="decode") for n in range(10)))


def test_the_graph_shows_bands_edges_and_paths_not_taken(desk, visit, page):
    expect(visit("graph")).to_contain_text("iforge graph plan GOAL")
    ids = desk.new(
        draft("study", title="研究\n" + "很长的标题" * 20),
        draft("fuse", imports=["study"], workstream="prefill"),
        draft("sort", imports=["study"], workstream="prefill", title=MARKUP),
        draft("batch", imports=["study"], workstream=MARKUP),
        *(draft(f"lone{number}") for number in range(4)),
    )
    steer.abandon(desk.person, ids["sort"], f"Slower. {MARKUP}")
    desk.store.append(ids["fuse"], HARNESS, Flagged((Flag("r1", "wrong", "it imports that", ids["study"]),)))
    constraints.constrain(desk.person, f"Fit in 70 GB {MARKUP}", MARKUP)
    edges = [Edge("repo:journal", each, "state") for each in ids.values()] + [
        Edge(ids["fuse"], "repo:journal", "state")
    ]
    for edge in (*edges, Edge("external:on call", ids["batch"], "control", does="returns")):
        graph.link(desk.person, edge, "")

    main, node = visit("graph"), lambda key: page.locator(f"#node-{ids[key]}")
    expect(main.locator("#bands h2")).to_have_text(["No workstream", "prefill", re.compile(re.escape(MARKUP[:40]))])
    expect(node("sort")).to_contain_text(re.compile(r"<script>.*⊘ abandoned Research\s+Slower. .*<img", re.DOTALL))
    expect(node("sort")).to_have_css("border-style", "dashed")
    expect(node("fuse")).to_have_css("border-style", "solid")
    expect(node("fuse")).to_contain_text("⚑ flagged")
    expect(main.locator("#constraints")).to_contain_text(f"Fit in 70 GB {MARKUP}")
    assert all(is_in_sight(page, each) for each in main.locator(".node").all())
    looks = [main.locator(f"#edges > .{kind} path").first.evaluate(LOOK) for kind in ("handoff", "state", "control")]
    assert [len({*each}) for each in zip(*looks, strict=True)] == [3, 3]
    expect(main.locator("#edges .control")).to_have_text("returns")

    expect(main.locator(".node.repo")).to_contain_text("read by all, written by 1")
    expect(main.locator("#edges > .state")).to_have_count(1)
    for each, lit in ((main.locator(".node.repo"), 9), (main.locator(".node.external"), 1), (node("study"), 4)):
        each.hover()
        expect(main.locator("#lit g")).to_have_count(lit)

    main.get_by_label("Workstream").select_option("prefill")
    main.get_by_role("button", name="Show").click()
    expect(main.locator("a.node")).to_have_count(2)
    expect(node("fuse").get_by_title("Imports that are not shown")).to_have_text("+1")
    expect(visit(f"graph?task={ids['fuse']}").locator("a.node")).to_have_count(2)
    expect(node("fuse")).to_have_attribute("aria-current", "true")
    expect(visit(f"graph?task={ids['study']}&workstream=prefill")).to_contain_text("what needs it: 2 Tasks in prefill")
    expect(visit(f"graph?task={ids['lone0']}&workstream=prefill")).to_contain_text("No such Tasks")
    for query, words in (("workstream=prefil", "prefill"), ("task=%00", "no Task"), ("most=2001", "2,000")):
        expect(visit(f"graph?{query}", 400)).to_contain_text(words)


def test_it_pans_zooms_and_opens_tasks_and_keeps_its_view(desk, chain, visit, page):
    main, node = visit("graph"), lambda key: page.locator(f"#node-{chain[key]}")

    def change(act):
        before = page.evaluate(VIEW)
        act()
        page.wait_for_function(f"before => String({VIEW}) !== String(before)", arg=before)
        x, y, scale = page.evaluate(VIEW)
        return round(x - before[0]), round(y - before[1]), round(scale / before[2], 1)

    def drag():
        node("t1").hover()
        page.mouse.down()
        box = node("t1").bounding_box()
        page.mouse.move(box["x"] + box["width"] / 2 - 30, box["y"] + box["height"] / 2 + 90, steps=3)
        page.mouse.up()

    def touch(*moments):
        for kind, xs in zip(("touchStart", "touchMove", "touchEnd"), (*moments, []), strict=True):
            points = [{"x": x, "y": 500, "id": finger} for finger, x in enumerate(xs)]
            device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    device = page.context.new_cdp_session(page)
    assert page.evaluate(VIEW)[2] == pytest.approx(0.7) and not is_in_sight(page, node("t9"))
    assert change(drag) == (-30, 90, 1)
    assert change(lambda: page.mouse.wheel(0, -100))[2] == 1.2
    assert change(lambda: touch([500], [560])) == (60, 0, 1)
    assert change(lambda: touch([500, 600], [500, 700]))[2] == 2
    assert change(lambda: main.locator("#canvas").press("ArrowRight")) == (-80, 0, 1)
    assert [change(lambda key=key: page.keyboard.press(key))[2] for key in "-+"] == [0.8, 1.3]
    assert change(main.get_by_label("Zoom out").click)[2] == 0.8
    change(main.get_by_role("button", name="Fit").click)
    assert is_in_sight(page, node("t0")) and is_in_sight(page, node("t9"))

    for key in chain:
        page.keyboard.press("Tab")
        expect(node(key)).to_be_focused()
        assert is_in_sight(page, node(key))
    expect(main.locator("#lit g")).to_have_count(1)
    change(lambda: page.keyboard.press("Shift+ArrowLeft"))
    view = page.evaluate(VIEW)
    steer.abandon(desk.person, chain["t9"], "Not needed.")
    expect(node("t9")).to_contain_text("Not needed.")
    assert page.evaluate(VIEW) == view
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(f"/task/{chain['t9']}$"))
    page.go_back()
    assert page.evaluate(VIEW) == view
    node("t5").click()
    expect(page).to_have_url(re.compile(f"/task/{chain['t5']}$"))

    expect(visit("graph?most=3")).to_contain_text("The 3 most recently changed of 10 Tasks.")
    expect(node("t9")).to_be_attached()
    main.get_by_role("link", name="Show up to 100").click()
    expect(main.locator("a.node")).to_have_count(10)
    expect(visit(f"graph?most=3&task={chain['t5']}").locator("a.node b")).to_have_text(["Do t4", "Do t5", "Do t6"])
    expect(main).to_contain_text("the nearest 3 Tasks")


def tangle(seed, count):
    """With every kind of edge, and cycles."""
    random, names = Random(seed), [f"t{number}" for number in range(count)]
    nodes = [
        Node(
            name, "task", "w " * random.randrange(30), "code", random.choice(["open", "rejected"]), "why " * 20, stream
        )
        for name, stream in zip(names, random.choices([None, "a", "b"], k=count), strict=True)
    ]
    edges = [Edge(*sorted(random.sample(names, 2), key=names.index), "handoff") for _ in range(2 * count)]
    edges += [Edge(*random.sample(names, 2), "control", does=does) for does in ("triggers", "returns", "redirects") * 2]
    edges += [Edge("repo:r", name, "state") for name in names] + [Edge(names[-1], names[-2], "handoff")]
    edges += [Edge("external:x", names[0], "control", does="triggers"), Edge(names[1], "repo:r", "state")]
    return picture(nodes, edges, [])


def check_tidy(drawn, shown):
    boxes = {box.node.id: box for band in drawn.bands for box in band.boxes}
    assert boxes.keys() == {node.id for node in shown.nodes}
    assert {line.edge for line in drawn.lines} == {*shown.edges}
    for band in drawn.bands:
        assert all(band.top < box.y - box.height / 2 < box.y + box.height / 2 < band.bottom for box in band.boxes)
        assert {box.node.workstream for box in band.boxes if box.node.kind == "task"} <= {band.workstream}
        assert all(a.x != b.x or abs(a.y - b.y) >= (a.height + b.height) / 2 for a, b in combinations(band.boxes, 2))
    for line in drawn.lines:
        numbers = [int(each) for each in re.findall(r"-?\d+", line.path.removesuffix("h8"))]
        for end, (x, y) in zip(line.edge.ends, (numbers[:2], numbers[-2:]), strict=False):
            box = boxes[end]
            assert min(abs(x - box.x), abs(x - box.x - layout.WIDTH)) <= 9 and abs(y - box.y) < box.height / 2


@pytest.mark.parametrize("seed", range(3))
def test_any_graph_is_laid_out_in_bands_once_for_each_shape(seed, monkeypatch):
    monkeypatch.setattr(dot, "SECONDS", 120)
    drawn = layout.layout(shown := tangle(seed, 40))
    check_tidy(drawn, shown)
    monkeypatch.delattr(dot, "_run")
    assert not drawn.is_rough and layout.layout(shown) == drawn


@pytest.mark.parametrize("fault", ["__import__('os').kill(__import__('os').getpid(), 9)", "sum(range(10**15))"])
def test_a_graph_is_still_drawn_if_graphviz_dies_or_hangs(fault, monkeypatch):
    monkeypatch.setattr(dot, "_PROGRAM", dot._PROGRAM.replace("for line", f"{fault}\nfor line"))
    monkeypatch.setattr(dot, "SECONDS", 1)
    monkeypatch.setattr(dot, "_kept", {})
    drawn = layout.layout(shown := tangle(0, 20))
    check_tidy(drawn, shown)
    assert drawn.is_rough
