"""Each tool is a function here. Its docstring and types are all that the model is told, so they are kept short."""

import functools
from collections.abc import Callable
from typing import Any

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from inferforge import __version__
from inferforge.agents.base import SERVER
from inferforge.errors import ForgeError
from inferforge.journal.search import Query
from inferforge.loop.brief import after_block, findings
from inferforge.ops import (
    blocks,
    code,
    executing,
    journal_search,
    processes,
    profile,
    proposals,
    servers,
    tracing,
    views,
    work,
)
from inferforge.ops.caller import Caller
from inferforge.points.convert import convert
from inferforge.points.dimensions import show_changes
from inferforge.tasks.contract import Difficulty, Load
from inferforge.tasks.events import BlockResult
from inferforge.tools.report import STEPS

MAX_TEXT = 20_000  # characters of a command's output or a patch


def _clipped(text: str) -> str:
    cut = len(text) - MAX_TEXT
    return f"{text[: MAX_TEXT // 4]}\n[{cut:,} characters left out]\n{text[-3 * MAX_TEXT // 4 :]}" if cut > 0 else text


class Tools:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def task_list(self) -> str:
        """List the latest Tasks."""
        rows = views.list_tasks(self._caller, (), 50)
        return "\n".join(f"{row['id']} {row['state']} {row['type']}: {row['title'][:100]}" for row in rows) or "None."

    def task_context(self, task: str) -> str:
        """Read a Task's brief: its Contract, what was tried, and the Loop Block to do now. Read it first."""
        if self._caller.owns(task):
            code.folder(self._caller, task)
        return blocks.context(self._caller, task)

    def task_diff(self, task: str) -> str:
        """Show the candidate's changes, and any file outside Scope."""
        found, files, patch = code.diff(self._caller, task)
        outside = [f"OUTSIDE SCOPE: {each['path']}" for each in files if not each["in_scope"]]
        return _clipped("\n".join([f"Point: {show_changes(found.changes)}", *outside, patch]))

    def task_set(self, task: str, settings: list[str]) -> str:
        """Change the candidate's Point. Each setting is DIMENSION=VALUE, such as runtime.args.page-size=64."""
        return f"Point: {show_changes(work.set_candidate(self._caller, task, settings).changes)}"

    def exec(self, task: str, command: str, repo: str = "", node: str = "") -> str:
        """Run a shell command on the Task's code, in its folder or one repo, here or on a Node; record it to cite."""
        argv = ["sh", "-c", command]
        number, record = executing.execute(self._caller, task, argv, repo or None, lambda _: None, node or None)
        return f"[run {number}] exit code {record.code}\n{self.run_output(task, number)}"

    def run_output(self, task: str, number: int) -> str:
        """Read what a recorded run printed."""
        return _clipped(executing.output_of(self._caller, task, number))

    def check(self, task: str) -> str:
        """Take a quick look: the Scope, the builds, the short checks and two pairs. No attempt, and never a pass."""
        return "\n".join(findings(work.check(self._caller, task)))

    def deploy(self, task: str) -> str:
        """Serve the candidate as it is now, for experiments. Load it with `iforge bench URL`."""
        up = servers.deploy(self._caller, task)
        return f"{up['model']} is served at {up['url']}"

    def logs(self, task: str, lines: int = 60) -> str:
        """Read the end of the deployment's log, or of the last server or check that the Task launched."""
        return _clipped(processes.log_source(self._caller, task, None).output(max(lines, 1)))

    def stop(self, task: str) -> str:
        """Stop the Task's deployment."""
        return "Stopped." if processes.stop(self._caller, task) else "Nothing was running."

    def profile(self, task: str, baseline: bool = False, steps: int = STEPS, traces: list[str] | None = None) -> str:
        """Trace the candidate, or the baseline, under load, and list its top operators and kernels as a run to cite.
        With traces (paths in the Task's folder) it captures nothing: it reads one, or compares two."""
        capture = tracing.Capture(steps=steps, baseline=baseline)
        number, _ = profile.on_task(self._caller, task, traces or [], capture)
        return f"[run {number}]\n{self.run_output(task, number)}"

    def propose(
        self,
        task: str,
        reason: str,
        evidence: str,
        add: str = "",
        drop: str = "",
        link: str = "",
        unlink: str = "",
        constrain: str = "",
    ) -> str:
        """Propose one change to the graph; a person decides. evidence: [run 3] or [task ID]. add: a Task file in your
        folder. drop: an id. link, unlink: "FROM TO". constrain: text. More: iforge graph propose --help"""
        change = proposals.change_named(self._caller, add, drop, link.split(), unlink.split(), constrain)
        return proposals.receipt(proposals.propose(self._caller, task, change, reason, [evidence]))

    def journal_search(self, query: str = "", where: str = "", outcome: str = "") -> str:
        """Search earlier Tasks and notes. where: like "accelerator.model=H20 tp=8". outcome: like rejected."""
        states = journal_search.among("outcome", [outcome] * bool(outcome))
        hits, hints = journal_search.search(self._caller, Query(query, tuple(where.split()), states=states, limit=10))
        lines = (
            f"{each.id} {each.state}{each.caveat and f' [{each.caveat}]'} {each.type}: {each.title[:100]}\n  {snippet}"
            for each, snippet in hits
        )
        return "\n".join([*lines, *hints]) or "Nothing matches."

    def note(self, task: str, text: str, evidence: str, topic: str = "", tool: str = "") -> str:
        """Leave a lesson to later Tasks. evidence: [run 3] or [task ID]. tool: NAME@VERSION, if it is its fault."""
        from inferforge.ops.journal_notes import note

        return f"Note {note(self._caller, text, [evidence], task, [topic] * bool(topic), tool or None).id} is recorded."

    def end_block(
        self,
        task: str,
        handoff: str,
        next_sub_target: str = "",
        exit_condition: str = "",
        difficulty: Difficulty = "medium",
        context_load: Load = "low",
        candidate: str = "",
        reject: str = "",
        question: str = "",
    ) -> str:
        """End the Loop Block. handoff: what you did and learnt. Add exactly one of: next_sub_target with its
        exit_condition; candidate (a summary) to have it verified; reject (the reason); question (for a person)."""
        target = {"sub_target": next_sub_target, "exit_condition": exit_condition}
        target |= {"difficulty": difficulty, "context_load": context_load}
        given = {"next": next_sub_target and target, "candidate": candidate, "reject": reject, "question": question}
        result = convert({"handoff": handoff} | {name: value for name, value in given.items() if value}, BlockResult)
        return after_block(blocks.end_block(self._caller, task, result))


def _reporting(tool: Callable[..., str]) -> Callable[..., str]:
    @functools.wraps(tool)
    def call(**arguments: Any) -> str:
        try:
            return tool(**arguments)
        except (ForgeError, OSError) as error:
            raise ToolError(str(error)) from None

    return call


def serve(caller: Caller) -> None:
    server, tools = MCPServer(SERVER, version=__version__, log_level="ERROR"), Tools(caller)
    for name in vars(Tools):
        if not name.startswith("_"):
            tool = getattr(tools, name)
            server.add_tool(_reporting(tool), description=" ".join(tool.__doc__.split()), structured_output=False)
    server.run()
