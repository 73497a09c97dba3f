"""Each page of `iforge ui` with 100 Tasks and with 10,000; and, in Chromium, a 500-Task graph and a 100 MB log."""

import argparse
import http.client
import shutil
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random
from urllib.parse import quote, urlsplit

import graph
import journal_corpus
import msgspec
from playwright.sync_api import sync_playwright
from timing import IFORGE, print_table, run

from inferforge.launch.base import Ending
from inferforge.launch.local import LocalLauncher
from inferforge.workspace import root

PAGES = {
    "Inbox": "",
    "the look for news": "pulse",
    "Tasks": "tasks",
    "a Task": "task/{0}",
    "its diff": "task/{0}/diff",
    "its logs": "task/{0}/logs",
    "its report": "task/{0}/report",
    "Graph": "graph",
    "Graph, around a Task": "graph?task={0}",
    "In flight": "lanes",
    "Nodes": "nodes",
    "Journal": "journal",
    "Journal, a new question each time": "journal?q={1}",
    "Journal, six very common words": "journal?q=prefill+decode+throughput+latency+memory+cache",
    "Journal, a comparison": "journal/compare?r={0}",
    "Skills": "skills",
}


@contextmanager
def served(folder):
    with subprocess.Popen([IFORGE, "ui", "--port", "0"], cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[1]
        finally:
            process.terminate()


def client(link):
    """It gives the milliseconds for a page, on a connection that is kept."""
    _, host, base, token, _ = urlsplit(link)
    connection, headers = http.client.HTTPConnection(host), {}

    def get(path):
        began = time.perf_counter()
        connection.request("GET", base + path, headers=headers)
        response = connection.getresponse()
        assert response.read() and response.status == 200, (path, response.status)
        headers.setdefault("Cookie", response.headers.get("Set-Cookie", "").partition(";")[0])
        return 1000 * (time.perf_counter() - began)

    get(f"pulse?{token}")
    return get


def journal_of(folder, count):
    """At either size, 14 Tasks a day, each state as frequent, and a driver's folder each. Returns a delivered one."""
    folder.mkdir()
    journal = (workspace := root.create(folder)).store.journal
    others = ((name, records) for name, story, records in journal_corpus.histories(count + 60) if not story.question)
    for age, (task_id, records) in enumerate(others, 1):
        shift = datetime.now(UTC) - timedelta(days=age / 14) - records[0].at
        lines = (msgspec.json.encode(msgspec.structs.replace(each, at=each.at + shift)) + b"\n" for each in records)
        journal.logs(task_id).mkdir(parents=True)
        (journal.logs(task_id) / "a.jsonl").write_bytes(b"".join(lines))
        (workspace.own_runs / f"loop-{task_id}-0").mkdir(parents=True)
    journal.checkpoint("Fill")
    task = workspace.store.query(lambda index: index.rows(("delivered",), 1))[0].id
    LocalLauncher(workspace.task_runs(task)).keep("candidate-0", {}, Ending(0), "a line of its log\n" * 5000)
    for number in range(4):
        run(folder, IFORGE, "node", "add", f"gpu{number}", "--host", f"gpu{number}", "--gpus", "8", "--no-probe")
    run(folder, IFORGE, "journal", "search", "prefill")  # which builds its index, once
    return task


def compare(top, sizes):
    """The two servers take turns, so that both meet the same noise."""
    tasks, rows = [journal_of(top / str(size), size) for size in sizes], []
    with ExitStack() as stack:
        clients = [client(stack.enter_context(served(top / str(size)))) for size in sizes]
        for name, path in PAGES.items():
            rounds = [
                [get(path.format(task, question)) for get, task in zip(clients, tasks, strict=True)]
                for question in (quote(story.question[2:]) for story in journal_corpus.planted())
            ]
            small, large = map(statistics.median, zip(*rounds[1:], strict=True))
            first = " and ".join(f"{each:.0f}" for each in rounds[0])
            rows.append([name, f"{small:.1f} ms", f"{large:.1f} ms", f"{large / small:.1f}×", f"{first} ms"])
    print_table(["Page", *(f"{size:,} Tasks" for size in sizes), "Ratio", "The first time"], rows)


def in_a_browser(top):
    random, rows = Random(0), []
    task = graph.fill(folder := top / "graph", lambda ids: random.sample(ids[-40::4], min(2, len(ids) // 8)), 500, 400)[
        0
    ]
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, nargs=2, default=(100, 10_000))
    with tempfile.TemporaryDirectory() as top:
        compare(Path(top), parser.parse_args().tasks)
        in_a_browser(Path(top))


if __name__ == "__main__":
    main()
