"""A Verdict, for people to read."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from inferforge.cli.terminal import clean, indented, one_line, style, table, to_type
from inferforge.points.schema import Point
from inferforge.points.units import show_duration, show_figure
from inferforge.tasks.verdict import Finding, Verdict
from inferforge.wording import verdicts as words

if TYPE_CHECKING:
    from inferforge.verify.plan import Plan


def change_lines(baseline: Point, changes: dict[str, object]) -> list[str]:
    return [clean(line) for line in words.changes(baseline, changes)]


def verdict_lines(verdict: Verdict, *, in_review: bool = False) -> Iterator[str]:
    if verdict.baseline:
        yield from ("", style(clean(words.describe_point(verdict.baseline)), "bold"))
        yield from (f"  {line}" for line in change_lines(verdict.baseline, verdict.changes))
    yield from _code(verdict)
    for title, rows in words.effect_tables(verdict.effects):
        yield from _effect_table(clean(title), rows)
    if any(gate.verdict != "skipped" for gate in verdict.gates):
        yield from ("", style("Gates", "bold"), *_gates(verdict, in_review))
    for reason in verdict.reasons:
        first, _, log = reason.partition("\n")
        yield from ("", clean(first), *(style(line, "dim") for line in indented(log, "  ")))
    notes = words.notes(verdict)
    yield from ("", *(f"{style('note')}: {one_line(note, 400)}" for note in notes)) if notes else ()
    word = style(style(verdict.verdict.upper(), verdict.verdict), "bold")
    ruling = "Not yet reviewed: every other gate holds" if in_review else f"{word}: {words.MEANINGS[verdict.verdict]}"
    yield from ("", f"{ruling}  {style(clean(f'({words.cost(verdict)})'), 'dim')}")


def plan_lines(plan: "Plan", task_id: str) -> Iterator[str]:
    rows = [[style(word, "dim") for word in ("", "a large effect", "at most")]]
    rows.append(["time", *(show_duration(3600 * hours) for hours in (plan.hours.least, plan.hours.most))])
    for name, span in (("GPU-hours", plan.gpu_hours), ("launches", plan.launches)):
        rows.append([name, *(f"{value:,.{1 if value % 1 else 0}f}" for value in (span.least, span.most))])
    yield from table(rows, right=(1, 2), indent="  ")
    yield from ("", style("The smallest true effect that is proved four times in five", "bold")) if plan.gates else ()
    rows = [[clean(g.expr), words.signed(g.smallest_effect, "%"), f"at {g.noise:.1f}% noise a run"] for g in plan.gates]
    yield from table(rows, right=(1,), indent="  ") if rows else ()
    if plan.assumed:
        yield from ("", f"{style('note')}: Assumed: {clean('; '.join(plan.assumed))}.")
        yield to_type("To time the short checks", f"iforge verify {task_id} --quick")


def _code(verdict: Verdict) -> Iterator[str]:
    if not verdict.paths:
        return
    yield from ("", style("Code", "bold"))
    for name, commit in verdict.commits["candidate"].items():
        if paths := [path.removeprefix(f"{name}/") for path in verdict.paths if path.partition("/")[0] == name]:
            more = f" and {len(paths) - 3} more" if paths[3:] else ""
            yield clean(
                f"  {name}: {verdict.commits['baseline'][name][:10]} → {commit[:10]}  {', '.join(paths[:3])}{more}"
            )
            for arm, ran in ((arm, repos[name]) for arm, repos in sorted(verdict.ran.items())):
                loaded = f"{ran.from_checkout:,} file{'s' * (ran.from_checkout != 1)} of its own checkout"
                loaded += f" ({len(ran.changed)} of the changed)" * bool(ran.from_checkout)
                loaded += f" and {ran.from_build:,} of its own build" * bool(ran.build)
                yield style(f"    the {arm}'s server loaded {loaded}", "dim")


def _effect_table(title: str, effects: dict[str, Finding]) -> list[str]:
    rows = [[style(word, "dim") for word in ("", "baseline", "candidate", "change", "95% interval", "")]]
    for name, found in effects.items():
        figures = (show_figure(value, found.unit) for value in (found.baseline, found.candidate))
        word = words.direction(found)
        change = style(words.show_change(found), word or "plain")
        rows.append([clean(name), *figures, change, words.show_interval(found), style(word)])
    if all(found.change is None for found in effects.values()):
        return ["", style(title, "bold"), *table([[row[0], row[2]] for row in rows[1:]], right=(1,), indent="  ")]
    return ["", style(title, "bold"), *table(rows, right=(1, 2, 3, 4), indent="  ")]


def _gates(verdict: Verdict, in_review: bool) -> Iterator[str]:
    rows, shown = [], words.standing_rows(verdict)
    for name, gate in shown:
        word = str(gate.verdict)
        mark = style(f"{words.MARKS.get(word, '-')} {word}", word if word in words.MARKS else "dim")
        figures = words.show_measured(gate), style(words.show_bounds(gate), "dim")
        rows.append([mark, clean(name), *figures, style(gate.origin, "dim")])
    said: set[str] = set()
    for (_, gate), line in zip(shown, table(rows, right=(2,), indent="  "), strict=True):
        yield line
        for note in gate.notes:
            if note not in said:
                yield from indented(note, "      ")
                said.add(note)
    if not in_review and (skipped := sum(gate.verdict == "skipped" for gate in verdict.gates)):
        yield style(
            f"  - {skipped} more {'were' if skipped > 1 else 'was'} not measured, as the verdict was settled", "dim"
        )
