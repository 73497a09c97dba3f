from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.examples import point

from inferforge.errors import BadInput
from inferforge.points.chain import serving_measures
from inferforge.points.gates import Measures, parse_gate
from inferforge.points.metrics import SCORE, SERVING

CHECKS = {"serve": serving_measures(point()), "gsm8k": Measures({"accuracy": SCORE}), "unit": Measures(None)}


@pytest.mark.parametrize(
    ("text", "metric", "limit", "relative", "gain"),
    [
        ("geomean(serve.output_throughput) >= +3%", "output_throughput", 0.03, "%", True),
        ("output_throughput>=+0%", "output_throughput", 0, "%", True),
        ("serve.output_throughput >= -2 %", "output_throughput", -0.02, "%", False),
        ("serve.ttft.p99 <= +5%", "ttft.p99", 0.05, "%", False),
        ("each( TTFT.P99 ) ≤ −10%", "ttft.p99", -0.10, "%", True),
        ("ttft.p99 <= 0.8 s", "ttft.p99", 800, "", False),
        ("ttft.p99 < 800MS", "ttft.p99", 800, "", False),
        ("output_throughput >= 1e3 tok/s", "output_throughput", 1000, "", False),
        ("gsm8k.accuracy >= 95%", "accuracy", 0.95, "", False),
        ("gsm8k.accuracy >= -2pt", "accuracy", -0.02, "pt", False),
        ("unit.kernel.tflops >= +5.7%", "kernel.tflops", 0.057, "%", True),
        ("unit.loss <= -3", "loss", -3, "", False),
    ],
)
def test_gates_mean_what_they_say(text, metric, limit, relative, gain):
    gate = parse_gate(text, CHECKS)
    assert (gate.metric, gate.limit, gate.relative, gate.claims_gain) == (metric, pytest.approx(limit), relative, gain)


def test_a_gate_covers_the_whole_grid_unless_it_selects():
    assert len(parse_gate("ttft.p99 <= +5%", CHECKS).cells) == 2
    assert parse_gate("ttft.p99[input_len=4096, concurrency=64] <= +5%", CHECKS).cells == (
        "input_len=4096,output_len=256,concurrency=64",
    )


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("serve.ttft.p95x <= +5%", '"serve.ttft.p95"'),
        ("srve.output_throughput >= +5%", '"serve.output_throughput"'),
        ("ttft.p99 <= 800 mss", '"ms"'),
        ("output_throughput >= 3%", '"+3%"'),
        ("output_throughput >= +3", '"+3%"'),
        ("output_throughput >= 1.5x", '"+50%"'),
        ("output_throughput <= +3%", '">="'),
        ("ttft.p99 >= -10%", '"<="'),
        ("ttft.p99 <= -100%", "-50%"),
        ("error_rate <= +5%", "<= 1%"),
        ("gsm8k.accuracy >= 95", "0.95"),
        ("geomen(output_throughput) >= +3%", '"geomean"'),
        ("ttft.p99[input_len=4095] <= 1s", '"input_len=4096"'),
        ("ttft.p99[inputlen=4096] <= 1s", '"input_len"'),
        ("output_throughput >= 1,000", "Write it like"),
        ("output_throughput == 3", "Write it like"),
        ("unti", '"unit"'),
    ],
)
def test_a_wrong_gate_gets_the_right_suggestion(text, hint):
    with pytest.raises(BadInput) as raised:
        parse_gate(text, CHECKS)
    assert hint in raised.value.hint


PIECES = [
    "serve",
    ".",
    "ttft.p99",
    "unit",
    "each",
    "(",
    ")",
    "[",
    "]",
    "=",
    ",",
    " ",
    "<=",
    ">",
    "+",
    "-",
    "5",
    "%",
    "s",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=12).map("".join))
def test_any_text_is_a_gate_that_reads_back_the_same_or_is_refused(text):
    with suppress(BadInput):
        gate = parse_gate(text, CHECKS)
        assert parse_gate(gate.expr, CHECKS) == gate


@given(
    st.sampled_from([name for name, about in SERVING.items() if about.unit in ("ms", "tok/s")]), st.integers(-99, 500)
)
def test_a_gate_claims_a_gain_exactly_when_it_asks_for_no_loss(metric, percent):
    better = SERVING[metric].better
    gate = parse_gate(f"{metric} {'>=' if better > 0 else '<='} {percent:+}%", CHECKS)
    assert gate.claims_gain == (percent * better >= 0)
