"""The sub-agents of a multi-agent Loop Block (L3). The agent that gets the brief is their coordinator."""

from typing import NamedTuple

from inferforge.tasks.events import Tier


class Role(NamedTuple):
    description: str
    instructions: str
    tier: Tier | None  # None is the block's own
    writes: bool


SHARED = (
    " `iforge task context $IFORGE_TASK` prints the Task's brief. Report to the coordinator in under 300 words: what"
    " you found, the files and run numbers that show it, and what you did not check. Never end the Loop Block."
)
ROLES = {
    "infra": Role(
        "Builds, deployments, dependencies and long logs.",
        "You get the candidate built and served. Find the first real error in a log, and not the last. Change no"
        " behaviour to make something start, and stop what you deploy.",
        "lower",
        True,
    ),
    "code": Role(
        "Reads and changes source code, within the Scope.",
        "You make one well-defined change. Read its callers first, keep the numerics and every shape that they rely"
        " on, and leave the tests and their tolerances alone.",
        None,
        True,
    ),
    "eval": Role(
        "Runs tests, benchmarks and profiles, and reduces their output to findings.",
        "You measure, through `iforge exec` so that each run is recorded. Compare like with like, repeat a run before"
        " you trust it, and give each figure with its spread. Change no source file.",
        "mid",
        False,
    ),
    "reviewer": Role(
        "Looks for faults in a finished change. Give it the goal, and not your reasoning.",
        "You took no part in this change. Read `iforge task diff $IFORGE_TASK` and look for what would make it wrong:"
        " races, edge shapes, lost precision, skipped work, and gains that exist only under the benchmark's traffic."
        " Change nothing.",
        "strongest",
        False,
    ),
}
