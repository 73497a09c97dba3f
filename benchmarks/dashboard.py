"""In Chromium, the dashboard with a 500-Task graph and a 100 MB log."""

import http.client
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import grown
from playwright.sync_api import sync_playwright
from timing import IFORGE, print_table

from inferforge.launch.base import Ending
from inferforge.launch.local import LocalLauncher
from inferforge.workspace import root


@contextmanager
def served(folder):
    with subprocess.Popen([IFORGE, "ui", "--port", "0"], cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[1]
        finally:
            process.terminate()


def client(link):
    """It gives the seconds and bytes of a page, on a connection that is kept."""
    _, host, base, token, _ = urlsplit(link)
    connection, headers = http.client.HTTPConnection(host), {}

    def get(path):
        began = time.perf_counter()
        connection.request("GET", base + path, headers=headers)
        response = connection.getresponse()
        page = response.read()
        assert page and response.status == 200, (path, response.status)
        headers.setdefault("Cookie", response.headers.get("Set-Cookie", "").partition(";")[0])
        return time.perf_counter() - began, len(page)

    get(f"pulse?{token}")
    return get


def in_a_browser(top):
    rows = []
    task = grown.fill(folder := top / "graph", 500)
    lines = "".join(f"[TP0] Decode batch {number}. #running-req: 64, token usage: 0.5\n" for number in range(1_650_000))
    LocalLauncher(root.find(folder).task_runs(task)).keep("candidate-0", {}, Ending(0), f"Traceback\n{lines}")

    with served(folder) as link, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(link)
        base = link.partition("?")[0]

        def timed(name, action, times=1):
            began = time.perf_counter()
            for _ in range(times):
                action()
                page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")  # it is drawn
            rows.append([name, f"{1000 * (time.perf_counter() - began) / times:,.0f} ms"])

        for name in ("500-Task graph, laid out and drawn", "the same again"):
            timed(name, lambda: page.goto(f"{base}graph?most=500"))
        page.locator("#canvas").focus()
        timed("a step of zoom", lambda: page.keyboard.press("+"), 5)
        timed("a step of pan", lambda: page.keyboard.press("ArrowRight"), 20)
        logs = f"{base}task/{task}/logs"
        timed(f"{len(lines) / 1e6:.0f} MB log, its end", lambda: page.goto(logs), 3)
        timed("its middle", lambda: page.goto(f"{logs}?before=50000000"), 3)
        timed("a search, found in its first line", lambda: page.goto(f"{logs}?find=traceback"), 3)
        assert page.locator("mark").count() == 1
    print_table(["In Chromium", "Until it is drawn"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as top:
        in_a_browser(Path(top))
