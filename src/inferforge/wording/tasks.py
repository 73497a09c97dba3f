"""A Task in words."""

import shlex
from collections.abc import Callable, Iterator
from typing import Any

from inferforge.lines import flat
from inferforge.points.dimensions import show_value
from inferforge.points.units import show_duration
from inferforge.tasks.contract import Budget, Contract
from inferforge.tasks.events import Executed, Worked
from inferforge.tasks.state import UNFINISHED, Block, Task

AMOUNTS: dict[str, Callable[[float], str]] = {
    "blocks": "{:g}".format,
    "hours": lambda hours: show_duration(hours * 3600),
    "gpu_hours": "{:.3g}".format,
    "usd": "${:,.2f}".format,
    "tokens": "{:,.0f}".format,
}


def spend(spent: dict[str, float], budget: Budget = Budget()) -> str:  # noqa: B008 (it is frozen)
    """Each thing that was spent or has a limit."""
    units = {
        "blocks": " block" + "s" * ((budget.blocks or spent.get("blocks")) != 1),
        "gpu_hours": " GPU-hours",
        "tokens": " tokens",
    }
    amounts = {name: (spent.get(name, 0), getattr(budget, name, None)) for name in AMOUNTS}
    return ", ".join(
        AMOUNTS[name](used) + (f" of {AMOUNTS[name](limit)}" if limit else "") + units.get(name, "")
        for name, (used, limit) in amounts.items()
        if used or limit
    )


def run_line(run: Worked) -> str:
    used = {"hours": run.seconds / 3600, "usd": run.usage.usd or 0}
    used["tokens"] = run.usage.input_tokens + run.usage.output_tokens
    fault = f", {run.refusals} refused" * bool(run.refusals) + ", no sandbox" * (run.launch.sandbox == "none")
    fault += f"; {run.fault}: {flat(run.text, 200)}" if run.fault else ""
    steps = f"{run.steps} step{'s' * (run.steps != 1)}"
    return f"{', '.join(run.models) or run.launch.agent}: {steps}, {spend(used)}{fault}"


def fallbacks(block: Block) -> list[str]:
    return list(dict.fromkeys([*block.routing.fallbacks, *(text for run in block.runs for text in run.fallbacks)]))


def execution(record: Executed) -> str:
    ending = "broken off" if record.code is None else f"exit {record.code}"
    return f"$ {flat(record.command, 100)}  ({ending}, {show_duration(record.seconds)})"


def scope_lines(contract: Contract) -> list[str]:
    scope = [f"{name}: {show_value(values)}" for name, values in contract.scope.may_change.items()]
    scope += [f"{len(contract.candidates)} listed candidate Points"] if contract.candidates else []
    return [*scope, *contract.scope.paths, *contract.constraints]


def gate_lines(task: Task) -> list[str]:
    added = [f"{expr}  ({origin})" for expr, origin in task.contract.added.items()]
    waived = [f"{name} is waived: {reason}" for name, reason in task.contract.waive.items()]
    if task.contract.scope.paths and all(check.kind != "review" for check in task.contract.verification.values()):
        why = "S4, by a person, if anything changes" if task.contract.decides else "G8, if an agent writes the code"
        added.append(f"review  ({why})")
    return [*task.contract.acceptance, *added, *waived]


def flag_lines(task: Task) -> Iterator[str]:
    """Each flag, and how they clear."""
    yield from (flag.line for flag in task.flags)
    for source in dict.fromkeys(flag.via for flag in task.flags):
        if source:
            yield f"It clears when Task {source} stands again with the candidate that this took. Or else, redo this."
        elif task.state in UNFINISHED:
            yield "It clears with a new verdict."
        elif task.in_doubt:
            yield "It clears if the next valid reproduction comes out as the retracted verdict did."
        else:
            yield "Its reproduction came out otherwise, so this stays. Redo the work in a new Task."


def commits(deliverable: dict[str, Any]) -> list[str]:
    before, after = (deliverable["result"].commits.get(arm, {}) for arm in ("baseline", "candidate"))
    return [
        f"{name}: {before.get(name, '–')}" + f" → {commit}" * (commit != before.get(name))
        for name, commit in after.items()
    ]


def versions(deliverable: dict[str, Any]) -> list[str]:
    result, machine, launches = deliverable["result"], deliverable["machine"], deliverable["launches"].values()
    found = [f"infer-forge {result.tool}", machine["platform"], *machine["gpus"]]
    found += [f"engine {v}" for each in launches if (v := (each["reported"] or {}).get("version"))]
    found += [f"image {image}"] if result.candidate and (image := result.candidate.runtime.image) else []
    found += [f"{each['repo']} built with {each['python']}" for each in deliverable["builds"].values()]
    return list(dict.fromkeys(found))


def commands(deliverable: dict[str, Any]) -> list[str]:
    """What its Verification launched and ran."""
    launches = {
        f"{arm} {part}".strip(): launch
        for arm, each in deliverable["launches"].items()
        for part, launch in (each["parts"] or {"": each["launch"]}).items()
    }
    found = [f"{arm}: " + each["shell"].replace('"$@"', shlex.join(each["args"])) for arm, each in launches.items()]
    return found + [f"{name}: {run}" for name, run in deliverable["checks"].items()]
