"""A Contract's gates: those that its author wrote, and those that P4 and the SLOs add (V1)."""

from collections.abc import Iterator

from inferforge.errors import placed
from inferforge.points.chain import serving_measures, slo_gates
from inferforge.points.gates import Gate, Measures, parse_gate
from inferforge.points.metrics import KERNEL, SCORE, STABILITY
from inferforge.tasks.contract import (
    Accuracy,
    Agreement,
    Command,
    Contract,
    Draft,
    Drift,
    Kernel,
    LmEval,
    Plugin,
    Serving,
    Stability,
)

LATENCY_MARGIN = "+5%"
THROUGHPUT_MARGIN = "-5%"
OF_ITS_OWN = ("review", "citations", "drafts", "decisions", "replay")  # about one Task's words, and pass to no other
# What a check's bare name asks for, where "it ran" would say nothing. A healthy change of batching or
# kernel rewords about one greedy answer in five, and late; damage changes most answers, or a few wholly.
_BARE = {
    Serving: ("error_rate <= 0",),
    Accuracy: ("accuracy >= -2pt",),
    LmEval: ("accuracy >= -2pt",),
    Drift: ("closeness >= -20pt",),  # bfloat16 in place of float32 costs about 10
    Agreement: ("similarity >= -10pt", "identical >= -50pt"),
    Stability: (
        "error_rate <= 0",
        "restarts <= 0",
        "latency_drift <= 20%",
        "memory_growth <= 5%",
        "answer_drift <= 20%",
    ),
}


def measures(draft: Draft) -> dict[str, Measures]:
    found = {}
    for name, check in draft.verification.items():
        match check, draft.point_of(name):
            case Serving(), point if point:
                found[name] = serving_measures(point)
            case Accuracy() | LmEval(), _:
                found[name] = Measures({"accuracy": SCORE})
            case Drift(), _:
                found[name] = Measures({"closeness": SCORE})
            case Agreement(), _:
                found[name] = Measures({"similarity": SCORE, "identical": SCORE})
            case Plugin(metrics=metrics), _:
                found[name] = Measures(metrics)
            case Kernel(), _:
                found[name] = Measures(KERNEL, {})
            case Stability(), point if point:
                found[name] = Measures({k: v for k, v in STABILITY.items() if k != "max_rate" or point.scenario.slo})
            case _:
                found[name] = Measures(None if isinstance(check, Command) else {})
    return found


def gates(contract: Contract) -> list[Gate]:
    """Everything that a candidate must pass."""
    checks = measures(contract)
    return written_gates(contract) + [parse_gate(expr, checks) for expr in contract.added]


def written_gates(draft: Draft) -> list[Gate]:
    found, checks = [], measures(draft)
    for number, text in enumerate(draft.acceptance):
        with placed("acceptance", number):
            gate = parse_gate(text, checks)
        found += [gate] if gate.metric else [parse_gate(e, checks) for e in _bare(draft, gate.check)]
    return found


def _bare(draft: Draft, check: str) -> list[str]:
    return [f"{check}.{limit}" for limit in _BARE.get(type(draft.verification[check]), ())] or [check]


def needs_agreement(draft: Draft) -> list[str]:
    """The serving checks of a candidate that may differ, while nothing checks the answers at their Point."""
    answering = (Accuracy, LmEval, Drift, Agreement)
    checked = [draft.point_of(name) for name, check in draft.verification.items() if isinstance(check, answering)]
    claims = []
    for name in _claiming(draft, written_gates(draft)):
        if draft.point_of(name) not in checked and "correctness" not in draft.waive:
            claims.append(name)
            checked.append(draft.point_of(name))
    return claims


def _claiming(draft: Draft, written: list[Gate]) -> list[str]:
    compared = {gate.check for gate in written if gate.relative}
    serving = [name for name, check in draft.verification.items() if isinstance(check, Serving | Stability)]
    return [name for name in serving if name in compared or draft.is_for_a_change]


def default_gates(draft: Draft) -> dict[str, str]:
    """The gates to add, each with its origin."""
    written = written_gates(draft)
    added: dict[str, str] = {}
    for name, check in draft.verification.items():
        own = [gate for gate in written if gate.check == name]
        if isinstance(check, Serving):
            added |= _serving_defaults(draft, name, own)
        elif isinstance(check, Stability):
            unsaid = (e for e in _bare(draft, name) if not any(f".{gate.metric} " in e for gate in own))
            added |= dict.fromkeys(unsaid, "P4 stability")
        elif not own:
            origin = "P4 correctness" if isinstance(check, Agreement) else "every check must succeed"
            added |= dict.fromkeys(_bare(draft, name), origin)
    return {expr: origin for expr, origin in added.items() if expr not in {gate.expr for gate in written}}


def _serving_defaults(draft: Draft, name: str, own: list[Gate]) -> Iterator[tuple[str, str]]:
    point = draft.point_of(name)
    assert point
    cells = set(serving_measures(point).cells)

    def covered(word: str, *, relative: bool) -> bool:
        # A gain in the geometric mean says nothing about the worst cell, so it covers none.
        alike = [g for g in own if word in g.metric and bool(g.relative) == relative]
        return cells <= {
            c for g in alike if not (g.claims_gain and g.over == "geomean" and g.cells[1:]) for c in g.cells
        }

    for gate in slo_gates(point, name):
        yield gate.expr if f"{name}." in gate.expr else _qualified(gate, name), "SLO"
    if not covered("error_rate", relative=False) and "stability" not in draft.waive:
        yield _bare(draft, name)[0], "P4 stability"
    elif not own:
        yield name, "every check must succeed"
    if any(gate.claims_gain for gate in own):
        if not covered("e2e.", relative=True) and "latency" not in draft.waive:
            yield f"{name}.e2e.mean <= {LATENCY_MARGIN}", "P4 latency"
        if not covered("throughput", relative=True) and "throughput" not in draft.waive:
            yield f"{name}.output_throughput >= {THROUGHPUT_MARGIN}", "P4 throughput"


def _qualified(gate: Gate, check: str) -> str:
    start = gate.expr.lower().index(gate.metric)
    return f"{gate.expr[:start]}{check}.{gate.expr[start:]}"
