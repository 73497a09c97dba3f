import pytest
from support.examples import contract, point

from inferforge.errors import BadInput
from inferforge.points.dimensions import apply_changes
from inferforge.tasks.acceptance import gates
from inferforge.tasks.scope import outside_scope

GAIN = "acceptance: [output_throughput >= +3%]\n"


def test_a_claim_of_a_gain_gets_the_gates_that_it_did_not_write():
    assert contract(GAIN).added == {
        "serve.ttft.p99 <= 800ms": "SLO",
        "serve.error_rate <= 0": "P4 stability",
        "serve.e2e.mean <= +5%": "P4 latency",
        "answers.similarity >= -10pt": "P4 correctness",
        "answers.identical >= -50pt": "P4 correctness",
    }


def test_a_latency_gain_must_keep_its_throughput():
    assert "serve.output_throughput >= -5%" in contract("acceptance: [ttft.p99 <= -10%]").added


def test_a_gate_on_some_cells_does_not_stand_in_for_one_on_all():
    added = contract(
        """acceptance: ["output_throughput[input_len=1024] >= +3%", "e2e.p99[input_len=1024] <= +9%"]"""
    ).added
    assert {"P4 latency", "P4 throughput"} <= set(added.values())


def test_the_authors_own_gates_replace_the_defaults():
    own = contract("""
        verification: {serve: {kind: serving}, gsm8k: {kind: accuracy, dataset: d.jsonl}}
        acceptance: [output_throughput >= +3%, e2e.p99 <= +9%, error_rate <= 1%, gsm8k]
    """)
    assert set(own.added.values()) == {"SLO"}
    assert "gsm8k.accuracy >= -2pt" in [gate.expr for gate in gates(own)]


def test_a_waiver_drops_one_default_and_keeps_its_reason():
    waived = contract(GAIN + "waive: {correctness: the weights are dummies}")
    assert set(waived.added.values()) == {"SLO", "P4 stability", "P4 latency"}
    assert waived.waive == {"correctness": "the weights are dummies"}


def test_a_check_that_no_gate_names_must_still_succeed():
    assert list(contract("verification: {unit: {kind: command, run: 'true'}}").added) == ["unit"]


def test_a_task_with_no_check_is_reviewed():
    assert [check.kind for check in contract().verification.values()] == ["review"]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("waive: {latncy: x}", "cannot waive"),
        ("waive: {latency: ''}", "must be text"),
        ("exit: {artifacts: [../x]}", "outside"),
        ("scope: {may_change: {scenario.traffic.input_len: [1]}}", "workload"),
        ("scope: {may_change: {topology.roles.server.tp: [4]}}", "needs 4 devices"),
        ("scope: {may_change: {topology.roles.server.tp: [many]}}", "whole number"),
        ("verification: {u: {kind: command, run: x, timeout: 5 parsecs}}", "unknown unit"),
        ("{context: {}, verification: {s: {kind: serving}}}", "no Point"),
    ],
)
def test_a_contract_that_cannot_be_kept_is_refused(text, says):
    with pytest.raises(BadInput, match=says):
        contract(text)


@pytest.mark.parametrize(
    ("changes", "within"),
    [
        ({"runtime.args.page-size": 64}, True),
        ({"runtime.args.page-size": 32}, False),
        ({"runtime.env.NCCL_ALGO": "Ring", "runtime.args.page-size": 64}, True),
        ({"accelerator.model": "B200"}, False),
        ({"topology.roles.server.tp": 1}, False),
        ({"runtime.args.moe-runner-backend": None}, False),
    ],
)
def test_scope_allows_only_what_it_lists(changes, within):
    scoped = contract("scope: {may_change: {runtime.args.page_size: [16, 64], runtime.env.NCCL_ALGO: any}}")
    assert (not outside_scope(scoped, point(), apply_changes(point(), changes))) == within
