"""Each decision, made in a browser."""

import re
from contextlib import closing

import pytest
from playwright.sync_api import expect
from support.drafting import Desk, documents, draft
from support.evaluated import evaluated
from support.forge import until
from support.hostile import MARKUP
from support.service import Service

from inferforge.errors import ForgeError
from inferforge.loop.advance import advance
from inferforge.ops import decisions, proposals, release, steer, views
from inferforge.tasks import events
from inferforge.tasks.life import HARNESS


def card(page, name):
    return page.locator(f"#case-{name}")


def press(page, place, label, text=None, send=None):
    """Waits for the page to say that it is done, and to take another press."""
    expect(page.locator("body")).not_to_have_attribute("aria-busy", "true")
    if text is not None:
        place.get_by_text(f"{label}…").click()
        place.get_by_role("textbox").fill(text)
    with page.expect_response(re.compile("/act/")) as answer:
        place.get_by_role("button", name=send or label).click()
    return answer.value.json()


def waiting(desk, name, action=None):
    """A Task whose agent asks for `action`, or else asks a question."""
    desk.at_work(task := desk.new(draft(name, title=f"{name} {MARKUP}"))[name])
    ask = [events.Requested(action, action), events.Moved("waiting", action, "approval")]
    desk.store.append(task, HARNESS, *(ask if action else [events.Moved("waiting", f"it asks: {MARKUP}", "answer")]))
    return task


def test_an_empty_workspace_says_how_to_begin(desk, visit):
    for path in ("", "tasks"):
        expect(visit(path)).to_contain_text("iforge task new")
    expect(visit("nowhere", 404)).to_contain_text("no such page")
    expect(visit("task/zz", 400)).to_contain_text('no Task "zz"')
    expect(visit("tasks?skip=-1", 400)).to_contain_text("whole number")


def test_each_button_records_a_persons_decision(desk, visit, page):
    approved, denied = waiting(desk, "a", f"push\u202e {MARKUP}"), waiting(desk, "b", "deploy")
    asking, dropped, paused = waiting(desk, "c"), waiting(desk, "d"), desk.new(draft("e"))["e"]
    steer.pause(desk.person, paused, "lunch")
    verified = evaluated(desk.forge.root, desk.forge.point(), token_ms=1)
    agent = desk.at_work(author := desk.new(draft("f"))["f"])
    cited = ['[run 1: "412.5 tok/s"]']
    first, second = (
        proposals.propose(agent, author, proposals.change_named(agent, constrain=text), MARKUP, cited)["id"]
        for text in ("No FP4.", "No FP8.")
    )
    expect(visit()).to_contain_text("9 need you")
    expect(card(page, approved)).to_contain_text(f"push\\u202e {MARKUP}")

    press(page, card(page, approved), "Approve")
    press(page, card(page, denied), "Deny", "not today", "Deny it")
    press(page, card(page, asking), "Answer", "用 E5M2\nnow & then", "Send")
    press(page, card(page, dropped), "Abandon", "stale", "Abandon it")
    press(page, card(page, paused), "Resume")
    press(page, card(page, author), "Tell", "look at the router", "Send")
    press(page, card(page, first), "Approve")
    press(page, card(page, second), "Deny", "we need it", "Deny it")
    press(page, card(page, verified), "Accept")
    expect(page.get_by_role("status")).to_contain_text(f"Accepted {verified}")
    expect(card(page, verified)).to_have_count(0)

    found = list(map(desk.store.load, (approved, denied, asking, dropped, paused, verified)))
    assert [task.state for task in found] == ["running"] * 3 + ["abandoned", "open", "delivered"]
    assert [task.reason for task in found[:4]] == ["approved", "denied: not today", "answered", "stale"]
    assert found[2].told == [(1, "用 E5M2\nnow & then")] and desk.store.load(author).told[0][1] == "look at the router"
    assert [each["decision"] for each in proposals.history(desk.person)] == ["approved", "denied"]
    assert desk.store.records(verified)[-1].actor.startswith("person")

    visit("tasks").get_by_role("link", name="Abandoned").click()
    expect(page.locator(".rows > li")).to_have_count(1)
    expect(page.locator(".rows")).to_contain_text(MARKUP)


def test_a_decision_is_of_what_was_shown_and_what_was_typed_is_never_lost(desk, visit, page, serve):
    task = waiting(desk, "a", "deploy the small one")
    page.expected += ["status of 409", "ERR_CONNECTION_REFUSED"]
    visit().get_by_text("Tell…").click()
    page.get_by_role("textbox").fill("half a thought")
    steer.decide(desk.person, task, False, "no")
    big = "deploy the big one"
    desk.store.append(task, HARNESS, events.Requested(big, big), events.Moved("waiting", big, "approval"))

    assert "has changed since" in press(page, card(page, task), "Approve")["error"]["message"]
    assert desk.store.load(task).request.action == big
    expect(card(page, task).get_by_role("alert")).to_contain_text("nothing was done")
    expect(card(page, task)).to_contain_text(big)
    expect(page.get_by_role("textbox")).to_have_value("half a thought")

    page.get_by_role("textbox").fill("")
    page.keyboard.press("Escape")
    later = waiting(desk, "b")
    expect(card(page, later)).to_be_visible()  # with no reload
    serve.stop()
    expect(page.locator("#offline")).to_be_visible()


def test_a_request_that_changes_after_it_was_checked_is_not_approved(desk):
    task = waiting(desk, "a", "deploy the small one")
    decisions.hold_to(desk.person, task, decisions.question(desk.person, desk.store.load(task)))
    again = events.Moved("running", ""), events.Requested("big", "big"), events.Moved("waiting", "big", "approval")
    desk.store.append(task, HARNESS, *again)
    with pytest.raises(ForgeError, match="has changed since"):
        decisions.decide(desk.person, task, True)
    assert not desk.store.load(task).decisions


def test_a_proposal_is_held_to_its_point_and_nothing_broken_hides_the_rest(desk, visit, page):
    agent = desk.at_work(author := desk.new(draft("f"))["f"])
    desk.put(author, draft("x", context={"point": desk.forge.point(token_ms=11)}))
    change = proposals.change_named(agent, add="tasks.yaml")
    name = proposals.propose(agent, author, change, "more", ['[run 1: "412.5 tok/s"]'])["id"]
    damaged = waiting(desk, "a")
    page.expected += ["status of 409"]
    page.route("**/pulse", lambda route: None)  # so that the page stays as it is
    expect(visit()).to_contain_text("token-ms: 11")
    point = desk.forge.root / desk.forge.point(token_ms=22)
    assert "has changed since" in press(page, card(page, name), "Approve")["error"]["message"]
    expect(card(page, name)).to_contain_text("token-ms: 22")

    point.unlink()
    next(desk.store.journal.logs(damaged).iterdir()).write_text("junk\n")
    expect(visit()).to_contain_text(re.compile("damaged record.*cannot be made", re.DOTALL))
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    assert "Denied" in press(page, card(page, name), "Deny", "its Point is gone", "Deny it")["message"]


def test_a_release_says_what_production_is_like_and_its_evaluation_is_not_its_verdict(desk, visit, page):
    with closing(Service(desk.forge.root)):
        task = release.release(desk.person, evaluated(desk.forge.root, ttft_ms=1500))
        expect(visit()).to_contain_text("./roll 25")
        task = steer.decide(desk.person, task.id, True, "")
        while not task.executions:
            task = advance(desk.workspace, task.id, None, desk.person.progress)
        for path in ("", f"task/{task.id}"):
            expect(visit(path)).to_contain_text(re.compile("25% of chat, and nothing is watching.*rollback chat"))
        press(page, page, "Run")
        until(lambda: desk.store.load(task.id).state == "rejected")
        desk.forge.prepare("stop", task.id)
    expect(visit(f"task/{task.id}")).to_contain_text(re.compile("✗ broken.*Before production", re.DOTALL))
    assert "every gate holds" not in page.inner_text("main").lower()
    assert "- ✗ broken" in (text := desk.forge("report", task.id, "--format", "md")) and "every gate" not in text


def test_a_release_under_way_is_rolled_back_from_the_inbox(desk, visit, page):
    with closing(Service(desk.forge.root)) as chat:
        chat.declare(hold="1d", warm_up="0.01s")
        task = release.release(desk.person, evaluated(desk.forge.root, ttft_ms=60))
        decisions.decide(desk.person, task.id, True)
        assert not views.status(desk.person)["needs_you"]  # its driver is still starting
        until(chat.rolls)
        press(page, visit(), "Roll back", "users complain", "Roll it back")
        until(lambda: desk.store.load(task.id).state == "rejected")
        desk.forge.prepare("stop", task.id)
        assert chat.rolls() == ["25", "undo"] and "users complain" in desk.store.load(task.id).reason
    expect(visit(f"task/{task.id}").get_by_text("Roll back…")).to_have_count(0)


def test_the_inbox_lists_deployments(desk, visit):
    up = desk.forge.json("deploy", desk.forge.point())
    expect(visit().locator("#deployments")).to_contain_text(re.compile(rf"{up['url']}\s+iforge stop {up['name']}"))
    desk.forge.prepare("stop", up["name"])
    expect(visit().locator("#deployments")).to_have_count(0)


def test_a_plan_is_approved_by_keyboard_as_its_drafts_were_shown(desk, visit, page):
    check = {"verification": {"drafts": {"kind": "drafts"}, "review": {"kind": "review"}}}
    plan = desk.new(draft("plan", "plan", exit={"artifacts": ["tasks.yaml"]}, **check))["plan"]

    def drafts(command):
        return documents(draft("x", "custom", verification={"unit": {"kind": "command", "run": command}}), draft("y"))

    desk.put(plan, drafts("make test"))
    desk.forge("verify", plan, code=5)
    expect(visit()).to_contain_text("make test")
    desk.put(plan, drafts("make clean"))

    def approve():
        expect(page.locator("body")).not_to_have_attribute("aria-busy", "true")
        page.locator("main").focus()
        for key in ("j", "Tab", "Tab"):
            page.keyboard.press(key)
        expect(page.get_by_role("button", name="Approve")).to_be_focused()
        page.keyboard.press("Enter")

    page.expected += ["status of 409"]
    approve()
    expect(card(page, plan)).to_contain_text("make clean")
    assert desk.keys() == ["plan"]
    approve()
    expect(page.get_by_role("status")).to_contain_text("2 Tasks are made")
    assert desk.keys() == ["plan", "x", "y"]


def test_a_task_is_run_followed_paused_and_continued_from_its_page(coding, visit, page):
    desk = Desk(coding)
    coding.agent(
        "end --question Which?",
        'echo "$(cat $NOTES/first)"; until [ -e $NOTES/go ]; do sleep .1; done; echo second; sleep 99',
    )
    (coding.notes / "first").write_text(f"first {MARKUP}")
    coding("run", task := coding.code_task(), code=5)
    press(page, visit(f"task/{task}"), "Answer", "That one", "Send")
    press(page, page, "Run")
    until(lambda: len(coding.launches()) == 2)

    expect(visit(f"task/{task}/logs").locator("#log")).to_contain_text(f"first {MARKUP}")
    (coding.notes / "go").touch()
    expect(page.locator("#log")).to_contain_text("second")

    press(page, visit(f"task/{task}"), "Pause")
    until(lambda: not desk.store.load(task).launched)
    coding.prepare("stop", task)
    steer.hand_off(desk.person, task, events.Handoff(*[MARKUP] * 5))
    new = re.search(r"Task (\w+) takes", press(page, visit(), "Continue")["message"])[1]
    until(lambda: desk.store.load(new).waits_for == "answer")
    coding.prepare("stop", new)
    assert desk.store.load(new).supersedes == task
    expect(visit().get_by_role("button", name="Continue")).to_have_count(0)
