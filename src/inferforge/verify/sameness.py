"""When a check of one Contract is the same as one of another. Pure."""

from msgspec.structs import replace

from inferforge.points.gates import Gate
from inferforge.records.blobs import fingerprint
from inferforge.tasks import acceptance, freeze, own_files
from inferforge.tasks.contract import Contract, Kernel, LmEval
from inferforge.tasks.globs import matcher
from inferforge.tasks.verdict import Finding, Verdict
from inferforge.verify.groups import less


def identity(contract: Contract, name: str) -> str:
    """What a check does, whatever it is called: its spec, and the content of the files that it reads."""
    spec, alone = contract.verification[name], less(contract, contract.verification.keys() - {name})
    named = {path for path, _, _ in freeze.datasets(alone)}
    named |= {spec.archive} if isinstance(spec, LmEval) else set()
    named |= {spec.inputs, spec.held_out or ""} if isinstance(spec, Kernel) else set()
    is_own = matcher(own_files.in_workspace(spec))
    return fingerprint([spec, {path: blob for path, blob in contract.files.items() if path in named or is_own(path)}])


def demands(contract: Contract, name: str) -> dict[Gate, str]:
    """What the check's gates ask, however they are spelt, each with its spelling."""
    return {replace(gate, expr="", check=""): gate.expr for gate in acceptance.gates(contract) if gate.check == name}


def figures(contract: Contract, verdict: Verdict) -> list[tuple[Gate, Finding]]:
    """Each figure in a verdict, with the gate that it is of. For an effect, that only says which way is better."""
    gates, offered = {gate.expr: gate for gate in acceptance.gates(contract)}, acceptance.measures(contract)
    found = []
    for effect in verdict.effects:
        check, _, metric = effect.expr.partition(".")
        if (about := (offered[check].metrics or {}).get(metric)) and about.better:
            gate = Gate(effect.expr, check, metric, about, (effect.cell or "",), op=">=" if about.better > 0 else "<=")
            found.append((gate, effect))
    found += [(gates[finding.expr], finding) for finding in verdict.gates if finding.expr in gates]
    return [(gate, finding) for gate, finding in found if finding.figure is not None]
