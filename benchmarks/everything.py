"""Every command, MCP tool and page at 100, 10,000 and 100,000 Tasks; and then the comparison with Backlog.md.

Each size has the same days of work, in turn. The first fills the caches, and a figure is the median of the others.
"""

import argparse
import asyncio
import inspect
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import AsyncExitStack, ExitStack, contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from urllib.parse import quote

import backlog
import click
import day
import grown
import journal_corpus
from dashboard import client, served
from mcp import ClientSession, StdioServerParameters, stdio_client
from timing import IFORGE, print_table, run

from inferforge.cli import iforge
from inferforge.mcp.server import Tools
from inferforge.records.files import locked
from inferforge.web.server import PAGES
from inferforge.workspace import root

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.team import Temporal

UNTIMED = {"demo"}  # it installs an engine, and makes a workspace of its own
IN_A_TEAM = {"node share", "sync", "worker"}
QUERIES = {
    "/graph": {"": "", ", around a Task": "?task={id}"},
    "/journal": {
        "": "",
        ", a question": "?q={question}",
        ", six very common words": "?q=prefill+decode+throughput+latency+memory+cache",
    },
    "/journal/compare": {"": "?r={id}"},
}


class Place:
    """A workspace of one size, and all that was timed in it: seconds and bytes, by kind and name."""

    def __init__(self, folder, count, port):
        self.folder, self.count, self.found = folder, count, defaultdict(list)
        with redirect_stdout(sys.stderr):
            day.set_up(folder, port)
        self.old = grown.fill(folder, count)
        for words in ("task list", "journal search prefill", "journal wiki"):
            with self.timing("Once, from nothing", words) as out:
                out += run(folder, IFORGE, *words.split())
        run(folder / "journal", "git", "gc", "--quiet")  # or git would start one by itself, among the timings

    @contextmanager
    def timing(self, kind, name):
        """It begins when the Journal's upkeep has ended, which a command may leave running."""
        for each in ("upkeep-next", "upkeep"):
            with locked(root.find(self.folder).store.lock(each)):
                pass
        began, out = time.perf_counter(), []
        yield out
        self.found[kind, name].append((time.perf_counter() - began, len("".join(out))))

    def do(self, words, *arguments, code=0):
        argv = [IFORGE, *words.removesuffix(" ID").split(), *map(str, arguments)]
        with self.timing("Command", words) as out:
            done = subprocess.run(argv, cwd=self.folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            out.append(done.stdout)
        assert code in (None, done.returncode), (argv, done.returncode, done.stdout, done.stderr)
        return done.stdout

    async def _tools(self):
        server = StdioServerParameters(command=IFORGE, args=["mcp"], cwd=self.folder, env=dict(os.environ))
        async with AsyncExitStack() as stack:
            with self.timing("Command", "mcp"):
                streams = await stack.enter_async_context(stdio_client(server))
                await (session := await stack.enter_async_context(ClientSession(*streams))).initialize()
            for name, arguments in day.tools(self.folder):
                with self.timing("MCP tool", name) as out:
                    result = await session.call_tool(name, arguments)
                    out.append(result.content[0].text)
                assert not result.is_error, (name, out)

    def _pages(self):
        questions = [quote(story.question[2:]) for story in journal_corpus.planted()]
        note = json.loads(run(self.folder, IFORGE, "journal", "search", "--type=note", "--json"))[0]["id"]
        with ExitStack() as stack:
            with self.timing("Command", "ui"):
                get = client(stack.enter_context(served(self.folder)))
            for route in list(PAGES)[:-1]:  # the last is for any other address
                for words, query in QUERIES.get(route, {"": ""}).items():
                    path = route[1:].replace("{name:path}", "fair-benchmark") + query
                    path = path.replace("journal/{id}", f"journal/{note}")
                    found = [get(path.format(id=self.old, question=each)) for each in questions[::4]]
                    self.found["Page", route + words].append(tuple(map(statistics.median, zip(*found, strict=True))))

    def work(self, number):
        day.looking(self.do, self.old)
        day.points(self.do, f"day{number}")
        for part in (day.a_task, day.steering, day.to_production):
            part(self.do, self.folder)
        asyncio.run(self._tools())
        self._pages()

    def share(self, temporal, days):
        """Last, as in a team every command also syncs."""
        for name in ("journal", "registry"):
            run(self.folder, "git", "init", "--quiet", "--bare", f"../{name}-{self.count}.git")
        team = {"journal": f"../journal-{self.count}.git", "blobs": f"../blobs-{self.count}"}
        team["temporal"] = {"address": temporal.address, "queue": f"q{self.count}"}
        with (self.folder / "forge.yaml").open("a") as file:
            file.write(f"team: {json.dumps(team)}\n")
        with self.timing("Once, from nothing", "sync") as out:
            out += run(self.folder, IFORGE, "sync")
        for _ in range(days):
            self.do("node share", self.folder.with_name(f"registry-{self.count}.git"))
            self.do("sync")
            [task] = day.new(self.folder)
            with self.timing("Command", "task abandon, in a team"):
                run(self.folder, IFORGE, "task", "abandon", task)
            with ExitStack() as stack, self.timing("Command", "worker"):
                start = partial(subprocess.Popen, cwd=self.folder, stderr=subprocess.PIPE, text=True)
                stack.callback((worker := stack.enter_context(start([IFORGE, "worker"]))).terminate)
                next(line for line in worker.stderr if "takes up to" in line)


def commands(context):
    for name in context.command.list_commands(context):
        inner = click.Context(context.command.get_command(context, name), context, name)
        yield from (
            commands(inner)
            if isinstance(inner.command, click.Group)
            else [" ".join(filter(None, [context.info_name, name]))]
        )


def check_whole(found):
    tools = {name for name, _ in inspect.getmembers(Tools, inspect.isfunction) if not name.startswith("_")}
    wanted = {("Command", each) for each in {*commands(click.Context(iforge))} - UNTIMED - IN_A_TEAM} | {
        ("MCP tool", each) for each in tools
    }
    assert not wanted - found.keys(), f"not timed: {sorted(wanted - found.keys())}"


def report(places, days):
    def typical(samples):
        return map(statistics.median, zip(*samples[len(samples) // days :], strict=True))

    for kind in ("Command", "MCP tool", "Page", "Once, from nothing"):
        rows = []
        for name in sorted(name for each, name in places[0].found if each == kind):
            times, sizes = zip(*(typical(place.found[kind, name]) for place in places), strict=True)
            growth = [f"{each[-1] / each[0]:,.1f}×" if each[0] else "" for each in (times, sizes)]
            code, comma, words = name.partition(",")
            rows.append([f"`{code}`{comma}{words}", *(f"{each * 1e3:,.0f}" for each in times), *growth])
        print_table([kind, *(f"{place.count:,} Tasks, ms" for place in places), "Growth", "Of its output"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, nargs="+", default=(100, 10_000, 100_000))
    parser.add_argument("--days", type=int, default=4)
    parser.add_argument("--no-peer", action="store_true", help="leave out Backlog.md, which needs npm")
    given = parser.parse_args()
    os.environ["PATH"] = os.pathsep.join([str(Path(IFORGE).parent), os.environ["PATH"]])
    with ExitStack() as stack:
        top, places = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        for count in given.tasks:
            port = stack.enter_context(day.project.production.serving(top / str(count) / "live"))
            places.append(Place(top / str(count), count, port))
        for number in range(given.days):
            for place in places:
                print(f"Day {number + 1} with {place.count:,} Tasks", file=sys.stderr)
                place.work(number)
            check_whole(places[0].found)
        (temporal := Temporal(top)).start()
        with ExitStack() as running:
            running.callback(temporal.kill)
            for place in places:
                place.share(temporal, given.days)
        report(places, given.days)
        given.no_peer or backlog.table(top)


if __name__ == "__main__":
    main()
