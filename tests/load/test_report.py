"""Exact figures, from replies whose arrival times are given."""

import json

import msgspec
import pytest
from pytest import approx

from inferforge.load.bench import MAX_ERROR_KINDS, Report, report
from inferforge.load.connection import Exchange
from inferforge.load.pulse import BEAT, ClientLoad, Pulse

from .wire import DONE, delta, event, usage, workload

TOKEN = delta(content="a")
END = delta("length")


def exchange(reads: dict[float, bytes], sent: float = 0, scheduled: float | None = None) -> Exchange:
    """A request whose reply came in `reads`. Every time is in ms."""
    result = Exchange(0, 1000)
    result.sent, result.status = sent / 1000, 200
    result.scheduled = None if scheduled is None else scheduled / 1000
    for ms, data in reads.items():
        result.feed(data, ms / 1000)
    result.closed = max(reads) / 1000
    result.close(result.closed)
    return result


def paced(sent: float, first: float, count: int, gap: float, **more: float) -> Exchange:
    reads = {first + gap * i: TOKEN for i in range(count)}
    reads[max(reads)] += END + usage(16, count)
    return exchange(reads, sent, **more)


def refusal(status: int, message: str) -> Exchange:
    result = Exchange(0, 4)
    result.sent, result.closed, result.status = 0.0, 0.001, status
    result.fail(message)
    return result


def judge(*exchanges: Exchange, load: ClientLoad | None = None, **settings: object) -> Report:
    traffic = workload(requests=len(exchanges), **settings)
    return report(exchanges, traffic, load or ClientLoad(), lambda _: traffic.input_len, exact=True)


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_reasoning_is_the_first_token_but_not_the_first_answer(field):
    metrics = judge(exchange({100: delta(content=None, **{field: "a"}), 900: TOKEN + END})).metrics
    assert (metrics["ttft.p50"], metrics["ttfa.p50"], metrics["tpot.p50"]) == approx((100, 900, 800))


def test_what_was_not_measured_is_null():
    metrics = judge(exchange({100: delta(reasoning="a") + END})).metrics
    assert metrics["ttft.mean"] == approx(100)
    assert {metrics[key] for key in ("ttfa.mean", "tpot.mean", "itl.max", "cache_hit_rate")} == {None}


def test_tool_calls_are_measured_and_flagged_as_buffered():
    result = judge(exchange({70: delta("tool_calls", tool_calls=[{"function": {"name": "f"}}]) + usage(16, 4)}))
    assert (result.metrics["ttft.p50"], result.metrics["output_tokens"]) == (approx(70), 4)
    assert "tool calls" in result.notes[0]


def test_role_usage_and_comment_frames_are_not_tokens():
    reads = {5: delta(role="assistant", content=""), 9: b": ping\n\n", 50: usage(16, 0), 200: TOKEN + END}
    metrics = judge(exchange(reads | {700: usage(16, 1) + DONE})).metrics
    assert (metrics["ttft.p50"], metrics["e2e.p50"], metrics["itl.p50"]) == (approx(200), approx(200), None)


def test_tpot_counts_tokens_and_itl_counts_chunks():
    metrics = judge(exchange({100: TOKEN, 140: TOKEN, 180: TOKEN + END + usage(16, 12)})).metrics
    assert (metrics["itl.mean"], metrics["itl.max"], metrics["tpot.mean"]) == approx((40, 40, 80 / 11))
    assert (metrics["output_throughput"], metrics["total_throughput"]) == approx((12 / 0.18, 28 / 0.18))


def test_without_usage_chunks_are_counted_and_that_is_said():
    result = judge(exchange({10: TOKEN, 20: TOKEN + END}))
    assert (result.metrics["output_tokens"], result.metrics["input_tokens"], result.problems) == (2, 16, [])
    assert "chunks were counted" in result.notes[0]


def test_failures_and_empty_replies_earn_no_tokens_and_no_latency():
    broken = exchange({1: TOKEN, 2: event(error={"message": "x", "code": 500}) + usage(16, 4) + DONE})
    result = judge(paced(0, 100, 4, 10), broken, exchange({1: delta("stop") + DONE}), exchange({1: END}))
    assert result.errors == {"the reply ended without any output": 2, "error in the stream: x": 1}
    assert (result.metrics["error_rate"], result.metrics["output_tokens"]) == (0.75, 4)
    assert result.metrics["ttft.mean"] == approx(100)
    assert result.requests.ok == [True, False, False, False]


def test_a_single_token_without_text_is_timed_but_long_blank_replies_void_the_run():
    result = judge(exchange({30: END + usage(16, 1)}), output_len=1)
    assert (result.metrics["ttft.p50"], result.problems) == (approx(30), [])
    result = judge(exchange({30: END + usage(16, 64)}), output_len=64)
    assert result.metrics["ttft.p50"] is None
    assert "had no text" in result.problems[0]


def test_rejecting_the_slowest_requests_does_not_improve_the_tail():
    result = judge(*(paced(0, ms, 4, 1) for ms in range(1, 91)), *(refusal(503, "busy") for _ in range(10)))
    assert (result.metrics["error_rate"], result.metrics["ttft.p50"]) == approx((0.1, 45.5))
    assert result.with_failures["ttft.p50"] == approx(50.5)
    assert result.with_failures["ttft.p95"] is result.with_failures["e2e.p99"] is None


def test_a_steady_window_credits_tokens_where_they_arrive():
    # Two places. Both stream from 505 ms, and the first stays empty at 1,990 ms.
    requests = paced(0, 100, 90, 10), paced(0, 505, 100, 10), paced(990, 1100, 90, 10), paced(1495, 1605, 100, 10)
    result = judge(*requests, concurrency=2, steady=True)
    assert result.seconds == approx(1.485)
    assert result.metrics["output_throughput"] == approx((49 + 99 + 90 + 39) / 1.485)
    assert result.metrics["input_throughput"] == approx(2 * 16 / 1.485)
    assert (result.metrics["ttft.max"], result.metrics["tpot.mean"]) == approx((110, 10))
    assert result.metrics["output_tokens"] == 380
    assert judge(*requests, concurrency=2).metrics["output_throughput"] == approx(380 / 2.595)


def test_a_steady_window_at_a_rate_runs_from_the_first_end_to_the_last_arrival():
    requests = (paced(ms, ms + 15, 4, 10, scheduled=ms) for ms in range(0, 1000, 100))
    result = judge(*requests, rate=10, steady=True)
    assert (result.seconds, result.metrics["output_throughput"]) == approx((0.855, 32 / 0.855))


def test_a_load_that_never_became_steady_says_so():
    result = judge(paced(0, 10, 4, 10), paced(0, 50, 4, 10), concurrency=2, steady=True)
    assert result.metrics["output_throughput"] == approx(8 / 0.08)
    assert "never became steady" in result.notes[-1]


def test_at_a_rate_latency_counts_from_the_scheduled_time():
    result = judge(*(paced(500 * i, 500 * i + 500, 1, 0, scheduled=100 * i) for i in range(8)), rate=10)
    assert (result.metrics["e2e.max"], result.metrics["e2e.p99"]) == approx((3300, 3272))
    assert (result.requests.scheduled[-1], result.requests.sent[-1]) == (700, 3500)


@pytest.mark.parametrize(("count", "ignore_eos", "void"), [(7, True, True), (127, True, False), (7, False, False)])
def test_short_outputs_void_a_run_that_sent_ignore_eos(count, ignore_eos, void):
    problems = judge(paced(0, 10, count, 1), output_len=128, ignore_eos=ignore_eos).problems
    assert ["7.0 tokens where 128" in problem for problem in problems] == [True] * void


@pytest.mark.parametrize(
    ("length", "reuse", "cached", "warm"),
    [
        (32, 0, 26, False),  # the chat template
        (32, 0, 61, True),
        (1000, 0, 64, False),  # rounded up to a page
        (1000, 0, 300, True),
        (1000, 0.5, 530, False),
        (1000, 0.5, 1029, True),
        (1000, 1, 1029, False),
    ],
)
def test_only_hits_beyond_the_shared_prefix_are_a_warm_cache(length, reuse, cached, warm):
    result = judge(exchange({9: TOKEN + END + usage(length + 30, 4, cached)}), input_len=length, cache_reuse=reuse)
    assert result.metrics["cache_hit_rate"] == approx(cached / (length + 30))
    assert ["cache was warm" in problem for problem in result.problems] == [True] * warm


def loaded(*phases: tuple[int, float, float]) -> ClientLoad:
    """A client that went through phases of (beats, seconds late each, CPU share)."""
    load, now, cpu = ClientLoad(), 0.0, 0.0
    pulse = Pulse(load, now, cpu)
    for beats, late, share in phases:
        for _ in range(beats):
            now, cpu = now + BEAT + late, cpu + (BEAT + late) * share
            pulse.beat(now, cpu)
    return load


@pytest.mark.parametrize(
    ("load", "gap", "reason"),
    [
        (loaded((100, 0.02, 1.0)), 10, "used a whole core for 3.0 s"),
        (loaded((100, 0, 0.1), (4, 0.5, 0)), 10, "held up for 2.0 s of 3.0 s"),
        (ClientLoad(starved=3), 10, "ran out of open files"),
        (loaded((30, 0, 0.1), (1, 0.3, 0)), 10, None),  # a hiccup in a short run
        (loaded((3000, 0, 0.1), (1, 1.0, 0)), 10, None),  # a pause in a long one
        (loaded((300, 0.008, 0.3)), 2, None),  # sharing a core
        (loaded((300, 0.001, 0.95)), 10, None),  # busy, but keeping up
        (loaded((100, 0.03, 0.1)), 1000, None),  # late, but by little beside these figures
    ],
)
def test_the_client_is_saturated_only_when_that_moves_the_figures(load, gap, reason):
    problems = judge(paced(0, 10 * gap, 4, gap), load=load).problems
    assert [reason in problem for problem in problems] == ([True] if reason else [])


@pytest.mark.parametrize(
    ("status", "message", "unsupported"),
    [
        (400, "The input (9000 tokens) is longer than the model's context length (8192 tokens).", True),
        (400, "Input length (9000 tokens) exceeds the maximum allowed length (8186 tokens).", True),
        (400, "This model's maximum context length is 8192 tokens.", True),
        (400, "The decoder prompt (length 9000) is longer than the maximum model length of 8192.", True),
        (200, "the request exceeds the available context size", True),
        (413, "", True),
        (400, "Unknown model", False),
        (500, "crashed while computing the context length", False),
    ],
)
def test_a_workload_is_unsupported_when_every_request_is_too_long(status, message, unsupported):
    assert judge(refusal(status, f"HTTP {status}: {message}")).unsupported is unsupported
    assert not judge(refusal(status, f"HTTP {status}: {message}"), paced(0, 1, 4, 1)).unsupported


def test_a_report_of_nothing_but_failures_is_small_strict_json_with_every_key():
    result = judge(*(refusal(500, f"request {i} failed") for i in range(100)))
    assert (len(result.errors), sum(result.errors.values())) == (MAX_ERROR_KINDS + 1, 100)
    json.dumps(msgspec.to_builtins(result), allow_nan=False)
    names = [f"{kind}_throughput" for kind in ("output", "input", "total", "request")]
    names += ["output_tokens", "input_tokens", "cache_hit_rate"]
    statistics = ("mean", "p50", "p90", "p95", "p99", "max")
    names += [f"{name}.{stat}" for name in ("ttft", "ttfa", "tpot", "itl", "e2e") for stat in statistics]
    assert result.metrics == dict.fromkeys(names) | {"error_rate": 1}
