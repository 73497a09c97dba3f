import shutil
import signal

import pytest
from playwright.sync_api import expect, sync_playwright
from support.drafting import Desk

# Chromium's own calls home fail at once; those of a page are seen, and fail the test.
FLAGS = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")  # Playwright holds the thread's event loop, which other tests need
def browser():
    if not (program := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("this needs Chromium: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def desk(forge):
    return Desk(forge)


@pytest.fixture
def serve(forge):
    """Starts the real `iforge ui`, and returns its link. `serve.stop` ends it."""
    started = []

    def start():
        started.append(forge.start("ui", "--port", 0))
        return started[-1].stdout.readline().split()[1]

    def stop():
        while started:
            (process := started.pop()).send_signal(signal.SIGINT)
            assert (process.communicate()[1], process.returncode) == ("", 0)

    start.stop = stop
    yield start
    stop()


@pytest.fixture
def page(browser):
    """It may log no error but those `expected`, open no dialog, and ask for nothing outside this machine."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 800}), []
    made = context.new_page()
    made.expected = []
    made.on("console", lambda message: faults.extend([message.text] * (message.type in ("error", "warning"))))
    made.on("pageerror", lambda error: faults.append(str(error)))
    made.on("dialog", lambda dialog: (faults.append(f"a dialog: {dialog.message}"), dialog.dismiss()))
    here = ("http://127.0.0.1:", "file:", "data:")
    context.on("request", lambda request: faults.extend([request.url] * (not request.url.startswith(here))))
    yield made
    context.close()
    assert [fault for fault in faults if not any(words in fault for words in made.expected)] == []


@pytest.fixture
def visit(serve, page):
    """Goes to a page of the dashboard, which starts at the first call. That page must fit a phone's width too."""
    links = []

    def go(path="", status=200):
        if not links:
            links.append(serve())
            page.request.get(links[0].replace("?", "pulse?"))
        page.expected += [f"status of {status}"] * (status != 200)
        assert page.goto(links[0].partition("?")[0] + path).status == status
        for width in (360, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("[data-injected]").count() == 0
        return page.locator("main")

    return go
